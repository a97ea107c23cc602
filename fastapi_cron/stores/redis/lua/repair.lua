-- Noticing that keys have been evicted or deleted, and repairing the namespace.
--
-- The data is in `rows`, `args`, `bodies` and `records`. Every other key is an index that can be rebuilt from those.
-- Each step of a repair is atomic and safe to repeat, so nodes go on working, and several may repair at once.

local STATES = {$states}
local SAMPLE_SIZE = 10
local MOST_LEVELS = 2000
local PAGE = 200

local function size_of(key)
  return call('ZCARD', prefix .. key)
end

local function has_member(key, member)
  return call('ZSCORE', prefix .. key, member) ~= false
end

local function has_field(key, field)
  return call('HEXISTS', prefix .. key, field) == 1
end

-- The index that lists every row in a state.
local function state_index(state)
  return state == 'running' and 'due:running' or 'ids:' .. state
end

-- The next two functions gather the index entries that stored rows or records should have, without writing them.
local function expect_rows(ids)
  for index, row in ipairs(get_many('rows', ids)) do
    if row then add_row(ids[index], parse(row)) end
  end
end

local function expect_records(names)
  local lanes = {}
  for _, record in ipairs(get_many('records', names)) do
    if record then
      local $record_fields = decode($record_format, record)
      push(pending('ZADD', 'names'), '0', name)
      if lane ~= '' then
        push(pending('ZADD', 'lane:' .. lane), due, name)
        lanes[lane] = true
      end
    end
  end
  return lanes
end

-- The fields of `counts` that belong to a state, and whether they add up to the size of the state's index.
local function counters_of(state)
  local counters, total, counts = {}, 0, call('HGETALL', prefix .. 'counts')
  for index = 1, #counts, 2 do
    if sub(counts[index], 1, #state + 1) == state .. ':' then
      local count = tonumber(counts[index + 1])
      counters[#counters + 1] = counts[index]
      total = total + (count > 0 and count or math.huge)
    end
  end
  return counters, total == size_of(state_index(state))
end

local function sizes_agree()
  local rows = 0
  for _, state in ipairs(STATES) do
    local size = size_of(state_index(state))
    local _, counted_rightly = counters_of(state)
    if not counted_rightly or (state ~= 'queued' and size_of('due:' .. state) ~= size) then return false end
    rows = rows + size
  end
  for _, hash in ipairs({'rows', 'args', 'bodies'}) do
    if call('HLEN', prefix .. hash) ~= rows then return false end
  end
  return call('HLEN', prefix .. 'records') == size_of('names')
end

-- Whether every queued row can be reached from `heads`. With very many lanes or priorities, that is left to the sample.
local function lanes_agree()
  local queued, budget = 0, MOST_LEVELS
  for _, lane in ipairs(call('HKEYS', prefix .. 'heads')) do
    local levels = size_of('levels:' .. lane)
    if levels ~= size_of('priorities:' .. lane) or (levels == 0 and size_of('lane:' .. lane) == 0) then return false end
    budget = budget - 1 - levels
    if budget < 0 then return true end
    for _, priority in ipairs(call('ZRANGE', prefix .. 'levels:' .. lane, '0', '-1')) do
      queued = queued + size_of('level:' .. priority .. ':' .. lane)
    end
  end
  return queued == size_of('ids:queued')
end

-- A few members of an index. Successive rounds go through the whole index.
local function sample(key, round)
  local first = round % math.max(math.ceil(size_of(key) / SAMPLE_SIZE), 1) * SAMPLE_SIZE
  return call('ZRANGE', prefix .. key, first, first + SAMPLE_SIZE - 1)
end

-- Whether a few rows and records are in all their indexes. This covers the indexes whose right size is not known.
local function sample_is_indexed(round)
  for _, state in ipairs(STATES) do expect_rows(sample(state_index(state), round)) end
  for lane in pairs(expect_records(sample('names', round))) do
    if not has_field('heads', lane) then return false end
  end
  for key, entries in pairs(gathered.ZADD) do
    for index = 2, entries.n, 2 do
      if not has_member(key, entries[index]) then return false end
    end
  end
  for key, id in pairs(holders) do
    if call('HGET', prefix .. 'keys', key) ~= id then return false end
  end
  for _, bucket in ipairs(buckets) do
    if bucket.by_since and not has_member('oldest:' .. bucket.state, bucket.job) then return false end
    if bucket.level and not (has_member('levels:' .. bucket.lane, bucket.priority) and has_field('heads', bucket.lane))
    then
      return false
    end
  end
  return true
end

-- Returns 1 if the namespace is damaged, and the heads, so that a poll and a check share one call.
function operations.check()
  local version = call('GET', KEYS[1])
  -- A later release's layout is not ours to judge.
  local sound = version
    and (version ~= SCHEMA_VERSION or (sizes_agree() and lanes_agree() and sample_is_indexed(decode('s', input))))
  return {sound and 0 or 1, operations.heads()}
end

-- A full server refuses a script's first write unless it is a removal, and allows every later one.
local function allow_writes()
  call('HDEL', prefix .. 'counts', '')
end

-- One page of HSCAN or ZSCAN: the next cursor, and the fields or members.
local function scan(command, key, cursor)
  local next_cursor, entries = unpack(call(command, prefix .. key, cursor, 'COUNT', PAGE))
  local members = {}
  for index = 1, #entries, 2 do members[#members + 1] = entries[index] end
  return next_cursor, members
end

function operations.index_rows()
  allow_writes()
  local cursor, ids = scan('HSCAN', 'rows', (decode('s', input)))
  for index, row in ipairs(get_many('rows', ids)) do
    local id, due, since, token, key, state, lane, group, fixed = ids[index], parse(row)
    -- While `keys` was missing, a second row may have taken this row's key.
    add_row(id, due, since, token, holder(key, id) == id and key or '', state, lane, group, fixed)
    -- The engine fails a run whose text is empty, and says that it is damaged.
    call('HSETNX', prefix .. 'args', id, '')
    call('HSETNX', prefix .. 'bodies', id, '')
  end
  for _, bucket in ipairs(buckets) do
    bucket.rows = 0
    -- `refresh_level` rewrites the lane's other keys only if it finds this entry changed.
    if bucket.level then push(pending('ZREM', 'levels:' .. bucket.lane), bucket.priority) end
  end
  commit()
  return cursor
end

function operations.index_records()
  allow_writes()
  local cursor, names = scan('HSCAN', 'records', (decode('s', input)))
  local lanes = expect_records(names)
  write()
  for lane in pairs(lanes) do refresh_head(lane, 'lane:' .. lane) end
  return cursor
end

-- One page of the namespace's key names. A script runs on the right shard of a Cluster, which a plain SCAN may not.
function operations.list_keys()
  local cursor, keys = unpack(call('SCAN', (decode('s', input)), 'MATCH', prefix .. '*', 'COUNT', 10 * PAGE))
  for index, key in ipairs(keys) do keys[index] = sub(key, #prefix + 1) end
  return {cursor, keys}
end

local function drop_unexpected(key, members)
  local expected, entries = {}, pending('ZADD', key)
  for index = 2, entries.n, 2 do expected[entries[index]] = true end
  for _, member in ipairs(members) do
    if not expected[member] then call('ZREM', prefix .. key, member) end
  end
end

-- For each kind of key, a function that removes those of the given members that refer to nothing.
local cleaners = {}

function cleaners.ids(key, members)
  local ids = {}
  for index, member in ipairs(members) do ids[index] = sub(member, 1, ID_LENGTH) end
  expect_rows(ids)
  drop_unexpected(key, members)
end

function cleaners.names(key, names)
  expect_records(names)
  drop_unexpected(key, names)
end

function cleaners.args(key, ids)
  for _, id in ipairs(ids) do
    if not has_field('rows', id) then call('HDEL', prefix .. key, id) end
  end
end

function cleaners.keys(_, keys)
  for index, id in ipairs(get_many('keys', keys)) do
    if id and not has_field('rows', id) then call('HDEL', prefix .. 'keys', keys[index]) end
  end
end

function cleaners.levels(_, priorities, lane)
  for _, priority in ipairs(priorities) do refresh_level(lane, priority) end
end

function cleaners.oldest(_, jobs, state)
  for _, job in ipairs(jobs) do refresh_oldest(state, job) end
end

function cleaners.heads(_, lanes)
  for _, lane in ipairs(lanes) do
    refresh_head(lane, (size_of('lane:' .. lane) > 0 and 'lane:' or 'levels:') .. lane)
  end
end

cleaners.level, cleaners.due, cleaners.since = cleaners.ids, cleaners.ids, cleaners.ids
cleaners.lane, cleaners.bodies, cleaners.priorities = cleaners.names, cleaners.args, cleaners.levels

-- Cleans the given keys, from a cursor in the first. Returns how many are finished, and the cursor in the next.
function operations.clean()
  allow_writes()
  local cursor, at = decode('s', input)
  local keys, budget = remaining(at), PAGE
  for number, key in ipairs(keys) do
    local kind, rest = string.match(key, '^([^:]*):?(.*)')
    local cleaner = cleaners[kind]
    -- Scanning `args` or `bodies` copies every large text, so it is done only if they have more entries than `rows`.
    if cleaner and (cleaner ~= cleaners.args or call('HLEN', prefix .. key) > call('HLEN', prefix .. 'rows')) then
      local members
      cursor, members = scan(call('TYPE', prefix .. key).ok == 'hash' and 'HSCAN' or 'ZSCAN', key, cursor)
      cleaner(key, members, rest)
      budget = budget - #members
      if cursor ~= '0' then return {number - 1, cursor} end
      if budget <= 0 then return {number, cursor} end
    end
    cursor = '0'
  end
  return {#keys, cursor}
end

-- The last step. Counting in pages would miss the rows that change meanwhile, so a state is counted in one call.
function operations.recount()
  allow_writes()
  local state = decode('s', input)
  local counters, counted_rightly = counters_of(state)
  if not counted_rightly then
    local by_queue = {}
    for first = 0, size_of(state_index(state)) - 1, PAGE do
      for _, row in ipairs(get_many('rows', call('ZRANGE', prefix .. state_index(state), first, first + PAGE - 1))) do
        local $stored_fields = decode($stored_format, row)
        by_queue[queue] = (by_queue[queue] or 0) + 1
      end
    end
    for _, counter in ipairs(counters) do call('HDEL', prefix .. 'counts', counter) end
    for queue, count in pairs(by_queue) do call('HSET', prefix .. 'counts', state .. ':' .. queue, count) end
  end
  call('SETNX', KEYS[1], SCHEMA_VERSION)
end
