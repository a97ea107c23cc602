"""Claiming queued runs, and no more of them than this node can start."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from fastapi_cron._engine.runs import limits
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.service import Duty
from fastapi_cron._engine.storage.lanes import Lane, read_lane
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.rule import KINDS
from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import MAX_BATCH, Row, in_turn

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node


class _Group(NamedTuple):
    """Lanes whose runs compete for the same room, and are claimed together."""

    suspect: bool
    slotted: bool
    queue: str
    lease: int


class _Waiting:
    """A lane that is believed to hold runs."""

    def __init__(self, group: _Group, job: Job, due: int) -> None:
        self.group, self.job, self.due = group, job, due
        self.blocked_until = 0


class Worker(Duty):
    """Claims from the lanes that hints have named. A lane is forgotten when a claim finds it drained."""

    doing = "Claiming runs"

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self.paused: set[str] = set()
        self._lanes: dict[str, _Waiting] = {}
        self._busy: Counter[str] = Counter()
        self._has_suspect = False
        self._leases: dict[tuple[str, str], int] = {}
        """The longest lease among the declared schedules of each job and kind. Their lane is claimed for that long."""
        for each in node.catalog.schedules.values():
            key = each.job.name, each.rule.kind
            self._leases[key] = max(each.rule.lease or node.settings.lease, self._leases.get(key, 0))

    def hint(self, heads: Mapping[str, int], *, new: bool = True) -> None:
        """Note lanes that have queued runs. `new` runs may be within a limit that holds up the older ones."""
        for name, due in heads.items():
            waiting = self._lanes.get(name)
            if waiting is None:
                if not (lane := read_lane(name)) or not self.takes(lane):
                    continue
                waiting = self._lanes[name] = _Waiting(self._group(lane), self.node.catalog.jobs[lane.target], due)
            waiting.due = min(waiting.due, due)
            if new and waiting.job.policy.concurrency_key:
                waiting.blocked_until = 0
            self.wake(self._ready_at(waiting))

    def takes(self, lane: Lane) -> bool:
        """Whether this node executes this lane's runs."""
        node = self.node
        if node.client or lane.target not in node.catalog.jobs or not node.settings.works_on(lane.queue):
            return False
        return lane.bypass not in KINDS or node.settings.fires(lane.bypass)

    def release(self, attempt: Attempt) -> None:
        """Free the slot of an attempt that has ended."""
        if attempt.slotted:
            self._busy[attempt.run.queue] -= 1
            self.resume()

    def resume(self) -> None:
        """Look again at the lanes that were waiting for room."""
        if self._lanes:
            self.wake()

    def recorded(self, attempt: Attempt) -> None:
        """Free what an attempt holds until the store knows that it has ended."""
        if attempt.alone:
            self._has_suspect = False
            self.wake()
        if attempt.target_job.policy.concurrency:
            for waiting in self._lanes.values():
                if waiting.job.ledger == attempt.target_job.ledger:
                    waiting.blocked_until = 0
                    self.wake()

    async def step(self) -> int:
        if self.node.claims.doubtful:
            self._start(await self.node.claims.recover(), self.node.settings.lease)
        # Without a pause, so that the store works on the next claim while the loop executes the last.
        while (due := min(map(self._ready_at, self._lanes.values()), default=NEVER)) <= (now := self.clock.now()):
            await self._take_from_each_group(now)
        return due

    async def _take_from_each_group(self, now: int) -> None:
        groups: dict[_Group, list[str]] = {}
        for name, waiting in self._lanes.items():
            if self._ready_at(waiting) <= now:
                groups.setdefault(waiting.group, []).append(name)
        for group in sorted(groups, key=lambda group: (group.slotted, not group.suspect)):
            limited = [name for name in groups[group] if self._lanes[name].job.policy.limited]
            plain = [name for name in groups[group] if not self._lanes[name].job.policy.limited]
            if limited and self._room(group):
                await self._admit(group, limited, plain)
            if plain and self._room(group):
                await self._claim(group, plain)

    async def _claim(self, group: _Group, names: list[str]) -> None:
        link, room, now = self.node.link, self._room(group), self.clock.now()
        # Forgotten first, so that a hint which arrives during the claim is not lost.
        before = {name: self._lanes.pop(name).due for name in names}
        rows: Sequence[Row] | None = None
        try:
            with self.node.claims.claiming() as token:
                rows = await link.claim(names, now, room, token, now + group.lease)
                self._start(rows, group.lease)
        finally:
            if rows is None or len(rows) == room:
                self.hint(before, new=False)
            else:
                self._look_again(found=bool(rows))

    async def _admit(self, group: _Group, limited: list[str], plain: list[str]) -> None:
        """Start those runs of limited jobs that are both within their limits and first in line."""
        link, room, offers = self.node.link, self._room(group), []
        for name in limited:
            waiting = self._lanes.pop(name)
            offer = None
            try:
                offer = await limits.offer(self.node, waiting.job, name, room)
                offers.append(offer)
            finally:
                if offer and offer.drained:
                    self._look_again(found=True)
                elif name not in self._lanes:
                    waiting.blocked_until = offer.blocked_until if offer else 0
                    self._lanes[name] = waiting
        rows = [row for offer in offers for row in offer.rows]
        if rows and plain:
            rows += await link.peek(plain, self.clock.now(), room)
        first = {row.id for row in sorted(rows, key=in_turn)[:room]}
        for offer in offers:
            if chosen := [row for row in offer.rows if row.id in first]:
                with self.node.claims.claiming() as token:
                    self._start(await limits.admit(self.node, offer, chosen, token, group.lease), group.lease)

    def _look_again(self, *, found: bool) -> None:
        """Ask the store when drained lanes are next due. The pause stops a row that cannot be claimed from spinning."""
        self.node.poller.wake(0 if found or not self.clock.real else self.clock.now() + 2)

    def _start(self, rows: Sequence[Row], lease: int) -> None:
        """Execute rows that were claimed for `lease`. A run with another lease has its claim renewed at once."""
        for row in rows:
            run = RunData.load(row)
            attempt = self.node.claims.take(run)
            if run.suspect:
                attempt.alone = self._has_suspect = True
            if run.lease and run.lease != lease:
                self.node.heartbeat.hurry(run.lease)
            if not run.bypass:
                attempt.slotted = True
                self._busy[run.queue] += 1

    def _group(self, lane: Lane) -> _Group:
        lease = self._leases.get((lane.target, lane.bypass), self.node.settings.lease)
        return _Group(lane.suspect, not lane.bypass, lane.queue, lease)

    def _room(self, group: _Group) -> int:
        if group.queue in self.paused or self.node.stopping or (group.suspect and self._has_suspect):
            return 0
        if group.slotted and self.node.outbox.full:
            return 0
        free = self.node.settings.slots(group.queue) - self._busy[group.queue] if group.slotted else MAX_BATCH
        return max(0, min(free, 1 if group.suspect else MAX_BATCH))

    def _ready_at(self, waiting: _Waiting) -> int:
        return max(waiting.due, waiting.blocked_until) if self._room(waiting.group) else NEVER
