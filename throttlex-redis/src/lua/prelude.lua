-- What the other files share. `script.rs` joins them into one script, and wraps each file but this one and
-- main.lua in a function, so that a call pays only for the files that it uses.
--
-- A record is the value of one key: a run of sections, one for each limit or ban. Every section starts with
--
--     id    text, ended by a zero byte: whose state it is
--     size  4 bytes: of the whole section
--     ends  7 bytes: when it is the same as none
--     at    7 bytes: when it last changed
--
-- Numbers are unsigned and little-endian, and times are microseconds since the Unix epoch. Lua's doubles
-- are exact below 2^53, and so is every sum and product here unless a comment says otherwise.
--
-- Each algorithm has the function
--
--     check(charge, times, hold, head, tail)
--         -> head, tail, admitted, wait, remaining, reset, slack, taken, epoch, at
--
-- which admits the charge up to `times` times in a row and changes none of its arguments. The section is
-- `head` followed by `tail`, the part that is too long to copy for each request; with no `tail` it is all
-- in `head`, and so is the result. `wait` is for the next such charge. `hold` asks for a receipt or a slot.
-- It returns nothing if `head` is not this limit's section. `Record` in throttlex-core is the reference.

local spread, pack, unpack, floor, sub = unpack, struct.pack, struct.unpack, math.floor, string.sub

local STANDSTILL, MAX_USED = 1e7, 4e15
-- As `times`: charge once, whether or not it fits.
local FORCE = -1

-- The time of the request that is being answered.
local now

-- How many of `times` charges fit in `room`, and how much they take.
local function take(charge, room, times)
  local cost = charge.cost
  if times == FORCE then return 1, cost end
  if times == 0 or room < cost then return 0, 0 end
  if charge.up_to > cost then return 1, math.max(cost, math.min(charge.up_to, floor(room / 10))) end
  if times * cost > room then times = floor(room / cost) end
  return times, times * cost
end
