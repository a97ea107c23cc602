"""Noticing work that no live node can take."""

from typing import NamedTuple

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.inventory import Inventory
from fastapi_cron._engine.fleet.members import Member, Members
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.state import ScheduleState
from fastapi_cron._engine.scheduling.timetable import Timetable
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import AddedLane, Heads, read_added_lane, read_run_lane, waiting_runs
from fastapi_cron._util.clock import MINUTE, SECOND
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import listing

OVERDUE = MINUTE
"""How long a declared schedule's fire must have waited while some node was alive. A start or a deploy takes less."""


def describe_unknown(jobs: list[str]) -> str:
    """The sentence for what `Coverage.unknown_jobs` has found."""
    return (
        f"No live node can take the runs or schedules of {listing(map(repr, jobs))}. They wait for a node that has the "
        "job, works on its queue and has their kind switched on; or cancel, stop or remove them."
    )


class _Work(NamedTuple):
    """What a node must have and do to take some runs, or to fire a schedule."""

    job: str
    kind: str
    queue: str | None = None
    """`None` for a schedule, which belongs to the queue that its job has on that node."""
    declared: str = ""
    """The name of the schedule, if the node must declare it."""
    begun: bool = False
    """Whether the node's version of the job must be a workflow."""


class Coverage(Service):
    """Compares what is waiting with what the live nodes work on, and logs what is left over."""

    activity = "Looking for work that no node can take"

    def __init__(self, env: Environment, store: StoreClient, members: Members, timetable: Timetable) -> None:
        super().__init__(env)
        self.interval = max(30 * SECOND, env.settings.lease)
        self._store = store
        self._members = members
        self._timetable = timetable
        self._logged: list[str] = []
        self._added: list[AddedLane] = []
        """The lanes of added schedules that have a calendar, as of the latest poll."""

    def hint(self, heads: Heads) -> None:
        """Take note of the latest poll."""
        self._added = [added for lane in heads if (added := read_added_lane(lane)) and added.calendar]

    async def missing_calendars(self) -> dict[str, str]:
        """A problem for each calendar that stored schedules name, and that this node lacks. See `monitor.Check`."""
        catalog = self._env.catalog
        users: dict[str, set[str]] = {}
        for _, target, calendar in self._added:
            if target in catalog.jobs and not catalog.calendars.get(calendar):
                users.setdefault(calendar, set()).add(target)
        for schedule in self._timetable.lacking_calendars():
            users.setdefault(schedule.rule.calendar or "", set()).add(schedule.name)
        return {
            f"calendar/{calendar}": (
                f"Schedules of {listing(map(repr, sorted(jobs)))} use the calendar {calendar!r}, which the node "
                f"{self._env.node_id} does not have, so it does not fire them. Add the calendar to "
                "ScheduleModule(calendars=...), or replace or remove those schedules."
            )
            for calendar, jobs in users.items()
        }

    async def step(self) -> None:
        unknown = await self.unknown_jobs(await self._members.live())
        if unknown and unknown != self._logged:
            logger.warning("%s", describe_unknown(unknown))
        self._logged = unknown

    async def unknown_jobs(self, members: list[Member]) -> list[str]:
        """The jobs whose queued runs, added schedules or overdue declared schedules none of these nodes can take."""
        wanted = await self._waiting() | self._left_to_others()
        # A schedule whose kind is switched off on every node is idle on purpose.
        off = set.intersection(*(set(member.off) for member in members)) if members else set()
        wanted = {work for work in wanted if work.queue or work.kind not in off}
        for member in members:
            if wanted and member.work and (inventory := await self._members.inventory_of(member)):
                wanted = _beyond(wanted, member, inventory)
        declared = [schedule for work in wanted if (schedule := self._timetable.get(work.declared))]
        overdue = await self._overdue(declared, members[-1].started) if members else []
        return sorted({*overdue, *(work.job for work in wanted if not work.declared)})

    async def _waiting(self) -> set[_Work]:
        wanted = set()
        for lane, due in (await self._store.heads()).items():
            if (runs := waiting_runs(lane, due)) and (parts := read_run_lane(runs[0])):
                wanted.add(_Work(parts.target, parts.bypass, parts.queue, begun=parts.begun))
            elif added := read_added_lane(lane):
                wanted.add(_Work(added.target, added.kind))
        return wanted

    def _left_to_others(self) -> set[_Work]:
        """The declared schedules that fire from the store, but not through this node."""
        env = self._env
        settings = env.settings
        return {
            _Work(each.job.name, each.rule.kind, declared=each.name)
            for each in self._timetable
            if each.job
            and not each.local
            and (env.client or not (settings.works_on(each.job.policy.queue) and settings.fires(each.rule.kind)))
        }

    async def _overdue(self, schedules: list[ScheduleState], alive_since: int) -> list[str]:
        await self._timetable.refresh(schedules)
        limit = self._clock.now() - OVERDUE
        return [
            each.name
            for each in schedules
            if max(fires.next_look(each.name, each.rule, each.cursor, self._env.tuning.jitter), alive_since) < limit
        ]


def _beyond(wanted: set[_Work], member: Member, inventory: Inventory) -> set[_Work]:
    """The work that `member` cannot take."""
    queues = {job: queue for queue, jobs in inventory.jobs.items() for job in jobs}
    declared = {"", *(name for names in inventory.rules.values() for name in names)}
    return {
        work
        for work in wanted
        if work.job not in queues
        or work.declared not in declared
        or (work.begun and work.job not in inventory.workflows)
        or work.kind in member.off
        or not member.works_on(work.queue or queues[work.job])
    }
