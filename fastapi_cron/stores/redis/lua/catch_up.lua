-- Bringing the indexes that format 2 added up to date: after the upgrade, and after writes by nodes of release 0.1.0.
--
-- The nodes share one position, so they divide the pages among them, and any node continues where another has stopped.

local ADDED = {queues = true, times = true, hidden = true}

-- The keys to go through. `ids` shows which entries are missing, and the others show which are outdated.
local STEPS = {'hidden', 'labels'}
for _, state in ipairs(STATES) do
  for _, kind in ipairs({'ids:', 'queues:', 'times:'}) do
    if state ~= 'running' then table.insert(STEPS, 1, kind .. state) end
  end
end

local function is_added(key)
  return ADDED[string.match(key, '^[^:]*')]
end

local function added_indexes_are_current()
  for _, state in ipairs(STATES) do
    if state ~= 'running' and not is_current('queues:' .. state, state) then return false end
    if state ~= 'running' and state ~= 'queued' and not is_current('times:' .. state, state) then return false end
  end
  return true
end

local function start_catching_up()
  allow_writes()
  call('SETNX', prefix .. 'catch_up', '1 0')
end

-- Gives rows their entries in the added indexes, and deletes the labels and journals of the rows that are gone.
local function reconcile(key, members)
  local ids = {}
  for index, member in ipairs(members) do ids[index] = id_in(member) end
  local labels = get_many('labels', ids)
  for index, row in ipairs(get_many('rows', ids)) do
    if row then
      add_row(ids[index], parse(row))
    elseif ids[index] ~= '' then
      delete_labels(ids[index], labels[index])
      delete_journal(ids[index])
    end
  end
  if is_added(key) then drop_unexpected(key, members) end
  -- `add_row` has gathered the row itself and its other index entries too. They are stored already.
  for index in pairs(gathered.ZADD) do
    if not is_added(index) then gathered.ZADD[index] = nil end
  end
  gathered.HSET.rows, buckets, moved_keys = nil, {}, {}
  commit_deletions()
end

-- Does the next page. Returns 1 if more pages remain.
function operations.catch_up()
  local step, cursor = string.match(call('GET', prefix .. 'catch_up') or '', '(%d+) (%d+)')
  if not step then return 0 end
  allow_writes()
  local key, members = STEPS[tonumber(step)], nil
  cursor, members = scan(key, cursor)
  reconcile(key, members)
  step = cursor == '0' and step + 1 or tonumber(step)
  if step > #STEPS then
    call('DEL', prefix .. 'catch_up')
    return 0
  end
  call('SET', prefix .. 'catch_up', step .. ' ' .. cursor)
  return 1
end
