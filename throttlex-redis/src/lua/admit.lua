-- Lowers `fitted` to the number of costs that `room` admits, and sets what they take.

if fitted <= 0 then
  taken = fitted == FORCE and cost or 0
elseif room < cost then
  fitted, taken = 0, 0
elseif up_to > cost then
  fitted, taken = 1, math.max(cost, math.min(up_to, math.floor(room / 10)))
else
  if fitted * cost > room then fitted = math.floor(room / cost) end
  taken = fitted * cost
end
