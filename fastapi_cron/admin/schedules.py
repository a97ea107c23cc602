"""Routes that add, change, preview, backfill and remove schedules."""

from collections.abc import Awaitable, Callable
from datetime import datetime
from itertools import islice
from typing import Annotated, Any, Literal, cast

from fastapi import Query
from pydantic import Field
from pydantic.dataclasses import dataclass

from fastapi_cron._util.text import printable
from fastapi_cron.admin.guards import Inspection, Registry, refusals
from fastapi_cron.admin.jobs import JobName, NamedJob, RunRequest
from fastapi_cron.admin.models import JobSummary, Model, RequestBody, Tags
from fastapi_cron.admin.routing import new_router
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.registry import Inspector, JobHandle, OnHoliday, ScheduleKind, SchedulePreview, SchedulerRegistry

reads = new_router()
writes = new_router(responses=refusals(404))

PREVIEWED = 5


class ScheduleChange(RunRequest):
    """What to change in an added schedule. What is left out stays as it is, and null takes an option's default."""

    kind: ScheduleKind = "cron"
    schedule: str = Field(examples=["0 9 * * mon"])
    """A cron expression, a phrase or an iCalendar rule; a duration; or, for a timeout, a duration or an instant."""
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
    calendar: str | None = None
    """Null means no calendar, even if the module has a default one."""
    on_holiday: OnHoliday | None = None
    tags: Tags | None = None


class ScheduleRequest(ScheduleChange):
    """A schedule to add. The options are those of `registry.add_cron`, and one that is left out takes its default."""

    job: str
    """The registered job to run."""
    replace: bool = False


@dataclass(frozen=True, config=Model.model_config)
class Preview(SchedulePreview):
    """What a schedule would do if it were stored."""

    at_once: bool
    """Whether it is a timeout whose instant has passed, which runs as soon as it is stored."""


class Period(RequestBody):
    """The past fires from `start` to `end`, both included."""

    start: str = Field(examples=["7d"])
    """An instant in the schedule's zone; a date, for its whole day; or a duration that is counted back from now."""
    end: str = "now"


class PastFires(Model):
    """The fires of a period."""

    count: int
    first: datetime | None
    last: datetime | None


class Backfill(Model):
    """The runs of a backfill."""

    ids: list[str]
    """One for each fire, oldest first."""


@reads.get("/calendars")
async def list_calendars(registry: Registry) -> list[str]:
    """The names of the calendars that a schedule can use."""
    return registry.calendars()


@reads.get("/job/past-fires", responses=refusals(404))
async def count_past_fires(job: NamedJob, inspector: Inspection, start: str, end: str = "now") -> PastFires:
    """The fires for which a backfill of this period would make runs."""
    fires = inspector.past_fires(job, start, end)
    return PastFires(count=len(fires), first=fires[0] if fires else None, last=fires[-1] if fires else None)


@writes.post("/job/backfill", status_code=202)
async def backfill_job(job: NamedJob, body: Period) -> Backfill:
    """Make a run for each past fire of a period, up to 10,000. A fire whose backfilled run is unfinished keeps it."""
    return Backfill(ids=[run.id for run in await job.backfill(body.start, body.end)])


@writes.put("/schedule", responses=refusals(409))
async def add_schedule(name: JobName, body: ScheduleRequest, registry: Registry) -> JobSummary:
    """Add a stored schedule, which is then listed as a job under `name`. A taken name is refused, unless `replace`."""
    kwargs = (await registry.get(body.job)).parse_kwargs(body.kwargs)
    job = await _adder(registry, body.kind)(name, body.schedule, body.job, kwargs=kwargs, **_given_options(body))
    return await JobSummary.read(job, registry)


@writes.patch("/schedule", responses=refusals(409))
async def change_schedule(job: NamedJob, body: ScheduleChange, registry: Registry, inspector: Inspection) -> JobSummary:
    """Change an added schedule. It keeps its kind, its arguments and each of its options, unless the body has them."""
    kind, options = _changed(_require_added(job), body, inspector)
    if "kwargs" in body.model_fields_set:
        kwargs = (await registry.get(job.target)).parse_kwargs(body.kwargs)
    else:
        kwargs = job.parse_kwargs({})
    job = await _adder(registry, kind)(job.name, body.schedule, job.target, kwargs=kwargs, replace=True, **options)
    return await JobSummary.read(job, registry)


@writes.post("/schedule/preview")
async def preview_schedule(
    body: ScheduleChange,
    registry: Registry,
    inspector: Inspection,
    name: Annotated[str | None, Query(description="The added schedule that the body would change.")] = None,
) -> Preview:
    """A schedule in words, and its next five fires. Nothing is stored."""
    job = None if name is None else _require_added(await registry.get(name))
    kind, options = _changed(job, body, inspector) if job else (body.kind, _given_options(body))
    preview = registry.preview(body.schedule, kind=kind, **options)
    fires = preview.next_runs
    if job and kind != "timeout":
        fires = list(islice(inspector.fires_after_change(job, body.schedule, kind, **options), PREVIEWED))
    at_once = kind == "timeout" and any(fire <= registry.now() for fire in fires)
    return Preview(preview.schedule, preview.description, preview.timezone, fires, at_once)


@writes.delete("/schedule", status_code=204)
async def remove_schedule(job: NamedJob, registry: Registry) -> None:
    """Remove an added schedule, cancelling its queued runs. Running ones finish."""
    await registry.remove(_require_added(job).name)


def _require_added(job: JobHandle) -> JobHandle:
    if not job.added:
        raise ConfigurationError(f"{printable(job.name)} is declared in code or settings. Stop it instead.")
    return job


def _adder(registry: SchedulerRegistry, kind: str) -> Callable[..., Awaitable[JobHandle]]:
    return {"cron": registry.add_cron, "interval": registry.add_interval, "timeout": registry.add_timeout}[kind]


def _given_options(body: ScheduleChange) -> dict[str, Any]:
    """The options in a body. Null stands for the default, except that a null `calendar` means none."""
    given = body.model_dump(exclude={"kind", "schedule", "kwargs", "job"}, exclude_unset=True)
    return {name: value for name, value in given.items() if value is not None or name == "calendar"}


def _changed(job: JobHandle, change: ScheduleChange, inspector: Inspector) -> tuple[ScheduleKind, dict[str, Any]]:
    """A schedule's kind and options after a change. It drops the options that no longer apply."""
    kind = change.kind if "kind" in change.model_fields_set else cast(ScheduleKind, job.kind)
    kept = inspector.options(job)
    given = _given_options(change)
    if kind != "interval":
        kept["immediately"] = kept["after_finish"] = False
    if kind == "timeout":
        kept["calendar"] = None
    if kind != "cron" or not given.get("calendar", kept["calendar"]):
        kept["on_holiday"] = "skip"
    return kind, {name: value for name, value in kept.items() if name not in change.model_fields_set} | given
