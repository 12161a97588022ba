-- The objects, arrays and strings at the start of a JSON text. Strings keep their escapes.
-- Envoy's Lua has no JSON, and its `json_to_metadata` can't look into an array.
-- Any text gives some table, and one that is cut short gives what came before the cut.

local MOST_STEPS = 100000 -- One for each bracket and each quote.
local QUOTE, BACKSLASH, OPEN_OBJECT, OPEN_ARRAY = ('"\\{['):byte(1, 4)

local function is_escaped(text, at)
  local before = at - 1
  while text:byte(before) == BACKSLASH do before = before - 1 end
  return (at - before) % 2 == 0
end

local function outline(text)
  local root, parents, key = {}, {}, nil
  local node, at, string_began = root, 0, nil

  local function add(value)
    node[key or #node + 1], key = value, nil
  end

  for _ = 1, MOST_STEPS do
    if string_began then at = text:find('"', at + 1, true) else at = text:find('["{}%[%]]', at + 1) end
    if not at then break end
    local byte = text:byte(at)
    if string_began then
      if not is_escaped(text, at) then
        local value = text:sub(string_began, at - 1)
        if text:find("^%s*:", at + 1) then key = value else add(value) end
        string_began = nil
      end
    elseif byte == QUOTE then
      string_began = at + 1
    elseif byte == OPEN_OBJECT or byte == OPEN_ARRAY then
      local child = {}
      add(child)
      parents[#parents + 1], node = node, child
    else
      node, key = table.remove(parents) or root, nil
    end
  end
  if string_began then add(text:sub(string_began)) end
  return type(root[1]) == "table" and root[1] or {}
end

