-- Replies in OpenAI's form. None repeats anything that the client sent.

local function reply(handle, status, body)
  local headers = { [":status"] = status, ["content-type"] = "application/json" }
  if status == "401" then headers["www-authenticate"] = "Bearer" end
  handle:respond(headers, body)
end

local function refuse(handle, status, code, message)
  local form = '{"error":{"message":"%s","type":"invalid_request_error","param":null,"code":"%s"}}'
  reply(handle, status, form:format(message, code))
end

local function refuse_key(handle)
  refuse(handle, "401", "invalid_api_key", "Send a valid API key, as a bearer token or x-api-key.")
end

