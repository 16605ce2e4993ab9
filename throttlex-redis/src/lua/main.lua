-- Answers a batch of requests in order. `request.rs` and `batch.rs` write the arguments and read the reply.
--
--     KEYS     the records, each once
--     ARGV[1]  empty to decide by Redis's clock, or else the milliseconds to add to every TTL
--     ARGV[2]  for each run of equal requests: which argument they are (a byte), how many there are (a
--              byte), and which key each of their parts has (two bytes each)
--     ARGV[3]  and the following: the requests
--
-- Nothing is written until everything is decided, so a script that Redis refuses has changed nothing.

-- The reply to a request whose state cannot be read.
local BAD_STATE = '\255'

if unpack('<I5', '\0\0\0\0\1') ~= 2 ^ 32 then return redis.error_reply('ERR ThrottleX needs a 64-bit server') end

local KEYS, ARGV, call, byte, pcall = KEYS, ARGV, redis.call, string.byte, pcall
local margin, runs = tonumber(ARGV[1]), ARGV[2]

local algorithms = {}

-- The algorithm whose sections' ids start with `letter`.
local function algorithm(letter)
  if not algorithms[letter] then
    algorithms[letter] = (letter == 'S' and sliding or letter == 'F' and fixed or letter == 'C' and concurrent or bucket)()
  end
  return algorithms[letter]
end

local function parse(text)
  local action, detailed, time, ticket, length, count, from = unpack('<sBdddH', text)
  local parts, refunds = {}, action == 'give back' or action == 'undo'
  for index = 1, count do
    local ban, items
    ban, items, from = unpack('<dI4', text, from)
    local part = { ban = ban }
    for item = 1, items do
      local id, period, a, b, c, d
      id, period, a, b, c, d, from = unpack('<sddddd', text, from)
      local letter = sub(id, 1, 1)
      part[item] = refunds
          and { id = id, algorithm = algorithm(letter), period = period, epoch = a, at = b, charged = c, amount = d }
        or {
          id = id, algorithm = algorithm(letter), period = period, leaky = letter == 'L',
          count = a, capacity = b, cost = c, up_to = d,
        }
    end
    parts[index] = part
  end
  local first = parts[1]
  -- The usual request, a check of one rate limit, has a short way.
  local only = detailed == 0 and count == 1 and #first == 1 and byte(first[1].id) ~= byte('C') and first[1]
  return { action = action, detailed = detailed == 1, time = time, ticket = ticket, length = length, parts = parts, only = only }
end

-- Each key's value, or false. A key of another type gets a value that no record has.
local function read()
  local count, values = #KEYS, nil
  if count == 1 then
    local value = redis.pcall('GET', KEYS[1])
    if type(value) ~= 'table' then return { value } end
  end
  -- Lua can spread only some thousand values.
  for from = 1, count, 1000 do
    local to, missing, absent = math.min(from + 999, count), {}, 0
    local some = call('MGET', spread(KEYS, from, to))
    values = values or some
    for key = from, to do
      values[key] = some[key - from + 1]
      if not values[key] then
        absent = absent + 1
        missing[absent] = KEYS[key]
      end
    end
    if absent > 0 and call('EXISTS', spread(missing)) > 0 then
      for key = from, to do
        if not values[key] and call('EXISTS', KEYS[key]) == 1 then values[key] = '' end
      end
    end
  end
  return values
end

local values = read()
if not margin then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end
-- Deadlines are absolute on Redis's clock. On any other, only the time that is left means anything.
local expiry = margin and 'PX' or 'PXAT'

-- For each key that has changed, the value for `expiry` in microseconds.
local deadlines = {}
local requests, replies, answered, general = {}, {}, 0, nil
local from, size = 1, #runs
while from < size do
  local argument, times, low, high = byte(runs, from, from + 3)
  local request, key, reply = requests[argument], low + 256 * high, nil
  if not request then
    request = parse(ARGV[argument])
    requests[argument] = request
  end
  if margin then now = request.time end

  local only = request.only
  if only and not (general and general.records[key]) then
    local value = values[key]
    local ok, head, _, admitted, wait, remaining, reset, slack = pcall(only.algorithm.check, only, times, nil, value)
    if ok and admitted and (admitted == times or request.parts[1].ban == 0) then
      if head ~= value then values[key], deadlines[key] = head, margin and reset or now + reset end
      reply, from = pack('<Bddddd', admitted, wait, remaining, reset, slack, 0), from + 4
    end
  end

  if not reply then
    general = general or record(values, algorithm)
    local keys, action, ok = {}, request.action, nil
    for index = 1, #request.parts do keys[index] = unpack('<H', runs, from + 2 * index) end
    if action == 'check' or action == 'hold' or action == 'peek' or action == 'denied' then
      ok, reply = pcall(general.decide, request, keys, times)
    else
      ok, reply = pcall(general.amend, request, key)
    end
    reply, from = ok and reply or BAD_STATE, from + 2 + 2 * #keys
  end
  answered = answered + 1
  replies[answered] = reply
end

if general then
  for key, opened in pairs(general.records) do
    if opened.changed_at then
      local value, ends = general.close(opened)
      values[key], deadlines[key] = value, margin and ends - opened.changed_at or ends
    end
  end
end

local texts = {}
for key = 1, #KEYS do
  local deadline = deadlines[key]
  if deadline and values[key] == '' then
    call('DEL', KEYS[key])
  elseif deadline then
    -- Rounded up. The bound keeps damaged state from failing the whole batch.
    deadline = deadline > 0 and deadline < 2 ^ 56 and (deadline + -deadline % 1000) / 1000 + (margin or 0) or 1
    -- Redis would print a number slowly, and some versions with an exponent.
    local text = texts[deadline]
    if not text then
      text = string.format('%d', deadline)
      texts[deadline] = text
    end
    call('SET', KEYS[key], values[key], expiry, text)
  end
end
return table.concat(replies)
