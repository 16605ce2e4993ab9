-- Answers `list` in order. It has, for each run of equal requests, their argument (a byte), their number (a
-- byte), and the key of each of their parts (two bytes each). The answer to a run starts with a byte that
-- says how many were admitted.

-- The answer to a run whose state cannot be read.
local BAD_STATE = '\255'

local byte, pcall = string.byte, pcall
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

local function write(key, value, ends, ended)
  values[key] = ends > now and value
  -- The bound keeps damaged state from failing the whole batch.
  if ends > now then store(KEYS[key], value, ends < 2 ^ 56 and ends or 2 ^ 56, ended) else call('DEL', KEYS[key]) end
end

local requests, replies, answered, keys, general = {}, {}, 0, {}, nil
local from, size = 1, #list
while from < size do
  local argument, times, low, high = byte(list, from, from + 3)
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
      if head ~= value then write(key, head, now + reset, value and unpack('<I7', value, #only.id + 6)) end
      reply, from = pack('<Bddddd', admitted, wait, remaining, reset, slack, 0), from + 4
    end
  end

  if not reply then
    general = general or record(algorithm)
    local action, ok = request.action, nil
    for index = 1, #request.parts do keys[index] = unpack('<H', list, from + 2 * index) end
    if action == 'check' or action == 'hold' or action == 'peek' or action == 'denied' then
      ok, reply = pcall(general.decide, request, keys, times)
    else
      ok, reply = pcall(general.amend, request, key)
    end
    reply, from = ok and reply or BAD_STATE, from + 2 + 2 * #request.parts
  end
  answered = answered + 1
  replies[answered] = reply
end

if general then
  for key, opened in pairs(general.records) do
    now = opened.changed_at
    if now then write(key, general.close(opened)) end
  end
end
return table.concat(replies)
