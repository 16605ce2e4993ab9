-- Answers one row of a group.
--
-- A pass charges each limit on trial, and gathers one edit for each record. Mostly one pass is enough, and the edits
-- are written. If a limit admits fewer requests than an earlier one was charged, another pass starts from that number.
--
-- That needs a record to hold just the sections of the part's limits, in their order. Any other is opened by
-- records.lua. A charge to an open record is final, so it is only judged until a whole pass has fixed the number.

local ticket = tickets_at and unpack('<d', text, tickets_at + 8 * row)
local admitted, key_before, answered_before, is_certain = wanted, key, answered

while true do
  -- `earned` is a linked list of the bans that the denial starts.
  local limit_at, must_repeat, has_missed, earned = first_limit
  repeat
    key = key + 1
    local value, position, last_end = values[key], 22, 0
    local value_end, mark, expiry, record, is_judged, must_wait, patch, patch_tail, patch_offset, from, to
    if value and #value > 21 then value_end, mark, expiry = #value + 1, unpack('<I6I7', value) end
    if mark ~= EXPIRY_START or always_opens then
      value_end, expiry = position, 0
      if value ~= false or always_opens then
        records = records or module('records')
        local is_readable
        is_readable, record = pcall(records.prepare, keys[key], value, now, action, length, wanted, ticket)
        if not is_readable then admitted = FAILED break end
        if record.banned_for and admitted > 0 then admitted, must_repeat = 0, must_repeat or limit_at > first_limit end
      end
    end

    repeat
      --[[include limit]]
    until ban >= 0

    if admitted < times then
      if admitted == FAILED then break end
      if admitted >= 0 then
        local banned_for = record and record.banned_for
        if must_wait and ban > 0 and writes and not banned_for then banned_for, earned = ban, { earned, keys[key], ban } end
        answered = answered + 1
        answers[answered] = banned_for or 0
      end
    end
    if position ~= value_end then
      records = records or module('records')
      -- If this fails, so does the next pass.
      pcall(records.open, keys[key], value)
      values[key], must_repeat, has_missed = nil, true, true
    elseif patch and writes and not must_repeat then
      local run, key_name = limit_at == limits_end and call or defer, keys[key]
      --[[include write]]
    end
  until limit_at == limits_end

  if admitted == FAILED then
    key, answered, deferred = key_before + parts, answered_before + 1, false
    answers[answered] = REFUSED - now
    break
  elseif must_repeat then
    key, answered, deferred, is_certain = key_before, answered_before, false, not has_missed
  else
    while deferred do
      call(spread(deferred, 2))
      deferred = deferred[1]
    end
    while earned do
      records = records or module('records')
      pcall(records.earn_ban, earned[2], now, earned[3])
      earned = earned[1]
    end
    if numbers == 0 then
      answered = answered + 1
      answers[answered] = 0
    end
    break
  end
end
