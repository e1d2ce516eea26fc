-- One short step of a scan. ARGV: the cursor, the pattern of names, and how a wanted value starts.
local cursor, names = unpack(redis.call('SCAN', ARGV[1], 'MATCH', ARGV[2], 'COUNT', 500))
local wanted = {}
for _, name in ipairs(names) do
  local start = redis.pcall('GETRANGE', name, 0, #ARGV[3] - 1)
  -- A key that cannot be read here is passed on, so that the caller finds out why.
  if type(start) == 'table' or start:sub(1, #ARGV[3]) == ARGV[3] then
    wanted[#wanted + 1] = name
  end
end
return {cursor, #names, wanted}
