"""Routes for runs."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import asdict, replace
from datetime import datetime
from typing import Annotated, Any, cast, get_args

from fastapi import Depends, Query
from pydantic import Field

from fastapi_cron._util.text import clip
from fastapi_cron.admin.guards import Inspection, Public, Registry, refusals, refuse_if_public
from fastapi_cron.admin.models import Model, Page, RequestBody, RunDetail, RunSummary, Tags
from fastapi_cron.admin.routing import new_router
from fastapi_cron.errors import ConfigurationError, RunNotFoundError, RunStateError
from fastapi_cron.registry import RUN_ID, Failures, Run, RunCounts, RunFilters, RunState, SchedulerRegistry

reads = new_router()
writes = new_router()

MOST_RUNS = 200
MOST_COUNTED = 10_000
LAST_ID = "f" * 32
_AT_ONCE = 10
_COUNTED_AT_ONCE = 500


class RunIds(RequestBody):
    """The runs to act on."""

    ids: list[Annotated[str, Field(max_length=64)]] = Field(max_length=MOST_RUNS)


class BulkOutcome(Model):
    """The outcome of a bulk action, for each run."""

    done: list[str]
    refused: dict[str, str]
    """Why each of the other runs was refused, by id."""


class RunSelection(RequestBody):
    """The filters of a bulk action. At least one is needed, and a run must pass all that are given."""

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


class MatchCount(BulkCount):
    """How many runs pass some filters."""

    more: bool
    """Whether the count stopped at its limit."""
    at: datetime
    """When the count began. Give it to a bulk action as `until`, to spare the runs that come to match later."""


def read_tags(words: Sequence[str]) -> dict[str, str]:
    """Read tags that are written as NAME=VALUE."""
    tags: dict[str, str] = {}
    for word in words:
        name, equals, value = word.partition("=")
        if not equals or name.strip() in tags:
            raise ConfigurationError(f"tag: {clip(word, 60)!r}: write each tag once, as NAME=VALUE.")
        tags[name.strip()] = value
    return tags


async def _named_run(run_id: str, registry: Registry) -> Run[Any]:
    return await registry.get_run(run_id)


NamedRun = Annotated[Run[Any], Depends(_named_run)]


async def _selection(
    public: Public,
    job: str | None = None,
    state: Annotated[list[RunState] | None, Query(description="Repeat it for runs in any of several states.")] = None,
    queue: str | None = None,
    target: Annotated[str | None, Query(description="The job whose code runs, under any schedule's name.")] = None,
    parent: str | None = None,
    tag: Annotated[list[str] | None, Query(description="NAME=VALUE. Repeat it for runs that have them all.")] = None,
    since: Annotated[str | None, Query(description="An instant, or a duration ago, such as 2h.")] = None,
    until: str | None = None,
) -> dict[str, Any]:
    if tag:
        refuse_if_public(public, "tags")
    filters = RunFilters(queue=queue, target=target, parent=parent, tags=read_tags(tag or ()), since=since, until=until)
    return {"job": job, "state": state, **filters}


Selection = Annotated[dict[str, Any], Depends(_selection)]


@reads.get("/runs", responses=refusals(403))
async def list_runs(
    registry: Registry,
    public: Public,
    selection: Selection,
    id_start: Annotated[
        str | None, Query(alias="id", pattern="^[0-9a-fA-F]{12,32}$", description="A run's id, or its start.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=MOST_RUNS)] = 50,
    after: Annotated[str | None, Query(pattern=f"^{RUN_ID.pattern}$")] = None,
) -> Page[RunSummary]:
    """Runs, newest first. `since` and `until` bound the time at which a run entered its state."""
    id_start = (id_start or "").lower()
    if id_start:  # Runs are listed by falling id, so these come first on the page that follows the next id up.
        after = min(after or LAST_ID, f"{min(int(id_start.ljust(32, 'f'), 16) + 1, int(LAST_ID, 16)):032x}")
    found = await registry.summaries(limit=limit + 1, after=after, **selection)
    items = [RunSummary.of(run, public=public) for run in found if run.id.startswith(id_start)]
    return Page(items=items[:limit], next=items[limit - 1].id if len(items) > limit else None)


@reads.get("/runs/count", responses=refusals(403))
async def count_matching_runs(registry: Registry, selection: Selection) -> MatchCount:
    """How many runs pass the filters. Under any filter but `state` and `queue`, the count stops at 10,000."""
    now = registry.now()
    if not any(value for name, value in selection.items() if name not in ("state", "queue")):
        queues = [queue for queue in await registry.queues() if selection["queue"] in (None, queue.name)]
        states = set(selection["state"] or get_args(RunState))
        total = sum(count for queue in queues for state, count in asdict(queue)["counts"].items() if state in states)
        return MatchCount(count=total, more=False, at=now)
    count = 0
    after = None
    while count < MOST_COUNTED:
        runs = await registry.summaries(limit=_COUNTED_AT_ONCE, after=after, **selection)
        count += len(runs)
        if len(runs) < _COUNTED_AT_ONCE:
            return MatchCount(count=count, more=False, at=now)
        after = runs[-1]
    return MatchCount(count=count, more=True, at=now)


@reads.get("/runs/search", responses=refusals(403))
async def search_runs(
    text: Annotated[str, Query(min_length=1, max_length=1000)], inspector: Inspection, public: Public
) -> list[RunSummary]:
    """The newest 50 runs that have `text` as a tag (`order=7`) or a tag's value, or hold it as their unique key."""
    refuse_if_public(public, "tags and unique keys")
    return [RunSummary.of(run) for run in await inspector.search_runs(text)]


@reads.get("/failures")
async def list_failures(inspector: Inspection, public: Public) -> Failures:
    """The runs that have failed lately or wait for a retry, grouped by job and error, the latest failure first."""
    failures = await inspector.failures()
    return replace(failures, groups=[replace(group, error=None) for group in failures.groups]) if public else failures


@reads.get("/runs/find", responses=refusals(403, 404))
async def find_run(job: str, unique: str, registry: Registry, public: Public) -> RunDetail:
    """The run of a job that holds a unique key. The status is 404 if the key is free."""
    refuse_if_public(public, "unique keys")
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
    """Retry several runs. A queued run that has not failed is refused, so that it keeps its delay."""
    return await _in_bulk(registry, body.ids, _retry_unless_waiting)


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


async def _retry_unless_waiting(run: Run[Any]) -> None:
    if run.state == "queued" and (run.waiting_for or not run.error):
        raise RunStateError(f"Run {run.id} is queued and has not failed, so it is left alone.")
    await run.retry()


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
