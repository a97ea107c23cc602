"""Asking a user's `RunCoordinator` whether this node runs a fire."""

import asyncio
from collections import Counter
from datetime import timedelta

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.memory_keeper import MemoryKeeper
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling.fires import Note
from fastapi_cron._engine.scheduling.notes import Notes
from fastapi_cron._engine.scheduling.state import ScheduleState
from fastapi_cron._util.clock import to_datetime
from fastapi_cron._util.tasks import TaskSet
from fastapi_cron._util.text import describe_error
from fastapi_cron.events import Event
from fastapi_cron.schedules import describe_duration
from fastapi_cron.stores.base import FINISHED


class Coordination:
    """Starts the local runs that a coordinator agrees to, and tells it when they have finished."""

    def __init__(self, env: Environment, memory: MemoryKeeper, notes: Notes) -> None:
        self._env = env
        self._memory = memory
        self._notes = notes
        self._asking: Counter[ScheduleState] = Counter()
        self._granted: dict[RunData, tuple[ScheduleState, str]] = {}
        self._calls = TaskSet()
        memory.on_ended.add(self._ended)

    def is_asking(self, schedule: ScheduleState) -> bool:
        """Whether a fire of this schedule is waiting for its coordinator's answer."""
        return self._asking[schedule] > 0

    def ask(self, schedule: ScheduleState, run: RunData, fire: int) -> None:
        """Start the run of a fire, if the schedule's coordinator agrees."""
        self._asking[schedule] += 1
        self._calls.add(self._env.clock.spawn(self._ask(schedule, run, fire)))

    async def close(self, seconds: float) -> None:
        """Give the calls that are in progress some seconds to end."""
        await self._calls.close(seconds)

    async def _ask(self, schedule: ScheduleState, run: RunData, fire: int) -> None:
        settings = self._env.settings
        key = f"{settings.namespace}:{schedule.name}:{to_datetime(fire).isoformat()}"
        lease = run.lease or settings.lease
        note = Note(Event.EXECUTION_SKIPPED, fire, "skipped, as the coordinator gave it to another node")
        try:
            async with asyncio.timeout(lease / 1000) as limit:
                granted = await schedule.coordinator.should_run(key, timedelta(milliseconds=lease))
        except Exception as error:
            granted = False
            late = f"did not answer within the lease of {describe_duration(lease)}"
            problem = late if limit.expired() else f"raised {describe_error(error)}"
            note = note._replace(reason=f"skipped, as the coordinator {problem}", error=error)
        self._asking[schedule] -= 1
        if granted:
            self._granted[run] = schedule, key
            self._memory.add(run)
        else:
            self._notes.report(schedule, note)

    def _ended(self, run: RunData, _: Ending) -> None:
        if run in self._granted and run.state in FINISHED:
            self._calls.add(self._env.clock.spawn(self._complete(*self._granted.pop(run))))

    async def _complete(self, schedule: ScheduleState, key: str) -> None:
        try:
            await schedule.coordinator.on_complete(key)
        except Exception as error:
            self._env.report_error(error, f"The coordinator of {schedule.name!r} raised in on_complete.")
