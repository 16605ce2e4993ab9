-- How low a bucket has been since each of its receipts. `Troughs` in throttlex-core is the reference. Their section has
--
--     `T` and the bucket's id, size, ends, at, and for each trough its moment and its whole level (7 bytes each)
--
-- It comes straight after the bucket's.

local pack, unpack, sub = struct.pack, struct.unpack, string.sub
local MOST, BANDS, HIGHEST = 32, 16, 1e15
local Troughs = {}
Troughs.__index = Troughs

-- The troughs of the bucket whose section starts with `name`, as they are once it changes `at`, when it holds `level`.
-- They are in the open `record`, or else in `value` at `from`, and `size` is what they took there. Mostly only the last
-- few change, so they stay packed.
function Troughs.read(records, record, value, from, name, last_change, at, level)
  local id, stored, list = 'T' .. sub(name, 1, -6), 0, ''
  if record then
    local section = records.find(record, id)
    value, from = section and section.value or '', section and section.from or 1
  end
  if from + #id + 18 <= #value and sub(value, from, from + #id) == id .. '\0' then
    stored = unpack('<I4', value, from + #id + 1)
    list = sub(value, from + #id + 19, from + stored - 1)
    if #list % 14 ~= 0 or #list > 0 and unpack('<I7', list, #list - 13) ~= last_change then list = '' end
  end
  if at > last_change then
    if level > HIGHEST then level = HIGHEST end
    if list == '' then list = pack('<I7I7', last_change, 0) end
    local size = #list
    while size > 0 and unpack('<I7', list, size - 6) >= level do size = size - 14 end
    list = sub(list, 1, size)
    if size >= 14 * MOST then
      local band, merged, kept = math.floor(level / BANDS) + 1, {}, nil
      for from = 1, size, 14 do
        local moment, low = unpack('<I7I7', list, from)
        if not kept or low - low % band ~= kept - kept % band then merged[#merged + 1], kept = '', low end
        merged[#merged] = pack('<I7I7', moment, kept)
      end
      list = table.concat(merged)
    end
    list = list .. pack('<I7I7', at, level)
  end
  return setmetatable({ id = id, list = list, size = record and 0 or stored }, Troughs)
end

-- The lowest level since `moment`, or 0 if none is known, and where its trough starts.
function Troughs:lowest_since(moment)
  for from = 1, #self.list, 14 do
    local at, level = unpack('<I7I7', self.list, from)
    if at > moment then return level, from end
  end
  return 0
end

-- Takes in that `amount` was given back of a charge that was made at `moment`.
function Troughs:lower(moment, amount)
  local list, lowest, first = self.list, self:lowest_since(moment)
  if not first then return end
  local size, later = first - 1, {}
  while size > 0 and unpack('<I7', list, size - 6) >= lowest - amount do size = size - 14 end
  for from = first, #list, 14 do
    local at, level = unpack('<I7I7', list, from)
    later[level > amount and #later + 1 or 1] = pack('<I7I7', at, math.max(level - amount, 0))
  end
  self.list = sub(list, 1, size) .. table.concat(later)
end

-- Their section's id, and the section unless they say nothing.
function Troughs:write(ends, at)
  local id, list = self.id, self.list
  if list == '' or unpack('<I7', list, #list - 6) == 0 then return id end
  return id, pack('<sI4I7I7', id, #id + 19 + #list, ends, at) .. list
end

return Troughs
