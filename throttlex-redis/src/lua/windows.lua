-- Returns the function that reads the end of a description: the calendars of its fixed windows. Each has
--
--     where its limit is, from the description's start; the longest that a window can be; and four boundaries in a row
--
-- It gives them by their limits' places in the text, with the span of time that all of them cover.

return function(text, description_at, at, description_end)
  local calendars = { from = 0, to = 1 / 0 }
  while at < description_end do
    local place, longest, first, second, third, last
    place, longest, first, second, third, last, at = struct.unpack('<dddddd', text, at)
    calendars[description_at + place] = { second, third, last, longest = longest }
    calendars.from, calendars.to = math.max(calendars.from, first), math.min(calendars.to, last)
  end
  return calendars
end
