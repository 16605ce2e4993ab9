-- Fixed windows. A section has
--
--     id, size, ends, at, used (7 bytes), epoch (7)

local used = 0
if start then
  ends, at, used, epoch = unpack('<I7I7I7I7', source, start)
  -- With no receipts, the last field stays as it is.
  if epoch == 0 and not ticket and not record then kept = 7 end
else
  at, epoch = 0, 0
end
local changed = at > now + MAX_CLOCK_SKEW
local calendar = calendars and calendars[loaded_at]
if not changed and now < ends then
  -- The window goes on.
elseif calendar and changed then
  -- The window keeps its end, unless that would shut the key out for more than two of them.
  if ends > now + 2 * calendar.longest then ends = now + (ends - at) end
  at, epoch = now, 0
elseif calendar then
  ends, at, used, epoch = calendar[now < calendar[1] and 1 or now < calendar[2] and 2 or 3], now, 0, 0
else
  -- After a step back, what is used counts through the next window too if this one ends sooner than its own would
  -- have. State at the start of the next window stays as it is.
  local day, was, left = 864e8, at, changed and ends - at or 0
  at = now
  repeat
    -- A period of 0 is the calendar month. The epoch fell on a Thursday, four days before the first Monday.
    ends = period == 0 and module('calendar')(at) or at + period - (at - (period % (7 * day) == 0 and 4 * day or 0)) % period
    local is_found = left <= 0 or at > now or was ~= ends and left <= ends - now
    if not is_found then at = ends end
  until is_found
  if left > 0 and at == was then changed = false else used, epoch = changed and used or 0, 0 end
end

if fitted == REFUND and epoch ~= 0 and epoch == unpack('<d', text, limit_end) then used, changed = math.max(used - cost, 0), true end
if used + taken > count or is_unusual then
  local room = count - used
  --[[include admit]]
end
if is_judged then break end

local owed = used + taken
if taken > 0 then
  used, changed = owed < MAX_USED and owed or MAX_USED, true
  if at < now then at = now end
  if ticket and epoch == 0 then epoch = ticket end
end

if used > 0 then reset = ends - now else ends = 0 end
if changed then
  head = kept > 0 and pack('<I7I7I7', ends, at, used) or pack('<I7I7I7I7', ends, at, used, used < owed and 0 or epoch)
end
if fitted < times and used + cost > count and cost <= count then wait = reset end
if used < count then remaining = count - used end
