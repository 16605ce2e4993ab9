-- Token buckets and leaky buckets.
--
-- `used` is the cost in use, rounded up, and `credit` is how much of its last unit has drained, in parts
-- of the period. Each microsecond adds `rate` to `credit`, so nothing is rounded.

-- id, size, ends, at, used, credit, rate, peak, epoch
local FORMAT, SIZE = '<sI4I7I7I7I6I7I7I7', 53
local CENTURY = 36525 * 864e8

-- The rounded product, and exactly what the rounding lost (Dekker).
local function multiply(a, b)
  local product, a_split, b_split = a * b, a * (2 ^ 27 + 1), b * (2 ^ 27 + 1)
  local a_high, b_high = a_split - (a_split - a), b_split - (b_split - b)
  local a_low, b_low = a - a_high, b - b_high
  return product, a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
end

-- The quotient and remainder of (a * b + c) / d, for `c` and `d` up to 10^15 in size. A quotient above
-- 6 * 10^15, which is more than anything it is compared with, is only close.
local function divide(a, b, c, d)
  local dividend = a * b + c
  if dividend < 2 ^ 52 then
    local remainder = dividend % d
    return (dividend - remainder) / d, remainder
  end
  local guess = floor(dividend / d)
  if guess > 6e15 then return guess, 0 end
  local product, lost = multiply(a, b)
  local covered, covered_lost = multiply(guess, d)
  local rest = (product - covered) + (lost - covered_lost) + c
  return guess + floor(rest / d), rest % d
end

-- Forgets debt past the stated bounds.
local function cap(used, credit, rate, period)
  if used > MAX_USED then used, credit = MAX_USED, 0 end
  if used * period > 0.5 * CENTURY * rate then
    local most, rest = divide(CENTURY, rate, period - 1, period)
    if used > most or used == most and credit < period - 1 - rest then return most, period - 1 - rest end
  end
  return used, credit
end

-- The state, drained until now, and whether it had to be moved from the future.
local function load(charge, head)
  if not head then return now, 0, 0, 0, charge.count, 0 end
  local id, size, ends, at, used, credit, rate, peak, epoch = unpack(FORMAT, head)
  if id ~= charge.id or size ~= #head then return end
  if now >= ends then return now, 0, 0, 0, rate, 0 end
  if at > now + STANDSTILL then return now, 0, used, credit, rate, peak, true end
  if at >= now then return at, epoch, used, credit, rate, peak end
  local drained, rest = divide(now - at, rate, credit, charge.period)
  return now, epoch, used - drained, rest, rate, peak
end

-- The time from now until `units` of what is used have drained, and the part of the last microsecond's
-- draining that is left over.
local function time_to_drain(units, at, credit, rate, period)
  if units <= 0 then return 0, 0 end
  local time, rest = divide(units, period, rate - 1 - credit, rate)
  return at - now + time, rate - 1 - rest
end

local function check(charge, times, hold, head)
  local at, epoch, used, credit, rate, peak, changed = load(charge, head)
  if not at then return end
  local period, count, capacity, leaky = charge.period, charge.count, charge.capacity, charge.leaky
  -- A count of 0 would never drain, so such a bucket goes on at the rate that it had.
  if count ~= rate and count > 0 then
    local owed = used
    used, credit = cap(used, credit, count, period)
    if used < owed then epoch = 0 end
    rate, peak, changed = count, math.max(peak, count), true
  end

  if leaky and times > 1 and charge.cost > 0 then times = 1 end
  local admitted, taken = take(charge, leaky and used > 0 and -1 or capacity - used, times)
  local owed = used + taken
  if taken > 0 then
    used, changed = owed, true
    if times == FORCE then used, credit = cap(used, credit, rate, period) end
    if hold and epoch == 0 then epoch, peak = hold.ticket, rate end
  end

  local reset, slack = time_to_drain(used, at, credit, rate, period)
  if changed then
    local id = charge.id
    head = pack(FORMAT, id, #id + SIZE, now + reset, at, used, credit, rate, peak, used < owed and 0 or epoch)
  end
  local wait, excess = 0, leaky and used or used + charge.cost - capacity
  if excess > 0 and charge.cost <= capacity then wait = time_to_drain(excess, at, credit, rate, period) end
  local remaining = (used > capacity or leaky and used > 0) and 0 or capacity - used
  return head, nil, admitted, wait, remaining, reset, slack, taken, epoch, at
end

-- Gives back the amount, or what cannot have drained of the charge if that is less.
local function give_back(refund, head)
  local at, epoch, used, credit, rate, peak, changed = load(refund, head)
  local period = refund.period
  if epoch ~= 0 and epoch == refund.epoch then
    local drained, rest = divide(math.max(at - refund.at, 0), peak, 0, period)
    if refund.charged - drained > refund.amount then
      used = used - refund.amount
    elseif refund.charged > drained then
      used, credit = used - (refund.charged - drained), credit - rest
      if credit < 0 then used, credit = used + 1, credit + period end
    end
    if used <= 0 then used, credit = 0, 0 end
  elseif not changed then
    return head
  end
  local ends = now + time_to_drain(used, at, credit, rate, period)
  return pack(FORMAT, refund.id, #head, ends, at, used, credit, rate, peak, epoch)
end

return { check = check, give_back = give_back }
