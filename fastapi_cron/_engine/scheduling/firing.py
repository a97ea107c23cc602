"""Making the runs of fires, and storing each in one step with its schedule's cursor."""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from fastapi_cron._engine.runs.retention import retire
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.entry import Entry, to_record
from fastapi_cron._engine.scheduling.fires import Cursor, Decision
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.rule import Rule
from fastapi_cron._util.text import digest
from fastapi_cron.errors import StoreError
from fastapi_cron.events import Event
from fastapi_cron.stores.base import Change, Row

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node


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


def make_run(entry: Entry, job: Job, fire: int | None, now: int, args: str = "", context: str = "") -> RunData:
    """A queued run of a schedule: for a fire, or off schedule. It has the schedule's arguments unless given others."""
    rule = entry.rule
    run = RunData.new(entry.name, job, now, args or rule.args, context)
    run.fire, run.zone = fire, rule.timezone
    if not rule.added:  # One that was asked for runs even where its kind of schedule is switched off.
        run.bypass = "execute" if fire is None else rule.kind
    if entry.local:
        run.home = entry
    if rule.lease:
        run.lease = rule.lease
    if rule.follows_runs:
        run.follows = True
        run.brief = rule.added and not rule.schedule
    return run


def overlap_key(name: str) -> str:
    """The key that a schedule's unfinished run holds."""
    return digest("overlap", name)


async def advance(node: "Node", entries: Sequence[Entry], as_of: int) -> list[Entry]:
    """Move stored schedules on, each with its run in the same step. Returns those that another node had moved.

    Lateness is judged `as_of` when the node came to this round of fires, so that a long round does not miss its own.
    """
    # Assume that no earlier run is unfinished. Where the store says that one is, decide again.
    taken, stale = await _try(node, entries, as_of, busy=False)
    if taken:
        # This node may know that the run has ended, and not have said so yet.
        await node.outbox.flush()
        taken, lost = await _try(node, taken, as_of, busy=False)
        stale += lost
    if taken:
        stale += (await _try(node, taken, as_of, busy=True))[1]
    return stale


async def report_dropped(node: "Node", entry: Entry, before: Cursor, after: Cursor | None) -> None:
    """Log, emit and keep a note of the waiting fires that went when a schedule's cursor was replaced."""
    if note := fires.dropped(before, after):
        node.reporter.note(entry.name, entry.rule, note)
        if entry.job and not entry.local:
            await _keep_skips(node, [_skip_row(node, entry, entry.job, note, node.clock.now())])


async def _try(node: "Node", entries: Sequence[Entry], as_of: int, *, busy: bool) -> tuple[list[Entry], list[Entry]]:
    """Returns the entries whose overlap key was taken, and those that were stale."""
    now, jitter = node.clock.now(), node.clock.real
    decider, taken, stale, skips = Decider(as_of, jitter), list[Entry](), list[Entry](), list[Row]()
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
            for note in decision.notes:
                node.reporter.note(entry.name, entry.rule, note)
                if note.event is not Event.EXECUTION_MAX_REACHED and entry.job:
                    skips.append(_skip_row(node, entry, entry.job, note, now))
    if skips:
        await _keep_skips(node, skips)
    return taken, stale


def _stored_run(node: "Node", entry: Entry, decision: Decision, now: int, token: str) -> RunData | None:
    if decision.fire is None or entry.job is None:
        return None
    run = make_run(entry, entry.job, decision.fire, now)
    run.due = min(decision.fire, now)
    if decision.exclusive:
        run.key = run.unique = overlap_key(entry.name)
    if run.bypass:
        node.claims.preclaim(run, entry.job, token)
    return run


def _skip_row(node: "Node", entry: Entry, job: Job, note: fires.Note, now: int) -> Row:
    skip = make_run(entry, job, note.fire, now, "{}")
    retire(skip, job.policy, now, "skipped")
    skip.error, skip.message = note.reason, note.event
    node.pruner.watch(skip)
    return skip.row("new")


async def _keep_skips(node: "Node", skips: Sequence[Row]) -> None:
    with suppress(StoreError):  # They have been logged and emitted, and are not worth holding a schedule for.
        await node.link.insert_many(skips)
