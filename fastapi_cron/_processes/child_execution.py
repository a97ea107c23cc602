"""The execution of a job in a child."""

import asyncio
import threading
import time
from collections.abc import Callable
from typing import NamedTuple

from fastapi_cron._jobs.execution import Details, Execution, Progress
from fastapi_cron._processes.pipe import Message
from fastapi_cron._util.clock import Clock

WINDOW = 0.25
REPORTS = 100
"""After so many progress reports within `WINDOW` seconds, only the latest is sent, at the end of that time."""
_REPORTING = threading.RLock()


class Order(NamedTuple):
    """The parent's request to execute an attempt. It travels as plain tuples, which pickle several times faster."""

    target: str
    details: tuple[object, ...]
    saved: str
    args: str
    context: str
    clock_offset: int


class ChildExecution(Execution):
    """Passes whatever the job reports on to the parent's attempt."""

    _held: Message | None = None
    _window_ends = 0.0
    _reports = 0
    _concluded = False

    def __init__(
        self, order: Order, send: Callable[[Message], None], loop: asyncio.AbstractEventLoop, clock: Clock
    ) -> None:
        self.order = order
        self.saved = order.saved
        self._send = send
        self._loop = loop
        self._clock = clock

    def describe(self) -> Details:
        return Details._make(self.order.details)

    def now(self) -> int:
        return self._clock.now()

    def reschedule(self, instant: int) -> None:
        self._tell(("reschedule", instant))

    def set_waiting(self, run_id: str, waiting: bool) -> None:
        self._tell(("waiting", run_id, waiting))

    def report(self, progress: Progress | None) -> None:
        message = "report", self.saved, progress
        now = time.monotonic()
        with _REPORTING:
            if now >= self._window_ends:
                self._window_ends = now + WINDOW
                self._reports = 0
            self._reports += 1
            if progress is None or self._reports <= REPORTS:
                self._flush()
                self._tell(message)
                return
            if self._held is None:
                self._loop.call_soon_threadsafe(self._loop.call_later, self._window_ends - now, self._flush)
            self._held = message

    def conclude(self) -> None:
        """Send the last of the progress and the data. Later reports, from a thread left behind, are dropped."""
        self.finish()
        if self._held:
            self._flush()
        if self.data is not None:
            self.save_last_data()
            self._tell(("saved", self.saved, self.data_problem))
        self._concluded = True

    def _flush(self) -> None:
        with _REPORTING:
            if message := self._held:
                self._held = None
                self._tell(message)

    def _tell(self, message: Message) -> None:
        if not self._concluded:
            self._send(message)
