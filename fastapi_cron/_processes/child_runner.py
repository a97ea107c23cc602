"""Executing attempts in a child."""

import asyncio
import inspect
import os
import pickle
import sys
import traceback
from collections.abc import Awaitable
from pathlib import Path
from typing import Any

from starlette.datastructures import State

from fastapi_cron._engine.node import Node
from fastapi_cron._injection.audit import Audit
from fastapi_cron._injection.call import call
from fastapi_cron._jobs.job import Job
from fastapi_cron._processes.child_execution import ChildAttempt, Order, Surroundings
from fastapi_cron._processes.manifest import Override
from fastapi_cron._processes.pickling import PART, Failure
from fastapi_cron._processes.replica import Replica
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import describe_error, printable
from fastapi_cron.context import current
from fastapi_cron.errors import ConfigurationError


class Performer:
    """Answers an order with `(failure, result, outgrown)`. A result is its JSON, why it has none, and its pickle."""

    def __init__(self, node: Node, replica: Replica, surroundings: Surroundings, parents_state: frozenset[str]) -> None:
        self.attempt: ChildAttempt | None = None
        self._node, self._replica, self._around = node, replica, surroundings
        self._parents_state = parents_state
        self._cause: Exception | None = None
        self._overrides: dict[str, dict[Any, Any]] = {}

    async def load(self, name: str, overrides: list[Override]) -> None:
        """Build a job's singletons, outside its time limit. Answers whether it can do without the event loop."""
        injector, code = self._node.injector, self._replica.jobs[name].code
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
            self._around.send(("answer", self._failure(error)))
        else:
            self._around.send(("answer", code.bare and not injector.around and code.plan.style == "sync"))

    async def perform(self, order: tuple[Any, ...]) -> None:
        """Execute an attempt on the event loop, as the parent would."""
        attempt, job = self._begin(order)
        await self._await(attempt, job, self._call(attempt, job))

    def perform_here(self, order: tuple[Any, ...]) -> None:
        """Execute an attempt at a plain function on the thread that read its order, which saves two wake-ups."""
        attempt, job = self._begin(order)
        try:
            kwargs = self._arguments(attempt, job)
            for name, _ in job.code.plan.given:
                kwargs[name] = attempt
            result = job.code.function(**kwargs)
        except BaseException as error:
            self._answer(attempt, job, None, error)
            return
        if result is not None and inspect.isawaitable(result):
            asyncio.run_coroutine_threadsafe(self._await(attempt, job, result), self._around.loop).result()
        else:
            self._answer(attempt, job, result, None)

    def interrupt(self, cause: Exception) -> None:
        """Tell the attempt to stop, even if its order has yet to be read."""
        self._cause = cause
        if attempt := self.attempt:
            attempt.interrupt(cause)

    def _begin(self, fields: tuple[Any, ...]) -> tuple[ChildAttempt, Job]:
        order = Order._make(fields)
        self._around.clock.offset = order.clock_offset
        self._node.injector.app.dependency_overrides = self._overrides[order.target]
        # In this order, so that `interrupt`, on another thread, either finds the attempt or is found by it.
        attempt = self.attempt = ChildAttempt(order, self._around)
        if self._cause:
            attempt.interruption = self._cause
        current.set(attempt)
        return attempt, self._replica.jobs[order.target]

    def _arguments(self, attempt: ChildAttempt, job: Job) -> dict[str, Any]:
        attempt.raise_if_cancelled()
        if attempt.order.context:
            self._node.propagation.restore(attempt.order.context)
        return job.arguments.decode(attempt.order.args)

    async def _call(self, attempt: ChildAttempt, job: Job) -> Any:
        return await call(job.code, self._node.injector, attempt, self._arguments(attempt, job))

    async def _await(self, attempt: ChildAttempt, job: Job, work: Awaitable[Any]) -> None:
        attempt.task, attempt.shielded = asyncio.current_task(), False
        try:
            result = await work
        except BaseException as error:
            self._answer(attempt, job, None, error)
        else:
            self._answer(attempt, job, result, None)

    def _answer(self, attempt: ChildAttempt, job: Job, result: Any, error: BaseException | None) -> None:
        attempt.conclude()
        if error is None and attempt.interruption:
            try:
                attempt.accept_return()
            except Exception as cause:
                result, error = None, cause
        failure = None if error is None else self._failure(error)
        packed = None if result is None else self._pack(attempt, job, result)
        most = self._node.settings.max_process_memory
        self.attempt = attempt.task = None
        self._around.send(("answer", (failure, packed, most is not None and _resident_memory() > most)))

    def _pack(self, attempt: ChildAttempt, job: Job, result: Any) -> tuple[str | None, str, bytes]:
        text, problem, data = None, "", b""
        try:
            data = pickle.dumps(result, pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            words = "%s: run %s succeeded, but its result cannot be pickled: %s"
            logger.warning(words, printable(attempt.job), attempt.run_id, describe_error(error))
        try:
            text = job.arguments.encode_result(result)
        except Exception as error:
            problem = str(error)
        if len(data) <= PART:
            return text, problem, data
        for start in range(0, len(data), PART):
            self._around.send(("part", data[start : start + PART]))
        return text, problem, b""

    def _failure(self, error: BaseException) -> Failure:
        name = None
        if isinstance(error, AttributeError) and isinstance(error.obj, State):
            name = error.name
        elif type(error) is KeyError and _raised_by_state(error):
            name = error.args[0]
        if name in self._parents_state:
            cause, error = (
                error,
                ConfigurationError(
                    f"The state {name!r} was made in the parent process, and a background process does not share it. "
                    "Make it in ScheduleModule(child_lifespan=...) too."
                ),
            )
            error.__cause__ = cause
        return Failure.of(error)


def _raised_by_state(error: BaseException) -> bool:
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    return bool(frames) and isinstance(frames[-1].f_locals.get("self"), State)


def _resident_memory() -> int:
    """In bytes. Other systems than Linux tell only the peak."""
    if sys.platform == "linux":
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
