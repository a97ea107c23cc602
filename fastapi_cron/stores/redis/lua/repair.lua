-- Repairing a namespace after some of its keys have been evicted or deleted.
--
-- The data is in `rows`, `args`, `bodies` and `records`. Every other key is an index that can be rebuilt from those,
-- except that `labels` and the `label:` keys are rebuilt from each other.
-- Each step of a repair is atomic and safe to repeat, so nodes go on working, and several may repair at once.

-- The first step. If one of these hashes is lost again meanwhile, the last step does not find this mark.
function operations.start_repair()
  allow_writes()
  call('HSETNX', prefix .. 'keys', '', 'rebuilding')
  call('HSETNX', prefix .. 'labels', '', 'rebuilding')
end

function operations.index_rows()
  allow_writes()
  local cursor, ids = scan('rows', (decode('s', input)))
  local labels = get_many('labels', ids)
  for index, row in ipairs(get_many('rows', ids)) do
    local id, due, since, token, key, state, lane, group, fixed = ids[index], parse(row)
    -- While `keys` was missing, a node of release 0.1.0 may have given this row's key to a second row.
    add_row(id, due, since, token, holder(key, id) == id and key or '', state, lane, group, fixed)
    if labels[index] then add_labels(id, labels[index]) end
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
  local cursor, names = scan('records', (decode('s', input)))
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
    if id and keys[index] ~= '' and not has_field('rows', id) then call('HDEL', prefix .. 'keys', keys[index]) end
  end
end

-- Also puts the label back into `labels`, if it is missing there.
function cleaners.label(key, ids, label)
  for index, stored in ipairs(get_many('labels', ids)) do
    local id, labels, listed = ids[index], cjson.decode(stored or '[]'), false
    for _, each in ipairs(labels) do listed = listed or each == label end
    if not has_field('rows', id) then
      call('ZREM', prefix .. key, id)
    elseif not listed then
      labels[#labels + 1] = label
      call('HSET', prefix .. 'labels', id, cjson.encode(labels))
    end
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
      cursor, members = scan(key, cursor)
      cleaner(key, members, rest)
      budget = budget - #members
      if cursor ~= '0' then return {number - 1, cursor} end
      if budget <= 0 then return {number, cursor} end
    end
    cursor = '0'
  end
  return {#keys, cursor}
end

-- Counting in pages would miss the rows that change meanwhile, so a state is counted in one call.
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
end

-- The last step. Catching up then removes the entries of lost rows from the added indexes.
function operations.finish_repair()
  start_catching_up()
  record_format()
  for _, hash in ipairs({'keys', 'labels'}) do
    if has_field(hash, '') then call('HSET', prefix .. hash, '', WHOLE) end
  end
end
