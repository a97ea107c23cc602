"""The executor that a node gives its background jobs to."""

import asyncio
import os
import pickle
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import capacity
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.background import Encoded
from fastapi_cron._engine.runs.change_hints import CHANGED
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import Heads, with_prefix
from fastapi_cron._injection.resolver import Injector
from fastapi_cron._jobs.execution import ChildKilled, Shutdown
from fastapi_cron._processes import logs
from fastapi_cron._processes.child import Welcome
from fastapi_cron._processes.handle import HURRY, INTERRUPT, RETIRE, Child
from fastapi_cron._processes.manifest import Manifest, overrides_for
from fastapi_cron._processes.pickling import Failure, unpickle_parts
from fastapi_cron._processes.pipe import Message
from fastapi_cron._processes.pool import Pool
from fastapi_cron._util.log import logger
from fastapi_cron._util.tasks import TaskSet
from fastapi_cron._util.text import describe_error, printable
from fastapi_cron.errors import ArgumentError, StoreError
from fastapi_cron.events import Event, EventInfo

LAST_EVENTS = 0.5
"""Seconds for async listeners to hear of the children's exits."""
START_LIMIT = 600.0
"""Seconds for a child to import the app and enter its lifespan, and again to build a job's singletons."""

Operate = Callable[[str, Sequence[Any]], Awaitable[Any]]
"""Performs a store operation for a child, given its name and its arguments."""


class JobChild(Child):
    """A child, and the attempt that it is executing."""

    def __init__(self, env: Environment, operate: Operate, on_wait: Callable[[], None]) -> None:
        super().__init__()
        self.runs = 0
        self.loaded: dict[str, bool] = {}
        """The jobs that it is ready for, and whether their orders go to its thread."""
        self.overrides: dict[Any, Any] = {}
        """The app's overrides at the time when those were loaded."""
        self.attempt: Attempt | None = None
        self.context: Context | None = None
        self.parts: list[bytes] = []
        self.waits = 0
        """How many other runs its job is waiting for."""
        self._on_wait = on_wait
        self._env = env
        self._operate = operate
        self._operations = TaskSet()

    def hear(self, message: Message) -> None:
        try:
            self._act(message)
        except Exception as error:  # A log filter has raised, say. The messages behind this one still count.
            self._env.report_error(error, f"A message from the background process {self.pid} could not be handled.")

    def _act(self, message: Message) -> None:
        attempt = self.attempt
        match message:
            case "log", fields:
                # In the attempt's context, so that filters see its propagated variables.
                (self.context or Context()).run(logs.replay, fields)
            case "part", data:
                self.parts.append(data)
            case "event", event:
                self._env.events.emit(event)
            case "store", number, operation, args:
                self._operations.add(self._env.clock.spawn(self._answer(number, operation, args)))
            case "report", saved, progress if attempt:
                attempt.saved = saved
                attempt.report(progress)
            case "saved", saved, problem if attempt:
                attempt.saved = saved
                attempt.data_problem = problem
            case "reschedule", instant if attempt:
                attempt.reschedule(instant)
            case "waiting", run_id, waiting if attempt:
                self.waits += 1 if waiting else -1
                attempt.set_waiting(run_id, waiting)
                self._on_wait()

    async def _answer(self, number: int, operation: str, args: Sequence[Any]) -> None:
        try:
            self.tell(("store", number, await self._operate(operation, args), None))
        except Exception as error:
            cause = error.__cause__ if isinstance(error, StoreError) else None  # The child wraps it in its own error.
            self.tell(("store", number, None, Failure.of(cause or error)))


class Processes(Pool[JobChild]):
    """Executes attempts in a pool of children. See `Background`."""

    _store: StoreClient
    _announce: Callable[[Heads | None], None]

    def __init__(self, env: Environment, injector: Injector, manifest: Manifest) -> None:
        super().__init__(env.settings.processes, "fastapi_cron._processes.child:main")
        self._env = env
        self._injector = injector
        self._manifest = manifest

    def share_store(self, store: StoreClient, announce: Callable[[Heads | None], None]) -> None:
        """Say which connection the children's registries use, and how to have every node poll."""
        self._store = store
        self._announce = announce

    def hear(self, hints: Heads | None) -> None:
        """Pass a wake-up on to the children whose jobs are waiting for runs, if it may concern them."""
        waiting = [child for child in self._children if child.attempt and child.waits]
        if waiting and (hints is None or with_prefix(hints, CHANGED)):
            for child in waiting:
                child.tell(("wake", hints))

    def problems(self) -> dict[str, str]:
        """See `Background.problems`."""
        if self._start_error is None:
            return {}
        cause = printable(describe_error(self._start_error)).removesuffix(".")
        return {
            "children/start": f"Background processes cannot start on node {self._env.node_id}: {cause}. "
            "Mend the app's imports or its child_lifespan; the log has the traceback."
        }

    def create(self) -> JobChild:
        return JobChild(self._env, self._operate, self._grow)

    def extra(self) -> int:
        return min(sum(child.waits > 0 for child in self._children), capacity.MAX_EXTRA_PROCESSES)

    async def prepare(self, child: JobChild) -> None:
        injector = self._injector
        self._env.events.emit(EventInfo(Event.PROCESS_STARTED, result=child.pid))
        child.gone.add_done_callback(partial(self._exited, child))
        welcome = Welcome(
            self._manifest,
            str(self._store),
            sys.path,
            sys.argv,
            os.getcwd(),
            dict(os.environ),
            logs.levels(),
            type(self._loop).__module__.startswith("uvloop"),
            frozenset([*injector.state, *injector.app.state._state]),
        )
        await self._set_up(child, ("welcome", welcome), thread=True)

    async def close(self) -> None:
        await super().close()
        await self._env.events.close(LAST_EVENTS)

    async def execute(self, attempt: Attempt, begin: Callable[[], Awaitable[None]]) -> tuple[Any, Encoded]:
        """See `Background.execute`."""
        env = self._env
        job = attempt.job
        context = env.propagation.capture()
        child = await self.acquire()
        child.attempt = attempt
        child.waits = 0
        child.context = copy_context()
        try:
            if child.overrides != (overrides := getattr(self._injector.app, "dependency_overrides", child.overrides)):
                child.overrides, child.loaded = dict(overrides), {}
            if job.name not in child.loaded:
                child.loaded[job.name] = await self._set_up(
                    child, ("load", job.name, overrides_for(job, self._injector))
                )
            await begin()
            order = job.name, tuple(attempt.describe()), attempt.saved, attempt.run.args, context, env.clock.offset
            failure, packed, outgrown = await child.ask(("run", order), thread=child.loaded[job.name])
        except asyncio.CancelledError as error:
            if not await self._interrupt(child, attempt, error):
                raise
            failure, packed, _ = child.answer
        except ChildProcessError as error:
            if await child.was_swept():
                raise Shutdown("SIGTERM was sent to all of the node's processes.") from error
            if attempt.begun and child.was_killed:
                raise ChildKilled(f"its background process {child.pid} {child.fate}") from error
            raise
        else:
            attempt.finish()
            child.runs += 1
            if outgrown or child.runs == env.settings.max_runs_per_process:
                child.stop(RETIRE)
        finally:
            parts, child.parts = child.parts, []
            child.waits = 0
            if not child.gone.done():
                child.attempt = child.context = child.answer = None
                self.release(child)
        if failure:
            raise self._explain(failure.rebuild())
        return await self._unpack(attempt, parts, *packed) if packed else (None, None)

    async def _operate(self, operation: str, args: Sequence[Any]) -> Any:
        if operation == "now":
            with suppress(StoreError):  # A child has to be able to start while the store is down.
                return await self._store.now()
            return self._env.clock.now()
        if operation == "notify":  # The store would wake every node but this one.
            return self._announce(*args)
        return await getattr(self._store, operation)(*args)

    def _explain(self, error: BaseException) -> BaseException:
        """Name a possible cause of the errors that come of using a global which the app's lifespan fills in."""
        settings = self._env.settings
        unset = type(error) in (KeyError, NameError) or (type(error) is AttributeError and "'NoneType'" in str(error))
        if unset and settings.lifespan and not settings.child_lifespan:
            error.add_note(
                "If this comes of a global that the app's lifespan sets, note that the lifespan does not run in a "
                "background process. Use child_lifespan for its setup."
            )
        return error

    async def _set_up(self, child: JobChild, message: Message, *, thread: bool = False) -> Any:
        try:
            async with asyncio.timeout(START_LIMIT):
                answer = await child.ask(message, thread=thread)
        except TimeoutError:
            child.stop(HURRY)
            raise ChildProcessError(
                f"The background process {child.pid} was not ready in {START_LIMIT:g} s. "
                "Look for slow work at import, in child_lifespan or in a singleton."
            ) from None
        if isinstance(answer, Failure):
            error = answer.rebuild()
            if isinstance(error, Exception):
                raise error
            raise ChildProcessError(
                f"The background process {child.pid} exited while starting: {describe_error(error)}."
            ) from error
        return answer

    async def _interrupt(self, child: JobChild, attempt: Attempt, error: BaseException) -> bool:
        """Stop the job, and say whether it succeeded first.

        The child exits even if the job stops when told, as nothing else would end what the job has started.
        """
        cause = attempt.cause
        attempt.shielded = True  # The child is killed in time, so there is no need to cancel this task again.
        child.stop(HURRY if cause is None or isinstance(cause, Shutdown) else INTERRUPT, cause)
        await asyncio.wait([child.gone])
        match child.answer:
            case Failure() as failure, _, _:
                error.__cause__ = failure.rebuild().__cause__
            case None:
                error.__cause__ = ChildProcessError(child.gone.result())
            case None, _, _ if isinstance(cause, Shutdown) and attempt.task:
                attempt.task.uncancel()
                attempt.cause = None
                attempt.finish()
                return True
        return False

    async def _unpack(
        self, attempt: Attempt, parts: list[bytes], text: str | None, problem: str, data: bytes
    ) -> tuple[Any, Encoded]:
        """The result itself, for callers and listeners here, and its JSON, for the store."""
        run = attempt.run
        result = None
        try:
            if parts:
                result = await self._injector.threads.run(partial(unpickle_parts, parts), attempt)
            elif data:
                result = pickle.loads(data)
            elif text:
                result = attempt.job.arguments.decode_result(text)
        except Exception as error:
            words = "%s: run %s succeeded, but its result cannot be unpickled: %s"
            logger.warning(words, printable(run.name), run.id, describe_error(error))
        return result, text or ArgumentError(problem)

    def _exited(self, child: JobChild, gone: "asyncio.Future[str]") -> None:
        run = child.attempt and child.attempt.run
        if not run and not child.dismissed:
            logger.warning("%s It had no job.", gone.result())
        job, run_id = (run.name, run.id) if run else (None, None)
        self._env.events.emit(EventInfo(Event.PROCESS_EXITED, job, run_id, result=child.pid, reason=gone.result()))
