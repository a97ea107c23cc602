"""An app on a virtual clock and a memory store: what `FakeTime` and `AsyncFakeTime` have in common."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, contextmanager
from datetime import datetime
from functools import partial
from typing import Any

from starlette.applications import Starlette
from starlette.types import ASGIApp, Receive, Scope, Send

from fastapi_cron._app.blueprint import HARNESS, Harness
from fastapi_cron._app.lifespan import lifespan_of
from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._injection.resolver import STATE_KEY
from fastapi_cron._jobs.execution import current_execution
from fastapi_cron._util.clock import to_datetime
from fastapi_cron._util.text import describe_error, printable
from fastapi_cron.errors import ConfigurationError, NotRunningError, RunFailedError, StepFailedError
from fastapi_cron.registry import Run
from fastapi_cron.schedules import Duration, ScheduleError
from fastapi_cron.schedules.milliseconds import resolve_when
from fastapi_cron.stores.base import FINISHED
from fastapi_cron.testing.clock import VirtualClock
from fastapi_cron.testing.store import StageStore
from fastapi_cron.testing.waiting import VirtualWaiting
from fastapi_cron.testing.watchdog import Watchdog

WATCHDOG_INTERVAL = 0.02


class Stage:
    """Wraps the app like a middleware, so that it can restart the lifespan without the test client noticing."""

    _inner: ASGIApp

    def __init__(self, app: Starlette, now: int, patience: int, raise_failures: bool) -> None:
        self.clock = VirtualClock(now)
        self._app = app
        self._patience = patience
        self._raise_failures = raise_failures
        self._store = StageStore(self.clock.now)
        self._node: Node | None = None
        self._crashed: Node | None = None
        self._scope: Scope = {"state": {}}
        self._lifespan = AsyncExitStack()
        self._turn = asyncio.Lock()
        self._advancing = False
        self._finished: list[Run[Any]] = []
        self._failures: list[BaseException] = []
        self._step_failures: dict[str, BaseException] = {}

    @property
    def node(self) -> Node:
        """The app's scheduler."""
        if self._node is None or not self._node.running:
            raise NotRunningError(
                "The app has no running ScheduleModule. Give it one, and start it inside FakeTime: "
                "`with FakeTime(app) as time, TestClient(app) as client`."
            )
        return self._node

    @contextmanager
    def set(self) -> Iterator[None]:
        """Put the app in virtual time, and afterwards raise any failure that the test has not seen."""
        app, stack = self._app, self._app.middleware_stack
        if hasattr(app.router, STATE_KEY) or hasattr(app.router, HARNESS):
            raise ConfigurationError(
                "This app has already started, or is in another FakeTime. Enter FakeTime first: "
                "`with FakeTime(app) as time, TestClient(app) as client`."
            )
        self._inner, app.middleware_stack = stack or app.build_middleware_stack(), self._serve
        setattr(app.router, HARNESS, Harness(self._store, self.clock, started=self._attach))
        try:
            yield
        finally:
            delattr(app.router, HARNESS)
            app.middleware_stack = stack
        self.collect()

    async def advance(self, until: datetime | Duration) -> None:
        """Advance the clock for the test. It stops early at the first failure that must be raised."""
        now = self.clock.now()
        if (milliseconds := resolve_when(until, to_datetime(now), "UTC") - now) < 0:
            raise ScheduleError(f"Time cannot go back to {until}: it is {to_datetime(now)} already.")
        self._advancing = True
        try:
            await self._move(milliseconds, lambda: self._failures)
        finally:
            self._advancing = False

    async def restart(self, down: int, crash: bool) -> None:
        """Shut the app down, move the clock on while nothing runs, and start the app again."""
        node = self.node
        if crash:
            self._store.cut_connections()
            for attempt in node.runner.attempts:
                if attempt.keeper.shared:  # Time must stop when its lease ends, so that the run is rescued then.
                    self.clock.call_later(node.claims.lease_of(attempt.run) + 1, bool)
            self._crashed = node
            node.env.events.heard.clear()
            node.runner.interrupt_all()
        await self._stop()
        self.clock.jump(down)
        await self._start()

    def collect(self) -> list[Run[Any]]:
        """Return the runs that have finished since the last call. If any has failed, raise the first failure."""
        finished, failures = self._finished, self._failures
        self._finished, self._failures = [], []
        for other in failures[1:]:
            failures[0].add_note(f"Another run failed too: {describe_error(other)}")
        if failures:
            raise failures[0]
        return finished

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            scope.setdefault("state", dict(self._scope["state"]))  # httpx's ASGITransport brings none.
            await self._inner(scope, receive, send)
            return
        self._scope, self._turn = scope, asyncio.Lock()
        await receive()
        await self._start()
        try:
            await send({"type": "lifespan.startup.complete"})
            await receive()
        finally:
            await self._stop()
        await send({"type": "lifespan.shutdown.complete"})

    async def _start(self) -> None:
        await self._lifespan.enter_async_context(lifespan_of(self._inner, self._scope))

    async def _stop(self) -> None:
        node, self._node = self._node, None
        # Shutdown waits in real time, so a run that sleeps in virtual time would never finish.
        if node and any(attempt.task in self.clock.asleep for attempt in node.runner.attempts):
            node.runner.interrupt_all()
        await self._lifespan.aclose()

    def _attach(self, node: Node) -> None:
        self._node = node
        node.runs.follow = waiting = VirtualWaiting(node.runs, self.clock, self._pass_time)
        node.runs.await_change = waiting.await_change
        for keeper in (node.stored, node.memory):
            keeper.on_ended.add(partial(self._record, node))

    def _record(self, node: Node, run: RunData, ending: Ending) -> None:
        if run.state not in FINISHED or ending.lost or self._crashed is node:
            return
        # Between the test's calls to `advance`, whoever cancels or awaits a run already knows its outcome.
        if not self._advancing and (run.state == "cancelled" or node.runs.is_awaited(run.id)):
            return
        snapshot = Run[Any](node, run.snapshot())
        self._finished.append(snapshot)
        if run.state == "failed" and self._raise_failures:
            error = ending.error if isinstance(ending.error, Exception) else RunFailedError(ending.reason)
            when = to_datetime(self.clock.now()).isoformat()
            error.add_note(f"The job {printable(run.name)} failed at {when}, on attempt {snapshot.attempt}.")
            if isinstance(error, StepFailedError):
                error.__cause__ = self._step_failures.get(error.run_id)
            if run.origin:  # Its workflow may be about to handle it.
                self._step_failures[run.id] = error
            else:
                self._failures.append(error)

    async def _pass_time(self, ended: "asyncio.Future[Any]", milliseconds: int) -> None:
        """A job sleeps while it waits. Anyone else has to move the clock, as the test is waiting for them."""
        if job := current_execution():
            await self.clock.wait(ended, milliseconds, job.task)
        else:
            await self._move(milliseconds, ended.done)

    async def _move(self, milliseconds: int, stop: Callable[[], object]) -> None:
        async with self._turn:
            watchdog = Watchdog(self.node.runner, self.clock, self._patience)
            moving = asyncio.create_task(self.clock.advance(milliseconds, stop=stop))
            try:
                while not moving.done():
                    await asyncio.wait([moving], timeout=WATCHDOG_INTERVAL)
                    watchdog.check()
                moving.result()
            finally:
                moving.cancel()
