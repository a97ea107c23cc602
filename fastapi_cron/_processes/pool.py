"""Children that start on need, stay warm, and retire when long idle."""

import asyncio
import os
import sys
from abc import ABC, abstractmethod
from collections import deque
from contextvars import Context
from functools import partial
from typing import Generic, TypeVar

from fastapi_cron._processes.forking import ForkServer
from fastapi_cron._processes.handle import HURRY, RETIRE, Child
from fastapi_cron._processes.spawning import Spawner
from fastapi_cron._util.log import logger
from fastapi_cron._util.tasks import finish_within
from fastapi_cron._util.text import describe_error, printable

C = TypeVar("C", bound=Child)

FORKS = hasattr(os, "fork") and sys.platform != "darwin"
"""On macOS, system libraries may crash in a process that was forked."""
IDLE = 300.0
"""Seconds between sweeps. A child that has done nothing from one to the next retires."""
FIRST_PAUSE = 0.25
LONGEST_PAUSE = 30.0


class Pool(ABC, Generic[C]):
    """Lends out at most `size` children, and any `extra` ones, in the order that they were asked for."""

    def __init__(self, size: int, entry: str) -> None:
        """`entry` names the function, as `module:function`, that a child runs on its three sockets."""
        self._size = size
        self._entry = entry
        self._loop = asyncio.get_running_loop()
        self._launcher: ForkServer | Spawner | None = None
        self._children: set[C] = set()
        self._idle: list[C] = []
        self._waiting: deque[asyncio.Future[C]] = deque()
        self._starting: dict[C, asyncio.Task[None]] = {}
        self._start_error: Exception | None = None
        """Why the last child could not start, unless one has started since."""
        self._pause = 0.0
        self._pausing: asyncio.TimerHandle | None = None
        self._closed = False
        self._sweeper: asyncio.Task[None] | None = None

    @abstractmethod
    def create(self) -> C:
        """A handle for a child that is about to be launched."""

    @abstractmethod
    async def prepare(self, child: C) -> None:
        """Make a new child ready for work, or raise."""

    @abstractmethod
    def extra(self) -> int:
        """How many children there may now be beyond `size`. Call `_grow` when this number rises."""

    async def acquire(self) -> C:
        """A child that is ready. Raises the reason if there is none and one cannot be started."""
        while self._idle:
            if (child := self._idle.pop()).usable:
                return child
        turn: asyncio.Future[C] = self._loop.create_future()
        self._waiting.append(turn)
        self._grow()
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and not turn.exception():
                self.release(turn.result())
            elif turn in self._waiting:
                self._waiting.remove(turn)
            raise

    def release(self, child: C) -> None:
        """Take a child back."""
        if not child.usable:
            return
        if self._waiting and (turn := self._next_turn()):
            turn.set_result(child)
        elif len(self._children) > self._size and sum(each.usable for each in self._children) > self._limit():
            child.stop(RETIRE)
        else:
            self._idle.append(child)

    async def close(self) -> None:
        """Stop every child, and wait until they have all been reaped."""
        self._closed = True
        sweepers = [self._sweeper] if self._sweeper else []
        for sweeper in sweepers:
            sweeper.cancel()
        for child in self._children:
            child.stop(RETIRE if child in self._idle else HURRY)
        try:
            while self._children:
                await asyncio.wait([child.gone for child in self._children])
        finally:
            if self._launcher:
                await self._launcher.close()
        await finish_within([*sweepers, *self._starting.values()], None)

    def _next_turn(self) -> "asyncio.Future[C] | None":
        while self._waiting:
            if not (turn := self._waiting.popleft()).done():
                return turn
        return None

    def _limit(self) -> int:
        return self._size + self.extra()

    def _grow(self) -> None:
        # After a failure, one child at a time is tried.
        wanted = 0 if self._closed or self._pausing else min(len(self._waiting), 1 if self._pause else self._size)
        while len(self._starting) < wanted and len(self._children | self._starting.keys()) < self._limit():
            self._sweeper = self._sweeper or self._loop.create_task(self._sweep(), context=Context())
            child = self.create()
            self._starting[child] = self._loop.create_task(self._start(child), context=Context())

    async def _start(self, child: C) -> None:
        try:
            if self._closed:
                return
            if not (self._launcher and self._launcher.alive):
                self._launcher = ForkServer(self._entry) if FORKS else Spawner(self._entry)
            await child.launch(self._launcher)
            self._children.add(child)
            child.gone.add_done_callback(partial(self._forget, child))
            if self._closed:
                child.stop(HURRY)
                await asyncio.wait([child.gone])
                return
            await self.prepare(child)
        except Exception as error:
            if child in self._children:
                child.stop(RETIRE)
            if not self._closed and not await child.was_swept():
                self._back_off(error)
        else:
            self._pause = 0
            self._start_error = None
            self.release(child)
        finally:
            del self._starting[child]
            self._grow()

    def _back_off(self, error: Exception) -> None:
        self._start_error = error
        if not self._pausing:
            self._pause = min(self._pause * 2 or FIRST_PAUSE, LONGEST_PAUSE)
            self._pausing = self._loop.call_later(self._pause, self._resume)
        words = "A background process could not start, and the next waits %g s. %s"
        logger.error(words, self._pause, printable(describe_error(error)), exc_info=error)
        # Only one waiting attempt gets the error, so that a backlog keeps its place while the cause is being mended.
        if not any(child.usable for child in self._children - self._starting.keys()) and (turn := self._next_turn()):
            turn.set_exception(error)

    def _resume(self) -> None:
        self._pausing = None
        self._grow()

    def _forget(self, child: C, _: object) -> None:
        self._children.remove(child)
        if child in self._idle:
            self._idle.remove(child)
        self._grow()

    async def _sweep(self) -> None:
        while True:
            answers = {child: child.answers for child in self._idle}
            await asyncio.sleep(IDLE)
            for child in self._idle:
                if answers.get(child) == child.answers:
                    child.stop(RETIRE)
            if self._launcher and not (self._children or self._starting):
                launcher, self._launcher = self._launcher, None
                await launcher.close()
