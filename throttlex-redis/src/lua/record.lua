-- Requests of any shape, on records of any shape. `algorithm` comes from runs.lua.

-- id, size, ends
local SECTION = '<sI4I7'
-- id, size, ends, at, length. `ends` is not exact for a long ban in a late year, and `length` is.
local BAN, BAN_SIZE = '<sI4I7I7I7', 26
local EARNED, BLOCKED = 'ban', 'block'

-- The records that have been opened, by their key's index: the head and tail of each section, by id.
local records = {}

-- Whether an id is that of a concurrency limit.
local is_slots = setmetatable({}, { __index = function(known, id)
  known[id] = sub(id, 1, 1) == 'C'
  return known[id]
end })

local function open(key)
  local record = records[key]
  if record then return record end
  local value, heads, tails, ended = values[key], {}, {}, 0
  if value then
    local from = 1
    repeat
      local id, size, ends = unpack(SECTION, value, from)
      if ends > ended then ended = ends end
      assert(size > #id + 19 and from + size <= #value + 1)
      heads[id] = size == #value and value or sub(value, from, from + size - 1)
      if is_slots[id] then heads[id], tails[id] = algorithm('C').split(heads[id]) end
      from = from + size
    until from > #value
  end
  record = { heads = heads, tails = tails, ended = ended, changed_at = false }
  records[key] = record
  return record
end

local function put(record, id, head, tail)
  if head ~= record.heads[id] or (tail or '') ~= (record.tails[id] or '') then
    record.heads[id], record.tails[id], record.changed_at = head, tail, now
  end
end

local function start_ban(record, id, length)
  put(record, id, pack(BAN, id, #id + BAN_SIZE, now + length, now, length))
end

-- How long a ban has left. One that started too far in the future starts now, unless this is a `peek`.
local function ban_left(record, id, peek)
  if not record.heads[id] then return 0 end
  local _, _, _, at, length = unpack(BAN, record.heads[id])
  if at <= now + STANDSTILL then return math.max(length - (now - at), 0) end
  if not peek then start_ban(record, id, length) end
  return length
end

local function banned_for(record, peek)
  if not (record.heads[EARNED] or record.heads[BLOCKED]) then return 0 end
  local earned, blocked = ban_left(record, EARNED, peek), ban_left(record, BLOCKED, peek)
  return earned > blocked and earned or blocked
end

-- Scratch lists, which would take longer to make for each request than to fill.
local bans, limited, heads, tails, reply, pieces = {}, {}, {}, {}, {}, {}

-- Answers `times` requests in a row that are the same. Those that are admitted come first.
local function decide(request, keys, times)
  local parts, peek, hold = request.parts, request.action == 'peek', request.action == 'hold' and request
  local admitted = request.action == 'denied' and 0 or times
  local outcome = request.detailed and '<ddddddd' or '<dddd'
  for index = 1, #parts do
    bans[index] = banned_for(open(keys[index]), peek)
    if bans[index] > 0 then admitted = 0 end
  end

  -- Every limit is charged on trial, and again for fewer requests if one of them admits fewer.
  repeat
    local tried, place = admitted, 1
    for index = 1, #parts do
      local part, record = parts[index], records[keys[index]]
      limited[index] = false
      for item = 1, #part do
        local charge = part[item]
        local id = charge.id
        local head, tail, fitted, wait, remaining, reset, slack, taken, epoch, at =
          charge.algorithm.check(charge, tried, hold, record.heads[id], record.tails[id] or '')
        if fitted < admitted then admitted = fitted end
        if wait > 0 then limited[index] = true end
        if not hold or taken == 0 then epoch, at = 0, 0 end
        place = place + 1
        heads[place], tails[place] = head, tail
        reply[place] = pack(outcome, wait, remaining, reset, slack, taken, epoch, at)
      end
      place = place + 1
    end
  until admitted == tried

  local place = 1
  for index = 1, #parts do
    local part, record = parts[index], records[keys[index]]
    for item = 1, #part do
      place = place + 1
      if not peek then put(record, part[item].id, heads[place], tails[place]) end
    end
    if admitted < times and limited[index] and part.ban > 0 and bans[index] == 0 and not peek then
      start_ban(record, EARNED, part.ban)
      bans[index] = part.ban
    end
    place = place + 1
    reply[place] = bans[index] == 0 and '\0\0\0\0\0\0\0\0' or pack('<d', bans[index])
  end
  reply[1] = string.char(admitted)
  return table.concat(reply, '', 1, place)
end

local function add(record, request)
  local receipts = ''
  for _, charge in ipairs(request.parts[1]) do
    local id, epoch, at = charge.id, 0, 0
    if charge.cost > 0 and not is_slots[id] then
      local result = { charge.algorithm.check(charge, FORCE, request, record.heads[id], record.tails[id] or '') }
      epoch, at = assert(result[9]), result[10]
      put(record, id, result[1], result[2])
    end
    receipts = receipts .. pack('<dd', epoch, at)
  end
  return receipts
end

local function give_back(record, request)
  for _, refund in ipairs(request.parts[1]) do
    local id = refund.id
    if record.heads[id] and not is_slots[id] then
      put(record, id, refund.algorithm.give_back(refund, record.heads[id], record.tails[id]))
    end
  end
end

local function change_slots(record, request, change)
  for id, head in pairs(record.heads) do
    if is_slots[id] then put(record, id, algorithm('C')[change](id, request, head, record.tails[id])) end
  end
end

-- Applies one amendment.
local function amend(request, key)
  local action = request.action
  if action == 'reset' then
    -- Whatever the key holds, so that this is the way to get rid of state that cannot be read.
    records[key] = { heads = {}, tails = {}, changed_at = now }
    return '\1'
  end
  local record = open(key)
  if action == 'add' then return '\1' .. add(record, request) end
  if action == 'give back' or action == 'undo' then give_back(record, request) end
  if action == 'release' or action == 'undo' then change_slots(record, request, 'release') end
  if action == 'renew' then change_slots(record, request, 'renew') end
  if action == 'unblock' or action == 'undo' then put(record, EARNED, nil) end
  if action == 'unblock' then put(record, BLOCKED, nil) end
  if action == 'block' then
    banned_for(record)
    if request.length > ban_left(record, BLOCKED) then start_ban(record, BLOCKED, request.length) end
  end
  return '\1'
end

-- A changed record's value without what is spent, when it ends, and when it did before.
local function close(record)
  local count, last = 0, 0
  for id, head in pairs(record.heads) do
    local _, _, ends = unpack(SECTION, head)
    if ends > record.changed_at then
      local tail = record.tails[id]
      pieces[count + 1], pieces[count + 2] = head, is_slots[id] and table.concat(tail) or tail or ''
      count = count + 2
      if ends > last then last = ends end
    end
  end
  return table.concat(pieces, '', 1, count), last, record.ended
end

return { records = records, decide = decide, amend = amend, close = close }
