"""One attempt at a run, on this node."""

from typing import Protocol

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.keeper import Keeper
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.run_keys import needs_of
from fastapi_cron._jobs.execution import Details, Execution, Progress
from fastapi_cron._jobs.job import Job
from fastapi_cron.errors import RunCancelledError


class Observer(Protocol):
    """Receives what a job does through its context and its registry."""

    def reported(self, attempt: "Attempt", progress: Progress | None) -> None:
        """The job has reported progress, or asked for a checkpoint."""

    def waits(self, attempt: "Attempt", run_id: str, waiting: bool) -> None:
        """The job has begun, or stopped, waiting for another run."""

    def time(self, attempt: "Attempt", running: bool) -> None:
        """Stop the attempt's time limit, or start it afresh."""


class Attempt(Execution):
    """A run that this node is executing, from its start until its ending has been decided."""

    begun = False
    """Whether any of the user's code may have been executed."""
    cancel_requested = False
    borrower: "Attempt | None" = None
    """The latest step that has begun in this workflow's slot."""
    misfit_since: int | None = None
    """The run's `misfit` before this attempt began."""

    def __init__(self, env: Environment, observer: Observer, keeper: Keeper, run: RunData, job: Job) -> None:
        self.keeper = keeper
        self.run = run
        self.job = job
        self.is_workflow = job.workflow
        self.number = run.spent + 1
        self.saved = run.saved
        self._failures = run.failures
        self._env = env
        self._observer = observer

    def cancel(self) -> None:
        """Stop the attempt because its run was cancelled."""
        self.cancel_requested = True
        self.interrupt(RunCancelledError("The run was cancelled."))

    def describe(self) -> Details:
        run = self.run
        return Details(
            run.name,
            run.id,
            self.number,
            self._failures >= self.job.policy.retries,
            run.zone is not None or run.name in self._env.catalog.schedules,
            run.first_due,
            run.zone,
            self._env.settings.timezone,
            (*(need.key for need in needs_of(run, self.keeper.local_to)), *(run.origin.held if run.origin else ())),
        )

    def now(self) -> int:
        return self._env.clock.now()

    def report(self, progress: Progress | None) -> None:
        self._observer.reported(self, progress)

    def set_waiting(self, run_id: str, waiting: bool) -> None:
        self._observer.waits(self, run_id, waiting)

    def set_idle(self, idle: bool) -> None:
        self._env.clock.set_idle(self.task, idle)
        if self.job.policy.time_limit:
            self._observer.time(self, not idle)
