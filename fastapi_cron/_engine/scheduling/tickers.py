"""The services that fire schedules when they are due: local ones, declared ones and added ones."""

import asyncio
from abc import abstractmethod
from collections.abc import Sequence

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.members import Member
from fastapi_cron._engine.runs.memory_keeper import MemoryKeeper
from fastapi_cron._engine.runs.runner import STARTS_PER_TURN
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.agenda import Agenda
from fastapi_cron._engine.scheduling.coordination import Coordination
from fastapi_cron._engine.scheduling.decider import Backlog, Decider
from fastapi_cron._engine.scheduling.firing import Firing
from fastapi_cron._engine.scheduling.notes import Notes
from fastapi_cron._engine.scheduling.state import PREFIX, ScheduleState
from fastapi_cron._engine.scheduling.timetable import Timetable
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import Heads, read_added_lane
from fastapi_cron._util.clock import HOUR, MINUTE, NEVER, Timer
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.text import printable
from fastapi_cron.stores.base import MAX_BATCH, Change, Query, Record

ADDED_BATCH = 250
LASTING_BACKLOG = 250
"""Milliseconds for which a ticker must be busy before other nodes are told."""


class _Ticker(Service):
    """A service that keeps track of how long it has been busy."""

    shared_as = ""
    """The name under which its backlog is published, if other nodes fire the same schedules."""

    def __init__(self, env: Environment, timetable: Timetable) -> None:
        super().__init__(env)
        self.on_backlog = Hook[str, list[tuple[int, int]]]()
        """Called with `shared_as` and the latest busy stretches, when a backlog has lasted and when it is over."""
        self._timetable = timetable
        self._backlog = Backlog()
        self._lasting: Timer | None = None
        self._has_lasted = False

    def inherit_backlog(self, members: Sequence[Member]) -> None:
        """Count the time in which these nodes were busy as this ticker's own. Call this before `start`."""
        now = self._clock.now()
        self._backlog.inherit(each for member in members for each in member.busy_stretches(self.shared_as, now))

    def stop(self) -> "asyncio.Task[None] | None":
        if not (step := super().stop()):
            self._end_backlog(self._clock.now())
        return step

    @abstractmethod
    async def _fire_due(self, now: int) -> int:
        """Fire what is due by `now`, and return when the next fire is due."""

    async def step(self) -> None:
        now = self._clock.now()
        self._backlog.begin(now)
        if self.shared_as and not self._lasting:
            self._lasting = self._clock.call_later(LASTING_BACKLOG, self._publish_backlog)
        try:
            due = await self._fire_due(now)
        except Exception:
            self._backlog.discard()
            self._end_backlog(now)
            raise
        if due > (now := self._clock.now()) or not self._active:
            self._end_backlog(now)
        self.wake(due)

    def _publish_backlog(self) -> None:
        self._has_lasted = True
        self.on_backlog(self.shared_as, self._backlog.latest())

    def _end_backlog(self, now: int) -> None:
        self._backlog.end(now)
        if self._lasting:
            self._lasting.cancel()
            self._lasting = None
        if self._has_lasted:
            self._has_lasted = False
            self.on_backlog(self.shared_as, self._backlog.latest())


class _AgendaTicker(_Ticker):
    """A ticker for schedules that are held in memory."""

    local: bool

    def __init__(self, env: Environment, timetable: Timetable) -> None:
        super().__init__(env, timetable)
        self._agenda = Agenda()
        timetable.on_moved.add(self._plan_if_own)

    def _plan_if_own(self, schedule: ScheduleState) -> None:
        if schedule.local != self.local or self._env.client:
            return
        settings = self._env.settings
        rule = schedule.rule
        if schedule.job is None or schedule.missing or rule.lacks_calendar or not settings.fires(rule.kind):
            self._agenda.plan(schedule, NEVER)
        elif not rule.distributed or settings.works_on(schedule.job.policy.queue):
            self._plan(schedule)

    def _plan(self, schedule: ScheduleState) -> None:
        look = fires.next_look(schedule.name, schedule.rule, schedule.cursor, self._env.tuning.jitter)
        if schedule.not_before > look:
            look = schedule.not_before
        if self._agenda.plan(schedule, look):
            self.wake(look)


class LocalTicker(_AgendaTicker):
    """Fires the schedules that belong to this process. It never waits for the store."""

    activity = "Firing local schedules"
    local = True

    def __init__(
        self, env: Environment, timetable: Timetable, memory: MemoryKeeper, coordination: Coordination, notes: Notes
    ) -> None:
        super().__init__(env, timetable)
        self._memory = memory
        self._coordination = coordination
        self._notes = notes

    async def _fire_due(self, now: int) -> int:
        decider = Decider(now, self._backlog, self._env.tuning.jitter)
        for schedule in self._agenda.take_due(now, STARTS_PER_TURN):
            if schedule.cursor.spent:
                if not self._memory.has_unfinished(schedule.name):
                    self._timetable.discard(schedule)
                continue
            coordinated = schedule.coordinator is not None
            busy = self._memory.is_busy(schedule.key) or (coordinated and self._coordination.is_asking(schedule))
            schedule.cursor, fire, exclusive, notes = decider.decide(schedule, busy)
            self._plan(schedule)
            if fire is not None and schedule.job:
                run = schedule.new_run(schedule.job, fire, now, exclusive=exclusive)
                if coordinated:
                    self._coordination.ask(schedule, run, fire)
                else:
                    self._memory.add(run)
            for note in notes:
                self._notes.report(schedule, note)
        return self._agenda.next_due()


class DeclaredTicker(_AgendaTicker):
    """Fires the stored schedules that are declared in this node's code or settings."""

    activity = "Firing declared schedules"
    shared_as = "declared"
    local = False

    def __init__(self, env: Environment, timetable: Timetable, firing: Firing) -> None:
        super().__init__(env, timetable)
        self._firing = firing

    async def _fire_due(self, now: int) -> int:
        while self._active and (schedules := self._agenda.take_due(now, MAX_BATCH)):
            try:
                await self._timetable.refresh(await self._firing.fire(schedules, self._backlog))
            finally:
                for schedule in schedules:
                    self._plan_if_own(schedule)
            await asyncio.sleep(0)
        return self._agenda.next_due()


class AddedTicker(_Ticker):
    """Fires the schedules that were added to the store. They are read only when they are due."""

    activity = "Firing added schedules"
    shared_as = "added"

    def __init__(self, env: Environment, store: StoreClient, timetable: Timetable, firing: Firing) -> None:
        super().__init__(env, timetable)
        self.on_emptied = Hook[()]()
        """Called when a lane has no more due schedules, so that a poll can tell when its next one is due."""
        self._store = store
        self._firing = firing
        self._heads: dict[str, int] = {}

    def hint(self, heads: Heads) -> None:
        """Take note of the latest poll."""
        self._heads = {lane: due for lane, due in heads.items() if self._takes(lane)}
        self.wake(min(self._heads.values(), default=NEVER))

    async def _fire_due(self, now: int) -> int:
        lanes = [lane for lane, due in self._heads.items() if due <= now]
        while lanes and self._active:  # The lanes take turns, so that a crowded one holds up no other.
            lane = lanes.pop(0)
            if await self._fire_batch(lane, now) == ADDED_BATCH:
                lanes.append(lane)
            else:
                self._heads.pop(lane, None)
                self.on_emptied()
            await asyncio.sleep(0)
        return min(self._heads.values(), default=NEVER)

    async def _fire_batch(self, lane: str, now: int) -> int:
        """Deal with a batch of a lane's due schedules, and return its size."""
        records = await self._store.due([lane], now, ADDED_BATCH)
        schedules = []
        tidied = []
        for record in records:
            name = record.name.removeprefix(PREFIX)
            stored = self._timetable.read(record)
            if stored is None or stored.rule.target not in self._env.catalog.jobs:
                fault = f"targets {stored.rule.target!r}, which is not a job here" if stored else "cannot be read"
                sentence = f"{printable(name)}: its stored schedule {fault}. Replace or remove it."
                self._env.problems.add_incident(record.name, sentence, HOUR + MINUTE)
                tidied.append(self._postponed(record, now))
            elif stored.cursor.spent:  # A timeout that fired a day ago, and that no ending has deleted.
                unfinished = await self._store.find(Query(["queued", "running"], name, limit=1))
                deleted = Change(record.version, Record(record.name, ""))
                tidied.append(self._postponed(record, now) if unfinished else deleted)
            else:
                schedules.append(self._timetable.added(name, stored, record.version))
        await self._store.swap(tidied)
        await self._firing.fire(schedules, self._backlog)
        return len(records)

    def _postponed(self, record: Record, now: int) -> Change:
        return Change(record.version, record._replace(version=self._env.unique_id(), due=now + HOUR))

    def _takes(self, lane: str) -> bool:
        kind, target, calendar = read_added_lane(lane) or ("", "", "")
        if calendar and not self._env.catalog.calendars.get(calendar):
            return False
        job = self._env.catalog.jobs.get(target)
        settings = self._env.settings
        return job is not None and settings.fires(kind) and settings.works_on(job.policy.queue)
