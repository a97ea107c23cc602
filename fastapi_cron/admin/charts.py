"""Routes for the timeline and the throughput chart. Each reads a bounded sample, and says if there was more."""

import asyncio
from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import Query

from fastapi_cron.admin.guards import Registry
from fastapi_cron.admin.jobs import JobPage
from fastapi_cron.admin.models import Model, Page, describe_job
from fastapi_cron.admin.routing import new_router
from fastapi_cron.registry import JobHandle, RunState, SchedulerRegistry

reads = new_router()

HORIZON = timedelta(hours=24)
MOST_FIRES = 300
BUCKETS = 60
SAMPLE = 2000


class JobFires(Model):
    """A job's fires in the next 24 hours."""

    name: str
    description: str | None
    timezone: str | None
    fires: list[datetime]
    more: bool
    """Whether the job has more fires in the 24 hours than the 300 that are listed."""


class Series(Model):
    """The stored runs that ended in one state."""

    counts: list[int]
    """The number of runs in each bucket, oldest first."""
    sampled_from: datetime | None
    """If set, only the newest 2,000 runs were counted, which leaves out those created before this."""


class Throughput(Model):
    """When stored runs finished, in 60 equal buckets. The last bucket holds the present."""

    start: datetime
    bucket_seconds: int
    succeeded: Series
    failed: Series


@reads.get("/timeline")
async def get_timeline(page: JobPage, registry: Registry) -> Page[JobFires]:
    """The fires of the next 24 hours, for the schedules among a page of jobs."""
    jobs, following = page
    end = registry.now() + HORIZON
    return Page(items=await asyncio.gather(*(_fires(job, end) for job in jobs if job.schedule)), next=following)


@reads.get("/throughput")
async def get_throughput(
    registry: Registry, job: str | None = None, minutes: Annotated[int, Query(ge=1, le=60 * 24 * 30)] = 60
) -> Throughput:
    """Successes and failures over the last `minutes`. Runs that have been pruned are not counted."""
    seconds = minutes * 60 // BUCKETS
    # Buckets start on whole multiples, so that bars keep their height from one poll to the next.
    start = datetime.fromtimestamp((registry.now().timestamp() // seconds + 1 - BUCKETS) * seconds, UTC)
    return Throughput(
        start=start,
        bucket_seconds=seconds,
        succeeded=await _series(registry, job, "succeeded", start, seconds),
        failed=await _series(registry, job, "failed", start, seconds),
    )


async def _fires(job: JobHandle, end: datetime) -> JobFires:
    await job.status()  # This refreshes the handle, as another node may have stopped or moved the schedule.
    for count in (2, 25, MOST_FIRES + 1):
        if len(fires := [fire for fire in job.next_runs(count) if fire <= end]) < count:
            break
    more = len(fires) > MOST_FIRES
    words = describe_job(job)
    return JobFires(name=job.name, description=words, timezone=job.timezone, fires=fires[:MOST_FIRES], more=more)


async def _series(
    registry: SchedulerRegistry, job: str | None, state: RunState, start: datetime, seconds: int
) -> Series:
    runs = await registry.summaries(job, state, SAMPLE + 1, since=start)
    counts = [0] * BUCKETS
    for run in runs[:SAMPLE]:
        if finished := run.finished_at:
            counts[min(int((finished - start).total_seconds() // seconds), BUCKETS - 1)] += 1
    return Series(counts=counts, sampled_from=runs[SAMPLE - 1].created_at if len(runs) > SAMPLE else None)
