-- Comparing indexes with the data, for check.lua, catch_up.lua and repair.lua.

local STATES = {$states}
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
  local labels = get_many('labels', ids)
  for index, row in ipairs(get_many('rows', ids)) do
    if row then add_row(ids[index], parse(row)) end
    if row and labels[index] then add_labels(ids[index], labels[index]) end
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

-- A full server refuses a script's first write unless it is a removal, and allows every later one.
local function allow_writes()
  call('HDEL', prefix .. 'counts', '')
end

-- One page of HSCAN or ZSCAN: the next cursor, and the fields or members.
local function scan(key, cursor)
  local command = call('TYPE', prefix .. key).ok == 'hash' and 'HSCAN' or 'ZSCAN'
  local next_cursor, entries = unpack(call(command, prefix .. key, cursor, 'COUNT', PAGE))
  local members = {}
  for index = 1, #entries, 2 do members[#members + 1] = entries[index] end
  return next_cursor, members
end

local function drop_unexpected(key, members)
  local expected, entries = {}, pending('ZADD', key)
  for index = 2, entries.n, 2 do expected[entries[index]] = true end
  for _, member in ipairs(members) do
    if not expected[member] then call('ZREM', prefix .. key, member) end
  end
end
