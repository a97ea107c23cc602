"""Combining small calls to the store, and splitting large ones."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import Generic, TypeVar

from fastapi_cron._util.clock import Clock
from fastapi_cron._util.tasks import SingleTask
from fastapi_cron.stores.base import MAX_BATCH, MAX_BATCH_TEXT

T = TypeVar("T")
R = TypeVar("R")


def batches(
    items: Sequence[T], size_of: Callable[[T], int] | None = None, most: int = MAX_BATCH
) -> Iterator[Sequence[T]]:
    """Split items into batches that a store accepts. `size_of` gives an item's length in characters."""
    for start in range(0, len(items), most):
        batch = items[start : start + most]
        if size_of and len(batch) > 1 and sum(map(size_of, batch)) > MAX_BATCH_TEXT:
            yield from batches(batch[: len(batch) // 2], size_of)
            yield from batches(batch[len(batch) // 2 :], size_of)
        else:
            yield batch


class Batcher(Generic[T, R]):
    """Gathers the items that are submitted while one batch is in flight, and sends them as the next batch."""

    def __init__(self, send: Callable[[Sequence[T]], Awaitable[list[R]]], clock: Clock) -> None:
        self._send = send
        self._waiting: deque[tuple[T, asyncio.Future[R]]] = deque()
        self._sender = SingleTask(self._send_all, clock)

    def submit(self, item: T) -> "asyncio.Future[R]":
        """The answer for `item`."""
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        self._sender.start()
        return future

    async def close(self) -> None:
        """Wait until everything that was submitted has been answered."""
        await self._sender.close(None)

    async def _send_all(self) -> None:
        waiting = self._waiting
        while waiting:
            batch = [waiting.popleft() for _ in range(min(len(waiting), MAX_BATCH))]
            try:
                results = await self._send([item for item, _ in batch])
            except Exception as error:
                # The items behind this batch fail too. Otherwise each batch would wait out its own timeout.
                batch += waiting
                waiting.clear()
                for _, future in batch:
                    if not future.done():
                        future.set_exception(error)
            else:
                for (_, future), result in zip(batch, results, strict=True):
                    if not future.done():
                        future.set_result(result)
