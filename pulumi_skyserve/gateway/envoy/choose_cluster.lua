-- A cluster may come after the script that names it, or go before. A plainer one then stands in.

function envoy_on_route(handle)
  local headers = handle:headers()
  local drawn = headers:get(SHARE_HEADER)
  local cluster = drawn and handle:getCluster(drawn) and drawn or headers:get(CLUSTER_HEADER)
  local has_affinity = headers:get(CONVERSATION_HEADER)
    and handle:getCluster(cluster .. HASHED)
    and handle:getCluster(cluster .. HASHED_FIRST)
  return has_affinity and cluster .. HASHED_FIRST or cluster
end
