"""The tables, and how they are created, upgraded and repaired."""

import sqlite3
from collections.abc import Callable
from operator import methodcaller
from pathlib import Path

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import COLUMNS, check_schema_version, journal_prefix
from fastapi_cron.stores.common import FORMAT_ROWS, READ_FORMAT, SQL_FORMAT

RUNS = "fastapi_cron_runs"
RECORDS = "fastapi_cron_records"
LABELS = "fastapi_cron_labels"
ROW_COLUMNS = tuple("grp" if field == "group" else field for field in COLUMNS)
ENDED = "state <> 'queued' AND state <> 'running'"
EXPIRING = f"{ENDED} AND due < {NEVER}"
LASTING = f"{ENDED} AND due >= {NEVER}"


def _in_journal(run_id: str) -> str:
    """SQL for whether a record's `name` is in the journal of the run whose id is the SQL `run_id`."""
    prefix = "'" + journal_prefix(f"' || {run_id} || '") + "'"
    return f"name >= {prefix} AND name < {prefix} || CAST(x'ff' AS TEXT)"


def _counter(name: str, event: str, row: str, step: int) -> str:
    """A trigger that keeps the counts of rows. Running rows are few, so they are counted on demand instead."""
    return f"""CREATE TRIGGER IF NOT EXISTS fastapi_cron_{name} AFTER {event} ON fastapi_cron_runs
        WHEN {row}.state <> 'running'
        BEGIN INSERT INTO fastapi_cron_counts VALUES ({row}.space, {row}.queue, {row}.state, {step})
            ON CONFLICT (space, queue, state) DO UPDATE SET total = total + {step}; END"""


VERSION_1 = [
    "CREATE TABLE IF NOT EXISTS fastapi_cron_spaces (space INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE)",
    """CREATE TABLE IF NOT EXISTS fastapi_cron_runs (
        space INTEGER NOT NULL, id TEXT NOT NULL, job TEXT NOT NULL, queue TEXT NOT NULL,
        priority INTEGER NOT NULL, grp TEXT NOT NULL, lane TEXT NOT NULL, state TEXT NOT NULL,
        due INTEGER NOT NULL, since INTEGER NOT NULL, token TEXT NOT NULL, key TEXT NOT NULL,
        body TEXT NOT NULL, args TEXT NOT NULL)""",
    "CREATE UNIQUE INDEX IF NOT EXISTS fastapi_cron_runs_id ON fastapi_cron_runs (space, id)",
    "CREATE UNIQUE INDEX IF NOT EXISTS fastapi_cron_runs_key ON fastapi_cron_runs (space, key) WHERE key <> ''",
    """CREATE INDEX IF NOT EXISTS fastapi_cron_runs_lane ON fastapi_cron_runs (space, lane, priority, due, id, grp)
        WHERE state = 'queued'""",
    "CREATE INDEX IF NOT EXISTS fastapi_cron_runs_state ON fastapi_cron_runs (space, state, id)",
    # Each job has its own pages in this index. Running rows are left out, so that a fire need not write those pages.
    """CREATE INDEX IF NOT EXISTS fastapi_cron_runs_job ON fastapi_cron_runs (space, job, state, id)
        WHERE state <> 'running'""",
    f"CREATE INDEX IF NOT EXISTS fastapi_cron_runs_expiry ON fastapi_cron_runs (space, due) WHERE {EXPIRING}",
    """CREATE TABLE IF NOT EXISTS fastapi_cron_counts (
        space INTEGER, queue TEXT, state TEXT, total INTEGER NOT NULL, PRIMARY KEY (space, queue, state)
    ) WITHOUT ROWID""",
    _counter("inserted", "INSERT", "new", 1),
    _counter("deleted", "DELETE", "old", -1),
    _counter("entered", "UPDATE OF state", "new", 1),
    _counter("left", "UPDATE OF state", "old", -1),
    """CREATE TABLE IF NOT EXISTS fastapi_cron_records (
        space INTEGER NOT NULL, name TEXT NOT NULL, version TEXT NOT NULL, lane TEXT NOT NULL,
        due INTEGER NOT NULL, value TEXT NOT NULL)""",
    "CREATE UNIQUE INDEX IF NOT EXISTS fastapi_cron_records_name ON fastapi_cron_records (space, name)",
    "CREATE INDEX IF NOT EXISTS fastapi_cron_records_lane ON fastapi_cron_records (space, lane, due) WHERE lane <> ''",
]
# SQLite maintains all of these additions for the statements of version 1's nodes too.
VERSION_2 = [
    """CREATE TABLE IF NOT EXISTS fastapi_cron_labels (
        space INTEGER NOT NULL, label TEXT NOT NULL, id TEXT NOT NULL, PRIMARY KEY (space, label, id)
    ) WITHOUT ROWID""",
    "CREATE INDEX IF NOT EXISTS fastapi_cron_labels_id ON fastapi_cron_labels (space, id)",
    f"""CREATE TRIGGER IF NOT EXISTS fastapi_cron_cascade AFTER DELETE ON fastapi_cron_runs BEGIN
        DELETE FROM fastapi_cron_labels WHERE space = old.space AND id = old.id;
        DELETE FROM fastapi_cron_records WHERE space = old.space AND {_in_journal("old.id")}; END""",
    """CREATE INDEX IF NOT EXISTS fastapi_cron_runs_queue ON fastapi_cron_runs (space, queue, state, id)
        WHERE state <> 'running'""",
    f"CREATE INDEX IF NOT EXISTS fastapi_cron_runs_since ON fastapi_cron_runs (space, state, since) WHERE {ENDED}",
    f"CREATE INDEX IF NOT EXISTS fastapi_cron_runs_lasting ON fastapi_cron_runs (space, due) WHERE {LASTING}",
]


class Namespace:
    """A namespace's entry in `fastapi_cron_spaces`, whose number is in each of its rows and records."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._number: int | None = None
        self._upgrades_at_once = False
        quoted = name.replace("'", "''")
        self.number_sql = f"(SELECT space FROM fastapi_cron_spaces WHERE name = '{quoted}')"
        """Each statement looks the number up, because it changes if the file or its tables are replaced."""

    def upgrade_steps(self) -> list[Callable[[sqlite3.Connection], object]]:
        """The steps that finish the first `prepare`. Each is meant for a transaction of its own."""
        self._upgrades_at_once = True
        if self._number is not None:
            return []
        return [*(methodcaller("execute", statement) for statement in VERSION_2), self.prepare]

    def prepare(self, db: sqlite3.Connection) -> bool:
        """Create whatever is missing, inside the caller's transaction. Returns whether anything was.

        The first opening leaves a version 1 file to `upgrade_steps`, so that other nodes can write between the steps.
        """
        if not self._upgrades_at_once and _version(db) == 1:
            return False
        created = _create_schema(db)
        # The earlier number is tried first, as rows that have it may have survived.
        entries = [(self._number, self._name), (None, self._name)]
        added = db.executemany("INSERT OR IGNORE INTO fastapi_cron_spaces VALUES (?, ?)", entries).rowcount
        (self._number,) = db.execute(f"SELECT {self.number_sql}").fetchone()
        return created or added > 0


def copy_unfinished_runs(db: sqlite3.Connection, target: Path) -> None:
    """Copy every namespace's queued and running rows, with their labels and journals, into the store at `target`."""
    with db:
        db.execute("BEGIN")
        _create_schema(db)
    columns = ", ".join(ROW_COLUMNS)
    db.execute("ATTACH ? AS target", [str(target)])
    try:
        db.execute("INSERT OR IGNORE INTO target.fastapi_cron_spaces (name) SELECT name FROM main.fastapi_cron_spaces")
        runs = f"""(SELECT there.space AS new_space, run.* FROM main.{RUNS} AS run
            JOIN main.fastapi_cron_spaces USING (space) JOIN target.fastapi_cron_spaces AS there USING (name)
            WHERE state IN ('queued', 'running')) AS run"""
        db.execute(f"INSERT OR IGNORE INTO target.{RUNS} (space, {columns}) SELECT new_space, {columns} FROM {runs}")
        copied = f"{runs} CROSS JOIN target.{RUNS} AS copy ON copy.space = new_space AND copy.id = run.id"
        db.execute(f"""INSERT OR IGNORE INTO target.{LABELS} SELECT new_space, label, run.id
            FROM {copied} CROSS JOIN main.{LABELS} AS old ON old.space = run.space AND old.id = run.id""")
        db.execute(f"""INSERT OR IGNORE INTO target.{RECORDS} SELECT new_space, name, version, old.lane, old.due, value
            FROM {copied} CROSS JOIN main.{RECORDS} AS old ON old.space = run.space AND {_in_journal("run.id")}""")
    finally:
        db.execute("DETACH target")


def _version(db: sqlite3.Connection) -> int:
    db.execute("CREATE TABLE IF NOT EXISTS fastapi_cron_schema (version INTEGER PRIMARY KEY)")
    (version,) = db.execute(READ_FORMAT).fetchone()
    return int(version)


def _create_schema(db: sqlite3.Connection) -> bool:
    check_schema_version(_version(db), SQL_FORMAT)
    db.execute(f"INSERT OR IGNORE INTO fastapi_cron_schema VALUES {FORMAT_ROWS}")
    before = db.execute("PRAGMA schema_version").fetchone()
    for statement in VERSION_1 + VERSION_2:
        db.execute(statement)
    if db.execute("PRAGMA schema_version").fetchone() == before:
        return False
    db.execute("DELETE FROM fastapi_cron_counts")
    db.execute("""INSERT INTO fastapi_cron_counts SELECT space, queue, state, count(*) FROM fastapi_cron_runs
        WHERE state <> 'running' GROUP BY space, queue, state""")
    # Dropping the table of runs fires no trigger, so the labels and journals of its rows are left behind.
    missing = f"NOT EXISTS (SELECT 1 FROM {RUNS} AS run WHERE run.space = entry.space AND run.id = {{}})"
    db.execute(f"DELETE FROM {LABELS} AS entry WHERE {missing.format('entry.id')}")
    pattern = journal_prefix("*") + "*"
    owner = f"substr(name, {pattern.index('*') + 1}, 32)"
    db.execute(f"DELETE FROM {RECORDS} AS entry WHERE name GLOB ? AND {missing.format(owner)}", [pattern])
    return True
