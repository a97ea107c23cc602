-- The indexes that format 2 added. They fall behind when a node of release 0.1.0 writes.

-- The id in a member of any index but a level.
local function id_in(member)
  return sub(member, -ID_LENGTH)
end

-- Whether `queues:STATE` or `times:STATE` seems to list exactly the rows of the state. Equal sizes could hide one
-- missing and one outdated entry, so the two ends of the index, where rows mostly come and go, are looked up too.
local function is_current(key, state)
  local ids = prefix .. 'ids:' .. state
  if call('ZCARD', prefix .. key) ~= call('ZCARD', ids) then return false end
  for _, rank in ipairs({'0', '-1'}) do
    local member = call('ZRANGE', prefix .. key, rank, rank)[1]
    if member and not call('ZSCORE', ids, id_in(member)) then return false end
  end
  return true
end
