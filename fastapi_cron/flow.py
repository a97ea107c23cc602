"""`Flow`: what a workflow calls to run steps, to sleep and to wait for signals."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from concurrent.futures import CancelledError as ThreadCancelledError
from copy import copy
from datetime import datetime
from itertools import islice
from typing import Any, Literal, Self, TypeVar, overload
from uuid import UUID

from starlette.requests import HTTPConnection

from fastapi_cron._engine.flows.calls import Call, Sleep, Wait
from fastapi_cron._engine.flows.steps import Map, Start, Step
from fastapi_cron._engine.node import Node
from fastapi_cron._injection.plan import Ambient
from fastapi_cron._injection.resolver import injector_for
from fastapi_cron._jobs.execution import Suspended, current_execution
from fastapi_cron._jobs.job import TakenByWorkflows
from fastapi_cron._jobs.keys import check_key
from fastapi_cron._jobs.signal import Signal, check_signal
from fastapi_cron._util.clock import to_datetime
from fastapi_cron._util.tasks import is_running_here
from fastapi_cron.errors import ArgumentError, ConfigurationError, NotRunningError, StepFailedError
from fastapi_cron.registry.calls import JobRef, Method, P
from fastapi_cron.schedules import Duration
from fastapi_cron.schedules.milliseconds import resolve_when, to_milliseconds

R = TypeVar("R")
Calls = Iterable[Mapping[str, Any]]

MAX_MAP = 100_000


class _Calls:
    """Turns a workflow's arguments into the engine's calls."""

    _node: Node
    _answer: Callable[..., Any]
    _key: str | None = None

    def using(self, *, key: str | int | UUID) -> Self:
        """A flow whose calls have this key. It tells apart calls that would otherwise look the same."""
        keyed = copy(self)
        try:
            keyed._key = check_key(key)
        except ValueError as error:
            raise ConfigurationError(f"using: key: {error}") from None
        return keyed

    def _single(self, kind: type[Step | Start], task: JobRef, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
        env = self._node.env
        return kind(env.catalog.find(task), self._key, env.propagation.capture(), args, kwargs)

    def _map(self, task: JobRef, calls: Calls, return_exceptions: bool) -> Call:
        env = self._node.env
        job = env.catalog.find(task)
        listed = list(islice(calls, MAX_MAP + 1))
        if len(listed) > MAX_MAP:
            raise ArgumentError(f"flow.map takes up to {MAX_MAP:,} calls. Give each step several items to work on.")
        return Map(job, self._key, env.propagation.capture(), listed, return_exceptions)

    def _sleep(self, when: datetime | Duration) -> Call:
        env = self._node.env
        until = resolve_when(when, to_datetime(env.clock.now()), env.settings.timezone)
        return Sleep(until + env.tuning.resolution, self._key)  # The present is rounded down, and no sleep ends early.

    def _wait(self, signal: Signal[Any], timeout: Duration | None) -> Call:
        now = self._node.env.clock.now()
        return Wait(check_signal(signal), now, None if timeout is None else now + to_milliseconds(timeout), self._key)


class Flow(_Calls, TakenByWorkflows, Ambient):
    """Take it with `flow: Flow = INJECTED`, and the job is a workflow.

    After a wait or a crash, the function runs again from the top, and the calls that had finished return what was
    stored. So await only these calls, and put effects, clocks and randomness in steps.
    """

    def __init__(self, connection: HTTPConnection) -> None:
        execution = current_execution()
        if execution is None or not execution.is_workflow:
            raise ConfigurationError("Only a job can take a Flow, and as its own parameter: `flow: Flow = INJECTED`.")
        self._node = node = injector_for(connection).shared[Node]
        self._answer = node.flows.replay_for(execution).call

    @property
    def sync(self) -> "SyncFlow":
        """The same calls, blocking, for a workflow that is a plain `def`."""
        blocking = SyncFlow()
        vars(blocking).update(vars(self))
        return blocking

    @overload
    async def step(self, task: str, /, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    async def step(self, task: Method[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def step(self, task: Method[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def step(self, task: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    async def step(self, task: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    async def step(self, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Run a task, and return its result. Raises `StepFailedError` if it fails for good."""
        return await self._answer(self._single(Step, task, args, kwargs))

    @overload
    async def map(self, task: str, calls: Calls, /, *, return_exceptions: bool = False) -> list[Any]: ...
    @overload
    async def map(
        self, task: Callable[..., Awaitable[R]], calls: Calls, /, *, return_exceptions: Literal[False] = False
    ) -> list[R]: ...
    @overload
    async def map(
        self, task: Callable[..., Awaitable[R]], calls: Calls, /, *, return_exceptions: bool
    ) -> list[R | StepFailedError]: ...
    @overload
    async def map(
        self, task: Callable[..., R], calls: Calls, /, *, return_exceptions: Literal[False] = False
    ) -> list[R]: ...
    @overload
    async def map(
        self, task: Callable[..., R], calls: Calls, /, *, return_exceptions: bool
    ) -> list[R | StepFailedError]: ...
    async def map(self, task: JobRef, calls: Calls, /, *, return_exceptions: bool = False) -> Any:
        """Run a step for each dict of arguments, across the fleet, and return their results in order.

        Once all have ended, it raises the first `StepFailedError`; or, with `return_exceptions`, lists them too.
        """
        return await self._answer(self._map(task, calls, return_exceptions))

    @overload
    async def start(self, task: str, /, *args: Any, **kwargs: Any) -> str: ...
    @overload
    async def start(self, task: Method[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> str: ...
    @overload
    async def start(self, task: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> str: ...
    async def start(self, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Enqueue an independent run, once, and return its id. Cancelling the workflow does not cancel it."""
        return await self._answer(self._single(Start, task, args, kwargs))

    async def sleep(self, when: datetime | Duration) -> None:
        """Wait for a duration, or until an instant."""
        await self._answer(self._sleep(when))

    async def wait(self, signal: Signal[R], timeout: Duration | None = None) -> R:
        """Return the next value of a signal. Raises `TimeoutError` if none is sent within `timeout`."""
        value: R = await self._answer(self._wait(signal, timeout))
        return value


class SyncFlow(_Calls):
    """A `Flow` whose calls block."""

    @overload
    def step(self, task: str, /, *args: Any, **kwargs: Any) -> Any: ...
    @overload
    def step(self, task: Method[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def step(self, task: Method[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def step(self, task: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    @overload
    def step(self, task: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R: ...
    def step(self, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        """See `Flow.step`."""
        return self._block_on(self._single(Step, task, args, kwargs))

    @overload
    def map(self, task: str, calls: Calls, /, *, return_exceptions: bool = False) -> list[Any]: ...
    @overload
    def map(
        self, task: Callable[..., Awaitable[R]], calls: Calls, /, *, return_exceptions: Literal[False] = False
    ) -> list[R]: ...
    @overload
    def map(
        self, task: Callable[..., Awaitable[R]], calls: Calls, /, *, return_exceptions: bool
    ) -> list[R | StepFailedError]: ...
    @overload
    def map(self, task: Callable[..., R], calls: Calls, /, *, return_exceptions: Literal[False] = False) -> list[R]: ...
    @overload
    def map(self, task: Callable[..., R], calls: Calls, /, *, return_exceptions: bool) -> list[R | StepFailedError]: ...
    def map(self, task: JobRef, calls: Calls, /, *, return_exceptions: bool = False) -> Any:
        """See `Flow.map`."""
        return self._block_on(self._map(task, calls, return_exceptions))

    @overload
    def start(self, task: str, /, *args: Any, **kwargs: Any) -> str: ...
    @overload
    def start(self, task: Method[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> str: ...
    @overload
    def start(self, task: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> str: ...
    def start(self, task: Any, /, *args: Any, **kwargs: Any) -> Any:
        """See `Flow.start`."""
        return self._block_on(self._single(Start, task, args, kwargs))

    def sleep(self, when: datetime | Duration) -> None:
        """See `Flow.sleep`."""
        self._block_on(self._sleep(when))

    def wait(self, signal: Signal[R], timeout: Duration | None = None) -> R:
        """See `Flow.wait`."""
        value: R = self._block_on(self._wait(signal, timeout))
        return value

    def _block_on(self, call: Call) -> Any:
        loop = self._node.env.loop
        if is_running_here(loop):
            raise NotRunningError("flow.sync would block the event loop. In async code, await the flow itself.")
        try:
            return asyncio.run_coroutine_threadsafe(self._answer(call, from_thread=True), loop).result()
        except ThreadCancelledError:  # That is an `Exception`, which the workflow might catch.
            raise Suspended from None
