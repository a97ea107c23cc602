"""The tables in PostgreSQL."""

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import journal_prefix
from fastapi_cron.stores.common import FORMAT_ROWS, READ_FORMAT
from fastapi_cron.stores.sql.plans import Index

# A queue's statistics are always out of date, and PostgreSQL has no index hints. To leave the planner no choice, each
# index is partial, with a condition (sometimes always true) that only the queries meant for that index repeat. These
# indexes also sort ids in another collation than the primary key, so that the primary key cannot serve their queries.
INDEXED_ID = 'id COLLATE "POSIX"'
QUEUED = "state = 'queued' AND lane >= ''"
_BY_QUEUE = "state <> 'running' AND queue >= ''"
_ENDED = "state <> 'running' AND state <> 'queued'"
CONDITIONS: dict[Index, str] = {
    "running": "state = 'running'",
    "state": _BY_QUEUE,
    "job": "state <> 'running' AND job >= ''",
    "queue": _BY_QUEUE,
    "since": f"{_ENDED} AND token >= ''",
    "expiry": f"{_ENDED} AND due < {NEVER}",
    "late_expiry": f"{_ENDED} AND due > {NEVER}",
}

INDEXES = {
    "fastapi_cron_runs_lane": f"(space, lane, priority, due, id) INCLUDE (grp) WHERE {QUEUED}",
    "fastapi_cron_runs_running": f"(space, {INDEXED_ID}) WHERE {CONDITIONS['running']}",
    "fastapi_cron_runs_job": f"(space, job, state, {INDEXED_ID}) WHERE {CONDITIONS['job']}",
    "fastapi_cron_runs_queue": f"(space, state, queue, {INDEXED_ID}) WHERE {CONDITIONS['queue']}",
    "fastapi_cron_runs_since": f"(space, state, since) WHERE {CONDITIONS['since']}",
    "fastapi_cron_runs_expiry": f"(space, state, due) WHERE {CONDITIONS['expiry']}",
    "fastapi_cron_runs_late_expiry": f"(space, state, due) WHERE {CONDITIONS['late_expiry']}",
}
"""The indexes of the runs that only make queries faster, so that the store works while one of them is being built."""
REPLACED_INDEX = "fastapi_cron_runs_state"
"""Dropped once the index by queue is ready. That index has the same condition, so nodes of 0.1.0 can use it too."""
SMALL_TABLE = 16 * 1024 * 1024
"""Up to this many bytes of runs are indexed within the upgrade, which makes writers wait for a moment."""

_ADDED = "SELECT space, queue, state, 1 AS step FROM added"
_REMOVED = "SELECT space, queue, state, -1 AS step FROM removed"


def _counting(steps: str) -> str:
    """Return SQL that records a statement's effect on the counts. It only appends, so writers never wait for it."""
    return f"""INSERT INTO %1$I.fastapi_cron_counts SELECT space, sum(step), queue, state
            FROM ({steps}) AS steps
            WHERE state <> 'running' GROUP BY space, queue, state HAVING sum(step) <> 0"""


_JOURNAL = journal_prefix("' || run.id || '")
# Triggers delete a run's labels and journal, so that the nodes of earlier releases delete them too. The bodies are
# replaced without a lock on the runs, which a new trigger would need. The character after "/" is "0".
_FUNCTIONS = f"""EXECUTE format($function$
    CREATE OR REPLACE FUNCTION fastapi_cron_delete_owned(spaces bigint[], ids text[]) RETURNS void LANGUAGE plpgsql
    SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off AS $body$
    BEGIN
        DELETE FROM %1$I.fastapi_cron_labels WHERE ctid = ANY(ARRAY(
            SELECT address FROM unnest(spaces, ids) AS run (space, id), LATERAL (
                SELECT ctid AS address FROM %1$I.fastapi_cron_labels
                WHERE {INDEXED_ID} = run.id AND space + 0 = run.space OFFSET 0) AS owned));
        DELETE FROM %1$I.fastapi_cron_records AS record USING unnest(spaces, ids) AS run (space, id), LATERAL (
                SELECT ARRAY(SELECT name FROM %1$I.fastapi_cron_records WHERE space = run.space
                    AND name >= '{_JOURNAL}' AND name < '{_JOURNAL[:-1]}0') AS names OFFSET 0) AS owned
            WHERE names <> '{{}}' AND record.name = ANY(names) AND record.space + 0 = run.space;
    END $body$ $function$, current_schema());
    GRANT EXECUTE ON FUNCTION fastapi_cron_delete_owned TO PUBLIC;
    EXECUTE format($function$ CREATE OR REPLACE FUNCTION fastapi_cron_count() RETURNS trigger LANGUAGE plpgsql AS $body$
    BEGIN
        IF TG_OP = 'INSERT' THEN {_counting(_ADDED)};
        ELSIF TG_OP = 'UPDATE' THEN {_counting(f"{_ADDED} UNION ALL {_REMOVED}")};
        ELSIF TG_OP = 'DELETE' THEN {_counting(_REMOVED)};
            PERFORM %1$I.fastapi_cron_delete_owned(array_agg(space), array_agg(id)) FROM removed;
        ELSE DELETE FROM %1$I.fastapi_cron_counts;
            DELETE FROM %1$I.fastapi_cron_labels;
            DELETE FROM %1$I.fastapi_cron_records WHERE name ~ '^{journal_prefix("[0-9a-f]+")}';
        END IF;
        RETURN NULL;
    END $body$ $function$, current_schema())"""

_FORMAT_1_TABLES = """CREATE TABLE fastapi_cron_runs (
        space bigint NOT NULL,
        due bigint NOT NULL,
        since bigint NOT NULL,
        priority integer NOT NULL,
        id text COLLATE "C" NOT NULL,
        state text COLLATE "C" NOT NULL,
        token text COLLATE "C" NOT NULL,
        run_key text COLLATE "C" NOT NULL,
        lane text COLLATE "C" NOT NULL,
        job text COLLATE "C" NOT NULL,
        queue text COLLATE "C" NOT NULL,
        grp text COLLATE "C" NOT NULL,
        body text NOT NULL,
        args text NOT NULL,
        -- Leaves room for the entries that a run's claim and outcome add next to its first entry.
        PRIMARY KEY (id, space) WITH (fillfactor = 33)
    ) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000);
    CREATE UNIQUE INDEX fastapi_cron_runs_key ON fastapi_cron_runs (run_key, space) WHERE run_key <> '';
    CREATE TABLE fastapi_cron_records (
        space bigint NOT NULL,
        due bigint NOT NULL,
        name text COLLATE "C" NOT NULL,
        version text COLLATE "C" NOT NULL,
        lane text COLLATE "C" NOT NULL,
        value text NOT NULL,
        PRIMARY KEY (name, space)
    );
    CREATE INDEX fastapi_cron_records_lane ON fastapi_cron_records (space, lane, due) WHERE lane <> '';
    CREATE TABLE fastapi_cron_counts (
        space bigint NOT NULL,
        change bigint NOT NULL,
        queue text COLLATE "C" NOT NULL,
        state text COLLATE "C" NOT NULL
    ) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000);
    -- The table has no key, so without this a database that publishes all its tables would refuse deletes.
    ALTER TABLE fastapi_cron_counts REPLICA IDENTITY FULL"""

_TRIGGERS = """CREATE TRIGGER fastapi_cron_inserted AFTER INSERT ON fastapi_cron_runs REFERENCING NEW TABLE added
        EXECUTE FUNCTION fastapi_cron_count();
    CREATE TRIGGER fastapi_cron_updated AFTER UPDATE ON fastapi_cron_runs REFERENCING NEW TABLE added OLD TABLE removed
        EXECUTE FUNCTION fastapi_cron_count();
    CREATE TRIGGER fastapi_cron_deleted AFTER DELETE ON fastapi_cron_runs REFERENCING OLD TABLE removed
        EXECUTE FUNCTION fastapi_cron_count();
    CREATE TRIGGER fastapi_cron_truncated AFTER TRUNCATE ON fastapi_cron_runs EXECUTE FUNCTION fastapi_cron_count()"""

# Whoever may use the runs may use the labels. Otherwise the nodes that are running could no longer delete a run.
_LABELS = f"""CREATE TABLE fastapi_cron_labels (
        space bigint NOT NULL,
        label text COLLATE "C" NOT NULL,
        id text COLLATE "C" NOT NULL,
        PRIMARY KEY (space, label, id)
    ) WITH (autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_threshold = 1000);
    CREATE INDEX fastapi_cron_labels_run ON fastapi_cron_labels ({INDEXED_ID});
    FOR command IN SELECT format('GRANT %s ON fastapi_cron_labels TO %s', privilege_type,
            CASE WHEN grantee = 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS text) END)
        FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
        WHERE oid = to_regclass('fastapi_cron_runs')
    LOOP EXECUTE command; END LOOP"""

# Alembic's autogenerate drops every table that is not in the app's metadata, but it ignores views. PostgreSQL refuses
# to drop a table that a view reads, so the guard fails such a migration, which then rolls back whole.
_GUARD = """CREATE OR REPLACE VIEW fastapi_cron_do_not_drop AS SELECT 1 AS guard
        FROM fastapi_cron_runs, fastapi_cron_records, fastapi_cron_labels, fastapi_cron_counts, fastapi_cron_schema
        WHERE false"""

_ADD_INDEXES = "\n".join(
    f"""    IF to_regclass('{name}') IS NULL THEN
        IF large THEN RAISE lock_not_available; END IF;
        CREATE INDEX {name} ON fastapi_cron_runs {definition};
    END IF;"""
    for name, definition in INDEXES.items()
)

SCHEMA = f"""DO $$ DECLARE
    callers_path text := current_setting('search_path');
    callers_timeout text := current_setting('lock_timeout');
    command text;
    stored integer;
    large boolean;
BEGIN
PERFORM set_config('lock_timeout', '0', true);
PERFORM pg_advisory_xact_lock(hashtextextended('fastapi_cron_schema', 0));
-- An upgrade adds to the schema that has the tables, which may not be the first in the search path.
PERFORM set_config('search_path', CAST(CAST(relnamespace AS regnamespace) AS text), true)
    FROM pg_class WHERE oid = to_regclass('fastapi_cron_runs');
CREATE TABLE IF NOT EXISTS fastapi_cron_schema (version integer PRIMARY KEY);
stored := ({READ_FORMAT});
IF stored < 1 THEN
    {_FORMAT_1_TABLES};
END IF;
IF stored < 2 THEN
    {_LABELS};
    {_FUNCTIONS};
    {_GUARD};
    INSERT INTO fastapi_cron_schema VALUES {FORMAT_ROWS} ON CONFLICT DO NOTHING;
END IF;
IF stored < 1 THEN
    {_TRIGGERS};
END IF;
-- Building an index here blocks writes, so a large or busy table is left to be indexed concurrently.
large := pg_relation_size('fastapi_cron_runs') > {SMALL_TABLE};
BEGIN
    PERFORM set_config('lock_timeout', '200ms', true);
{_ADD_INDEXES}
    IF to_regclass('{REPLACED_INDEX}') IS NOT NULL THEN DROP INDEX {REPLACED_INDEX}; END IF;
EXCEPTION WHEN lock_not_available THEN
    RAISE WARNING 'fastapi_cron_runs lacks indexes. To build them, run "fastapi-cron migrate" as its owner.';
END;
PERFORM set_config('search_path', callers_path, true), set_config('lock_timeout', callers_timeout, true);
END $$;"""
