"""Routes for runs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import Annotated, Any, cast

from fastapi import Depends, HTTPException, Query
from pydantic import ConfigDict, Field

from fastapi_cron._util.text import clip
from fastapi_cron.admin.guards import PRIVATE, Public, Registry, refusals
from fastapi_cron.admin.models import Model, Page, RunDetail, RunSummary, Tags
from fastapi_cron.admin.paging import read_page
from fastapi_cron.admin.routing import new_router
from fastapi_cron.errors import ConfigurationError, RunNotFoundError, RunStateError
from fastapi_cron.registry import RUN_ID, Run, RunCounts, RunFilters, RunState, SchedulerRegistry

reads = new_router()
writes = new_router()

MOST_RUNS = 200
_AT_ONCE = 10


class RunIds(Model):
    """The runs to act on."""

    model_config = ConfigDict(extra="forbid")

    ids: list[Annotated[str, Field(max_length=64)]] = Field(max_length=MOST_RUNS)


class BulkOutcome(Model):
    """The outcome of a bulk action, for each run."""

    done: list[str]
    refused: dict[str, str]
    """Why each of the other runs was refused, by id."""


class RunSelection(Model):
    """The filters of a bulk action. At least one is needed, and a run must pass all that are given."""

    model_config = ConfigDict(extra="forbid")

    job: str | None = None
    state: RunState | None = None
    queue: str | None = None
    target: str | None = None
    """The job whose code runs. Unlike `job`, this also matches the runs of the schedules that were added for it."""
    parent: str | None = None
    tags: Tags | None = None
    since: str | None = Field(None, examples=["2h"])
    """The run entered its state at this instant or later. A duration is counted back from now."""
    until: str | None = None


class BulkCount(Model):
    """How many runs a bulk action changed."""

    count: int


def read_tags(words: Sequence[str]) -> dict[str, str]:
    """Read tags that are written as NAME=VALUE."""
    tags: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or name.strip() in tags:
            raise ConfigurationError(f"tag: {clip(word, 60)!r}: write each tag once, as NAME=VALUE.")
        tags[name.strip()] = value
    return tags


def _refuse_if_public(public: bool, what: str) -> None:
    """A search by a hidden value would reveal which values exist."""
    if public:
        raise HTTPException(403, f"A public view hides {what}, and cannot search by them.", PRIVATE)


async def _named_run(run_id: str, registry: Registry) -> Run[Any]:
    return await registry.get_run(run_id)


NamedRun = Annotated[Run[Any], Depends(_named_run)]


@reads.get("/runs", responses=refusals(403))
async def list_runs(
    registry: Registry,
    public: Public,
    job: str | None = None,
    state: RunState | None = None,
    queue: str | None = None,
    target: Annotated[str | None, Query(description="The job whose code runs, under any schedule's name.")] = None,
    parent: str | None = None,
    tag: Annotated[list[str] | None, Query(description="NAME=VALUE. Repeat it for runs that have them all.")] = None,
    since: Annotated[str | None, Query(description="An instant, or a duration ago, such as 2h.")] = None,
    until: str | None = None,
    limit: Annotated[int, Query(ge=1, le=MOST_RUNS)] = 50,
    after: Annotated[str | None, Query(pattern=f"^{RUN_ID.pattern}$")] = None,
) -> Page[RunSummary]:
    """Runs, newest first. `since` and `until` bound the time at which a run entered its state."""
    if tag:
        _refuse_if_public(public, "tags")
    filters = RunFilters(queue=queue, target=target, parent=parent, tags=read_tags(tag or ()), since=since, until=until)
    runs, following = await read_page(
        lambda count: registry.summaries(job, state, count, after, **filters), lambda run: run.id, limit, None
    )
    return Page(items=[RunSummary.of(run, public=public) for run in runs], next=following)


@reads.get("/runs/find", responses=refusals(403, 404))
async def find_run(job: str, unique: str, registry: Registry, public: Public) -> RunDetail:
    """The run of a job that holds a unique key. The status is 404 if the key is free."""
    _refuse_if_public(public, "unique keys")
    return await RunDetail.read(await require_holder(registry, job, unique))


@reads.get("/counts")
async def count_runs(registry: Registry) -> RunCounts:
    """The number of stored runs in each state."""
    return cast(RunCounts, await registry.counts())


@reads.get("/runs/{run_id}", responses=refusals(404))
async def get_run(run: NamedRun, public: Public) -> RunDetail:
    """A run, with its arguments, its attempts and its result."""
    return await RunDetail.read(run, public=public)


@writes.post("/runs/{run_id}/cancel", responses=refusals(404, 409))
async def cancel_run(run: NamedRun) -> RunSummary:
    """Cancel an unfinished run. A running one is `cancelled` once its attempt ends."""
    await cancel_unfinished(run)
    return RunSummary.of(await run.refresh())


@writes.post("/runs/{run_id}/retry", responses=refusals(404, 409))
async def retry_run(run: NamedRun) -> RunSummary:
    """Queue a failed or cancelled run again, or make a queued one due now."""
    return RunSummary.of(await run.retry())


@writes.post("/runs/cancel")
async def cancel_runs(body: RunIds, registry: Registry) -> BulkOutcome:
    """Cancel several runs. One that is refused does not hold up the others."""
    return await _in_bulk(registry, body.ids, cancel_unfinished)


@writes.post("/runs/retry")
async def retry_runs(body: RunIds, registry: Registry) -> BulkOutcome:
    """Retry several runs. One that is refused does not hold up the others."""
    return await _in_bulk(registry, body.ids, Run.retry)


@writes.post("/runs/cancel-matching")
async def cancel_matching_runs(body: RunSelection, registry: Registry) -> BulkCount:
    """Cancel every queued or running run that matches."""
    return BulkCount(count=await registry.cancel_runs(**dict(body)))


@writes.post("/runs/retry-matching")
async def retry_matching_runs(body: RunSelection, registry: Registry) -> BulkCount:
    """Retry every failed run that matches; or cancelled ones, if `state` says so. One whose key is held is skipped."""
    return BulkCount(count=await registry.retry_runs(**dict(body)))


async def require_holder(registry: SchedulerRegistry, job: str, unique: str) -> Run[Any]:
    """The run that holds a unique key. Raises `RunNotFoundError` if the key is free."""
    if run := await registry.find_run(job, unique=unique):
        return run
    raise RunNotFoundError(f"No run of {job!r} holds the key {clip(unique, 80)!r}. A run frees its key when it ends.")


async def cancel_unfinished(run: Run[Any]) -> None:
    """Cancel a run, or raise `RunStateError` if it has finished."""
    if not await run.cancel():
        raise RunStateError(f"Run {run.id} has finished, so there is nothing to cancel.")


async def _in_bulk(
    registry: SchedulerRegistry, ids: list[str], action: Callable[[Run[Any]], Awaitable[object]]
) -> BulkOutcome:
    refused: dict[str, str] = {}

    async def act(run_id: str) -> None:
        try:
            await action(await registry.get_run(run_id))
        except (RunNotFoundError, RunStateError) as error:
            refused[run_id] = str(error)

    ids = list(dict.fromkeys(ids))
    for start in range(0, len(ids), _AT_ONCE):
        await asyncio.gather(*map(act, ids[start : start + _AT_ONCE]))
    return BulkOutcome(done=[run_id for run_id in ids if run_id not in refused], refused=refused)
