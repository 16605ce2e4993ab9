-- Records that have been taken apart into their sections, and bans.
--
-- row.lua reads a record in place while it is just what the request's list would write. Any other is opened
-- here, stays open for the rest of the batch, and is written once at its end. It is a list of sections. One
-- that has not changed is `size` bytes of the stored `value`, from `from`. One that has is all of `value`,
-- followed by `tail` or by `pages`.

local pack, unpack, sub = struct.pack, struct.unpack, string.sub

-- A ban's section has id, size, ends, at, length. `ends` is not exact for a long ban in a late year, and
-- `length` is.
local EARNED, BLOCKED = 'ban', 'block'

-- By each key's name.
local opened = {}
local records = {}

-- `value` is the key's, or nil if that has to be read. Raises an error if it is not a record.
local function open(key, value)
  local record = opened[key]
  if record then return record end
  if value == nil then value = redis.call('GET', key) end
  record = { nil, value = value, expiry = 0, has_bans = false, changed_at = false }
  local from, count = 1, 0
  while value and (from == 1 or from <= #value) do
    local id, size, ends = unpack('<sI4I7', value, from)
    if size <= #id + 19 or from + size > #value + 1 then error('not a record') end
    if id ~= 'E' then
      count = count + 1
      record[count] = { id = id, ends = ends, value = value, from = from, size = size, tail = '' }
      if id == EARNED or id == BLOCKED then
        record.has_bans = size == #id + 26 or error('not a ban')
      end
    elseif from == 1 and size == 21 then
      record.expiry = ends
    end
    from = from + size
  end
  opened[key] = record
  return record
end
records.open = open

-- A record's section with this id, and its place.
local function find(record, id)
  for index = 1, #record do
    local section = record[index]
    if section.id == id then return section, index end
  end
end
records.find = find

-- A limit's section, the string that holds it and, unless it is damaged, where it goes on after `name`.
function records.locate(record, name, least_size)
  local section = find(record, (unpack('s', name)))
  if not section then return end
  local value, from = section.value, section.from
  local is_sound = (section.size or #value) >= least_size and sub(value, from, from + #name - 1) == name
  return section, value, is_sound and from + #name
end

-- Moves a section to the end of its record, and replaces it if there is a `head`. A list thus leaves its
-- sections in its own order, and the next batch can read the record in place.
local function keep(record, now, id, ends, head, tail)
  local section, index = find(record, id)
  if index then table.remove(record, index) end
  if head then
    local pages = type(tail) == 'table' and tail
    section, record.changed_at = { id = id, ends = ends, value = head, from = 1, tail = pages and '' or tail, pages = pages }, now
  end
  record[#record + 1] = section
  if #record > 1 then
    local troughs, place = find(record, 'T' .. id)
    if troughs then table.insert(record, (table.remove(record, place))) end
  end
end
records.keep = keep

local function start_ban(record, now, id, length)
  keep(record, now, id, now + length, pack('<sI4I7I7I7', id, #id + 26, now + length, now, length), '')
  record.has_bans = true
end

function records.earn_ban(key, now, length)
  start_ban(open(key), now, EARNED, length)
end

local function lift_ban(record, now, id)
  local _, index = find(record, id)
  if not index then return end
  table.remove(record, index)
  record.changed_at = now
end

-- How long a ban has left. One that started too far in the future starts now, unless this is a `peek`.
local function ban_left(record, now, id, peek)
  local section = find(record, id)
  if not section then return 0 end
  local at, length = unpack('<I7I7', section.value, section.from + #id + 12)
  if at <= now + MAX_CLOCK_SKEW then return math.max(length - (now - at), 0) end
  if not peek then start_ban(record, now, id, length) end
  return length
end

-- The names of the record's concurrency limits that have a cost name, if there are any.
local function named_slots(record)
  local names
  for index = 1, #record do
    local id = record[index].id
    if sub(id, 1, 3) == 'C0:' then
      names = names or {}
      names[#names + 1] = id .. '\0'
    end
  end
  return names
end

-- Opens a record for a request, does what the request does besides charging limits, and returns the record. For a
-- decision, its `banned_for` is how long the key is banned, if it is. Raises an error if the value is not a record.
function records.prepare(key, value, now, action, length, wanted, ticket)
  if action == 'reset' then
    -- Whatever the key holds, so that this is the way to get rid of state that cannot be read.
    opened[key] = { value = '', expiry = 0, changed_at = now }
    return opened[key]
  end
  local record = open(key, value)
  record.banned_for, record.named_slots = nil, nil
  if wanted ~= REFUND then
    if wanted == FORCE or not record.has_bans then return record end
    local left = math.max(ban_left(record, now, EARNED, action == 'peek'), ban_left(record, now, BLOCKED, action == 'peek'))
    record.banned_for = left > 0 and left
    return record
  end
  if ticket then record.named_slots = named_slots(record) end
  if action == 'unblock' or action == 'undo' then lift_ban(record, now, EARNED) end
  if action == 'unblock' then lift_ban(record, now, BLOCKED) end
  if action == 'block' then
    ban_left(record, now, EARNED)
    if length > ban_left(record, now, BLOCKED) then start_ban(record, now, BLOCKED, length) end
  end
  return record
end

-- Writes the records that have changed, without the sections that are spent.
function records.close(margin)
  local run, ttl, ttl_from, ttl_until, expiry_section = redis.call
  for key_name, record in pairs(opened) do
    local now, patch, patch_tail, last_end = record.changed_at, nil, '', 0
    for index = 1, now and #record or 0 do
      local section = record[index]
      if section.ends > now then
        local head, tail = section.value, section.tail
        if section.size then
          head = sub(head, section.from, section.from + section.size - 1)
        elseif section.pages then
          tail = table.concat(section.pages)
        end
        patch, patch_tail, last_end = patch and patch .. patch_tail .. head or head, tail, math.max(last_end, section.ends)
      end
    end
    if now then
      local value, expiry = record.value, record.expiry
      local from, to, patch_offset = 22, value and #value + 1 or 22, '21'
      --[[include write]]
    end
  end
end

return records
