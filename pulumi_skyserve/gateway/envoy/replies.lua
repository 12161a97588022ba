local function reply(handle, status, body)
  handle:respond({ [":status"] = status, ["content-type"] = "application/json" }, body)
end

local function refuse(handle, refusal)
  handle:respond(refusal.headers, refusal.body)
end

