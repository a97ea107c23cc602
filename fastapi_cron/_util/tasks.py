"""Asyncio tasks that nothing awaits, kept until they end or their owner closes."""

import asyncio
from collections.abc import Collection


async def finish_within(tasks: Collection["asyncio.Task[None]"], patience: float | None) -> None:
    """Give tasks `patience` seconds to end, then cancel them."""
    try:
        if tasks := list(tasks):
            await asyncio.wait(tasks, timeout=patience)
    finally:
        for task in tasks:
            task.cancel()


class TaskSet:
    """Holds on to tasks, as the loop does not."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()

    def add(self, task: "asyncio.Task[None]") -> None:
        """Keep a task until it ends."""
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def close(self, patience: float | None) -> None:
        """See `finish_within`."""
        await finish_within(self._tasks, patience)
