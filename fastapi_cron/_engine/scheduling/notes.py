"""Reporting the fires that made no run, or made a late one."""

import logging
from collections.abc import Sequence
from contextlib import suppress

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.retention import retire
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.fires import Cursor, Note
from fastapi_cron._engine.scheduling.state import ScheduleState
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.tokens import NEW
from fastapi_cron._util.clock import to_datetime
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import printable
from fastapi_cron.errors import StoreError
from fastapi_cron.events import Event, EventInfo


class Notes:
    """Logs and emits each note. Those of stored schedules are also kept as `skipped` rows, for `job.skips()`."""

    def __init__(self, env: Environment, store: StoreClient) -> None:
        self.on_stored = Hook[RunData]()
        self._env = env
        self._store = store

    def report(self, schedule: ScheduleState, note: Note) -> None:
        """Log and emit a note."""
        name = schedule.name
        fire = to_datetime(note.fire, schedule.rule.zone)
        level = logging.WARNING if note.fires or note.event is Event.EXECUTION_OVERLAP else logging.INFO
        details = printable(name), fire.isoformat(), printable(note.reason)
        logger.log(
            logging.ERROR if note.error else level, "%s at %s: %s.", *details, exc_info=note.error, extra={"job": name}
        )
        if note.event in self._env.events.heard:
            self._env.events.emit(
                EventInfo(
                    note.event,
                    name,
                    scheduled_at=fire,
                    error=note.error,
                    reason=note.reason,
                    count=note.fires,
                    target=schedule.rule.target or name,
                )
            )

    async def report_and_store(self, notes: Sequence[tuple[ScheduleState, Note]]) -> None:
        """Report notes, and store those about a stored schedule's skipped or missed fires."""
        now = self._env.clock.now()
        rows = []
        for schedule, note in notes:
            self.report(schedule, note)
            if schedule.job and not schedule.local and note.event is not Event.EXECUTION_MAX_REACHED:
                skip = schedule.new_run(schedule.job, note.fire, now, exclusive=False, args="{}")
                retire(skip, now, "skipped")
                skip.error = note.reason
                skip.message = note.event
                self.on_stored(skip)
                rows.append(skip.row(NEW))
        with suppress(StoreError):  # The notes are in the log, and are not worth holding up a schedule for.
            await self._store.insert(rows)

    async def report_dropped(self, schedule: ScheduleState, before: Cursor, after: Cursor | None) -> None:
        """Report the waiting fires that were dropped when a schedule's cursor was replaced or removed."""
        if note := fires.dropped(before, after):
            await self.report_and_store([(schedule, note)])
