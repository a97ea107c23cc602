"""What every attempt has, wherever it executes: being told to stop, its saved data, and its reports."""

import asyncio
import json
from abc import abstractmethod
from datetime import datetime
from functools import partial
from typing import Any

from fastapi_cron._util.log import logger
from fastapi_cron._util.text import clip, printable
from fastapi_cron.context import JobContext
from fastapi_cron.errors import RunCancelledError
from fastapi_cron.schedules import Duration
from fastapi_cron.schedules.milliseconds import resolve_when

MAX_DATA = 64 * 1024
TEARDOWN_GRACE = 5.0


class Shutdown(RunCancelledError):
    """The node is shutting down."""


class ClaimLost(RunCancelledError):
    """The run's lease ran out, and the fleet has taken the run back."""


class BaseAttempt(JobContext):
    """The part of a context that is the same wherever the job executes. Subclasses say where reports go."""

    def __init__(self, saved: str = "") -> None:
        self.interruption: Exception | None = None
        """Why the attempt has been told to stop."""
        self.task: asyncio.Task[Any] | None = None
        self.shielded = True
        """True while cancelling the task would do harm: before it starts, on a thread, and once it has finished."""
        self.returned = False
        """True once the job's own code has ended, so that an interruption comes too late to stop it."""
        self.saved = saved
        """`data` as JSON, as it was when last saved."""
        self.next_fire: int | None = None
        """The instant given to `reschedule`."""
        self._data: dict[str, Any] | None = None
        self._finished = False
        self._noticed = False
        """Whether the job's own code may have learnt of the interruption."""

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
                self._noticed = True
                self.task.cancel()

    def cancel(self) -> None:
        """Tell the attempt to stop, as `run.cancel()` does."""
        self.interrupt(RunCancelledError("The run was cancelled."))

    def accept_return(self) -> None:
        """Raise the interruption of a job that has returned; but not a shutdown that it never noticed.

        Such a job has done all its work, which would be done twice if the run were handed back.
        """
        if (cause := self.interruption) is not None:
            if self._noticed or not isinstance(cause, Shutdown):
                raise cause
            self.interruption, self.returned = None, True
            self._bound_teardown(cause)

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

    def save_last_data(self) -> None:
        """Like `save_data`, once the job has ended: it is too late to raise, so a problem is logged."""
        try:
            if self._data is not None:
                self.save_data()
        except ValueError as error:
            logger.warning("%s: run %s: %s", printable(self.job), self.run_id, error)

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
        if self.interruption is None:
            return False
        self._noticed = True
        return True

    def raise_if_cancelled(self) -> None:
        if self.interruption is not None:
            self._noticed = True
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
