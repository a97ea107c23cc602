"""The exceptions that the package raises, and `Retry` and `Fail`, which a job raises."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

from fastapi_cron._util.base_error import SchedulerError as SchedulerError
from fastapi_cron.schedules import Duration, parse_duration


class ConfigurationError(SchedulerError, ValueError):
    """One or more jobs or settings are wrong. `faults` has a sentence for each."""

    def __init__(self, *faults: str) -> None:
        super().__init__(*faults)
        self.faults = faults

    def __str__(self) -> str:
        if len(self.faults) == 1:
            return self.faults[0]
        return "\n  - ".join([f"{len(self.faults)} configuration faults:", *self.faults])


class ArgumentError(SchedulerError, ValueError, TypeError):
    """A job's arguments do not fit its signature, or would not arrive as they were given."""


class NotRunningError(SchedulerError, RuntimeError):
    """The scheduler was used where, or when, no `ScheduleModule` is running."""


class JobNotFoundError(SchedulerError, LookupError):
    """No job has this name, or this function is not a registered job."""


class DuplicateJobError(SchedulerError, ValueError):
    """Another job already has this name."""


class RunNotFoundError(SchedulerError, LookupError):
    """No run has this id. It may have been pruned."""


class RunStateError(SchedulerError, RuntimeError):
    """The run is not in a state that allows this."""


class RunFailedError(SchedulerError):
    """The run failed and has no attempt left."""


class RunCancelledError(SchedulerError):
    """The run was cancelled. Inside a job: the attempt has been told to stop."""


class StepFailedError(SchedulerError):
    """A workflow's step failed for good, expired, was cancelled, or had a result that could not be stored.

    `step` is its task's name, and `run_id` its run. `error_type` and `message` are the name and the text of the
    exception that it raised.
    """

    handled = False
    """Whether the workflow has made another call since it saw this failure."""

    def __init__(self, step: str, run_id: str, error_type: str, message: str) -> None:
        super().__init__(step, run_id, error_type, message)
        self.step = step
        self.run_id = run_id
        self.error_type = error_type
        self.message = message

    def __str__(self) -> str:
        return f"the step {self.step} (run {self.run_id}) ended with {self.error_type}: {self.message}".removesuffix(
            ": "
        )


class ResultError(SchedulerError):
    """The run succeeded, but its result could not be stored or cannot be read."""


class StoreError(SchedulerError):
    """The store failed or did not answer, so a write may or may not have happened.

    After an enqueue, `run_ids` names the runs in doubt, and `run_id` is the first of them.
    """

    def __init__(self, message: str, run_ids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.run_ids = tuple(run_ids)
        self.run_id = run_ids[0] if run_ids else None


_EXTRAS = {
    "postgresql": ("asyncpg", '"sqlalchemy[asyncio]"'),
    "mysql": ("asyncmy", '"sqlalchemy[asyncio]"'),
    "mongodb": ("pymongo",),
    "opentelemetry": ("opentelemetry-api",),
    "prometheus": ("prometheus-client",),
    "sentry": ("sentry-sdk",),
}


@contextmanager
def needing_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional package: if it is missing, say how to install it."""
    try:
        yield
    except ModuleNotFoundError as error:
        packages = sorted({package for name in extra.split(",") for package in _EXTRAS[name]})
        raise ConfigurationError(
            f"{error.name} is not installed. Install fastapi_cron with its {extra} extra, "
            f'as with pip install ".[{extra}]" in its clone. Or, from any folder, run: pip install {" ".join(packages)}'
        ) from error


class Retry(Exception):
    """Raise it in a job to run again `after` a delay, without spending an attempt."""

    after = timedelta(seconds=1)

    def __init__(self, after: Duration = after) -> None:
        super().__init__(after)
        self.after = parse_duration(after)


class Fail(Exception):
    """Raise it in a job to fail the run at once, whatever `retries` says. Give it the reason."""
