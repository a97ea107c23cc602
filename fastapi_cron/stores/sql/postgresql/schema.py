"""The tables in PostgreSQL."""

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.common import Index

# A queue's statistics are always out of date, and PostgreSQL has no index hints. To leave the planner no choice, each
# index is partial, with a condition (sometimes always true) that only the queries meant for that index repeat. These
# indexes also sort ids in another collation than the primary key, so that the primary key cannot serve their queries.
INDEXED_ID = 'id COLLATE "POSIX"'
QUEUED = "state = 'queued' AND lane >= ''"
CONDITIONS: dict[Index, str] = {
    "running": "state = 'running'",
    "state": "state <> 'running' AND queue >= ''",
    "job": "state <> 'running' AND job >= ''",
    "expiry": f"state <> 'running' AND state <> 'queued' AND due < {NEVER}",
}

_ADDED = "SELECT space, queue, state, 1 AS step FROM added"
_REMOVED = "SELECT space, queue, state, -1 AS step FROM removed"


def _counting(steps: str) -> str:
    """Return SQL that records a statement's effect on the counts. It only appends, so writers never wait for it."""
    return f"""INSERT INTO %1$I.fastapi_cron_counts SELECT space, sum(step), queue, state
            FROM ({steps}) AS steps
            WHERE state <> 'running' GROUP BY space, queue, state HAVING sum(step) <> 0"""


# Alembic's autogenerate drops every table that is not in the app's metadata, but it ignores views. PostgreSQL refuses
# to drop a table that a view reads, so the guard fails such a migration, which then rolls back whole.
_GUARD = """BEGIN
    IF to_regclass('fastapi_cron_do_not_drop') IS NULL THEN
        CREATE VIEW fastapi_cron_do_not_drop AS SELECT 1 AS guard
            FROM fastapi_cron_runs, fastapi_cron_records, fastapi_cron_counts, fastapi_cron_schema WHERE false;
    END IF;
-- The store works without the view. Another node may be creating it, or this role may not be allowed to.
EXCEPTION WHEN OTHERS THEN RAISE WARNING 'The view fastapi_cron_do_not_drop was not created (%)', SQLERRM;
END"""
ADD_GUARD = f"DO $$ {_GUARD} $$"

SCHEMA = f"""DO $$ BEGIN
PERFORM set_config('lock_timeout', '0', true);
PERFORM pg_advisory_xact_lock(hashtextextended('fastapi_cron_schema', 0));
CREATE TABLE IF NOT EXISTS fastapi_cron_schema (version integer PRIMARY KEY);
IF NOT EXISTS (SELECT FROM fastapi_cron_schema WHERE version >= 1) THEN
    CREATE TABLE fastapi_cron_runs (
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
    CREATE INDEX fastapi_cron_runs_lane ON fastapi_cron_runs (space, lane, priority, due, id) INCLUDE (grp)
        WHERE {QUEUED};
    CREATE INDEX fastapi_cron_runs_running ON fastapi_cron_runs (space, {INDEXED_ID})
        WHERE {CONDITIONS["running"]};
    CREATE INDEX fastapi_cron_runs_state ON fastapi_cron_runs (space, state, {INDEXED_ID}) WHERE {CONDITIONS["state"]};
    CREATE INDEX fastapi_cron_runs_job ON fastapi_cron_runs (space, job, state, {INDEXED_ID})
        WHERE {CONDITIONS["job"]};
    CREATE INDEX fastapi_cron_runs_expiry ON fastapi_cron_runs (space, state, due)
        WHERE {CONDITIONS["expiry"]};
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
    ALTER TABLE fastapi_cron_counts REPLICA IDENTITY FULL;
    EXECUTE format($function$ CREATE OR REPLACE FUNCTION fastapi_cron_count() RETURNS trigger LANGUAGE plpgsql AS $body$
    BEGIN
        IF TG_OP = 'INSERT' THEN {_counting(_ADDED)};
        ELSIF TG_OP = 'UPDATE' THEN {_counting(f"{_ADDED} UNION ALL {_REMOVED}")};
        ELSIF TG_OP = 'DELETE' THEN {_counting(_REMOVED)};
        ELSE DELETE FROM %1$I.fastapi_cron_counts;
        END IF;
        RETURN NULL;
    END $body$ $function$, current_schema());
    CREATE TRIGGER fastapi_cron_inserted AFTER INSERT ON fastapi_cron_runs REFERENCING NEW TABLE added
        EXECUTE FUNCTION fastapi_cron_count();
    CREATE TRIGGER fastapi_cron_updated AFTER UPDATE ON fastapi_cron_runs REFERENCING NEW TABLE added OLD TABLE removed
        EXECUTE FUNCTION fastapi_cron_count();
    CREATE TRIGGER fastapi_cron_deleted AFTER DELETE ON fastapi_cron_runs REFERENCING OLD TABLE removed
        EXECUTE FUNCTION fastapi_cron_count();
    CREATE TRIGGER fastapi_cron_truncated AFTER TRUNCATE ON fastapi_cron_runs EXECUTE FUNCTION fastapi_cron_count();
    INSERT INTO fastapi_cron_schema VALUES (1);
END IF;
{_GUARD};
END $$;"""
