-- Noticing that keys have been evicted or deleted, or that the indexes which format 2 added have fallen behind.

local SAMPLE_SIZE = 10
local MOST_LEVELS = 2000

local function sizes_agree()
  local rows = 0
  for _, state in ipairs(STATES) do
    local size = size_of(state_index(state))
    local _, counted_rightly = counters_of(state)
    if not counted_rightly or (state ~= 'queued' and size_of('due:' .. state) ~= size) then return false end
    rows = rows + size
  end
  for _, hash in ipairs({'rows', 'args', 'bodies'}) do
    if call('HLEN', prefix .. hash) ~= rows then return false end
  end
  for _, hash in ipairs({'keys', 'labels'}) do
    if call('HGET', prefix .. hash, '') ~= WHOLE then return false end
  end
  return call('HLEN', prefix .. 'records') == size_of('names')
end

-- The number of queued rows that are neither hidden nor reachable from `heads`, or nil if a lane's keys disagree.
-- With very many lanes or priorities this gives 0, and leaves the question to the sample.
local function unreachable_rows()
  local rows, budget = size_of('ids:queued') - size_of('hidden'), MOST_LEVELS
  for _, lane in ipairs(call('HKEYS', prefix .. 'heads')) do
    local levels = size_of('levels:' .. lane)
    if levels ~= size_of('priorities:' .. lane) or (levels == 0 and size_of('lane:' .. lane) == 0) then return nil end
    budget = budget - 1 - levels
    if budget < 0 then return 0 end
    for _, priority in ipairs(call('ZRANGE', prefix .. 'levels:' .. lane, '0', '-1')) do
      rows = rows - size_of('level:' .. priority .. ':' .. lane)
    end
  end
  return rows
end

-- A few members of an index. Successive rounds go through the whole index.
local function sample(key, round)
  local first = round % math.max(math.ceil(size_of(key) / SAMPLE_SIZE), 1) * SAMPLE_SIZE
  return call('ZRANGE', prefix .. key, first, first + SAMPLE_SIZE - 1)
end

-- Whether a few rows and records are in all their indexes. This covers the indexes whose right size is not known.
-- The second result says whether the rows have the right entries in the added indexes too.
local function sample_is_indexed(round)
  local current = true
  for _, state in ipairs(STATES) do
    expect_rows(sample(state_index(state), round))
    -- A run that has ended again in the same state changes the size of no index. It is among the last to expire.
    expect_rows(call('ZRANGE', prefix .. 'due:' .. state, -SAMPLE_SIZE, '-1'))
  end
  for lane in pairs(expect_records(sample('names', round))) do
    if not has_field('heads', lane) then return false end
  end
  for key, entries in pairs(gathered.ZADD) do
    for index = 2, entries.n, 2 do
      local score = call('ZSCORE', prefix .. key, entries[index])
      if is_added(key) then
        current = current and tonumber(score) == tonumber(entries[index - 1])
      elseif not score then
        return false
      end
    end
  end
  for key, id in pairs(holders) do
    if call('HGET', prefix .. 'keys', key) ~= id then return false end
  end
  for _, bucket in ipairs(buckets) do
    if bucket.by_since and not has_member('oldest:' .. bucket.state, bucket.job) then return false end
    if bucket.level and not has_member('levels:' .. bucket.lane, bucket.priority) then return false end
    if bucket.level and not bucket.hidden and not has_field('heads', bucket.lane) then return false end
    if bucket.hidden and size_of('levels:' .. bucket.lane) ~= size_of('priorities:' .. bucket.lane) then
      return false
    end
  end
  return true, current
end

local function diagnose(round)
  local unreachable = sizes_agree() and unreachable_rows()
  if not unreachable then return 'damaged' end
  local indexed, current = sample_is_indexed(round)
  if not indexed then return 'damaged' end
  -- Rows seem to be unreachable while `hidden` is behind, so that proves damage only if nothing else is behind.
  if not current or unreachable < 0 or not added_indexes_are_current() then start_catching_up() end
  if call('EXISTS', prefix .. 'catch_up') == 1 then return 'behind' end
  return unreachable > 0 and 'damaged' or 'sound'
end

-- Returns 'sound', 'behind' or 'damaged', and the heads, so that a poll and a check share one call.
function operations.check()
  local heads, version, format = operations.heads(), call('GET', KEYS[1]), call('GET', prefix .. 'format')
  if not version then return {'damaged', heads} end
  -- A later release's layout is not ours to judge.
  if math.max(version, format or 1) - SCHEMA_VERSION > 0 then return {'sound', heads} end
  -- An old snapshot has been restored, or a node of release 0.1.0 has started on an emptied server.
  if not format then upgrade() end
  return {diagnose((decode('s', input))), heads}
end
