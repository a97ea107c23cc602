"""A `JobContext` for calling a job directly."""

from collections.abc import Mapping
from contextvars import Token
from datetime import datetime
from typing import Any, Self
from zoneinfo import ZoneInfo

from fastapi_cron._engine.runs.ids import new_id
from fastapi_cron._jobs.execution import Details, Execution, ExecutionContext, Progress
from fastapi_cron._util.clock import to_datetime, to_instant, wall_time
from fastapi_cron.context import JobContext, current
from fastapi_cron.errors import RunCancelledError
from fastapi_cron.schedules import parse_instant, parse_zone


class _FakeExecution(Execution):
    def __init__(self, details: Details, context: JobContext) -> None:
        self._context = context
        self.reports: list[Progress] = []
        self._details = details

    def describe(self) -> Details:
        return self._details

    def now(self) -> int:
        return self._details.first_due

    def report(self, progress: Progress | None) -> None:
        if progress:
            self.reports.append(progress)


class FakeJobContext(ExecutionContext):
    """Checks what a job reports as a real context does, and keeps it. Inside `with`, it is `current_job()` too."""

    _token: Token[Any]

    def __init__(self, details: Details, scheduled_at: datetime) -> None:
        execution = _FakeExecution(details, self)
        super().__init__(execution)
        self.reports = execution.reports
        """The percentage and message of each call of `progress`."""
        self._scheduled_at = scheduled_at

    @property
    def scheduled_at(self) -> datetime:
        return self._scheduled_at

    @property
    def rescheduled_to(self) -> datetime | None:
        """The instant last given to `reschedule`."""
        instant = self._execution.next_fire
        return None if instant is None else to_datetime(instant)

    def now(self) -> datetime:
        return self._scheduled_at

    def cancel(self) -> None:
        """Tell the job to stop, as `run.cancel()` does."""
        self._execution.interrupt(RunCancelledError("The run was cancelled."))

    def __enter__(self) -> Self:
        self._token = current.set(self._execution)
        return self

    def __exit__(self, *_: object) -> None:
        current.reset(self._token)


def job_context(
    job: str = "test",
    *,
    scheduled_at: datetime | str = "now",
    timezone: str | None = None,
    attempt: int = 1,
    last_attempt: bool = True,
    data: Mapping[str, Any] | None = None,
) -> FakeJobContext:
    """A context to pass to a job that a test calls itself. Its `now()` stands still at `scheduled_at`.

    Its zone is `timezone`, or else the `ZoneInfo` of a datetime, or else UTC.
    """
    own = getattr(scheduled_at, "tzinfo", None)
    zone = parse_zone(timezone or (own if isinstance(own, ZoneInfo) else "UTC"))
    moment = parse_instant(scheduled_at, timezone=zone).astimezone(zone)
    details = Details(job, new_id(wall_time()), attempt, last_attempt, True, to_instant(moment), zone.key, zone.key, ())
    context = FakeJobContext(details, moment)
    context.data = dict(data or {})
    return context
