-- Putting rows into the indexes and taking them out. Nothing is written before `commit`.

local new_rows = pending('HSET', 'rows')
local buckets, buckets_by_fixed = {}, {}
local holders, moved_keys = {}, {}
local keys_are_whole = false

-- Splits a stored row. The last value, `fixed`, is its job, queue and priority, which rarely change and stay packed.
local function parse(row)
  local due, since, token, key, state, lane, group, at = decode('sssssss', row)
  return due, since, token, key, state, lane, group, sub(row, at)
end

-- A bucket gathers the rows that are added to, or removed from, the same indexes. Most batches need one or two.
local function bucket_of(command, state, lane, fixed)
  local alike = buckets_by_fixed[fixed]
  local bucket = alike
  while bucket do
    if bucket.state == state and bucket.lane == lane and bucket.command == command then return bucket end
    bucket = bucket.next
  end
  local job, queue, priority = decode('sss', fixed)
  bucket = {
    command = command, state = state, lane = lane, job = job, queue = queue, priority = priority, rows = 0,
    next = alike,
  }
  if state == 'queued' then
    bucket.level = pending(command, 'level:' .. priority .. ':' .. lane)
    bucket.hidden = is_hidden(lane) and pending(command, 'hidden')
  else
    bucket.by_due = pending(command, 'due:' .. state)
  end
  if state ~= 'running' then
    bucket.by_id = pending(command, 'ids:' .. state)
    bucket.by_job = pending(command, 'ids:' .. state .. ':' .. job)
    bucket.by_queue = pending(command, 'queues:' .. state)
    if state ~= 'queued' then
      bucket.by_since = pending(command, 'since:' .. state .. ':' .. job)
      bucket.by_time = pending(command, 'times:' .. state)
    end
  end
  buckets_by_fixed[fixed] = bucket
  buckets[#buckets + 1] = bucket
  return bucket
end

-- The id of the row that holds `key`, counting this call's changes. If the key is free, this returns `id`.
local function holder(key, id)
  if key == '' then return id end
  if holders[key] == nil then
    local stored = call('HGET', prefix .. 'keys', key)
    -- If Redis has lost the holder's row, a new run must not be turned away as its duplicate.
    holders[key] = stored and (stored == id or call('HEXISTS', prefix .. 'rows', stored) == 1) and stored
  end
  return holders[key] or id
end

-- Like `holder`, for a row that wants to take `key`. While entries of `keys` may be missing, no key counts as free.
local function checked_holder(key, id)
  local other = holder(key, id)
  if key ~= '' and other == id then
    keys_are_whole = keys_are_whole or call('HGET', prefix .. 'keys', '') == WHOLE
    if not keys_are_whole then error('Redis has lost the index of unique keys, which is being rebuilt') end
  end
  return other
end

-- Adds a row to the index of each of its labels, which are given as JSON.
local function add_labels(id, labels)
  for _, label in ipairs(cjson.decode(labels)) do push(pending('ZADD', 'label:' .. label), '0', id) end
end

-- Adds a row to `rows` and to its indexes. Returns the row as it will be stored.
local function add_row(id, due, since, token, key, state, lane, group, fixed)
  local bucket = bucket_of('ZADD', state, lane, fixed)
  bucket.rows = bucket.rows + 1
  if bucket.level then
    push(bucket.level, due, id .. group)
    if bucket.hidden then
      push(bucket.hidden, '0', id)
    elseif due ~= bucket.earliest and (not bucket.earliest or due - bucket.earliest < 0) then
      bucket.earliest = due
    end
  else
    push(bucket.by_due, due, id)
  end
  if bucket.by_id then
    push(bucket.by_id, '0', id)
    push(bucket.by_job, '0', id)
    push(bucket.by_queue, '0', bucket.queue .. NUL .. id)
    if bucket.by_since then
      push(bucket.by_since, since, id)
      push(bucket.by_time, since, id)
    end
  end
  if key ~= '' then holders[key], moved_keys[key] = id, true end
  local row = due .. NUL .. since .. NUL .. token .. NUL .. key .. NUL .. state .. NUL .. lane .. NUL .. group .. NUL
    .. fixed
  push(new_rows, id, row)
  return row
end

-- Removes a row from its indexes. Returns the row's bucket.
local function remove_row(id, key, state, lane, group, fixed)
  local bucket = bucket_of('ZREM', state, lane, fixed)
  bucket.rows = bucket.rows - 1
  if bucket.level then push(bucket.level, id .. group) else push(bucket.by_due, id) end
  if bucket.hidden then push(bucket.hidden, id) end
  if bucket.by_id then
    push(bucket.by_id, id)
    push(bucket.by_job, id)
    push(bucket.by_queue, bucket.queue .. NUL .. id)
    if bucket.by_since then
      push(bucket.by_since, id)
      push(bucket.by_time, id)
    end
  end
  if key ~= '' then holders[key], moved_keys[key] = false, true end
  return bucket
end

local function refresh_level(lane, priority)
  local due = lowest_score('level:' .. priority .. ':' .. lane)
  if due then
    -- The lane's head cannot have moved unless this level's did.
    if call('ZADD', prefix .. 'levels:' .. lane, 'CH', due, priority) == 0 then return end
    call('ZADD', prefix .. 'priorities:' .. lane, priority, priority)
  else
    call('ZREM', prefix .. 'levels:' .. lane, priority)
    call('ZREM', prefix .. 'priorities:' .. lane, priority)
  end
  if not is_hidden(lane) then refresh_head(lane, 'levels:' .. lane) end
end

local function refresh_oldest(state, job)
  local since = lowest_score('since:' .. state .. ':' .. job)
  if since then
    call('ZADD', prefix .. 'oldest:' .. state, since, job)
  else
    call('ZREM', prefix .. 'oldest:' .. state, job)
  end
end

local function commit()
  for key in pairs(moved_keys) do
    push(pending(holders[key] and 'HSET' or 'HDEL', 'keys'), key, holders[key] or nil)
  end
  write()
  local counts, wakes = {}, {}
  for _, bucket in ipairs(buckets) do
    local counter = bucket.state .. ':' .. bucket.queue
    counts[counter] = (counts[counter] or 0) + bucket.rows
    if bucket.level then refresh_level(bucket.lane, bucket.priority) end
    if bucket.by_since then refresh_oldest(bucket.state, bucket.job) end
    if bucket.earliest then wakes[#wakes + 1] = bucket.lane .. NUL .. bucket.earliest end
  end
  for counter, change in pairs(counts) do
    if change ~= 0 and call('HINCRBY', prefix .. 'counts', counter, change) == 0 then
      call('HDEL', prefix .. 'counts', counter)
    end
  end
  if #wakes > 0 then publish(concat(wakes, NUL)) end
end
