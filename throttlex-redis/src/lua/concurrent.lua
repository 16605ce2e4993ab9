-- Concurrency limits: the slots that permits hold, in the order in which they expire.
--
-- The tail is a list of pages of slots, so that a change copies one page however many permits there are.

-- id, size, ends, at, total (of all slots, expired or not)
local HEADER, SIZE = '<sI4I7I7I7', 26
-- expires, ticket, cost
local SLOT, STRIDE = '<I7I7I7', 21
local PAGE = 64 * STRIDE

-- Cuts a stored section into its head and tail.
local function split(section)
  local pages, first = {}, select(6, unpack(HEADER, section))
  assert((#section + 1 - first) % STRIDE == 0)
  for from = first, #section, PAGE do pages[#pages + 1] = sub(section, from, from + PAGE - 1) end
  return sub(section, 1, first - 1), pages
end

-- A copy of the slots that may be changed.
local function copy(head, pages)
  if not head then return { at = now, total = 0 } end
  local _, _, _, at, total = unpack(HEADER, head)
  local slots = { at = at, total = total }
  for index, page in ipairs(pages) do slots[index] = page end
  return slots
end

-- Moves slots that lie too far in the future to now.
local function follow_clock(slots)
  if slots.at <= now + STANDSTILL then return slots end
  for index, page in ipairs(slots) do
    local moved = {}
    for from = 1, #page, STRIDE do
      local expires, ticket, cost = unpack(SLOT, page, from)
      moved[#moved + 1] = pack(SLOT, math.max(expires - (slots.at - now), 0), ticket, cost)
    end
    slots[index] = table.concat(moved)
  end
  slots.at, slots.changed = now, true
  return slots
end

local function save(id, slots, head, pages)
  if not slots.changed then return head, pages end
  local size, last = #id + SIZE, slots[#slots]
  for _, page in ipairs(slots) do size = size + #page end
  local ends = last and unpack(SLOT, last, #last + 1 - STRIDE) or 0
  return pack(HEADER, id, size, ends, slots.at, slots.total), slots
end

-- What the slots that have expired by `time` cost, and the page and position of the first that has not.
local function expired(slots, time)
  local sum = 0
  for index, page in ipairs(slots) do
    for from = 1, #page, STRIDE do
      local expires, _, cost = unpack(SLOT, page, from)
      if expires > time then return sum, index, from end
      sum = sum + cost
    end
  end
  return sum, #slots + 1, 1
end

-- Frees what a ticket holds. Returns when that expires and what it costs, if it held anything.
local function remove(slots, ticket)
  local needle = pack('<I7', ticket)
  for index, page in ipairs(slots) do
    local found = string.find(page, needle, 1, true)
    while found and found % STRIDE ~= 8 do found = string.find(page, needle, found + 1, true) end
    if found then
      local expires, _, cost = unpack(SLOT, page, found - 7)
      slots[index] = sub(page, 1, found - 8) .. sub(page, found + 14)
      if slots[index] == '' then table.remove(slots, index) end
      slots.total, slots.changed = slots.total - cost, true
      return expires, cost
    end
  end
end

-- Holds `cost` for a ticket that holds nothing, and forgets the slots that have expired.
local function insert(slots, hold, cost)
  slots.at = math.max(slots.at, now)
  local freed, index, from = expired(slots, slots.at)
  if from > 1 then slots[index] = sub(slots[index], from) end
  for _ = 2, index do table.remove(slots, 1) end
  slots.total, slots.changed = slots.total - freed + cost, true

  local expires = slots.at + hold.length
  local slot = pack(SLOT, expires, hold.ticket, cost)
  index = #slots
  while index > 1 and unpack(SLOT, slots[index]) > expires do index = index - 1 end
  local page = slots[index] or ''
  local before = #page
  while before > 0 and unpack(SLOT, page, before + 1 - STRIDE) > expires do before = before - STRIDE end
  if index == 0 or before >= PAGE and before == #page then
    table.insert(slots, index + 1, slot)
  else
    slots[index] = sub(page, 1, before) .. slot .. sub(page, before + 1)
  end
end

local function check(charge, times, hold, head, pages)
  local slots, count = follow_clock(copy(head, pages)), charge.count
  local room = count - slots.total + expired(slots, now)
  local admitted, taken = room >= charge.cost and times or 0, 0
  if hold then admitted, taken = take(charge, room, times) end
  if taken > 0 then
    remove(slots, hold.ticket)
    insert(slots, hold, taken)
    room = count - slots.total + expired(slots, now)
  end
  head, pages = save(charge.id, slots, head, pages)
  return head, pages, admitted, room < charge.cost and -1 or 0, math.max(room, 0), 0, 0, taken, 0, 0
end

local function release(id, hold, head, pages)
  local slots = copy(head, pages)
  remove(slots, hold.ticket)
  return save(id, slots, head, pages)
end

-- A slot that has expired stays free.
local function renew(id, hold, head, pages)
  head, pages = save(id, follow_clock(copy(head, pages)), head, pages)
  local slots = copy(head, pages)
  local expires, cost = remove(slots, hold.ticket)
  if not expires or expires <= now then return head, pages end
  insert(slots, hold, cost)
  return save(id, slots)
end

return { check = check, split = split, release = release, renew = renew }
