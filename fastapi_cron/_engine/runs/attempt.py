"""One attempt at a run, on this node. It is the `JobContext` that the job receives."""

from datetime import datetime
from typing import TYPE_CHECKING, Any

from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._jobs.execution import BaseAttempt
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.clock import NEVER
from fastapi_cron.events import Event
from fastapi_cron.schedules.milliseconds import in_zone

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node


class Attempt(BaseAttempt):
    """A run that this node is executing, from its start until its outcome is recorded."""

    def __init__(self, node: "Node", run: RunData, target_job: Job) -> None:
        """`target_job` is the job that `run.target` names, whose code runs."""
        BaseAttempt.__init__(self, run.saved)
        self.node, self.run, self.target_job = node, run, target_job
        self._number, self._failures = run.spent + 1, run.failures
        self.ending: Ending | None = None
        self.result: Any = None
        self.slotted = False
        """It counts towards the node's `concurrency`."""
        self.alone = False
        """It is the one twice-rescued run that the node may execute."""
        self.pokes = False
        """A fire may be waiting for it to end."""
        self.save_by = NEVER
        """When its progress is due to be written."""

    @property
    def job(self) -> str:
        return self.run.job

    @property
    def run_id(self) -> str:
        return self.run.id

    @property
    def attempt(self) -> int:
        return self._number

    @property
    def last_attempt(self) -> bool:
        return self._failures >= self.target_job.policy.retries

    @property
    def scheduled_at(self) -> datetime:
        return self.run.scheduled_at

    @property
    def scheduled(self) -> bool:
        return self.run.zone is not None or self.run.job in self.node.timetable.entries

    @property
    def concerns_schedule(self) -> bool:
        """Whether the way it ended may move its schedule, or depends on that still being there."""
        run = self.run
        return run.follows or self.next_fire is not None or (run.state == "queued" and run.zone is not None)

    def now(self) -> datetime:
        return in_zone(self.node.clock.now(), self.run.zone or self.node.settings.timezone)

    def report(self, progress: tuple[float, str | None] | None) -> None:
        node, run = self.node, self.run
        if self.ending:
            return
        run.saved = self.saved
        if progress:
            run.progress, run.message = progress
            if Event.EXECUTION_PROGRESS in node.events.heard:
                node.call_soon(node.reporter.progress, self, *progress)
        if not run.home:
            node.outbox.save(self, soon=progress is None)
