"""What this node knows about the queued runs that it could execute."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.capacity import Capacity, Demand
from fastapi_cron._engine.storage.lanes import GateLane, Heads, RunLane, read_gate_lane, read_run_lane
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.rule import KINDS
from fastapi_cron._util.clock import NEVER
from fastapi_cron._util.hooks import Hook


@dataclass(eq=False, slots=True)
class WaitingLane:
    """A lane of runs that this node takes, and the gates behind which some of them wait."""

    name: str
    parts: RunLane
    job: Job
    due: int = NEVER
    """When the lane's first run is believed to be due."""
    gates: dict[GateLane, int] = field(default_factory=dict)
    """When the first gate in each of its lanes of gates is believed to be due."""
    known_gates: set[GateLane] = field(default_factory=set)
    """Every lane of gates that it has had, including any that a round is reading."""
    woken: dict[tuple[int, str], bool] = field(default_factory=dict)
    """The priority and the key of gates to look at even if they are not due, and whether runs were just put there."""
    blocked_until: int = 0
    """While a limit of the whole job is full: when to check again."""
    hints: int = 0
    """Counts what has been heard of the lane, so that a claim in flight does not overwrite newer knowledge."""
    arrivals: int = 0
    """Counts the hints about new runs."""

    @property
    def first_due(self) -> int:
        """When there is something to look at, in the lane or behind its gates."""
        if self.woken:
            return 0
        return min(self.due, *self.gates.values()) if self.gates else self.due

    @property
    def ready_at(self) -> int:
        """When it is worth claiming from: something is due, and no limit of the whole job is known to be full."""
        return max(self.first_due, self.blocked_until)

    def expect_gate(self, gates: GateLane, due: int) -> None:
        """Record that a gate is due by then. One that waits for its turn is always due."""
        self.known_gates.add(gates)
        self.gates[gates] = 0 if gates.turns else min(due, self.gates.get(gates, NEVER))


class WaitingLanes:
    """Remembers the lanes that polls and wake-ups have named, and when each is due."""

    def __init__(self, env: Environment) -> None:
        self.on_hint = Hook[WaitingLane]()
        """Called when there may be something new to claim from a lane."""
        self._env = env
        self._lanes: dict[str, WaitingLane] = {}
        self._by_queue: dict[str, set[WaitingLane]] = {}
        self._by_ledger: dict[str, set[WaitingLane]] = {}

    def __iter__(self) -> Iterator[WaitingLane]:
        return iter(self._lanes.values())

    def get(self, name: str) -> WaitingLane | None:
        """The lane with this name, if it is believed to hold runs."""
        return self._lanes.get(name)

    def takes(self, parts: RunLane) -> bool:
        """Whether this node executes the runs of such a lane."""
        env = self._env
        job = env.catalog.jobs.get(parts.target)
        if env.client or not job or not env.settings.works_on(parts.queue) or (parts.begun and not job.workflow):
            return False
        return parts.bypass not in KINDS or env.settings.fires(parts.bypass)

    def hint(self, heads: Heads, *, new: bool = True) -> None:
        """Record that lanes have queued runs or gates. They are `new` unless a poll has found them."""
        for name, due in heads.items():
            gates = read_gate_lane(name)
            lane = self._lanes.get(gates.lane if gates else name) or self._add(gates.lane if gates else name)
            if lane is None:
                continue
            if gates:
                lane.expect_gate(gates, due)
            elif due < lane.due:
                lane.due = due
            lane.hints += 1
            if new:
                lane.arrivals += 1
            self.on_hint(lane)

    def sharing_limits(self, job: Job) -> Collection[WaitingLane]:
        """The lanes whose runs count under the same limits as this job's."""
        return self._by_ledger.get(job.ledger, ())

    def unblock(self, job: Job) -> None:
        """Record that a place under this job's `concurrency` is being freed."""
        for lane in self.sharing_limits(job):
            lane.blocked_until = 0
            lane.hints += 1
            self.on_hint(lane)

    def forget_if_empty(self, lane: WaitingLane) -> bool:
        """Forget a lane that has nothing more to look at, and say whether it was such a lane."""
        if lane.due < NEVER or lane.gates or lane.woken:
            return False
        del self._lanes[lane.name]
        for index, key in ((self._by_queue, lane.parts.queue), (self._by_ledger, lane.job.ledger)):
            index[key].remove(lane)
            if not index[key]:
                del index[key]
        return True

    def has_due_ahead_of(self, demand: Demand, *, needs_process: bool) -> bool:
        """Whether a run that could start is known to be waiting for the same queue's slots, or for a child."""
        if demand.bypass and not needs_process:
            return False
        now = self._env.clock.now()
        for lane in self._lanes.values() if needs_process else self._by_queue.get(demand.queue, ()):
            wants_slot = not (lane.parts.bypass or demand.bypass) and lane.parts.queue == demand.queue
            # Runs that bypass the slots get a child before those that do not.
            wants_process = needs_process and lane.job.policy.background and (lane.parts.bypass or not demand.bypass)
            if (wants_slot or wants_process) and lane.ready_at <= now:
                return True
        return False

    def schedule_wants_process(self, capacity: Capacity) -> bool:
        """Whether a run that bypasses the slots could have a child now. It goes before those that need a slot."""
        now = self._env.clock.now()
        return any(
            lane.ready_at <= now and capacity.room(lane.parts, lane.job)
            for lane in self._lanes.values()
            if lane.parts.bypass and lane.job.policy.background
        )

    def _add(self, name: str) -> WaitingLane | None:
        parts = read_run_lane(name)
        if not parts or not self.takes(parts):
            return None
        lane = self._lanes[name] = WaitingLane(name, parts, self._env.catalog.jobs[parts.target])
        self._by_queue.setdefault(parts.queue, set()).add(lane)
        self._by_ledger.setdefault(lane.job.ledger, set()).add(lane)
        return lane
