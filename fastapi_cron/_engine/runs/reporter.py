"""Telling the log and the listeners what happened, so that no failure is silent."""

import logging
from contextlib import suppress
from contextvars import Context
from typing import Any

from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.outcomes import CANCELLED, LOST, Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling.fires import Note
from fastapi_cron._jobs.propagation import Propagation
from fastapi_cron._jobs.rule import Rule
from fastapi_cron._util.clock import to_datetime
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import printable
from fastapi_cron.events import Emitter, Event, EventInfo

_WORDS = {
    Event.EXECUTION_FAILED: (logging.ERROR, "failed"),
    Event.EXECUTION_RETRYING: (logging.WARNING, "will run again"),
    Event.EXECUTION_CANCELLED: (logging.WARNING, "was cancelled"),
    Event.EXECUTION_RESCUED: (logging.WARNING, "will run again"),
}


class Reporter:
    """Words each happening once, for both audiences."""

    def __init__(self, events: Emitter, propagation: Propagation) -> None:
        self._events, self._propagation = events, propagation

    def run(self, event: Event, run: RunData, attempt: int | None, **details: Any) -> None:
        """Emit an event about a run."""
        if event in self._events.heard:
            about = run.job, run.id, run.scheduled_at, attempt
            self._events.emit(EventInfo(event, *about, target=run.target, queue=run.queue, **details))

    def started(self, attempt: Attempt) -> None:
        """Emit the start of an attempt, from inside its task."""
        run = attempt.run
        lateness = None if run.log else max(run.since - run.ready, 0) / 1000
        self.run(Event.EXECUTION_STARTED, run, attempt.attempt, state="running", lateness=lateness)

    def progress(self, attempt: Attempt, percent: float, message: str | None) -> None:
        """Emit a progress report."""
        self.run(
            Event.EXECUTION_PROGRESS, attempt.run, attempt.attempt, state="running", progress=percent, message=message
        )

    def ending(self, run: RunData, ending: Ending, attempt: Attempt | None) -> None:
        """Emit how an attempt ended, or a run that had none here. Listeners see the run's propagated variables."""
        if ending.event not in self._events.heard:
            return
        last, context = run.log[-1] if run.log else None, Context()
        if run.context and not run.damaged:
            with suppress(ValueError):
                context.run(self._propagation.restore, run.context)
        timed = last and last.ended == run.since and last.outcome != "lost"
        context.run(
            self.run,
            ending.event,
            run,
            attempt.attempt if attempt else last.number if last else None,
            state=None if ending is LOST else run.state,
            result=attempt.result if attempt and ending is not LOST else None,
            error=ending.error,
            reason=ending.reason,
            duration=(last.ended - last.started) / 1000 if last and timed else None,
        )

    def log(self, run: RunData, ending: Ending) -> None:
        """Log any ending but success."""
        level, words = (logging.WARNING, "lost its claim") if ending is LOST else _WORDS[ending.event]
        if ending.event is Event.EXECUTION_RETRYING and run.log and run.log[-1].outcome == "deferred":
            level = logging.INFO
        if ending is not CANCELLED:
            words += f": {printable(str(ending.reason)).removesuffix('.')}"
        trace = ending.error if ending.error and ending.error.__traceback__ else None
        extra = {"job": run.job, "run_id": run.id}
        logger.log(level, "%s: run %s %s.", printable(run.job), run.id, words, exc_info=trace, extra=extra)

    def result_not_kept(self, run: RunData) -> None:
        """Log why a run that succeeded has no result in the store."""
        details = printable(run.job), run.id, printable(str(run.result_error))
        extra = {"job": run.job, "run_id": run.id}
        logger.warning("%s: run %s succeeded, but its result is not kept: %s", *details, extra=extra)

    def note(self, name: str, rule: Rule, note: Note) -> None:
        """Log and emit why a fire made no run, or made a late one."""
        fire = to_datetime(note.fire, rule.zone)
        level = logging.WARNING if note.fires or note.event is Event.EXECUTION_OVERLAP else logging.INFO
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
