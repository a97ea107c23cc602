"""Check-ins to Sentry Crons, for the runs of declared schedules."""

import re
from datetime import datetime, timedelta
from itertools import pairwise
from math import ceil
from typing import Any

from sentry_sdk.crons import capture_checkin

from fastapi_cron._util.text import digest
from fastapi_cron.events import ATTEMPT_ENDINGS, Event, EventInfo
from fastapi_cron.registry import JobHandle, SchedulerRegistry
from fastapi_cron.schedules import Cron, ScheduleError, parse_schedule
from fastapi_cron.schedules.fields import DAY_OF_MONTH, HOUR, MINUTE, MONTH, WEEKDAY, expand

LONGEST_SLUG = 50
FIRES_AHEAD = 10
"""How many of a schedule's next fires its monitor's configuration is worked out from."""
ONE_MINUTE = timedelta(minutes=1)
_STATUSES = {"running": "in_progress", "succeeded": "ok", "failed": "error", "cancelled": "error"}


class CheckIns:
    """Makes one check-in for each run. It has the run's id, so a retry on any node continues it."""

    def __init__(self, registry: SchedulerRegistry) -> None:
        self._registry = registry
        self._schedules: dict[str | None, JobHandle] | None = None

    def listen(self) -> None:
        """Check in at the start and the end of each run, from now on."""
        for event in (Event.EXECUTION_STARTED, *ATTEMPT_ENDINGS):
            self._registry.on(event, self._check_in)

    async def _check_in(self, event: EventInfo) -> None:
        if self._schedules is None:
            declared = await self._registry.jobs(added=False)
            self._schedules = {job.name: job for job in declared if job.kind in ("cron", "interval")}
        job = self._schedules.get(event.job)
        status = _STATUSES.get(event.state or "")
        if job and status:
            upcoming = job.next_runs(FIRES_AHEAD)
            # Sentry counts in minutes, and drops the check-ins of a monitor that sends more than a few a minute.
            if all(gap >= ONE_MINUTE for gap in _gaps(upcoming)):
                config = _config(job, upcoming) if upcoming else None
                capture_checkin(_slug(job.name), event.run_id, status, monitor_config=config)


def _slug(name: str) -> str:
    """A job's name in the characters that Sentry allows. If that loses letters, a hash keeps names apart."""
    slug = re.sub(r"[^a-z0-9_]+", "-", name.lower()).strip("-_")
    if name.isascii() and 0 < len(slug) <= LONGEST_SLUG:
        return slug
    return f"{slug[: LONGEST_SLUG - 9]}-{digest(name)[:8]}".lstrip("-")


def _config(job: JobHandle, upcoming: list[datetime]) -> Any:
    """Tells Sentry when to expect the next check-in.

    Where a crontab cannot say that, Sentry is given the longest wait for a fire, so that it raises no false alarm.
    """
    config: dict[str, Any] = {"timezone": job.timezone}
    if crontab := _crontab(job, upcoming[0]):
        config["schedule"] = {"type": "crontab", "value": crontab}
    else:
        longest = max(_gaps([job.now(), *upcoming]))
        config["schedule"] = {"type": "interval", "value": max(ceil(longest / ONE_MINUTE), 1), "unit": "minute"}
    if job.jitter:
        config["checkin_margin"] = ceil(job.jitter / ONE_MINUTE) + 1
    return config


def _crontab(job: JobHandle, next_fire: datetime) -> str | None:
    """The schedule in five plain fields, if it has that form and nothing has moved or excluded its next fire."""
    try:
        schedule = parse_schedule(job.schedule or "", job.timezone or "UTC")
        expected = schedule.next_after(job.now()) if isinstance(schedule, Cron) and not job.calendar else None
        if expected is None or expected.timestamp() != next_fire.timestamp():
            return None
        words = schedule.expression.split()
        if words[:-5] not in ([], ["0"]):
            return None
        # Lists of numbers mean the same in every dialect, unlike names and ranges that wrap around.
        return " ".join(
            word if re.fullmatch(r"\*(/[0-9]+)?", word) else ",".join(map(str, expand(field, word)))
            for field, word in zip((MINUTE, HOUR, DAY_OF_MONTH, MONTH, WEEKDAY), words[-5:], strict=True)
        )
    except ScheduleError:  # It has L, W, # or ?.
        return None


def _gaps(moments: list[datetime]) -> list[timedelta]:
    """The real time between neighbours. Subtracting datetimes in one zone would give the wall clock's."""
    return [timedelta(seconds=later.timestamp() - earlier.timestamp()) for earlier, later in pairwise(moments)]
