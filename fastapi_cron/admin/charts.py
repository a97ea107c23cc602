"""Routes for the timeline and the throughput chart."""

import asyncio
from datetime import UTC, datetime, timedelta
from itertools import islice
from typing import Annotated

from fastapi import Query
from pydantic import AwareDatetime

from fastapi_cron._util.text import printable
from fastapi_cron.admin.guards import Inspection, Registry
from fastapi_cron.admin.jobs import Jobs, Limit
from fastapi_cron.admin.models import Model, Page
from fastapi_cron.admin.paging import Offset, page_at
from fastapi_cron.admin.routing import new_router
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.registry import Inspector, JobHandle, Throughput

reads = new_router()

LONGEST_WINDOW = timedelta(days=366)
MOST_FIRES = 300
MOST_NAMED = 100

Instant = Annotated[AwareDatetime | None, Query(lt=datetime(9000, 1, 1, tzinfo=UTC))]


class JobFires(Model):
    """A schedule's fires in a window."""

    name: str
    description: str | None
    timezone: str | None
    fires: list[datetime]
    more: bool
    """Whether it has over 300 fires. Then a fire is listed only if it is a 300th of the window after the one before."""


class Timeline(Page[JobFires]):
    """The schedules that fire in a window, in the order of their first fires."""

    start: datetime
    end: datetime
    sampled: bool
    """Whether there were too many schedules to examine, so that some which fire in the window may be missing."""


@reads.get("/timeline")
async def get_timeline(
    selected: Jobs,
    registry: Registry,
    inspector: Inspection,
    start: Instant = None,
    end: Instant = None,
    limit: Limit = 50,
    after: Offset = "0",
) -> Timeline:
    """The coming fires from `start`, which is now at the earliest, to `end`, which is a day later by default."""
    start = max(start or registry.now(), registry.now())
    end = end or start + timedelta(days=1)
    if not timedelta() < end - start <= LONGEST_WINDOW:
        raise ConfigurationError("The window must end in the future, after its start, and within a year of that.")
    if selected.by_name:
        jobs, following = await selected.page(MOST_NAMED, None)
        sampled = following is not None
        await asyncio.gather(*(job.status() for job in jobs))  # Another node may have stopped or moved a schedule.
    else:
        jobs, sampled = await inspector.jobs_due(end)
    firsts = {
        job: first.timestamp()
        for job in filter(selected.accepts, jobs)
        if (first := next(inspector.fires(job, start, end), None))
    }
    firing = sorted(firsts, key=lambda job: (firsts[job], job.name))
    shown, following = page_at(firing, after, limit)
    items = [await _fires(inspector, job, start, end) for job in shown]
    return Timeline(items=items, next=following, start=start, end=end, sampled=sampled)


@reads.get("/throughput")
async def get_throughput(
    registry: Registry,
    inspector: Inspection,
    job: str | None = None,
    minutes: Annotated[int, Query(ge=1, le=60 * 24 * 30)] = 60,
) -> Throughput:
    """How stored runs ended. `minutes` is rounded up to 15, an hour, a day or 30 days. `job` is a declared job."""
    if job and await registry.exists(job) and (target := (await registry.get(job)).target) != job:
        raise ConfigurationError(f"A schedule's runs are counted under the job that it runs: {printable(target)}.")
    return await inspector.throughput(job, minutes)


async def _fires(inspector: Inspector, job: JobHandle, start: datetime, end: datetime) -> JobFires:
    await asyncio.sleep(0)  # Working out fires takes a while, and the app's own requests share this loop.
    fires = list(islice(inspector.fires(job, start, end), MOST_FIRES + 1))
    if more := len(fires) > MOST_FIRES:
        fires = list(islice(inspector.fires(job, start, end, (end - start) / MOST_FIRES), MOST_FIRES))
    return JobFires(name=job.name, description=job.description, timezone=job.timezone, fires=fires, more=more)
