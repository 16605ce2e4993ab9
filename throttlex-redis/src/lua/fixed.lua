-- Fixed windows.

-- id, size, ends, at, used, epoch
local FORMAT, SIZE = '<sI4I7I7I7I7', 33
local DAY = 864e8

-- The first day of the month after the one that holds `day`. Years start in March here, so that a leap day
-- comes last and the months' lengths repeat every five months, or 153 days.
local function month_end(day)
  local function first_of_march(year)
    return year * 365 + floor(year / 4) - floor(year / 100) + floor(year / 400) - 719468
  end
  local year = 1971 + floor(day / 365)
  while first_of_march(year) > day do year = year - 1 end
  local month = floor((5 * (day - first_of_march(year)) + 2) / 153)
  return math.min(first_of_march(year) + floor((153 * (month + 1) + 2) / 5), first_of_march(year + 1))
end

-- The end of the window that holds the present. A period of 0 is the UTC calendar month.
local function window_end(period)
  if period == 0 then return month_end(floor(now / DAY)) * DAY end
  -- The epoch fell on a Thursday, four days before the first Monday.
  local origin = period % (7 * DAY) == 0 and 4 * DAY or 0
  return now + period - (now - origin) % period
end

-- The state as of now, and whether it had to be moved from the future.
local function load(charge, head)
  if head then
    local id, size, ends, at, used, epoch = unpack(FORMAT, head)
    if id ~= charge.id or size ~= #head then return end
    if at > now + STANDSTILL then return window_end(charge.period), now, 0, used, true end
    if now < ends then return ends, at, epoch, used end
  end
  return window_end(charge.period), now, 0, 0
end

local function check(charge, times, hold, head)
  local ends, at, epoch, used, changed = load(charge, head)
  if not ends then return end
  local count = charge.count
  local admitted, taken = take(charge, count - used, times)
  local owed = used + taken
  if taken > 0 then
    used, changed = owed < MAX_USED and owed or MAX_USED, true
    if at < now then at = now end
    if hold and epoch == 0 then epoch = hold.ticket end
  end
  if changed then head = pack(FORMAT, charge.id, #charge.id + SIZE, ends, at, used, used < owed and 0 or epoch) end
  local reset = used > 0 and ends - now or 0
  local wait = used + charge.cost > count and charge.cost <= count and reset or 0
  return head, nil, admitted, wait, used < count and count - used or 0, reset, 0, taken, epoch, at
end

local function give_back(refund, head)
  local ends, at, epoch, used, changed = load(refund, head)
  if epoch ~= 0 and epoch == refund.epoch then
    used = math.max(used - refund.amount, 0)
  elseif not changed then
    return head
  end
  return pack(FORMAT, refund.id, #head, used > 0 and ends or 0, at, used, epoch)
end

return { check = check, give_back = give_back }
