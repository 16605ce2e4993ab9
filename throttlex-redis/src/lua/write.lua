-- Has `run` store `value`, the record of `key_name` or false, with `patch .. patch_tail` in place of its bytes from
-- `from` until `to`.
--
--     patch_offset  `from - 1` as text, or empty if that is not at hand
--     expiry        what its expiry section says, or 0
--     last_end      how long its sections now last
--
-- Keys that are written together often expire together, so `ttl` and `expiry_section` stay as they were made for
-- `ttl_from` and `ttl_until`.

local life = last_end - now
if not (life > 0) then
  if value then run('DEL', key_name) end
elseif last_end <= expiry and expiry - last_end <= 2 * life + 1e6 and not margin then
  if patch_tail == '' and #patch == to - from and patch_offset ~= '' then
    run('SETRANGE', key_name, patch_offset, patch)
  else
    run('SET', key_name, sub(value, 1, from - 1) .. patch .. patch_tail .. (to <= #value and sub(value, to) or ''), 'KEEPTTL')
  end
else
  -- State that has outgrown its TTL is likely to go on, so it gets as long again, up to an hour.
  if last_end > expiry and expiry > 0 and not margin then last_end = last_end + (life < 36e8 and life or 36e8) end
  -- The bound keeps damaged state from failing the whole batch.
  if last_end > 2 ^ 55 then last_end = 2 ^ 55 end
  expiry = last_end + -last_end % 1e6
  if ttl_until ~= expiry or ttl_from ~= now then
    -- Redis 6.0 takes only the time that is left. Some versions would print a number with an exponent.
    ttl = string.format('%d', (expiry - now + now % 1000) / 1000 + (margin or 0))
    ttl_from, ttl_until, expiry_section = now, expiry, pack('<I6I7I8', EXPIRY_START, expiry, 0)
  end
  local before, after = from > 22 and sub(value, 22, from - 1) or '', value and to <= #value and sub(value, to) or ''
  run('SET', key_name, expiry_section .. before .. patch .. patch_tail .. after, 'PX', ttl)
end
