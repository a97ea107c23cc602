-- Finding and claiming the queued rows that are next to start.

local RECEIPT_SECONDS = '30'
local SMALL_BATCH = 16

-- The lane's priorities that have a due row: all of them, or at least the highest `enough`.
local function due_priorities(lane, now, enough)
  local levels = prefix .. 'levels:' .. lane
  if call('ZCOUNT', levels, '-inf', now) <= enough then return call('ZRANGEBYSCORE', levels, '-inf', now) end
  local found, first = {}, 0
  while #found < enough do
    local page = call('ZREVRANGE', prefix .. 'priorities:' .. lane, first, first + enough - 1)
    -- Without this, a lost key would keep the loop, and so the whole server, busy for ever.
    if #page == 0 then error('the priorities of a lane are missing') end
    for _, priority in ipairs(page) do
      if call('ZSCORE', levels, priority) - now <= 0 then found[#found + 1] = priority end
    end
    first = first + enough
  end
  return found
end

local function earlier(one, other)
  return one.due < other.due or (one.due == other.due and one.id < other.id)
end

-- The first `wanted` ids of several levels. A level is read in growing pages, while it may have earlier rows.
local function merge_levels(levels, now, wanted, skip)
  local best, first, size = {}, 0, math.ceil(wanted / #levels)
  while #levels > 0 do
    local unfinished = {}
    for _, key in ipairs(levels) do
      local page = call('ZRANGE', key, first, first + size - 1, 'WITHSCORES')
      for index = 1, #page, 2 do
        local entry = {id = sub(page[index], 1, ID_LENGTH), due = tonumber(page[index + 1]), key = key}
        if entry.due > now then break end
        if not skip[sub(page[index], ID_LENGTH + 1)] then best[#best + 1] = entry end
        if index == 2 * size - 1 then unfinished[#unfinished + 1] = entry end
      end
    end
    table.sort(best, earlier)
    truncate(best, wanted)
    levels, first, size = {}, first + size, min(2 * size, 1000)
    for _, last in ipairs(unfinished) do
      if #best < wanted or earlier(last, best[wanted]) then levels[#levels + 1] = last.key end
    end
  end
  for index, entry in ipairs(best) do best[index] = entry.id end
  return best
end

-- The first `wanted` ids of one level. This is quicker, as it reads no scores.
local function read_level(key, now, wanted, skip)
  local ids, first, size, due = {}, 0, wanted, call('ZCOUNT', key, '-inf', now)
  while first < due and #ids < wanted do
    for _, member in ipairs(call('ZRANGE', key, first, min(first + size, due) - 1)) do
      if not skip[sub(member, ID_LENGTH + 1)] then ids[#ids + 1] = sub(member, 1, ID_LENGTH) end
    end
    first, size = first + size, min(2 * size, 1000)
  end
  return truncate(ids, wanted)
end

local function next_ids(lanes, now, limit, skip)
  local priorities, levels, heads = {}, {}, get_many('heads', lanes)
  for index, lane in ipairs(lanes) do
    if heads[index] and heads[index] - now <= 0 or is_hidden(lane) then
      -- Each due level gives at least one row, unless groups are skipped.
      for _, priority in ipairs(due_priorities(lane, now, next(skip) and math.huge or limit)) do
        local rank = -priority
        if not levels[rank] then priorities[#priorities + 1], levels[rank] = rank, {} end
        table.insert(levels[rank], prefix .. 'level:' .. priority .. ':' .. lane)
      end
    end
  end
  table.sort(priorities)
  local ids = {}
  for _, rank in ipairs(priorities) do
    local keys, taken = levels[rank], #ids
    if taken == limit then break end
    local more = #keys == 1 and read_level(keys[1], now, limit - taken, skip)
      or merge_levels(keys, tonumber(now), limit - taken, skip)
    for index = 1, #more do ids[taken + index] = more[index] end
  end
  return ids
end

function operations.peek()
  local now, limit, each, brief, groups, at = decode('sssss', input)
  local skip, group = {}, nil
  for _ = 1, tonumber(groups) do
    group, at = decode('s', input, at)
    skip[group] = true
  end
  if each == '0' then return reply_with(next_ids(remaining(at), now, tonumber(limit), skip), brief == '1') end
  local ids = {}
  for _, lane in ipairs(remaining(at)) do
    for _, id in ipairs(next_ids({lane}, now, tonumber(limit), skip)) do ids[#ids + 1] = id end
  end
  return reply_with(ids, brief == '1')
end

-- The rows that an earlier delivery of the same call claimed, and that still have its token.
local function claimed_before(receipt, token)
  local ids = {}
  for id in string.gmatch(receipt, string.rep('.', ID_LENGTH)) do
    local row = call('HGET', prefix .. 'rows', id)
    if row then
      local _, _, stored_token = parse(row)
      if stored_token == token then ids[#ids + 1] = id end
    end
  end
  return reply_with(ids)
end

function operations.claim()
  local nonce, now, limit, token, due, at = decode('sssss', input)
  -- A client that retries sends the call again after a lost reply. It must get its first batch, not a second.
  local receipt = call('GET', prefix .. 'claim:' .. nonce)
  if receipt then return claimed_before(receipt, token) end
  local ids = next_ids(remaining(at), now, tonumber(limit), {})
  local rows = get_many('rows', ids)
  -- Redis searches a small sorted set from its start for each new member. One long member turns it into a skip list.
  local padding = #ids > SMALL_BATCH and string.rep('-', 65)
  if padding then push(pending('ZADD', 'due:running'), '0', padding) end
  for index, id in ipairs(ids) do
    local _, _, _, key, state, lane, group, fixed = parse(rows[index])
    remove_row(id, key, state, lane, group, fixed)
    rows[index] = add_row(id, due, now, token, key, 'running', lane, group, fixed)
  end
  commit()
  if padding then call('ZREM', prefix .. 'due:running', padding) end
  if #ids > 0 then call('SET', prefix .. 'claim:' .. nonce, concat(ids), 'EX', RECEIPT_SECONDS) end
  return reply(ids, rows)
end
