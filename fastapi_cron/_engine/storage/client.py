"""The engine's access to its store. Every call has a time limit, takes any number of items, and has one error."""

import asyncio
import inspect
import sys
from collections.abc import Awaitable, Callable, Container, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from fastapi_cron._engine.storage.availability import Availability
from fastapi_cron._engine.storage.batching import Batcher, batches
from fastapi_cron._util.clock import DAY, Clock
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.text import describe_error
from fastapi_cron.errors import ConfigurationError, NotRunningError, StoreError
from fastapi_cron.stores.base import (
    BRIEF,
    MAX_BATCH,
    MAX_BATCH_TEXT,
    STATES,
    Change,
    Connection,
    Query,
    Record,
    Row,
    Store,
    Verdict,
)

P = ParamSpec("P")
R = TypeVar("R")

TIMEOUT = 4.0
"""Seconds for one operation. A caller may wait behind one other operation, and must be answered within ten."""
CONNECT_TIMEOUT = 30.0
"""Connecting may include a migration."""
LAST_CHANCE = 0.5
"""Further seconds for reading an answer that arrived while the loop was blocked."""
FIRST_PAGE = 100
"""How many rows are read before their size is known."""


def _single(
    operation: Callable[Concatenate[Connection, P], Awaitable[R]], *, writes: bool = False
) -> "Callable[Concatenate[StoreClient, P], Awaitable[R]]":
    """The client's form of an operation that is sent as it is."""

    def call(self: "StoreClient", /, *args: P.args, **kwargs: P.kwargs) -> Awaitable[R]:
        return self._call(getattr(self._connection, operation.__name__)(*args, **kwargs), writes=writes)

    call.__doc__ = operation.__doc__
    return call


def _batched(
    operation: Callable[Concatenate[Connection, P], Awaitable[R]],
    size_of: Callable[[Any], int] | None = None,
    *,
    written: Callable[[Any, R], list[Row]] | None = None,
) -> "Callable[Concatenate[StoreClient, P], Awaitable[R]]":
    """The client's form of an operation on a list of items. For a write, `written` picks the rows that were stored."""

    async def call(self: "StoreClient", items: Sequence[Any], /, *args: Any) -> list[Any]:
        results: list[Any] = []
        for batch in batches(items, size_of):
            answer = await self._call(getattr(self._connection, operation.__name__)(batch, *args), writes=bool(written))
            results += answer
            if written and (rows := written(batch, answer)):
                self.on_written(rows)
        return results

    call.__doc__ = operation.__doc__
    return cast("Callable[Concatenate[StoreClient, P], Awaitable[R]]", call)


def _row_size(row: Row) -> int:
    return len(row.args) + len(row.body)


def _change_size(change: Change) -> int:
    return len(change.record.value) + (_row_size(change.row) if change.row else 0)


def _inserted(rows: Sequence[Row], holders: list[str]) -> list[Row]:
    return [row for row, holder in zip(rows, holders, strict=True) if holder == row.id]


def _updated(writes: Sequence[tuple[str, Row]], done: list[bool]) -> list[Row]:
    return [row for _, row in compress(writes, done)]


def _swapped(changes: Sequence[Change], verdicts: list[Verdict]) -> list[Row]:
    return [each.row for each, verdict in zip(changes, verdicts, strict=True) if each.row and verdict == "applied"]


async def _read_pages(
    read: Callable[[R | None, int], Awaitable[list[R]]], size_of: Callable[[R], int], limit: int
) -> list[R]:
    """Call `read` with the last item so far and a page's size. Large items make the pages shorter."""
    items: list[R] = []
    page_size = FIRST_PAGE
    while (size := min(limit - len(items), page_size)) > 0:
        page = await read(items[-1] if items else None, size)
        items += page
        if len(page) < size:
            break
        page_size = min(MAX_BATCH, MAX_BATCH_TEXT * size // (sum(map(size_of, page)) + 1) + 1)
    return items


def _lookups(read: Callable[[Sequence[str]], Awaitable[dict[str, R]]], clock: Clock) -> Batcher[str, R | None]:
    """A batcher that answers each key with what `read` has found for it, or with `None`."""

    async def send(keys: Sequence[str]) -> list[R | None]:
        return list(map((await read(list(set(keys)))).get, keys))

    return Batcher(send, clock)


class StoreClient:
    """Has the operations of `Connection`, and a few built on them. Any failure is raised as `StoreError`."""

    now = _single(Connection.now)
    heads = _single(Connection.heads)
    peek = _single(Connection.peek)
    claim = _single(Connection.claim, writes=True)
    find = _single(Connection.find)
    delete = _single(Connection.delete, writes=True)
    count = _single(Connection.count)
    scan = _single(Connection.scan)
    scan_names = _single(Connection.scan_names)
    due = _single(Connection.due)
    listen = _single(Connection.listen)
    notify = _single(Connection.notify)
    fetch = _batched(Connection.fetch)
    read = _batched(Connection.read)
    insert = _batched(Connection.insert, _row_size, written=_inserted)
    update = _batched(Connection.update, lambda write: len(write[1].body), written=_updated)
    renew = _batched(Connection.renew, written=lambda *_: [])
    swap = _batched(Connection.swap, _change_size, written=_swapped)

    _connection: Connection

    def __init__(self, store: Store, clock: Clock, availability: Availability) -> None:
        self.on_written = Hook[Sequence[Row]]()
        """Called with the rows that this client has stored, since a store need not wake their own writer."""
        self.closed = False
        self._store = store
        self._availability = availability
        self._loop = asyncio.get_running_loop()
        self._inserts = Batcher(self.insert, clock)
        self._fetches = _lookups(self.rows_by_id, clock)
        self._brief_fetches = _lookups(partial(self.rows_by_id, brief=True), clock)
        self._body_fetches = _lookups(self.bodies_by_id, clock)
        self._reads = _lookups(self.records_by_name, clock)
        self._running = _lookups(self._running_by_job, clock)
        self._swaps = Batcher(self.swap_each, clock)

    def __str__(self) -> str:
        return str(self._store)

    async def open(self, namespace: str, *, create: bool) -> None:
        """Connect to the store."""
        self._connection = await self._call(self._store.connect(namespace, create=create), seconds=CONNECT_TIMEOUT)
        try:
            inspect.signature(self._connection.fetch).bind([], True)
        except TypeError:
            await self._connection.close()
            raise ConfigurationError(
                "its connection has the interface of fastapi_cron 0.1.0. Upgrade it as the manual's page on writing a "
                "store describes."
            ) from None

    async def migrate(self) -> None:
        """Wait for the store to finish upgrading, however long that takes."""
        await self._call(self._store.migrate(), seconds=DAY / 1000)

    async def close(self) -> None:
        """Send the inserts that were accepted, and disconnect."""
        await self._inserts.close()
        try:
            await self._call(self._connection.close())
        finally:
            self.closed = True

    def check(self) -> None:
        """Refuse a call that could only hang."""
        if self.closed:
            raise NotRunningError("This scheduler has stopped. Use the registry only while its module is running.")
        if asyncio.get_running_loop() is not self._loop:
            raise NotRunningError("The registry belongs to another event loop. From a thread, use registry.sync.")

    async def insert_within(self, session: object, rows: Sequence[Row]) -> list[str]:
        """Insert rows in the user's transaction. A failure there does not mean that the store is down."""
        holders: list[str] = []
        for batch in batches(rows, _row_size):
            holders += await self._call(self._connection.insert_within(session, batch), own=False)
        return holders

    async def rows_by_id(self, ids: Sequence[str], *, brief: bool = False) -> dict[str, Row]:
        """The rows that exist among these."""
        return {row.id: row for row in await self.fetch(ids, brief)}

    async def records_by_name(self, names: Sequence[str]) -> dict[str, Record]:
        """The records that exist among these."""
        return {record.name: record for record in await self.read(names)}

    async def find_all(self, query: Query, limit: int) -> list[Row]:
        """Up to `limit` matching rows, newest first, read a page at a time."""

        def read(last: Row | None, size: int) -> Awaitable[list[Row]]:
            return self.find(replace(query, before=last.id if last else query.before, limit=size))

        return await _read_pages(read, _row_size, limit)

    async def scan_all(self, prefix: str) -> list[Record]:
        """Every record whose name starts with `prefix`, read a page at a time."""

        def read(last: Record | None, size: int) -> Awaitable[list[Record]]:
            return self.scan(prefix, last.name if last else "", size)

        return await _read_pages(read, lambda record: len(record.value), sys.maxsize)

    async def bodies_by_id(self, ids: Sequence[str], states: Container[str] = STATES) -> dict[str, Row]:
        """The rows that exist among these, perhaps without arguments. Those in `states` have their whole bodies."""
        rows = await self.rows_by_id(ids, brief=True)
        cut = [row.id for row in rows.values() if len(row.body) >= BRIEF and row.state in states]
        for run_id in cut:
            del rows[run_id]
        return rows | await self.rows_by_id(cut)

    async def delete_records(self, records: Sequence[Record]) -> None:
        """Delete these records, except any that have changed since they were read."""
        await self.swap([Change(record.version, Record(record.name, "")) for record in records])

    async def swap_each(self, changes: Sequence[Change]) -> list[Verdict]:
        """Like `swap`, but several changes may name one record. The first is sent, and the others are `stale`."""
        first = {change.record.name: change for change in reversed(changes)}
        verdicts = dict(zip(first, await self.swap(list(first.values())), strict=True))
        return [verdicts[each.record.name] if first[each.record.name] is each else "stale" for each in changes]

    def insert_one(self, row: Row) -> Awaitable[str]:
        """Insert one row. Like the next five calls, it shares a round trip with others made at the same time."""
        return self._inserts.submit(row)

    def fetch_one(self, run_id: str, *, brief: bool = False) -> Awaitable[Row | None]:
        """One row, if it exists."""
        return (self._brief_fetches if brief else self._fetches).submit(run_id)

    def fetch_body(self, run_id: str) -> Awaitable[Row | None]:
        """One row as `bodies_by_id` reads it, if it exists."""
        return self._body_fetches.submit(run_id)

    def one_running(self, job: str) -> Awaitable[Row | None]:
        """The brief form of one of a job's running rows, if it has any."""
        return self._running.submit(job)

    def read_one(self, name: str) -> Awaitable[Record | None]:
        """One record, if it exists."""
        return self._reads.submit(name)

    def swap_one(self, change: Change) -> Awaitable[Verdict]:
        """Make one change."""
        return self._swaps.submit(change)

    async def _running_by_job(self, jobs: Sequence[str]) -> dict[str, Row]:
        """Few rows are running as a rule, so one read of them all answers for many jobs."""
        found: dict[str, Row] = {}
        if len(jobs) > 1:
            rows = await self.find_all(Query(["running"], brief=True), MAX_BATCH)
            found = {row.job: row for row in rows}
            if len(rows) < MAX_BATCH:
                return found
        for job in set(jobs).difference(found):
            found |= {row.job: row for row in await self.find(Query(["running"], job, brief=True, limit=1))}
        return found

    async def _call(
        self, operation: Awaitable[R], *, writes: bool = False, seconds: float = TIMEOUT, own: bool = True
    ) -> R:
        """The operation's result, or `StoreError`. Only a failure of the store's `own` connection is an outage."""
        loop = self._loop
        try:
            async with asyncio.timeout(None) as limit:
                timer = loop.call_later(seconds, lambda: limit.reschedule(loop.time() + LAST_CHANCE))
                try:
                    result = await operation
                finally:
                    timer.cancel()
        except ConfigurationError:
            raise
        except Exception as cause:
            problem = f"no answer in {seconds:g} s" if limit.expired() else describe_error(cause)
            error = StoreError(f"The store {self._store} failed: {problem}")
            if own:
                self._availability.record_failure(error)
            raise error from cause
        if writes:
            self._availability.record_write()
        return result
