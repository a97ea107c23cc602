-- Finding and deleting rows by query. A script blocks the server, so each call looks at a bounded number of rows and
-- tells the caller where to continue.

local PAGE = 2000

local function read_query()
  local query = cjson.decode((decode('s', input)))
  query.filtered = query.token or query.due_from or query.due_by or query.since_from or query.since_by or query.queue
    or query.key or #query.labels > 0
  return query
end

local function ids_key(query, state)
  return prefix .. 'ids:' .. state .. (query.job and ':' .. query.job or '')
end

local function newer(one, other)
  return one > other
end

local function has_labels(id, labels)
  for _, label in ipairs(labels) do
    if not call('ZSCORE', prefix .. 'label:' .. label, id) then return false end
  end
  return true
end

local function matching(query, wanted_state, ids, before)
  local found = {}
  for index, row in ipairs(get_many('rows', ids)) do
    -- An index may still list a row that a node of release 0.1.0 has deleted.
    if row then
      local $stored_fields = decode($stored_format, row)
      if state == wanted_state
        and (not before or ids[index] < before)
        and (not query.job or job == query.job)
        and (not query.queue or queue == query.queue)
        and (not query.key or key == query.key)
        and (not query.token or token == query.token)
        and (not query.due_from or tonumber(due) >= query.due_from)
        and (not query.due_by or tonumber(due) <= query.due_by)
        and (not query.since_from or tonumber(since) >= query.since_from)
        and (not query.since_by or tonumber(since) <= query.since_by)
        and has_labels(ids[index], query.labels)
      then
        found[#found + 1] = ids[index]
      end
    end
  end
  return found
end

-- Turns `before` and `spare` into one upper bound on the id. Returns nil if there is no bound.
local function id_bound(query, state)
  if query.spare == 0 then return query.before end
  local spared
  if state == 'running' then
    -- Running rows are few and change often, so they have no index by id or job.
    local ids = matching({job = query.job, labels = {}}, state, call('ZRANGE', prefix .. 'due:running', '0', '-1'))
    table.sort(ids, newer)
    spared = ids[query.spare]
  else
    spared = call('ZRANGE', ids_key(query, state), -query.spare, -query.spare)[1]
  end
  spared = spared or ''
  return query.before and query.before < spared and query.before or spared
end

-- A range is a part of an index: its `key`, `first` rank and `length`. A range without a key has only an `id`.
local EMPTY = {length = 0}

local function read_range(range, offset, size)
  if size == 0 or not range.key then return {range.id} end
  local ids = call('ZRANGE', range.key, range.first + offset, range.first + offset + size - 1)
  if #ids > 0 and #ids[1] > ID_LENGTH then
    for index, member in ipairs(ids) do ids[index] = id_in(member) end
  end
  return ids
end

local function shorter(range, other)
  return other and other.length < range.length and other or range
end

-- The members that consist of `start` and an id below `before`.
local function id_range(key, start, before)
  local first = start == '' and 0 or call('ZLEXCOUNT', key, '-', '(' .. start)
  return {key = key, first = first, length = call('ZLEXCOUNT', key, '[' .. start, '(' .. start .. (before or '\255'))}
end

local function score_range(key, from, to)
  local first = from and call('ZCOUNT', key, '-inf', from - 1) or 0
  return {key = key, first = first, length = call('ZCOUNT', key, from or '-inf', to or '+inf')}
end

-- The shortest range that holds every match in the order of their ids. The state is not `running`.
local function ordered_range(query, state, before)
  local range = id_range(ids_key(query, state), '', before)
  if query.queue and call('HEXISTS', prefix .. 'counts', state .. ':' .. query.queue) == 0 then return EMPTY end
  if query.queue and is_current('queues:' .. state, state) then
    range = shorter(range, id_range(prefix .. 'queues:' .. state, query.queue .. NUL, before))
  end
  for _, label in ipairs(query.labels) do range = shorter(range, id_range(prefix .. 'label:' .. label, '', before)) end
  return range
end

-- The range that holds every match in the order of `since`, or nil if no index has that order.
local function since_range(query, state)
  if state == 'queued' or state == 'running' or not (query.since_from or query.since_by) then return nil end
  local key = query.job and 'since:' .. state .. ':' .. query.job or 'times:' .. state
  if query.job or is_current(key, state) then return score_range(prefix .. key, query.since_from, query.since_by) end
end

-- Returns the shortest range that holds every match, and the results of `ordered_range` and `since_range`.
local function narrowest(query, state, before)
  if query.key then
    local id = call('HGET', prefix .. 'keys', query.key)
    return id and {id = id, length = 1} or EMPTY
  end
  local by_due = state ~= 'queued' and score_range(prefix .. 'due:' .. state, query.due_from, query.due_by)
  if state == 'running' then return by_due end
  local by_id, by_since = ordered_range(query, state, before), since_range(query, state)
  return shorter(shorter(by_id, by_due), by_since), by_id, by_since
end

-- Finds matches in any order. `query.place` says where to start: the number of states that are done, and the number of
-- rows passed in the next. Returns the matches and the next place, which is empty at the end. Rows that are about to be
-- deleted do not count as passed.
local function collect(query, deleting)
  local found, budget, passed = {}, PAGE, query.place[2]
  for number = query.place[1] + 1, #query.states do
    local state = query.states[number]
    local before = id_bound(query, state)
    local range = narrowest(query, state, before)
    local earlier_states = #found
    while passed < range.length do
      if budget <= 0 then return found, {number - 1, passed - (deleting and #found - earlier_states or 0)} end
      local size = min(range.length - passed, budget, math.max(query.limit - #found, 100))
      for _, id in ipairs(matching(query, state, read_range(range, passed, size), before)) do
        found[#found + 1] = id
        if #found == query.limit then return found, {} end
      end
      passed, budget = passed + size, budget - size
    end
    passed = 0
  end
  return found, {}
end

function operations.find_any()
  local query = read_query()
  local ids, place = collect(query, false)
  return {reply_with(ids, query.brief), place}
end

function operations.delete()
  local query = read_query()
  local ids, place = collect(query, true)
  local labels, deleted, budget = get_many('labels', ids), 0, PAGE
  for index, row in ipairs(get_many('rows', ids)) do
    if budget <= 0 then
      -- Long journals have used this call up. The next call finds the remaining rows again.
      place = query.place
      break
    end
    local id, _, _, _, key, state, lane, group, fixed = ids[index], parse(row)
    remove_row(id, key, state, lane, group, fixed)
    for _, hash in ipairs({'rows', 'args', 'bodies'}) do push(pending('HDEL', hash), id) end
    delete_labels(id, labels[index])
    budget = budget - delete_journal(id)
    deleted = index
  end
  commit_deletions()
  return {deleted, place}
end

-- Reads the rows from the highest id down, `query.size` of them in each state. Returns the newest matches, and the id
-- down to which every state has been read, which is empty at the end. The third result is 0, or the length of a state's
-- range of `since` if that range is the shortest but was too long to read at once.
function operations.find_newest()
  local query, found, floor, rows_by_since = read_query(), {}, '', 0
  local size = query.filtered and query.size or query.limit
  for _, state in ipairs(query.states) do
    local before, ids = id_bound(query, state), nil
    local range, by_id, by_since = narrowest(query, state, before)
    if not by_id or range.length <= size then
      ids = read_range(range, 0, range.length)
      if query.filtered or range ~= by_id then ids = matching(query, state, ids, before) end
    else
      ids = read_range(by_id, by_id.length - size, size)
      if ids[1] > floor then floor = ids[1] end
      if query.filtered then ids = matching(query, state, ids) end
      if range == by_since then rows_by_since = range.length end
    end
    for _, id in ipairs(ids) do found[#found + 1] = id end
  end
  table.sort(found, newer)
  truncate(found, query.limit)
  while #found > 0 and found[#found] < floor do found[#found] = nil end
  return {reply_with(found, query.brief), floor, rows_by_since}
end

-- Reads the latest page of one state's range of `since`. Returns its newest matches with an id above `query.above`, and
-- the `since_by` for the next page, which is missing at the end. Returns nothing if no index serves the range.
function operations.find_by_since()
  local query = read_query()
  local state = query.states[1]
  local range, next_since = since_range(query, state), nil
  if not range then return {} end
  if range.length > PAGE then
    -- A page ends between two instants, so that rows which come and go meanwhile do not shift the next page.
    local rank = range.first + range.length - PAGE
    local since = tonumber(call('ZRANGE', range.key, rank, rank, 'WITHSCORES')[2])
    range, next_since = score_range(range.key, since, query.since_by), since - 1
  end
  local ids = {}
  for _, id in ipairs(read_range(range, 0, range.length)) do
    if id > query.above then ids[#ids + 1] = id end
  end
  ids = matching(query, state, ids, id_bound(query, state))
  table.sort(ids, newer)
  return {reply_with(truncate(ids, query.limit), query.brief), next_since}
end
