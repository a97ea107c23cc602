"""Stopping a task that runs a user's code, and recording why it was stopped."""

import asyncio
from typing import Any

GRACE = 5.0
"""Seconds that cleanup code gets before the task is cancelled again."""


class SoftStop(Exception):
    """A reason to stop that does not spoil work which finishes without noticing it."""


class Cancellation:
    """Tells one task to stop, and keeps cancelling it until it does."""

    cause: BaseException | None = None
    """Why the task has been told to stop."""
    task: "asyncio.Task[Any] | None" = None
    shielded = True
    """True while cancelling the task would do harm: before the job starts, while it is on a thread, and after it."""
    returned = False
    """True once the job's own code has ended. From then on, an interruption only limits the time for cleanup."""
    _noticed = False
    """Whether the job's own code may have learnt of the interruption."""
    _timer: asyncio.TimerHandle | None = None
    _late_cause: BaseException | None = None
    """The cause to record if the task has to be cancelled during its cleanup."""
    finished = False
    """True once the cleanup has ended too."""

    def interrupt(self, cause: BaseException) -> None:
        """Tell the task to stop. Call this on the task's loop. The first cause is the one that counts."""
        if self.cause is None and not self.returned:
            self.cause = cause
            self._cancel_task()
        if self._late_cause is None:
            self._late_cause = cause
            self._cancel_again_later()

    def is_interrupted(self) -> bool:
        """Whether the task has been told to stop. This is for the job's own code to ask."""
        if self.cause is None:
            return False
        self._noticed = True
        return True

    def raise_if_interrupted(self) -> None:
        """Raise the cause, if the task has been told to stop."""
        if self.cause is not None:
            self._noticed = True
            raise self.cause

    def accept_return(self) -> None:
        """Call this when the job has returned. It raises the cause, unless that is a `SoftStop` that went unnoticed."""
        if self.cause is not None and (self._noticed or not isinstance(self.cause, SoftStop)):
            raise self.cause
        self.cause = None

    def begin_cleanup(self) -> None:
        """Record that the job's own code has ended, and that its dependencies are about to close."""
        self.returned = True
        if self._timer:
            self._cancel_again_later()

    def finish(self) -> None:
        """Record that nothing is left to interrupt."""
        self.shielded = self.returned = self.finished = True
        if self._timer:
            self._timer.cancel()

    def _cancel_task(self) -> None:
        if self.task and not self.shielded:
            self._noticed = True
            self.task.cancel()

    def _cancel_again_later(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self.task and not self.finished:
            self._timer = self.task.get_loop().call_later(GRACE, self._cancel_again)

    def _cancel_again(self) -> None:
        """The job has swallowed its cancellation, or hangs in its cleanup."""
        if not self.shielded:
            self.cause = self.cause or self._late_cause
            self._cancel_task()
        self._cancel_again_later()
