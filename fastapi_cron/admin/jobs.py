"""Routes for jobs and added schedules. A name may hold any text, even `/` or `..`, so it goes in the query."""

import asyncio
from typing import Annotated, Any, Literal

from fastapi import Depends, Query
from pydantic import ConfigDict, Field

from fastapi_cron._util.text import MAX_NAME, printable
from fastapi_cron.admin.guards import Public, Registry, refusals
from fastapi_cron.admin.models import JobDetail, JobSummary, Model, Page, RunSummary, Tags
from fastapi_cron.admin.paging import read_page
from fastapi_cron.admin.routing import new_router
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.registry import JobHandle, JobKind, ScheduleKind

reads = new_router()
writes = new_router(responses=refusals(404))

Name = Annotated[str, Query(min_length=1, max_length=MAX_NAME, pattern=r"^[^\x00]*$")]


class RunRequest(Model):
    """Arguments for a run, in their JSON form."""

    model_config = ConfigDict(extra="forbid")

    kwargs: dict[str, Any] = Field(default_factory=dict)


class ScheduleRequest(RunRequest):
    """A schedule to add. The options are those of `registry.add_cron`, and one that is left out takes its default."""

    job: str
    """The registered job to run."""
    kind: ScheduleKind = "cron"
    schedule: str = Field(examples=["0 9 * * mon"])
    """A cron expression or a phrase; a duration; or, for a timeout, a duration or an instant."""
    replace: bool = False
    timezone: str | None = None
    overlap: Literal["skip", "queue", "allow"] | None = None
    missed: Literal["once", "skip", "all"] | None = None
    grace: float | str | None = None
    jitter: float | str | None = None
    initial_delay: float | str | None = None
    starts_at: str | None = None
    ends_at: str | None = None
    max_executions: int | None = None
    disabled: bool | None = None
    lease: float | str | None = None
    immediately: bool | None = None
    after_finish: bool | None = None
    tags: Tags | None = None


async def _named_job(name: Name, registry: Registry) -> JobHandle:
    return await registry.get(name)


async def _job_page(
    registry: Registry,
    prefix: str = "",
    kind: JobKind | None = None,
    added: Annotated[bool | None, Query(description="Only schedules added at run time, or none of them.")] = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 50,
    after: str | None = None,
) -> tuple[list[JobHandle], str | None]:
    # To fill a page of a rare kind, the registry would read every added schedule. So the kind is filtered here, within
    # a bound, unless no added schedule can match.
    direct = kind in (None, "task") or added is False
    return await read_page(
        lambda count: registry.jobs(kind if direct else None, prefix, count, after, added=added),
        lambda job: job.name,
        limit,
        None if direct else lambda job: job.kind == kind,
    )


NamedJob = Annotated[JobHandle, Depends(_named_job)]
JobPage = Annotated[tuple[list[JobHandle], str | None], Depends(_job_page)]


@reads.get("/jobs")
async def list_jobs(page: JobPage, registry: Registry) -> Page[JobSummary]:
    """Jobs in the order of their names."""
    jobs, following = page
    return Page(items=await asyncio.gather(*(JobSummary.read(job, registry) for job in jobs)), next=following)


@reads.get("/job", responses=refusals(404))
async def get_job(job: NamedJob, registry: Registry, public: Public) -> JobDetail:
    """A job, with its next fires and the reasons for those that were skipped or missed."""
    return await JobDetail.read(job, registry, public=public)


@writes.post("/job/stop")
async def stop_job(job: NamedJob, registry: Registry) -> JobSummary:
    """Stop a schedule across the fleet, and across restarts. A run in progress goes on."""
    await job.stop()
    return await JobSummary.read(job, registry)


@writes.post("/job/start")
async def start_job(job: NamedJob, registry: Registry) -> JobSummary:
    """Start a stopped schedule. Fires that fell while it was stopped do not run."""
    await job.start()
    return await JobSummary.read(job, registry)


@writes.post("/job/run", status_code=202)
async def run_job(job: NamedJob, registry: Registry, body: RunRequest | None = None) -> RunSummary:
    """Make a run that is due now, without waiting for it. `kwargs` override the schedule's own arguments."""
    return RunSummary.of(await job.trigger(**job.parse_kwargs(body.kwargs if body else {})))


@writes.put("/schedule", responses=refusals(409))
async def add_schedule(name: Name, body: ScheduleRequest, registry: Registry) -> JobSummary:
    """Add a stored schedule, which is then listed as a job under `name`. A taken name is refused, unless `replace`."""
    options = body.model_dump(exclude={"job", "kind", "schedule", "kwargs"}, exclude_none=True)
    kwargs = (await registry.get(body.job)).parse_kwargs(body.kwargs)
    add = {"cron": registry.add_cron, "interval": registry.add_interval, "timeout": registry.add_timeout}[body.kind]
    return await JobSummary.read(await add(name, body.schedule, body.job, kwargs=kwargs, **options), registry)


@writes.delete("/schedule", status_code=204)
async def remove_schedule(job: NamedJob, registry: Registry) -> None:
    """Remove an added schedule, cancelling its queued runs. Running ones finish."""
    if not job.added:
        raise ConfigurationError(f"{printable(job.name)} is declared in code or settings. Stop it instead.")
    await registry.remove(job.name)
