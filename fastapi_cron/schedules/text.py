"""Cleaning the user's text, and quoting it in errors."""

from fastapi_cron._util.base_error import SchedulerError

_LONGEST_TEXT = 1000
_LONGEST_QUOTE = 100


class ScheduleError(SchedulerError, ValueError):
    """A schedule, duration, instant or time zone was not understood."""


def quote(text: str) -> str:
    """Put text in quotes, shortened and with control characters escaped."""
    shown = "".join(char if char.isprintable() else repr(char)[1:-1] for char in text[:_LONGEST_QUOTE])
    return f'"{shown}..."' if len(text) > _LONGEST_QUOTE else f'"{shown}"'


def refusal(what: str, text: str, reason: object) -> ScheduleError:
    """Build the error that names the whole text, then what is wrong with it."""
    return ScheduleError(f"{what} {quote(text)}: {reason}")


def clean(what: str, text: object) -> str:
    """Return text in lower case with single spaces, or refuse what is not short text."""
    if not isinstance(text, str):
        raise ScheduleError(f"{what} must be text, not {type(text).__name__}.")
    if len(text) > _LONGEST_TEXT:
        raise refusal(what, text, f"it is longer than {_LONGEST_TEXT:,} characters. Shorten it.")
    return " ".join(text.lower().split())
