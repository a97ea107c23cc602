"""Running blocking code on a thread, on behalf of a job."""

import math
from collections.abc import Callable
from contextvars import Context, copy_context
from typing import TypeVar

from anyio import CapacityLimiter, to_thread

from fastapi_cron._util.cancellation import Cancellation

T = TypeVar("T")


class Threads:
    """A node's access to worker threads. Jobs do not count against the limit that `def` routes share."""

    def __init__(self) -> None:
        self._limiter = CapacityLimiter(math.inf)

    async def run(
        self, function: Callable[[], T], cancellation: Cancellation | None, context: Context | None = None
    ) -> T:
        """Call `function` in `context`, and adopt the context variables that it sets.

        A thread cannot be stopped, so an interruption waits for it. Only the loop's own shutdown abandons it.
        """
        inner = copy_context() if context is None else context
        before = dict(inner)
        shielded = cancellation is None or cancellation.shielded
        if cancellation:
            cancellation.shielded = True
        try:
            result = await to_thread.run_sync(inner.run, function, abandon_on_cancel=True, limiter=self._limiter)
        finally:
            if cancellation:
                cancellation.shielded = shielded
        for variable, value in inner.items():
            if variable not in before or before[variable] is not value:
                variable.set(value)
        return result
