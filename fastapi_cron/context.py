"""What a job knows about its own run."""

import asyncio
import json
from abc import ABC, abstractmethod
from contextvars import ContextVar
from datetime import datetime, tzinfo
from functools import partial
from typing import Any

from fastapi_cron.clock import to_instant, to_milliseconds
from fastapi_cron.errors import NotRunningError
from fastapi_cron.schedules import Duration, ScheduleError, parse_instant
from fastapi_cron.text import clip, printable

MAX_DATA = 64 * 1024
TEARDOWN_GRACE = 5.0

INJECTED: Any = object()
"""A default for an injected parameter, so that type checkers do not ask callers for it."""


class JobContext(ABC):
    """The running attempt. Every member is a plain call that works in async code, threads and children."""

    @property
    @abstractmethod
    def job(self) -> str:
        """The job's name."""

    @property
    @abstractmethod
    def run_id(self) -> str:
        """The run's id, the same for every attempt."""

    @property
    @abstractmethod
    def attempt(self) -> int:
        """This attempt's number, from 1."""

    @property
    @abstractmethod
    def last_attempt(self) -> bool:
        """Whether an exception now fails the run for good."""

    @property
    @abstractmethod
    def scheduled_at(self) -> datetime:
        """The nominal fire, in the schedule's zone. For an enqueued run, when it was first due."""

    @property
    @abstractmethod
    def cancelled(self) -> bool:
        """Whether the attempt has been told to stop: by `cancel`, its time limit, a lost claim or shutdown."""

    data: dict[str, Any]
    """A small JSON dict for the next attempt, saved by `checkpoint`, by `progress` and when an attempt ends."""

    @abstractmethod
    def now(self) -> datetime:
        """The present on the store's clock, in the schedule's zone."""

    @abstractmethod
    def raise_if_cancelled(self) -> None:
        """Raise `TimeoutError` past the time limit, or `RunCancelledError` if otherwise told to stop."""

    @abstractmethod
    def progress(self, percent: float, message: str | None = None) -> None:
        """Report progress from 0 to 100. Call it as often as you like: writes are merged."""

    @abstractmethod
    def checkpoint(self) -> None:
        """Start saving `data` now."""

    @abstractmethod
    def reschedule(self, when: datetime | Duration) -> None:
        """Pick the schedule's next fire, as an instant or a delay. It takes effect when the attempt ends."""


class Execution(JobContext):
    """The part of a context that is the same wherever the job executes. Subclasses say where reports go."""

    interruption: Exception | None = None
    """Why the attempt has been told to stop."""
    task: "asyncio.Task[Any] | None" = None
    shielded = True
    """True while cancelling the task would do harm: before it starts, on a thread, and once it has finished."""
    returned = False
    """True once the job's own code has ended, so that an interruption comes too late to stop it."""
    saved = ""
    """`data` as JSON, as it was when last saved."""
    next_fire: int | None = None
    """The instant given to `reschedule`."""
    _data: dict[str, Any] | None = None
    _finished = False

    @property
    @abstractmethod
    def scheduled(self) -> bool:
        """Whether the job has a schedule for `reschedule` to move."""

    @abstractmethod
    def report(self, progress: tuple[float, str | None] | None) -> None:
        """Pass on `saved`, with a percentage and a message unless this is a checkpoint. Called from any thread."""

    def interrupt(self, cause: Exception) -> None:
        """Tell the attempt to stop. Call it on the task's loop."""
        if self.returned:
            self._bound_teardown(cause)
        elif self.interruption is None:
            self.interruption = cause
            if self.task and not self.shielded:
                self.task.cancel()

    def tear_down(self) -> None:
        """Note that the job's own code has ended, and that its dependencies are about to close."""
        self.returned = True
        if self.interruption:
            self._bound_teardown(self.interruption)

    def finish(self) -> None:
        """Note that nothing is left to interrupt."""
        self.shielded = self.returned = self._finished = True

    def _bound_teardown(self, cause: Exception, *, overdue: bool = False) -> None:
        """A commit or a rollback gets a few seconds more, but cannot hang the run for ever."""
        if self._finished or not self.task:
            return
        if overdue and not self.shielded:
            self.interruption = self.interruption or cause
            self.task.cancel()
        asyncio.get_running_loop().call_later(TEARDOWN_GRACE, partial(self._bound_teardown, cause, overdue=True))

    def save_data(self) -> None:
        """Bring `saved` up to date, or raise `ValueError`."""
        if self._data is None:
            return
        try:
            text = json.dumps(self.data, separators=(",", ":"))
            if text != self.saved and json.loads(text) != self.data:
                raise ValueError("it would come back changed")
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"ctx.data cannot be saved: {error}. Keep to text keys, and to text, numbers, lists and dicts."
            ) from None
        if len(text) > MAX_DATA:
            raise ValueError(f"ctx.data is {len(text):,} bytes, over the limit of 64 KiB. Keep a reference instead.")
        self.saved = text

    @property
    def data(self) -> dict[str, Any]:
        """See `JobContext.data`. It is read from `saved` when first asked for."""
        if self._data is None:
            self._data = json.loads(self.saved) if self.saved else {}
        return self._data

    @data.setter
    def data(self, value: dict[str, Any]) -> None:
        self._data = dict(value)

    @property
    def cancelled(self) -> bool:
        return self.interruption is not None

    def raise_if_cancelled(self) -> None:
        if self.interruption is not None:
            raise self.interruption

    def progress(self, percent: float, message: str | None = None) -> None:
        # Rounding forgives the last bit of a sum that should be 100.
        if not 0 <= (rounded := round(float(percent), 6)) <= 100:
            raise ValueError(f"Progress is a percentage from 0 to 100, not {percent!r}.")
        self.save_data()
        self.report((rounded, None if message is None else clip(str(message), 1000)))

    def checkpoint(self) -> None:
        self.save_data()
        self.report(None)

    def reschedule(self, when: datetime | Duration) -> None:
        if not self.scheduled:
            raise ValueError(f"{printable(self.job)} has no schedule to move. Raise Retry(after=...) to run again.")
        now = self.now()
        self.next_fire = resolve_when(when, now, now.tzinfo or "UTC")


def resolve_when(when: datetime | Duration, now: datetime, zone: str | tzinfo) -> int:
    """The instant meant by a datetime, a delay from `now`, or text for either."""
    if not isinstance(when, datetime):
        try:
            return to_instant(now) + to_milliseconds(when)
        except ScheduleError:
            if not isinstance(when, str):
                raise
    return to_instant(parse_instant(when, now=now, timezone=zone))


current: ContextVar[Execution] = ContextVar("fastapi_cron.current")


def current_job() -> JobContext:
    """The context of the job that this code is running under."""
    try:
        return current.get()
    except LookupError:
        raise NotRunningError("current_job() was called outside a job.") from None
