-- Applies the path that was worked out for this attempt. No other filter may set `:path` so late.

-- The agent is told who waits for which model, with how many bytes, and for how long it has.
local function ticket(handle, cluster)
  local metadata = handle:streamInfo():dynamicMetadata()
  local facts, now = metadata:get("skyserve"), handle:timestamp()
  local since = facts.waiting_since or now
  metadata:set("skyserve", "waiting_since", since)
  return ("/%s/%s/%d/%d"):format(cluster, facts.digest, facts.bytes or 0, math.max(0, now - since))
end

function envoy_on_request(handle)
  local headers = handle:headers()
  local path = headers:get("x-skyserve-path")
  headers:remove("x-skyserve-path")
  -- Only the agent's begins with no slash, and no client can choose how a path begins.
  local cluster = path:match("^([^/]+)")
  headers:replace(":path", cluster and ticket(handle, cluster) or path)
end
