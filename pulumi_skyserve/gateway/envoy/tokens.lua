-- Notes the token counts of a reply as it passes, whether it is JSON or a stream of events.
-- A parser would have to hold the whole reply. Within a JSON string every quote is escaped, so
-- nothing that a model writes can look like one of these keys.

local FIELDS = {
  prompt = "prompt_tokens", input = "prompt_tokens",
  completion = "completion_tokens", output = "completion_tokens",
}
local OVERLAP = 64 -- A key and its number may lie across two chunks.

local function note(handle, text)
  local at = text:find('_tokens"', 1, true)
  while at do
    local field = FIELDS[text:sub(math.max(1, at - 11), at - 1):match('"(%l+)$')]
    local count = field and text:match("^%s*:%s*(%d+)%D", at + 8)
    if count then handle:streamInfo():dynamicMetadata():set("skyserve", field, tonumber(count)) end
    at = text:find('_tokens"', at + 8, true)
  end
end

function envoy_on_response(handle)
  local kind, tail = handle:headers():get("content-type") or "", ""
  if not (kind:find("json", 1, true) or kind:find("event-stream", 1, true)) then return end
  for chunk in handle:bodyChunks() do
    local text = tail .. chunk:getBytes(0, chunk:length())
    note(handle, text)
    tail = text:sub(-OVERLAP)
  end
end
