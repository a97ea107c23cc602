"""Assembling a node from a module's options and an app, and taking it apart again."""

import logging
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any

from fastapi import params

from fastapi_cron._app.store_choice import choose_store
from fastapi_cron._engine.node import Node
from fastapi_cron._injection.audit import Audit
from fastapi_cron._injection.lifespans import as_context
from fastapi_cron._injection.plan import Plans, read_marker
from fastapi_cron._injection.resolver import STATE_KEY, Injector
from fastapi_cron._jobs.catalog import Catalog
from fastapi_cron._jobs.discovery import Discovery
from fastapi_cron._processes.executor import Processes
from fastapi_cron._processes.guard import refuse_in_child
from fastapi_cron._processes.manifest import Manifest, Survey
from fastapi_cron._settings import read_settings
from fastapi_cron._util.clock import Clock
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import printable
from fastapi_cron.coordinators import RunCoordinator
from fastapi_cron.errors import ConfigurationError, StoreError
from fastapi_cron.events import Listener
from fastapi_cron.registry import SchedulerRegistry
from fastapi_cron.stores.base import Store
from fastapi_cron.stores.urls import store_from_url

HARNESS = "fastapi_cron_harness"
TWICE = "This app already has a ScheduleModule. Add one module, as the lifespan or with install(), and not both."


@dataclass
class Harness:
    """Set on an app's router under `HARNESS` by `fastapi_cron.testing`, to run its nodes in virtual time."""

    store: Store
    clock: Clock
    started: Callable[[Node], None] | None = None
    """Told of each node as it starts."""


class Blueprint:
    """What a module and an app declare. Making one opens nothing and runs no dependency."""

    def __init__(self, options: Mapping[str, Any], app: Any) -> None:
        self.app = app
        self.harness: Harness | None = getattr(app.router, HARNESS, None)
        self.clock = self.harness.clock if self.harness else Clock()
        self.faults: list[str] = []
        self.settings = settings = read_settings(options, self.faults)
        self.plans = Plans()
        self.discovery = Discovery(settings.services, app, settings.dependencies, self.plans)
        defaults = {"timezone": settings.timezone, "coordinator": settings.coordinator, **settings.defaults}
        self.catalog = Catalog(defaults, self.clock.now)
        while self.discovery.found:
            self.catalog.declare(self.discovery.found.popleft())
        self.catalog.declare_specs(settings.schedules)
        self.faults += self.discovery.faults + self.catalog.faults


class Runtime:
    """One lifespan's worth of scheduler."""

    def __init__(
        self,
        blueprint: Blueprint,
        listeners: Collection[tuple[str, Listener]],
        hooks: Collection[Callable[[SchedulerRegistry], object]],
    ) -> None:
        self.captured: dict[object, Any] = {}
        """Lifespan-scoped dependencies that FastAPI has built, by dependency."""
        self.out_of_reach: Collection[object] = ()
        """Those that it has built and will not hand over."""
        self.mounted: Collection[tuple[str, Any]] = ()
        """The mounted apps that have a module of their own, with their paths."""
        self.keeps_totals = False
        self._blueprint, self._listeners, self._hooks = blueprint, listeners, hooks
        self._faults = list(blueprint.faults)

    @asynccontextmanager
    async def node(self, state: dict[str, Any]) -> AsyncIterator[Node]:
        """A running node. `state` gains what the user's lifespan yields, and what routes need to find the node."""
        refuse_in_child()
        blueprint = self._blueprint
        # The state may be left over from an earlier lifespan, and the router may have another test client's node.
        if (other := state.get(STATE_KEY)) and other.app is blueprint.app and other.shared[Node].running:
            raise ConfigurationError(TWICE)
        async with AsyncExitStack() as stack:
            injector = await self._injector(stack, state, enter_lifespan=True)
            self._faults += [
                f"The app mounted at {path!r} has a ScheduleModule, which never starts, as a mounted app's lifespan "
                "does not run. List its services in the outermost app's module."
                for path, app in self.mounted
                if not hasattr(app.router, STATE_KEY)
            ]
            manifest = self._survey(injector)
            audit = self._audit(injector, has_children=manifest is not None)
            node = await self._connect(stack, injector, client=False)
            state[STATE_KEY] = injector
            setattr(blueprint.app.router, STATE_KEY, injector)
            stack.callback(_forget, blueprint.app.router, injector)
            for need in audit.lasting.values():
                await injector.provide_for_node(need)
            await self._make_coordinators(node)
            if manifest:
                node.background = processes = Processes(node, manifest)
                stack.push_async_callback(processes.close)
            if self.keeps_totals:
                node.tally.listen()
            await node.start()
            if blueprint.harness and blueprint.harness.started:
                blueprint.harness.started(node)
            # Not on the stack, where a singleton built later would be closed before it.
            patience = blueprint.settings.shutdown_timeout / 1000
            try:
                _log_startup(node)
                for hook in self._hooks:
                    hook(SchedulerRegistry._of(node))
                yield node
            except BaseException as error:
                patience *= isinstance(error, Exception)  # A second Ctrl-C, or a cancellation, means now.
                raise
            finally:
                if patience and node.runner.active:
                    words = "fastapi_cron is stopping. Runs have %g s to end, then they are handed back."
                    _visible_logger().info(words, patience)
                await node.stop(patience)

    @asynccontextmanager
    async def client(self, *, create: bool = False) -> AsyncIterator[Node]:
        """A node that only enqueues and inspects. The user's lifespan runs only if the store may need it."""
        async with AsyncExitStack() as stack:
            lifespan = isinstance(self._blueprint.settings.store, params.Depends)
            injector = await self._injector(stack, {}, enter_lifespan=lifespan)
            yield await self._connect(stack, injector, client=True, create=create)

    async def migrate(self) -> str:
        """Connect, which migrates, and say where the store is. The default store is never created."""
        async with self.client(create=self._configured_store() is not None) as node:
            return str(node.store)

    def schema_sql(self) -> str | None:
        """The statements that `migrate` stands for, if the store has any."""
        given = self._configured_store()
        if isinstance(given, params.Depends):
            raise ConfigurationError("The store comes from a dependency. Print SQLStore(url).schema_sql() yourself.")
        write = getattr(store_from_url(given) if isinstance(given, str) else given, "schema_sql", None)
        return write() if write else None

    def _configured_store(self) -> object:
        if self._faults:  # The faulty setting may be the store's.
            raise ConfigurationError(*self._faults)
        return self._blueprint.settings.store

    async def _injector(self, stack: AsyncExitStack, state: dict[str, Any], *, enter_lifespan: bool) -> Injector:
        blueprint = self._blueprint
        if enter_lifespan and blueprint.settings.lifespan:
            state.update(await stack.enter_async_context(as_context(blueprint.settings.lifespan)(blueprint.app)) or {})
        injector = Injector(blueprint.app, state, blueprint.plans, stack, blueprint.settings.dependencies)
        injector.shared.update(self.captured)
        return injector

    def _survey(self, injector: Injector) -> Manifest | None:
        """What children will be told, if there are to be any. Under a harness, background jobs run on threads."""
        blueprint = self._blueprint
        if blueprint.harness or not any(job.policy.background for job in blueprint.catalog.jobs.values()):
            return None
        survey = Survey(blueprint.settings, blueprint.catalog, injector)
        self._faults += survey.faults
        return survey.manifest

    def _audit(self, injector: Injector, *, has_children: bool) -> Audit:
        """Check every dependency. What only background jobs need is left out of `lasting`, for children to build."""
        blueprint, audit, abroad = self._blueprint, Audit(injector, self.out_of_reach), Audit(injector)
        for need in blueprint.settings.dependencies:
            audit.need("dependencies", need)
        for job in blueprint.catalog.jobs.values():
            (abroad if has_children and job.policy.background else audit).job(printable(job.name), job.code)
        singletons = [need for need in blueprint.discovery.singletons if need.key not in abroad.lasting]
        if abroad.lasting:
            singletons += Discovery((), blueprint.app, (), blueprint.plans).singletons
        for need in singletons:
            if need.key not in audit.lasting and not (audit.faults or abroad.faults):
                audit.need("A route", need)
        self._faults += audit.faults + abroad.faults
        return audit

    async def _connect(self, stack: AsyncExitStack, injector: Injector, *, client: bool, create: bool = False) -> Node:
        """Open the store even if other things are wrong, so that one error can list them all."""
        blueprint, node, store = self._blueprint, None, None
        try:
            store = await self._store(injector)
            node = Node(blueprint.settings, blueprint.catalog, store, injector, blueprint.clock, client=client)
            await node.open(create=create)
            stack.push_async_callback(node.close)
        except ConfigurationError as error:
            self._faults += [f"store {store}: {fault}" if store else f"store: {fault}" for fault in error.faults]
        except StoreError as error:
            self._faults.append(f"{str(error).removesuffix('.')}. Check the store option, or FASTAPI_CRON_STORE.")
        if self._faults or node is None:
            raise ConfigurationError(*dict.fromkeys(self._faults))
        injector.shared[Node] = node
        for event, listener in self._listeners:
            node.events.on(event, listener)
        return node

    async def _store(self, injector: Injector) -> Store:
        blueprint = self._blueprint
        if blueprint.harness:
            return blueprint.harness.store
        return choose_store(
            blueprint.settings, blueprint.catalog, await self._resolve("it", blueprint.settings.store, injector)
        )

    async def _make_coordinators(self, node: Node) -> None:
        made: dict[int, object] = {}
        for entry in node.timetable.entries.values():
            if isinstance(marker := entry.coordinator, params.Depends):
                if id(marker) not in made:
                    made[id(marker)] = await self._resolve("coordinator", marker, node.injector)
                entry.coordinator = made[id(marker)]
                if not isinstance(entry.coordinator, RunCoordinator):
                    kind = type(entry.coordinator).__name__
                    raise ConfigurationError(
                        f"coordinator: its dependency gave a {kind}, not a RunCoordinator. "
                        "Return an object with should_run and on_complete."
                    )

    async def _resolve(self, subject: str, value: object, injector: Injector) -> object:
        """`value`, or what it stands for if it is a `Depends`."""
        if not isinstance(value, params.Depends):
            return value
        audit, need = Audit(injector, self.out_of_reach), read_marker(value)
        if need is None:
            raise ConfigurationError(f"{subject} needs a function inside Depends(...).")
        audit.need(subject, need, lasting=True)
        if audit.faults:
            raise ConfigurationError(*audit.faults)
        return await injector.provide_for_node(need)


def _forget(router: Any, injector: Injector) -> None:
    if getattr(router, STATE_KEY, None) is injector:
        delattr(router, STATE_KEY)


def _visible_logger() -> logging.Logger:
    """Until the app configures logging, only uvicorn's logger shows lines that are not warnings."""
    return logger if logger.hasHandlers() else logging.getLogger("uvicorn.error")


def _log_startup(node: Node) -> None:
    log = _visible_logger()
    count = len(node.catalog.jobs.keys() | node.catalog.schedules.keys())
    log.info("fastapi_cron started with %d job%s on %s", count, "" if count == 1 else "s", node.store)
    if not count:
        log.warning("fastapi_cron found no jobs. List them in ScheduleModule(services=...).")
    entries = node.timetable.entries.values()
    for words, names in (
        ("These jobs are stopped until start()", [entry.name for entry in entries if entry.cursor.halt]),
        ("These jobs are exhausted, with no fire left", [entry.name for entry in entries if entry.cursor.spent]),
        ("These queues are paused", sorted(node.worker.paused)),
    ):
        if names:
            more = f" and {len(names) - 20:,} more" if len(names) > 20 else ""
            log.info("fastapi_cron: %s: %s%s", words, ", ".join(map(printable, names[:20])), more)
