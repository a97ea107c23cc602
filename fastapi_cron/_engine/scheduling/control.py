"""Adding, removing, stopping and starting schedules, and pausing queues, for the whole fleet."""

from typing import TYPE_CHECKING

from fastapi_cron._engine.runs.retention import AFTERLIFE
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.entry import PREFIX, Entry, from_record
from fastapi_cron._engine.scheduling.fires import Cursor, Halt
from fastapi_cron._engine.scheduling.firing import report_dropped
from fastapi_cron._engine.scheduling.timetable import Stored
from fastapi_cron._engine.storage.lanes import PAUSED
from fastapi_cron._jobs.job import Definition
from fastapi_cron._jobs.rule import Rule
from fastapi_cron._util.clock import NEVER
from fastapi_cron._util.text import is_name
from fastapi_cron.errors import DuplicateJobError, NotRunningError
from fastapi_cron.events import Event, EventInfo
from fastapi_cron.stores.base import MAX_BATCH, Change, Query, Record

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node


async def add(node: "Node", definition: Definition, replace: bool) -> Entry:
    """Add a schedule, to the store or, if it is local, to this process."""
    name, rule, now = definition.name, definition.rule, node.clock.now()
    if name in node.catalog.jobs or name in node.catalog.schedules:
        raise DuplicateJobError(f"{name!r} is the name of a job declared in code. Choose another name.")

    def define(stored: Stored) -> tuple[Rule, Cursor]:
        if stored is None or _leaves_name_free(*stored, rule, now):
            cursor = fires.begin(rule, now, stored[1].last if stored else 0)
        elif not replace:
            raise DuplicateJobError(f"A job named {name!r} exists. Pass replace=True, or choose another name.")
        elif stored[0] == rule:
            return stored
        else:
            cursor = fires.redefine(*stored, rule, now)
            cursor = fires.resume(rule, cursor, now) if cursor.halt in ("disabled", "removed") else cursor
        return rule, cursor._replace(halt="disabled") if rule.disabled else cursor

    if definition.local and node.client:
        raise NotRunningError("A distributed=False schedule needs this process's timer. Add it on a running node.")
    # A name is taken whichever sort of schedule has it, and replacing one sort with the other removes it.
    if definition.local:
        if other := await node.timetable.lookup(name) if name not in node.timetable.entries else None:
            define((other.rule, other.cursor))
            await remove(node, name)
        old = node.timetable.entries.get(name)
        before: Stored = (old.rule, old.cursor) if old else None
        entry = node.timetable.add_local(definition, define(before)[1])
    else:
        if other := node.timetable.entries.get(name):
            define((other.rule, other.cursor))
            await remove(node, name)
        # The fleet is asked only if the name turns out to have been a declared schedule's.
        before, after = await node.timetable.edit(name, lambda was: was if was and not was[0].added else define(was))
        if after and not after[0].added:
            if await node.fleet.declares(name):
                raise DuplicateJobError(f"{name!r} is declared in the code of another node. Choose another name.")
            before, after = await node.timetable.edit(name, define)
        assert after
        entry = node.timetable.added_entry(name, *after)
    if before:
        await report_dropped(node, entry, before[1], entry.cursor)
    if before != (entry.rule, entry.cursor) and not entry.cursor.halt:
        node.events.emit(EventInfo(Event.JOB_STARTED, name))
    return entry


async def remove(node: "Node", name: str) -> bool:
    """Remove a schedule and cancel its queued runs. A declared one is back at the next boot. Says if it existed."""
    entry = node.timetable.entries.get(name)
    if entry and entry.rule.added:
        node.timetable.discard(entry)
        await report_dropped(node, entry, entry.cursor, None)
        existed = True
    elif entry:
        existed = await _set_halt(node, entry, "removed")
    elif is_name(name) and await _remove_stored(node, name):
        await _expire_history(node, name)
        existed = True
    else:
        return False
    if entry and entry.local:
        node.local.cancel_waiting(entry)
    else:
        await node.runs.cancel_queued(name)
    if existed:
        node.events.emit(EventInfo(Event.JOB_DESTROYED, name))
    return existed


async def set_stopped(node: "Node", entry: Entry, stopped: bool) -> None:
    """Stop or start a schedule."""
    if await _set_halt(node, entry, "stopped" if stopped else ""):
        node.events.emit(EventInfo(Event.JOB_STOPPED if stopped else Event.JOB_STARTED, entry.name))


async def set_paused(node: "Node", queue: str, paused: bool) -> None:
    """Pause or resume a queue."""
    # Every pause has the same version, so this change applies whether or not there is one.
    record = Record(f"pause/{queue}", "paused" if paused else "", PAUSED + queue)
    while await node.link.swap(Change("" if paused else "paused", record)) != "applied":
        pass  # It shared a batch with another change to the same queue.
    node.poller.set_paused(queue, paused)
    node.announce()


def _leaves_name_free(old: Rule, cursor: Cursor, new: Rule, now: int) -> bool:
    """True of a schedule that has left the code, and of a timeout that has fired, even while its run goes on."""
    if old.added and (old.schedule or not cursor.spent):
        return False
    # The same instant given again is a repeated request, while the same delay is a new timeout.
    return old != new or new.expression.startswith("in ") or old.timing(cursor.origin) != new.timing(now)


async def _set_halt(node: "Node", entry: Entry, halt: Halt) -> bool:
    """Says whether that changed anything."""

    def edit(stored: Stored) -> tuple[Rule, Cursor]:
        now = node.clock.now()
        if stored is None and not entry.rule.added:  # No node has registered it yet, or it is local.
            stored = entry.rule, fires.begin(entry.rule, now)
        if stored is None or (stored[1].halt == "removed" and halt != "removed"):
            raise node.catalog.missing(entry.name)
        rule, cursor = stored
        if halt:
            return rule, fires.stop(rule, cursor, halt)
        return rule, fires.resume(rule, cursor, now) if cursor.halt else cursor

    if entry.local and entry.rule.added:
        before: Stored = entry.rule, entry.cursor
        node.timetable.set_local(entry, edit(before)[1])
    else:
        before, after = await node.timetable.edit(entry.name, edit)
        if after and entry.rule.added:
            entry.rule, entry.cursor = after
    if before:
        await report_dropped(node, entry, before[1], entry.cursor)
    was = before[1].halt if before else ""
    return was != halt and (was, halt) != ("disabled", "stopped")


async def _remove_stored(node: "Node", name: str) -> bool:
    """Delete a schedule that this node does not declare, unless another live node does. Says if this call did."""
    link = node.link
    while record := await link.read(PREFIX + name):
        stored = from_record(record)
        if not (stored and stored[0].added) and await node.fleet.declares(name):
            return False
        # A store cannot say which of two deletions came first, so the record is blanked before it is deleted.
        blank = Record(record.name, node.token())
        if record.value and await link.swap(Change(record.version, blank)) != "applied":
            continue
        await link.swap(Change(blank.version if record.value else record.version, Record(record.name, "")))
        node.announce()
        if stored:
            await report_dropped(node, node.timetable.added_entry(name, *stored), stored[1], None)
        return bool(record.value)
    return False


async def _expire_history(node: "Node", name: str) -> None:
    """Successes that were kept by number would otherwise outlive their schedule for ever."""
    link = node.link
    while rows := await link.find(Query(["succeeded"], job=name, due_from=NEVER), MAX_BATCH):
        await link.update_many([(row.token, row._replace(due=node.clock.now() + AFTERLIFE)) for row in rows])
