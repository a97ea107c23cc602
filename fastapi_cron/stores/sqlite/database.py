"""One SQLite connection on a thread of its own."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

T = TypeVar("T")

LOCK_PATIENCE = 3.5
WATCH_BUSY, WATCH_IDLE = 0.025, 0.1
"""Seconds between looks for others' commits. Looking is most of what an idle node costs."""
BUSY_AFTER_WRITE = 1


class _Call(NamedTuple):
    function: Callable[[sqlite3.Connection], Any]
    writes: bool
    future: "asyncio.Future[Any]"


class Database:
    """Runs functions on the connection in the order given. Writes that wait together share a transaction."""

    def __init__(self, path: Path) -> None:
        self.on_change: Callable[[], None] | None = None
        """Called on the loop soon after another connection commits."""
        self._path = path
        self._loop = asyncio.get_running_loop()
        self._calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self._closed = self._loop.create_future()
        self._version, self._next_look, self._busy_until = 0, 0.0, 0.0
        threading.Thread(target=self._serve, name="fastapi_cron sqlite", daemon=True).start()

    def call(self, function: Callable[[sqlite3.Connection], T], *, writes: bool = False) -> "asyncio.Future[T]":
        """Queue `function`. If it `writes`, its future ends once the commit is on disk."""
        future = self._loop.create_future()
        self._calls.put(_Call(function, writes, future))
        return future

    async def close(self) -> None:
        """Finish what is queued, then close the file."""
        self.on_change = None
        self._calls.put(None)
        await self._closed

    def _serve(self) -> None:
        with ExitStack() as self._files:
            self._db: sqlite3.Connection | None = None
            serving = True
            while serving:
                waiting = self._wait()
                serving = None not in waiting
                calls = [call for call in waiting if call and not call.future.done()]
                if calls:
                    self._answer(calls)
                self._look_for_change()
        self._tell(_settle, [self._closed], [None])

    def _wait(self) -> list[_Call | None]:
        interval = WATCH_BUSY if time.monotonic() < self._busy_until else WATCH_IDLE
        try:
            first = self._calls.get(timeout=interval if self.on_change else None)
        except queue.Empty:
            return []
        return [first, *(self._calls.get() for _ in range(self._calls.qsize()))]

    def _answer(self, calls: list[_Call]) -> None:
        results: list[Any]
        try:
            db = self._db or self._open()
            if any(call.writes for call in calls):
                results = self._transact(db, calls)
                self._busy_until = time.monotonic() + BUSY_AFTER_WRITE
            else:
                results = [call.function(db) for call in calls]
        except Exception as error:
            results = [error] * len(calls)
        self._tell(_settle, [call.future for call in calls], results)

    def _transact(self, db: sqlite3.Connection, calls: list[_Call]) -> list[Any]:
        _patiently(self._lock, "BEGIN IMMEDIATE")
        try:
            _patiently(db, "BEGIN IMMEDIATE")
            with db:
                return [None if call.future.done() else call.function(db) for call in calls]
        finally:
            self._lock.rollback()

    def _open(self) -> sqlite3.Connection:
        # SQLite before 3.51.3 can corrupt a WAL file if one process checkpoints while another writes. A commit
        # does its own checkpoint, so every transaction is made inside one on this second, empty file.
        self._lock = self._connect(f"{self._path}-lock", "journal_mode = MEMORY")
        pragmas = "journal_mode = WAL", "synchronous = FULL", "temp_store = MEMORY", "cache_size = -8000"
        self._db = self._connect(self._path, *pragmas)
        self._db.text_factory = bytes
        return self._db

    def _connect(self, path: Path | str, *pragmas: str) -> sqlite3.Connection:
        db = self._files.enter_context(closing(sqlite3.connect(path, timeout=0, isolation_level=None)))
        for pragma in pragmas:
            _patiently(db, f"PRAGMA {pragma}")
        return db

    def _look_for_change(self) -> None:
        on_change = self.on_change
        if on_change and self._db and time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + WATCH_BUSY
            with suppress(sqlite3.Error):  # The next poll meets the same error, and reports it.
                (version,) = self._db.execute("PRAGMA data_version").fetchone()
                if version != self._version:
                    self._version = version
                    self._tell(on_change)

    def _tell(self, callback: Callable[..., None], *args: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *args)


def _patiently(db: sqlite3.Connection, statement: str) -> None:
    # SQLite's own busy handler backs off to 100 ms, long enough for a busy writer to starve the others.
    deadline = time.monotonic() + LOCK_PATIENCE
    while True:
        try:
            db.execute(statement).fetchall()
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
        time.sleep(0.001)


def _settle(futures: "list[asyncio.Future[Any]]", results: list[Any]) -> None:
    for future, result in zip(futures, results, strict=True):
        if future.done():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
