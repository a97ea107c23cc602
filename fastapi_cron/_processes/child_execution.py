"""The `JobContext` of a job in a child."""

import asyncio
import threading
import time
from collections.abc import Callable
from datetime import datetime
from typing import NamedTuple

from fastapi_cron._jobs.execution import BaseAttempt
from fastapi_cron._processes.pipe import Message
from fastapi_cron._util.clock import Clock
from fastapi_cron.schedules import Duration
from fastapi_cron.schedules.milliseconds import in_zone

WINDOW, REPORTS = 0.25, 100
"""Past so many reports in so many seconds, only the latest is sent, when the time is up."""
_REPORTING = threading.RLock()


class Order(NamedTuple):
    """An attempt, as the parent describes it."""

    target: str
    job: str
    run_id: str
    attempt: int
    last_attempt: bool
    scheduled: bool
    ready: int
    zone: str | None
    saved: str
    args: str
    context: str
    clock_offset: int


class Surroundings(NamedTuple):
    """What the attempts in one child have in common."""

    send: Callable[[Message], None]
    loop: asyncio.AbstractEventLoop
    clock: Clock
    timezone: str


class ChildAttempt(BaseAttempt):
    """Passes whatever the job reports on to the parent's attempt."""

    _held: Message | None = None
    _window_ends = 0.0
    _reports = 0
    _concluded = False

    def __init__(self, order: Order, surroundings: Surroundings) -> None:
        super().__init__(order.saved)
        self.order, self._around = order, surroundings

    @property
    def job(self) -> str:
        return self.order.job

    @property
    def run_id(self) -> str:
        return self.order.run_id

    @property
    def attempt(self) -> int:
        return self.order.attempt

    @property
    def last_attempt(self) -> bool:
        return self.order.last_attempt

    @property
    def scheduled_at(self) -> datetime:
        return in_zone(self.order.ready, self.order.zone)

    @property
    def scheduled(self) -> bool:
        return self.order.scheduled

    def now(self) -> datetime:
        return in_zone(self._around.clock.now(), self.order.zone or self._around.timezone)

    def reschedule(self, when: datetime | Duration) -> None:
        super().reschedule(when)
        self._tell(("reschedule", self.next_fire))

    def report(self, progress: tuple[float, str | None] | None) -> None:
        message, now = ("report", self.saved, progress), time.monotonic()
        with _REPORTING:
            if now >= self._window_ends:
                self._window_ends, self._reports = now + WINDOW, 0
            self._reports += 1
            if progress is None or self._reports <= REPORTS:
                self._flush()
                self._tell(message)
                return
            if self._held is None:
                loop = self._around.loop
                loop.call_soon_threadsafe(loop.call_later, self._window_ends - now, self._flush)
            self._held = message

    def conclude(self) -> None:
        """Send the last of the progress and the data. A thread that the job has left behind is not heard after this."""
        self.finish()
        if self._held:
            self._flush()
        if self._data is not None:
            self.save_last_data()
            self._tell(("saved", self.saved))
        self._concluded = True

    def _flush(self) -> None:
        with _REPORTING:
            if message := self._held:
                self._held = None
                self._tell(message)

    def _tell(self, message: Message) -> None:
        if not self._concluded:
            self._around.send(message)
