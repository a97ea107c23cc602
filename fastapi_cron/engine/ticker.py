"""Turning due fires into runs: from this process's timer, from declared schedules, and from added ones."""

import heapq
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from fastapi_cron.clock import DAY, HOUR, NEVER
from fastapi_cron.engine import fires
from fastapi_cron.engine.duty import Duty
from fastapi_cron.engine.entry import PREFIX, Entry, from_record, next_look, to_record
from fastapi_cron.engine.fires import Cursor, Decision
from fastapi_cron.engine.lanes import read_added_lane
from fastapi_cron.engine.run import RunState
from fastapi_cron.errors import StoreError
from fastapi_cron.events import Event
from fastapi_cron.jobs.job import Job
from fastapi_cron.jobs.rule import Rule
from fastapi_cron.stores.base import MAX_BATCH, Change, Record, Row, queued_heads
from fastapi_cron.text import digest, logger, printable

if TYPE_CHECKING:
    from fastapi_cron.engine.node import Node

LOCAL_BATCH = 64
"""Few enough that requests hardly wait, and that a batch is gone before the garbage collector meets it."""
ADDED_BATCH = 250


class Agenda(Duty):
    """A duty with one timer for any number of schedules."""

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self._instants: list[int] = []
        self._entries: dict[int, list[Entry]] = {}

    def plan(self, entry: Entry) -> None:
        """Look at `entry` when its cursor says, and not when it was last planned for."""
        wake = next_look(entry.name, entry.rule, entry.cursor, self.clock.real)
        if wake < entry.not_before:
            wake = entry.not_before
        if wake == entry.wake:
            return
        entry.wake = wake
        if wake in self._entries:
            self._entries[wake].append(entry)
        elif wake < NEVER:
            self._entries[wake] = [entry]
            heapq.heappush(self._instants, wake)
            self.wake(wake)

    def take_due(self, now: int, limit: int) -> list[Entry]:
        """Remove and return some of the entries that are due."""
        taken: list[Entry] = []
        while self._instants and (instant := self._instants[0]) <= now and len(taken) < limit:
            entries, room = self._entries[instant], limit - len(taken)
            for entry in entries[:room]:
                if entry.wake == instant:
                    entry.wake = NEVER
                    taken.append(entry)
            del entries[:room]
            if not entries:
                del self._entries[heapq.heappop(self._instants)]
        return taken

    def next_due(self) -> int:
        """When the next entry is due."""
        return self._instants[0] if self._instants else NEVER


class Decider:
    """Makes the decisions of one instant. A row of equal schedules shares one."""

    def __init__(self, now: int, jitter: bool) -> None:
        self._now, self._jitter = now, jitter
        self._last: tuple[Rule, Cursor, bool, Decision] | None = None

    def decide(self, entry: Entry, busy: bool) -> Decision:
        """See `fires.decide`."""
        rule, cursor, last = entry.rule, entry.cursor, self._last
        if rule.jitter or entry.exclude:
            delay = fires.jitter(entry.name, rule, cursor.due) if self._jitter else 0
            return fires.decide(rule, cursor, self._now, delay, busy, entry.exclude)
        if last is None or last[0] is not rule or last[2] is not busy or (last[1] is not cursor and last[1] != cursor):
            last = self._last = rule, cursor, busy, fires.decide(rule, cursor, self._now, 0, busy, None)
        return last[3]


def make_run(entry: Entry, job: Job, fire: int | None, now: int) -> RunState:
    """A queued run of a schedule: for a fire, or off schedule."""
    run, rule = RunState.new(entry.name, job, now), entry.rule
    run.fire, run.zone, run.args, run.declared = fire, rule.timezone, rule.args, not rule.added
    if entry.local:
        run.home = entry
    if rule.lease:
        run.lease = rule.lease
    if rule.follows_runs:
        run.follows = True
        run.brief = rule.added and not rule.schedule
    if job.policy.concurrency_key:
        run.group = job.group(rule.args)
    return run


def overlap_key(name: str) -> str:
    """The key that a schedule's unfinished run holds."""
    return digest("overlap", name)


class LocalTicker(Agenda):
    """Fires the schedules that belong to this process. It never waits for the store."""

    async def step(self) -> int:
        node, now = self.node, self.clock.now()
        decider = Decider(now, self.clock.real)
        for entry in self.take_due(now, LOCAL_BATCH):
            if entry.cursor.spent:
                node.timetable.discard(entry)
                continue
            entry.cursor, fire, _, notes = decider.decide(entry, entry.active > 0)
            self.plan(entry)
            if fire is not None and entry.job:
                node.local.launch(entry, entry.job, make_run(entry, entry.job, fire, now))
            for note in notes:
                node.reporter.note(entry.name, entry.rule, note)
        return self.next_due()


class DeclaredTicker(Agenda):
    """Fires declared schedules. Every node tries, and the compare-and-swap lets one through."""

    async def step(self) -> int:
        entries = self.take_due(self.clock.now(), MAX_BATCH)
        try:
            await self.node.timetable.refresh(await advance(self.node, entries))
        finally:
            for entry in entries:
                self.node.timetable.plan(entry)
        return self.next_due()


class AddedTicker(Duty):
    """Fires added schedules, which are read from the store only when they are due."""

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self._lanes: dict[str, int] = {}

    def hint(self, heads: Mapping[str, int]) -> None:
        """Take up the latest heads."""
        self._lanes = {lane: due for lane, due in heads.items() if self._takes(lane)}
        self.wake(min(self._lanes.values(), default=NEVER))

    async def step(self) -> int:
        node, link, now = self.node, self.node.link, self.clock.now()
        for lane in [lane for lane, due in self._lanes.items() if due <= now]:
            records = await link.call(link.store.due(lane, now, ADDED_BATCH))
            entries, tidied = [], []
            for record in records:
                name, stored = record.name.removeprefix(PREFIX), from_record(record)
                if stored is None or stored[0].target not in node.catalog.jobs:
                    logger.error("%s: its stored schedule cannot be read. Replace or remove it.", printable(name))
                    tidied.append(Change(record.version, record._replace(version=node.token(), due=now + HOUR)))
                elif stored[1].spent:
                    tidied.append(Change(record.version, Record(record.name, "")))
                else:
                    entries.append(Entry(name, node.catalog.jobs[stored[0].target], *stored, record.version))
            await link.swap_many(tidied)
            await advance(node, entries)
            if len(records) < ADDED_BATCH:
                self._lanes.pop(lane, None)
                node.poller.wake()
        return min(self._lanes.values(), default=NEVER)

    def _takes(self, lane: str) -> bool:
        kind, target = read_added_lane(lane) or ("", "")
        job, settings = self.node.catalog.jobs.get(target), self.node.settings
        return job is not None and settings.fires(kind) and settings.works_on(job.policy.queue)


async def advance(node: "Node", entries: Sequence[Entry]) -> list[Entry]:
    """Move stored schedules on, each with its run in the same step. Returns those that another node had moved."""
    stale: list[Entry] = []
    # Assume that no earlier run is unfinished. Where the store says that one is, decide again.
    for busy in (False, True):
        if not entries:
            break
        if busy:
            # This node may know that the run has ended, and not have said so yet.
            await node.outbox.flush()
            entries, lost = await _try(node, entries, False)
            stale += lost
        entries, lost = await _try(node, entries, busy)
        stale += lost
    return stale


async def _try(node: "Node", entries: Sequence[Entry], busy: bool) -> tuple[list[Entry], list[Entry]]:
    """Returns the entries whose overlap key was taken, and those that were stale."""
    now, jitter = node.clock.now(), node.clock.real
    decider, taken, stale, rows = Decider(now, jitter), list[Entry](), list[Entry](), list[Row]()
    with node.claims.claiming() as token:
        steps, changes = [], []
        for entry in entries:
            if entry.cursor.halt or entry.job is None:
                continue
            decision = decider.decide(entry, busy)
            run = _stored_run(node, entry, decision, now, token)
            record = to_record(entry.name, entry.rule, decision.cursor, token, jitter)
            steps.append((entry, decision, run))
            changes.append(Change(entry.version, record, run.row(run.token) if run else None))
        verdicts = await node.link.swap_many(changes)
        for (entry, decision, run), change, verdict in zip(steps, changes, verdicts, strict=True):
            if verdict != "applied":
                (taken if verdict == "taken" else stale).append(entry)
                continue
            if entry.version == change.expected:
                node.timetable.hold(entry, entry.rule, decision.cursor, change.record)
            if run and run.state == "running":
                node.claims.take(run)
            elif change.row:
                rows.append(change.row)
            for note in decision.notes:
                node.reporter.note(entry.name, entry.rule, note)
                if note.event is not Event.EXECUTION_MAX_REACHED and entry.job:
                    rows.append(_skip_row(node, entry, entry.job, note, now))
    node.worker.hint(queued_heads(rows))
    with suppress(StoreError):  # They have been logged and emitted, and are not worth holding a schedule for.
        await node.link.insert_many([row for row in rows if row.state == "skipped"])
    return taken, stale


def _stored_run(node: "Node", entry: Entry, decision: Decision, now: int, token: str) -> RunState | None:
    if decision.fire is None or entry.job is None:
        return None
    run = make_run(entry, entry.job, decision.fire, now)
    run.due = min(decision.fire, now)
    if decision.exclusive:
        run.key = overlap_key(entry.name)
    if run.declared and node.can_start(entry.job):
        run.state, run.token, run.due = "running", token, now + node.lease_of(run)
    return run


def _skip_row(node: "Node", entry: Entry, job: Job, note: fires.Note, now: int) -> Row:
    skip = make_run(entry, job, note.fire, now)
    skip.state, skip.args, skip.due = "skipped", "{}", now + (job.policy.keep or 30 * DAY)
    skip.error, skip.message = note.reason, note.event
    node.pruner.watch(skip)
    return skip.row("new")
