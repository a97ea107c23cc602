-- Operations on a namespace as a whole.

function operations.open()
  if call('EXISTS', KEYS[1]) == 0 then call('SET', KEYS[1], SCHEMA_VERSION) end
  -- Hosted servers often forbid CONFIG, and a few forbid INFO too.
  local info = ''
  for _, section in ipairs({'memory', 'persistence'}) do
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
  publish('')
end

function operations.heads()
  return concat(call('HGETALL', prefix .. 'heads'), NUL)
end

function operations.count()
  return concat(call('HGETALL', prefix .. 'counts'), NUL)
end
