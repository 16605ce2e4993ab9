-- What the algorithms share. Each has the function
--
--     check(charge, times, hold, head, tail)
--         -> head, tail, admitted, wait, remaining, reset, slack, taken, epoch, at
--
-- which admits the charge up to `times` times in a row and changes none of its arguments. The section is
-- `head` followed by `tail`, the part that is too long to copy for each request; with no `tail` it is all
-- in `head`, and so is the result. `wait` is for the next such charge. `hold` asks for a receipt or a slot.
-- Where debt stops growing, the stored epoch becomes 0, so that nothing forgiven can be given back.
-- It returns nothing if `head` is not this limit's section. `Record` in throttlex-core is the reference.

local floor, sub = math.floor, string.sub

local STANDSTILL, MAX_USED = 1e7, 4e15
-- As `times`: charge once, whether or not it fits.
local FORCE = -1

-- How many of `times` charges fit in `room`, and how much they take.
local function take(charge, room, times)
  local cost = charge.cost
  if times == FORCE then return 1, cost end
  if times == 0 or room < cost then return 0, 0 end
  if charge.up_to > cost then return 1, math.max(cost, math.min(charge.up_to, floor(room / 10))) end
  if times * cost > room then times = floor(room / cost) end
  return times, times * cost
end
