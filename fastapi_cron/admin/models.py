"""The models in which the REST API and the command line describe jobs, runs and the fleet.

With `public=True`, a model leaves out arguments, results, tags, text that may quote them, and the store's address.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import asdict, fields, replace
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
    OnHoliday,
    Run,
    RunInfo,
    RunState,
    SchedulerRegistry,
    Skip,
)

T = TypeVar("T")
Tags = dict[str, StrictStr | StrictInt | StrictFloat]

RECENT_RUNS = 20
HISTORIES_AT_ONCE = 2
"""A node has few connections to its store. Its claims and outcomes must not wait behind a whole page of reads."""
STORE_DOWN = "The store is not answering. The server's log has the cause."
HIDDEN_PROBLEM = "The details of this problem are not public. The server's log has them."


class Model(BaseModel):
    """The base of every model here. Field docstrings reach the OpenAPI schema."""

    model_config = ConfigDict(from_attributes=True, use_attribute_docstrings=True)


class RequestBody(Model):
    """The base of request bodies, in which a misspelt field is an error."""

    model_config = ConfigDict(extra="forbid")


class Page(Model, Generic[T]):
    """Part of a list."""

    items: list[T]
    next: str | None
    """Pass it as `after` for the next page. Under a filter, a page may be short or empty and not be the last."""


@dataclass(frozen=True, config=Model.model_config)
class RunSummary(RunInfo):
    """A run, without its arguments and attempts."""

    tags: dict[str, str] | None  # type: ignore[assignment]  # A public router withholds them.

    @classmethod
    def of(cls, run: Run[Any] | RunInfo, *, public: bool = False) -> "RunSummary":
        """Summarise a run."""
        return RunSummary(**_summary_fields(run, public))


@dataclass(frozen=True, kw_only=True, config=Model.model_config)
class SignalledRun(RunSummary):
    """A workflow that has been sent a signal."""

    in_time: bool
    """False if the workflow's latest wait for that signal has timed out."""

    @classmethod
    def after(cls, run: Run[Any], in_time: bool) -> "SignalledRun":
        """Summarise a run that has just been sent a signal."""
        return cls(**_summary_fields(run, False), in_time=in_time)


@dataclass(frozen=True, kw_only=True, config=Model.model_config)
class RunDetail(RunSummary):
    """Everything about a run."""

    is_workflow: bool
    attempts: list[AttemptInfo]
    kwargs: dict[str, Any] | None = None
    data: dict[str, Any] | None = None
    result: Any = None
    result_error: str | None = None
    """Why the result of a run that succeeded was not kept."""

    @classmethod
    async def read(cls, run: Run[Any], *, public: bool = False) -> Self:
        """Describe a run in full."""
        details = _summary_fields(run, public)
        details["is_workflow"] = run.is_workflow
        if public:
            return cls(**details, attempts=[replace(each, error=None, traceback=None) for each in run.attempts])
        try:
            details["result"] = _plain(await run.result()) if run.state == "succeeded" else None
        except ResultError as error:
            details["result_error"] = run.result_error or str(error)
        return cls(**details, attempts=run.attempts, kwargs=_plain(run.kwargs), data=_plain(run.data))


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
    calendar: str | None
    on_holiday: OnHoliday | None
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
    """The newest finished runs, newest first. A task's include those of the schedules that were added for it."""

    @classmethod
    async def read(cls, job: JobHandle, registry: SchedulerRegistry) -> "JobSummary":
        """The summary of a job, as the store has it now."""
        (summary,) = await cls.read_all([job], registry)
        return summary

    @staticmethod
    async def read_all(jobs: Sequence[JobHandle], registry: SchedulerRegistry) -> "list[JobSummary]":
        """Like `read`, for each of these jobs."""
        turns = asyncio.Semaphore(HISTORIES_AT_ONCE)

        async def summarise(job: JobHandle) -> JobSummary:
            status = await job.status()  # This comes first because it refreshes the handle.
            async with turns:
                if job.kind == "task":
                    recent = await registry.summaries(None, FINISHED, RECENT_RUNS, target=job.name)
                else:
                    recent = await registry.summaries(job.name, FINISHED, RECENT_RUNS)
            read: dict[str, Any] = {"status": status, "next_run": job.next_run(), "recent": recent}
            known = {name: getattr(job, name) for name in JobSummary.model_fields if name not in read}
            return JobSummary(**read, **known)

        return await asyncio.gather(*map(summarise, jobs))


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


def _summary_fields(run: Run[Any] | RunInfo, public: bool) -> dict[str, Any]:
    hidden = ("tags", "message", "error") if public else ()
    return {each.name: None if each.name in hidden else getattr(run, each.name) for each in fields(RunInfo)}


def _plain(value: Any) -> Any:
    """A value in its JSON form. The result of a local run is any object, so there is a fallback."""
    try:
        return from_json(to_json(value, fallback=repr, bytes_mode="hex", inf_nan_mode="strings"))
    except ValueError:
        return ascii(value)
