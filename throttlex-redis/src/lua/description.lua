-- Reads the start of a group's description, which has
--
--     action (text); whether there are tickets, and whether a limit has an `up_to` (1 byte each); the length of a
--     hold or a block; the number of parts (2 bytes); the size of the limits, and of what follows them (4 bytes each)
--     the limits of each part in turn, each with
--       name (4 bytes of length and the bytes): how its section starts, which is its id and any fixed size
--       the least size of its section (4 bytes)
--       for a part's first limit, where its section goes on after `name` (text, from 0), and else empty text
--       the first letter of its id, period, count, capacity, cost, up_to
--       for a part's last limit the part's ban, and else -1
--       where no numbers are asked for: the receipt's epoch and time, and what was charged
--     the calendars of those that have one, as windows.lua describes them
--
-- A part with no limits lists one whose letter is `-`. Where one number answers a limit, the request is for
-- values.lua, and its description ends as that says.

local action, has_tickets, has_up_to, length, parts, limits_size, rest_size, first_limit =
  unpack('<sBBdHI4I4', text, description_at)
local limits_end, refund_size = first_limit + limits_size, numbers == 0 and 24 or 0
local description_end = limits_end + rest_size
local calendars = rest_size > 0 and numbers ~= 1 and module('windows')(text, description_at, limits_end, description_end)

-- How many times to charge each row, and whether admit.lua has to be asked even where the cost fits.
local wanted = numbers == 0 and REFUND or action == 'add' and FORCE or action == 'denied' and 0 or times
local is_unusual = wanted < 0 or has_up_to == 1
local writes = action ~= 'peek'
-- An amendment may list one limit several times, or change sections that it does not list.
local always_opens = wanted < 0 and action ~= 'release' and action ~= 'renew'
