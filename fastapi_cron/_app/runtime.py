"""Assembling a node from a module's options and an app, and taking it apart again."""

import logging
import signal
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from fastapi import params

from fastapi_cron._app.blueprint import Blueprint
from fastapi_cron._app.copying import CopyReport, Progress, copy_namespace
from fastapi_cron._app.signals import on_stop_signal
from fastapi_cron._app.store_choice import choose_store
from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.node import Node
from fastapi_cron._injection.audit import Audit
from fastapi_cron._injection.lifespans import as_context
from fastapi_cron._injection.plan import read_marker
from fastapi_cron._injection.resolver import STATE_KEY, Injector
from fastapi_cron._jobs.discovery import Discovery
from fastapi_cron._processes.guard import refuse_in_child
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import listing, printable
from fastapi_cron.coordinators import RunCoordinator
from fastapi_cron.errors import ConfigurationError, StoreError
from fastapi_cron.events import Listener
from fastapi_cron.registry import SchedulerRegistry
from fastapi_cron.stores.base import Store
from fastapi_cron.stores.memory import MemoryStore
from fastapi_cron.stores.urls import store_from_url

if TYPE_CHECKING:
    from fastapi_cron._processes.executor import Processes

TWICE = "This app already has a ScheduleModule. Add one module, as the lifespan or with install(), and not both."


class UnreachableStoreError(ConfigurationError, StoreError):
    """The store cannot be opened. Its address may be wrong, or it may be down, and then a caller can try again."""


class Runtime:
    """Builds the node, or the client, for one lifespan."""

    def __init__(
        self,
        blueprint: Blueprint,
        listeners: Collection[tuple[str, Listener]],
        hooks: Collection[Callable[[SchedulerRegistry], object]],
    ) -> None:
        self.captured: dict[object, Any] = {}
        """Lifespan-scoped dependencies that FastAPI has built, by dependency."""
        self.out_of_reach: Collection[object] = ()
        """The lifespan-scoped dependencies that FastAPI has built and does not expose."""
        self.mounted: Collection[tuple[str, Any]] = ()
        """The mounted apps that have a module of their own, with their paths."""
        self.keeps_totals = False
        self._blueprint = blueprint
        self._listeners = listeners
        self._hooks = hooks
        self._faults = list(blueprint.faults)

    @asynccontextmanager
    async def node(self, state: dict[str, Any], *, served: bool = True) -> AsyncIterator[Node]:
        """A running node. `state` gains what the user's lifespan yields, and what routes need to find the node.

        A node that is `served` stops working as soon as the process gets a signal that stops its server.
        """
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
            env = self._environment(client=False)
            processes = self._processes(env, injector)
            audit = self._audit(injector, has_children=processes is not None)
            node = await self._connect(stack, injector, env, processes)
            state[STATE_KEY] = injector
            setattr(blueprint.app.router, STATE_KEY, injector)
            stack.callback(_forget, blueprint.app.router, injector)
            for need in audit.lasting.values():
                await injector.provide_for_node(need)
            await self._make_coordinators(node)
            if processes:
                processes.share_store(node.store, node.poller.announce)
                node.poller.on_heard.add(processes.hear)
                stack.push_async_callback(processes.close)
            if self.keeps_totals:
                node.totals.start()
            await node.start()
            if blueprint.harness and blueprint.harness.started:
                blueprint.harness.started(node)
            if served:
                stack.enter_context(on_stop_signal(partial(env.call_soon, _handle_signal, node)))
            # The node's stop is not on the stack, because a singleton that is built later would be closed before it.
            seconds = blueprint.settings.shutdown_timeout / 1000
            try:
                _log_startup(node)
                for hook in self._hooks:
                    hook(SchedulerRegistry._of(node))
                yield node
            except BaseException as error:
                if not isinstance(error, Exception):  # A second Ctrl-C, or a cancellation, means that it stops now.
                    seconds = 0
                raise
            finally:
                if seconds:
                    _log_shutdown(node)
                await node.stop(seconds)

    @asynccontextmanager
    async def client(self, *, create: bool = False) -> AsyncIterator[Node]:
        """A node that only enqueues and inspects. The user's lifespan runs only if the store may need it."""
        async with AsyncExitStack() as stack:
            lifespan = isinstance(self._blueprint.settings.store, params.Depends)
            injector = await self._injector(stack, {}, enter_lifespan=lifespan)
            yield await self._connect(stack, injector, self._environment(client=True), None, create=create)

    async def migrate(self) -> str:
        """Connect, which migrates, and say where the store is. The default store is never created."""
        async with self.client(create=self._configured_store() is not None) as node:
            await node.store.migrate()
            return str(node.store)

    async def copy_to(self, given: str | Store, progress: Progress | None) -> CopyReport:
        """Connect to the app's store and to another, and copy the namespace into that one."""
        store = store_from_url(given) if isinstance(given, str) else given
        if isinstance(given, str) and isinstance(store, MemoryStore):
            raise ConfigurationError("A copy in memory:// would be lost at once. Give the URL of a file or a server.")
        async with self.client() as source, AsyncExitStack() as stack:
            destination = Node(self._environment(client=True), store, source.injector, None)
            await destination.open(create=True)
            stack.push_async_callback(destination.close)
            return await copy_namespace(source, destination, progress)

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

    def _processes(self, env: Environment, injector: Injector) -> "Processes | None":
        """The pool of children, if there are to be any. Under a harness, background jobs run on threads."""
        blueprint = self._blueprint
        if blueprint.harness or not any(job.policy.background for job in blueprint.catalog.jobs.values()):
            return None
        from fastapi_cron._processes.executor import Processes
        from fastapi_cron._processes.manifest import Survey

        survey = Survey(blueprint.settings, blueprint.catalog, injector)
        self._faults += survey.faults
        return Processes(env, injector, survey.manifest)

    def _audit(self, injector: Injector, *, has_children: bool) -> Audit:
        """Check every dependency. What only background jobs need is left out of `lasting`, for children to build."""
        blueprint = self._blueprint
        audit = Audit(injector, self.out_of_reach)
        in_children = Audit(injector)
        for need in blueprint.settings.dependencies:
            audit.need("dependencies", need)
        for job in blueprint.catalog.jobs.values():
            (in_children if has_children and job.policy.background else audit).job(printable(job.name), job.code)
        singletons = [need for need in blueprint.discovery.singletons if need.key not in in_children.lasting]
        if in_children.lasting:
            singletons += Discovery((), blueprint.app, (), blueprint.plans).singletons
        for need in singletons:
            if need.key not in audit.lasting and not (audit.faults or in_children.faults):
                audit.need("A route", need)
        self._faults += audit.faults + in_children.faults
        return audit

    def _environment(self, *, client: bool) -> Environment:
        blueprint = self._blueprint
        return Environment(blueprint.settings, blueprint.catalog, blueprint.clock, blueprint.tuning, client=client)

    async def _connect(
        self,
        stack: AsyncExitStack,
        injector: Injector,
        env: Environment,
        processes: "Processes | None",
        *,
        create: bool = False,
    ) -> Node:
        """Open the store even if other things are wrong, so that one error can list them all."""
        node = store = None
        try:
            store = await self._store(injector)
            node = Node(env, store, injector, processes)
            await node.open(create=create)
            stack.push_async_callback(node.close)
        except ConfigurationError as error:
            self._faults += [f"store {store}: {fault}" if store else f"store: {fault}" for fault in error.faults]
        except StoreError as error:
            fault = f"{str(error).removesuffix('.')}. Check the store option, or FASTAPI_CRON_STORE."
            if not self._faults:
                raise UnreachableStoreError(fault) from None
            self._faults.append(fault)
        if self._faults or node is None:
            raise ConfigurationError(*dict.fromkeys(self._faults))
        injector.shared[Node] = node
        for event, listener in self._listeners:
            env.events.on(event, listener)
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
        for schedule in node.timetable:
            if isinstance(marker := schedule.coordinator, params.Depends):
                if id(marker) not in made:
                    made[id(marker)] = await self._resolve("coordinator", marker, node.injector)
                schedule.coordinator = made[id(marker)]
                if not isinstance(schedule.coordinator, RunCoordinator):
                    kind = type(schedule.coordinator).__name__
                    raise ConfigurationError(
                        f"coordinator: its dependency gave a {kind}, not a RunCoordinator. "
                        "Return an object with should_run and on_complete."
                    )

    async def _resolve(self, subject: str, value: object, injector: Injector) -> object:
        """`value`, or what it stands for if it is a `Depends`."""
        if not isinstance(value, params.Depends):
            return value
        audit = Audit(injector, self.out_of_reach)
        need = read_marker(value)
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
    catalog = node.env.catalog
    count = len(catalog.jobs.keys() | catalog.schedules.keys())
    log.info("fastapi_cron started with %d job%s on %s", count, "" if count == 1 else "s", node.store)
    if not count:
        log.warning("fastapi_cron found no jobs. List them in ScheduleModule(services=...).")
    for words, names in (
        ("These jobs are stopped until start()", [each.name for each in node.timetable if each.cursor.halt]),
        ("These jobs are exhausted, with no fire left", [each.name for each in node.timetable if each.cursor.spent]),
        ("These queues are paused", list(node.pauses)),
    ):
        if names:
            log.info("fastapi_cron: %s: %s", words, listing(names, 20))


def _log_shutdown(node: Node) -> None:
    if node.runner.attempts and not node.stopping:
        seconds = node.env.settings.shutdown_timeout / 1000
        _visible_logger().info("fastapi_cron is stopping. Runs have %g s to end, then they are handed back.", seconds)


def _handle_signal(node: Node, number: int) -> None:
    # A second SIGTERM does not count, as in uvicorn: a supervisor passes one on to workers that have had a signal.
    if node.stopping and number == signal.SIGINT:
        node.hurry_shutdown()
    _log_shutdown(node)
    node.begin_shutdown()
