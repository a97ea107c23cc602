"""Telling the log and the listeners what happened to runs, so that no failure is silent."""

import logging
from contextlib import suppress
from contextvars import Context
from typing import Any

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._jobs.execution import Progress
from fastapi_cron._util.log import ABOUT_A_RUN, logger
from fastapi_cron._util.text import printable
from fastapi_cron.events import Event, EventInfo

_WORDS = {
    Event.EXECUTION_FAILED: (logging.ERROR, "failed"),
    Event.EXECUTION_RETRYING: (logging.WARNING, "will run again"),
    Event.EXECUTION_CANCELLED: (logging.WARNING, "was cancelled"),
    Event.EXECUTION_RESCUED: (logging.WARNING, "will run again"),
}


def log_ending(run: RunData, ending: Ending) -> None:
    """Log an ending, unless it is a success or a workflow's wait."""
    if ending.event not in _WORDS:
        return
    level, words = (logging.WARNING, "lost its claim") if ending.lost else _WORDS[ending.event]
    if ending.event is Event.EXECUTION_RETRYING and run.log and run.log[-1].outcome == "deferred":
        level = logging.INFO
    if ending.reason:
        words += f": {printable(ending.reason).removesuffix('.')}"
    log_run(level, run, f"{words}.", ending.error if ending.error and ending.error.__traceback__ else None)


def log_run(level: int, run: RunData, words: str, error: BaseException | None = None) -> None:
    """Log something about a run. The record has `job` and `run_id`."""
    extra = {"job": run.name, "run_id": run.id}
    logger.log(level, ABOUT_A_RUN, printable(run.name), run.id, words, exc_info=error, extra=extra)


class Reporter:
    """Emits the events about runs."""

    def __init__(self, env: Environment) -> None:
        self._env = env
        self._heard = env.events.heard

    def started(self, run: RunData, attempt: int) -> None:
        """Emit the start of an attempt. Call this from inside the attempt's task."""
        if self._heard and Event.EXECUTION_STARTED in self._heard:
            lateness = None if run.log else max(run.since - run.first_due, 0) / 1000
            self._emit(Event.EXECUTION_STARTED, run, attempt, state="running", lateness=lateness)

    def progressed(self, run: RunData, attempt: int, progress: Progress) -> None:
        """Emit a progress report. This may be called from any thread."""
        if Event.EXECUTION_PROGRESS in self._heard:
            details = {"state": "running", "progress": progress[0], "message": progress[1]}
            self._env.call_soon(lambda: self._emit(Event.EXECUTION_PROGRESS, run, attempt, **details))

    def ended(self, run: RunData, ending: Ending) -> None:
        """Emit an ending. Listeners see the run's propagated context variables."""
        if ending.event not in self._heard:
            return
        context = Context()
        if run.context and not run.damaged:
            with suppress(ValueError):
                context.run(self._env.propagation.restore, run.context)
        last = run.log[-1] if run.log else None
        just_ended = last and last.ended == run.since and last.outcome != "lost"
        context.run(
            self._emit,
            ending.event,
            run,
            ending.attempt or (last.number if last else None),
            state=None if ending.lost else run.state,
            result=ending.result,
            error=ending.error,
            reason=ending.reason or ("it was cancelled" if ending.event is Event.EXECUTION_CANCELLED else None),
            duration=(last.ended - last.started) / 1000 if last and just_ended else None,
        )

    def _emit(self, event: Event, run: RunData, attempt: int | None, **details: Any) -> None:
        details |= {"target": run.target, "queue": run.queue, "parent_id": run.origin and run.origin.parent}
        self._env.events.emit(EventInfo(event, run.name, run.id, run.scheduled_at, attempt, **details))
