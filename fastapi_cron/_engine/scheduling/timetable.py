"""The schedules that a node knows, and every change to a schedule other than a fire."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.entry import PREFIX, Entry, from_record, to_record
from fastapi_cron._engine.scheduling.fires import Cursor
from fastapi_cron._jobs.job import Definition
from fastapi_cron._jobs.rule import Rule
from fastapi_cron._util.clock import NEVER
from fastapi_cron._util.text import is_name
from fastapi_cron.errors import StoreError
from fastapi_cron.schedules import Interval
from fastapi_cron.stores.base import Change, Record

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

Stored = tuple[Rule, Cursor] | None
Edit = Callable[[Stored], Stored]
"""From a schedule to what it should become. `None` is no schedule."""


class Timetable:
    """Holds declared and local schedules. Added ones stay in the store."""

    def __init__(self, node: "Node") -> None:
        self.entries = {name: Entry.of(definition) for name, definition in node.catalog.schedules.items()}
        self._node = node
        self._flagged: set[Entry] = set()
        self._locals = sum(entry.local for entry in self.entries.values())
        self._poked: dict[str, RunData] = {}
        self._poking: asyncio.Task[None] | None = None
        node.local.share_history(self._locals)
        for entry in self.entries.values() if node.client else ():
            # Where the store has no cursor, a client shows the one that a node would begin with.
            entry.cursor = fires.begin(entry.rule, node.clock.now())

    def start(self, now: int) -> None:
        """Set local schedules going, and hold the others back for this node's `initial_delay`."""
        firsts: dict[tuple[int, bool], Cursor] = {}
        for entry in self.entries.values():
            if entry.local:
                key = id(entry.rule), entry.coordinator is not None
                first = firsts.get(key) or firsts.setdefault(key, fires.begin(entry.rule, now, from_epoch=key[1]))
                entry.cursor = first._replace(halt=entry.cursor.halt) if entry.cursor.halt else first
            elif entry.rule.initial_delay:
                entry.not_before = now + entry.rule.initial_delay
            self.plan(entry)

    def add_local(self, definition: Definition, cursor: Cursor) -> Entry:
        """Add or replace a schedule that only this process has."""
        old, entry = self.entries.get(definition.name), Entry.of(definition)
        if old:
            # Runs in progress keep hold of the old entry, so it stays.
            old.job, old.rule, old.exclude = entry.job, entry.rule, entry.exclude
        else:
            self._locals += 1
            self._node.local.share_history(self._locals)
        entry = self.entries.setdefault(entry.name, entry)
        self.set_local(entry, cursor)
        return entry

    def set_local(self, entry: Entry, cursor: Cursor) -> None:
        """Move a local schedule."""
        entry.cursor = cursor
        self.plan(entry)

    def discard(self, entry: Entry) -> None:
        """Forget a schedule that was added to this process."""
        if self.entries.get(entry.name) is entry and entry.rule.added:
            del self.entries[entry.name]
            self._locals -= 1
            self.set_local(entry, entry.cursor._replace(halt="removed"))

    def hold(self, entry: Entry, rule: Rule, cursor: Cursor, record: Record) -> None:
        """Take a record's contents as the entry's own. A local schedule takes only whether it is stopped."""
        entry.version = record.version
        if record.lane and not rule.added:
            entry.flag = record.due
            self._flagged.add(entry)
        elif entry.flag is not None:
            entry.flag = None
            self._flagged.discard(entry)
        if not entry.local:
            if rule.target != entry.rule.target:  # A newer node has pointed it at another job.
                entry.job = self._node.catalog.jobs.get(rule.target or entry.name)
            entry.rule, entry.cursor = rule, cursor
        elif cursor.halt:
            before, entry.cursor = entry.cursor, fires.stop(entry.rule, entry.cursor, cursor.halt)
            if note := fires.dropped(before, entry.cursor):
                self._node.reporter.note(entry.name, entry.rule, note)
        elif entry.cursor.halt:
            entry.cursor = fires.resume(entry.rule, entry.cursor, self._node.clock.now())

    def adopt(self, entry: Entry, record: Record | None) -> None:
        """Bring a declared schedule up to date with its record."""
        stored = from_record(record)
        if record and stored and not stored[0].added:
            self.hold(entry, *stored, record)
        elif not entry.local and not self._node.client:
            entry.cursor = entry.cursor._replace(due=NEVER, waiting=(), look=NEVER)
            self._node.fleet.distrust()
        self.plan(entry)

    async def refresh(self, entries: Sequence[Entry]) -> None:
        """Read the records of declared schedules again."""
        versions = [entry.version for entry in entries]
        records = await self._node.link.read_many([PREFIX + entry.name for entry in entries])
        for entry, version in zip(entries, versions, strict=True):
            if entry.version == version:  # Otherwise this node has since written something newer.
                self.adopt(entry, records.get(PREFIX + entry.name))

    async def follow(self, flags: Mapping[str, int]) -> None:
        """Catch up with the schedules that have been stopped, started or moved elsewhere."""
        suspects = self._flagged.union(self.entries[name] for name in flags if name in self.entries)
        await self.refresh([each for each in suspects if flags.get(each.name) != each.flag and not each.rule.added])

    async def lookup(self, name: str) -> Entry | None:
        """The schedule with this name, fresh from the store if it is kept there."""
        entry = self.entries.get(name)
        if entry is None:
            return self._added(await self._node.link.read(PREFIX + name)) if is_name(name) else None
        if not entry.local or self._node.client:
            await self.refresh([entry])
        return None if entry.cursor.halt == "removed" else entry

    async def recheck(self, entry: Entry) -> Entry | None:
        """Look a schedule up again. An added one that has gone is marked as removed, so that it shows no next fire."""
        fresh = await self.lookup(entry.name)
        if fresh is None and entry.rule.added:
            entry.cursor = entry.cursor._replace(halt="removed")
        return fresh

    async def added_page(self, prefix: str, after: str, size: int) -> tuple[list[Entry], str | None]:
        """The added schedules among the next `size` stored ones by name, and the `after` of any next page."""
        records = await self._node.link.scan(PREFIX + prefix, PREFIX + after, size)
        entries = [entry for record in records if (entry := self._added(record))]
        return entries, records[-1].name.removeprefix(PREFIX) if len(records) == size else None

    def added_entry(self, name: str, rule: Rule, cursor: Cursor, version: str = "") -> Entry:
        """The entry for a schedule that was added to the store, with this node's code for it."""
        catalog = self._node.catalog
        entry = Entry(name, catalog.jobs.get(rule.target), rule, cursor, version)
        if rule.heeds_exclude:
            entry.exclude = catalog.exclude
        return entry

    def _added(self, record: Record | None) -> Entry | None:
        stored = from_record(record)
        if not record or not stored or not stored[0].added:
            return None
        return self.added_entry(record.name.removeprefix(PREFIX), *stored, record.version)

    async def edit(self, name: str, edit: Edit) -> tuple[Stored, Stored]:
        """Change a stored schedule, trying again if it changes meanwhile. Returns what it was, and what it is."""
        node = self._node
        while True:
            old = await node.link.read(PREFIX + name)
            before = from_record(old)
            after = edit(before)
            if after == before and (after or not old):
                record = old
                break
            record = to_record(name, *after, node.token(), node.clock.real) if after else Record(PREFIX + name, "")
            if await node.link.swap(Change(old.version if old else "", record)) == "applied":
                node.announce()
                break
        if name in node.catalog.schedules:
            self.adopt(self.entries[name], record)
        return before, after

    async def settle(self, attempts: Sequence[Attempt]) -> None:
        """Move the schedules of stored attempts that have ended."""

        async def settle(attempt: Attempt) -> None:
            entry = self.entries.get(attempt.run.job)
            if entry and entry.local and not entry.rule.added:
                self.settle_local(entry, attempt)
                return
            before, after = await self.edit(attempt.run.job, lambda stored: stored and _settled(*stored, attempt))
            attempt.pokes = attempt.next_fire is not None or bool(after and after[1].waiting)
            self._orphan(attempt, before[1] if before else None)

        await _each([settle(attempt) for attempt in attempts])

    def settle_local(self, entry: Entry, attempt: Attempt) -> None:
        """Move the schedule of an attempt that has ended, where that fires from this process's timer."""
        cursor = entry.cursor
        if settled := _settled(entry.rule, entry.cursor, attempt):
            self.set_local(entry, settled[1])
        else:
            self.discard(entry)
        if cursor.halt:
            self._orphan(attempt, cursor)

    def _orphan(self, attempt: Attempt, cursor: Cursor | None) -> None:
        """End the retries of a schedule's run if the schedule has been removed. An added one leaves no cursor."""
        node, run = self._node, attempt.run
        added = run.job != run.target and run.job not in node.catalog.schedules
        removed = run.zone is not None and (cursor.halt == "removed" if cursor else added)
        if removed and (ending := outcomes.orphan(run, attempt.target_job.policy, node.clock.now())):
            attempt.ending = ending
            node.reporter.log(run, ending)

    def poke(self, run: RunData) -> None:
        """Start the fire that may be waiting for a run that has just ended. Failing that, it starts within a second."""
        self._poked[run.job] = run
        self._poking = self._poking or self._node.clock.spawn(self._poke_all())

    def poke_local(self, entry: Entry) -> None:
        """Like `poke`, for a local schedule."""
        self.set_local(entry, entry.cursor._replace(look=self._node.clock.now()))

    async def _poke_all(self) -> None:
        def hurry(run: RunData, stored: Stored) -> Stored:
            if stored and stored[1].waiting:
                return stored[0], stored[1]._replace(look=self._node.clock.now())
            return None if stored and _is_over(*stored, run) else stored

        try:
            while self._poked and not self._node.stopping:
                runs, self._poked = self._poked.values(), {}
                with suppress(StoreError):
                    await _each([self.edit(run.job, partial(hurry, run)) for run in runs])
        finally:
            self._poking = None

    def plan(self, entry: Entry) -> None:
        """Put an entry on its agenda, if this node fires it."""
        node = self._node
        if node.client or not entry.job or not node.settings.fires(entry.rule.kind):
            return
        if not entry.rule.distributed or node.settings.works_on(entry.job.policy.queue):
            (node.local_ticker if entry.local else node.declared_ticker).plan(entry)


async def _each(edits: Sequence[Awaitable[object]]) -> None:
    """Run edits together, so that they share trips to the store, and let all of them end before raising."""
    for outcome in await asyncio.gather(*edits, return_exceptions=True):
        if isinstance(outcome, BaseException):
            raise outcome


def _settled(rule: Rule, cursor: Cursor, attempt: Attempt) -> Stored:
    run = attempt.run
    if attempt.next_fire is not None:
        return rule, fires.move(rule, cursor, max(attempt.next_fire, run.since), chosen=True)
    if run.state == "queued":
        return rule, cursor
    if rule.after_finish and isinstance(rule.schedule, Interval) and not (cursor.moved or cursor.spent):
        return rule, fires.move(rule, cursor, run.since + rule.schedule.period, chosen=False)
    return None if _is_over(rule, cursor, run) else (rule, cursor)


def _is_over(rule: Rule, cursor: Cursor, run: RunData) -> bool:
    """Whether a run that has finished was the last of an added timeout, which then goes."""
    return run.brief and not rule.schedule and cursor.spent and run.fire == cursor.last
