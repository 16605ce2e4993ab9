-- Answers a batch of requests. `script.rs` joins the files into one script that starts with this one and
-- ends with singles.lua. The others become functions, so that a call pays only for those that it uses.
-- `batch.rs` and `request.rs` write the arguments and read the reply.
--
--     KEYS     the records, each once
--     ARGV[1]  empty to decide by Redis's clock, or else the milliseconds to add to every TTL
--     ARGV[2]  the list that singles.lua answers
--     ARGV[3]  the list that runs.lua answers
--     ARGV[4]  and the following: the requests that the lists refer to
--
-- Redis refuses a script at its first write or not at all, so one that it refuses has changed nothing.
--
-- A record is the value of one key: a run of sections, one for each limit or ban. Every section starts with
--
--     id    text, ended by a zero byte: whose state it is
--     size  4 bytes: of the whole section
--     ends  7 bytes: when it is the same as none
--     at    7 bytes: when it last changed
--
-- Numbers are unsigned and little-endian, and times are microseconds since the Unix epoch. Lua's doubles
-- are exact below 2^53, and so is every sum and product here unless a comment says otherwise.

local spread, pack, unpack, call, KEYS, ARGV = unpack, struct.pack, struct.unpack, redis.call, KEYS, ARGV

if unpack('<I5', '\0\0\0\0\1') ~= 2 ^ 32 then return redis.error_reply('ERR ThrottleX needs a 64-bit server') end

-- Each key's value, or false. A key of another type gets a value that no record has.
local values
if #KEYS == 1 then
  local value = redis.pcall('GET', KEYS[1])
  if type(value) ~= 'table' then values = { value } end
end
-- Lua can spread only some thousand values.
for from = 1, values and 0 or #KEYS, 1000 do
  local to, missing, absent = math.min(from + 999, #KEYS), {}, 0
  local some = call('MGET', spread(KEYS, from, to))
  if values then
    for key = from, to do values[key] = some[key - from + 1] end
  end
  values = values or some
  for key = from, to do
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

-- The time of the request that is being answered.
local now
local margin = ARGV[1] ~= '' and tonumber(ARGV[1])
if not margin then
  local time = call('TIME')
  now = time[1] * 1e6 + time[2]
end

-- A key expires at the first whole second that is not before its state ends, so most writes to a busy key
-- leave its TTL alone. On a clock that is not Redis's, only the time that is left means anything.
local EXPIRE, texts = margin and 'PEXPIRE' or 'PEXPIREAT', {}

-- The argument of `EXPIRE`, or nothing if that for state that `ended` before still holds.
local function deadline(ends, ended)
  if margin then ends, ended = ends > now and ends - now or 0, nil end
  ends = ends + -ends % 1e6
  if ended and ends - 1e6 < ended and ended <= ends then return end
  -- Redis would print a number slowly, and some versions with an exponent.
  local text = texts[ends]
  if not text then
    text = string.format('%d', ends / 1000 + (margin or 0))
    texts[ends] = text
  end
  return text
end

local function store(name, value, ends, ended)
  local text = deadline(ends, ended)
  if text then call('SET', name, value, margin and 'PX' or 'PXAT', text) else call('SET', name, value, 'KEEPTTL') end
end
