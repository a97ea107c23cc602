"""The statements that only PostgreSQL can make: each write is one of them, over a whole batch.

A user's transaction that takes a key also takes an advisory lock on it. Others try that lock first, and so never wait
on the unique index for a transaction that may stay open. Rows are locked in the order of the batch, so every batch is
sorted by id: otherwise a renewal and an update of the same runs would deadlock.
"""

from fastapi_cron.stores.sql.connection import COLUMNS, RECORDS, RUNS
from fastapi_cron.stores.sql.postgresql.schema import QUEUED

CHANNEL = "fastapi_cron_"
"""Followed by the namespace's number."""

_SPACE = "CAST(:space AS bigint)"
_HERE = f"space = {_SPACE}"
_BATCH = "jsonb_array_elements(CAST(CAST(:batch AS text) AS jsonb))"
_ANNOUNCE = f"CASE WHEN CAST(:news AS text) <> '' THEN pg_notify('{CHANNEL}' || {_SPACE}, :news) END IS NULL"
_QUEUED = f"{RUNS} WHERE {_HERE} AND {QUEUED}"
_FILED = f"{RECORDS} WHERE {_HERE} AND lane <> ''"


def _unlocked(key: str) -> str:
    return f"pg_try_advisory_xact_lock_shared(hashtextextended({key}, {_SPACE}))"


def _changes(columns: str) -> str:
    """A table `changes`, with these columns of each `item` of the batch. An item begins with the ids of its rows."""
    # The test is always true. It has the planner expect one item, and so prefer an index even where it may scan.
    return f"""changes AS MATERIALIZED (SELECT {_SPACE} AS space, string_to_array(item->>0, ',') AS ids, {columns}
        FROM {_BATCH} AS item WHERE jsonb_typeof(item) = 'array')"""


# No condition is on the runs alone, so a plan that was made for an empty table still looks each id up.
_TO_CHANGE = "FROM changes AS new WHERE mine.id = ANY(new.ids) AND mine.space = new.space"


def _inserting(table: str, source: str) -> str:
    return f"""INSERT INTO {table} (space, {COLUMNS})
        SELECT {_SPACE}, run->>0, run->>1, run->>2, CAST(run->3 AS integer), run->>4, run->>5, run->>6, run->>7,
            CAST(run->8 AS bigint), CAST(run->9 AS bigint), run->>10, run->>11, run->>12
        FROM {source} CASE WHEN run->>11 = '' THEN true ELSE {_unlocked("run->>11")} END ON CONFLICT DO NOTHING"""


def _each_lane(table: str, source: str) -> str:
    return f"""{table} (one) AS ((SELECT lane FROM {source} ORDER BY lane LIMIT 1) UNION ALL
        SELECT (SELECT lane FROM {source} AND lane > one ORDER BY lane LIMIT 1) FROM {table} WHERE one IS NOT NULL)"""


# Each priority in use in each of `lanes`, found by hopping along the index.
_LEVELS = f"""levels (one, level) AS (
    SELECT one, (SELECT priority FROM {_QUEUED} AND lane = one ORDER BY priority LIMIT 1) FROM lanes
    UNION ALL SELECT one, (SELECT priority FROM {_QUEUED} AND lane = one AND priority > level ORDER BY priority LIMIT 1)
        FROM levels WHERE level IS NOT NULL)"""


def _line(condition: str = "") -> str:
    """The due rows of lane `one` and priority `level`, in order."""
    return f"FROM {_QUEUED} AND lane = one AND priority = level AND due <= :now {condition} ORDER BY due, id"


def _ready(condition: str = "") -> str:
    """A table `ready` of the rows that are first in line."""
    return f"""WITH RECURSIVE lanes (one) AS (SELECT unnest(CAST(:lanes AS text[]))), {_LEVELS},
        ready AS (SELECT one, level, id FROM levels, LATERAL (SELECT due, id {_line(condition)} LIMIT :limit) AS run
            ORDER BY level DESC, due, id LIMIT :limit)"""


def insert_within(table: str) -> str:
    """Add the rows in `:batch` to the runs table, which has this qualified name, without announcing them."""
    return f"{_inserting(table, f'{_BATCH} AS run WHERE')} RETURNING id, run_key"


INSERT = f"WITH inserted AS ({_inserting(RUNS, f'{_BATCH} AS run WHERE')}) SELECT {_ANNOUNCE}"

SCHEMA_NAME = f"SELECT CAST(CAST(relnamespace AS regnamespace) AS text) FROM pg_class WHERE oid = to_regclass('{RUNS}')"

NOTIFY = f"SELECT {_ANNOUNCE}"

LOCK_KEYS = f"""SELECT key FROM unnest(CAST(:keys AS text[])) AS key
    WHERE pg_try_advisory_xact_lock(hashtextextended(key, {_SPACE}))"""

_NEW_FIELDS = """item->>1 AS expected, item->>2 AS lane, item->>3 AS state, CAST(item->4 AS bigint) AS due,
    CAST(item->5 AS bigint) AS since, item->>6 AS token, item->>7 AS key, item->>8 AS body"""

# The answer names the rows that were written only if some were not.
UPDATE = f"""WITH {_changes(_NEW_FIELDS)}, done AS (
        UPDATE {RUNS} AS mine SET lane = new.lane, state = new.state, due = new.due, since = new.since,
            token = new.token, run_key = new.key, body = new.body
        {_TO_CHANGE} AND (mine.token = new.expected OR mine.token = new.token)
            AND CASE WHEN new.key IN ('', run_key) THEN true ELSE {_unlocked("new.key")} AND (
                SELECT id FROM {RUNS} WHERE {_HERE} AND run_key <> '' AND run_key = new.key) IS NULL END
        RETURNING id)
    SELECT count(*), CASE WHEN count(*) < :size THEN array_agg(id) END, {_ANNOUNCE} FROM done"""

RENEW = f"""WITH {_changes("item->>1 AS expected")} UPDATE {RUNS} AS mine SET due = :until
    {_TO_CHANGE} AND token = expected AND state || '' = 'running' RETURNING id, token"""

PEEK = f"""{_ready("AND grp <> ALL(CAST(:skip AS text[]))")}
    SELECT {COLUMNS} FROM {RUNS} WHERE {_HERE} AND id = ANY(ARRAY(SELECT id FROM ready))"""

# Each line locks only its share of the limit, so a concurrent claim gets the rows next in line. A lone line's share is
# the whole limit, and then `ready` is never read.
CLAIM = f"""{_ready()}, shares AS (
        SELECT one, level, :limit AS share FROM levels WHERE level IS NOT NULL AND (SELECT count(level) FROM levels) = 1
        UNION ALL SELECT one, level, count(*) FROM ready WHERE (SELECT count(level) FROM levels) > 1 GROUP BY one, level
    ), taken AS MATERIALIZED (
        SELECT place, was_due FROM shares,
        LATERAL (SELECT ctid AS place, due AS was_due {_line()} LIMIT share FOR UPDATE SKIP LOCKED) AS run LIMIT :limit
    ), claimed AS (
        UPDATE {RUNS} AS mine SET state = 'running', due = :until, since = :now, token = :token
        FROM taken WHERE mine.ctid = place RETURNING id, job, queue, priority, grp, args, lane, run_key, body, was_due)
    SELECT id, job, queue, priority, grp, CASE WHEN octet_length(args) <= :size THEN args END,
        lane, run_key, CASE WHEN octet_length(body) <= :size THEN body END
    FROM claimed ORDER BY priority DESC, was_due, id"""

HEADS = f"""WITH RECURSIVE {_each_lane("lanes", _QUEUED)}, {_each_lane("record_lanes", _FILED)}, {_LEVELS}
    SELECT one, min((SELECT due FROM {_QUEUED} AND lane = one AND priority = level ORDER BY due LIMIT 1))
        FROM levels WHERE level IS NOT NULL GROUP BY one
    UNION ALL SELECT one, (SELECT due FROM {_FILED} AND lane = one ORDER BY due LIMIT 1)
        FROM record_lanes WHERE one IS NOT NULL"""

_VERSION = f"SELECT version FROM {RECORDS} WHERE {_HERE} AND name = change->1->>0"
_WRITE_RECORDS = f"""INSERT INTO {RECORDS} (space, name, version, lane, due, value)
    SELECT {_SPACE}, label, next, new->>2, CAST(new->3 AS bigint), new->>4 FROM applied WHERE next <> ''"""

# A record that another node creates meanwhile fails the whole statement, which is then sent again. One that another
# node changed while we waited for its lock gets no verdict, as its row would be out of our sight.
SWAP = f"""WITH changes AS MATERIALIZED (
        SELECT change->>0 AS expected, change->1 AS new, change->1->>0 AS label, change->1->>1 AS next,
            nullif(change->2, 'null') AS run, coalesce(({_VERSION}), '') AS seen,
            coalesce(({_VERSION} FOR UPDATE), '') AS found
        FROM {_BATCH} AS change
    ), fresh AS MATERIALIZED (SELECT * FROM changes WHERE found = seen AND found IN (expected, next)
    ), inserted AS ({_inserting(RUNS, "fresh WHERE run IS NOT NULL AND")} RETURNING id
    ), applied AS MATERIALIZED (
        SELECT * FROM fresh WHERE run IS NULL OR run->>11 = '' OR run->>0 IN (SELECT id FROM inserted)
            OR (SELECT id FROM {RUNS} WHERE {_HERE} AND id = run->>0) IS NOT NULL
    ), created AS ({_WRITE_RECORDS} AND found = ''
    ), changed AS ({_WRITE_RECORDS} AND found <> '' ON CONFLICT (space, name) DO UPDATE
        SET version = excluded.version, lane = excluded.lane, due = excluded.due, value = excluded.value
    ), dropped AS (DELETE FROM {RECORDS} WHERE {_HERE} AND name = ANY(ARRAY(SELECT label FROM applied WHERE next = '')))
    SELECT array_agg(CASE WHEN label IN (SELECT label FROM applied) THEN 'applied'
        WHEN found NOT IN (expected, next) THEN 'stale' WHEN found = seen THEN 'taken' END
        ORDER BY label COLLATE "C"), {_ANNOUNCE} FROM changes"""


def delete(still: str) -> str:
    """Delete the runs in `:ids` that meet a condition, and count them."""
    return f"""WITH gone AS (DELETE FROM {RUNS} WHERE {_HERE} AND id = ANY(CAST(:ids AS text[])) AND ({still}) IS TRUE
        RETURNING 1) SELECT count(*) FROM gone"""


# One node at a time adds the changes up. The others have nothing to wait for.
FOLD_COUNTS = f"""WITH gone AS (
        DELETE FROM fastapi_cron_counts WHERE {_HERE}
            AND (SELECT pg_try_advisory_xact_lock(hashtextextended('fastapi_cron_counts', {_SPACE})))
            AND (SELECT count(*) > count(DISTINCT (queue, state)) FROM fastapi_cron_counts WHERE {_HERE})
        RETURNING *)
    INSERT INTO fastapi_cron_counts (space, queue, state, change)
        SELECT space, queue, state, sum(change) FROM gone GROUP BY space, queue, state HAVING sum(change) <> 0"""
