"""What happens on a node, and who hears it."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from contextvars import Context
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import partial
from typing import Any

from fastapi_cron._util.log import logger
from fastapi_cron._util.tasks import TaskSet
from fastapi_cron._util.text import suggest


class Event(StrEnum):
    """The kinds of event. Each is heard on the node where it happens."""

    JOB_STARTED = "job:started"
    JOB_STOPPED = "job:stopped"
    JOB_DESTROYED = "job:destroyed"
    EXECUTION_STARTED = "execution:started"
    EXECUTION_PROGRESS = "execution:progress"
    EXECUTION_FINISHED = "execution:finished"
    EXECUTION_FAILED = "execution:failed"
    EXECUTION_RETRYING = "execution:retrying"
    EXECUTION_WAITING = "execution:waiting"
    EXECUTION_CANCELLED = "execution:cancelled"
    EXECUTION_MISSED = "execution:missed"
    EXECUTION_OVERLAP = "execution:overlap"
    EXECUTION_SKIPPED = "execution:skipped"
    EXECUTION_MAX_REACHED = "execution:max_reached"
    EXECUTION_RESCUED = "execution:rescued"
    PROCESS_STARTED = "process:started"
    PROCESS_EXITED = "process:exited"
    SCHEDULER_STARTED = "scheduler:started"
    SCHEDULER_STOPPED = "scheduler:stopped"
    SCHEDULER_ERROR = "scheduler:error"

    @classmethod
    def _missing_(cls, value: object) -> "Event":
        name = str(value).strip().lower()
        if name in list(cls):
            return cls(name)
        hint = suggest(name, map(str, cls)) or f" The events are {', '.join(cls)}."
        raise ValueError(f"Unknown event {value!r}.{hint}")


ATTEMPT_ENDINGS = (
    Event.EXECUTION_WAITING,
    Event.EXECUTION_FINISHED,
    Event.EXECUTION_RETRYING,
    Event.EXECUTION_FAILED,
    Event.EXECUTION_CANCELLED,
    Event.EXECUTION_RESCUED,
)
"""Each `EXECUTION_STARTED` is followed by one of these, unless the node stops first."""


@dataclass(frozen=True, slots=True)
class EventInfo:
    """What a listener receives. Fields that do not apply to the event are `None`."""

    type: Event
    job: str | None = None
    run_id: str | None = None
    scheduled_at: datetime | None = None
    attempt: int | None = None
    result: Any = None
    error: BaseException | None = None
    reason: str | None = None
    count: int | None = None
    """How many fires were missed, or dropped while they waited."""
    progress: float | None = None
    message: str | None = None
    target: str | None = None
    """The job whose code runs. It differs from `job` under a schedule that was added or came from settings."""
    queue: str | None = None
    lateness: float | None = None
    """At a run's first start, the seconds since it was due."""
    duration: float | None = None
    """At an attempt's end, the seconds that it took."""
    state: str | None = None
    """The run's state after the event. A node that has lost its claim on the run does not know it."""
    parent_id: str | None = None
    """The id of the workflow's run, if this run is one of its steps."""


Listener = Callable[[EventInfo], object]


class Emitter:
    """The listeners of one node. `emit` is called on the node's loop; the rest, from any thread."""

    def __init__(self) -> None:
        self.heard: dict[Event, dict[str | None, dict[object, tuple[Listener, bool]]]] = {}
        """Listeners by event, then by job. Check it before building an event on a busy path."""
        self._lock = threading.Lock()
        self._pending = TaskSet()

    def on(self, event: str, listener: Listener, job: str | None = None, once: bool = False) -> Callable[[], None]:
        """Add a listener, and return the function that removes it."""
        if not callable(listener):
            raise TypeError(f"A listener is a function of one event, not {type(listener).__name__}.")
        kind, handle = Event(event), object()
        with self._lock:
            self.heard.setdefault(kind, {}).setdefault(job, {})[handle] = listener, once
        return partial(self._remove, kind, job, handle)

    def off(self, event: str, listener: Listener, job: str | None = None) -> None:
        """Remove a listener, however often it was added."""
        for handle, (known, _) in list(self.heard.get(Event(event), {}).get(job, {}).items()):
            if known == listener:
                self._remove(Event(event), job, handle)

    def _remove(self, event: Event, job: str | None, handle: object) -> None:
        with self._lock:
            by_job = self.heard.get(event, {})
            if by_job.get(job, {}).pop(handle, None) and not by_job[job]:
                del by_job[job]
                if not by_job:
                    del self.heard[event]

    def emit(self, event: EventInfo) -> None:
        """Tell the job's listeners, then those that hear every job."""
        by_job = self.heard.get(event.type, {})
        for job in (None,) if event.job is None else (event.job, None):
            for handle, (listener, once) in list(by_job.get(job, {}).items()):
                if once:
                    self._remove(event.type, job, handle)
                try:
                    answer = listener(event)
                except (Exception, SystemExit, asyncio.CancelledError):
                    _log_failure(listener, event)
                    continue
                if inspect.isawaitable(answer):
                    self._pending.add(asyncio.create_task(self._finish(answer, listener, event), context=Context()))

    async def _finish(self, answer: Awaitable[object], listener: Listener, event: EventInfo) -> None:
        try:
            await answer
        except (Exception, SystemExit):
            _log_failure(listener, event)

    async def close(self, patience: float) -> None:
        """Give async listeners `patience` seconds to end, then cancel them."""
        await self._pending.close(patience)


def _log_failure(listener: Listener, event: EventInfo) -> None:
    name = getattr(listener, "__qualname__", type(listener).__name__)
    about = "" if event.job is None else f" of {event.job!r}"
    logger.exception("The listener %s raised on %s%s.", name, event.type, about)
