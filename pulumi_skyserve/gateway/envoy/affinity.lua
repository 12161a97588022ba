-- Names the conversation of a request whose model has `affinity`, for Envoy to hash.

local BODY_START_BYTES = 4 * 1024 * 1024

local function conversation_of(handle, model)
  local affinity, headers = AFFINITIES[model], handle:headers()
  if not affinity then return nil end
  if affinity.header then return conversation_of_header(headers:get(affinity.header)) end
  local is_json = (headers:get("content-type") or ""):lower():find("json", 1, true)
  local body = is_json and not headers:get("upgrade") and handle:body()
  if not body then return nil end
  local start = body:getBytes(0, math.min(body:length(), BODY_START_BYTES))
  return conversation_of_request(model, outline(start))
end

function envoy_on_request(handle)
  local conversation = conversation_of(handle, handle:streamInfo():dynamicMetadata():get("skyserve").model)
  if conversation then handle:headers():replace(CONVERSATION_HEADER, conversation) end
end
