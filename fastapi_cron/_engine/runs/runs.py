"""What callers do with runs, whichever keeper has them."""

import asyncio
import math
import re
from collections.abc import Awaitable, Callable
from contextlib import suppress

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.keeper import Keeper, not_found
from fastapi_cron._engine.runs.memory_keeper import MemoryKeeper
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.stored_keeper import StoredKeeper
from fastapi_cron._jobs.execution import current_execution, waiting_for
from fastapi_cron._util.text import printable
from fastapi_cron.errors import NotRunningError, RunStateError, StoreError
from fastapi_cron.stores.base import FINISHED

RUN_ID = re.compile(r"[0-9a-f]{32}")
FIRST_LOOK = 0.5
"""Seconds that the store gets to say that a run has finished, however short the caller's timeout."""

Finished = tuple[RunData, Ending | None]
"""A finished run, and its ending if that was made on this node."""
Follow = Callable[[str, "asyncio.Future[Finished]", float | None], Awaitable[Finished]]
"""Given a run's id, the future for its ending on this node and a timeout, lets time pass until it has finished."""


class Runs:
    """Finds the keeper of a run, and lets callers wait for it."""

    def __init__(self, env: Environment, stored: StoredKeeper, memory: MemoryKeeper) -> None:
        self.follow: Follow = self._poll
        """Virtual time replaces this, because there time passes only when someone moves it."""
        self._env = env
        self._stored = stored
        self._memory = memory
        self._waiters: dict[str, list[asyncio.Future[Finished]]] = {}
        self._closed = False
        for keeper in (stored, memory):
            keeper.on_ended.add(self._wake_waiters)

    def keeper_of(self, run_id: str) -> Keeper:
        """The keeper that has this run, if any has."""
        return self._memory if self._memory.has(run_id) else self._stored

    async def get(self, run_id: str) -> RunData:
        """A snapshot of a run. The id may be as someone typed it."""
        run_id = str(run_id).strip().lower()
        if not RUN_ID.fullmatch(run_id):
            raise not_found(run_id)
        return (await self.keeper_of(run_id).get(run_id)).snapshot()

    def is_awaited(self, run_id: str) -> bool:
        """Whether a caller on this node is waiting for the run."""
        return run_id in self._waiters

    async def execute(self, run: RunData, keeper: Keeper) -> Finished:
        """Submit a run that needs no queue slot, and wait for it to finish."""
        run.bypass = run.bypass or "execute"
        if (caller := current_execution()) and (keys := caller.describe().keys):
            run.caller_keys = keys
        return await self.wait(run, None, lambda: keeper.submit(run))

    async def wait(
        self, run: RunData, seconds: float | None, submit: Callable[[], Awaitable[None]] | None = None
    ) -> Finished:
        """Wait for a run to finish, on any node. `submit` is called once its ending cannot be missed."""
        if (reason := _why_deadlock(run)) and (submit or (await self.get(run.id)).state not in FINISHED):
            raise RunStateError(f"{printable(run.name)}: {reason}")
        future: asyncio.Future[Finished] = self._env.loop.create_future()
        self._waiters.setdefault(run.id, []).append(future)
        try:
            with waiting_for(run.id):
                if submit:
                    await submit()
                return await self.follow(run.id, future, seconds)
        finally:
            future.cancel()
            if others := [each for each in self._waiters.pop(run.id, ()) if each is not future]:
                self._waiters[run.id] = others

    async def check(self, run_id: str, future: "asyncio.Future[Finished]") -> RunData | None:
        """The run, if it has finished and its ending will not come through `future`."""
        run = await self.get(run_id)
        # If this node holds the run, its ending is about to be announced, with more than the store knows.
        return run if run.state in FINISHED and not self._stored.is_held(run_id) and not future.done() else None

    def close(self) -> None:
        """Stop all waits for unfinished runs, now and from now on, because the node executes no more."""
        self._closed = True
        for futures in self._waiters.values():
            for future in futures:
                _stop_waiting(future)

    async def _poll(self, run_id: str, future: "asyncio.Future[Finished]", seconds: float | None) -> Finished:
        loop = self._env.loop
        deadline = loop.time() + (math.inf if seconds is None else seconds)
        keeper = self.keeper_of(run_id)
        if (
            seconds is None
            and not (keeper.shared or future.done())
            and (await keeper.get(run_id)).state not in FINISHED
        ):
            return await future  # The run can end only on this node, so there is nothing to poll.
        pause = 0.005
        while not future.done():
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(None if seconds is None else max(deadline - loop.time(), FIRST_LOOK)):
                    if run := await self.check(run_id, future):
                        return run, None
            if self._closed:
                _stop_waiting(future)
            if loop.time() >= deadline and not future.done():
                raise TimeoutError(f"Run {run_id} has not finished after {seconds:g} s. It goes on.")
            pause = min(pause * 1.5, 0.25)
            await asyncio.wait([future], timeout=min(pause, deadline - loop.time()))
        return future.result()

    def _wake_waiters(self, run: RunData, ending: Ending) -> None:
        if self._waiters and run.state in FINISHED and not ending.lost:
            for future in self._waiters.get(run.known_id, ()):
                if not future.done():
                    future.set_result((run, ending))


def _stop_waiting(future: "asyncio.Future[Finished]") -> None:
    if not future.done():
        future.set_exception(NotRunningError("The scheduler stopped before the run finished."))


def _why_deadlock(run: RunData) -> str | None:
    """If the caller is a job, and the run cannot finish before that job has, say why."""
    if not (caller := current_execution()):
        return None
    details = caller.describe()
    if run.id == details.run_id:
        return "a run cannot wait for its own result."
    if run.unique in details.keys:
        return (
            "this run cannot start until the run that is waiting for it has ended, because the two must not overlap. "
            'Call trigger() without waiting for the result, or set overlap="allow".'
        )
    return None
