"""Adding, removing, stopping and starting schedules, for the whole fleet."""

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.members import Members
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.keeper import Keeper
from fastapi_cron._engine.runs.retention import HISTORY, HISTORY_WITH_RESULT, KEEP_LEFTOVERS
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.fires import Halt
from fastapi_cron._engine.scheduling.notes import Notes
from fastapi_cron._engine.scheduling.state import PREFIX, ScheduleState, StoredSchedule
from fastapi_cron._engine.scheduling.timetable import Timetable
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._jobs.job import ScheduleDefinition
from fastapi_cron._jobs.rule import Rule
from fastapi_cron._util.text import is_name
from fastapi_cron.errors import DuplicateJobError, NotRunningError
from fastapi_cron.events import Event, EventInfo
from fastapi_cron.stores.base import MAX_BATCH, Change, Query, Record


class Control:
    """The changes to schedules that users ask for."""

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        timetable: Timetable,
        members: Members,
        notes: Notes,
        stored: Keeper,
        memory: Keeper,
    ) -> None:
        self._env = env
        self._store = store
        self._timetable = timetable
        self._members = members
        self._notes = notes
        self._stored = stored
        self._memory = memory

    def keeper_for(self, schedule: ScheduleState | None) -> Keeper:
        """The keeper of the runs that this node makes for a schedule, or for a task, which has none."""
        return self._memory if schedule and schedule.local and not self._env.client else self._stored

    async def add(self, definition: ScheduleDefinition, replace: bool) -> ScheduleState:
        """Add a schedule: to the store, or to this process if it is local."""
        name = definition.name
        catalog = self._env.catalog
        timetable = self._timetable
        now = self._env.clock.now()
        if name in catalog.jobs or name in catalog.schedules:
            raise DuplicateJobError(f"{name!r} is the name of a job declared in code. Choose another name.")
        if definition.local and self._env.client:
            raise NotRunningError("A distributed=False schedule needs this process's timer. Add it on a running node.")

        def define(old: StoredSchedule | None) -> StoredSchedule:
            return _define(name, old, definition.rule, now, replace)

        timetable.forget_failed(name)
        # A name is taken whether a local or a stored schedule has it. Replacing one sort with the other removes it.
        local = timetable.get(name)
        if other := (None if local else await timetable.lookup(name)) if definition.local else local:
            define(other.stored)
            await self.remove(name)
        if definition.local:
            before = old.stored if (old := timetable.get(name)) else None
            schedule = timetable.add_local(definition, define(before))
        else:
            before, after = await timetable.edit(name, lambda old: old if old and not old.rule.added else define(old))
            if after and not after.rule.added:  # The name was a declared schedule's, perhaps in code that has gone.
                if await self._members.any_declares(name):
                    raise DuplicateJobError(f"{name!r} is declared in the code of another node. Choose another name.")
                before, after = await timetable.edit(name, define)
            assert after
            schedule = timetable.added(name, after)
        if before:
            await self._notes.report_dropped(schedule, before.cursor, schedule.cursor)
        if before != schedule.stored and not schedule.cursor.halt:
            self._env.events.emit(EventInfo(Event.JOB_STARTED, name))
        return schedule

    async def remove(self, name: str) -> bool:
        """Remove a schedule, cancel its queued runs, and say whether it existed. A declared one returns at boot."""
        schedule = self._timetable.get(name)
        if schedule and schedule.rule.added:
            self._timetable.discard(schedule)
            await self._notes.report_dropped(schedule, schedule.cursor, None)
            existed = True
        elif schedule:
            existed = await self._set_halt(schedule, "removed")
        elif is_name(name) and await self._remove_stored(name):
            await self._expire_history(name)
            existed = True
        else:
            return False
        keeper = self.keeper_for(schedule)
        while queued := await keeper.find(Query(["queued"], job=name), MAX_BATCH) if keeper.shared else []:
            await keeper.conclude(queued, outcomes.cancel)
        if existed:
            self._env.events.emit(EventInfo(Event.JOB_DESTROYED, name))
        return existed

    async def set_stopped(self, schedule: ScheduleState, stopped: bool) -> None:
        """Stop or start a schedule."""
        if await self._set_halt(schedule, "stopped" if stopped else ""):
            self._env.events.emit(EventInfo(Event.JOB_STOPPED if stopped else Event.JOB_STARTED, schedule.name))

    async def restore_halt(self, name: str, halt: Halt) -> None:
        """Halt a declared schedule again, after the store has lost the record of that."""
        if schedule := self._timetable.get(name):
            await self._set_halt(schedule, halt)

    async def _set_halt(self, schedule: ScheduleState, halt: Halt) -> bool:
        """Says whether that changed anything."""

        def edit(stored: StoredSchedule | None) -> StoredSchedule:
            now = self._env.clock.now()
            if stored is None and not schedule.rule.added:  # No node has registered it yet, or it is local.
                stored = StoredSchedule.begin(schedule.rule, now)
            if stored is None or (stored.cursor.halt == "removed" and halt != "removed"):
                raise self._env.catalog.missing(schedule.name)
            rule, cursor = stored
            if halt:
                return StoredSchedule(rule, fires.stop(rule, cursor, halt))
            return StoredSchedule(rule, fires.resume(rule, cursor, now)) if cursor.halt else stored

        before: StoredSchedule | None
        if schedule.local and schedule.rule.added:
            before = schedule.stored
            self._timetable.move_local(schedule, edit(before).cursor)
        else:
            before, after = await self._timetable.edit(schedule.name, edit)
            if after and schedule.rule.added:
                schedule.rule, schedule.cursor = after
        if before:
            await self._notes.report_dropped(schedule, before.cursor, schedule.cursor)
        was = before.cursor.halt if before else ""
        return was != halt and (was, halt) != ("disabled", "stopped")

    async def _remove_stored(self, name: str) -> bool:
        """Delete a schedule that this node does not declare, unless a live node does. Says whether this call did."""
        store = self._store
        while record := await store.read_one(PREFIX + name):
            stored = self._timetable.read(record)
            if not (stored and stored.rule.added) and await self._members.any_declares(name):
                return False
            # A store cannot say which of two deletions came first, so the record is blanked before it is deleted.
            blank = Record(record.name, self._env.unique_id())
            if record.value and await store.swap_one(Change(record.version, blank)) != "applied":
                continue
            await store.swap_one(Change(blank.version if record.value else record.version, Record(record.name, "")))
            self._timetable.on_edited()
            if stored:
                await self._notes.report_dropped(self._timetable.added(name, stored), stored.cursor, None)
            return bool(record.value)
        return False

    async def _expire_history(self, name: str) -> None:
        """Give an expiry to the successes that were kept by number, or they would outlive their schedule for ever."""
        while rows := await self._store.find(
            Query(["succeeded"], name, due_from=HISTORY, due_by=HISTORY_WITH_RESULT, limit=100)
        ):
            expiry = self._env.clock.now() + KEEP_LEFTOVERS
            await self._store.update([(row.token, row._replace(due=expiry)) for row in rows])


def _define(name: str, old: StoredSchedule | None, rule: Rule, now: int, replace: bool) -> StoredSchedule:
    """What is stored when a schedule is added under a name that `old` may have."""
    if old is None or _leaves_name_free(old, rule, now):
        rule, cursor = StoredSchedule.begin(rule, now, old.cursor.last if old else 0)
    elif not replace:
        raise DuplicateJobError(f"A job named {name!r} exists. Pass replace=True, or choose another name.")
    else:
        # A timeout's delay counts from this call, so the same text may mean a new deadline.
        if not rule.schedule and old.rule.timing(old.cursor.origin) != rule.timing(now):
            cursor = fires.begin(rule, now, old.cursor.last)._replace(halt=old.cursor.halt)
        elif old.rule == rule:
            return old
        else:
            rule, cursor = old.redefined(rule, now)
        cursor = fires.resume(rule, cursor, now) if cursor.halt in ("disabled", "removed") else cursor
    return StoredSchedule(rule, cursor._replace(halt="disabled") if rule.disabled else cursor)


def _leaves_name_free(old: StoredSchedule, new: Rule, now: int) -> bool:
    """True of a schedule that has left the code, and of a timeout that has fired, even while its run goes on."""
    if old.rule.added and (old.rule.schedule or not old.cursor.spent):
        return False
    # The same instant given again is a repeated request, while the same delay is a new timeout.
    return old.rule != new or new.expression.startswith("in ") or old.rule.timing(old.cursor.origin) != new.timing(now)
