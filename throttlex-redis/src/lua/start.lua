-- Answers a batch of requests. `script.rs` joins the files into one script that starts with this one and
-- ends with batch.lua. `request.rs` and `plan.rs` write the arguments, and `answer.rs` reads the reply.
--
-- KEYS has the keys of each request in turn. The one argument has
--
--     2^32 (5 bytes), which a 32-bit server cannot read
--     -1 to decide by Redis's clock, or else the milliseconds to add to every TTL
--     how many keys to read ahead (4 bytes): from there on, an earlier request may have changed them
--     where the requests start (4 bytes)
--     the descriptions that the requests refer to, each once: see description.lua
--     the requests: see batch.lua
--
-- Redis refuses a script at its first write or not at all, so one that it refuses has changed nothing.
--
-- Numbers are little-endian doubles, or unsigned where their size is given. Times are microseconds since the Unix
-- epoch. Doubles are exact below 2^53, and so is every sum and product here unless a comment says otherwise.
--
-- Redis runs all of this anew for each call, and on a cluster a call often has one request. Every table and function,
-- and every local that a function captures, is an allocation then. So what most calls need is included in place, and
-- the other files are modules, which run only when they are first used.

local spread, pack, unpack, sub, find = unpack, struct.pack, struct.unpack, string.sub, string.find
local call, keys, text = redis.call, KEYS, ARGV[1]

local wide, margin, read_ahead, group_at = unpack('<I5dI4I4', text)
if wide ~= 2 ^ 32 then return redis.error_reply('ERR ThrottleX needs a 64-bit server') end

-- The time of the request that is being answered.
local now
if margin < 0 then
  local time = call('TIME')
  now, margin = time[1] * 1e6 + time[2], nil
end

-- What a module returns. ARGV keeps that, as it is a table that is there anyway.
local function module(name)
  ARGV[name] = ARGV[name] or (function()
    --[[include modules]]
  end)()
  return ARGV[name]
end

