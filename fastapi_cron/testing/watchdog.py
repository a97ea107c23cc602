"""Stopping jobs that take too much real time, which virtual time would wait out for ever."""

import time

from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.runner import Runner
from fastapi_cron.schedules import describe_duration
from fastapi_cron.testing.clock import VirtualClock

GRACE = 1000
"""Milliseconds for a thread to act on being told to stop."""
LONGEST_GAP = 100
"""The most milliseconds counted between two checks. A longer gap means a stalled machine or a debugger."""


class Watchdog:
    """Call `check` often while time is being advanced. `patience` is in real milliseconds."""

    def __init__(self, runner: Runner, clock: VirtualClock, patience: int) -> None:
        self._runner = runner
        self._clock = clock
        self._patience = patience
        self._began: dict[Attempt, float] = {}
        self._instant = clock.now()
        self._reached = 0.0
        self._watched = 0.0
        self._last_check = time.monotonic()

    def check(self) -> None:
        """Hold each attempt to its time limit in real time. Raises `TimeoutError` if one instant's work never ends."""
        before, self._last_check = self._last_check, time.monotonic()
        now = self._watched = self._watched + min((self._last_check - before) * 1000, LONGEST_GAP)
        awake = (attempt for attempt in self._runner.attempts if attempt.task not in self._clock.asleep)
        self._began = {attempt: self._began.get(attempt, now) for attempt in awake}
        for attempt, began in self._began.items():
            self._limit(attempt, now - began)
        if self._instant != self._clock.now():
            self._instant, self._reached = self._clock.now(), now
        elif now - self._reached > 2 * (self._patience + GRACE):
            raise TimeoutError(
                "The work that is due at one instant does not end. Look for a job that enqueues or retries itself "
                "with no delay, or give FakeTime more patience."
            )

    def _limit(self, attempt: Attempt, spent: float) -> None:
        own = attempt.job.policy.time_limit
        limit = min(own or self._patience, self._patience)
        if spent > limit:
            what = "its time limit" if limit == own else "FakeTime's patience"
            attempt.interrupt(TimeoutError(f"The job ran past {what} of {describe_duration(limit)}, in real time."))
        if spent > limit + GRACE and attempt.task and not attempt.returned:
            attempt.task.cancel()  # This abandons a thread, which cannot be stopped.
