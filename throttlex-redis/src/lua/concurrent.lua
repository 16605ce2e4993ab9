-- Concurrency limits. A section has
--
--     id, size, ends, at, total (7 bytes: of all slots, expired or not)
--
-- and the slots that permits hold, in the order in which they expire: expires, ticket, cost (7 bytes each).
--
-- One key can have very many, so they are handled as a list of pages, which is the tail while the record is
-- open. A change then copies one page, however many permits there are.

local total, bytes, pages, changed = 0, 0, nil, false
at, epoch = now, 0
if start then
  local first
  size, ends, at, total, first = unpack('<I4I7I7I7', source, start)
  if not record and (size > PAGE_SIZE or position + size > value_end) then size = 0 break end
  bytes, pages, paging = size - least_size, section and section.pages, paging or module('pages')
  if bytes < 0 or bytes % SLOT_SIZE ~= 0 then fitted = FAILED break end
  if not pages then
    local last = first + bytes - 1
    pages = { nil }
    for from = first, last, PAGE_SIZE do
      pages[#pages + 1] = sub(source, from, last < from + PAGE_SIZE and last or from + PAGE_SIZE - 1)
    end
    if section then section.pages = pages end
  end
  if at > now + MAX_CLOCK_SKEW and (fitted >= 0 or action == 'renew') then
    pages, at, changed = paging.rewind(pages, at - now), now, true
  end
end

local room = count - total
if fitted >= 0 then
  if pages then room = room + paging.expired(pages, now) end
  if not ticket then
    fitted, taken = room < cost and 0 or fitted, 0
  elseif taken > room or is_unusual then
    --[[include admit]]
  end
  if is_judged then break end
end

-- What the ticket held is released, renewed unless it has expired, or replaced.
if fitted < 0 or taken > 0 then
  local freed = pages and paging.remove(pages, ticket, action == 'renew' and now or -1)
  if freed then total, bytes, changed = total - freed, bytes - SLOT_SIZE, true end
  if fitted < 0 then taken = action == 'renew' and freed or 0 end
end
if taken > 0 then
  if at < now then at = now end
  if bytes > 0 then
    local freed, shorter = paging.purge(pages, at)
    total, bytes = total - freed, bytes - shorter
  end
  local expires = at + length
  local slot = pack('<I7I7I7', expires, ticket, taken)
  if bytes > 0 then paging.insert(pages, slot, expires) else pages, ends = { slot }, expires end
  total, bytes, changed = total + taken, bytes + SLOT_SIZE, true
  room = count - total + (expires > now and 0 or taken)
end

if changed then
  local last = pages[#pages]
  if bytes > SLOT_SIZE or taken == 0 then ends = last and unpack('<I7', last, #last + 1 - SLOT_SIZE) or 0 end
  head = (last or record) and pack('<I4I7I7I7', least_size + bytes, ends, at, total) or ''
  tail = record and pages or #pages > 1 and table.concat(pages) or last or ''
end
if fitted < times and room < cost then wait = -1 end
remaining, at = room > 0 and room or 0, 0
