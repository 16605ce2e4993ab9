-- Returns the function that loads or swaps the values of a group's rows, for plug-in algorithms. The script does not
-- look into such a value, and its key is no record's.
--
-- `operands` is the rest of the description: how many numbers answer a row (4 bytes), and for a swap whether there
-- is an old value (1 byte), the old value and the new one (each 4 bytes of length and the bytes), and the TTL in
-- milliseconds (text). A swap is answered with 1 or 0. A load is answered with 0 if there is no value, or else with
-- 1 more than its length, and then with as much of it as fits, six bytes to a number.

return function(action, operands, first_key, rows, margin, answers, answered)
  local count, at = struct.unpack('<I4', operands)
  for row = 1, rows do
    local name = KEYS[first_key + row]
    local value = redis.pcall('GET', name)
    -- A key of another type holds what is no state, which a reset can replace.
    if type(value) == 'table' then value = '' end
    if action == 'load' then
      answers[answered + 1] = value and #value + 1 or 0
      local padded = (value or '') .. string.rep('\0', 6 * count)
      for index = 1, count - 1 do
        answers[answered + 1 + index] = struct.unpack('<I6', padded, 6 * index - 5)
      end
    else
      local has_old, old, new, ttl = struct.unpack('<BI4c0I4c0s', operands, at)
      local matches = value == (has_old == 1 and old)
      if matches then redis.call('SET', name, new, 'PX', string.format('%d', ttl + (margin or 0))) end
      answers[answered + 1] = matches and 1 or 0
    end
    answered = answered + count
  end
  return answered
end
