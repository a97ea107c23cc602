"""The object that users add to their app."""

from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from contextvars import ContextVar
from datetime import datetime
from typing import Any, Unpack

from fastapi import APIRouter, FastAPI
from starlette.applications import Starlette

from fastapi_cron._app.blueprint import Blueprint
from fastapi_cron._app.copying import CopyReport, Progress
from fastapi_cron._app.middleware import LifespanMiddleware
from fastapi_cron._app.runtime import TWICE, Runtime
from fastapi_cron._injection.lifespans import event_handlers, lifespans_of
from fastapi_cron._jobs.options import refuse_unknown
from fastapi_cron._jobs.propagation import Computed as Computed
from fastapi_cron._settings import LISTS, ModuleOptions, listed
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.events import Event, Listener
from fastapi_cron.registry import SchedulerRegistry
from fastapi_cron.registry.preview import PreviewOptions, SchedulePreview, preview
from fastapi_cron.schedules import Duration
from fastapi_cron.stores.base import Store
from fastapi_cron.stores.dsn import StoreURL, unwrap_url

_INSTALLED = "fastapi_cron_module"


class ScheduleModule:
    """Finds an app's jobs, starts them at startup and stops them at shutdown.

    Pass it as the app's `lifespan`, or call `install`. It holds configuration only: each lifespan makes its own
    runtime, and reports every fault in the options at once.
    """

    def __init__(self, **options: Unpack[ModuleOptions]) -> None:
        self._options: dict[str, Any] = {}
        self._listeners: list[tuple[str, Listener]] = []
        self._hooks: list[Callable[[SchedulerRegistry], object]] = []
        self._app: Starlette | None = None
        self._keeps_totals = False
        self.configure(**options)

    @asynccontextmanager
    async def __call__(self, app: Any) -> AsyncIterator[Mapping[str, Any]]:
        """The lifespan. As the app's own, it runs the app's `on_event` handlers, unless it was given a `lifespan`."""
        blueprint, runtime = self._prepare(app)
        runtime.out_of_reach = blueprint.discovery.route_scoped
        state: dict[str, Any] = {}
        stands_in = self in lifespans_of(app) and not blueprint.settings.lifespan
        async with event_handlers(app) if stands_in else nullcontext(), runtime.node(state):
            yield state

    def install(self, app: Starlette) -> None:
        """Add the module to an app that exists. Jobs start after every lifespan of the app, and stop before any."""
        if hasattr(app, _INSTALLED):
            raise ConfigurationError(TWICE)
        app.add_middleware(LifespanMiddleware, prepare=self._prepare)
        setattr(app, _INSTALLED, self)
        self._app = app

    @property
    def app(self) -> Starlette | None:
        """The app last given to `install`."""
        return self._app

    @staticmethod
    def of(app: Starlette) -> "ScheduleModule | None":
        """The module that is installed on an app, or is its lifespan or that of one of its routers."""
        found = getattr(app, _INSTALLED, None), *lifespans_of(app)
        return next((each for each in found if isinstance(each, ScheduleModule)), None)

    @asynccontextmanager
    async def run(self, app: Starlette | None = None) -> AsyncIterator[SchedulerRegistry]:
        """Be a node, without a server. `app` lends its routes' classes, its overrides and its `state`."""
        async with self._runtime(app).node({}, served=False) as node:
            yield SchedulerRegistry._of(node)

    @asynccontextmanager
    async def connect(self, app: Starlette | None = None) -> AsyncIterator[SchedulerRegistry]:
        """Enqueue and inspect, without running anything. Pass `app` if jobs are found through its routes."""
        async with self._runtime(app).client() as node:
            yield SchedulerRegistry._of(node)

    async def migrate(self, app: Starlette | None = None) -> str:
        """Create or upgrade the store's schema, and say where the store is. It never creates the default store."""
        return await self._runtime(app).migrate()

    async def copy_to(
        self, store: StoreURL | Store, app: Starlette | None = None, *, progress: Progress | None = None
    ) -> CopyReport:
        """Copy the app's namespace into another store. Neither store may have live nodes. It is safe to repeat.

        `progress` is called with the number of runs that have been dealt with, and the number that there are.
        """
        return await self._runtime(app).copy_to(unwrap_url(store), progress)

    def schema_sql(self, app: Starlette | None = None) -> str | None:
        """The statements of `migrate`, to apply by hand; `None` unless the store is PostgreSQL or MySQL."""
        return self._runtime(app).schema_sql()

    def preview(
        self, text: Duration | datetime, app: Starlette | None = None, /, **options: Unpack[PreviewOptions]
    ) -> SchedulePreview:
        """Like `registry.preview`, with this module's zone, defaults and calendars. It needs no store."""
        blueprint = Blueprint(self._options, app or self._app or FastAPI())
        if blueprint.faults:
            raise ConfigurationError(*blueprint.faults)
        return preview(blueprint.catalog, blueprint.clock.now(), text, options)

    def router(
        self,
        dependencies: Sequence[Any] | None = None,
        *,
        read_only: bool = False,
        public: bool = False,
        token_url: str | None = None,
    ) -> APIRouter:
        """The REST API and the dashboard, guarded by `dependencies`. A `public` one needs none, and is read-only.

        With `token_url`, the dashboard signs in at that OAuth2 password route, and sends the bearer token.
        """
        from fastapi_cron.admin import build_router

        return build_router(dependencies=dependencies, read_only=read_only, public=public, token_url=token_url)

    def on(self, event: str, listener: Listener) -> None:
        """Add a listener to every node that this module starts, before anything can happen on it."""
        self._listeners.append((Event(event), listener))

    def on_start(self, hook: Callable[[SchedulerRegistry], object]) -> None:
        """Call a plain function with the registry of each node that this module starts, before its first run."""
        self._hooks.append(hook)

    def keep_totals(self) -> None:
        """Have the nodes that start from now on count what their jobs do, for `registry.totals()`."""
        self._keeps_totals = True

    def configure(self, **options: Unpack[ModuleOptions]) -> None:
        """Replace these options, for the nodes that start from now on."""
        elsewhere = '{0} is an option of jobs. Set it on a decorator, or for every job with defaults={{"{0}": ...}}.'
        refuse_unknown("ScheduleModule", options, frozenset(ModuleOptions.__annotations__), elsewhere=elsewhere)
        self._options |= {name: listed(value) if name in LISTS else value for name, value in options.items()}

    def extend(self, *, dependencies: Iterable[Any] = (), propagate: Iterable[ContextVar[Any]] = ()) -> None:
        """Add to these options, ahead of what they hold: the way in for a library that wraps every run."""
        for name, more in (("dependencies", dependencies), ("propagate", propagate)):
            self._options[name] = (*more, *(self._options.get(name) or ()))

    def _runtime(self, app: Starlette | None) -> Runtime:
        return self._prepare(app or self._app or FastAPI())[1]

    def _prepare(self, app: Any) -> tuple[Blueprint, Runtime]:
        blueprint = Blueprint(self._options, app)
        runtime = Runtime(blueprint, self._listeners, self._hooks)
        # A lifespan of the user's own that enters the module may go on to start the mounted apps.
        if ScheduleModule.of(app) is self:
            runtime.mounted = [each for each in blueprint.discovery.mounted if self.of(each[1]) not in (None, self)]
        runtime.keeps_totals = self._keeps_totals
        return blueprint, runtime
