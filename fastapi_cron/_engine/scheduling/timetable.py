"""The schedules that a node holds in memory, and keeping them in step with the store."""

from collections.abc import Callable, Iterator, Sequence

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.memory_keeper import HISTORY, MemoryKeeper
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.fires import Cursor, Halt
from fastapi_cron._engine.scheduling.notes import Notes
from fastapi_cron._engine.scheduling.state import PREFIX, ScheduleState, StoredSchedule
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import FLAGGED, Heads, with_prefix
from fastapi_cron._jobs.job import ScheduleDefinition
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.text import is_name
from fastapi_cron.stores.base import Change, Record

REMOVED = "its schedule was removed"

Edit = Callable[[StoredSchedule | None], StoredSchedule | None]
"""A function from a schedule to what it should become. `None` stands for no schedule."""


class Timetable:
    """Holds the declared schedules and the local ones. Added schedules stay in the store until they are needed."""

    def __init__(self, env: Environment, store: StoreClient, memory: MemoryKeeper, notes: Notes) -> None:
        self.on_moved = Hook[ScheduleState]()
        """Called when a schedule that is held here may have become due at another instant."""
        self.on_edited = Hook[()]()
        """Called when this node has changed a record in a way that other nodes must hear of."""
        self.on_missing = Hook[()]()
        """Called when the record of a declared schedule has gone, or cannot be read."""
        self._env = env
        self._clock = env.clock
        self._store = store
        self._memory = memory
        self._notes = notes
        self._schedules = {name: ScheduleState.of(each) for name, each in env.catalog.schedules.items()}
        self._flags: dict[ScheduleState, int] = {}
        """The declared schedules whose record has a lane, and when that lane is due."""
        self._with_other_calendars: set[ScheduleState] = set()
        """The declared schedules whose calendar has been changed by another node's code."""
        self._failed: dict[str, tuple[RunData, ScheduleState, Cursor]] = {}
        """The latest local timeouts that were removed after a run that did not succeed, oldest first."""
        memory.count_schedules(sum(schedule.local for schedule in self))
        if env.client:  # Where the store has no cursor, a client shows the one that a node would begin with.
            for schedule in self:
                schedule.rule, schedule.cursor = StoredSchedule.begin(schedule.rule, self._clock.now())

    def __iter__(self) -> Iterator[ScheduleState]:
        return iter(self._schedules.values())

    def get(self, name: str) -> ScheduleState | None:
        """The declared or local schedule with this name."""
        return self._schedules.get(name)

    def read(self, record: Record | None) -> StoredSchedule | None:
        """The schedule in a record, unless there is no record or it cannot be read."""
        return StoredSchedule.parse(record.value, self._env.catalog.calendars) if record else None

    def halts(self) -> dict[str, Halt]:
        """Why each declared schedule is halted, among those that are."""
        return {schedule.name: schedule.cursor.halt for schedule in self._flags if schedule.cursor.halt}

    def lacking_calendars(self) -> list[ScheduleState]:
        """The declared schedules to which a newer node has given a calendar that this node does not have."""
        return [schedule for schedule in self._with_other_calendars if schedule.rule.lacks_calendar]

    def start(self) -> None:
        """Set the local schedules going, and hold the others back for this node's `initial_delay`."""
        now = self._clock.now()
        firsts: dict[tuple[int, bool], StoredSchedule] = {}  # Equal schedules share a rule, and so can share a cursor.
        for schedule in self:
            rule = schedule.rule
            if schedule.local:
                # A coordinator needs every node to have the same fires, so they count from the epoch.
                coordinated = schedule.coordinator is not None
                if (first := firsts.get((id(rule), coordinated))) is None:
                    started = rule.registered(0 if coordinated and not rule.starts_at else now)
                    first = StoredSchedule(started, fires.begin(started, now, from_epoch=coordinated))
                    firsts[id(rule), coordinated] = first
                halt = schedule.cursor.halt
                schedule.rule = first.rule
                schedule.cursor = first.cursor._replace(halt=halt) if halt else first.cursor
            elif rule.initial_delay:
                schedule.not_before = now + rule.initial_delay
            self.on_moved(schedule)

    def add_local(self, definition: ScheduleDefinition, stored: StoredSchedule) -> ScheduleState:
        """Add or replace a schedule that only this process has."""
        if schedule := self.get(definition.name):  # Handles refer to this object, so it is changed in place.
            schedule.job = definition.job
            schedule.exclude = definition.exclude
        else:
            schedule = self._schedules[definition.name] = ScheduleState.of(definition)
            self._memory.count_schedules(1)
        schedule.rule = stored.rule
        self.move_local(schedule, stored.cursor)
        return schedule

    def move_local(self, schedule: ScheduleState, cursor: Cursor) -> None:
        """Give a local schedule a new cursor."""
        schedule.cursor = cursor
        self.on_moved(schedule)

    def discard(self, schedule: ScheduleState, failed: RunData | None = None) -> None:
        """Remove a schedule that was added to this process. Its history goes too, unless it has a `failed` run."""
        name = schedule.name
        if self.get(name) is not schedule or not schedule.rule.added:
            return
        del self._schedules[name]
        if failed:
            self._failed[name] = failed, schedule, schedule.cursor
        self.move_local(schedule, schedule.cursor._replace(halt="removed"))
        self._memory.count_schedules(-1)
        self._memory.end_retries(name, REMOVED, forget=not failed)
        if len(self._failed) > HISTORY:
            self.forget_failed(next(iter(self._failed)))

    def restore(self, run: RunData) -> ScheduleState | None:
        """Bring back the local timeout that was discarded when this run failed, if there is one."""
        if run.name not in self._failed or self._failed[run.name][0] is not run:
            return None
        _, schedule, cursor = self._failed.pop(run.name)
        schedule.cursor = cursor
        self._schedules[run.name] = schedule
        self._memory.count_schedules(1)
        return schedule

    def forget_failed(self, name: str) -> None:
        """Forget the failed local timeout of this name and its runs, if there is one."""
        if self._failed.pop(name, None):
            self._memory.end_retries(name, REMOVED, forget=True)

    def hold(self, schedule: ScheduleState, stored: StoredSchedule, record: Record) -> None:
        """Copy a record's contents into a schedule. A local schedule takes only whether it is halted."""
        rule, cursor = stored
        schedule.version = record.version
        schedule.missing = False
        if record.lane and not rule.added:
            self._flags[schedule] = record.due
        elif self._flags:
            self._flags.pop(schedule, None)
        if not schedule.local:
            if rule.target != schedule.rule.target:  # A newer node has pointed it at another job.
                schedule.job = self._env.catalog.jobs.get(rule.target or schedule.name)
            if rule.calendar != schedule.rule.calendar and not rule.added:
                self._with_other_calendars.add(schedule)
            schedule.rule = rule
            schedule.cursor = cursor
        elif cursor.halt:
            before = schedule.cursor
            schedule.cursor = fires.stop(schedule.rule, before, cursor.halt)
            if note := fires.dropped(before, schedule.cursor):
                self._notes.report(schedule, note)
            if cursor.halt == "removed" and before.halt != "removed":
                self._memory.end_retries(schedule.name, REMOVED, forget=False)
        elif schedule.cursor.halt:
            schedule.cursor = fires.resume(schedule.rule, schedule.cursor, self._clock.now())

    def adopt(self, schedule: ScheduleState, record: Record | None) -> None:
        """Bring a declared schedule up to date with its record."""
        stored = self.read(record)
        if record and stored and not stored.rule.added:
            self.hold(schedule, stored, record)
        elif not schedule.local and not self._env.client:
            schedule.missing = True
            self.on_missing()
        self.on_moved(schedule)

    async def refresh(self, schedules: Sequence[ScheduleState]) -> None:
        """Read the records of declared schedules again."""
        versions = [schedule.version for schedule in schedules]
        records = await self._store.records_by_name([PREFIX + schedule.name for schedule in schedules])
        for schedule, version in zip(schedules, versions, strict=True):
            if schedule.version == version:  # Otherwise this node has since written something newer.
                self.adopt(schedule, records.get(PREFIX + schedule.name))

    async def follow(self, heads: Heads) -> None:
        """Catch up with the declared schedules that other nodes have stopped, started or moved."""
        flags = with_prefix(heads, FLAGGED)
        candidates = {*self._flags, *(self._schedules[name] for name in flags if name in self._env.catalog.schedules)}
        await self.refresh([each for each in candidates if flags.get(each.name) != self._flags.get(each)])

    async def lookup(self, name: str) -> ScheduleState | None:
        """The schedule with this name, read afresh if the store has it."""
        schedule = self.get(name)
        if schedule is None:
            return self._read_added(await self._store.read_one(PREFIX + name)) if is_name(name) else None
        if not schedule.local or self._env.client:
            await self.refresh([schedule])
        return None if schedule.cursor.halt == "removed" else schedule

    async def added_page(self, prefix: str, after: str, size: int) -> tuple[list[ScheduleState], str | None]:
        """The added schedules among the next `size` stored ones by name, and the `after` of the next page if any."""
        records = await self._store.scan(PREFIX + prefix, PREFIX + after, size)
        schedules = [schedule for record in records if (schedule := self._read_added(record))]
        return schedules, records[-1].name.removeprefix(PREFIX) if len(records) == size else None

    def added(self, name: str, stored: StoredSchedule, version: str = "") -> ScheduleState:
        """The state of a schedule that was added to the store, with this node's code for it."""
        catalog = self._env.catalog
        schedule = ScheduleState(name, catalog.jobs.get(stored.rule.target), stored.rule, stored.cursor, version)
        if stored.rule.heeds_exclude:
            schedule.exclude = catalog.exclude
        return schedule

    async def edit(self, name: str, edit: Edit) -> tuple[StoredSchedule | None, StoredSchedule | None]:
        """Change a stored schedule, trying again if it changes meanwhile. Returns it as it was, and as it is now."""
        while True:
            record = await self._store.read_one(PREFIX + name)
            before = self.read(record)
            after = edit(before)
            if after == before:
                self._adopt_if_declared(name, record)
                return before, after
            change = self.change(name, record, after)
            if await self._store.swap_one(change) == "applied":
                self.changed(name, change)
                return before, after

    def change(self, name: str, record: Record | None, after: StoredSchedule | None) -> Change:
        """The change that replaces a schedule's record, or deletes it."""
        new = after.record(name, self._env.unique_id(), self._env.tuning.jitter) if after else Record(PREFIX + name, "")
        return Change(record.version if record else "", new)

    def changed(self, name: str, change: Change) -> None:
        """Record that such a change has been applied."""
        self._adopt_if_declared(name, change.record)
        self.on_edited()

    def _adopt_if_declared(self, name: str, record: Record | None) -> None:
        if name in self._env.catalog.schedules:
            self.adopt(self._schedules[name], record)

    def _read_added(self, record: Record | None) -> ScheduleState | None:
        stored = self.read(record)
        if not record or not stored or not stored.rule.added:
            return None
        return self.added(record.name.removeprefix(PREFIX), stored, record.version)
