"""A `SchedulerRegistry` for calling a job directly."""

from contextlib import AbstractAsyncContextManager, ExitStack
from typing import Any, Unpack

from anyio.from_thread import start_blocking_portal
from fastapi import FastAPI

from fastapi_cron._app.blueprint import HARNESS, Harness
from fastapi_cron._settings import ModuleOptions
from fastapi_cron._util.clock import Clock
from fastapi_cron.module import ScheduleModule
from fastapi_cron.registry import SchedulerRegistry
from fastapi_cron.testing.store import StageStore


class FakeRegistry:
    """Gives a real registry on a new store in memory. It checks and stores what is enqueued, and runs nothing.

    It takes the options of `ScheduleModule`. Use `async with` around an async job, and `with` around a `def` job.
    """

    def __init__(self, **options: Unpack[ModuleOptions]) -> None:
        self._module = ScheduleModule(**options)

    async def __aenter__(self) -> SchedulerRegistry:
        app = FastAPI()
        clock = Clock()
        setattr(app.router, HARNESS, Harness(StageStore(clock.now), clock))
        self._connection: AbstractAsyncContextManager[SchedulerRegistry] = self._module.connect(app)
        return await self._connection.__aenter__()

    async def __aexit__(self, *error: Any) -> None:
        await self._connection.__aexit__(*error)

    def __enter__(self) -> SchedulerRegistry:
        with ExitStack() as stack:
            portal = stack.enter_context(start_blocking_portal())
            registry = stack.enter_context(portal.wrap_async_context_manager(self))
            self._stack = stack.pop_all()
        return registry

    def __exit__(self, *error: Any) -> None:
        self._stack.close()
