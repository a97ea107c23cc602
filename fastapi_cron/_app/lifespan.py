"""Running an app's lifespan as a server does, without the server."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.types import ASGIApp, Message, Scope

from fastapi_cron.errors import SchedulerError


@asynccontextmanager
async def lifespan_of(app: ASGIApp, scope: Scope) -> AsyncIterator[None]:
    """Start `app`, and shut it down on exit. The app's exceptions propagate. `scope` must have a `state` key."""
    inbox = asyncio.Queue[Message]()
    outbox = asyncio.Queue[Message | None]()

    async def serve() -> None:
        try:
            await app({"type": "lifespan", "asgi": {"version": "3.0"}, **scope}, inbox.get, outbox.put)
        finally:
            outbox.put_nowait(None)

    async def ask(step: str) -> None:
        inbox.put_nowait({"type": f"lifespan.{step}"})
        answer = await outbox.get() or {}
        if answer.get("type") != f"lifespan.{step}.complete":
            await serving
            raise SchedulerError(f"The app's {step} did not complete. {answer.get('message', '')}".strip())

    serving = asyncio.create_task(serve())
    try:
        await ask("startup")
        try:
            yield
        finally:
            await ask("shutdown")
    finally:
        serving.cancel()
        await asyncio.wait([serving])
