"""Claiming queued runs, and no more of them than this node can begin."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.capacity import Capacity
from fastapi_cron._engine.runs.limits import Limiter, Offer
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.stored_keeper import ClaimRequest, StoredKeeper
from fastapi_cron._engine.runs.waiting_lanes import WaitingLane, WaitingLanes
from fastapi_cron._engine.runs.writer import Writer
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._util.clock import NEVER
from fastapi_cron._util.hooks import Hook
from fastapi_cron.stores.base import Row, in_turn

EMPTY_PAUSE = 2
"""Milliseconds before polling after a claim that found nothing. A row that cannot be claimed would spin otherwise."""


class _Group(NamedTuple):
    """What the lanes have in common that are claimed together, in the order of their runs' priorities."""

    needs_slot: bool
    suspect: bool
    queue: str
    lease: int


class Worker(Service):
    """Claims from the waiting lanes whenever one is due and the node has room."""

    activity = "Claiming runs"

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        lanes: WaitingLanes,
        capacity: Capacity,
        limiter: Limiter,
        keeper: StoredKeeper,
        writer: Writer,
    ) -> None:
        super().__init__(env)
        self.on_emptied = Hook[[int]]()
        """Called with the instant at which to poll, when lanes have no more due runs. They may have later ones."""
        self._store = store
        self._lanes = lanes
        self._capacity = capacity
        self._limiter = limiter
        self._keeper = keeper
        self._writer = writer
        self._turns = itertools.count(1)
        self._last_turns: dict[str, int] = {}
        """When each queue last got a child process, so that the queues take turns."""
        self._leases: dict[tuple[str, str], int] = {}
        """The longest lease among the declared schedules of each job and kind. Their lane is claimed for that long."""
        for each in env.catalog.schedules.values():
            key = each.job.name, each.rule.kind
            self._leases[key] = max(each.rule.lease or env.settings.lease, self._leases.get(key, 0))
        lanes.on_hint.add(lambda lane: self.wake(self._ready_at(lane)))
        capacity.on_freed.add(self.resume)
        writer.on_written.add(self.resume)
        keeper.on_ended.add(self._free_place)

    def resume(self) -> None:
        """Check the waiting lanes again, because there may be room for them now."""
        if self._lanes:
            self.wake()

    async def step(self) -> None:
        await self._keeper.start_unanswered()
        # There is no pause between rounds, so the store works on the next claim while the loop executes the last.
        while (due := min(map(self._ready_at, self._lanes), default=NEVER)) <= (now := self._clock.now()):
            groups: dict[_Group, list[WaitingLane]] = {}
            for lane in self._lanes:
                if self._ready_at(lane) <= now:
                    groups.setdefault(self._group_of(lane), []).append(lane)
            for group in sorted(groups, key=self._precedence):
                await self._serve(group, groups[group])
        self.wake(due)

    async def _serve(self, group: _Group, lanes: Sequence[WaitingLane]) -> None:
        """One request claims from many lanes, but only if their runs all need the same room and have no limits."""
        lanes = [lane for lane in lanes if self._room(lane)]
        free = [lane for lane in lanes if not lane.job.policy.limited]
        plain = [lane for lane in free if not self._capacity.needs_process(lane.job)] or free
        if len(plain) < len(lanes):
            await self._admit(group, list(set(lanes).difference(plain)), plain)
        if plain and self._room(plain[0]):
            await self._claim(group, plain)

    async def _claim(self, group: _Group, lanes: Sequence[WaitingLane]) -> None:
        room = self._room(lanes[0])
        now = self._clock.now()
        with self._lanes.checking_out(lanes) as empty, self._keeper.claiming() as request:
            request.reserve(lanes[0].parts, lanes[0].job, room)
            rows = await self._store.claim(
                [lane.name for lane in lanes], now, room, request.token.text, now + group.lease
            )
            self._start(lanes[0], rows)
            if len(rows) < room:
                empty.update(lanes)
                self.on_emptied(0 if rows else self._clock.now() + EMPTY_PAUSE * self._env.tuning.resolution)

    async def _admit(self, group: _Group, gated: Sequence[WaitingLane], plain: Sequence[WaitingLane]) -> None:
        """Start the runs of `gated` lanes that are within their limits, and not behind those of `plain` lanes."""
        offers: dict[WaitingLane, Offer] = {}
        with self._lanes.checking_out(gated) as empty:
            for lane in sorted(gated, key=lambda lane: lane.name):
                offer = offers[lane] = await self._limiter.offer(lane.job, lane.name, max(self._room(lane), 1))
                lane.blocked_until = offer.blocked_until
                if not offer.rows and not offer.blocked_until:
                    empty.add(lane)
                    self.on_emptied(0)
        candidates = [(row, lane) for lane, offer in offers.items() for row in offer.rows]
        if not candidates:
            return
        if plain and (room := self._room(plain[0])):
            rows = await self._store.peek([lane.name for lane in plain], self._clock.now(), room)
            candidates += [(row, plain[0]) for row in rows]
        with self._keeper.claiming() as request:
            chosen: dict[WaitingLane, list[Row]] = {}
            for row, lane in sorted(candidates, key=lambda each: in_turn(each[0])):
                if self._room(lane):
                    request.reserve(lane.parts, lane.job, 1)
                    chosen.setdefault(lane, []).append(row)
            for lane, rows in chosen.items():
                if lane in offers and await self._limiter.admit(offers[lane], rows):
                    self._start(lane, await self._claim_rows(rows, request, group.lease))

    async def _claim_rows(self, rows: Sequence[Row], request: ClaimRequest, lease: int) -> list[Row]:
        """Claim these very rows, and return those that no other node has claimed first."""
        now = self._clock.now()
        claimed = [row._replace(state="running", due=now + lease, since=now, token=request.token.text) for row in rows]
        done = await self._store.update([(row.token, new) for row, new in zip(rows, claimed, strict=True)])
        return list(itertools.compress(claimed, done))

    def _start(self, lane: WaitingLane, rows: Sequence[Row]) -> None:
        if rows and lane.job.policy.background:
            self._last_turns[lane.parts.queue] = next(self._turns)
        self._keeper.start(rows)

    def _free_place(self, run: RunData, _: Ending) -> None:
        if run.job and run.job.policy.concurrency:
            self._lanes.unblock(run.job)

    def _group_of(self, lane: WaitingLane) -> _Group:
        parts = lane.parts
        lease = self._leases.get((parts.target, parts.bypass), self._env.settings.lease)
        return _Group(not parts.bypass, parts.suspect, parts.queue, lease)

    def _precedence(self, group: _Group) -> tuple[bool, bool, int]:
        """Schedules go first, then suspects, which have waited longest. After that the queues take turns."""
        return group.needs_slot, not group.suspect, self._last_turns.get(group.queue, 0)

    def _room(self, lane: WaitingLane) -> int:
        if not lane.parts.bypass and self._writer.is_behind:
            return 0
        return self._capacity.room(lane.parts, lane.job)

    def _ready_at(self, lane: WaitingLane) -> int:
        return max(lane.due, lane.blocked_until) if self._room(lane) else NEVER
