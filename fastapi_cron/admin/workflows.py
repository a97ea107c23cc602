"""Routes for the steps of a workflow, and for its signals."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import Query
from pydantic import StrictInt, StrictStr

from fastapi_cron.admin.guards import Inspection, Public, refusals, refuse_if_public
from fastapi_cron.admin.jobs import Name
from fastapi_cron.admin.models import Page, RequestBody, SignalledRun
from fastapi_cron.admin.paging import Offset, page_at
from fastapi_cron.admin.routing import new_router
from fastapi_cron.admin.runs import MOST_RUNS, NamedRun
from fastapi_cron.registry import ParameterInfo, StepInfo

reads = new_router(responses=refusals(404))
writes = new_router(responses=refusals(404))


class SignalRequest(RequestBody):
    """A signal for a workflow."""

    name: str
    value: Any = None
    """In its JSON form. It is checked against the signal's type."""
    id: StrictStr | StrictInt | None = None
    """A signal whose id was sent before is ignored, so a request that has one is safe to repeat."""


@reads.get("/runs/{run_id}/steps")
async def list_steps(
    run: NamedRun, public: Public, limit: Annotated[int, Query(ge=1, le=MOST_RUNS)] = MOST_RUNS, after: Offset = "0"
) -> Page[StepInfo]:
    """The calls that a workflow has made, the latest first. Any other run has none."""
    steps, following = page_at((await run.steps())[::-1], after, limit)
    return Page(items=[replace(step, key=None, error=None) for step in steps] if public else steps, next=following)


@reads.get("/runs/{run_id}/signal", responses=refusals(403))
async def describe_signal(run: NamedRun, name: Name, inspector: Inspection, public: Public) -> ParameterInfo:
    """The value that a signal carries, as a parameter with a JSON schema."""
    refuse_if_public(public, "arguments")
    return inspector.signal_value(run, name)


@writes.post("/runs/{run_id}/signal", status_code=202, responses=refusals(409))
async def send_signal(run: NamedRun, body: SignalRequest) -> SignalledRun:
    """Send a signal to an unfinished workflow. It is kept until the workflow waits for it."""
    in_time = await run.signal(body.name, body.value, id=body.id)
    return SignalledRun.after(await run.refresh(), in_time)
