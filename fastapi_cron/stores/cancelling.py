"""Cancelling calls into drivers that do not give up promptly."""

import asyncio
from collections.abc import Coroutine
from contextvars import Context
from typing import Any, TypeVar

T = TypeVar("T")


async def end(task: "asyncio.Task[Any]") -> None:
    """Cancel a task until it has ended, since a driver may swallow a cancellation or wait again while cleaning up."""
    while task.cancel():
        await asyncio.wait([task], timeout=0.1)


async def cancellable(call: Coroutine[Any, Any, T], context: Context | None = None) -> T:
    """Run a driver's call in a task of its own, so that it ends promptly when the caller is cancelled."""
    task = asyncio.create_task(call, context=context)
    try:
        await asyncio.wait([task])  # From Python 3.14, `shield` would log what the abandoned call raises.
        return task.result()
    finally:
        await end(task)
        if not task.cancelled():
            task.exception()  # Otherwise asyncio logs it as never retrieved.
