-- Reads the keys.
--
-- A record is the value of one key: a run of sections, one for each limit or ban. Every section starts with
--
--     id    text, ended by a zero byte: whose state it is
--     size  4 bytes: of the whole section
--     ends  7 bytes: when it is the same as none
--     at    7 bytes: when it last changed
--
-- The first is the expiry section, whose id is `E` and which has one more byte, for 21 in all. Its `ends` is
-- a whole second that the key is known to live until, so most writes need not touch the TTL.
--
-- Version 0.1 reads the same records. It writes no expiry section, but keeps one that it finds, perhaps in
-- another place, and gives the key a TTL that covers it. It relies on the TTL lasting until the first whole
-- second that is not before the latest `ends`.

-- By each key's index: its value, false if it has none, or nil if it has not been read. A key of another type gets a
-- value that no record has.
local values
if read_ahead == 1 then
  local value = redis.pcall('GET', keys[1])
  values = { type(value) == 'table' and '' or value }
else
  values = {}
  -- Lua can spread only some thousand values.
  for from = 1, read_ahead, 1000 do
    local to, missing, absent = math.min(from + 999, read_ahead), {}, 0
    local some = call('MGET', spread(keys, from, to))
    if from == 1 then
      values = some
    else
      for key = from, to do values[key] = some[key - from + 1] end
    end
    for key = from, to do
      if not values[key] then
        absent = absent + 1
        missing[absent] = keys[key]
      end
    end
    if absent > 0 and call('EXISTS', spread(missing)) > 0 then
      for key = from, to do
        if not values[key] and call('EXISTS', keys[key]) == 1 then values[key] = '' end
      end
    end
  end
end

