-- A share's cluster may go before the script that names it. The model's own then takes the request.

function envoy_on_route(handle)
  local headers = handle:headers()
  local drawn = headers:get(SHARE_HEADER)
  return handle:getCluster(drawn) and drawn or headers:get(CLUSTER_HEADER)
end
