-- Putting rows into the indexes and taking them out. Nothing is written before `commit`.

local new_rows = pending('HSET', 'rows')
local shelves, shelves_by_kind = {}, {}
local holders, moved_keys = {}, {}

-- The last value, the row's kind, is its job, queue and priority, still packed.
local function parse(row)
  local due, since, token, key, state, lane, group, at = decode('sssssss', row)
  return due, since, token, key, state, lane, group, sub(row, at)
end

-- The rows that enter, or leave, the same indexes. A batch mostly has one or two shelves.
local function shelf_of(command, state, lane, kind)
  local alike = shelves_by_kind[kind]
  local shelf = alike
  while shelf do
    if shelf.state == state and shelf.lane == lane and shelf.command == command then return shelf end
    shelf = shelf.next
  end
  local job, queue, priority = decode('sss', kind)
  shelf = {
    command = command, state = state, lane = lane, job = job, queue = queue, priority = priority, rows = 0, next = alike,
  }
  if state == 'queued' then
    shelf.level = pending(command, 'level:' .. priority .. ':' .. lane)
  else
    shelf.by_due = pending(command, 'due:' .. state)
  end
  if state ~= 'running' then
    shelf.by_id, shelf.by_job = pending(command, 'ids:' .. state), pending(command, 'ids:' .. state .. ':' .. job)
    shelf.by_since = state ~= 'queued' and pending(command, 'since:' .. state .. ':' .. job)
  end
  shelves_by_kind[kind], shelves[#shelves + 1] = shelf, shelf
  return shelf
end

-- The row that holds `key`, counting this call's changes; or `id`, if none does.
local function holder(key, id)
  if key == '' then return id end
  if holders[key] == nil then holders[key] = call('HGET', prefix .. 'keys', key) end
  return holders[key] or id
end

-- Returns the row as it will be stored.
local function enter(id, due, since, token, key, state, lane, group, kind)
  local shelf = shelf_of('ZADD', state, lane, kind)
  shelf.rows = shelf.rows + 1
  if shelf.level then
    push(shelf.level, due, id .. group)
    if due ~= shelf.earliest and (not shelf.earliest or due - shelf.earliest < 0) then shelf.earliest = due end
  else
    push(shelf.by_due, due, id)
  end
  if shelf.by_id then
    push(shelf.by_id, '0', id)
    push(shelf.by_job, '0', id)
    if shelf.by_since then push(shelf.by_since, since, id) end
  end
  if key ~= '' then holders[key], moved_keys[key] = id, true end
  local row = due .. NUL .. since .. NUL .. token .. NUL .. key .. NUL .. state .. NUL .. lane .. NUL .. group .. NUL
    .. kind
  push(new_rows, id, row)
  return row
end

local function leave(id, key, state, lane, group, kind)
  local shelf = shelf_of('ZREM', state, lane, kind)
  shelf.rows = shelf.rows - 1
  if shelf.level then push(shelf.level, id .. group) else push(shelf.by_due, id) end
  if shelf.by_id then
    push(shelf.by_id, id)
    push(shelf.by_job, id)
    if shelf.by_since then push(shelf.by_since, id) end
  end
  if key ~= '' then holders[key], moved_keys[key] = false, true end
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
  refresh_head(lane, 'levels:' .. lane)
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
  local counts, hints = {}, {}
  for _, shelf in ipairs(shelves) do
    local counter = shelf.state .. ':' .. shelf.queue
    counts[counter] = (counts[counter] or 0) + shelf.rows
    if shelf.level then refresh_level(shelf.lane, shelf.priority) end
    if shelf.by_since then refresh_oldest(shelf.state, shelf.job) end
    if shelf.earliest then hints[#hints + 1] = shelf.lane .. NUL .. shelf.earliest end
  end
  for counter, change in pairs(counts) do
    if change ~= 0 and call('HINCRBY', prefix .. 'counts', counter, change) == 0 then
      call('HDEL', prefix .. 'counts', counter)
    end
  end
  if #hints > 0 then publish(concat(hints, NUL)) end
end
