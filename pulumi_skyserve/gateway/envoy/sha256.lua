-- SHA-256 (FIPS 180-4) of text that fits one block. Envoy's Lua has no hash of its own.

local bit = require("bit")
local band, bnot, bxor, ror, rshift, tobit = bit.band, bit.bnot, bit.bxor, bit.ror, bit.rshift, bit.tobit
local LONGEST_KEY = 55

-- The constants are the first 32 bits of the fractions of the primes' square and cube roots.
local INITIAL, ROUNDS = {}, {}
for number = 2, 311 do
  local divisor = 2
  while number % divisor ~= 0 do divisor = divisor + 1 end
  if divisor == number then
    INITIAL[#INITIAL + 1] = tobit(math.floor(number ^ (1 / 2) % 1 * 2 ^ 32))
    ROUNDS[#ROUNDS + 1] = tobit(math.floor(number ^ (1 / 3) % 1 * 2 ^ 32))
  end
end

local function sha256(text)
  local block, words = text .. "\128" .. string.rep("\0", LONGEST_KEY - #text), {}
  for i = 1, 14 do
    local b1, b2, b3, b4 = block:byte(4 * i - 3, 4 * i)
    words[i] = tobit(((b1 * 256 + b2) * 256 + b3) * 256 + b4)
  end
  words[15], words[16] = 0, 8 * #text
  for i = 17, 64 do
    local early, late = words[i - 15], words[i - 2]
    local s0 = bxor(ror(early, 7), ror(early, 18), rshift(early, 3))
    local s1 = bxor(ror(late, 17), ror(late, 19), rshift(late, 10))
    words[i] = tobit(words[i - 16] + s0 + words[i - 7] + s1)
  end

  local a, b, c, d, e, f, g, h = unpack(INITIAL, 1, 8)
  for i = 1, 64 do
    local choice = bxor(band(e, f), band(bnot(e), g))
    local majority = bxor(band(a, b), band(a, c), band(b, c))
    local t1 = h + bxor(ror(e, 6), ror(e, 11), ror(e, 25)) + choice + ROUNDS[i] + words[i]
    local t2 = bxor(ror(a, 2), ror(a, 13), ror(a, 22)) + majority
    a, b, c, d, e, f, g, h = tobit(t1 + t2), a, b, c, tobit(d + t1), e, f, g
  end

  local parts = { a, b, c, d, e, f, g, h }
  for i = 1, 8 do parts[i] = bit.tohex(INITIAL[i] + parts[i]) end
  return table.concat(parts)
end

