"""What this node knows about the queued runs that it could execute."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.capacity import Demand
from fastapi_cron._engine.storage.lanes import Heads, RunLane, read_run_lane
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.rule import KINDS
from fastapi_cron._util.hooks import Hook


@dataclass(eq=False, slots=True)
class WaitingLane:
    """A lane that is believed to hold queued runs."""

    name: str
    parts: RunLane
    job: Job
    due: int
    blocked_until: int = 0
    """While its job is at a limit: when to check again."""


class WaitingLanes:
    """Remembers the lanes that polls and wake-ups have named, until a claim finds them empty."""

    def __init__(self, env: Environment) -> None:
        self.on_hint = Hook[[WaitingLane]]()
        """Called when there may be something new to claim from a lane."""
        self._env = env
        self._lanes: dict[str, WaitingLane] = {}
        self._checked_out: Collection[WaitingLane] = ()

    def __iter__(self) -> Iterator[WaitingLane]:
        return iter(self._lanes.values())

    def __bool__(self) -> bool:
        return bool(self._lanes)

    def takes(self, parts: RunLane) -> bool:
        """Whether this node executes the runs of such a lane."""
        env = self._env
        if env.client or parts.target not in env.catalog.jobs or not env.settings.works_on(parts.queue):
            return False
        return parts.bypass not in KINDS or env.settings.fires(parts.bypass)

    def hint(self, heads: Heads, *, new: bool = True) -> None:
        """Record that lanes have queued runs. A `new` run may be within a limit that holds up the older ones."""
        for name, due in heads.items():
            lane = self._lanes.get(name)
            if lane is None:
                parts = read_run_lane(name)
                if not parts or not self.takes(parts):
                    continue
                lane = self._lanes[name] = WaitingLane(name, parts, self._env.catalog.jobs[parts.target], due)
            lane.due = min(lane.due, due)
            if new and lane.job.policy.concurrency_key:
                lane.blocked_until = 0
            self.on_hint(lane)

    def unblock(self, job: Job) -> None:
        """Record that a place under this job's `concurrency` has been freed."""
        # A lane that is checked out may be about to be found blocked, by a reading from before the place was freed.
        self.hint({lane.name: lane.due for lane in self._checked_out if lane.job.ledger == job.ledger})
        for lane in self._lanes.values():
            if lane.job.ledger == job.ledger:
                lane.blocked_until = 0
                self.on_hint(lane)

    def has_due_ahead_of(self, demand: Demand, *, needs_process: bool) -> bool:
        """Whether a run that is already due is known to be waiting for the same queue's slots, or for a child."""
        if demand.bypass and not needs_process:
            return False
        now = self._env.clock.now()
        for lane in (*self._lanes.values(), *self._checked_out):
            wants_slot = not (lane.parts.bypass or demand.bypass) and lane.parts.queue == demand.queue
            # Runs that bypass the slots get a child before those that do not.
            wants_process = needs_process and lane.job.policy.background and (lane.parts.bypass or not demand.bypass)
            if lane.due <= now and (wants_slot or wants_process):
                return True
        return False

    @contextmanager
    def checking_out(self, lanes: Collection[WaitingLane]) -> Iterator[set[WaitingLane]]:
        """Wrap a claim from these lanes in this. Add to the set that it gives those that turn out to be empty.

        The lanes are forgotten first, so that a hint which arrives during the claim is not lost.
        """
        for lane in lanes:
            del self._lanes[lane.name]
        self._checked_out = lanes
        empty: set[WaitingLane] = set()
        try:
            yield empty
        finally:
            self._checked_out = ()
            for lane in lanes:
                if lane not in empty:
                    newer = self._lanes.setdefault(lane.name, lane)
                    newer.due = min(newer.due, lane.due)
