"""What a job knows about its own run."""

from abc import ABC, abstractmethod
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn, Protocol

from fastapi_cron.errors import NotRunningError
from fastapi_cron.schedules import Duration


class MissingInjectedArgument:
    """The type of `INJECTED`. A job meets it only when it is called directly, without one of its injected arguments."""

    def __getattr__(self, name: str, _: object = None) -> NoReturn:
        raise AttributeError(
            f"{name!r} was used on a parameter whose default is INJECTED. A direct call injects nothing, so pass the "
            "argument yourself. fastapi_cron.testing has job_context() for a JobContext, and FakeRegistry for a "
            "SchedulerRegistry."
        )

    __setattr__ = __getattr__

    def __repr__(self) -> str:
        return "INJECTED"

    def __reduce__(self) -> str:
        return "INJECTED"


INJECTED: Any = MissingInjectedArgument()
"""A default for an injected parameter, so that type checkers do not ask callers for it."""


class JobContext(ABC):
    """The running attempt. Every member is a plain call that works in async code, threads and children."""

    @property
    @abstractmethod
    def job(self) -> str:
        """The job's name."""

    @property
    @abstractmethod
    def run_id(self) -> str:
        """The run's id, the same for every attempt."""

    @property
    @abstractmethod
    def attempt(self) -> int:
        """This attempt's number, from 1."""

    @property
    @abstractmethod
    def last_attempt(self) -> bool:
        """Whether an exception now fails the run for good."""

    @property
    @abstractmethod
    def scheduled_at(self) -> datetime:
        """The nominal fire, in the schedule's zone. For an enqueued run, when it was first due."""

    @property
    @abstractmethod
    def cancelled(self) -> bool:
        """Whether the attempt has been told to stop: by `cancel`, its time limit, a lost claim or shutdown."""

    data: dict[str, Any]
    """A small JSON dict for the next attempt, saved by `checkpoint`, by `progress` and when an attempt ends."""

    @abstractmethod
    def now(self) -> datetime:
        """The present on the store's clock, in the schedule's zone."""

    @abstractmethod
    def raise_if_cancelled(self) -> None:
        """Raise `TimeoutError` past the time limit, or `RunCancelledError` if otherwise told to stop."""

    @abstractmethod
    def progress(self, percent: float, message: str | None = None) -> None:
        """Report progress from 0 to 100. Call it as often as you like: writes are merged."""

    @abstractmethod
    def checkpoint(self) -> None:
        """Start saving `data` now."""

    @abstractmethod
    def reschedule(self, when: datetime | Duration) -> None:
        """Pick the schedule's next fire, as an instant or a delay. It takes effect when the attempt ends."""


class _Running(Protocol):
    @property
    def context(self) -> JobContext: ...


current: ContextVar[_Running] = ContextVar("fastapi_cron.current")


def current_job() -> JobContext:
    """The context of the job that this code is running under."""
    try:
        return current.get().context
    except LookupError:
        raise NotRunningError(
            "current_job() was called outside a job. Call it from a job, or in a test use `with job_context():`."
        ) from None
