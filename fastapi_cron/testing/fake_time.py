"""Virtual time for an app's real scheduler."""

import asyncio
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, ExitStack
from datetime import datetime
from typing import Any, Self

from starlette.applications import Starlette

from fastapi_cron._app.lifespan import lifespan_of
from fastapi_cron._jobs.execution import current_execution
from fastapi_cron._util.clock import to_datetime, to_instant
from fastapi_cron._util.tasks import is_running_here
from fastapi_cron.errors import NotRunningError
from fastapi_cron.registry import Run, SchedulerRegistry, SyncRegistry, SyncRun
from fastapi_cron.schedules import Duration, parse_instant
from fastapi_cron.schedules.milliseconds import to_milliseconds
from fastapi_cron.testing.stage import Stage


class _Time:
    def __init__(
        self, app: Starlette, now: datetime | str = "now", *, raise_failures: bool = True, patience: Duration = 30
    ) -> None:
        """Time starts at `now`. A job that takes more real time than `patience` fails with `TimeoutError`."""
        if not isinstance(app, Starlette):
            raise TypeError(f"{type(self).__name__} takes a FastAPI or Starlette app, not a {type(app).__name__}.")
        self._app = app
        self._stage = Stage(app, to_instant(parse_instant(now)), to_milliseconds(patience), raise_failures)

    @property
    def now(self) -> datetime:
        """The virtual present, in UTC."""
        return to_datetime(self._stage.clock.now())

    async def sleep(self, duration: Duration) -> None:
        """Take virtual time. Await it in a job, or in a fake that a job calls."""
        if (job := current_execution()) is None:
            raise NotRunningError("sleep() is for jobs. In the test itself, call advance().")
        await self._stage.clock.wait(asyncio.Future(), to_milliseconds(duration), job.task)


class FakeTime(_Time):
    """Puts an app on a virtual clock and a fresh memory store. Enter it before the app's `TestClient`.

    Nothing runs until `advance` or `drain`, which raise a run's final failure unless `raise_failures` is off.
    """

    def __enter__(self) -> Self:
        self._stack = ExitStack()
        self._stack.enter_context(self._stage.set())
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    @property
    def registry(self) -> SyncRegistry:
        """The app's registry, with blocking calls. A restart replaces it."""
        return SchedulerRegistry._of(self._stage.node).sync

    def advance(self, duration: Duration | datetime) -> list[SyncRun[Any]]:
        """Move on by a duration, or to an instant, doing the work due. Returns the runs that finished, in order."""
        self._call(self._stage.advance, duration)
        return list(map(SyncRun, self._stage.collect()))

    def drain(self) -> list[SyncRun[Any]]:
        """Run what is due now, and what that enqueues, without moving the clock."""
        return self.advance(0)

    def restart(self, down: Duration = 0, crash: bool = False) -> None:
        """Stop the app and start it again `down` later, on the same store. A `crash` hands no runs back."""
        self._call(self._stage.restart, to_milliseconds(down), crash)

    def _call(self, step: Callable[..., Coroutine[Any, Any, None]], *args: object) -> None:
        loop = self._stage.node.env.loop
        if is_running_here(loop):
            raise NotRunningError("FakeTime would block the app's event loop. In an async test, use AsyncFakeTime.")
        asyncio.run_coroutine_threadsafe(step(*args), loop).result()


class AsyncFakeTime(_Time):
    """`FakeTime` for async tests. It runs the app's lifespan itself, which httpx's `ASGITransport` does not."""

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            stack.enter_context(self._stage.set())
            await stack.enter_async_context(lifespan_of(self._app, {"state": {}}))
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *error: Any) -> None:
        await self._stack.__aexit__(*error)

    @property
    def registry(self) -> SchedulerRegistry:
        """The app's registry. A restart replaces it."""
        return SchedulerRegistry._of(self._stage.node)

    async def advance(self, duration: Duration | datetime) -> list[Run[Any]]:
        """See `FakeTime.advance`."""
        await self._stage.advance(duration)
        return self._stage.collect()

    async def drain(self) -> list[Run[Any]]:
        """See `FakeTime.drain`."""
        return await self.advance(0)

    async def restart(self, down: Duration = 0, crash: bool = False) -> None:
        """See `FakeTime.restart`."""
        await self._stage.restart(to_milliseconds(down), crash)
