"""The engine's way to the store: bounded in time, in batches, and with one kind of error."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Generic, TypeVar

from fastapi_cron._util.clock import Clock
from fastapi_cron._util.text import describe_error
from fastapi_cron.errors import ConfigurationError, NotRunningError, StoreError
from fastapi_cron.stores.base import (
    MAX_BATCH,
    MAX_BATCH_TEXT,
    Change,
    Connection,
    Query,
    Record,
    Row,
    State,
    Store,
    Verdict,
    Wake,
    queued_heads,
)

T = TypeVar("T")
R = TypeVar("R")

PATIENCE = 4.0
"""Seconds for one operation. A call may wait behind one other, and must end within ten."""
LAST_CHANCE = 0.5
FIRST_PAGE = 100
"""Rows that are read before their size is known."""


class Link:
    """Calls a store's connection. `observe` hears of each failure, and hears `None` after each successful write."""

    _connection: Connection
    on_queued: Callable[[Mapping[str, int]], None] | None = None
    """Hears of the rows that this link has queued, by lane, as the store need not wake their own writer."""

    def __init__(self, store: Store, clock: Clock, observe: Callable[[StoreError | None], None]) -> None:
        self._store, self._observe = store, observe
        self._loop = asyncio.get_running_loop()
        self._inserts = Batcher(self.insert_many, clock)
        self._fetches = Batcher(self._fetch_each, clock)
        self._reads = Batcher(self._read_each, clock)
        self._swaps = Batcher(self._swap_each, clock)
        self.closed = False

    async def open(self, namespace: str, *, create: bool) -> None:
        """Connect, allowing time for a migration."""
        self._connection = await self._call(self._store.connect(namespace, create=create), patience=30)

    async def close(self) -> None:
        """Send the inserts that were accepted, and disconnect."""
        await self._inserts.idle()
        try:
            await self._call(self._connection.close())
        finally:
            self.closed = True

    async def divert(self, store: Store, namespace: str) -> None:
        """Disconnect, and go on against another store. To the first, this is as if the process had died."""
        await self._connection.close()
        self._connection = await store.connect(namespace)

    def check(self) -> None:
        """Refuse a call that could only hang."""
        if self.closed:
            raise NotRunningError("This scheduler has stopped. Use the registry only while its module is running.")
        if asyncio.get_running_loop() is not self._loop:
            raise NotRunningError("The registry belongs to another event loop. From a thread, use registry.sync.")

    async def insert_many(self, rows: Sequence[Row]) -> list[str]:
        """See `Connection.insert`."""
        holders = await self._in_batches(self._connection.insert, rows, _weigh_row, writes=True)
        self._tell(rows)
        return holders

    async def insert_within(self, session: object, rows: Sequence[Row]) -> list[str]:
        """See `Connection.insert_within`."""
        holders: list[str] = []
        for batch in _batches(rows, _weigh_row):
            holders += await self._call(self._connection.insert_within(session, batch), own=False)
        return holders

    async def update_many(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        """See `Connection.update`."""
        done = await self._in_batches(self._connection.update, rows, lambda each: len(each[1].body), writes=True)
        self._tell([row for _, row in rows])
        return done

    async def renew_many(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        """See `Connection.renew`."""
        return await self._in_batches(lambda batch: self._connection.renew(batch, until), claims, writes=True)

    async def swap_many(self, changes: Sequence[Change]) -> list[Verdict]:
        """See `Connection.swap`."""
        verdicts = await self._in_batches(self._connection.swap, changes, _weigh_change, writes=True)
        self._tell([change.row for change in changes if change.row])
        return verdicts

    async def fetch_many(self, ids: Sequence[str]) -> dict[str, Row]:
        """The rows that exist, by id."""
        return {row.id: row for row in await self._in_batches(self._connection.fetch, ids)}

    async def find(self, query: Query, limit: int) -> list[Row]:
        """Up to `limit` matching rows, newest first, read a page at a time."""
        rows: list[Row] = []
        most = FIRST_PAGE
        while (size := min(limit - len(rows), most)) > 0:
            page = await self._call(
                self._connection.find(replace(query, before=rows[-1].id if rows else query.before, limit=size))
            )
            rows += page
            if len(page) < size:
                break
            most = min(MAX_BATCH, MAX_BATCH_TEXT * size // (sum(map(_weigh_row, page)) + 1) + 1)
        return rows

    async def read_many(self, names: Sequence[str]) -> dict[str, Record]:
        """The records that exist, by name."""
        return {record.name: record for record in await self._in_batches(self._connection.read, names)}

    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        """See `Connection.scan`. The records are read a page at a time."""
        records: list[Record] = []
        while (size := min(limit - len(records), MAX_BATCH)) > 0:
            page = await self._call(self._connection.scan(prefix, records[-1].name if records else after, size))
            records += page
            if len(page) < size:
                break
        return records

    def now(self) -> Awaitable[int]:
        """See `Connection.now`."""
        return self._call(self._connection.now())

    def heads(self) -> Awaitable[dict[str, int]]:
        """See `Connection.heads`."""
        return self._call(self._connection.heads())

    def count(self) -> Awaitable[dict[tuple[str, State], int]]:
        """See `Connection.count`."""
        return self._call(self._connection.count())

    def peek(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str] = ()) -> Awaitable[list[Row]]:
        """See `Connection.peek`."""
        return self._call(self._connection.peek(lanes, now, limit, skip))

    def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> Awaitable[list[Row]]:
        """See `Connection.claim`."""
        return self._call(self._connection.claim(lanes, now, limit, token, until), writes=True)

    def expired(self, now: int) -> Awaitable[list[Row]]:
        """Up to a batch of the running rows whose lease has run out."""
        return self._call(self._connection.find(Query(["running"], due_by=now)))

    def due(self, lane: str, now: int, limit: int) -> Awaitable[list[Record]]:
        """See `Connection.due`."""
        return self._call(self._connection.due(lane, now, limit))

    def delete(self, queries: Sequence[Query]) -> Awaitable[list[int]]:
        """See `Connection.delete`."""
        return self._call(self._connection.delete(queries), writes=True)

    def listen(self, wake: Wake) -> Awaitable[None]:
        """See `Connection.listen`."""
        return self._call(self._connection.listen(wake))

    def notify(self) -> Awaitable[None]:
        """See `Connection.notify`."""
        return self._call(self._connection.notify())

    def insert(self, row: Row) -> Awaitable[str]:
        """Insert one row. Like the next three calls, it shares a trip with others made at the same time."""
        return self._inserts.submit(row)

    def fetch(self, run_id: str) -> Awaitable[Row | None]:
        """One row, if it exists."""
        return self._fetches.submit(run_id)

    def read(self, name: str) -> Awaitable[Record | None]:
        """One record, if it exists."""
        return self._reads.submit(name)

    def swap(self, change: Change) -> Awaitable[Verdict]:
        """Make one change."""
        return self._swaps.submit(change)

    async def _call(
        self, operation: Awaitable[T], *, writes: bool = False, patience: float = PATIENCE, own: bool = True
    ) -> T:
        """The operation's result, or `StoreError`. Only a failure of the store's `own` connection is an outage."""
        loop = self._loop
        try:
            async with asyncio.timeout(None) as limit:
                # In two steps, so that an answer which arrived while the loop was blocked still gets read.
                timer = loop.call_later(patience, lambda: limit.reschedule(loop.time() + LAST_CHANCE))
                try:
                    result = await operation
                finally:
                    timer.cancel()
        except ConfigurationError:
            raise
        except Exception as cause:
            problem = f"no answer in {patience:g} s" if limit.expired() else describe_error(cause)
            error = StoreError(f"The store {self._store} failed: {problem}")
            if own:
                self._observe(error)
            raise error from cause
        if writes:
            self._observe(None)
        return result

    async def _in_batches(
        self,
        operation: Callable[[Sequence[T]], Awaitable[list[R]]],
        items: Sequence[T],
        weigh: Callable[[T], int] | None = None,
        *,
        writes: bool = False,
    ) -> list[R]:
        """Give any number of items to an operation, no more at a time than a store accepts."""
        results: list[R] = []
        for batch in _batches(items, weigh):
            results += await self._call(operation(batch), writes=writes)
        return results

    def _tell(self, rows: Sequence[Row]) -> None:
        if self.on_queued and (heads := queued_heads(rows)):
            self.on_queued(heads)

    async def _fetch_each(self, ids: Sequence[str]) -> list[Row | None]:
        return list(map((await self.fetch_many(list(set(ids)))).get, ids))

    async def _read_each(self, names: Sequence[str]) -> list[Record | None]:
        return list(map((await self.read_many(list(set(names)))).get, names))

    async def _swap_each(self, changes: Sequence[Change]) -> list[Verdict]:
        # Of several changes to one record, the first goes to the store and the others read again.
        first = {change.record.name: change for change in reversed(changes)}
        verdicts = dict(zip(first, await self.swap_many(list(first.values())), strict=True))
        return [verdicts[each.record.name] if first[each.record.name] is each else "stale" for each in changes]


class Batcher(Generic[T, R]):
    """Sends whatever gathers while the previous batch is in flight."""

    def __init__(self, send: Callable[[Sequence[T]], Awaitable[list[R]]], clock: Clock) -> None:
        self._send, self._clock = send, clock
        self._waiting: deque[tuple[T, asyncio.Future[R]]] = deque()
        self._task: asyncio.Task[None] | None = None

    def submit(self, item: T) -> "asyncio.Future[R]":
        """The answer for `item`."""
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        self._task = self._task or self._clock.spawn(self._drain())
        return future

    async def idle(self) -> None:
        """Wait until everything submitted has been answered."""
        if self._task:
            await asyncio.wait([self._task])

    async def _drain(self) -> None:
        waiting = self._waiting
        try:
            while waiting:
                batch = [waiting.popleft() for _ in range(min(len(waiting), MAX_BATCH))]
                try:
                    results = await self._send([item for item, _ in batch])
                except Exception as error:
                    # Those behind fail too, or a long line would outwait the ten seconds.
                    batch += waiting
                    waiting.clear()
                    for _, future in batch:
                        if not future.done():
                            future.set_exception(error)
                else:
                    for (_, future), result in zip(batch, results, strict=True):
                        if not future.done():
                            future.set_result(result)
        finally:
            self._task = None


def _weigh_row(row: Row) -> int:
    return len(row.args) + len(row.body)


def _weigh_change(change: Change) -> int:
    return len(change.record.value) + (_weigh_row(change.row) if change.row else 0)


def _batches(items: Sequence[T], weigh: Callable[[T], int] | None) -> Iterator[Sequence[T]]:
    for start in range(0, len(items), MAX_BATCH):
        batch = items[start : start + MAX_BATCH]
        if weigh and len(batch) > 1 and sum(map(weigh, batch)) > MAX_BATCH_TEXT:
            yield from _batches(batch[: len(batch) // 2], weigh)
            yield from _batches(batch[len(batch) // 2 :], weigh)
        else:
            yield batch
