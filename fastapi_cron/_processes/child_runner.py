"""Executing attempts in a child."""

import asyncio
import inspect
import os
import pickle
import sys
import traceback
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from starlette.datastructures import State

from fastapi_cron._engine.environment import Environment
from fastapi_cron._injection.audit import Audit
from fastapi_cron._injection.resolver import Injector
from fastapi_cron._jobs.call import call
from fastapi_cron._jobs.job import Job
from fastapi_cron._processes.child_execution import ChildExecution, Order
from fastapi_cron._processes.manifest import Override
from fastapi_cron._processes.pickling import PART, Failure
from fastapi_cron._processes.pipe import Message
from fastapi_cron._processes.replica import Replica
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import describe_error, printable
from fastapi_cron.context import current
from fastapi_cron.errors import ConfigurationError


class ChildRunner:
    """Executes the parent's orders, and answers each with `(failure, result, outgrown)`.

    A result travels as its JSON, the reason why it has none, and its pickle. `outgrown` says that the child uses too
    much memory.
    """

    def __init__(
        self,
        env: Environment,
        injector: Injector,
        replica: Replica,
        send: Callable[[Message], None],
        parents_state: frozenset[str],
    ) -> None:
        self.execution: ChildExecution | None = None
        self._env = env
        self._injector = injector
        self._replica = replica
        self._send = send
        self._parents_state = parents_state
        self._cause: Exception | None = None
        self._overrides: dict[str, dict[Any, Any]] = {}

    async def load(self, name: str, overrides: list[Override]) -> None:
        """Build a job's singletons, outside its time limit. Answers whether it can do without the event loop."""
        injector = self._injector
        code = self._replica.jobs[name].code
        try:
            if name in self._replica.unloaded:
                raise self._replica.unloaded[name]
            self._overrides[name] = injector.app.dependency_overrides = self._replica.overriding(overrides)
            audit = Audit(injector)
            audit.job(name, code)
            for need in injector.around:
                audit.need("dependencies", need)
            for need in audit.lasting.values():
                await injector.provide_for_node(need)
        except BaseException as error:
            self._send(("answer", self._failure(error)))
        else:
            self._send(("answer", code.bare and not injector.around and code.plan.style == "sync"))

    async def execute(self, order: tuple[Any, ...]) -> None:
        """Execute an attempt on the event loop, as the parent would."""
        execution, job = self._begin(order)
        await self._await(execution, job, self._call(execution, job))

    def execute_on_thread(self, order: tuple[Any, ...]) -> None:
        """Execute an attempt at a plain function on the thread that read its order, which saves two wake-ups."""
        execution, job = self._begin(order)
        try:
            kwargs = self._arguments(execution, job)
            for name, _ in job.code.plan.given:
                kwargs[name] = execution.context
            result = job.code.function(**kwargs)
        except BaseException as error:
            self._answer(execution, job, None, error)
            return
        if result is not None and inspect.isawaitable(result):
            asyncio.run_coroutine_threadsafe(self._await(execution, job, result), self._env.loop).result()
        else:
            self._answer(execution, job, result, None)

    def interrupt(self, cause: Exception) -> None:
        """Tell the attempt to stop, even if its order has yet to be read."""
        self._cause = cause
        if execution := self.execution:
            execution.interrupt(cause)

    def _begin(self, fields: tuple[Any, ...]) -> tuple[ChildExecution, Job]:
        order = Order._make(fields)
        self._env.clock.offset = order.clock_offset
        self._injector.app.dependency_overrides = self._overrides[order.target]
        # In this order, so that `interrupt`, on another thread, either finds the attempt or is found by it.
        execution = self.execution = ChildExecution(order, self._send, self._env.loop, self._env.clock)
        if self._cause:
            execution.cause = self._cause
        current.set(execution)
        job = self._replica.jobs[order.target]
        execution.is_workflow = job.workflow
        return execution, job

    def _arguments(self, execution: ChildExecution, job: Job) -> dict[str, Any]:
        execution.raise_if_interrupted()
        if execution.order.context:
            self._env.propagation.restore(execution.order.context)
        return job.arguments.decode(execution.order.args)

    async def _call(self, execution: ChildExecution, job: Job) -> Any:
        return await call(job.code, self._injector, execution, self._arguments(execution, job))

    async def _await(self, execution: ChildExecution, job: Job, work: Awaitable[Any]) -> None:
        execution.task = asyncio.current_task()
        execution.shielded = False
        try:
            result = await work
        except BaseException as error:
            self._answer(execution, job, None, error)
        else:
            self._answer(execution, job, result, None)

    def _answer(self, execution: ChildExecution, job: Job, result: Any, error: BaseException | None) -> None:
        execution.conclude()
        if job.workflow and execution.cause:  # The parent cannot know of a cause that arose in the flow.
            error = execution.cause
        elif error is None and execution.cause:
            try:
                execution.accept_return()
            except Exception as cause:
                result = None
                error = cause
        failure = None if error is None else self._failure(error)
        packed = None if result is None or error else self._pack(execution, job, result)
        most = self._env.settings.max_process_memory
        self.execution = execution.task = None
        self._send(("answer", (failure, packed, most is not None and _resident_memory() > most)))

    def _pack(self, execution: ChildExecution, job: Job, result: Any) -> tuple[str | None, str, bytes]:
        text = None
        problem = ""
        data = b""
        try:
            data = pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            words = "%s: run %s succeeded, but its result cannot be pickled: %s"
            logger.warning(words, printable(execution.context.job), execution.context.run_id, describe_error(error))
        try:
            text = job.arguments.encode_result(result)
        except Exception as error:
            problem = str(error)
        if len(data) <= PART:
            return text, problem, data
        for start in range(0, len(data), PART):
            self._send(("part", data[start : start + PART]))
        return text, problem, b""

    def _failure(self, error: BaseException) -> Failure:
        name = None
        if isinstance(error, AttributeError) and isinstance(error.obj, State):
            name = error.name
        elif type(error) is KeyError and _raised_by_state(error):
            name = error.args[0]
        if name not in self._parents_state:
            return Failure.of(error)
        explained = ConfigurationError(
            f"The state {name!r} was made in the parent process, and a background process does not share it. "
            "Make it in ScheduleModule(child_lifespan=...) too."
        )
        explained.__cause__ = error
        return Failure.of(explained)


def _raised_by_state(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and isinstance(frames[-1].f_locals.get("self"), State)


def _resident_memory() -> int:
    """In bytes. Other systems than Linux tell only the peak."""
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
