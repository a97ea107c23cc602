"""The life of a child: it imports the app, enters `child_lifespan`, and executes one attempt at a time."""

import asyncio
import faulthandler
import io
import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack
from contextvars import Context
from functools import partial
from pkgutil import resolve_name
from typing import Any, NamedTuple

from fastapi_cron._engine.environment import Environment, Tuning
from fastapi_cron._engine.node import Node
from fastapi_cron._injection.lifespans import as_context
from fastapi_cron._injection.resolver import STATE_KEY, Injector
from fastapi_cron._processes import guard
from fastapi_cron._processes.child_runner import ChildRunner
from fastapi_cron._processes.logs import Forwarder
from fastapi_cron._processes.manifest import Manifest
from fastapi_cron._processes.parent_store import ParentStore
from fastapi_cron._processes.pickling import Failure
from fastapi_cron._processes.pipe import BlockingPipe, Message, Pipe
from fastapi_cron._processes.replica import Replica
from fastapi_cron._processes.spawning import signal_group
from fastapi_cron._util.clock import Clock
from fastapi_cron._util.log import logger
from fastapi_cron._util.tasks import TaskSet
from fastapi_cron.errors import RunCancelledError
from fastapi_cron.events import Event


class Welcome(NamedTuple):
    """The first message: the manifest, and the state of the parent's process at this moment."""

    manifest: Manifest
    store: str
    """The store's description."""
    path: list[str]
    argv: list[str]
    folder: str
    environment: dict[str, str]
    levels: dict[str, int]
    uvloop: bool
    state: frozenset[str]
    """The names of what the parent has on `request.state` and `app.state`."""


def main(for_loop: socket.socket, for_thread: socket.socket, back: socket.socket) -> None:
    """Be a child until told to quit."""
    guard.in_child = True
    with for_loop, for_thread, back:
        messages = iter(BlockingPipe(for_thread))
        match next(messages, None):
            case "welcome", welcome:
                _ChildProcess(welcome, for_loop, messages, BlockingPipe(back)).run()


class _ChildProcess:
    def __init__(
        self, welcome: Welcome, for_loop: socket.socket, for_thread: Iterator[Message], pipe: BlockingPipe
    ) -> None:
        self._welcome = welcome
        self._for_loop = for_loop
        self._for_thread = for_thread
        self._pipe = pipe
        self._clock = Clock()
        self._runner: ChildRunner | None = None
        self._forwarder = Forwarder(pipe.send, lambda: self._runner.execution if self._runner else None)
        self._tasks = TaskSet()
        self._ready = False

    def run(self) -> None:
        self._copy_parents_state()
        try:
            # Before the loop starts, as in the parent: a module may call `asyncio.run` as it is imported.
            replica = Replica(self._welcome.manifest, self._clock)
            if guard.refusal:
                raise guard.refusal
            self._forwarder.install(self._welcome.levels)
            factory = resolve_name("uvloop:new_event_loop") if self._welcome.uvloop else None
            with asyncio.Runner(loop_factory=factory) as loop:
                loop.run(self._serve(replica))
        except BaseException as error:
            if self._ready:
                logger.exception("The background process %d failed as it was closing.", os.getpid())
            else:
                self._pipe.send(("answer", Failure.of(guard.refusal or error)))
            sys.exit(1)

    def _copy_parents_state(self) -> None:
        welcome = self._welcome
        sys.path[:], sys.argv[:] = welcome.path, welcome.argv
        os.chdir(welcome.folder)
        os.environ.clear()
        os.environ.update(welcome.environment)
        self._forwarder.install(welcome.levels)
        if sys.stderr:
            faulthandler.enable()
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(line_buffering=True)  # What is buffered is lost if the child is killed.
        if sys.platform != "win32":
            os.register_at_fork(after_in_child=self._disown)

    def _disown(self) -> None:
        """Called in a fork that the job has made. Its messages would be mixed up with this process's."""
        self._pipe.disown()
        logging.root.removeHandler(self._forwarder)

    async def _serve(self, replica: Replica) -> None:
        send = self._pipe.send
        settings = replica.settings
        app = replica.app
        self._store = ParentStore(send, self._welcome.store, str(settings.store or "") or None)
        self._quit = asyncio.Event()
        pipe = await Pipe.open(self._for_loop, self._hear)
        pipe.ended.add_done_callback(_die)
        async with AsyncExitStack() as stack:
            stack.callback(pipe.close)
            stack.callback(pipe.ended.remove_done_callback, _die)
            state: dict[str, Any] = {}
            if settings.child_lifespan:
                state.update(await stack.enter_async_context(as_context(settings.child_lifespan)(app)) or {})
            injector = Injector(app, state, replica.plans, stack, settings.dependencies)
            env = Environment(settings, replica, self._clock, Tuning(), client=True)
            node = injector.shared[Node] = Node(env, self._store, injector, None)
            await node.open()
            stack.push_async_callback(node.close)
            setattr(app.router, STATE_KEY, injector)
            for event in Event:
                env.events.on(event, lambda info: send(("event", info)))
            self._runner = ChildRunner(env, injector, replica, send, self._welcome.state)
            self._ready = True
            send(("answer", None))
            await injector.threads.run(partial(self._serve_thread, self._runner), None)
            await self._quit.wait()
            await self._tasks.close(None)

    def _serve_thread(self, runner: ChildRunner) -> None:
        for kind, order in self._for_thread:
            if kind == "quit":
                return
            Context().run(runner.execute_on_thread, order)

    def _hear(self, message: Message) -> None:
        kind = message[0]
        runner = self._runner
        if kind == "run" and runner:
            self._tasks.add(self._clock.spawn(runner.execute(message[1])))
        elif kind == "load" and runner:
            self._tasks.add(self._clock.spawn(runner.load(*message[1:])))
        elif kind == "store":
            _, number, result, failure = message
            self._store.hear(number, result, failure and failure.rebuild())
        elif kind == "wake":
            self._store.wake(message[1])
        elif kind == "quit":
            self._quit.set()
            if runner:
                runner.interrupt(message[1] or RunCancelledError("The background process is closing."))


def _die(_: object) -> None:
    """Kill this process and its group, because the parent has gone."""
    signal_group(os.getpid(), force=True)
