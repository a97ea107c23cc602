-- Finding and deleting rows by query. A script blocks the server, so each call looks at a bounded number of rows and
-- tells the caller where to continue.

local PAGE = 2000

local function read_query()
  local query = cjson.decode((decode('s', input)))
  query.filtered = query.token or query.due_from or query.due_by or query.since_by
  return query
end

local function ids_key(query, state)
  return prefix .. 'ids:' .. state .. (query.job and ':' .. query.job or '')
end

local function newer(one, other)
  return one > other
end

local function matching(query, ids, before)
  local found = {}
  for index, row in ipairs(get_many('rows', ids)) do
    local $stored_fields = decode($stored_format, row)
    if (not before or ids[index] < before)
      and (not query.job or job == query.job)
      and (not query.token or token == query.token)
      and (not query.due_from or tonumber(due) >= query.due_from)
      and (not query.due_by or tonumber(due) <= query.due_by)
      and (not query.since_by or tonumber(since) <= query.since_by)
    then
      found[#found + 1] = ids[index]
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
    local ids = matching({job = query.job}, call('ZRANGE', prefix .. 'due:running', '0', '-1'))
    table.sort(ids, newer)
    spared = ids[query.spare]
  else
    spared = call('ZRANGE', ids_key(query, state), -query.spare, -query.spare)[1]
  end
  spared = spared or ''
  return query.before and query.before < spared and query.before or spared
end

-- Chooses the shortest range of an index that holds every match. Returns its key, first rank and length.
local function narrowest(query, state, before)
  local key, first, length = nil, 0, math.huge
  if state ~= 'running' then
    key = ids_key(query, state)
    length = call('ZLEXCOUNT', key, '-', before and '(' .. before or '+')
  end
  local function consider(index, from, to)
    local count = call('ZCOUNT', index, from or '-inf', to or '+inf')
    if count < length then
      key, first, length = index, from and call('ZCOUNT', index, '-inf', from - 1) or 0, count
    end
  end
  if state ~= 'queued' then consider(prefix .. 'due:' .. state, query.due_from, query.due_by) end
  if state ~= 'queued' and state ~= 'running' and query.since_by then
    if query.job then
      consider(prefix .. 'since:' .. state .. ':' .. query.job, nil, query.since_by)
    elseif call('ZCOUNT', prefix .. 'oldest:' .. state, '-inf', query.since_by) == 0 then
      length = 0
    end
  end
  return key, first, length
end

-- Finds matches in any order. `query.place` says where to start: the number of states that are done, and the number of
-- rows passed in the next. Returns the matches and the next place, which is empty at the end. Rows that are about to be
-- deleted do not count as passed.
local function collect(query, deleting)
  local found, budget, passed = {}, PAGE, query.place[2]
  for number = query.place[1] + 1, #query.states do
    local state = query.states[number]
    local before = id_bound(query, state)
    local key, first, length = narrowest(query, state, before)
    local earlier_states = #found
    while passed < length do
      if budget <= 0 then return found, {number - 1, passed - (deleting and #found - earlier_states or 0)} end
      local size = min(length - passed, budget, math.max(query.limit - #found, 100))
      for _, id in ipairs(matching(query, call('ZRANGE', key, first + passed, first + passed + size - 1), before)) do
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
  local ids, place = collect(read_query(), false)
  return {reply_with(ids), place}
end

function operations.delete()
  local ids, place = collect(read_query(), true)
  for index, row in ipairs(get_many('rows', ids)) do
    local _, _, _, key, state, lane, group, fixed = parse(row)
    remove_row(ids[index], key, state, lane, group, fixed)
    for _, hash in ipairs({'rows', 'args', 'bodies'}) do push(pending('HDEL', hash), ids[index]) end
  end
  commit()
  return {#ids, place}
end

-- Returns the newest matches, and the id down to which every state has been read, which is empty at the end.
function operations.find_newest()
  local query, found, floor = read_query(), {}, ''
  local size = query.filtered and PAGE or query.limit
  for _, state in ipairs(query.states) do
    local before, ids = id_bound(query, state), nil
    local key, first, length = narrowest(query, state, before)
    if length == 0 then
      ids = {}
    elseif state == 'running' or (query.filtered and length <= PAGE) then
      ids = matching(query, call('ZRANGE', key, first, first + length - 1), before)
    else
      ids = call('ZREVRANGEBYLEX', ids_key(query, state), before and '(' .. before or '+', '-', 'LIMIT', '0', size)
      if #ids == size and ids[size] > floor then floor = ids[size] end
      if query.filtered then ids = matching(query, ids) end
    end
    for _, id in ipairs(ids) do found[#found + 1] = id end
  end
  table.sort(found, newer)
  truncate(found, query.limit)
  while #found > 0 and found[#found] < floor do found[#found] = nil end
  return {reply_with(found), floor}
end
