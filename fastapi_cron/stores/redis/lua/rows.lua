-- Writing and reading rows by id.

local new_args, new_bodies = pending('HSET', 'args'), pending('HSET', 'bodies')
local inserted, labelled = {}, {}

local function store_labels(id, labels)
  labelled[id] = true
  push(pending('HSET', 'labels'), id, labels)
  add_labels(id, labels)
end

-- Inserts the row at position `at` of the input. Returns the id of another row that holds its key, or else false, and
-- the position after the row. With `may_gain_labels`, a row that exists and has no labels gets the given ones.
local function insert(at, exists, may_gain_labels)
  local $row_fields, after = decode($row_format, input, at)
  if exists or inserted[id] then
    if may_gain_labels and labels ~= '' and not labelled[id] and call('HEXISTS', prefix .. 'labels', id) == 0 then
      store_labels(id, labels)
    end
    return false, after
  end
  local other = checked_holder(key, id)
  if other ~= id then return other, after end
  inserted[id] = true
  add_row(id, due, since, token, key, state, lane, group, job .. NUL .. queue .. NUL .. priority .. NUL)
  push(new_args, id, args)
  push(new_bodies, id, body)
  if labels ~= '' then store_labels(id, labels) end
  return false, after
end

-- Reads the count and the ids that start the input. Returns the ids, their stored rows, and the position after them.
local function leading_ids()
  local ids, count, at = {}, decode('s', input)
  for index = 1, tonumber(count) do ids[index], at = decode('s', input, at) end
  return ids, get_many('rows', ids), at
end

-- The first BRIEF characters of a UTF-8 text.
local function start_of(text)
  if #text <= $brief then return text end
  -- `stop` moves on by one for each byte that continues a character, until it is at the first character to leave out.
  local first, stop = 1, $brief + 1
  repeat
    local _, continuing = string.gsub(sub(text, first, stop), '[\128-\191]', '')
    first, stop = stop + 1, stop + continuing
  until continuing == 0
  return sub(text, 1, stop - 1)
end

-- Encodes rows as four texts, for `read_rows` in encoding.py.
local function reply(ids, rows, brief)
  local args, bodies = {}, {}
  if brief then
    -- The bodies are read one at a time, so that the script never holds many large ones.
    for index, id in ipairs(ids) do args[index], bodies[index] = '', start_of(call('HGET', prefix .. 'bodies', id)) end
  else
    args, bodies = get_many('args', ids), get_many('bodies', ids)
  end
  return {concat(ids, NUL), concat(rows), concat(args, NUL), concat(bodies, NUL)}
end

local function reply_with(ids, brief)
  return reply(ids, get_many('rows', ids), brief)
end

function operations.insert()
  local ids, rows, at = leading_ids()
  local others, other = {}, nil
  for index = 1, #ids do
    other, at = insert(at, rows[index], true)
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
      if (old_token == expected or old_token == token) and (key == old_key and holder or checked_holder)(key, id) == id
      then
        local old = remove_row(id, old_key, old_state, old_lane, group, fixed)
        if priority ~= old.priority then fixed = old.job .. NUL .. old.queue .. NUL .. priority .. NUL end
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
  local ids, rows, at = leading_ids()
  local found, found_rows = {}, {}
  for index, id in ipairs(ids) do
    if rows[index] then found[#found + 1], found_rows[#found + 1] = id, rows[index] end
  end
  return reply(found, found_rows, decode('s', input, at) == '1')
end
