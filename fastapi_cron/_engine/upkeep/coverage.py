"""Noticing work that no live node can take."""

from typing import TYPE_CHECKING, NamedTuple

from fastapi_cron._engine.fleet.members import Inventory, Member
from fastapi_cron._engine.scheduling.entry import Entry, next_look
from fastapi_cron._engine.service import Duty
from fastapi_cron._engine.storage.lanes import read_added_lane, read_lane
from fastapi_cron._util.clock import MINUTE, SECOND
from fastapi_cron._util.log import logger

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

INTERVAL = 30 * SECOND
PATIENCE = MINUTE
"""How long a declared schedule's fire must have waited, with some node alive: longer than a start or a deploy takes."""


class _Work(NamedTuple):
    """What a node must have and do to take some runs, or to fire a schedule."""

    job: str
    kind: str
    queue: str | None = None
    """`None` for a schedule, which belongs to the queue that its job has on that node."""
    declared: str = ""
    """The name of the schedule, if the node must declare it."""


class Coverage(Duty):
    """Compares what is waiting with what the live nodes work on, and logs what is left over."""

    doing = "Looking for work that no node can take"
    chore = True

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self._logged: list[str] = []

    async def step(self) -> int:
        unknown = await self.unknown_jobs()
        if unknown and unknown != self._logged:
            logger.warning(
                "No live node can take the runs or schedules of %s. They wait for a node that has the job, works on "
                "its queue and has their kind switched on; or cancel, stop or remove them.",
                ", ".join(map(repr, unknown[:20])),
            )
        self._logged = unknown
        return self.clock.now() + INTERVAL

    async def unknown_jobs(self) -> list[str]:
        """The jobs whose queued runs, added schedules or overdue declared ones no live node can take."""
        wanted = await self._waiting() | self._left_to_others()
        members = await self.node.fleet.live() if wanted else []
        # A schedule whose kind is switched off on every node is idle on purpose.
        off = set.intersection(*(set(member.off) for member in members)) if members else set()
        wanted = {work for work in wanted if work.queue or work.kind not in off}
        for member in members:
            if wanted and member.work and (inventory := await self.node.fleet.inventory_of(member)):
                wanted = _beyond(wanted, member, inventory)
        entries = [self.node.timetable.entries[work.declared] for work in wanted if work.declared]
        overdue = await self._overdue(entries, members[-1].started) if members else []
        return sorted({*overdue, *(work.job for work in wanted if not work.declared)})

    async def _waiting(self) -> set[_Work]:
        wanted = set()
        for name in await self.node.link.heads():
            if lane := read_lane(name):
                wanted.add(_Work(lane.target, lane.bypass, lane.queue))
            elif added := read_added_lane(name):
                wanted.add(_Work(added[1], added[0]))
        return wanted

    def _left_to_others(self) -> set[_Work]:
        """The declared schedules that fire from the store, but not through this node."""
        node, settings = self.node, self.node.settings
        return {
            _Work(entry.job.name, entry.rule.kind, declared=entry.name)
            for entry in node.timetable.entries.values()
            if entry.job
            and not entry.local
            and (node.client or not (settings.works_on(entry.job.policy.queue) and settings.fires(entry.rule.kind)))
        }

    async def _overdue(self, entries: list[Entry], alive_since: int) -> list[str]:
        await self.node.timetable.refresh(entries)
        limit = self.clock.now() - PATIENCE
        return [
            entry.name
            for entry in entries
            if max(next_look(entry.name, entry.rule, entry.cursor, self.clock.real), alive_since) < limit
        ]


def _beyond(wanted: set[_Work], member: Member, inventory: Inventory) -> set[_Work]:
    """The work that this node cannot take."""
    homes = {job: queue for queue, jobs in inventory.jobs.items() for job in jobs}
    declared = {"", *(name for names in inventory.rules.values() for name in names)}
    return {
        work
        for work in wanted
        if work.job not in homes
        or work.declared not in declared
        or work.kind in member.off
        or not member.works_on(work.queue or homes[work.job])
    }
