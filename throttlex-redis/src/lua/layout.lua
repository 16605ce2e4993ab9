-- Sets how the entries of a log with this `period` and `width` are laid out, unless the last log had the same.

if width ~= log_width or period ~= log_period then
  local is_short = period <= 2 ^ 32
  entry_format = (is_short and '<I4I' or '<I6I') .. string.char(48 + width)
  head_format, stride = '<I4I7I7I7I6I7B' .. entry_format, (is_short and 4 or 6) + width
  clock_wrap, total_wrap = is_short and 2 ^ 32 or 2 ^ 48, width < 7 and 2 ^ (8 * width) or 2 ^ 52
  log_width, log_period = width, period
end
