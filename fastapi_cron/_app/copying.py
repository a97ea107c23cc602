"""Copying a namespace from one store into another.

For each run and record that it copies, the copy leaves a receipt in the destination, with the version that was copied.
A later copy compares the source with the receipts. It carries over only what has changed in the source, and writes by
compare-and-swap against the receipt's version. So whatever the destination has changed or deleted stays that way.
"""

import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import TypeVar

from fastapi_cron._engine.fleet.members import DEAD, INVENTORIES, NODES
from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.retention import KEEP_FAILURES
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import EXPIRIES, GATES, IDENTITY, KEY_WAITERS, LEFTOVERS, ORDER_GATES
from fastapi_cron._engine.upkeep import activity, labeller
from fastapi_cron._util.text import digest, listing
from fastapi_cron.errors import SchedulerError
from fastapi_cron.stores.base import MAX_BATCH_TEXT, STATES, Change, Query, Record, Row

T = TypeVar("T", Row, Record)

PREFIX = "copy/"
SOURCE = f"{PREFIX}source"
"""A record in the source. Its value names the source in receipts, and its version changes with every copy."""
FIRST_PAGE = 10
LARGEST_PAGE = 250
UNFINISHED = ("queued", "running")

Progress = Callable[[int, int], object]
"""Receives how many runs have been dealt with, and how many there are."""


@dataclass
class CopyReport:
    """What one copy did. Skipped fires count as runs."""

    source: str
    destination: str
    runs: int = 0
    """How many runs were written."""
    records: int = 0
    """How many schedules, pauses and other records were written or deleted."""
    conflicts: int = 0
    """How many runs and records were not written, because the destination has its own version of them."""


async def copy_namespace(source: Node, destination: Node, progress: Progress | None) -> CopyReport:
    """Copy everything but the records of nodes and the store's identity. Both arguments are connected clients."""
    source_id = await _identify(source.store, destination.store)
    await _refuse_live_nodes(source, destination)
    copier = _Copier(source.store, destination.store, source_id, await destination.store.now())
    await copier.copy(progress)
    await _refuse_live_nodes(source, destination)  # One may have started meanwhile.
    return copier.report


async def _identify(source: StoreClient, destination: StoreClient) -> str:
    """The source's id. Two URLs can name one store, so check that a write to one is not seen in the other."""
    before = await source.read_one(SOURCE)
    record = Record(SOURCE, uuid.uuid4().hex, value=before.value if before else uuid.uuid4().hex[:12])
    if await source.swap_one(Change(before.version if before else "", record)) != "applied":
        raise SchedulerError(f"Another copy from {source} has just begun. Wait for that copy to end.")
    if await destination.read_one(SOURCE) == record:
        raise SchedulerError(f"{destination} is the app's own store. Give the URL of the store to copy into.")
    return record.value


async def _refuse_live_nodes(*clients: Node) -> None:
    for client in clients:
        now = await client.store.now()  # The two clients share one clock, but their stores' clocks may differ.
        if live := [member.id for member in await client.members.read_all() if member.is_alive(now)]:
            raise SchedulerError(
                f"The store {client.store} has live nodes: {listing(live)}. Stop them, and copy again. "
                "A node that was killed counts as live until its lease ends."
            )


class _Copier:
    """One copy, from start to end."""

    def __init__(self, source: StoreClient, destination: StoreClient, source_id: str, now: int) -> None:
        self.report = CopyReport(str(source), str(destination))
        self._source = source
        self._destination = destination
        self._run_receipts = f"{PREFIX}{source_id}/run/"
        self._record_receipts = f"{PREFIX}{source_id}/record/"
        self._now = now

    async def copy(self, progress: Progress | None) -> None:
        """The order matters if a node is started on an interrupted copy.

        Runs follow the pauses and journals that govern them. Gates and expiry reminders follow the runs, because a
        node deletes those whose runs it does not find.
        """
        async for receipts in _records(self._destination, self._run_receipts):
            await self._cancel_deleted_runs(receipts)
        async for receipts in _records(self._destination, self._record_receipts):
            await self._delete_deleted_records(receipts)
        async for records in _records(self._source, ""):
            await self._copy_records([record for record in records if not _follows_runs(record)])
        total = sum((await self._source.count()).values())
        done = 0
        async for rows in _rows(self._source):
            await self._copy_rows(rows)
            done += len(rows)
            if progress:
                progress(done, max(done, total))
        async for records in _records(self._source, ""):
            await self._copy_records([record for record in records if _follows_runs(record)])

    async def _copy_records(self, records: Sequence[Record]) -> None:
        wanted = {self._record_receipts + digest(each.name): each for each in records if _is_portable(each)}
        copied = await self._copied_versions(list(wanted))
        changes = {
            name: Change(copied.get(name, ""), record)
            for name, record in wanted.items()
            if copied.get(name) != record.version
        }
        verdicts = await self._destination.swap(list(changes.values()))
        # A record that lost to the destination's gets a receipt too, or it would appear once that one is deleted.
        await self._destination.swap(
            [Change(old, Record(name, new.version, value=new.name)) for name, (old, new, _) in changes.items()]
        )
        self.report.records += verdicts.count("applied")
        self.report.conflicts += verdicts.count("stale")

    async def _copy_rows(self, rows: Sequence[Row]) -> None:
        copied = await self._copied_versions([self._run_receipts + row.id for row in rows])
        new = []
        changed = []
        for row in rows:
            token = copied.get(self._run_receipts + row.id)
            if token is None:
                new.append(row._replace(labels=RunData.load(row, {}).labels))
            elif token != row.token:
                changed.append((token, row))
        verdicts = await self._insert(new)
        await self._insert([_without_key(row) for row, taken in zip(new, verdicts, strict=True) if taken])
        written = list(compress(changed, await self._destination.update(changed)))
        await self._destination.swap([Change(token, self._receipt(row)) for token, row in written])
        self.report.runs += len(new) + len(written)
        self.report.conflicts += len(changed) - len(written)

    async def _insert(self, rows: Sequence[Row]) -> list[bool]:
        """Insert each row and its receipt in one atomic step. Returns whether each was refused as its key is taken."""
        verdicts = await self._destination.swap([Change("", self._receipt(row), row) for row in rows])
        return [verdict == "taken" for verdict in verdicts]

    async def _cancel_deleted_runs(self, receipts: Sequence[Record]) -> None:
        """A run that was copied unfinished may since have finished in the source, and been pruned there."""
        tokens = {each.name.removeprefix(self._run_receipts): each.version for each in receipts if not each.lane}
        remaining = await self._source.rows_by_id(list(tokens), brief=True)
        rows = await self._destination.fetch([run_id for run_id in tokens if run_id not in remaining])
        token = uuid.uuid4().hex
        ends = [(tokens[row.id], row._replace(state="cancelled", due=0, token=token, key="")) for row in rows]
        self.report.runs += sum(await self._destination.update(ends))

    async def _delete_deleted_records(self, receipts: Sequence[Record]) -> None:
        remaining = await self._source.records_by_name([receipt.value for receipt in receipts])
        gone = [receipt for receipt in receipts if receipt.value not in remaining]
        verdicts = await self._destination.swap([Change(each.version, Record(each.value, "")) for each in gone])
        await self._destination.delete_records(gone)
        self.report.records += verdicts.count("applied")

    async def _copied_versions(self, receipts: Sequence[str]) -> dict[str, str]:
        return {receipt.name: receipt.version for receipt in await self._destination.read(receipts)}

    def _receipt(self, row: Row) -> Record:
        """The receipt of a finished run is pruned in time, since copying that run again would execute nothing."""
        receipt = Record(self._run_receipts + row.id, row.token)
        return receipt if row.state in UNFINISHED else receipt._replace(lane=LEFTOVERS, due=self._now + KEEP_FAILURES)


def _is_portable(record: Record) -> bool:
    """The other records describe the source store itself, or its nodes."""
    return record.lane != IDENTITY and not record.name.startswith(
        (NODES, DEAD, INVENTORIES, activity.PREFIX, PREFIX, labeller.NAME)
    )


def _follows_runs(record: Record) -> bool:
    return record.lane.startswith((GATES, ORDER_GATES, EXPIRIES))


def _without_key(row: Row) -> Row:
    """The row to insert if a run of the destination holds this row's key. A queued run then waits for that key."""
    run = RunData.load(row, {})
    if run.state != "queued" or run.damaged or row.lane.startswith(KEY_WAITERS):
        return row._replace(key="")
    run.wait_in(KEY_WAITERS + row.key)
    return run.row(run.token)._replace(key="", labels=row.labels)


def _rows(store: StoreClient) -> AsyncIterator[list[Row]]:
    return _pages(
        lambda last, limit: store.find(Query(STATES, before=last.id if last else None, limit=limit)),
        lambda row: len(row.args) + len(row.body),
    )


def _records(store: StoreClient, prefix: str) -> AsyncIterator[list[Record]]:
    return _pages(
        lambda last, limit: store.scan(prefix, last.name if last else "", limit), lambda each: len(each.value)
    )


async def _pages(
    read: Callable[[T | None, int], Awaitable[list[T]]], size_of: Callable[[T], int]
) -> AsyncIterator[list[T]]:
    """Call `read` with the last item so far and a limit, until nothing is left. Large items make the pages shorter."""
    page = await read(None, FIRST_PAGE)
    while page:
        yield page
        fitting = MAX_BATCH_TEXT // (max(map(size_of, page)) + 1) + 1
        page = await read(page[-1], min(fitting, 2 * len(page), LARGEST_PAGE))
