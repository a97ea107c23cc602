"""Routes that stream server-sent events."""

from collections.abc import AsyncIterator

from fastapi.sse import EventSourceResponse

from fastapi_cron.admin.guards import Public, refusals
from fastapi_cron.admin.models import RunSummary
from fastapi_cron.admin.routing import new_router
from fastapi_cron.admin.runs import NamedRun

reads = new_router()


@reads.get("/runs/{run_id}/watch", response_class=EventSourceResponse, responses=refusals(404))
async def watch_run(run: NamedRun, public: Public) -> AsyncIterator[RunSummary]:
    """The run now and after each change. The stream ends when the run has finished, or when the server is stopping."""
    async for snapshot in run.watch():
        yield RunSummary.of(snapshot, public=public)
