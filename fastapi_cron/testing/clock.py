"""A clock that moves only when told to."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from dataclasses import dataclass
from typing import Any

from fastapi_cron._util.clock import Clock, T, Timer


@dataclass(eq=False)
class _Call:
    instant: int
    delay: int
    upkeep: bool
    callback: Callable[[], object]
    pending: "dict[_Call, None]"

    def cancel(self) -> None:
        self.pending.pop(self, None)


class VirtualClock(Clock):
    """Holds every timer until `advance`, which visits each due instant and lets the work there finish."""

    def __init__(self, now: int) -> None:
        self._now = now
        self._calls: dict[_Call, None] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        self.asleep: set[asyncio.Task[Any] | None] = set()
        """The tasks that are waiting for time to pass."""
        self._changed: asyncio.Event | None = None

    def now(self) -> int:
        return self._now

    async def follow(self, reading: Awaitable[int]) -> None:
        await reading

    def skew(self) -> int:
        return 0

    def call_at(self, instant: int, callback: Callable[[], object]) -> Timer:
        return self.call_later(instant - self._now, callback)

    def call_later(self, milliseconds: int, callback: Callable[[], object], *, upkeep: bool = False) -> Timer:
        call = _Call(self._now + milliseconds, milliseconds, upkeep, callback, self._calls)
        self._calls[call] = None
        self._signal_change()
        return call

    async def sleep(self, milliseconds: int) -> None:
        await self.wait(asyncio.get_running_loop().create_future(), milliseconds, asyncio.current_task())

    async def wait(self, future: "asyncio.Future[Any]", milliseconds: int, task: "asyncio.Task[Any] | None") -> None:
        """Sleep until `future` is done, or for `milliseconds`. Time does not wait for `task` meanwhile."""
        woken = asyncio.Event()

        def wake(_: object = None) -> None:
            self.asleep.discard(task)
            woken.set()

        self.asleep.add(task)
        call = self.call_at(self._now + milliseconds, wake)
        future.add_done_callback(wake)
        try:
            await woken.wait()
        finally:
            call.cancel()
            future.remove_done_callback(wake)
            self.asleep.discard(task)

    def set_idle(self, task: "asyncio.Task[Any] | None", idle: bool) -> None:
        if idle:
            self.asleep.add(task)
            self._signal_change()
        else:
            self.asleep.discard(task)

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        task = super().spawn(work)
        self._tasks.add(task)
        task.add_done_callback(self._forget)
        return task

    def jump(self, milliseconds: int) -> None:
        """Move on without running anything, as when the machine sleeps or the app is down."""
        self._now += milliseconds

    async def advance(self, milliseconds: int, *, stop: Callable[[], object] = bool) -> None:
        """Move on through each instant at which work is due, or until `stop()` is true at one of them.

        Periodic upkeep is done once at each of those instants. The clock stops for upkeep alone only while a run is
        asleep, because that run's lease must be renewed.
        """
        until = self._now + milliseconds
        while True:
            await self._settle()
            if self._now >= until or stop():
                return
            stops = (call.instant for call in self._calls if self.asleep or not call.upkeep)
            self._now = min(until, min(stops, default=until))

    async def _settle(self) -> None:
        """Run until nothing is due and every task has ended or is asleep."""
        self._changed = asyncio.Event()
        quiet = 0
        try:
            # Three quiet turns of the loop let a wake-up from the store, or a cancellation, arrive.
            while quiet < 3:
                self._changed.clear()
                due = [call for call in self._calls if call.instant <= self._now]
                # Had time flowed, the most frequent upkeep would have been done most recently, so it goes first.
                for call in sorted(
                    due, key=lambda call: (not call.upkeep, call.delay if call.upkeep else call.instant)
                ):
                    if call in self._calls:
                        call.cancel()
                        call.callback()
                busy = bool(self._tasks - self.asleep)
                quiet = 0 if due or busy else quiet + 1
                await (self._changed.wait() if busy else asyncio.sleep(0))
        finally:
            self._changed = None

    def _forget(self, task: "asyncio.Task[Any]") -> None:
        self._tasks.discard(task)
        self._signal_change()

    def _signal_change(self) -> None:
        if self._changed:
            self._changed.set()
