-- Answers the requests. Each charges all of its limits or none.
--
-- Requests come in groups, which are answered in order. The rows of a group have one description. A row stands for
-- a run of equal requests, of which those that are admitted come first. A group has
--
--     where its description is (4 bytes)
--     its number of rows, the length of their runs, and how many numbers answer a limit (1 byte each)
--     its time, if the clock is not Redis's
--     for each row: its ticket, if the description says so
--
-- The reply is doubles. For each row it has
--
--     unless the whole run was admitted: -1 less the number that were
--     for each part
--       for each limit: remaining and reset; then slack, taken, epoch and at, if six numbers are asked for; and then
--         its wait, unless the whole run was admitted
--       its ban, unless the whole run was admitted
--
-- A row that asks for no numbers has a 0. One that has failed has only REFUSED less the time.

-- `key` is the index of the last key that has been dealt with.
local key, answers, answered = 0, { 0, 0, 0, 0 }, 0
local records, paging
-- The limit that is at `loaded_at` in the text, and the others by their places if they are needed again.
local loaded_at, name, least_size, offset, letter, period, count, capacity, cost, up_to, ban, limit_end, parsed
-- What write.lua and sliding.lua keep from one key to the next.
local ttl, ttl_from, ttl_until, expiry_section
local log_period, log_width, entry_format, head_format, stride, clock_wrap, total_wrap
-- The commands that wait for a request's last part, as a linked list, and the function that adds one.
local deferred, defer = false

while group_at < #text do
  local description_at, rows, times, numbers, time, tickets_at = unpack('<I4BBBd', text, group_at)
  if margin then now = time end
  --[[include description]]
  group_at, tickets_at = tickets_at + 8 * rows * has_tickets, has_tickets == 1 and tickets_at - 8

  if numbers == 1 then
    answered, key = module('values')(action, sub(text, limits_end, description_end - 1), key, rows, margin, answers, answered), key + rows
  elseif calendars and (now < calendars.from or now >= calendars.to) then
    -- With no boundaries around the present, the client has to send others.
    for row = 1, rows do answers[answered + row] = REFUSED - now end
    answered, key = answered + rows, key + rows * parts
  else
    local refusal = action == 'probe' and module('probe')(keys[key + 1])
    if refusal then return refusal end
    if rows > 1 then parsed = parsed or {} end
    if parts > 1 then defer = defer or function(...) deferred = { deferred, ... } end end
    for row = 1, rows do
      --[[include row]]
    end
  end
end
if records then records.close(margin) end

-- Lua can spread only some thousand values.
local reply
for first = 1, answered, 4000 do
  local last = answered < first + 4000 and answered or first + 3999
  local numbers = pack('<' .. string.rep('d', last - first + 1), spread(answers, first, last))
  reply = reply and reply .. numbers or numbers
end
return reply
