-- The files of this folder are joined into one script, this one first.
--
-- Values travel as fields that each end in NUL, which no text holds. Instants stay text wherever they are written,
-- because Lua would print a large number with 14 digits.
--
-- The keys, each after the namespace's prefix:
--   schema                  string  the version of this layout
--   rows                    hash    id -> due, since, token, key, state, lane, group, job, queue, priority
--   args, bodies            hash    id -> text; apart, so that a change of state does not copy them
--   keys                    hash    key -> id
--   counts                  hash    state:queue -> number of rows
--   heads                   hash    lane -> earliest due
--   level:PRIORITY:LANE     zset    queued rows, as id and group, by due
--   levels:LANE             zset    the lane's priorities, by their earliest due
--   priorities:LANE         zset    the same, by value
--   ids:STATE[:JOB]         zset    in id order; not for running rows
--   due:STATE               zset    ids by due; not for queued rows
--   since:STATE:JOB         zset    ids by since; not for queued or running rows
--   claim:NONCE             string  the ids that one call claimed, for a short while
--   records                 hash    name -> name, version, lane, due, value
--   names                   zset    in name order
--   lane:LANE               zset    record names by due

local call, decode, sub, concat, min = redis.call, struct.unpack, string.sub, table.concat, math.min
local prefix, channel, sender, input = KEYS[2], ARGV[2], ARGV[3], ARGV[4]
local NUL = '\0'
local operations = {}

-- `unpack` fails near 8,000 values. This is even, so that pairs stay together.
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

local function cut(list, length)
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

-- Removals go first. A full server refuses only a script's first write, and never a removal, so it takes no new run
-- but still lets runs finish and be pruned.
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

-- An ACL may forbid this. The nodes then find the work at their next poll.
local function publish(hints)
  redis.pcall('PUBLISH', channel, sender .. NUL .. hints)
end

function operations.open()
  if call('EXISTS', KEYS[1]) == 0 then call('SET', KEYS[1], (decode('s', input))) end
  -- Hosted servers often forbid CONFIG, and a few forbid INFO too.
  local memory = redis.pcall('INFO', 'memory')
  return {call('GET', KEYS[1]), type(memory) == 'string' and memory or ''}
end

function operations.now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

function operations.notify()
  publish('')
end

function operations.heads()
  return concat(call('HGETALL', prefix .. 'heads'), NUL)
end

function operations.count()
  return concat(call('HGETALL', prefix .. 'counts'), NUL)
end
