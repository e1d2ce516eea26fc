#!lua flags=allow-oom
-- Four arguments for each key: rule, expected, new, life. The rule is '?' to read; or, to swap,
-- '+' (or absent) or '=' (exact), and then the most life that may be left. An empty life deletes.
local call, try, argv, replies = redis.call, redis.pcall, ARGV, {}
for i, key in ipairs(KEYS) do
  local rule, found = argv[4 * i - 3], try('GET', key)
  if rule == '?' then
    replies[i] = found and {type(found) == 'string' and found or '', call('PTTL', key)}
  elseif found == argv[4 * i - 2] and (#rule == 1 or call('PTTL', key) <= tonumber(rule:sub(2)))
      or not found and rule:byte() == 43 then
    if argv[4 * i] == '' then call('DEL', key) else call('SET', key, argv[4 * i - 1], 'PX', argv[4 * i]) end
    replies[i] = 1
  else
    replies[i] = 0
  end
end
return replies
