"""The base of the parts that work in the background."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable

from fastapi_cron._engine.environment import Environment
from fastapi_cron._util.clock import NEVER, SECOND, Timer
from fastapi_cron._util.tasks import finish_within
from fastapi_cron.errors import StoreError

RETRY_DELAY = 500
"""Milliseconds until work that met a store error is tried again."""


async def stop_services(services: Iterable["Service"], seconds: float) -> None:
    """Stop services. A step in progress may have claimed runs, so it gets some seconds to end."""
    await finish_within([step for service in services if (step := service.stop())], seconds)


class Service(ABC):
    """Calls `step` whenever it is woken, and after each `interval`. Steps never overlap. A failed step is retried."""

    activity: str
    """What the service does, for the log."""
    interval: int | None = None
    """Milliseconds from the end of one step to the next, if the service is periodic."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._clock = env.clock
        self._active = False
        self._failed = False
        """The last step failed. The next one waits for its pause, however often the service is woken meanwhile."""
        self._wake_at = NEVER
        self._alarm: Timer | None = None
        self._pause: Timer | None = None
        self._task: asyncio.Task[None] | None = None

    @abstractmethod
    async def step(self) -> None:
        """Do the work that is due."""

    def start(self) -> None:
        """Begin. The first step is taken when the service is woken, or after its interval."""
        self._active = True
        self._set_timers(self.interval)

    def wake(self, at: int = 0) -> None:
        """Make sure that a step begins no later than `at`. A step that is in progress does not count."""
        if at < self._wake_at:
            self._wake_at = at
            if self._active and not (self._task or self._failed):
                self._set_alarm()

    def stop(self) -> "asyncio.Task[None] | None":
        """Start no more steps, and return the task of the step in progress."""
        self._active = False
        self._cancel_timers()
        return self._task

    def _set_timers(self, pause: int | None) -> None:
        if pause is not None:
            self._pause = self._clock.call_later(pause, self._begin_step, upkeep=self.interval is not None)
        if self._wake_at < NEVER:
            self._set_alarm()

    def _set_alarm(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        self._alarm = self._clock.call_at(self._wake_at, self._begin_step)

    def _cancel_timers(self) -> None:
        for timer in (self._alarm, self._pause):
            if timer:
                timer.cancel()
        self._alarm = self._pause = None

    def _begin_step(self) -> None:
        self._cancel_timers()
        self._wake_at = NEVER
        self._task = self._clock.spawn(self._run_step())

    async def _run_step(self) -> None:
        self._failed = True
        try:
            await self.step()
            self._failed = False
            pause = self.interval
        except StoreError:
            self._wake_at = NEVER
            pause = RETRY_DELAY
        except Exception as error:
            self._env.report_error(error, f"{self.activity} failed, and will be tried again.")
            self._wake_at = NEVER
            pause = SECOND
        finally:
            self._task = None
        if self._active:
            self._set_timers(pause)
