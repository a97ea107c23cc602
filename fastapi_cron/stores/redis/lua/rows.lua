-- Writing and reading rows by id.

local new_args, new_bodies = pending('HSET', 'args'), pending('HSET', 'bodies')
local inserted = {}

-- Inserts the row at position `at` of the input. Returns the id of another row that holds its key, or else false, and
-- the position after the row.
local function insert(at, exists)
  local $row_fields, after = decode($row_format, input, at)
  if exists or inserted[id] then return false, after end
  local other = holder(key, id)
  if other ~= id then return other, after end
  inserted[id] = true
  add_row(id, due, since, token, key, state, lane, group, job .. NUL .. queue .. NUL .. priority .. NUL)
  push(new_args, id, args)
  push(new_bodies, id, body)
  return false, after
end

-- Reads the count and the ids that start the input. Returns the ids, their stored rows, and the position after them.
local function leading_ids()
  local ids, count, at = {}, decode('s', input)
  for index = 1, tonumber(count) do ids[index], at = decode('s', input, at) end
  return ids, get_many('rows', ids), at
end

-- Encodes whole rows as four texts, for `read_rows` in encoding.py.
local function reply(ids, rows)
  return {concat(ids, NUL), concat(rows), concat(get_many('args', ids), NUL), concat(get_many('bodies', ids), NUL)}
end

local function reply_with(ids)
  return reply(ids, get_many('rows', ids))
end

function operations.insert()
  local ids, rows, at = leading_ids()
  local others, other = {}, nil
  for index = 1, #ids do
    other, at = insert(at, rows[index])
    others[index] = other or ''
  end
  commit()
  return concat(others, NUL)
end

function operations.update()
  local ids, rows, at = leading_ids()
  local done = {}
  for index, id in ipairs(ids) do
    local expected, $update_fields, after = decode('s' .. $update_format, input, at)
    at = after
    done[index] = '0'
    if rows[index] then
      local _, _, old_token, old_key, old_state, old_lane, group, fixed = parse(rows[index])
      if (old_token == expected or old_token == token) and holder(key, id) == id then
        remove_row(id, old_key, old_state, old_lane, group, fixed)
        add_row(id, due, since, token, key, state, lane, group, fixed)
        push(new_bodies, id, body)
        done[index] = '1'
      end
    end
  end
  commit()
  return concat(done)
end

function operations.renew()
  local ids, rows, at = leading_ids()
  local done, due, tokens_at = {}, decode('s', input, at)
  local tokens = remaining(tokens_at)
  for index, id in ipairs(ids) do
    done[index] = '0'
    if rows[index] then
      local _, since, token, key, state, lane, group, fixed = parse(rows[index])
      if token == tokens[index] and state == 'running' then
        remove_row(id, key, state, lane, group, fixed)
        add_row(id, due, since, token, key, state, lane, group, fixed)
        done[index] = '1'
      end
    end
  end
  commit()
  return concat(done)
end

function operations.fetch()
  local ids, rows = leading_ids()
  local found, found_rows = {}, {}
  for index, id in ipairs(ids) do
    if rows[index] then found[#found + 1], found_rows[#found + 1] = id, rows[index] end
  end
  return reply(found, found_rows)
end
