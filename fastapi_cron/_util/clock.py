"""The engine's one source of time, timers and tasks. Instants are milliseconds since the Unix epoch."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from datetime import UTC, datetime, timedelta, tzinfo
from typing import Any, Protocol, TypeVar

T = TypeVar("T")

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MILLISECOND = timedelta(milliseconds=1)

NEVER = 253_402_000_000_000
"""An instant after every other. It is late in the year 9999, so a double holds it exactly."""

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR


def to_instant(moment: datetime) -> int:
    """An aware datetime as an instant, rounded up so that nothing runs early."""
    return min(-((EPOCH - moment) // MILLISECOND), NEVER - 1)


def to_datetime(instant: int, zone: tzinfo = UTC) -> datetime:
    """An instant as an aware datetime."""
    return (EPOCH + instant * MILLISECOND).astimezone(zone)


def wall_time() -> int:
    """The present instant, by this host's own clock."""
    return time.time_ns() // 1_000_000


class Timer(Protocol):
    """A pending call."""

    def cancel(self) -> None:
        """Drop the call if it has not been made."""


class Clock:
    """The store's time, as last learnt, carried forward on the monotonic clock."""

    def __init__(self) -> None:
        self.offset = time.time_ns() - time.monotonic_ns()
        """Nanoseconds ahead of the monotonic clock. Processes share that clock, so this is all that a child needs."""

    def now(self) -> int:
        """The present instant."""
        return (time.monotonic_ns() + self.offset) // 1_000_000

    async def follow(self, reading: Awaitable[int]) -> None:
        """Take a reading of the store's clock, and move just far enough to agree with it."""
        asked = time.monotonic_ns()
        store = await reading * 1_000_000
        self.offset = min(max(self.offset, store - time.monotonic_ns()), store + 1_000_000 - asked)

    def skew(self) -> int:
        """Milliseconds by which this host's own clock is ahead."""
        return wall_time() - self.now()

    def call_at(self, instant: int, callback: Callable[[], object]) -> Timer:
        """Call back on the running loop at `instant`, and never before it."""
        return _Alarm(self, instant, callback)

    def call_later(self, milliseconds: int, callback: Callable[[], object], *, upkeep: bool = False) -> Timer:
        """Call back on the running loop after a delay, even if the store's clock jumps meanwhile.

        `upkeep` marks work that recurs for ever. Virtual time does not stop for such calls.
        """
        return asyncio.get_running_loop().call_later(milliseconds / 1000, callback)

    async def sleep(self, milliseconds: int) -> None:
        """Wait on this clock."""
        await asyncio.sleep(milliseconds / 1000)

    def set_idle(self, task: "asyncio.Task[Any] | None", idle: bool) -> None:
        """Say whether a task is only waiting for others. Virtual time does not pass while any task is busy."""

    def spawn(self, work: Coroutine[Any, Any, T]) -> "asyncio.Task[T]":
        """Start a task that inherits no context variables. The caller keeps a reference to it."""
        # Not through the loop's task factory: an eager one would run it before the caller has that reference.
        return asyncio.Task(work, loop=asyncio.get_running_loop(), name="fastapi_cron", context=Context())


class _Alarm:
    def __init__(self, clock: Clock, instant: int, callback: Callable[[], object]) -> None:
        self._clock = clock
        self._instant = instant
        self._callback = callback
        self._arm()

    def _arm(self) -> None:
        loop = asyncio.get_running_loop()
        delay = self._instant - self._clock.now()
        # Loop timers wake early and stop during suspend, so sleep for a second at most and check again.
        self._handle = loop.call_later(min(delay / 1000, 1), self._ring) if delay > 0 else loop.call_soon(self._ring)

    def _ring(self) -> None:
        if self._clock.now() < self._instant:
            self._arm()
        else:
            self._callback()

    def cancel(self) -> None:
        self._handle.cancel()
