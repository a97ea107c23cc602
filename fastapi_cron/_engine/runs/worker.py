"""Claiming queued runs, and no more of them than this node can begin."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.capacity import Capacity, Demand
from fastapi_cron._engine.runs.limits.admission import Round, group_of, place_key
from fastapi_cron._engine.runs.limits.gates import Doorbell
from fastapi_cron._engine.runs.limits.key_lines import KeyLines, gate_id
from fastapi_cron._engine.runs.limits.ledgers import Ledgers
from fastapi_cron._engine.runs.lookahead import Lookahead
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.stored_keeper import StoredKeeper
from fastapi_cron._engine.runs.waiting_lanes import WaitingLane, WaitingLanes
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import GateLane, Heads, read_gate_lane, read_run_lane
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.clock import NEVER
from fastapi_cron._util.hooks import Hook
from fastapi_cron.stores.base import Row

EMPTY_PAUSE = 2
"""Milliseconds before polling after a claim that found nothing. A row that cannot be claimed would spin otherwise."""


class _Terms(NamedTuple):
    """What the lanes have in common whose runs are claimed together, in the order of their priorities."""

    needs_slot: bool
    suspect: bool
    queue: str
    lease: int


class _Tools(NamedTuple):
    """What every claimer works with."""

    store: StoreClient
    lanes: WaitingLanes
    capacity: Capacity
    ledgers: Ledgers
    keeper: StoredKeeper
    on_emptied: Callable[[int], None]
    on_process_taken: Callable[[str], None]


class Worker(Service):
    """Hands each waiting lane to a claimer, and wakes the claimers when there is room for their runs.

    The claimers work side by side, so a queue whose jobs have limits does not slow down another.
    As a service, it starts the runs that were claimed by a request whose answer never came.
    """

    activity = "Recovering claims"

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        lanes: WaitingLanes,
        capacity: Capacity,
        ledgers: Ledgers,
        keeper: StoredKeeper,
        doorbell: Doorbell,
    ) -> None:
        super().__init__(env)
        self.on_emptied = Hook[int]()
        """Called with the instant at which to poll, when lanes have no more due runs. They may have later ones."""
        self._tools = _Tools(store, lanes, capacity, ledgers, keeper, self.on_emptied, self._count_turn)
        self._doorbell = doorbell
        self._claimers: dict[str, dict[_Terms, _Claimer]] = {}
        """The claimers of each queue."""
        self._gate_lanes: dict[str, set[GateLane]] = {}
        """The lanes of gates that wait for an instant or a place, by ledger. This node need not take their runs."""
        self._turns = itertools.count(1)
        self._last_turns: dict[str, int] = {}
        """When each queue last got a child process, so that the queues take turns."""
        self._leases: dict[tuple[str, str], int] = {}
        """The longest lease among the declared schedules of each job and kind. Their lane is claimed for that long."""
        for each in env.catalog.schedules.values():
            key = each.job.name, each.rule.kind
            self._leases[key] = max(each.rule.lease or env.settings.lease, self._leases.get(key, 0))
        lanes.on_hint.add(self._assign)
        capacity.on_freed.add(self._freed)
        keeper.on_leaving.add(self._free_place)

    def start(self) -> None:
        super().start()
        for claimer in self.claimers():
            claimer.start()
        self.resume()

    def resume(self) -> None:
        """Wake every claimer that has due runs. Schedules go first, then suspects, and then the queues take turns."""
        for claimer in sorted(self.claimers(), key=self._precedence):
            claimer.resume()

    def polled(self, heads: Heads) -> None:
        """Take note of the latest poll."""
        self._gate_lanes = {}
        for gates in filter(None, map(read_gate_lane, heads)):
            parts = read_run_lane(gates.lane)
            if parts and not gates.turns and (job := self._env.catalog.jobs.get(parts.target)):
                self._gate_lanes.setdefault(job.ledger, set()).add(gates)
        self._tools.lanes.hint(heads, new=False)

    def hand_over(self) -> None:
        """Leave the gates that have not been looked at to other nodes, because this one has stopped."""
        self._doorbell.ring(gate_id(lane.name, *each) for lane in self._tools.lanes for each in lane.woken)

    async def step(self) -> None:
        await self._tools.keeper.start_unanswered()

    def claimers(self) -> list["_Claimer"]:
        """The claimers so far. They are services too, and must be stopped."""
        return [claimer for claimers in self._claimers.values() for claimer in claimers.values()]

    def _assign(self, lane: WaitingLane) -> None:
        parts = lane.parts
        lease = self._leases.get((parts.target, parts.bypass), self._env.settings.lease)
        terms = _Terms(not parts.bypass, parts.suspect, parts.queue, lease)
        claimers = self._claimers.setdefault(parts.queue, {})
        if terms not in claimers:
            claimers[terms] = _Claimer(self._env, self._tools, terms)
            if self._active:
                claimers[terms].start()
        claimers[terms].hint(lane)

    def _freed(self, demand: Demand, is_shared: bool) -> None:
        if is_shared:
            self.resume()
        else:
            for claimer in self._claimers.get(demand.queue, {}).values():
                claimer.resume()

    def _free_place(self, run: RunData) -> None:
        """Have the runs looked at that wait for the place which this run is giving up."""
        job = run.job
        if job is None or not job.policy.concurrency:
            return
        lanes = self._tools.lanes
        lanes.unblock(job)
        if not job.policy.concurrency_key:
            return
        key = place_key(group_of(run, job))
        for gates in self._gates_of(job):
            lane = lanes.get(gates.lane)
            if lane and self._tools.capacity.room(lane.parts, lane.job):
                lane.woken.setdefault((gates.priority, key), False)
                self._assign(lane)
            else:
                self._doorbell.ring([gate_id(gates.lane, gates.priority, key)])

    def _gates_of(self, job: Job) -> set[GateLane]:
        own = {gates for lane in self._tools.lanes.sharing_limits(job) for gates in lane.known_gates if not gates.turns}
        return own | self._gate_lanes.get(job.ledger, set())

    def _count_turn(self, queue: str) -> None:
        self._last_turns[queue] = next(self._turns)

    def _precedence(self, claimer: "_Claimer") -> tuple[bool, bool, int]:
        terms = claimer.terms
        return terms.needs_slot, not terms.suspect, self._last_turns.get(terms.queue, 0)


class _Claimer(Service):
    """Claims from lanes whose runs compete for the same room, whenever one of them is due and there is room."""

    activity = "Claiming runs"

    def __init__(self, env: Environment, tools: _Tools, terms: _Terms) -> None:
        super().__init__(env)
        self.terms = terms
        self._tools = tools
        self._lanes: dict[WaitingLane, KeyLines] = {}
        self._lookahead = Lookahead(tools.store, env.clock)
        self._due = NEVER
        """When a lane is next due, whether or not there is room for it."""

    def hint(self, lane: WaitingLane) -> None:
        """Record that there may be something new to claim from a lane."""
        if lane not in self._lanes:
            self._lanes[lane] = KeyLines(self._env, self._tools.store, lane)
        due = lane.ready_at
        self._due = min(self._due, due)
        if self._room(lane):
            self.wake(due)

    def resume(self) -> None:
        """Look at the lanes again, because there may be room for them now."""
        self.wake(self._due)

    async def step(self) -> None:
        # There is no pause between claims, so the store works on the next one while the loop executes the last.
        while self._active and (lanes := self._ready_lanes()):
            process_limits = set(map(self._process_limit, lanes))
            behind_gates = [lane for lane in lanes if lane.gates or lane.woken]
            others = [lane for lane in lanes if not (lane.gates or lane.woken)] if behind_gates else lanes
            lanes = [*behind_gates, *await self._lookahead.narrow(others, self._room(lanes[0]))]
            if behind_gates or len(process_limits) > 1 or any(lane.job.policy.limited for lane in lanes):
                rows = await self._admit(lanes)
            else:
                rows = await self._claim(lanes)
            self._lookahead.taken(rows, lanes)
            if rows and any(process_limits):
                self._tools.on_process_taken(self.terms.queue)
                await asyncio.sleep(0)  # Other queues may be waiting for a child too.

    def _ready_lanes(self) -> list[WaitingLane]:
        """The lanes that are due and have room. This also sets the time of the next step."""
        now = self._clock.now()
        ready = []
        later = NEVER
        rooms: dict[int, int] = {}
        self._due = NEVER
        for lane in self._lanes:
            due = lane.ready_at
            self._due = min(self._due, due)
            if (process_limit := self._process_limit(lane)) not in rooms:
                rooms[process_limit] = self._room(lane)
            if due > now:
                later = min(later, due)
            elif rooms[process_limit]:
                ready.append(lane)
        if not ready:
            self.wake(later)
        return ready

    async def _claim(self, lanes: Sequence[WaitingLane]) -> list[Row]:
        """One request claims from many lanes, if their runs all need the same room and have no limits."""
        if not (room := self._room(lanes[0])):
            return []
        hints = [lane.hints for lane in lanes]
        now = self._clock.now()
        with self._tools.keeper.claiming() as request:
            request.reserve(lanes[0].parts, lanes[0].job, room)
            names = [lane.name for lane in lanes]
            rows = await self._tools.store.claim(names, now, room, request.token.text, now + self.terms.lease)
            self._tools.keeper.start(rows)
        if len(rows) < room:
            # A lane that was hinted at during the claim may have a run that the claim did not see.
            self._emptied([lane for lane, before in zip(lanes, hints, strict=True) if lane.hints == before], rows)
        return rows

    async def _admit(self, lanes: Sequence[WaitingLane]) -> list[Row]:
        tools = self._tools
        key_lines = {lane: self._lanes[lane] for lane in lanes if lane.job.policy.keyed or lane.gates or lane.woken}
        admission = Round(self._env, tools.store, tools.ledgers, tools.keeper, lanes, key_lines, self._room)
        rows = await admission.run(self.terms.lease)
        self._emptied(admission.emptied, rows)
        for lane in key_lines.keys() & self._lanes.keys():
            self._forget_if_empty(lane)
        return rows

    def _emptied(self, lanes: Sequence[WaitingLane], rows: Sequence[Row]) -> None:
        for lane in lanes:
            lane.due = NEVER
            self._forget_if_empty(lane)
        if lanes:
            self._tools.on_emptied(0 if rows else self._clock.now() + EMPTY_PAUSE * self._env.tuning.resolution)

    def _forget_if_empty(self, lane: WaitingLane) -> None:
        if self._tools.lanes.forget_if_empty(lane):
            del self._lanes[lane]

    def _process_limit(self, lane: WaitingLane) -> int:
        """Zero for runs that need no child. Lanes for which this is equal have the same room."""
        capacity = self._tools.capacity
        return capacity.process_limit(lane.job) if capacity.needs_process(lane.job) else 0

    def _room(self, lane: WaitingLane) -> int:
        tools = self._tools
        if self.terms.needs_slot:
            if tools.keeper.is_behind:
                return 0
            if tools.capacity.needs_process(lane.job) and tools.lanes.schedule_wants_process(tools.capacity):
                return 0
        return tools.capacity.room(lane.parts, lane.job)
