"""Helpers for asyncio tasks that nothing awaits."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine
from typing import Any

from fastapi_cron._util.clock import Clock


async def finish_within(tasks: Collection["asyncio.Task[None]"], seconds: float | None) -> None:
    """Give tasks some seconds to end, then cancel them."""
    try:
        if tasks := list(tasks):
            await asyncio.wait(tasks, timeout=seconds)
    finally:
        for task in tasks:
            task.cancel()


async def await_all(*calls: Awaitable[Any]) -> list[Any]:
    """Await calls together, and return their results. All of them end before any error is raised."""
    if len(calls) <= 1:
        return [await call for call in calls]
    results = await asyncio.gather(*calls, return_exceptions=True)
    for error in (each for each in results if isinstance(each, BaseException)):
        raise error
    return results


def is_running_here(loop: asyncio.AbstractEventLoop) -> bool:
    """Whether the caller is on this loop, and so must not block while waiting for it."""
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


class TaskSet:
    """Keeps a reference to each task until it ends, because the event loop does not."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, task: "asyncio.Task[None]") -> None:
        """Keep a task until it ends."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self, seconds: float | None) -> None:
        """Give the tasks some seconds to end, then cancel them."""
        await finish_within(self._tasks, seconds)


class SingleTask:
    """Runs a coroutine function on demand, in at most one task at a time."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, None]], clock: Clock) -> None:
        self._work = work
        self._clock = clock
        self._task: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Start the task, unless it is running."""
        if self._task is None or self._task.done():
            self._task = self._clock.spawn(self._work())

    async def close(self, seconds: float | None) -> None:
        """Give the task some seconds to end, then cancel it."""
        await finish_within([self._task] if self._task and not self._task.done() else [], seconds)
