-- Reading and writing many values with few commands.

-- `unpack` fails near 8,000 values. The limit is an even number, so that a pair is never split.
local MOST_ARGUMENTS = 4000

-- The fields from `at` to the end of the input.
local function remaining(at)
  local fields, count = {}, 0
  while at <= #input do
    count = count + 1
    fields[count], at = decode('s', input, at)
  end
  return fields
end

local function get_many(key, fields)
  if #fields == 0 then return {} end
  local values = call('HMGET', prefix .. key, unpack(fields, 1, min(#fields, MOST_ARGUMENTS)))
  for index = MOST_ARGUMENTS + 1, #fields do
    values[index] = call('HGET', prefix .. key, fields[index])
  end
  return values
end

local function truncate(list, length)
  for index = #list, length + 1, -1 do list[index] = nil end
  return list
end

-- Writes are gathered, so that a batch costs one command for each key.
local gathered = {ZREM = {}, HDEL = {}, HSET = {}, ZADD = {}}

-- The arguments of a command that `write` will send. `n` is their number.
local function pending(command, key)
  local arguments = gathered[command][key]
  if not arguments then
    arguments = {n = 0}
    gathered[command][key] = arguments
  end
  return arguments
end

local function push(arguments, first, second)
  local n = arguments.n
  arguments[n + 1], arguments[n + 2], arguments.n = first, second, n + (second and 2 or 1)
end

-- Removals go first. A full server refuses only a script's first write, and never a removal. It therefore refuses new
-- rows, but still lets existing rows change and be deleted.
local function write()
  for _, command in ipairs({'ZREM', 'HDEL', 'HSET', 'ZADD'}) do
    for key, arguments in pairs(gathered[command]) do
      for first = 1, arguments.n, MOST_ARGUMENTS do
        call(command, prefix .. key, unpack(arguments, first, min(first + MOST_ARGUMENTS - 1, arguments.n)))
      end
    end
  end
end

local function lowest_score(key)
  return call('ZRANGE', prefix .. key, '0', '0', 'WITHSCORES')[2]
end

local function refresh_head(lane, key)
  local due = lowest_score(key)
  if due then call('HSET', prefix .. 'heads', lane, due) else call('HDEL', prefix .. 'heads', lane) end
end
