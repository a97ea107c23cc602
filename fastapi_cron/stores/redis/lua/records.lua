-- Reading and swapping records.

local function reply_records(names)
  local found = {}
  for _, record in ipairs(get_many('records', names)) do found[#found + 1] = record or nil end
  return concat(found)
end

function operations.read()
  return reply_records(remaining(1))
end

local function names_in_range()
  local start, from, limit = decode('sss', input)
  -- No UTF-8 text holds the byte 255.
  return call('ZRANGEBYLEX', prefix .. 'names', from, '(' .. start .. '\255', 'LIMIT', '0', limit)
end

function operations.scan()
  return reply_records(names_in_range())
end

function operations.scan_names()
  local names = names_in_range()
  names[#names + 1] = ''  -- So that the last name ends with a NUL too.
  return concat(names, '\0')
end

function operations.due()
  local now, limit, at = decode('ss', input)
  local found = {}
  for index, lane in ipairs(remaining(at)) do
    found[index] = reply_records(call('ZRANGEBYSCORE', prefix .. 'lane:' .. lane, '-inf', now, 'LIMIT', '0', limit))
  end
  return concat(found)
end

function operations.swap()
  local _, rows, at = leading_ids()
  local verdicts, lanes, row_number = {}, {}, 0
  while at <= #input do
    local expected, has_row, record_at = decode('ss', input, at)
    local $record_fields, row_at = decode($record_format, input, record_at)
    local old = call('HGET', prefix .. 'records', name)
    local _, old_version, old_lane = decode('sss', old or '\0\0\0')
    local stale, other = old_version ~= expected and old_version ~= version, false
    at = row_at
    if has_row == '1' then
      row_number = row_number + 1
      other, at = insert(row_at, stale or rows[row_number])
    end
    verdicts[#verdicts + 1] = stale and 'stale' or other and 'taken' or 'applied'
    if not stale and not other then
      if old_lane ~= '' then
        push(pending('ZREM', 'lane:' .. old_lane), name)
        lanes[old_lane] = true
      end
      if old then push(pending('HDEL', 'records'), name) end
      if version == '' then
        push(pending('ZREM', 'names'), name)
      else
        push(pending('HSET', 'records'), name, sub(input, record_at, row_at - 1))
        if not old then push(pending('ZADD', 'names'), '0', name) end
        if lane ~= '' then
          push(pending('ZADD', 'lane:' .. lane), due, name)
          lanes[lane] = true
        end
      end
    end
  end
  commit()
  for lane in pairs(lanes) do refresh_head(lane, 'lane:' .. lane) end
  return concat(verdicts, NUL)
end
