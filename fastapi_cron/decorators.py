"""The decorators that declare jobs. Each marks a function and returns it unchanged."""

from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar, Unpack, overload

from fastapi_cron._jobs.job import default_name
from fastapi_cron._jobs.marks import Mark, add_mark, underlying
from fastapi_cron._jobs.options import ALL_OPTIONS, JOB_OPTIONS, JobOptions, ScheduledJobOptions, refuse_unknown
from fastapi_cron._jobs.rule import Kind, write_expression
from fastapi_cron._util.text import printable
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.schedules import Duration, ScheduleError

F = TypeVar("F", bound=Callable[..., Any])


def cron(text: str, **options: Unpack[ScheduledJobOptions]) -> Callable[[F], F]:
    """Run on a cron expression, an iCalendar rule, or a phrase such as "every monday at 6am"."""
    return _marker("cron", text, options)


def background_cron(text: str, **options: Unpack[ScheduledJobOptions]) -> Callable[[F], F]:
    """Like `cron`, but run in a child process."""
    fault = "" if options.get("background", True) else "background=False contradicts @background_cron. Use @cron."
    return _marker("cron", text, {**options, "background": True}, fault=fault)


def interval(duration: Duration, **options: Unpack[ScheduledJobOptions]) -> Callable[[F], F]:
    """Run every `duration`: a timedelta, a number of seconds, or text such as "10 seconds"."""
    return _marker("interval", duration, options)


def timeout(
    duration: Duration | None = None, *, at: datetime | str | None = None, **options: Unpack[ScheduledJobOptions]
) -> Callable[[F], F]:
    """Run once.

    With a `duration`, the job runs in each process, that long after its startup. With `at`, it runs at that instant,
    once in the whole fleet.
    """
    if at is not None:
        fault = "" if duration is None else "give @timeout a duration or at=, not both."
        return _marker("timeout", at, options, at=True, fault=fault)
    fault = ""
    if duration is None:
        fault = 'give @timeout a duration, such as "5s", or at=.'
    elif options.get("distributed"):
        fault = '@timeout(duration) runs in every process. For once in the fleet, use @timeout(at="in 5 minutes").'
    return _marker("timeout", duration, {**options, "distributed": False}, fault=fault)


@overload
def task(function: F, /) -> F: ...
@overload
def task(**options: Unpack[JobOptions]) -> Callable[[F], F]: ...
def task(function: F | None = None, /, **options: Unpack[JobOptions]) -> F | Callable[[F], F]:
    """Declare a job that has no schedule, and runs when it is enqueued."""
    mark = _marker(None, None, options)
    return mark if function is None else mark(function)


def _marker(
    kind: Kind | None, when: object, options: Mapping[str, Any], *, at: bool = False, fault: str = ""
) -> Callable[[F], F]:
    """Build a decorator. A `fault` is raised only when it is applied, so that the error can name the job."""
    if callable(when):
        example = "0 3 * * *" if kind == "cron" else "5 minutes"
        raise ConfigurationError(f'{default_name(when)}: @{kind} needs its schedule, as in @{kind}("{example}").')
    allowed = ALL_OPTIONS if kind else JOB_OPTIONS

    def decorate(function: F) -> F:
        name = printable(str(options.get("name") or default_name(function)))
        if isinstance(function, type) or not callable(underlying(function)):
            raise ConfigurationError(f"@{kind or 'task'} goes on a function or a method, not on {function!r}.")
        if fault:
            raise ConfigurationError(f"{name}: {fault}")
        if options.keys() - allowed:
            refuse_unknown(name, options, allowed)
        try:
            expression = write_expression(kind, when, at=at) if kind else ""
        except ValueError as error:
            raise ScheduleError(f"{name}: {error}") from None
        add_mark(function, Mark(kind, expression, options))
        return function

    return decorate
