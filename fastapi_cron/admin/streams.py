"""Routes that stream server-sent events. `fastapi.sse` is not used, as the oldest supported FastAPI lacks it."""

import asyncio
from collections.abc import AsyncIterator

from fastapi.responses import StreamingResponse
from pydantic_core import to_json

from fastapi_cron.admin.guards import PRIVATE, Public, refusals
from fastapi_cron.admin.models import RunSummary
from fastapi_cron.admin.routing import new_router
from fastapi_cron.admin.runs import NamedRun

PING_INTERVAL = 15
"""Seconds of silence after which a stream sends a comment, so that proxies keep the connection open."""
MEDIA_TYPE = "text/event-stream"
_DATA = {"contentMediaType": "application/json", "contentSchema": {"$ref": "#/components/schemas/RunSummary"}}
_STREAM = {"content": {MEDIA_TYPE: {"itemSchema": {"type": "object", "properties": {"data": _DATA}}}}}

reads = new_router()


@reads.get("/runs/{run_id}/watch", response_class=StreamingResponse, responses={200: _STREAM, **refusals(404)})
async def watch_run(run: NamedRun, public: Public) -> StreamingResponse:
    """The run now and after each change. The stream ends when the run has finished, or when the server is stopping."""
    summaries = (RunSummary.of(snapshot, public=public) async for snapshot in run.watch())
    unbuffered = {**PRIVATE, "X-Accel-Buffering": "no"}
    return StreamingResponse(_events(summaries), headers=unbuffered, media_type=MEDIA_TYPE)


async def _events(summaries: AsyncIterator[RunSummary]) -> AsyncIterator[str]:
    while True:
        upcoming = asyncio.ensure_future(anext(summaries, None))
        try:
            while not (await asyncio.wait([upcoming], timeout=PING_INTERVAL))[0]:
                yield ": ping\n\n"
        finally:
            upcoming.cancel()
        if (summary := upcoming.result()) is None:
            return
        yield f"data: {to_json(summary).decode()}\n\n"
