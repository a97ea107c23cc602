"""Running blocking code on a thread, on behalf of a job."""

import asyncio
import math
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from fastapi_cron._jobs.execution import BaseAttempt

T = TypeVar("T")


def is_running_here(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether the caller is on this loop, and so must not block for it."""
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


class Threads:
    """A node's access to worker threads. It does not draw on the allowance that `def` routes share."""

    def __init__(self) -> None:
        self._limiter = CapacityLimiter(math.inf)

    async def run(self, function: Callable[[], T], attempt: BaseAttempt | None, context: Context | None = None) -> T:
        """Call `function` in `context`, and adopt the context variables that it sets.

        A thread cannot be stopped, so an interruption waits for it. Only the loop's own shutdown abandons it.
        """
        inner = copy_context() if context is None else context
        before = dict(inner)
        shielded = attempt is None or attempt.shielded
        if attempt:
            attempt.shielded = True
        try:
            result = await to_thread.run_sync(inner.run, function, abandon_on_cancel=True, limiter=self._limiter)
        finally:
            if attempt:
                attempt.shielded = shielded
        for variable, value in inner.items():
            if variable not in before or before[variable] is not value:
                variable.set(value)
        return result
