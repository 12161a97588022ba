-- Chooses the model. A request that this doesn't see through has no cluster, and goes nowhere.

local function allows(key, name)
  return MODELS[name] ~= nil and (not key.models or key.models[name] == true)
end

local function unescape(text)
  return (text:gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end))
end

local function list(key)
  local found = {}
  for name in pairs(key.models or MODELS) do
    if MODELS[name] then found[#found + 1] = MODELS[name].json end
  end
  table.sort(found)
  return '{"object":"list","data":[' .. table.concat(found, ",") .. "]}"
end

-- Splits NAME/REST. A name may have slashes of its own, so the longest that is known wins.
local function split(key, text)
  local name, rest
  for ends in (text:sub(1, 3 * MODEL_BYTES + 1) .. "/"):gmatch("()/") do
    local candidate = unescape(text:sub(1, ends - 1))
    if allows(key, candidate) then name, rest = candidate, "/" .. text:sub(ends + 1) end
  end
  return name, rest
end

function envoy_on_request(handle)
  local facts = handle:streamInfo():dynamicMetadata():get("skyserve") or {}
  local key = KEYS[facts.digest]
  if not key then return refuse(handle, NO_KEY) end

  local headers, name = handle:headers(), facts.asked
  local path, query = (headers:get(":path") or ""):match("^([^?]*)(.*)$")
  if path:sub(1, 8) == "/models/" then
    name, path = split(key, path:sub(9))
  elseif headers:get(":method") == "GET" and (path .. "/"):sub(1, 11) == "/v1/models/" then
    name = unescape(path:sub(12))
    if name == "" then return reply(handle, "200", list(key)) end
    if allows(key, name) then return reply(handle, "200", MODELS[name].json) end
  end
  if not allows(key, name) then return refuse(handle, NO_MODEL) end

  local metadata = handle:streamInfo():dynamicMetadata()
  metadata:set("skyserve", "model", name)
  metadata:set("skyserve", "path", path .. query)
  -- llama.cpp closes a stream's connection unannounced. A request that had taken it would fail.
  if facts.stream == true then metadata:set("skyserve", "own_pool", headers:get("x-request-id")) end
  headers:replace(CLUSTER_HEADER, MODELS[name].cluster)
  -- Envoy refuses a body that outgrows its buffer, but lets the last piece go past the limit.
  local body = not headers:get("upgrade") and handle:body()
  if not body then return end
  if body:length() > BODY_BYTES then return reply(handle, "413", "") end
  handle:streamInfo():dynamicMetadata():set("skyserve", "bytes", body:length())
end
