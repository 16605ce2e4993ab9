-- Token buckets and leaky buckets. A section has
--
--     id, size, ends, at, used (7 bytes), credit (6), rate (7), peak (7), epoch (7)
--
-- `used` is the cost in use, rounded up, and `credit` is how much of its last unit has drained, in parts
-- of the period. Each microsecond adds `rate` to `credit`, so nothing is rounded. While it has an epoch, a
-- second section may hold its troughs: see troughs.lua.

local rate, used, credit, peak, changed, troughs = count
if start then
  ends, at, used, credit, rate, peak, epoch = unpack('<I7I7I7I6I7I7I7', source, start)
  -- With no receipts and no change of rate, the last three fields stay as they are.
  if epoch + peak == 0 and rate == count and not ticket and not record then kept = 21 end
end
local last_change = at
if now >= ends then
  at, used, credit, peak, epoch = now, 0, 0, 0, 0
elseif at < now then
  local drained = (now - at) * rate + credit
  if drained < 2 ^ 52 then
    credit = drained % period
    drained = (drained - credit) / period
  else
    drained, credit = module('wide').divide(now - at, rate, credit, period)
  end
  at, used = now, used - drained
elseif at > now + MAX_CLOCK_SKEW then
  at, epoch, changed = now, 0, true
end

if epoch ~= 0 and writes and not is_judged then
  troughs = module('troughs').read(records, record, value, position + size, name, last_change, at, credit > 0 and used - 1 or used)
  size = size + troughs.size
end

if fitted == REFUND then
  -- Gives back the cost, or if that is less, what the bucket has held all along or cannot have drained of the charge.
  local refund_epoch, refund_at, charged = unpack('<ddd', text, limit_end)
  if epoch ~= 0 and epoch == refund_epoch then
    local lowest, held, held_credit = math.min(cost, charged, (troughs:lowest_since(refund_at))), used, credit
    local drained, rest = module('wide').divide(math.max(at - refund_at, 0), peak, 0, period)
    if charged - drained > cost then
      used = used - cost
    elseif lowest >= charged - drained then
      used = used - lowest
    else
      used, credit = used - (charged - drained), credit - rest
      if credit < 0 then used, credit = used + 1, credit + period end
    end
    if used <= 0 then used, credit = 0, 0 end
    troughs:lower(refund_at, held - used + (credit > held_credit and 1 or 0))
    changed = true
  end
-- A count of 0 would never drain, so such a bucket goes on at the rate that it had.
elseif count ~= rate and count > 0 then
  local owed = used
  used, credit = module('wide').cap(used, credit, count, period)
  if used < owed then epoch = 0 end
  rate, peak, changed = count, math.max(peak, count), true
end

local is_leaky = letter == 'L'
if used + taken > capacity or is_unusual or is_leaky then
  local room = is_leaky and used > 0 and -1 or capacity - used
  if is_leaky and fitted > 1 and cost > 0 then fitted = 1 end
  --[[include admit]]
end
if is_judged then break end

local owed = used + taken
if taken > 0 then
  used, changed = owed, true
  if fitted == FORCE then used, credit = module('wide').cap(used, credit, rate, period) end
  if ticket and epoch == 0 then epoch, peak = ticket, rate end
end

if used > 0 then
  local scaled = used * period + (rate - 1 - credit)
  if scaled < 2 ^ 52 then
    slack = scaled % rate
    reset = (scaled - slack) / rate
  else
    reset, slack = module('wide').divide(used, period, rate - 1 - credit, rate)
  end
  reset, slack = at - now + reset, rate - 1 - slack
end
ends = now + reset
if changed then
  head = kept > 0 and pack('<I7I7I7I6', ends, at, used, credit)
    or pack('<I7I7I7I6I7I7I7', ends, at, used, credit, rate, peak, used < owed and 0 or epoch)
  if troughs then
    local id, section = troughs:write(ends, at)
    if record then records.keep(record, now, id, section and ends or 0, section or '', '') else tail = section or '' end
  end
end

if fitted < times and cost <= capacity then
  local excess = is_leaky and used or used + cost - capacity
  if excess > 0 then wait = at - now + module('wide').divide(excess, period, rate - 1 - credit, rate) end
end
if used < capacity and not (is_leaky and used > 0) then remaining = capacity - used end
