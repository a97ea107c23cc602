"""Waiting for a run in virtual time."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from fastapi_cron._engine.runs.runs import Finished, Runs
from fastapi_cron._util.clock import HOUR, Clock
from fastapi_cron._util.text import printable
from fastapi_cron.errors import RunStateError
from fastapi_cron.schedules.milliseconds import to_milliseconds

PassTime = Callable[[asyncio.Future[Any], int], Awaitable[None]]
"""Lets so many milliseconds pass, or fewer if the future is done first."""

MOST_ROUNDS = 200
"""A wait with no timeout gives up after this many rounds. Each round ends an hour after the run is next due."""


class VirtualWaiting:
    """Makes `run.result()`, `run.watch()` and `job.execute()` pass virtual time. Real waiting would never end."""

    def __init__(self, runs: Runs, clock: Clock, pass_time: PassTime) -> None:
        self._runs = runs
        self._clock = clock
        self._pass_time = pass_time

    async def __call__(self, run_id: str, future: asyncio.Future[Finished], seconds: float | None) -> Finished:
        await self._runs.check(run_id, future)
        if seconds is None:
            await self._pass_time_until_done(run_id, future)
        elif not future.done():
            await self._pass_time(future, to_milliseconds(seconds))
        if not future.done():
            raise TimeoutError(f"Run {run_id} has not finished after {seconds:g} s of virtual time. It goes on.")
        return future.result()

    async def await_change(self, run_id: str, changed: asyncio.Future[None]) -> None:
        """See `Runs.await_change`."""
        await self._pass_time_until_done(run_id, changed)
        changed.result()

    async def _pass_time_until_done(self, run_id: str, ended: asyncio.Future[Any]) -> None:
        for _ in range(MOST_ROUNDS):
            if ended.done():
                return
            run = await self._runs.get(run_id)
            now = self._clock.now()
            if run.state == "queued" and not run.waits_in and run.due + HOUR <= now:
                break
            if not ended.done():
                await self._pass_time(ended, (max(run.due - now, 0) if run.state == "queued" else 0) + HOUR)
        if ended.done():
            return
        raise RunStateError(
            f"{printable(run.name)}: run {run_id} is being waited for, but does not come to an end in virtual time. "
            "Check that its queue is worked on and not paused, or wait with a timeout."
        )
