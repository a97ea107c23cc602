"""The executor that a node gives its background jobs to."""

import asyncio
import os
import pickle
import sys
from collections.abc import Callable, Sequence
from contextvars import Context, copy_context
from functools import partial
from typing import Any

from fastapi_cron._engine.node import FAREWELL, Node
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.background import Encoded
from fastapi_cron._jobs.execution import Shutdown
from fastapi_cron._processes import logs
from fastapi_cron._processes.child import Welcome
from fastapi_cron._processes.handle import HURRY, INTERRUPT, RETIRE, Child
from fastapi_cron._processes.manifest import Manifest, overrides_for
from fastapi_cron._processes.parent_store import operate
from fastapi_cron._processes.pickling import Failure, unpickle_parts
from fastapi_cron._processes.pipe import Message
from fastapi_cron._processes.pool import Pool
from fastapi_cron._util.log import logger
from fastapi_cron._util.tasks import TaskSet
from fastapi_cron._util.text import describe_error, printable
from fastapi_cron.errors import ArgumentError, StoreError
from fastapi_cron.events import Event, EventInfo

START_LIMIT = 600.0
"""Seconds for a child to import the app and enter its lifespan, and again to build a job's singletons."""


class JobChild(Child):
    """A child, and the attempt that it is executing."""

    def __init__(self, node: Node) -> None:
        super().__init__()
        self.runs = 0
        self.loaded: dict[str, bool] = {}
        """The jobs that it is ready for, and whether their orders go to its thread."""
        self.overrides: dict[Any, Any] = {}
        """The app's overrides when those were loaded."""
        self.attempt: Attempt | None = None
        self.context: Context | None = None
        self.parts: list[bytes] = []
        self._node = node
        self._operations = TaskSet()

    def hear(self, message: Message) -> None:
        try:
            self._act(message)
        except Exception as error:  # A log filter has raised, say. The messages behind this one still count.
            self._node.report_error(error, f"A message from the background process {self.pid} could not be handled.")

    def _act(self, message: Message) -> None:
        attempt = self.attempt
        match message:
            case "log", fields:
                # In the attempt's context, so that filters see its propagated variables.
                (self.context or Context()).run(logs.replay, fields)
            case "part", data:
                self.parts.append(data)
            case "event", event:
                self._node.events.emit(event)
            case "store", number, operation, args:
                self._operations.add(self._node.clock.spawn(self._operate(number, operation, args)))
            case "report", saved, progress if attempt:
                attempt.saved = saved
                attempt.report(progress)
            case "saved", saved if attempt:
                attempt.saved = saved
            case "reschedule", instant if attempt:
                attempt.next_fire = instant

    async def _operate(self, number: int, operation: str, args: Sequence[Any]) -> None:
        try:
            self.tell(("store", number, await operate(self._node, operation, args), None))
        except Exception as error:
            cause = error.__cause__ if isinstance(error, StoreError) else None  # The child words it for itself.
            self.tell(("store", number, None, Failure.of(cause or error)))


class Processes(Pool[JobChild]):
    """Executes attempts in a pool of children. See `Background`."""

    def __init__(self, node: Node, manifest: Manifest) -> None:
        super().__init__(node.settings.processes, "fastapi_cron._processes.child:main")
        self._node, self._manifest = node, manifest

    def create(self) -> JobChild:
        return JobChild(self._node)

    async def prepare(self, child: JobChild) -> None:
        injector = self._node.injector
        self._node.events.emit(EventInfo(Event.PROCESS_STARTED, result=child.pid))
        child.gone.add_done_callback(partial(self._exited, child))
        welcome = Welcome(
            self._manifest,
            str(self._node.store),
            sys.path,
            sys.argv,
            os.getcwd(),
            dict(os.environ),
            logs.levels(),
            type(self._loop).__module__.startswith("uvloop"),
            frozenset([*injector.state, *getattr(injector.app, "state", ())]),
        )
        await self._set_up(child, ("welcome", welcome), thread=True)

    async def close(self) -> None:
        await super().close()
        await self._node.events.close(FAREWELL)

    async def execute(self, attempt: Attempt, context: str, begin: Callable[[], None]) -> tuple[Any, Encoded]:
        """See `Background.execute`."""
        node, run, job, child = self._node, attempt.run, attempt.target_job, await self.acquire()
        child.attempt, child.context = attempt, copy_context()
        try:
            if child.overrides != (overrides := getattr(node.injector.app, "dependency_overrides", child.overrides)):
                child.overrides, child.loaded = dict(overrides), {}
            if job.name not in child.loaded:
                child.loaded[job.name] = await self._set_up(
                    child, ("load", job.name, overrides_for(job, node.injector))
                )
            # The fields of an `Order`. A plain tuple is pickled several times faster.
            order = (
                *(job.name, run.job, run.id, attempt.attempt, attempt.last_attempt, attempt.scheduled),
                *(run.ready, run.zone, attempt.saved, run.args, context, node.clock.offset),
            )
            answer = child.ask(("run", order), thread=child.loaded[job.name])
            begin()
            failure, packed, outgrown = await answer
        except asyncio.CancelledError as error:
            if not await self._interrupt(child, attempt, error):
                raise
            failure, packed, _ = child.answer
        except ChildProcessError as error:
            if await child.was_swept():
                raise Shutdown("SIGTERM was sent to all of the node's processes.") from error
            raise
        else:
            attempt.finish()
            child.runs += 1
            if outgrown or child.runs == node.settings.max_runs_per_process:
                child.stop(RETIRE)
        finally:
            parts, child.parts = child.parts, []
            if not child.gone.done():
                child.attempt = child.context = child.answer = None
                self.release(child)
        if failure:
            raise self._explain(failure.rebuild())
        return await self._unpack(attempt, parts, *packed) if packed else (None, None)

    def _explain(self, error: BaseException) -> BaseException:
        """Name a possible cause of the errors that come of using a global which the app's lifespan fills in."""
        settings = self._node.settings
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
        cause = attempt.interruption
        child.stop(HURRY if cause is None or isinstance(cause, Shutdown) else INTERRUPT, cause)
        await asyncio.wait([child.gone])
        match child.answer:
            case Failure() as failure, _, _:
                error.__cause__ = failure.rebuild().__cause__
            case None:
                error.__cause__ = ChildProcessError(child.gone.result())
            case None, _, _ if isinstance(cause, Shutdown) and attempt.task:
                attempt.task.uncancel()
                attempt.interruption = None
                attempt.finish()
                return True
        return False

    async def _unpack(
        self, attempt: Attempt, parts: list[bytes], text: str | None, problem: str, data: bytes
    ) -> tuple[Any, Encoded]:
        """The result itself, for callers and listeners here, and its JSON, for the store."""
        run, result = attempt.run, None
        try:
            if parts:
                result = await self._node.injector.threads.run(partial(unpickle_parts, parts), attempt)
            elif data:
                result = pickle.loads(data)
            elif text:
                result = attempt.target_job.arguments.decode_result(text)
        except Exception as error:
            words = "%s: run %s succeeded, but its result cannot be unpickled: %s"
            logger.warning(words, printable(run.job), run.id, describe_error(error))
        return result, text or ArgumentError(problem)

    def _exited(self, child: JobChild, gone: "asyncio.Future[str]") -> None:
        run = child.attempt and child.attempt.run
        if not run and not child.dismissed:
            logger.warning("%s It had no job.", gone.result())
        job, run_id = (run.job, run.id) if run else (None, None)
        self._node.events.emit(EventInfo(Event.PROCESS_EXITED, job, run_id, result=child.pid, reason=gone.result()))
