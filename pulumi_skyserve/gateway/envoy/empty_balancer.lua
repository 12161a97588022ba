-- A service's load balancer and the gateway don't learn of its first replica, or of the loss of its
-- last, at the same moment. A request that the balancer had no replica for is sent again.

-- The local balancer's words, and SkyServe's, which is up to 20 s behind its controller.
local ANSWERS = { "No replica is ready. See `pulumi-skyserve", '{"detail":"No ready replicas.' }
local LONGEST_ANSWER, PAUSE_SECONDS = 200, "3"

function envoy_on_response(handle)
  local length = tonumber(handle:headers():get("content-length") or 0) or 0
  if handle:headers():get(":status") ~= "503" or length == 0 or length > LONGEST_ANSWER then return end
  local body = handle:body()
  local text = body and body:getBytes(0, body:length()) or ""
  for _, answer in ipairs(ANSWERS) do
    if text:find(answer, 1, true) then
      handle:headers():replace(RETRY_HEADER, PAUSE_SECONDS)
      handle:headers():replace("retry-after", RETRY_AFTER)
    end
  end
end
