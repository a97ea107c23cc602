"""Routes for runs."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Annotated, Any, cast

from fastapi import APIRouter, Depends, Query
from pydantic import ConfigDict, Field

from fastapi_cron.admin.guards import Public, Registry, refusals
from fastapi_cron.admin.models import Model, Page, RunDetail, RunSummary
from fastapi_cron.admin.paging import read_page
from fastapi_cron.errors import RunNotFoundError, RunStateError
from fastapi_cron.registry import RUN_ID, Run, RunCounts, RunState, SchedulerRegistry

reads = APIRouter()
writes = APIRouter()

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


async def _named_run(run_id: str, registry: Registry) -> Run[Any]:
    return await registry.get_run(run_id)


NamedRun = Annotated[Run[Any], Depends(_named_run)]


@reads.get("/runs")
async def list_runs(
    registry: Registry,
    public: Public,
    job: str | None = None,
    state: RunState | None = None,
    queue: str | None = None,
    limit: Annotated[int, Query(ge=1, le=MOST_RUNS)] = 50,
    after: Annotated[str | None, Query(pattern=f"^{RUN_ID.pattern}$")] = None,
) -> Page[RunSummary]:
    """Runs, newest first."""
    runs, following = await read_page(
        lambda count: registry.runs(job, state, count, after),
        lambda run: run.id,
        limit,
        None if queue is None else lambda run: run.queue == queue,
    )
    return Page(items=[RunSummary.of(run, public=public) for run in runs], next=following)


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
