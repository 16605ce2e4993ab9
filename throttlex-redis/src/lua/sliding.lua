-- Sliding windows: a log of admissions, newest first.
--
-- The header has two running counters, `clock` for time and `total` for cost, and an entry holds what they
-- read just before its admission was added. Counters wrap and only differences matter, so an entry takes as
-- few bytes as the period and the count allow, and a question is a binary search. The tail is every entry
-- but the newest: more admissions at one moment leave it alone.

-- id, size, ends, at, epoch, clock, total, width (the bytes of an entry's total)
local HEADER, SIZE = '<sI4I7I7I7I6I7B', 40
-- Up to this count, every admission has an entry of its own.
local EXACT = 1000

-- The log that was loaded last: its header, its entries' layout, and where they are.
local id, ends, at, epoch, clock, total, width
local format, stride, clock_wrap, total_wrap
local length, head, newest, older, base

local formats = {}

local function lay_out(period, new_width)
  local clock_width = period <= 2 ^ 32 and 4 or 6
  local name = clock_width * 8 + new_width
  formats[name] = formats[name] or '<I' .. clock_width .. 'I' .. new_width
  width, format, stride = new_width, formats[name], clock_width + new_width
  clock_wrap = clock_width == 4 and 2 ^ 32 or 2 ^ 48
  total_wrap = width == 1 and 2 ^ 8 or width == 2 and 2 ^ 16 or width == 4 and 2 ^ 32 or 2 ^ 52
end

local function width_for(used)
  return used < 2 ^ 8 and 1 or used < 2 ^ 16 and 2 or used < 2 ^ 32 and 4 or 7
end

-- Returns whether this is the limit's section, and whether it had to be moved from the future.
local function load(charge, new_head, tail)
  if new_head then
    local size, stored_width
    id, size, ends, at, epoch, clock, total, stored_width, newest = unpack(HEADER, new_head)
    if id ~= charge.id or size ~= #new_head + (tail and #tail or 0) then return false end
    if now < ends then
      lay_out(charge.period, stored_width)
      length, head, older, base = (size - newest + 1) / stride, new_head, new_head, newest
      if length < 1 or length % 1 ~= 0 then return false end
      if size > #head then older, base = tail, 1 - stride end
      if at <= now + STANDSTILL then return true end
      ends, at, epoch = ends - (at - now), now, 0
      return true, true
    end
  end
  id, ends, at, epoch, clock, total, length = charge.id, 0, now, 0, 0, 0, 0
  lay_out(charge.period, width_for(charge.count or 0))
  return true
end

local function header(entries)
  return pack(HEADER, id, #id + SIZE + entries * stride, ends, at, epoch, clock, total, width)
end

-- How long before `at` an entry was made, and what it and the newer ones cost. The newest is entry 0.
local function entry(index)
  local stamp, before = unpack(format, index == 0 and head or older, index == 0 and newest or base + index * stride)
  return (clock - stamp) % clock_wrap, (total - before) % total_wrap
end

-- The bytes of the entries from `from` to just before `to`.
local function slice(from, to)
  if from >= to then return '' end
  if older ~= head then
    if from == 0 then return sub(head, newest) .. slice(1, to) end
    if from == 1 and to == length then return older end
  end
  return sub(older, base + from * stride, base + to * stride - 1)
end

-- The first of `count` entries whose age, or else whose cost, is above `bound`; `count` if there is none.
-- It is nearly always one of the last two.
local function search(count, by_age, bound)
  local low, high = 0, count
  while low < high do
    local index = high > count - 2 and high - 1 or floor((low + high) / 2)
    local age, used = entry(index)
    if (by_age and age or used) > bound then high = index else low = index + 1 end
  end
  return low
end

-- The first `count` entries, written for a total that is `less` lower and `new_width` bytes wide, which
-- the header then has.
local function restate(count, period, less, new_width)
  local ages, costs, entries = {}, {}, {}
  for index = 1, count do ages[index], costs[index] = entry(index - 1) end
  lay_out(period, new_width)
  total = (total - less) % total_wrap
  for index = 1, count do
    entries[index] = pack(format, (clock - ages[index]) % clock_wrap, (total - costs[index]) % total_wrap)
  end
  return table.concat(entries)
end

-- How many entries have not expired, and what they cost.
local function in_use(period)
  if length == 0 then return 0, 0 end
  local oldest = period - 1 - (now > at and now - at or 0)
  local age, used = entry(length - 1)
  if age <= oldest then return length, used end
  local live = search(length - 1, true, oldest)
  return live, select(2, entry(live - 1))
end

-- Moves the header on by a charge, and returns the newest entry and how many old ones it replaces.
local function add(charge, amount, live)
  local period, time = charge.period, now > at and now or at
  local replaces = ends == time + period
  -- Debt can put more entries in a log than its count would.
  if live > 0 and (charge.count > EXACT or live > EXACT) then
    local cell = math.ceil(period / EXACT)
    replaces = floor(ends / cell) == floor((time + period) / cell)
  end
  local before = replaces and (total - select(2, entry(0))) % total_wrap or total
  clock, at = (clock + (time - at)) % clock_wrap, time
  if amount == 0 then return slice(0, 1), 1 end
  ends, total = time + period, (total + amount) % total_wrap
  return pack(format, clock, before), replaces and 1 or 0
end

local function check(charge, times, hold, section, tail)
  local known, moved = load(charge, section, tail)
  if not known then return end
  local period, count, cost = charge.period, charge.count, charge.cost
  local live, used = in_use(period)
  local admitted, taken = take(charge, count - used, times)

  local receipt = 0
  if taken > 0 or moved then
    local amount = used + taken > MAX_USED and MAX_USED - used or taken
    if used + amount >= total_wrap then
      local entries = restate(live, period, 0, width_for(used + amount))
      length, head, newest, older, base = live, entries, 1, entries, 1
    end
    local first, replaced = add(charge, amount, live)
    if hold and epoch == 0 and taken > 0 then epoch = hold.ticket end
    receipt = epoch
    if amount < taken then epoch = 0 end
    local rest = slice(replaced, live)
    live, used = live + 1 - replaced, used + amount
    if tail then section, tail = header(live) .. first, rest else section = header(live) .. first .. rest end
    if used + cost > count then load(charge, section, tail) end
  end

  local wait = 0
  if used + cost > count and cost <= count then
    wait = at - now + period - entry(search(live, false, count - cost))
  end
  local remaining, reset = used < count and count - used or 0, used > 0 and ends - now or 0
  return section, tail, admitted, wait, remaining, reset, 0, taken, receipt, at
end

-- Takes the amount from the entry that was charged, unless that charge has expired.
local function give_back(refund, section, tail)
  local known, moved = load(refund, section, tail)
  assert(known)
  if moved then return header(length) .. slice(0, 1), slice(1, length) end
  local period = refund.period
  if epoch == 0 or epoch ~= refund.epoch or refund.at + period <= math.max(now, at) then return section, tail end
  local index = search(length, true, at - refund.at) - 1
  if index < 0 then return section, tail end

  local cost = select(2, entry(index)) - (index > 0 and select(2, entry(index - 1)) or 0)
  local removed = refund.amount >= cost and 1 or 0
  if index == 0 and removed == 1 then ends = length > 1 and at + period - entry(1) or 0 end
  local rest = slice(index + removed, length)
  local newer = restate(index, period, math.min(refund.amount, cost), width)
  return header(length - removed) .. newer .. rest, ''
end

return { check = check, give_back = give_back }
