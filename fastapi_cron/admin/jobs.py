"""Routes for jobs. A name may hold any text, even `/` or `..`, so it goes in the query."""

from typing import Annotated, Any

from fastapi import Depends, Query
from pydantic import Field

from fastapi_cron._util.text import MAX_NAME
from fastapi_cron.admin.guards import Inspection, Public, Registry, refusals, refuse_if_public
from fastapi_cron.admin.models import JobDetail, JobSummary, Page, RequestBody, RunSummary
from fastapi_cron.admin.routing import new_router
from fastapi_cron.registry import Inspector, JobHandle, JobKind, ParameterInfo

reads = new_router()
writes = new_router(responses=refusals(404))

MOST_EXAMINED = 1000

Name = Annotated[str, Query(min_length=1, max_length=MAX_NAME, pattern=r"^[^\x00]*$")]


class RunRequest(RequestBody):
    """Arguments for a run, in their JSON form."""

    kwargs: dict[str, Any] = Field(default_factory=dict)


async def _job_name(name: Name, registry: Registry) -> str:
    """The name without the spaces around it, unless a job has exactly this name."""
    return name if name == name.strip() or await registry.exists(name) else name.strip()


JobName = Annotated[str, Depends(_job_name)]


async def _named_job(name: JobName, registry: Registry) -> JobHandle:
    return await registry.get(name)


NamedJob = Annotated[JobHandle, Depends(_named_job)]
Limit = Annotated[int, Query(ge=1, le=100)]


class JobSelection:
    """The query parameters that select jobs."""

    def __init__(
        self,
        registry: Registry,
        prefix: str = "",
        contains: Annotated[str, Query(description="Any part of the name, in any case.")] = "",
        kind: JobKind | None = None,
        added: Annotated[bool | None, Query(description="Only schedules added at run time, or none of them.")] = None,
    ) -> None:
        self.by_name = bool(prefix or contains)
        self._registry = registry
        self._prefix = prefix
        self._contains = contains
        self._kind = kind
        self._added = added

    def accepts(self, job: JobHandle) -> bool:
        """Whether a job passes `prefix`, `kind` and `added`."""
        return job.name.startswith(self._prefix) and self._kind in (None, job.kind) and self._added in (None, job.added)

    async def page(self, limit: int, after: str | None) -> tuple[list[JobHandle], str | None]:
        """A page of the jobs that pass, by name, and the `after` of the next page."""
        registry = self._registry
        if self._contains:
            jobs, following = await Inspector(registry).search_jobs(self._contains, limit, after, added=self._added)
            return list(filter(self.accepts, jobs)), following
        # To fill a page of a rare kind, the registry would read every added schedule. So the kind is filtered here,
        # within a bound, unless no added schedule can match.
        direct = self._kind in (None, "task") or self._added is False
        wanted = limit + 1 if direct else MOST_EXAMINED
        found = await registry.jobs(self._kind if direct else None, self._prefix, wanted, after, added=self._added)
        kept = list(filter(self.accepts, found))
        if len(kept) > limit:
            return kept[:limit], kept[limit - 1].name
        return kept, found[-1].name if len(found) == wanted else None


Jobs = Annotated[JobSelection, Depends()]


@reads.get("/jobs")
async def list_jobs(
    selected: Jobs, registry: Registry, limit: Limit = 50, after: str | None = None
) -> Page[JobSummary]:
    """Jobs in the order of their names."""
    jobs, following = await selected.page(limit, after)
    return Page(items=await JobSummary.read_all(jobs, registry), next=following)


@reads.get("/job/parameters", responses=refusals(403, 404))
async def list_parameters(job: NamedJob, inspector: Inspection, public: Public) -> list[ParameterInfo]:
    """The parameters that callers pass to a job, each with its default and its JSON schema."""
    refuse_if_public(public, "arguments")
    return inspector.parameters(job)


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
