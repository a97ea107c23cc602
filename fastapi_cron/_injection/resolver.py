"""Building dependencies for a run, and those that last as long as the node."""

import asyncio
import inspect
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping, MutableMapping, Sequence
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
)
from contextvars import copy_context
from functools import cached_property, partial
from typing import Any

from fastapi import BackgroundTasks, Request, Response
from starlette.requests import HTTPConnection

from fastapi_cron._injection.plan import Need, Plan, Plans, is_singleton
from fastapi_cron._injection.threads import Threads
from fastapi_cron._util.cancellation import Cancellation
from fastapi_cron.context import JobContext
from fastapi_cron.errors import NotRunningError

STATE_KEY = "fastapi_cron"
DISHKA = "dishka_container"
"""The name under which dishka keeps its container, in the state of the app and in that of each request."""


class Scope:
    """Does for one run what a request does for a route: it caches dependencies, and closes them at the end."""

    def __init__(
        self,
        injector: "Injector",
        stack: AsyncExitStack,
        cancellation: Cancellation | None = None,
        context: JobContext | None = None,
    ) -> None:
        self.stack = stack
        self.cancellation = cancellation
        self.context = context
        self.cache: dict[tuple[object, bool], Any] = {}
        self._injector = injector

    @cached_property
    def request(self) -> Request:
        """A request that has the app and the lifespan's state, and nothing else."""
        state = {**self._injector.state, STATE_KEY: self._injector}
        scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": []}
        return Request({**scope, "app": self._injector.app, "state": state})

    @cached_property
    def response(self) -> Response:
        """A response that is never sent."""
        return Response()

    @cached_property
    def tasks(self) -> BackgroundTasks:
        """Tasks to run after the job returns."""
        return BackgroundTasks()


class Injector:
    """Resolves dependencies for one app in one process. What lasts as long as the node is closed with `stack`."""

    def __init__(
        self, app: Any, state: Mapping[str, Any], plans: Plans, stack: AsyncExitStack, around: Sequence[Need] = ()
    ) -> None:
        self.app = app
        self.state = state
        self.plans = plans
        self.around = around
        """The module's dependencies, which are entered around every run."""
        self.threads = Threads()
        stack.callback(self.threads.close)
        self.shared: dict[object, Any] = {}
        """Singletons, lifespan-scoped dependencies and the node itself, by what is asked for."""
        self._stack = stack
        self._dishka = getattr(app.state, DISHKA, None)
        self._building: defaultdict[object, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._limits: dict[int, asyncio.Semaphore] = {}

    def chosen(self, dependency: Callable[..., Any]) -> Callable[..., Any]:
        """The dependency, or its override."""
        overrides: Mapping[object, Callable[..., Any]] | None = getattr(self.app, "dependency_overrides", None)
        return overrides.get(dependency, dependency) if overrides else dependency

    async def solve(self, plan: Plan, scope: Scope) -> dict[str, Any]:
        """Values for every parameter of `plan` that is not a plain argument."""
        values = {need.name: await self.provide(need, scope) for need in plan.needs}
        for name, given in plan.given:
            values[name] = getattr(scope, given)
            if given == "request" and self._dishka and not hasattr(scope.request.state, DISHKA):
                # dishka's middleware does this for each request, and its @inject relies on it.
                setattr(scope.request.state, DISHKA, await self._enter(self._dishka({Request: scope.request}), scope))
        for name, field in plan.defaults:
            values[name] = field.get_default(call_default_factory=True)
        return values

    async def provide(self, need: Need, scope: Scope) -> Any:
        """The value of one dependency."""
        call, marker = self.chosen(need.dependency), need.marker
        if marker.scope == "lifespan":
            return await self.share(need.dependency, call)
        if is_singleton(call):
            return await self.share(call, call)
        key = need.dependency, marker.scope == "function"
        if marker.use_cache and key in scope.cache:
            return scope.cache[key]
        plan = self.plans.of(call)
        values = await self.solve(plan, scope)
        if most := getattr(marker, "max_concurrency", None):
            async with AsyncExitStack() as brief:
                limit = self._limits.setdefault(id(marker), asyncio.Semaphore(most))
                await (scope.stack if "generator" in plan.style else brief).enter_async_context(limit)
                value = await self._call(plan, values, scope)
        else:
            value = await self._call(plan, values, scope)
        scope.cache.setdefault(key, value)
        return value

    async def provide_for_node(self, need: Need) -> Any:
        """The value of a dependency that lasts until shutdown."""
        return await self.provide(need, Scope(self, self._stack))

    async def share(self, key: object, call: Callable[..., Any]) -> Any:
        """The node's one value for `key`, built by `call` the first time."""
        if key not in self.shared:
            async with self._building[key]:
                if key not in self.shared:
                    plan, scope = self.plans.of(call), Scope(self, self._stack)
                    value = await self._call(plan, await self.solve(plan, scope), scope)
                    if is_singleton(call) and isinstance(value, AbstractAsyncContextManager | AbstractContextManager):
                        await self._enter(value, scope)
                    self.shared[key] = value
        return self.shared[key]

    async def _call(self, plan: Plan, values: dict[str, Any], scope: Scope) -> Any:
        if scope.cancellation:
            scope.cancellation.raise_if_interrupted()
        if plan.style == "sync":
            return await self.threads.run(partial(plan.call, **values), scope.cancellation)
        value = plan.call(**values)
        if plan.style == "inline":
            return value
        if plan.style == "async":
            return await value if inspect.isawaitable(value) else value
        if inspect.isasyncgen(value):
            return await self._enter(asynccontextmanager(lambda: value)(), scope)
        return await self._enter(contextmanager(lambda: value)() if inspect.isgenerator(value) else value, scope)

    async def _enter(self, manager: Any, scope: Scope) -> Any:
        if not isinstance(manager, AbstractAsyncContextManager):
            manager = self._on_threads(manager, scope.cancellation)
        return await scope.stack.enter_async_context(manager)

    @asynccontextmanager
    async def _on_threads(
        self, manager: AbstractContextManager[Any], cancellation: Cancellation | None
    ) -> AsyncIterator[Any]:
        # Both halves share one context, so that `variable.reset(token)` works in the teardown.
        run = partial(self.threads.run, cancellation=cancellation, context=copy_context())
        value = await run(manager.__enter__)
        try:
            yield value
        except BaseException as error:
            if not await run(partial(manager.__exit__, type(error), error, error.__traceback__)):
                raise
        else:
            await run(partial(manager.__exit__, None, None, None))


def injector_for(connection: HTTPConnection) -> Injector:
    """The injector of the node that is serving a request."""
    scope: MutableMapping[str, Any] = connection.scope
    # The outermost router has it too, for servers and wrappers that drop the lifespan's state.
    router = scope.get("router") or getattr(scope.get("app"), "router", None)
    injector: Injector | None = scope.get("state", {}).get(STATE_KEY) or getattr(router, STATE_KEY, None)
    if injector is None:
        raise NotRunningError(
            "No ScheduleModule has started for this app. Pass it as the lifespan of the outermost app, as a mounted "
            "app's lifespan never runs. In tests, use `with TestClient(app)` or `async with module.run(app)`."
        )
    return injector
