"""Something that a node does again and again."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING

from fastapi_cron._util.clock import NEVER, SECOND, Timer
from fastapi_cron._util.tasks import finish_within
from fastapi_cron.errors import StoreError

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

RETRY = 500
"""Milliseconds until a step that met a store error is tried again."""


async def wind_down(duties: Iterable["Duty"], patience: float) -> None:
    """Stop duties. A step under way may have claimed runs, so it is cancelled only after `patience` seconds."""
    await finish_within([step for duty in duties if (step := duty.stop())], patience)


class Duty(ABC):
    """Runs `step` when it is due, one at a time, and outlives its errors."""

    doing: str
    """What it does, for the log."""
    chore = False
    """Whether the instants that `step` returns are mere upkeep; see `Clock.call_at`."""

    def __init__(self, node: "Node") -> None:
        self.node, self.clock = node, node.clock
        self._due = NEVER
        self._on = False
        self._timer: Timer | None = None
        self._task: asyncio.Task[None] | None = None

    @abstractmethod
    async def step(self) -> int:
        """Do what is due, and return the instant at which to be called again."""

    def start(self, at: int = 0) -> None:
        """Begin, with a first step at `at`."""
        self._on, self._due = True, min(at, self._due)
        self._arm(self.chore)

    def wake(self, at: int = 0) -> None:
        """Make sure that a step begins no later than `at`. One that is under way does not count."""
        if at < self._due:
            self._due = at
            self._arm(False)

    def stop(self) -> "asyncio.Task[None] | None":
        """Start no more steps, and return the one under way."""
        self._on = False
        self._arm(False)
        return self._task

    def _arm(self, chore: bool) -> None:
        if self._timer:
            self._timer.cancel()
        waiting = self._on and not self._task and self._due < NEVER
        self._timer = self.clock.call_at(self._due, self._begin, chore=chore) if waiting else None

    def _begin(self) -> None:
        self._timer, self._due = None, NEVER
        self._task = self.clock.spawn(self._run())

    async def _run(self) -> None:
        try:
            due = await self.step()
        except StoreError:
            self._due, due = NEVER, self.clock.now() + RETRY
        except Exception as error:
            self.node.report_error(error, f"{self.doing} failed, and will be tried again.")
            self._due, due = NEVER, self.clock.now() + SECOND
        finally:
            self._task = None
        woken, self._due = self._due <= due, min(self._due, due)
        self._arm(self.chore and not woken)
