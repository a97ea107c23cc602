"""Opening a store's files, and recovering when they are deleted or replaced while they are open.

SQLite goes on writing to a deleted file without complaint. A connection therefore checks before each transaction that
the paths still lead to the files that it opened. If they do not, it opens the path again. The first connection to do
so takes the data along, which it can still read through its open descriptors.
"""

import os
import sqlite3
import stat
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from fastapi_cron._util.log import logger
from fastapi_cron.stores.damage import DamageLog
from fastapi_cron.stores.sqlite.schema import copy_unfinished_runs

T = TypeVar("T")

DEFAULT_FOLDER = ".fastapi_cron"
LOCK_TIMEOUT = 3.5
TIMESTAMP_RESOLUTION = 0.05
"""Seconds within which two changes may get the same modification time, if the file system keeps fractions."""
PRAGMAS = "journal_mode = WAL", "synchronous = FULL", "temp_store = MEMORY", "cache_size = -8000"
RETIRED = "fastapi_cron_retired"
"""An empty table, whose presence says that this file's data has already been taken to a newer file."""


class Files:
    """A connection to the store at `path`. `prepare` creates whatever is missing from its schema.

    SQLite before 3.51.3 can corrupt a database if one process checkpoints while another writes. A commit does its own
    checkpoint, so every write is made while holding a transaction on a second, empty database: the lock file.
    """

    def __init__(self, path: Path, prepare: Callable[[sqlite3.Connection], object], damage: DamageLog) -> None:
        self._path = path
        self._prepare = prepare
        self._damage = damage
        self._folder = str(path.parent)
        self._lock_path = f"{path}-lock"
        self._wal_paths = f"{path}-wal", f"{path}-shm"
        self._data_paths = str(path), *self._wal_paths
        self._opened = ExitStack()
        self._stats: dict[str, os.stat_result] = {}
        """The files that are open, by path. It is empty until the first use."""
        self._latest_stamp: tuple[int, int] | None = None
        self._trusted_stamp: tuple[int, int] | None = None
        self._trust_from = 0.0
        self._lock: sqlite3.Connection
        self._db: sqlite3.Connection

    def current(self) -> sqlite3.Connection:
        """The connection for reading, after opening the path again if that is needed."""
        if not self._intact():
            _retry_while_busy(self._open)
        return self._db

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """A write transaction on the file that is now at the path."""
        # The check comes after the lock is taken. If the file is deleted later, whoever restores it must wait for the
        # lock, and so copies this transaction too.
        while True:
            if self._stats:
                _retry_while_busy(lambda: self._lock.execute("BEGIN IMMEDIATE"))
                try:
                    if self._intact():
                        with _retry_while_busy(lambda: _begin(self._db)):
                            yield self._db
                        return
                finally:
                    self._lock.rollback()
            _retry_while_busy(self._open)

    def data_version(self) -> int:
        """A number that changes when another connection commits."""
        return int(self._db.execute("PRAGMA data_version").fetchone()[0])

    def restore_if_open(self) -> None:
        """Recover now, if needed, so that the data is not lost with this process."""
        if self._stats:
            with suppress(Exception):  # The next call meets the same error, and reports it.
                self.current()

    def close(self) -> None:
        """Close the files."""
        self.restore_if_open()
        self._opened.close()

    def _intact(self) -> bool:
        """Whether every path still leads to the file that is open."""
        # Checking all four files makes a call 20% slower. Deleting or replacing a file changes the folder's
        # modification time, so the files are checked only until that time is too old to be given to another change.
        try:
            folder = os.stat(self._folder)
        except (FileNotFoundError, NotADirectoryError):
            return False
        stamp = folder.st_ino, folder.st_mtime_ns
        if stamp == self._trusted_stamp:
            return True
        now = time.monotonic()
        if stamp != self._latest_stamp:
            self._latest_stamp = stamp
            self._trust_from = now + (TIMESTAMP_RESOLUTION if folder.st_mtime_ns % 10**9 else 2)
        intact = bool(self._stats) and all(map(self._unchanged, self._stats))
        self._trusted_stamp = stamp if intact and now > self._trust_from else None
        return intact

    def _unchanged(self, path: str) -> bool:
        try:
            return os.path.samestat(os.stat(path), self._stats[path])
        except (FileNotFoundError, NotADirectoryError):
            return False

    def _open(self) -> None:
        """Open the files at the path. The old connection is kept until that has succeeded."""
        _make_folder(self._path.parent)
        with ExitStack() as opened, ExitStack() as locks:
            lock = opened.enter_context(closing(sqlite3.connect(self._lock_path, timeout=0, isolation_level=None)))
            stats = {self._lock_path: os.stat(self._lock_path)}
            lock.execute("PRAGMA journal_mode = MEMORY").fetchall()
            locks.callback(_begin(lock).rollback)
            if self._stats and not self._unchanged(self._lock_path):
                locks.callback(_begin(self._lock).rollback)

            moving = bool(self._stats) and not all(map(self._unchanged, self._data_paths))
            has_data = moving and not self._db.execute(f"PRAGMA table_info({RETIRED})").fetchall()
            restoring = has_data and (_is_empty(self._path) or self._unchanged(str(self._path)))
            if restoring:
                self._write_copy()
            for path in self._wal_paths:
                # SQLite would apply the old file's log to the new file.
                if restoring or _is_empty(self._path) or (moving and self._unchanged(path)):
                    Path(path).unlink(missing_ok=True)
            if not restoring:
                self._create_or_join()

            db = opened.enter_context(_connect(self._path, *PRAGMAS))
            db.text_factory = bytes
            with _begin(db):
                self._prepare(db)
                db.execute(f"DROP TABLE IF EXISTS {RETIRED}")
            stats |= {path: os.stat(path) for path in self._data_paths}
            if has_data:
                self._retire(restoring)
            previous, self._opened = self._opened, opened.pop_all()
            self._lock = lock
            self._db = db
            self._stats = stats
        previous.close()

    def _create_or_join(self) -> None:
        # SQLite gives its other files the same mode. Opening and closing an existing file would drop our locks on it.
        with suppress(FileExistsError):
            self._path.touch(mode=0o600, exist_ok=False)
        if not all(map(os.path.exists, self._wal_paths)):
            # If another process is using the file, its log was deleted, and starting a second log would corrupt the
            # file. An exclusive read fails as busy until that process has restored the store.
            with _connect(self._path, "locking_mode = EXCLUSIVE", "schema_version"):
                pass

    def _write_copy(self) -> None:
        """Put a full copy of the open database at the path."""
        copy = Path(f"{self._path}-copy")
        copy.unlink(missing_ok=True)
        copy.touch(mode=0o600)
        copy.chmod(stat.S_IMODE(self._stats[str(self._path)].st_mode))
        with _connect(copy, "journal_mode = MEMORY") as target:
            self._db.backup(target)
        copy.replace(self._path)

    def _retire(self, restored: bool) -> None:
        if restored:
            logger.warning(
                "A file of the SQLite store %s was deleted while in use. The store has been restored, with all its "
                "data. To start afresh, stop every process before you delete it.",
                self._path,
            )
        else:
            copy_unfinished_runs(self._db, self._path)
            self._damage.report(
                f"The SQLite store {self._path} was replaced while in use. Unfinished runs were moved to the new file, "
                "but history and added schedules were not. Stop every process before you replace the file."
            )
        self._db.execute(f"CREATE TABLE {RETIRED} (unused)")


def _make_folder(folder: Path) -> None:
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if folder.name == DEFAULT_FOLDER and not (ignore := folder / ".gitignore").exists():
        ignore.write_text("*\n")


def _is_empty(path: Path) -> bool:
    return not path.exists() or path.stat().st_size == 0


@contextmanager
def _connect(path: Path, *pragmas: str) -> Iterator[sqlite3.Connection]:
    # With mode=rw, a file that has just been deleted again is an error rather than a new, empty store.
    with closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=0, isolation_level=None)) as db:
        for pragma in pragmas:
            db.execute(f"PRAGMA {pragma}").fetchall()
        yield db


def _begin(db: sqlite3.Connection) -> sqlite3.Connection:
    db.execute("BEGIN IMMEDIATE")
    return db


def _retry_while_busy(attempt: Callable[[], T]) -> T:
    # SQLite's own busy handler backs off to 100 ms, long enough for a busy writer to starve the others.
    deadline = time.monotonic() + LOCK_TIMEOUT
    while True:
        try:
            return attempt()
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.001)
