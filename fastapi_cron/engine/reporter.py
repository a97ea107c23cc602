"""Telling the log and the listeners what happened, so that no failure is silent."""

import logging
from typing import Any

from fastapi_cron.clock import to_datetime
from fastapi_cron.engine.attempt import Attempt
from fastapi_cron.engine.fires import Note
from fastapi_cron.engine.outcomes import Ending
from fastapi_cron.engine.run import RunData
from fastapi_cron.events import Emitter, Event, EventInfo
from fastapi_cron.jobs.rule import Rule
from fastapi_cron.log import logger
from fastapi_cron.text import printable

_WORDS = {
    Event.EXECUTION_FAILED: (logging.ERROR, "failed"),
    Event.EXECUTION_RETRYING: (logging.WARNING, "will run again"),
    Event.EXECUTION_CANCELLED: (logging.WARNING, "was stopped"),
    Event.EXECUTION_RESCUED: (logging.WARNING, "will run again"),
}


class Reporter:
    """Words each happening once, for both audiences."""

    def __init__(self, events: Emitter) -> None:
        self._events = events

    def run(self, event: Event, run: RunData, attempt: int | None, **details: Any) -> None:
        """Emit an event about a run."""
        if event in self._events.heard:
            about = run.job, run.id, run.scheduled_at, attempt
            self._events.emit(EventInfo(event, *about, target=run.target, queue=run.queue, **details))

    def started(self, attempt: Attempt) -> None:
        """Emit the start of an attempt, from inside its task."""
        run = attempt.run
        lateness = None if run.log else max(run.since - run.ready, 0) / 1000
        self.run(Event.EXECUTION_STARTED, run, attempt.attempt, lateness=lateness)

    def progress(self, attempt: Attempt, percent: float, message: str | None) -> None:
        """Emit a progress report."""
        self.run(Event.EXECUTION_PROGRESS, attempt.run, attempt.attempt, progress=percent, message=message)

    def ending(self, run: RunData, ending: Ending, attempt: int | None = None, result: Any = None) -> None:
        """Emit how an attempt, or a run that was waiting, ended."""
        last = run.log[-1] if run.log else None
        duration = (
            (last.ended - last.started) / 1000 if last and last.ended == run.since and last.outcome != "lost" else None
        )
        self.run(ending.event, run, attempt, result=result, error=ending.error, reason=ending.reason, duration=duration)

    def log(self, run: RunData, ending: Ending) -> None:
        """Log any ending but success."""
        level, words = _WORDS[ending.event]
        if ending.event is Event.EXECUTION_RETRYING and run.log and run.log[-1].outcome == "deferred":
            level = logging.INFO
        trace = ending.error if ending.error and ending.error.__traceback__ else None
        details = printable(run.job), run.id, words, printable(str(ending.reason)).removesuffix(".")
        logger.log(level, "%s: run %s %s: %s.", *details, exc_info=trace, extra={"job": run.job, "run_id": run.id})

    def note(self, name: str, rule: Rule, note: Note) -> None:
        """Log and emit why a fire made no run, or made a late one."""
        fire = to_datetime(note.fire, rule.zone)
        level = logging.WARNING if note.event in (Event.EXECUTION_MISSED, Event.EXECUTION_OVERLAP) else logging.INFO
        details = printable(name), fire.isoformat(), printable(note.reason)
        logger.log(
            logging.ERROR if note.error else level, "%s at %s: %s.", *details, exc_info=note.error, extra={"job": name}
        )
        if note.event in self._events.heard:
            self._events.emit(
                EventInfo(
                    note.event,
                    name,
                    scheduled_at=fire,
                    error=note.error,
                    reason=note.reason,
                    count=note.fires,
                    target=rule.target or name,
                )
            )
