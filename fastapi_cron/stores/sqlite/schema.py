"""The tables, and the steps that create and upgrade them."""

import sqlite3

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import check_schema_version

EXPIRING = f"state <> 'queued' AND state <> 'running' AND due < {NEVER}"


def _counter(name: str, event: str, row: str, step: int) -> str:
    """A trigger that keeps count of rows. Running ones are few, and are counted when asked for."""
    return f"""CREATE TRIGGER fastapi_cron_{name} AFTER {event} ON fastapi_cron_runs WHEN {row}.state <> 'running'
        BEGIN INSERT INTO fastapi_cron_counts VALUES ({row}.space, {row}.queue, {row}.state, {step})
            ON CONFLICT (space, queue, state) DO UPDATE SET total = total + {step}; END"""


MIGRATIONS = [
    [
        "CREATE TABLE fastapi_cron_spaces (space INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
        """CREATE TABLE fastapi_cron_runs (
            space INTEGER NOT NULL, id TEXT NOT NULL, job TEXT NOT NULL, queue TEXT NOT NULL,
            priority INTEGER NOT NULL, grp TEXT NOT NULL, lane TEXT NOT NULL, state TEXT NOT NULL,
            due INTEGER NOT NULL, since INTEGER NOT NULL, token TEXT NOT NULL, key TEXT NOT NULL,
            body TEXT NOT NULL, args TEXT NOT NULL)""",
        "CREATE UNIQUE INDEX fastapi_cron_runs_id ON fastapi_cron_runs (space, id)",
        "CREATE UNIQUE INDEX fastapi_cron_runs_key ON fastapi_cron_runs (space, key) WHERE key <> ''",
        """CREATE INDEX fastapi_cron_runs_lane ON fastapi_cron_runs (space, lane, priority, due, id, grp)
            WHERE state = 'queued'""",
        "CREATE INDEX fastapi_cron_runs_state ON fastapi_cron_runs (space, state, id)",
        # Each job has its own pages here. Leaving running rows out keeps those writes from delaying a fire.
        "CREATE INDEX fastapi_cron_runs_job ON fastapi_cron_runs (space, job, state, id) WHERE state <> 'running'",
        f"CREATE INDEX fastapi_cron_runs_expiry ON fastapi_cron_runs (space, due) WHERE {EXPIRING}",
        """CREATE TABLE fastapi_cron_counts (
            space INTEGER, queue TEXT, state TEXT, total INTEGER NOT NULL, PRIMARY KEY (space, queue, state)
        ) WITHOUT ROWID""",
        _counter("inserted", "INSERT", "new", 1),
        _counter("deleted", "DELETE", "old", -1),
        _counter("entered", "UPDATE OF state", "new", 1),
        _counter("left", "UPDATE OF state", "old", -1),
        """CREATE TABLE fastapi_cron_records (
            space INTEGER NOT NULL, name TEXT NOT NULL, version TEXT NOT NULL, lane TEXT NOT NULL,
            due INTEGER NOT NULL, value TEXT NOT NULL)""",
        "CREATE UNIQUE INDEX fastapi_cron_records_name ON fastapi_cron_records (space, name)",
        "CREATE INDEX fastapi_cron_records_lane ON fastapi_cron_records (space, lane, due) WHERE lane <> ''",
    ],
]


def migrate(db: sqlite3.Connection, namespace: str) -> int:
    """Bring the schema up to date, inside the caller's transaction, and return the namespace's number."""
    db.execute("CREATE TABLE IF NOT EXISTS fastapi_cron_schema (version INTEGER PRIMARY KEY)")
    (version,) = db.execute("SELECT coalesce(max(version), 0) FROM fastapi_cron_schema").fetchone()
    check_schema_version(version, len(MIGRATIONS))
    for number, statements in enumerate(MIGRATIONS[version:], version + 1):
        for statement in statements:
            db.execute(statement)
        db.execute("INSERT INTO fastapi_cron_schema VALUES (?)", (number,))
    db.execute("INSERT OR IGNORE INTO fastapi_cron_spaces (name) VALUES (?)", (namespace,))
    return int(db.execute("SELECT space FROM fastapi_cron_spaces WHERE name = ?", (namespace,)).fetchone()[0])
