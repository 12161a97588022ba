-- Checks the key, before any of the body is read.

local digests = {} -- Of valid keys only, so it can't grow past their number.

local function digest_of(presented)
  if not presented or #presented > LONGEST_KEY then return nil end
  local digest = digests[presented] or sha256(presented)
  if not KEYS[digest] then return nil end
  digests[presented] = digest
  return digest
end

-- Another gateway asks for a route's load, with that route's token. It opens nothing else.
local function asking_peer(headers)
  local token = headers:get("x-api-key")
  if headers:get(":method") ~= "GET" or headers:get(":path") ~= LOAD_PATH then return nil end
  local digest = token and #token <= LONGEST_KEY and sha256(token)
  return PEERS[digest] and digest
end

local function tell_load(handle, digest)
  handle:streamInfo():dynamicMetadata():set("skyserve", "is_peer", true)
  local request = { [":method"] = "GET", [":path"] = LOAD_PATH .. "/" .. digest, [":authority"] = AGENT }
  local headers, body = handle:httpCall(AGENT, request, "", 3000)
  if headers[":status"] == "200" then return reply(handle, "200", body) end
  reply(handle, "503", "")
end

function envoy_on_request(handle)
  local headers = handle:headers()
  local scheme, token = (headers:get("authorization") or ""):match("^(%a+) +(%S+)$")
  local digest = (scheme and scheme:lower() == "bearer" and digest_of(token))
    or digest_of(headers:get("x-api-key"))
  if not digest then
    local peer = asking_peer(headers)
    if peer then return tell_load(handle, peer) end
    return refuse(handle, NO_KEY)
  end

  local metadata = handle:streamInfo():dynamicMetadata()
  metadata:set("skyserve", "digest", digest)
  metadata:set("skyserve", "key", KEYS[digest].name)
  metadata:set("skyserve", "key_owner", KEYS[digest].owner)
  if tonumber(headers:get("content-length") or 0) > BODY_BYTES then reply(handle, "413", "") end
end
