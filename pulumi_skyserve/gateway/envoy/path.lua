-- Applies the path that was worked out for this attempt. No other filter may set `:path` so late.

function envoy_on_request(handle)
  local headers = handle:headers()
  headers:replace(":path", headers:get("x-skyserve-path"))
  headers:remove("x-skyserve-path")
end
