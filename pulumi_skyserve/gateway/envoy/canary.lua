-- Draws each request's share, and notes when a canary's requests begin and get their first byte.
-- It comes after every refusal of the gateway's own, and after the body has arrived.

local log = io.open(BEGINNINGS, "a")
local seed, count = 0, 0
do -- Every worker, and every renewal, would otherwise draw the same numbers.
  local random = assert(io.open("/dev/urandom", "rb"))
  for _, byte in ipairs({ random:read(6):byte(1, 6) }) do seed = seed * 256 + byte end
  random:close()
  math.randomseed(seed)
end

local function note(handle, lease, id, event, conversation)
  if not log then return end
  local form = '{"lease":"%s","id":"%s","event":"%s","at_ms":%.0f,"conversation":"%s"}\n'
  log:write(form:format(lease, id, event, handle:timestamp(), conversation or ""))
  log:flush()
end

-- All of a conversation's requests draw the same number, which is also its name in the log.
local function draw(model, conversation)
  local name = conversation and sha256(model.salt .. conversation):sub(1, 13)
  local left = name and tonumber("0x" .. name) / 16 ^ 13 or math.random()
  for _, share in ipairs(model.shares) do
    left = left - share.fraction
    if left < 0 then return share, name end
  end
end

function envoy_on_request(handle)
  local metadata, headers = handle:streamInfo():dynamicMetadata(), handle:headers()
  local model = SHARES[metadata:get("skyserve").model]
  if not model then return end
  local share, conversation = draw(model, headers:get(CONVERSATION_HEADER))
  -- The lapse is judged here, since the agent may be dead too. The clock may also be set back.
  if not share or math.abs(handle:timestamp() / 1000 - share.renewed_at) > LEASE_SECONDS then
    return
  end
  if share.cluster ~= headers:get(CLUSTER_HEADER) then headers:replace(SHARE_HEADER, share.cluster) end
  if not share.lease then return end

  count = count + 1
  local id = ("%.0f-%d"):format(seed, count)
  metadata:set("skyserve", "lease", share.lease)
  metadata:set("skyserve", "id", id)
  metadata:set("skyserve", "side", share.side)
  metadata:set("skyserve", "cluster", share.cluster)
  note(handle, share.lease, id, share.side, conversation)
end

function envoy_on_response(handle)
  local facts = handle:streamInfo():dynamicMetadata():get("skyserve") or {}
  if not facts.lease then return end
  local status = tonumber(handle:headers():get(":status"))
  if status >= 400 then return end -- An error is no answer, however quick.
  if status ~= 101 then
    for chunk in handle:bodyChunks() do
      if chunk:length() > 0 then break end
    end
  end
  note(handle, facts.lease, facts.id, "first_byte")
end
