-- The short way for the commonest request: one check of one rate limit with small numbers, alone on its key.
-- It does what the algorithm's own file would, with few function calls, and writes only the bytes that
-- change. A key with anything unusual keeps its wait of -1, and is passed on to runs.lua.
--
-- The list has three bytes for each stretch of keys with one request: its argument, the first key and the
-- last. The answer for each key is its wait, what remains, and the time until reset.

local stretches, passed_on, answers, answered, find = ARGV[2], ARGV[3], { 0, 0, 0 }, 0, string.find
for from = 1, #stretches, 3 do
  local argument, first, last = string.byte(stretches, from, from + 2)
  local time, _, _, _, ban, _, id, period, count, capacity, cost = unpack('<dddHdI4sdddd', ARGV[argument], 8)
  if margin then now = time end
  -- `fields` is where `ends` is, and `offset` is the same for SETRANGE.
  local letter, start, fields, offset = string.sub(id, 1, 1), id .. '\0', #id + 6, nil
  local width, clock_wrap, total_wrap, stride, entry, log
  if letter == 'S' then
    local is_short = period <= 2 ^ 32
    width, clock_wrap = count < 2 ^ 8 and 1 or 2, is_short and 2 ^ 32 or 2 ^ 48
    total_wrap, stride = width == 1 and 2 ^ 8 or 2 ^ 16, (is_short and 4 or 6) + width
    entry = (is_short and '<I4' or '<I6') .. (width == 1 and 'I1' or 'I2')
    log = '<c0I4I7I7I7I6I7B' .. entry .. 'c0'
  else
    offset = string.format('%d', fields - 1)
  end

  for key = first, last do
    local name, value, wait, used, reset = KEYS[key], values[key], -1, 0, 0
    repeat
      if value and find(value, start, 1, true) ~= 1 then break end

      if letter == 'B' then
        -- What is in use, times the period.
        local scaled, ended = 0, nil
        if value then
          if #value ~= fields + 47 then break end
          local ends, at, units, credit, rate = unpack('<I7I7I7I6I7', value, fields)
          if at > now or rate ~= count or units > capacity then break end
          if now < ends then scaled, ended = units * period - credit - (now - at) * count, ends end
        end
        local excess = scaled + (cost - capacity) * period
        if excess <= 0 then scaled = scaled + cost * period elseif ban > 0 then break end
        local credit = -scaled % period
        wait, used, reset = 0, (scaled + credit) / period, (scaled + -scaled % count) / count
        if excess > 0 then
          wait = (excess + -excess % count) / count
        elseif ended then
          call('SETRANGE', name, offset, pack('<I7I7I7I6', now + reset, now, used, credit))
          local text = deadline(now + reset, ended)
          if text then call(EXPIRE, name, text) end
        else
          value = pack('<c0I4I7I7I7I6I7I7I7', start, fields + 47, now + reset, now, used, credit, count, 0, 0)
          store(name, value, now + reset)
        end

      elseif letter == 'F' then
        local ends, at = 0, 0
        if value then
          if #value ~= fields + 27 then break end
          ends, at, used = unpack('<I7I7I7', value, fields)
          if at > now or used > count then break end
        end
        if now >= ends then
          wait, used, ends = 0, cost, now + period - now % period
          store(name, pack('<c0I4I7I7I7I7', start, fields + 27, ends, now, used, 0), ends)
        elseif used + cost <= count then
          wait, used = 0, used + cost
          call('SETRANGE', name, offset, pack('<I7I7I7', ends, now, used))
          if margin then call(EXPIRE, name, deadline(ends)) end
        elseif ban == 0 then
          wait = ends - now
        end
        reset = ends - now

      else
        local newest, kept, ended, epoch, clock, total = fields + 35, '', nil, 0, 0, 0
        if value then
          if #value < newest + stride - 1 then break end
          local size, ends, at, own_epoch, own_clock, own_total, own_width =
            unpack('<I4I7I7I7I6I7B', value, fields - 4)
          if size ~= #value or at > now or ends == now + period or own_width ~= width then break end
          if now < ends then
            local oldest, left = size + 1, 0
            while left <= 0 and oldest >= newest + stride and oldest > size - 64 do
              oldest = oldest - stride
              local stamp, before = unpack(entry, value, oldest)
              left, used = at + period - now - (own_clock - stamp) % clock_wrap, (own_total - before) % total_wrap
            end
            if left <= 0 then break end
            if used + cost > count then
              if ban == 0 and cost == 1 and used == count then wait, reset = left, ends - now end
              break
            end
            ended, epoch, clock, total = ends, own_epoch, (own_clock + (now - at)) % clock_wrap, own_total
            kept = string.sub(value, newest, oldest + stride - 1)
          end
        end
        local size, after = newest - 1 + stride + #kept, (total + cost) % total_wrap
        value = pack(log, start, size, now + period, now, epoch, clock, after, width, clock, total, kept)
        store(name, value, now + period, ended)
        wait, used, reset = 0, used + cost, period
      end
    until true

    if wait < 0 then passed_on = passed_on .. string.char(argument, 1, key, 0) end
    answers[answered + 1], answers[answered + 2], answers[answered + 3] = wait, capacity - used, reset
    answered = answered + 3
  end
end

local reply = pack('<' .. string.rep('d', answered), spread(answers))
return passed_on == '' and reply or reply .. runs(passed_on)
