-- Names the conversation of a request whose model has `affinity`, for Envoy to hash.

local BODY_START_BYTES = 4 * 1024 * 1024

-- A prompt that several clients send at once is no conversation, and every replica may as well
-- cache it. Hashing would keep its replica at the bound, which is far over a small mean.
-- A request whose client leaves is never seen to end, so the counts start again in each period.
local HOT_FROM, PERIOD_MS = 3, 10000
local period, open, hot, was_hot = 0, {}, {}, {}

local function is_hot(handle, prompt)
  local now = math.floor(handle:timestamp() / PERIOD_MS)
  if now ~= period then period, open, hot, was_hot = now, {}, {}, now == period + 1 and hot or {} end
  local name = period .. " " .. prompt
  handle:streamInfo():dynamicMetadata():set("skyserve", "open_as", name)
  open[name] = (open[name] or 0) + 1
  if open[name] >= HOT_FROM then hot[prompt] = true end
  return hot[prompt] or was_hot[prompt]
end

local function conversation_of(handle, model)
  local affinity, headers = AFFINITIES[model], handle:headers()
  if not affinity then return nil end
  if affinity.header then return conversation_of_header(headers:get(affinity.header)) end
  local is_json = (headers:get("content-type") or ""):lower():find("json", 1, true)
  local body = is_json and not headers:get("upgrade") and handle:body()
  if not body then return nil end
  local start = body:getBytes(0, math.min(body:length(), BODY_START_BYTES))
  local conversation, last_step = conversation_of_request(model, outline(start))
  -- The length tells apart turns that add no user message, as after a tool call.
  return conversation and not is_hot(handle, last_step .. body:length()) and conversation
end

function envoy_on_request(handle)
  local conversation = conversation_of(handle, handle:streamInfo():dynamicMetadata():get("skyserve").model)
  if conversation then handle:headers():replace(CONVERSATION_HEADER, conversation) end
end

function envoy_on_response(handle)
  local name = (handle:streamInfo():dynamicMetadata():get("skyserve") or {}).open_as
  if not name then return end
  for _ in handle:bodyChunks() do end
  if open[name] then open[name] = open[name] > 1 and open[name] - 1 or nil end
end
