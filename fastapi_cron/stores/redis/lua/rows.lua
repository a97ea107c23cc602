-- Writing and reading rows by id.

local new_args, new_bodies = pending('HSET', 'args'), pending('HSET', 'bodies')
local inserted = {}

-- Insert the row at `at` of the input. Returns the id of another row that holds its key, or false, and the next place.
local function insert(at, exists)
  local id, job, queue, priority, group, args, lane, state, due, since, token, key, body, after =
    decode('sssssssssssss', input, at)
  if exists or inserted[id] then return false, after end
  local other = holder(key, id)
  if other ~= id then return other, after end
  inserted[id] = true
  enter(id, due, since, token, key, state, lane, group, job .. NUL .. queue .. NUL .. priority .. NUL)
  push(new_args, id, args)
  push(new_bodies, id, body)
  return false, after
end

-- An input that starts with a count and that many ids: the ids, their stored rows, and the next place.
local function leading_ids()
  local ids, count, at = {}, decode('s', input)
  for index = 1, tonumber(count) do ids[index], at = decode('s', input, at) end
  return ids, get_many('rows', ids), at
end

-- Whole rows, as four texts.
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
    local expected, lane, state, due, since, token, key, body, after = decode('ssssssss', input, at)
    at, done[index] = after, '0'
    if rows[index] then
      local _, _, old_token, old_key, old_state, old_lane, group, kind = parse(rows[index])
      if (old_token == expected or old_token == token) and holder(key, id) == id then
        leave(id, old_key, old_state, old_lane, group, kind)
        enter(id, due, since, token, key, state, lane, group, kind)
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
      local _, since, token, key, state, lane, group, kind = parse(rows[index])
      if token == tokens[index] and state == 'running' then
        leave(id, key, state, lane, group, kind)
        enter(id, due, since, token, key, state, lane, group, kind)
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
