"""A `JobContext` for calling a job directly."""

from collections.abc import Mapping
from contextvars import Token
from datetime import datetime
from typing import Any, Self
from zoneinfo import ZoneInfo

from fastapi_cron._engine.runs.run import new_id
from fastapi_cron._jobs.execution import BaseAttempt
from fastapi_cron._util.clock import to_datetime, wall_time
from fastapi_cron.context import current
from fastapi_cron.schedules import parse_instant, parse_zone


class FakeJobContext(BaseAttempt):
    """Checks what a job reports as a real context does, and keeps it. Inside `with`, it is `current_job()` too."""

    job = run_id = ""
    attempt = 1
    last_attempt = scheduled = True
    scheduled_at = to_datetime(0)
    _token: Token[BaseAttempt]

    def __init__(self) -> None:
        super().__init__()
        self.reports: list[tuple[float, str | None]] = []
        """The percentage and message of each call of `progress`."""

    @property
    def rescheduled_to(self) -> datetime | None:
        """The instant last given to `reschedule`."""
        return None if self.next_fire is None else to_datetime(self.next_fire)

    def now(self) -> datetime:
        return self.scheduled_at

    def report(self, progress: tuple[float, str | None] | None) -> None:
        if progress:
            self.reports.append(progress)

    def __enter__(self) -> Self:
        self._token = current.set(self)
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
    context = FakeJobContext()
    context.job, context.run_id = job, new_id(wall_time())
    own = getattr(scheduled_at, "tzinfo", None)
    zone = parse_zone(timezone or (own if isinstance(own, ZoneInfo) else "UTC"))
    context.scheduled_at = parse_instant(scheduled_at, timezone=zone).astimezone(zone)
    context.attempt, context.last_attempt, context.data = attempt, last_attempt, dict(data or {})
    return context
