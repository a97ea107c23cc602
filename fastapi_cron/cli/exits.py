"""Exit codes, and the errors that lead to each."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum

import click

from fastapi_cron.cli.output import lines
from fastapi_cron.errors import (
    ArgumentError,
    ConfigurationError,
    JobNotFoundError,
    RunNotFoundError,
    SchedulerError,
    StoreError,
)
from fastapi_cron.schedules import ScheduleError


class Exit(IntEnum):
    """What the process's exit code means."""

    FAILED = 1
    USAGE = 2
    UNAVAILABLE = 3
    NOT_FOUND = 4
    TIMED_OUT = 5


class CommandError(click.ClickException):
    """Ends the command with a message, and no traceback."""

    def __init__(self, message: object, code: Exit) -> None:
        super().__init__(lines(str(message)))
        self.exit_code = code  # type: ignore[misc]  # click reads it from the instance.


@contextmanager
def reporting(*, starting: bool = False) -> Iterator[None]:
    """Give the package's errors an exit code. While `starting`, the app is at fault, not the command's arguments."""
    try:
        yield
    except (JobNotFoundError, RunNotFoundError) as error:
        raise CommandError(error, Exit.NOT_FOUND) from error
    except StoreError as error:
        raise CommandError(error, Exit.UNAVAILABLE) from error
    except (ArgumentError, ConfigurationError, ScheduleError) as error:
        raise CommandError(error, Exit.UNAVAILABLE if starting else Exit.USAGE) from error
    except SchedulerError as error:
        raise CommandError(error, Exit.FAILED) from error
