"""One SQLite connection on a thread of its own."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from fastapi_cron.stores.damage import DamageLog
from fastapi_cron.stores.sqlite.files import Files

T = TypeVar("T")

BUSY_WATCH_INTERVAL = 0.025
"""Seconds between checks for other connections' commits, during the `BUSY_PERIOD` after a write of our own."""
IDLE_WATCH_INTERVAL = 0.1
"""The same at other times. These checks are most of what an idle node costs."""
BUSY_PERIOD = 1
FILE_CHECK_INTERVAL = 1
"""Seconds after which a connection that gets no calls checks that its files are still there."""


class _Call(NamedTuple):
    function: Callable[[sqlite3.Connection], Any]
    writes: bool
    future: "asyncio.Future[Any]"


class Database:
    """Runs functions on the connection in the order given. Writes that wait together share a transaction.

    `prepare` creates whatever is missing from the schema, and returns whether anything was.
    """

    def __init__(self, path: Path, prepare: Callable[[sqlite3.Connection], bool], damage: DamageLog) -> None:
        self.on_change: Callable[[], None] | None = None
        """Called on the event loop soon after another connection commits."""
        self._path = path
        self._prepare = prepare
        self._damage = damage
        self._files = Files(path, prepare, damage)
        self._loop = asyncio.get_running_loop()
        self._calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self._closed = self._loop.create_future()
        self._data_version = 0
        self._next_watch = 0.0
        self._busy_until = 0.0
        threading.Thread(target=self._serve, name="fastapi_cron sqlite", daemon=True).start()

    def call(self, function: Callable[[sqlite3.Connection], T], *, writes: bool = False) -> "asyncio.Future[T]":
        """Queue `function`. If it `writes`, its future ends once the commit is on disk."""
        future = self._loop.create_future()
        self._calls.put(_Call(function, writes, future))
        return future

    async def close(self) -> None:
        """Finish the queued calls, then close the file."""
        self.on_change = None
        self._calls.put(None)
        await self._closed

    def _serve(self) -> None:
        with closing(self._files):
            serving = True
            while serving:
                waiting = self._wait()
                serving = None not in waiting
                calls = [call for call in waiting if call and not call.future.done()]
                if calls:
                    self._answer(calls)
                elif not self.on_change:  # A listening node's polls check the files.
                    self._files.restore_if_open()
                self._watch_for_commits()
        self._call_on_loop(_resolve, [self._closed], [None])

    def _wait(self) -> list[_Call | None]:
        interval = BUSY_WATCH_INTERVAL if time.monotonic() < self._busy_until else IDLE_WATCH_INTERVAL
        try:
            first = self._calls.get(timeout=interval if self.on_change else FILE_CHECK_INTERVAL)
        except queue.Empty:
            return []
        return [first, *(self._calls.get() for _ in range(self._calls.qsize()))]

    def _answer(self, calls: list[_Call]) -> None:
        results: list[Any]
        try:
            try:
                results = self._run(calls)
            except sqlite3.Error as error:
                if not self._repair_schema(error):
                    raise
                results = self._run(calls)
        except Exception as error:
            results = [error] * len(calls)
        self._call_on_loop(_resolve, [call.future for call in calls], results)

    def _run(self, calls: list[_Call]) -> list[Any]:
        if not any(call.writes for call in calls):
            db = self._files.current()
            return [call.function(db) for call in calls]
        with self._files.transaction() as db:
            self._busy_until = time.monotonic() + BUSY_PERIOD
            return [None if call.future.done() else call.function(db) for call in calls]

    def _repair_schema(self, error: sqlite3.Error) -> bool:
        """If `error` may come from a missing table or namespace, create it. Returns whether to try again."""
        code = getattr(error, "sqlite_errorcode", None)  # Errors that Python raises itself have none.
        if code not in (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT_NOTNULL):
            return False
        with self._files.transaction() as db:
            if self._prepare(db):
                self._damage.report(
                    f"The SQLite store {self._path} lost data, because its tables were dropped while in use. They have "
                    "been created again. Keep migrations and clean-up scripts away from the fastapi_cron_* tables."
                )
        return True

    def _watch_for_commits(self) -> None:
        on_change = self.on_change
        if on_change and time.monotonic() >= self._next_watch:
            self._next_watch = time.monotonic() + BUSY_WATCH_INTERVAL
            with suppress(sqlite3.Error):  # The next poll meets the same error, and reports it.
                version = self._files.data_version()
                if version != self._data_version:
                    self._data_version = version
                    self._call_on_loop(on_change)

    def _call_on_loop(self, callback: Callable[..., None], *args: object) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(callback, *args)


def _resolve(futures: "list[asyncio.Future[Any]]", results: list[Any]) -> None:
    for future, result in zip(futures, results, strict=True):
        if future.done():
            continue
        if isinstance(result, Exception):
            future.set_exception(result)
        else:
            future.set_result(result)
