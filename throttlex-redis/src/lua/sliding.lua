-- Sliding windows: a log of admissions. A section has
--
--     id, size, ends, at, epoch (7 bytes), clock (6), total (7), width (1), and the entries, newest first
--
-- `clock` for time and `total` for cost are running counters, and an entry holds what they read just before
-- its admission was added. Counters wrap and only differences matter, so an entry takes as few bytes as the
-- period and the count allow: 4 or 6 for the clock, and `width` for the total. A question is a binary
-- search. The tail is every entry but the newest, so more admissions at one moment leave it alone.

local clock, total, width, newest, moved
if start then
  size, ends, at, epoch, clock, total, width, newest = unpack('<I4I7I7I7I6I7B', source, start)
  if not record and (size < least_size or position + size > value_end) then size = 0 break end
end
if now >= ends then ends, at, epoch, clock, total, width = 0, now, 0, 0, 0, count < 2 ^ 8 and 1 or module('log').width_for(count) end
if width < 1 or width > 7 then fitted = FAILED break end
--[[include layout]]

-- The newest entry is in `source` at `newest`, and entry `n` is in `older` at `base + n * stride`.
local older, base, length = source, newest, 0
if ends > 0 then
  length = (size - least_size) / stride
  if length < 1 or length % 1 ~= 0 then fitted = FAILED break end
  if section and section.tail ~= '' then older, base = section.tail, 1 - stride end
  if at > now + MAX_CLOCK_SKEW then ends, at, epoch, moved = ends - (at - now), now, 0, true end
end
local time = now > at and now or at

-- How many entries have not expired, what they cost, and how long before `at` the oldest of them was made.
-- That is nearly always one of the last two.
local live, used, age, expired = 0, 0, 0, length
while live < expired do
  local index = expired > length - 2 and expired - 1 or (live + expired - (live + expired) % 2) / 2
  local stamp, before = unpack(entry_format, index == 0 and source or older, index == 0 and newest or base + index * stride)
  stamp = (clock - stamp) % clock_wrap
  if stamp + (time - at) >= period then expired = index else live, used, age = index + 1, (total - before) % total_wrap, stamp end
end

if used + taken > count or is_unusual then
  local room = count - used
  --[[include admit]]
end
if is_judged then break end

local amount = used + taken > MAX_USED and MAX_USED - used or taken
-- How much of what is used can stay if the next cost is to fit.
local bound = count - cost - amount
local log = (fitted == REFUND or used + amount >= total_wrap or fitted < times and used > bound + 1 and bound >= 0) and {
  layout = { format = entry_format, stride = stride, clock_wrap = clock_wrap, total_wrap = total_wrap },
  clock = clock, total = total, source = source, newest = newest, older = older, base = base,
}

if fitted == REFUND and epoch ~= 0 then
  local refund_epoch, refund_at = unpack('<dd', text, limit_end)
  local entries, newest_age
  if epoch == refund_epoch and refund_at + period > time then
    entries, newest_age = module('log').give_back(log, length, at - refund_at, cost)
  end
  if entries then
    if newest_age then ends = entries == '' and 0 or at + period - newest_age end
    head = pack('<I4I7I7I7I6I7B', least_size + #entries, ends, at, epoch, clock, log.total, width) .. entries
    break
  end
end

-- The charge goes into the newest entry if that is of the same moment. Past 1,000 entries, which debt can
-- also bring about, it does so within a thousandth of the period.
local merges = ends == time + period
if live > 0 and (count > 1000 or live > 1000) then
  local cell = math.ceil(period / 1000)
  merges = math.floor(ends / cell) == math.floor((time + period) / cell)
end

if fitted < times and used > bound and cost <= count then
  -- The entry that has to expire. If one unit is lacking, it is the oldest.
  local index = live - 1
  if log and bound >= 0 then index, age = module('log').first_above(log, live, bound) end
  wait = (bound < 0 or index == 0 and merges and amount > 0) and time - now + period or at - now + period - age
end

if taken > 0 or moved then
  if used + amount >= total_wrap then
    width = module('log').width_for(used + amount)
    --[[include layout]]
    source = module('log').restate(log, live, 0, { format = entry_format, clock_wrap = clock_wrap, total_wrap = total_wrap })
    total, newest, older, base = log.total, 1, source, 1
  end
  clock = (clock + (time - at)) % clock_wrap
  local stamp, before, merged = clock, total, 0
  if merges or amount == 0 then
    stamp, before = unpack(entry_format, source, newest)
    stamp, merged = amount > 0 and clock or stamp, 1
  end
  if older ~= source then
    tail = live == length and older or sub(older, 1, (live - 1) * stride)
    if merged == 0 then tail = sub(source, newest) .. tail end
  elseif live > merged then
    tail = sub(source, newest + merged * stride, newest + live * stride - 1)
  end
  if amount > 0 then ends = time + period end
  if ticket and epoch == 0 and taken > 0 then epoch = ticket end
  at, used = time, used + amount
  head = pack(head_format, least_size + stride + #tail, ends, at, amount < taken and 0 or epoch, clock,
    (total + amount) % total_wrap, width, stamp, before)
end
if used < count then remaining = count - used end
if used > 0 then reset = ends - now end
