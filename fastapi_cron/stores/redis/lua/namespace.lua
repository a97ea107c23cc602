-- Operations on a namespace as a whole.

local function record_format()
  call('SETNX', KEYS[1], '1')
  call('SETNX', prefix .. 'format', SCHEMA_VERSION)
end

-- Starts a namespace, or upgrades it from format 1. The new indexes are filled later, by catch_up.lua.
local function upgrade()
  record_format()
  call('HSET', prefix .. 'keys', '', WHOLE)
  call('HSET', prefix .. 'labels', '', WHOLE)
end

function operations.open()
  local version = call('GET', KEYS[1])
  if not version or (version == '1' and call('EXISTS', prefix .. 'format') == 0) then upgrade() end
  -- Hosted servers often forbid CONFIG, and a few forbid INFO too.
  local info = ''
  for _, section in ipairs({'memory', 'persistence', 'cluster'}) do
    local text = redis.pcall('INFO', section)
    if type(text) == 'string' then info = info .. text end
  end
  return {call('GET', KEYS[1]), info}
end

function operations.now()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

function operations.notify()
  publish(sub(input, 1, -2))
end

function operations.heads()
  local heads = call('HGETALL', prefix .. 'heads')
  for index = #heads - 1, 1, -2 do
    -- A node of release 0.1.0 lists a hidden lane here when it changes one of the lane's rows.
    if is_hidden(heads[index]) and call('EXISTS', prefix .. 'lane:' .. heads[index]) == 0 then
      call('HDEL', prefix .. 'heads', table.remove(heads, index))
      table.remove(heads, index)
    end
  end
  return concat(heads, NUL)
end

function operations.count()
  return concat(call('HGETALL', prefix .. 'counts'), NUL)
end
