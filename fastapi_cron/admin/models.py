"""What the REST API and the command line say about jobs, runs and the fleet.

With `public=True`, a constructor leaves out arguments and results, whatever may quote them, and the store's address.
"""

from dataclasses import asdict
from datetime import datetime
from typing import Any, Generic, Self, TypeVar

from pydantic import BaseModel, ConfigDict
from pydantic_core import from_json, to_json

from fastapi_cron.events import Event
from fastapi_cron.registry import AttemptInfo, Health, JobHandle, NodeInfo, QueueInfo, Run, SchedulerRegistry, Skip
from fastapi_cron.registry.job import JobKind, JobStatus
from fastapi_cron.schedules import describe_schedule, parse_schedule
from fastapi_cron.stores.base import RunState

T = TypeVar("T")

RECENT_RUNS = 20
STORE_DOWN = "The store is not answering. The server's log has the cause."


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
    def of(cls, run: Run[Any], *, public: bool = False) -> "RunSummary":
        """The summary of a snapshot."""
        summary = RunSummary.model_validate(run)
        if public:
            summary.message = summary.error = None
        return summary


class AttemptModel(Model):
    """One attempt at a run."""

    number: int
    node: str
    started_at: datetime
    finished_at: datetime | None
    outcome: str
    """`running`, `succeeded`, `failed`, `cancelled`, `deferred` (by `Retry`), `released` (at shutdown) or `lost`."""
    error: str | None
    traceback: str | None

    @classmethod
    def of(cls, attempt: AttemptInfo, *, public: bool = False) -> Self:
        """The model of an attempt."""
        model = cls.model_validate(attempt)
        if public:
            model.error = model.traceback = None
        return model


class RunDetail(RunSummary):
    """Everything about a run."""

    attempts: list[AttemptModel]
    kwargs: dict[str, Any] | None = None
    data: dict[str, Any] | None = None
    result: Any = None
    result_error: str | None = None
    """Why the result of a run that succeeded was not kept."""

    @classmethod
    async def read(cls, run: Run[Any], *, public: bool = False) -> Self:
        """The detail of a snapshot."""
        attempts = [AttemptModel.of(attempt, public=public) for attempt in run.attempts]
        detail = cls(**dict(RunSummary.of(run, public=public)), attempts=attempts)
        if not public:
            detail.kwargs, detail.data = _plain(run.kwargs), _plain(run.data)
            detail.result = _plain(await run.result()) if run.state == "succeeded" else None
            detail.result_error = run.result_error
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
    """Unknown if the node that answered lacks the job's code."""
    target: str
    """The job whose code it runs."""
    added: bool
    """Made at run time."""
    distributed: bool
    """If not, it runs in every process, and its runs here are those of the process that answered."""
    next_run: datetime | None
    recent: list[RecentRun]
    """The newest finished runs, newest first."""

    @classmethod
    async def read(cls, job: JobHandle, registry: SchedulerRegistry) -> "JobSummary":
        """The summary of a job, as the store has it now."""
        status = await job.status()  # First, as it brings the handle up to date.
        recent = await registry.runs(job.name, ["succeeded", "failed", "cancelled"], RECENT_RUNS)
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


class SkipModel(Model):
    """Why a fire made no run, or made a late one."""

    scheduled_at: datetime
    event: str
    """`execution:missed`, `execution:overlap` or `execution:skipped`."""
    reason: str | None

    @classmethod
    def of(cls, skip: Skip, *, public: bool = False) -> Self:
        """The model of a skip. Only that of an excluded fire can quote an exception."""
        model = cls.model_validate(skip)
        if public and skip.event not in (Event.EXECUTION_MISSED, Event.EXECUTION_OVERLAP):
            model.reason = None
        return model


class JobDetail(JobSummary):
    """Everything about a job."""

    kwargs: dict[str, Any] | None
    """The arguments that its schedule passes."""
    runs_left: int | None
    next_runs: list[datetime]
    skips: list[SkipModel]
    """The latest fires that were skipped or missed, newest first."""

    @classmethod
    async def read(cls, job: JobHandle, registry: SchedulerRegistry, *, public: bool = False) -> Self:
        """The detail of a job, as the store has it now."""
        return cls(
            **dict(await JobSummary.read(job, registry)),
            kwargs=None if public else _plain(job.kwargs),
            runs_left=await job.runs_left(),
            next_runs=job.next_runs(5),
            skips=[SkipModel.of(skip, public=public) for skip in await job.skips(RECENT_RUNS)],
        )


class RunCounts(Model):
    """The number of stored runs in each state."""

    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int


class QueueModel(Model):
    """A queue that has jobs or runs, or is paused."""

    name: str
    paused: bool
    counts: RunCounts
    next_due_at: datetime | None
    """When its earliest queued run is, or was, due."""

    @classmethod
    def of(cls, queue: QueueInfo) -> Self:
        """The model of a queue."""
        return cls.model_validate(queue)


class NodeModel(Model):
    """A live node, as of its last heartbeat."""

    id: str
    host: str
    pid: int
    started_at: datetime
    seen_at: datetime
    work: bool
    queues: list[str] | None
    """Null means all."""
    running: int

    @classmethod
    def of(cls, node: NodeInfo) -> Self:
        """The model of a node."""
        return cls.model_validate(node)


class HealthModel(Model):
    """How the scheduler is doing, as the node that answered sees it."""

    ok: bool
    alive: bool
    store_reachable: bool
    now: datetime
    """The time by the store's clock."""
    clock_skew: float
    """Seconds by which this host's clock is ahead of the store's."""
    node: str
    running: int
    unknown_jobs: list[str]
    """Jobs with queued runs, added schedules or an overdue declared schedule that no live node can take."""
    error: str | None

    @classmethod
    def of(cls, health: Health, now: datetime, *, public: bool = False) -> Self:
        """The model of a probe. `now` is `registry.now()`."""
        model = cls(**asdict(health), now=now)
        if public and health.error:
            model.error = STORE_DOWN
        return model


def describe_job(job: JobHandle) -> str | None:
    """A job's schedule in words. A task has none."""
    if job.schedule is None:
        return None
    if job.kind != "timeout":
        return describe_schedule(parse_schedule(job.schedule))
    delay = job.schedule.removeprefix("in ")
    return f"Once: {delay}" if delay == job.schedule else f"Once, after {delay}"


def _plain(value: Any) -> Any:
    """A value in its JSON form. The result of a local run is any object, so there is a fallback."""
    try:
        return from_json(to_json(value, fallback=repr, bytes_mode="hex", inf_nan_mode="strings"))
    except ValueError:
        return ascii(value)
