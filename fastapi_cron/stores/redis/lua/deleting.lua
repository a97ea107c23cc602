-- Deleting the labels and the journal of a row that is gone. Nothing is written before `commit_deletions`.

local journal_lanes, any_journals = {}, nil

local function journal_names(start, limit)
  return call('ZRANGEBYLEX', prefix .. 'names', '[' .. start, '(' .. start .. '\255', 'LIMIT', '0', limit)
end

-- Returns the number of records in the journal.
local function delete_journal(id)
  if any_journals == nil then any_journals = #journal_names('$journals', '1') > 0 end
  if not any_journals then return 0 end
  local names = journal_names(string.format('$journal_format', id), '-1')
  for _, name in ipairs(names) do
    local _, _, lane = decode('sss', call('HGET', prefix .. 'records', name) or '\0\0\0')
    push(pending('HDEL', 'records'), name)
    push(pending('ZREM', 'names'), name)
    if lane ~= '' then
      push(pending('ZREM', 'lane:' .. lane), name)
      journal_lanes[lane] = true
    end
  end
  return #names
end

-- `labels` is the row's value in the hash of that name, or false.
local function delete_labels(id, labels)
  if not labels then return end
  push(pending('HDEL', 'labels'), id)
  for _, label in ipairs(cjson.decode(labels)) do push(pending('ZREM', 'label:' .. label), id) end
end

local function commit_deletions()
  commit()
  for lane in pairs(journal_lanes) do refresh_head(lane, 'lane:' .. lane) end
end
