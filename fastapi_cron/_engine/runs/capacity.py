"""How many more runs this node can begin."""

from collections import Counter, defaultdict
from collections.abc import Container
from typing import Protocol

from fastapi_cron._jobs.job import Job
from fastapi_cron._settings import Settings
from fastapi_cron._util.hooks import Hook
from fastapi_cron.stores.base import MAX_BATCH

MAX_EXTRA_PROCESSES = 8
"""How many children a node may have beyond `processes`, to stand in for those whose jobs wait for other runs."""


class Demand(Protocol):
    """A run, or a lane of runs, as far as capacity is concerned."""

    @property
    def queue(self) -> str:
        """The queue whose slot is needed."""

    @property
    def bypass(self) -> str:
        """If not empty, no slot is needed."""

    @property
    def suspect(self) -> bool:
        """Whether the node's one place for a suspect run is needed."""


class Capacity:
    """Counts what is in use: each queue's slots, the child processes, and the one place for a suspect run.

    `take` never refuses, so whoever claims runs asks for `room` first. A local run, or a job that has stopped
    waiting for another run, takes its share even if that exceeds the limit.
    """

    def __init__(self, settings: Settings, paused: Container[str], *, has_children: bool) -> None:
        self.on_freed = Hook[Demand, bool]()
        """Called with what gave something back, and whether that is shared between queues, as children are."""
        self._settings = settings
        self._paused = paused
        self._has_children = has_children
        self._slots: defaultdict[str, int] = defaultdict(int)
        self._processes = 0
        self._waiting_in_children: Counter[str] = Counter()
        """How many runs of each job hold a child while they wait for another run."""
        self._suspects = 0
        self._open = False

    def set_open(self, is_open: bool) -> None:
        """Say whether the node takes new runs. It does not before it has started, or once it is stopping."""
        self._open = is_open

    def needs_process(self, job: Job) -> bool:
        """Whether the job's runs execute in a child."""
        return job.policy.background and self._has_children

    def process_limit(self, job: Job) -> int:
        """How many children may be in use once a run of this job has begun."""
        # A job whose runs are waiting gets only half, or its backlog would take the children that they wait for.
        most = MAX_EXTRA_PROCESSES // 2 if self._waiting_in_children[job.name] else MAX_EXTRA_PROCESSES
        return self._settings.processes + min(self._waiting_in_children.total(), most)

    def is_open_to(self, queue: str) -> bool:
        """Whether the node begins runs of this queue, if it has room."""
        return self._open and queue not in self._paused

    def room(self, demand: Demand, job: Job) -> int:
        """How many such runs could begin now."""
        if not self.is_open_to(demand.queue):
            return 0
        room = MAX_BATCH if demand.bypass else self._settings.slots(demand.queue) - self._slots[demand.queue]
        if self.needs_process(job):
            room = min(room, self.process_limit(job) - self._processes)
        if demand.suspect:
            room = min(room, 1 - self._suspects)
        return min(room, MAX_BATCH) if room > 0 else 0

    def take(self, demand: Demand, job: Job, count: int = 1, *, process: bool = True) -> bool:
        """Count runs as begun, and say whether they use anything.

        `process=False` is for runs that have stopped waiting for other runs, and have kept their children meanwhile.
        """
        uses_process = process and job.policy.background and self._has_children
        if uses_process:
            self._processes += count
        elif not process and self.needs_process(job):
            self._waiting_in_children[job.name] -= count
        if not demand.bypass:
            self._slots[demand.queue] += count
        if demand.suspect:
            self._suspects += count
        return uses_process or not demand.bypass or demand.suspect

    def give_back(self, demand: Demand, job: Job, count: int = 1, *, process: bool = True) -> None:
        """Undo `take`."""
        self.take(demand, job, -count, process=process)
        self.on_freed(demand, demand.suspect or self.needs_process(job))
