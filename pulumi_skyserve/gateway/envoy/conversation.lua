-- Tells which conversation a request belongs to, by a hash that all of its turns share.
--
-- A request is read as a chain of steps, each with a hash of all up to it. The first step is the
-- system prompt with the first user message, and that usually tells conversations apart. Where many
-- begin alike, as after few-shot examples, the chain is seen to fork. The next step then does.

local bit = require("bit")
local TEXT_BYTES, PIECE_BYTES, LONGEST_CHAIN, DEEPEST_PART = 65536, 256, 4096, 8
local FORK = 4 -- An edited message forks a chain too, but seldom into this many.
local GENERATION = 50000
local SYSTEM_ROLES = { system = true, developer = true }
-- Where a message keeps what it says. The rest, such as `cache_control`, may change between turns.
local SAYING = { "content", "text", "image_url", "url", "source", "data", "input_audio", "file", "file_data", "file_id" }

-- FNV-1a, of 64 bits.
local EMPTY = 0xcbf29ce484222325ULL
local function mix(hash, text)
  for i = 1, math.min(#text, TEXT_BYTES) do hash = bit.bxor(hash, text:byte(i)) * 0x100000001b3ULL end
  return hash
end

-- A string gives the same hash as a list of parts with that text.
local function mix_content(hash, content, depth)
  if type(content) == "string" then return mix(hash, content) end
  if not content or depth > DEEPEST_PART then return hash end
  for _, key in ipairs(SAYING) do hash = mix_content(hash, content[key], depth + 1) end
  for _, part in ipairs(content) do hash = mix_content(hash, part, depth + 1) end
  return hash
end

-- A step for each user message. Clients rewrite the assistant's, to drop its reasoning.
local function chain_of_messages(hash, messages)
  local chain = {}
  for _, message in ipairs(messages) do
    if #chain == LONGEST_CHAIN or type(message) ~= "table" then break end
    if SYSTEM_ROLES[message.role] then
      hash = mix_content(hash, message.content, 1)
    elseif message.content and (message.role or "user") == "user" then -- Its role may be cut off.
      hash = mix_content(mix(hash, "\n"), message.content, 1)
      chain[#chain + 1] = bit.tohex(hash)
    end
  end
  return chain
end

-- A step for each line, or each piece of a long one.
local function chain_of_text(hash, text)
  local chain, at = {}, 1
  while at <= #text and #chain < LONGEST_CHAIN do
    local piece = text:sub(at, at + PIECE_BYTES - 1)
    local _, line_end = piece:find("\\n", 1, true)
    piece = piece:sub(1, line_end)
    hash, at = mix(hash, piece), at + #piece
    chain[#chain + 1] = bit.tohex(hash)
  end
  return chain
end

local function chain_of(model, request)
  local hash = mix_content(mix(EMPTY, model), request.system or request.instructions, 1)
  local said = request.messages or request.input
  if type(said) == "string" then said = { { content = said } } end
  if said then return chain_of_messages(hash, said) end
  return type(request.prompt) == "string" and chain_of_text(hash, request.prompt) or {}
end

-- How many different steps have followed each one. One that goes unused is forgotten in the end.
local recent, older, count = {}, {}, 0

local function remember(chain)
  if count > GENERATION then recent, older, count = {}, recent, 0 end
  for i, step in ipairs(chain) do
    if not recent[step] then
      if i > 1 and not older[step] then recent[chain[i - 1]] = recent[chain[i - 1]] + 1 end
      recent[step], count = older[step] or 0, count + 1
    end
  end
end

-- Returns the chain's last step too.
local function conversation_of_request(model, request)
  local chain = chain_of(model, request)
  remember(chain)
  for i = #chain, 1, -1 do
    if recent[chain[i]] >= FORK then return chain[i + 1] or chain[i], chain[#chain] end
  end
  return chain[1], chain[#chain]
end

local function conversation_of_header(value)
  return value and value ~= "" and bit.tohex(mix(EMPTY, value)) or nil
end

