-- Checks the key, before any of the body is read.

local digests = {} -- Of valid keys only, so it can't grow past their number.

local function digest_of(presented)
  if not presented or #presented > LONGEST_KEY then return nil end
  local digest = digests[presented] or sha256(presented)
  if not KEYS[digest] then return nil end
  digests[presented] = digest
  return digest
end

function envoy_on_request(handle)
  local headers = handle:headers()
  local scheme, token = (headers:get("authorization") or ""):match("^(%a+) +(%S+)$")
  local digest = (scheme and scheme:lower() == "bearer" and digest_of(token))
    or digest_of(headers:get("x-api-key"))
  if not digest then return refuse_key(handle) end

  local metadata = handle:streamInfo():dynamicMetadata()
  metadata:set("skyserve", "digest", digest)
  metadata:set("skyserve", "key", KEYS[digest].name)
  metadata:set("skyserve", "key_owner", KEYS[digest].owner)
  if tonumber(headers:get("content-length") or 0) > BODY_BYTES then reply(handle, "413", "") end
end
