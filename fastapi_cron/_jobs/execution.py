"""One call of a job, in the node's process or in a child, and the `JobContext` that the job sees of it."""

import asyncio
import json
from abc import ABC, abstractmethod
from collections.abc import Callable
from datetime import datetime
from functools import cached_property
from typing import Any, NamedTuple, cast

from pydantic_core import from_json

from fastapi_cron._jobs.arguments import MAX_DEPTH
from fastapi_cron._util.cancellation import Cancellation, SoftStop
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import clip, printable
from fastapi_cron.context import JobContext, current
from fastapi_cron.errors import RunCancelledError, RunStateError
from fastapi_cron.schedules import Duration
from fastapi_cron.schedules.milliseconds import in_zone, resolve_when

MAX_DATA = 64 * 1024

Progress = tuple[float, str | None]
"""A percentage and a message."""


class Shutdown(RunCancelledError, SoftStop):
    """The node is shutting down."""


class ClaimLost(RunCancelledError):
    """The run no longer belongs to this node."""


class ChildKilled(Exception):
    """The job's background process was killed from outside, so the attempt is lost like that of a killed node."""


class Suspended(asyncio.CancelledError):
    """Every branch of the workflow is waiting, so its function is unwound, to be replayed later."""

    def __init__(self, reason: str | None = None, until: int | None = 0, entries: int = 0) -> None:
        """By default it is replayed at once. If `until` is `None`, it is replayed only when it is woken."""
        super().__init__(reason, until, entries)
        self.reason = reason
        self.until = until
        self.entries = entries
        """How many entries its journal is known to have."""


class Misfit(Exception):
    """The workflow's journal does not fit this node's code."""


class Details(NamedTuple):
    """The facts about an attempt that do not change while it executes."""

    name: str
    run_id: str
    number: int
    is_last: bool
    has_schedule: bool
    first_due: int
    schedule_zone: str | None
    module_zone: str
    keys: tuple[str, ...]
    """The keys and the place under a limit that the run holds until this attempt ends."""


class Execution(Cancellation, ABC):
    """The state of one call. Subclasses decide where its reports go."""

    saved = ""
    """`ctx.data` as JSON, as it was when last saved."""
    data: dict[str, Any] | None = None
    """`ctx.data`, once the job has asked for it."""
    data_problem: str | None = None
    """Why `ctx.data` could not be saved when the job ended."""
    next_fire: int | None = None
    """The instant given to `ctx.reschedule`."""
    is_workflow = False
    stop_flow: Callable[[], None] | None = None
    """Set once a workflow has its `Flow`. It ends the calls that the workflow is waiting in."""
    _context: JobContext | None = None

    @property
    def context(self) -> JobContext:
        """What the job sees."""
        if self._context is None:
            self._context = ExecutionContext(self)
        return self._context

    def interrupt(self, cause: BaseException) -> None:
        super().interrupt(cause)
        if self.stop_flow:
            self.stop_flow()

    def finish(self) -> None:
        super().finish()
        if self.stop_flow:
            self.stop_flow()
            self.stop_flow = None
        self._context = None  # The two refer to each other. Left so, every run would be work for the garbage collector.

    @abstractmethod
    def describe(self) -> Details:
        """The facts about this attempt."""

    @abstractmethod
    def now(self) -> int:
        """The present instant, on the store's clock."""

    @abstractmethod
    def report(self, progress: Progress | None) -> None:
        """Pass on `saved`, with the progress unless this is a checkpoint. It may be called from any thread."""

    def reschedule(self, instant: int) -> None:
        """Record the job's choice of its next fire."""
        self.next_fire = instant

    def set_waiting(self, run_id: str, waiting: bool) -> None:
        """Record that the job has begun, or stopped, waiting for another run."""

    def set_idle(self, idle: bool) -> None:
        """Record that a workflow has begun, or stopped, doing nothing but wait for steps that execute on its node."""

    def save_data(self) -> None:
        """Bring `saved` up to date, or raise `ValueError`."""
        if self.data is None:
            return
        try:
            text = json.dumps(self.data, separators=(",", ":"))
            if text.count("[") + text.count("{") > MAX_DEPTH and _is_too_deep(text):
                raise RecursionError
            if text != self.saved and json.loads(text) != self.data:
                raise ValueError("it would come back changed")
        except RecursionError:
            raise ValueError(f"ctx.data is nested more than {MAX_DEPTH} levels deep. Flatten it.") from None
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"ctx.data cannot be saved: {error}. Keep to text keys, and to text, numbers, lists and dicts."
            ) from None
        if len(text) > MAX_DATA:
            raise ValueError(f"ctx.data is {len(text):,} bytes, over the limit of 64 KiB. Keep a reference instead.")
        self.saved = text

    def save_last_data(self) -> None:
        """Like `save_data`, after the job has ended. It is too late to raise then, so this sets `data_problem`."""
        try:
            self.save_data()
        except ValueError as error:
            self.data_problem = str(error)
            logger.warning("%s: run %s: %s", printable(self.context.job), self.context.run_id, error)


def _is_too_deep(text: str) -> bool:
    """Whether JSON is too deep for pydantic, which reads `Run.data`."""
    try:
        from_json(text)
    except ValueError as error:
        return "recursion limit" in str(error)
    return False


def current_execution() -> Execution | None:
    """The unfinished execution that the calling code runs under, if there is one."""
    execution = cast("Execution | None", current.get(None))
    return execution if execution and not execution.finished else None


def refuse_in_workflow(action: str) -> None:
    """Refuse an action if the caller is a workflow's own function, which is executed again after every wait."""
    if (execution := current_execution()) and execution.stop_flow:
        raise RunStateError(
            f"{action} in a workflow's function would be repeated at every replay. Use flow.start for an independent "
            "run, or flow.step for a result; or do it in a step."
        )


class ExecutionContext(JobContext):
    """The `JobContext` of an execution."""

    def __init__(self, execution: Execution) -> None:
        self._execution = execution

    @cached_property
    def _details(self) -> Details:
        return self._execution.describe()

    @property
    def job(self) -> str:
        return self._details.name

    @property
    def run_id(self) -> str:
        return self._details.run_id

    @property
    def attempt(self) -> int:
        return self._details.number

    @property
    def last_attempt(self) -> bool:
        return self._details.is_last

    @property
    def scheduled_at(self) -> datetime:
        return in_zone(self._details.first_due, self._details.schedule_zone)

    @property
    def cancelled(self) -> bool:
        return self._execution.is_interrupted()

    @property
    def data(self) -> dict[str, Any]:
        """See `JobContext.data`."""
        execution = self._execution
        if execution.data is None:
            execution.data = json.loads(execution.saved) if execution.saved else {}
        return execution.data

    @data.setter
    def data(self, value: dict[str, Any]) -> None:
        self._execution.data = dict(value)

    def now(self) -> datetime:
        return in_zone(self._execution.now(), self._details.schedule_zone or self._details.module_zone)

    def raise_if_cancelled(self) -> None:
        self._execution.raise_if_interrupted()

    def progress(self, percent: float, message: str | None = None) -> None:
        # Rounding accepts a floating-point sum that should be exactly 100.
        if not 0 <= (rounded := round(float(percent), 6)) <= 100:
            raise ValueError(f"Progress is a percentage from 0 to 100, not {percent!r}.")
        self._execution.save_data()
        self._execution.report((rounded, None if message is None else clip(str(message), 1000)))

    def checkpoint(self) -> None:
        self._execution.save_data()
        self._execution.report(None)

    def reschedule(self, when: datetime | Duration) -> None:
        if not self._details.has_schedule:
            raise ValueError(f"{printable(self.job)} has no schedule to move. Raise Retry(after=...) to run again.")
        now = self.now()
        self._execution.reschedule(resolve_when(when, now, now.tzinfo or "UTC"))
