"""PostgreSQL's own statements. Each write is a single statement, which takes a whole batch as JSON.

A user's transaction that takes a key also takes an advisory lock on that key. Other writers try the lock first, so they
never wait on the unique index for a transaction that may stay open.

Rows are locked in the order of the batch. Every batch is therefore sorted by id, because otherwise a renewal and an
update of the same runs would deadlock.
"""

from collections.abc import Sequence
from functools import cache

from fastapi_cron.stores.base import HIDDEN, Change, Record, Row
from fastapi_cron.stores.sql.connection import COLUMN_LIST, LABELS, RECORDS, RUNS
from fastapi_cron.stores.sql.postgresql.reads import PostgreSQLReads
from fastapi_cron.stores.sql.postgresql.schema import INDEXED_ID, QUEUED
from fastapi_cron.stores.sql.reads import CHANGEABLE_COLUMNS, ROW_COLUMNS

CHANNEL = "fastapi_cron_"
"""The prefix of the NOTIFY channel. The namespace's number follows it."""

_SPACE = "CAST(:space AS bigint)"
_IN_SPACE = f"space = {_SPACE}"
_BATCH = "jsonb_array_elements(CAST(CAST(:batch AS text) AS jsonb))"
_NOTIFY = f"CASE WHEN CAST(:payload AS text) <> '' THEN pg_notify('{CHANNEL}' || {_SPACE}, :payload) END IS NULL"
_QUEUED = f"{RUNS} WHERE {_IN_SPACE} AND {QUEUED}"
_LANED_RECORDS = f"{RECORDS} WHERE {_IN_SPACE} AND lane <> ''"
_NUMBER_TYPES = {"priority": "integer", "due": "bigint", "since": "bigint"}


def _unpack(array: str, names: Sequence[str]) -> dict[str, str]:
    """Map each name to the SQL that reads the element at the same position of a JSON array."""
    return {
        name: f"CAST({array}->{index} AS {_NUMBER_TYPES[name]})" if name in _NUMBER_TYPES else f"{array}->>{index}"
        for index, name in enumerate(names)
    }


_RUN = _unpack("run", ROW_COLUMNS)
_LABELS_OF_RUN = f"run->{Row._fields.index('labels')}"


def _try_key_lock(key: str) -> str:
    return f"pg_try_advisory_xact_lock_shared(hashtextextended({key}, {_SPACE}))"


def _changes(*names: str) -> str:
    """Define the table `changes` from the batch. Each item holds comma-separated run ids, and then these values."""
    values = _unpack("item", ["ids", *names])
    columns = ", ".join(f"{values[name]} AS {name}" for name in names)
    # The condition is always true. It makes the planner expect one item, and so prefer an index to a scan.
    return f"""changes AS MATERIALIZED (
        SELECT {_SPACE} AS space, string_to_array({values["ids"]}, ',') AS ids, {columns}
        FROM {_BATCH} AS item WHERE jsonb_typeof(item) = 'array')"""


# Every condition involves `changes`, so even a plan that was made for an empty table looks each id up.
_JOIN_CHANGES = "FROM changes AS new WHERE stored.id = ANY(new.ids) AND stored.space = new.space"


def insert(table: str, source: str = f"{_BATCH} AS run") -> str:
    """Insert each `run` of `source` into the runs table of this name, unless its id exists or its key is taken."""
    key = _RUN["run_key"]
    return f"""INSERT INTO {table} (space, {COLUMN_LIST}) SELECT {_SPACE}, {", ".join(_RUN.values())} FROM {source}
        WHERE CASE WHEN {key} = '' THEN true ELSE {_try_key_lock(key)} END ON CONFLICT DO NOTHING"""


def insert_labels(table: str, owners: str = "inserted", source: str = f"{_BATCH} AS run") -> str:
    """Insert into the labels table of this name the labels of each `run` of `source` whose id is in `owners`."""
    return f"""INSERT INTO {table} (space, label, id) SELECT {_SPACE}, label, {_RUN["id"]}
        FROM {source}, jsonb_array_elements_text({_LABELS_OF_RUN}) AS label
        WHERE ({_RUN["id"]} IN (SELECT id FROM {owners})) IS TRUE ON CONFLICT DO NOTHING"""


def _distinct_lanes(table: str, source: str, start: str = "") -> str:
    """Define a table of the lanes in `source`, with one index lookup for each lane."""
    return f"""{table} (each_lane) AS ((SELECT lane FROM {source} {start} ORDER BY lane LIMIT 1)
        UNION ALL SELECT (SELECT lane FROM {source} AND lane > each_lane ORDER BY lane LIMIT 1)
            FROM {table} WHERE each_lane IS NOT NULL)"""


_IN_LANE = f"FROM {_QUEUED} AND lane = each_lane"
# A level is a priority that has queued rows in a lane. Finding the levels of `lanes` takes one index lookup for each.
_LEVELS = f"""levels (each_lane, level) AS (
    SELECT each_lane, (SELECT priority {_IN_LANE} ORDER BY priority LIMIT 1) FROM lanes
    UNION ALL SELECT each_lane, (SELECT priority {_IN_LANE} AND priority > level ORDER BY priority LIMIT 1)
        FROM levels WHERE level IS NOT NULL)"""


def _due_in_level(condition: str = "") -> str:
    return f"{_IN_LANE} AND priority = level AND due <= :now {condition} ORDER BY due, id"


def _ready(condition: str = "", each: bool = False) -> str:
    """Define the table `ready`, of the due rows in `:lanes` that should start first. `each` limits each lane."""
    due = f"FROM levels, LATERAL (SELECT due, id {_due_in_level(condition)} LIMIT :limit) AS run"
    order = "ORDER BY level DESC, due, id"
    ready = f"SELECT each_lane, level, id {due} {order} LIMIT :limit"
    if each:
        ranked = f"SELECT id, row_number() OVER (PARTITION BY each_lane {order}) AS place {due}"
        ready = f"SELECT id FROM ({ranked}) AS ranked WHERE place <= :limit"
    return f"WITH RECURSIVE lanes (each_lane) AS (SELECT unnest(CAST(:lanes AS text[]))), {_LEVELS}, ready AS ({ready})"


INSERT = f"WITH inserted AS ({insert(RUNS)}) SELECT {_NOTIFY}"

# `unlabelled` has the rows that were stored earlier without labels. Its lock makes a concurrent delete wait, so that
# the delete's trigger finds the new labels. Adding 0 to `space` keeps the planner off the labels' primary key.
INSERT_LABELLED = f"""WITH inserted AS ({insert(RUNS)} RETURNING id), unlabelled AS (
        SELECT id FROM {_BATCH} AS run, LATERAL (
            SELECT id FROM {RUNS} WHERE {_IN_SPACE} AND id = {_RUN["id"]} FOR KEY SHARE) AS stored
        WHERE {_LABELS_OF_RUN} <> '[]'
            AND (SELECT 1 FROM {LABELS} WHERE space + 0 = {_SPACE} AND {INDEXED_ID} = {_RUN["id"]} LIMIT 1) IS NULL
    ), owners AS (TABLE inserted UNION ALL TABLE unlabelled
    ), labelled AS ({insert_labels(LABELS, "owners")})
    SELECT {_NOTIFY}"""

NOTIFY = f"SELECT {_NOTIFY}"

SCHEMA_NAME = f"SELECT CAST(CAST(relnamespace AS regnamespace) AS text) FROM pg_class WHERE oid = to_regclass('{RUNS}')"

LOCK_KEYS = f"""SELECT key FROM unnest(CAST(:keys AS text[])) AS key
    WHERE pg_try_advisory_xact_lock(hashtextextended(key, {_SPACE}))"""

# The ids of the written rows are returned only if some rows were refused.
UPDATE = f"""WITH {_changes("expected", *CHANGEABLE_COLUMNS)}, done AS (
        UPDATE {RUNS} AS stored SET {", ".join(f"{name} = new.{name}" for name in CHANGEABLE_COLUMNS)}
        {_JOIN_CHANGES} AND (stored.token = new.expected OR stored.token = new.token)
            AND CASE WHEN new.run_key IN ('', stored.run_key) THEN true ELSE {_try_key_lock("new.run_key")} AND (
                SELECT id FROM {RUNS} WHERE {_IN_SPACE} AND run_key <> '' AND run_key = new.run_key) IS NULL END
        RETURNING id)
    SELECT count(*), CASE WHEN count(*) < :size THEN array_agg(id) END, {_NOTIFY} FROM done"""

# Appending '' to the state keeps the planner from scanning the index of running rows.
RENEW = f"""WITH {_changes("expected")} UPDATE {RUNS} AS stored SET due = :until
    {_JOIN_CHANGES} AND token = expected AND state || '' = 'running' RETURNING id, token"""

_BRIEF = {"args": "''", "body": str(PostgreSQLReads.brief_body)}


@cache
def peek(each: bool, brief: bool) -> str:
    """Select the due rows in `:lanes` that should start first, except those of the groups in `:skip`."""
    columns = ", ".join(_BRIEF.get(name, name) for name in ROW_COLUMNS) if brief else COLUMN_LIST
    return f"""{_ready("AND grp <> ALL(CAST(:skip AS text[]))", each)}
        SELECT {columns} FROM {RUNS} WHERE {_IN_SPACE} AND id = ANY(ARRAY(SELECT id FROM ready))"""


_UNLESS_LARGE = {name: f"CASE WHEN octet_length({name}) <= :size THEN {name} END" for name in ("args", "body")}

# Each level locks only its share of the limit, so that a concurrent claim gets the rows that come next. If there is
# only one level, its share is the whole limit and `ready` is never evaluated.
CLAIM = f"""{_ready()}, shares AS (
        SELECT each_lane, level, :limit AS share FROM levels
            WHERE level IS NOT NULL AND (SELECT count(level) FROM levels) = 1
        UNION ALL SELECT each_lane, level, count(*) FROM ready
            WHERE (SELECT count(level) FROM levels) > 1 GROUP BY each_lane, level
    ), taken AS MATERIALIZED (
        SELECT address, was_due FROM shares, LATERAL (
            SELECT ctid AS address, due AS was_due {_due_in_level()} LIMIT share FOR UPDATE SKIP LOCKED
        ) AS run LIMIT :limit
    ), claimed AS (
        UPDATE {RUNS} AS stored SET state = 'running', due = :until, since = :now, token = :token
        FROM taken WHERE stored.ctid = address RETURNING {COLUMN_LIST}, was_due)
    SELECT {", ".join(_UNLESS_LARGE.get(name, name) for name in ROW_COLUMNS)}
    FROM claimed ORDER BY priority DESC, was_due, id"""

# The hidden lanes sort together, so the lanes before and after them are listed separately.
HEADS = f"""WITH RECURSIVE {_distinct_lanes("low_lanes", f"{_QUEUED} AND lane < '{HIDDEN}'")},
    {_distinct_lanes("high_lanes", _QUEUED, f"AND lane >= chr({ord(HIDDEN) + 1})")},
    lanes AS (SELECT * FROM (TABLE low_lanes UNION ALL TABLE high_lanes) AS visible WHERE each_lane IS NOT NULL),
    {_distinct_lanes("record_lanes", _LANED_RECORDS)},
    {_LEVELS}
    SELECT each_lane, min((SELECT due {_IN_LANE} AND priority = level ORDER BY due LIMIT 1))
        FROM levels WHERE level IS NOT NULL GROUP BY each_lane
    UNION ALL SELECT each_lane, (SELECT due FROM {_LANED_RECORDS} AND lane = each_lane ORDER BY due LIMIT 1)
        FROM record_lanes WHERE each_lane IS NOT NULL"""

_CHANGE = {name: f"change->{index}" for index, name in enumerate(Change._fields)}
_RECORD = _unpack(_CHANGE["record"], Record._fields)
_STORED_VERSION = f"SELECT version FROM {RECORDS} WHERE {_IN_SPACE} AND name = {_RECORD['name']}"
_RECORD_COLUMNS = ", ".join(Record._fields)
_FRESH_RUNS = "(SELECT run FROM fresh WHERE run IS NOT NULL) AS runs"
_WRITE_RECORDS = f"""INSERT INTO {RECORDS} (space, {_RECORD_COLUMNS})
    SELECT {_SPACE}, {_RECORD_COLUMNS} FROM applied WHERE version <> ''"""

# `seen` is a record's version in the statement's snapshot, and `found` is its version once it is locked. If they
# differ, another node changed the record and may have inserted a run that the snapshot cannot see. That change gets no
# verdict, and is sent again. If another node creates a record meanwhile, the whole statement fails and is retried.
SWAP = f"""WITH changes AS MATERIALIZED (
        SELECT {_unpack("change", Change._fields)["expected"]} AS expected, nullif({_CHANGE["row"]}, 'null') AS run,
            {", ".join(f"{value} AS {name}" for name, value in _RECORD.items())},
            coalesce(({_STORED_VERSION}), '') AS seen, coalesce(({_STORED_VERSION} FOR UPDATE), '') AS found
        FROM {_BATCH} AS change
    ), fresh AS MATERIALIZED (SELECT * FROM changes WHERE found = seen AND found IN (expected, version)
    ), inserted AS ({insert(RUNS, _FRESH_RUNS)} RETURNING id
    ), labelled AS ({insert_labels(LABELS, source=_FRESH_RUNS)}
    ), applied AS MATERIALIZED (
        SELECT * FROM fresh WHERE run IS NULL OR {_RUN["run_key"]} = '' OR {_RUN["id"]} IN (SELECT id FROM inserted)
            OR (SELECT id FROM {RUNS} WHERE {_IN_SPACE} AND id = {_RUN["id"]}) IS NOT NULL
    ), created AS ({_WRITE_RECORDS} AND found = ''
    ), changed AS ({_WRITE_RECORDS} AND found <> '' ON CONFLICT (space, name) DO UPDATE
        SET {", ".join(f"{name} = excluded.{name}" for name in Record._fields if name != "name")}
    ), dropped AS (
        DELETE FROM {RECORDS} WHERE {_IN_SPACE} AND name = ANY(ARRAY(SELECT name FROM applied WHERE version = '')))
    SELECT array_agg(CASE WHEN name IN (SELECT name FROM applied) THEN 'applied'
        WHEN found NOT IN (expected, version) THEN 'stale' WHEN found = seen THEN 'taken' END
        ORDER BY name COLLATE "C"), {_NOTIFY} FROM changes"""


DUE = f"""SELECT record.* FROM unnest(CAST(:lanes AS text[])) AS each_lane, LATERAL (
        SELECT {_RECORD_COLUMNS} FROM {_LANED_RECORDS} AND lane = each_lane AND due <= :now ORDER BY due LIMIT :limit
    ) AS record ORDER BY due"""


def delete(condition: str) -> str:
    """Delete the runs in `:ids` that meet `condition`, and select their number. A trigger deletes what they own."""
    return f"""WITH deleted AS (
        DELETE FROM {RUNS} WHERE {_IN_SPACE} AND id = ANY(CAST(:ids AS text[])) AND ({condition}) IS TRUE RETURNING 1)
        SELECT count(*) FROM deleted"""


# Replaces the appended changes with one sum for each queue and state. While one node does so, the others skip it.
COMPACT_COUNTS = f"""WITH deleted AS (
        DELETE FROM fastapi_cron_counts WHERE {_IN_SPACE}
            AND (SELECT pg_try_advisory_xact_lock(hashtextextended('fastapi_cron_counts', {_SPACE})))
            AND (SELECT count(*) > count(DISTINCT (queue, state)) FROM fastapi_cron_counts WHERE {_IN_SPACE})
        RETURNING *)
    INSERT INTO fastapi_cron_counts (space, queue, state, change)
        SELECT space, queue, state, sum(change) FROM deleted GROUP BY space, queue, state HAVING sum(change) <> 0"""
