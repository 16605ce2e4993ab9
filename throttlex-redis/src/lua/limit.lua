-- Decides the limit at `limit_at` for one key, and moves on to the next.
--
-- A function call would be a good part of what a limit costs, so each algorithm's file is a block here. `Record` in
-- throttlex-core is the reference for them. A block has these locals:
--
--     letter, name, least_size, period, count, capacity, cost, up_to
--                    the limit, as description.lua has it. A refund's numbers are at `limit_end` in `text`.
--     now, ticket    the request's time, and its ticket if it has one
--     source, start  the string that holds the limit's section, and where that goes on after `name` if there is one
--     section        the same as records.lua keeps it, if the record has been opened
--     fitted, taken  how many times in a row to admit the cost (or FORCE or REFUND), and how much that takes
--
-- It lowers `fitted` to what fits, or sets it to FAILED. Unless the limit is only being judged, it then sets
--
--     head, tail     the new section after `name`, if it differs. The tail is the part that is too long to copy often.
--     kept           how many bytes at the old section's end stay, and are left off the new one
--     size           of the old section, where sizes vary. 0 has the record opened.
--     ends           when the new section is the same as none
--     remaining, reset, taken
--     wait           if not all of the run fits: for the next such cost, or -1 if that depends on a release
--     slack          what a bucket could drain in the last microsecond before its reset, and need not
--     epoch, at      the receipt
--
-- Where debt stops growing, the stored epoch becomes 0, so that nothing forgiven can be given back.

if limit_at ~= loaded_at then
  local limit = parsed and parsed[limit_at]
  if limit then
    name, least_size, offset, letter, period, count, capacity, cost, up_to, ban, limit_end = spread(limit)
  else
    name, least_size, offset, letter, period, count, capacity, cost, up_to, ban, limit_end =
      unpack('<I4c0I4sc1dddddd', text, limit_at)
    if parsed then parsed[limit_at] = { name, least_size, offset, letter, period, count, capacity, cost, up_to, ban, limit_end } end
  end
  loaded_at = limit_at
end
limit_at = limit_end + refund_size

local fitted, taken, source, size, ends, remaining, reset, kept, tail = admitted, admitted * cost, value, 0, 0, 0, 0, 0, ''
local start, section, head, wait, slack, epoch, at
if record then
  section, source, start = records.locate(record, name, least_size)
  if section and not start then admitted = FAILED break end
  if admitted > 0 and not is_certain and (loaded_at > first_limit or limit_at < limits_end) then is_judged, must_repeat = true, true end
elseif position + least_size <= value_end and find(value, name, position, true) == position then
  size, start = least_size, position + #name
end

repeat
  if letter == 'B' or letter == 'L' then
    --[[include bucket]]
  elseif letter == 'F' then
    --[[include fixed]]
  elseif letter == 'S' then
    --[[include sliding]]
  elseif letter == 'C' then
    --[[include concurrent]]
  end
until true

if fitted < times then
  if fitted < admitted and loaded_at > first_limit then must_repeat = true end
  admitted = fitted
  if fitted == FAILED then break end
  if fitted >= 0 then
    if answered == answered_before then answers[answered + 1], answered = -1 - fitted, answered + 1 end
    wait = wait or 0
    must_wait = must_wait or wait > 0
  else
    wait = nil
  end
end
if numbers == 2 then
  answered = answered + 2
  answers[answered - 1] = remaining
  answers[answered] = reset
elseif numbers > 0 then
  if not (ticket and taken > 0) then epoch, at = 0, 0 end
  answers[answered + 1], answers[answered + 2], answers[answered + 3] = remaining, reset, slack or 0
  answers[answered + 4], answers[answered + 5], answers[answered + 6] = taken, epoch, at
  answered = answered + 6
end
if wait then
  answered = answered + 1
  answers[answered] = wait
end

if record then
  if writes and not is_judged then records.keep(record, now, unpack('s', name), ends, head and name .. head, tail) end
  -- An amendment of slots ends with the concurrency limit that has no cost name, and is for the record's others too.
  if record.named_slots and limit_at == limits_end then
    name, loaded_at, ban = table.remove(record.named_slots), limit_at, 0
    if name then least_size, ban = #name + 25, -1 end
  end
else
  if head then
    if ends <= now then
      start, head, tail, kept = position, '', '', 0
    elseif not start then
      start, head = position, name .. head
    end
    if patch then
      patch = patch .. patch_tail .. (to < start and sub(value, to, start - 1) or '') .. head
    else
      patch, from, patch_offset = head, start, start > position and offset or ''
    end
    patch_tail, to = tail, position + size - kept
  end
  if ends > last_end then last_end = ends end
  position = position + size
end
