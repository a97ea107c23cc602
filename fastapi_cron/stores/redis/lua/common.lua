-- A script is several files of this folder, joined, and this file is always the first. script.py replaces each name
-- that starts with a dollar sign, so that the order of a row's fields is written only in Python.
--
-- Values travel as fields that each end in NUL, which no text holds. Instants stay text wherever they are written,
-- because Lua would print a large number with 14 digits.
--
-- The keys, each after the namespace's prefix:
--   schema                  string  the earliest format whose nodes can work here; a node refuses a later one
--   rows                    hash    id -> the STORED_FIELDS of encoding.py
--   args, bodies            hash    id -> text; kept apart, so that a change of state does not copy them
--   keys                    hash    key -> id; the empty field is WHOLE if no key is missing
--   counts                  hash    state:queue -> number of rows
--   heads                   hash    lane -> earliest due; not for hidden lanes
--   level:PRIORITY:LANE     zset    a level: the queued rows of one priority and lane, as id and group, by due
--   levels:LANE             zset    the lane's priorities, by their earliest due
--   priorities:LANE         zset    the same, by value
--   ids:STATE[:JOB]         zset    ids, in order; not for running rows
--   due:STATE               zset    ids by due; not for queued rows
--   since:STATE:JOB         zset    ids by since; not for queued or running rows
--   oldest:STATE            zset    jobs, by the lowest score of that index
--   claim:NONCE             string  the ids that one call claimed, for a short while
--   records                 hash    name -> the fields of the record
--   names                   zset    record names, in order
--   lane:LANE               zset    record names by due
--
-- Format 2 added these keys. Nodes of release 0.1.0 do not maintain them, so catch_up.lua does that for them.
--   format                  string  the version of this layout
--   queues:STATE            zset    queue, NUL and id, in order; not for running rows
--   times:STATE             zset    ids by since; not for queued or running rows
--   hidden                  zset    the ids of the queued rows in hidden lanes
--   labels                  hash    id -> labels, as JSON; the empty field is WHOLE if no id is missing
--   label:LABEL             zset    ids, in order, whatever their state
--   catch_up                string  how far the nodes have got with catching up, while they are at it

local call, decode, sub, concat, min = redis.call, struct.unpack, string.sub, table.concat, math.min
local prefix, channel, sender, input = KEYS[2], ARGV[2], ARGV[3], ARGV[4]
local NUL = '\0'
local ID_LENGTH = 32
local SCHEMA_VERSION = '$schema_version'
local WHOLE = 'whole'
local operations = {}

local function is_hidden(lane)
  return sub(lane, 1, 1) == '$hidden'
end

-- An ACL may forbid PUBLISH. The nodes then find the work at their next poll.
local function publish(wakes)
  redis.pcall('PUBLISH', channel, sender .. NUL .. wakes)
end
