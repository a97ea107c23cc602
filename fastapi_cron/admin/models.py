"""The models in which the REST API and the command line describe jobs, runs and the fleet.

With `public=True`, a model leaves out arguments, results, tags, text that may quote them, and the store's address.
"""

from dataclasses import asdict, replace
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict, StrictFloat, StrictInt, StrictStr
from pydantic.dataclasses import dataclass
from pydantic_core import from_json, to_json

from fastapi_cron.errors import ResultError
from fastapi_cron.events import Event
from fastapi_cron.registry import (
    FINISHED,
    AttemptInfo,
    Health,
    JobHandle,
    JobKind,
    JobStatus,
    Run,
    RunInfo,
    RunState,
    SchedulerRegistry,
    Skip,
)
from fastapi_cron.schedules import describe_schedule
from fastapi_cron.schedules.parser import parse_accepted_schedule

T = TypeVar("T")
Tags = dict[str, StrictStr | StrictInt | StrictFloat]

RECENT_RUNS = 20
STORE_DOWN = "The store is not answering. The server's log has the cause."
HIDDEN_PROBLEM = "The details of this problem are not public. The server's log has them."


class Model(BaseModel):
    """The base of every model here. Field docstrings reach the OpenAPI schema."""

    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class Page(Model, Generic[T]):
    """Part of a list."""

    items: list[T]
    next: str | None
    """Pass it as `after` for the next page. Under a filter, a page may be short or empty and not be the last."""


class RunSummary(Model):
    """A run, without its arguments and attempts."""

    id: str
    job: str
    queue: str
    priority: int
    state: RunState
    tags: dict[str, str] | None
    attempt: int
    node: str | None
    progress: float | None
    message: str | None
    error: str | None
    created_at: datetime
    scheduled_at: datetime
    due_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None

    @classmethod
    def of(cls, run: Run[Any] | RunInfo, *, public: bool = False) -> "RunSummary":
        """Summarise a run."""
        summary = RunSummary.model_validate(run)
        if public:
            summary.tags = summary.message = summary.error = None
        return summary


class RunDetail(RunSummary):
    """Everything about a run."""

    attempts: list[AttemptInfo]
    kwargs: dict[str, Any] | None = None
    data: dict[str, Any] | None = None
    result: Any = None
    result_error: str | None = None
    """Why the result of a run that succeeded was not kept."""

    @classmethod
    async def read(cls, run: Run[Any], *, public: bool = False) -> Self:
        """Describe a run in full."""
        attempts = [replace(each, error=None, traceback=None) if public else each for each in run.attempts]
        detail = cls(**dict(RunSummary.of(run, public=public)), attempts=attempts)
        if not public:
            detail.kwargs = _plain(run.kwargs)
            detail.data = _plain(run.data)
            try:
                detail.result = _plain(await run.result()) if run.state == "succeeded" else None
            except ResultError as error:
                detail.result_error = run.result_error or str(error)
        return detail


class RecentRun(Model):
    """How a finished run went."""

    id: str
    state: RunState
    started_at: datetime | None
    finished_at: datetime | None


class JobSummary(Model):
    """A job, with its next fire and its latest outcomes."""

    name: str
    kind: JobKind
    status: JobStatus
    schedule: str | None
    description: str | None
    """The schedule in words."""
    timezone: str | None
    queue: str | None
    """Null if the node that answered does not have the job's code."""
    target: str
    """The job whose code it runs."""
    added: bool
    """Whether the schedule was added at run time."""
    distributed: bool
    """If false, the job runs in every process, and only the runs of the process that answered are shown."""
    next_run: datetime | None
    recent: list[RecentRun]
    """The newest finished runs, newest first."""

    @classmethod
    async def read(cls, job: JobHandle, registry: SchedulerRegistry) -> "JobSummary":
        """The summary of a job, as the store has it now."""
        status = await job.status()  # This comes first because it refreshes the handle.
        recent = await registry.summaries(job.name, FINISHED, RECENT_RUNS)
        return JobSummary(
            name=job.name,
            kind=job.kind,
            status=status,
            schedule=job.schedule,
            description=describe_job(job),
            timezone=job.timezone,
            queue=job.queue,
            target=job.target,
            added=job.added,
            distributed=job.distributed,
            next_run=job.next_run(),
            recent=[RecentRun.model_validate(run) for run in recent],
        )


@dataclass(frozen=True, config=Model.model_config)
class ShownSkip(Skip):
    """Why a fire made no run, or made a late one."""

    event: str
    """`execution:missed`, `execution:overlap` or `execution:skipped`."""
    reason: str | None  # type: ignore[assignment]  # A public router may withhold it.

    @classmethod
    def of(cls, skip: Skip, *, public: bool = False) -> Self:
        """Copy a skip. A public router hides the reason for an excluded fire, which can quote an exception."""
        shown = cls(**asdict(skip))
        withheld = public and skip.event not in (Event.EXECUTION_MISSED, Event.EXECUTION_OVERLAP)
        return replace(shown, reason=None) if withheld else shown


class JobDetail(JobSummary):
    """Everything about a job."""

    kwargs: dict[str, Any] | None
    """The arguments that its schedule passes."""
    runs_left: int | None
    next_runs: list[datetime]
    skips: list[ShownSkip]
    """The latest fires that were skipped or missed, newest first."""

    @classmethod
    async def read(cls, job: JobHandle, registry: SchedulerRegistry, *, public: bool = False) -> Self:
        """The detail of a job, as the store has it now."""
        return cls(
            **dict(await JobSummary.read(job, registry)),
            kwargs=None if public else _plain(job.kwargs),
            runs_left=await job.runs_left(),
            next_runs=job.next_runs(5),
            skips=[ShownSkip.of(skip, public=public) for skip in await job.skips(RECENT_RUNS)],
        )


def shown_health(health: Health, *, public: bool) -> Health:
    """The health report for a router. A public one hides the texts, which may name the store's address."""
    if not public:
        return health
    return replace(health, error=health.error and STORE_DOWN, problems=[HIDDEN_PROBLEM] * len(health.problems))


def describe_job(job: JobHandle) -> str | None:
    """A job's schedule in words. A task has none."""
    if job.schedule is None:
        return None
    if job.kind != "timeout":
        return describe_schedule(parse_accepted_schedule(job.schedule))
    delay = job.schedule.removeprefix("in ")
    return f"Once: {delay}" if delay == job.schedule else f"Once, after {delay}"


def _plain(value: Any) -> Any:
    """A value in its JSON form. The result of a local run is any object, so there is a fallback."""
    try:
        return from_json(to_json(value, fallback=repr, bytes_mode="hex", inf_nan_mode="strings"))
    except ValueError:
        return ascii(value)
