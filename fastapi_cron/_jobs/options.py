"""The options of jobs and schedules: their names, types and checks."""

import inspect
import re
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, tzinfo
from enum import Enum
from typing import Any, Literal, NamedTuple, TypedDict
from uuid import UUID

from fastapi import params

from fastapi_cron._util.clock import MINUTE
from fastapi_cron._util.text import UNQUOTED_TIME, check_name, clip, is_name, printable, suggest
from fastapi_cron.coordinators import RunCoordinator
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.schedules import Duration, ScheduleError, parse_instant, parse_zone
from fastapi_cron.schedules.milliseconds import to_milliseconds

MAX_CALENDAR_NAME = 100
MAX_TAGS = 10
MAX_TAG_NAME = 40
MAX_TAG_VALUE = 100
KEY_OPTIONS = ("concurrency_key", "rate_limit_key", "order_key", "fairness_key")
"""The options that name one of the job's parameters."""

Tags = Mapping[str, str | int | float | UUID]


class JobOptions(TypedDict, total=False):
    """The options of any job."""

    name: str
    background: bool
    time_limit: Duration | None
    retries: int
    backoff: Duration | Callable[[int], Duration] | None
    retry_on: type[BaseException] | tuple[type[BaseException], ...]
    at_most_once: bool
    queue: str
    priority: int
    concurrency: int | None
    concurrency_key: str | None
    rate_limit: str | None
    rate_limit_key: str | None
    order_key: str | None
    fairness_key: str | None
    expires: Duration | None
    keep: Duration | None


class ScheduleOptions(TypedDict, total=False):
    """The options of a schedule."""

    timezone: str | tzinfo | None
    distributed: bool
    overlap: Literal["skip", "queue", "allow"]
    missed: Literal["once", "skip", "all"]
    grace: Duration
    jitter: Duration
    initial_delay: Duration | None
    starts_at: datetime | str | None
    ends_at: datetime | str | None
    exclude: Callable[[datetime], bool] | None
    calendar: str | None
    on_holiday: Literal["skip", "before", "after"]
    max_executions: int | None
    disabled: bool
    coordinator: RunCoordinator | params.Depends | None
    lease: Duration | None
    immediately: bool
    after_finish: bool
    tags: Tags | None


class ScheduledJobOptions(JobOptions, ScheduleOptions, total=False):
    """The options of a job that has a schedule."""


JOB_OPTIONS = frozenset(JobOptions.__annotations__)
SCHEDULE_OPTIONS = frozenset(ScheduleOptions.__annotations__)
ALL_OPTIONS = JOB_OPTIONS | SCHEDULE_OPTIONS

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)

Check = Callable[[Any], Any]
"""Returns a value in its internal form, or raises `ValueError`."""


class Rate(NamedTuple):
    """At most `starts` in any `period` milliseconds."""

    starts: int
    period: int


def expected(what: str, value: object) -> ValueError:
    """Build the error that says what was expected and what was given."""
    return ValueError(f"expected {what}, got {clip(repr(value), 80)}.")


def flag(value: object) -> bool:
    """Check a boolean."""
    if not isinstance(value, bool):
        raise expected("True or False", value)
    return value


def whole(least: int, most: int = 2**31 - 1) -> Callable[[object], int]:
    """A check for a whole number in a range."""

    def check(value: object) -> int:
        if isinstance(value, bool) or not isinstance(value, int) or not least <= value <= most:
            raise expected(f"a whole number from {least:,} to {most:,}", value)
        return int(value)

    return check


def _duration_from(least: int, words: str) -> Callable[[Duration], int]:
    """A check for a duration of at least `least` milliseconds, which errors describe as `words`."""

    def check(value: Duration) -> int:
        if (milliseconds := to_milliseconds(value)) < least:
            raise expected(f"a duration of at least {words}", value)
        return milliseconds

    return check


def positive(value: Duration) -> int:
    """Check a duration that cannot be zero."""
    return _duration_from(1, "1 ms")(value)


def lease(value: Duration) -> int:
    """Check a lease."""
    return _duration_from(100, "100 ms")(value)


def priority(value: object) -> int:
    """Check a priority."""
    return whole(-(2**31))(value)


def period(value: Duration) -> int:
    """Read the length of something that repeats: a duration, or text such as "every 5 minutes" or "minute"."""
    if isinstance(value, str):
        value = re.sub(r"(?i)^\s*every\s+", "", value)
        if value.strip().isalpha():
            try:
                return positive(f"1 {value}")
            except ScheduleError:
                pass  # Fail below, quoting what was typed.
    return positive(value)


def instant(value: object) -> str:
    """Check an instant, and return text that means the same."""
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ScheduleError(
                f'datetime "{value}" has no time zone. Give it one, such as tzinfo=datetime.UTC; or write it as text, '
                "in quotes, to have it read in the schedule's zone."
            )
        return value.astimezone(UTC).isoformat()
    if isinstance(value, date | time):  # YAML and TOML make these from text without quotes.
        value = value.isoformat()
    text = require_text(value)
    parse_instant(text)
    return " ".join(text.lower().split())


def require_text(value: object) -> str:
    """Check that a time or a schedule is text, and explain how it may have become a number."""
    if not isinstance(value, str):
        hint = f" {UNQUOTED_TIME}" if isinstance(value, int | float) else ""
        raise ScheduleError(f"{expected('text', value)}{hint}")
    return value


def zone(value: str | tzinfo) -> str:
    """Check a time zone, and return its IANA name."""
    return parse_zone(value).key


def calendar_name(value: object) -> str:
    """Check the name of a calendar."""
    if not isinstance(value, str):
        raise ValueError(
            f"expected a calendar's name, got {type(value).__name__}. Give the calendar a name, as in "
            'ScheduleModule(calendars={"de": ...}), and pass that.'
        )
    if not 0 < len(name := value.strip()) <= MAX_CALENDAR_NAME or not name.isprintable():
        raise expected(f"a calendar's name of 1 to {MAX_CALENDAR_NAME} printable characters", value)
    return name


def coordinator(value: object) -> object:
    """Check a coordinator, or the dependency that makes one."""
    if isinstance(value, type) or not isinstance(value, RunCoordinator | params.Depends):
        raise expected("an object with async should_run and on_complete, or Depends(factory)", value)
    return value


def optional(check: Check, absent: object = None) -> Check:
    """A check that also accepts `None`, and returns `absent` for it."""
    return lambda value: absent if value is None else check(value)


def function(value: object) -> object:
    """Check that a value can be called."""
    if not callable(value):
        raise expected("a function", value)
    return value


def tags(value: object) -> dict[str, str]:
    """Check tags, and return them as text."""
    if not isinstance(value, Mapping):
        raise expected('a dict, such as {"order": 7}', value)
    if len(value) > MAX_TAGS:
        raise ValueError(f"{len(value):,} tags is over the limit of {MAX_TAGS}. Pass the rest as arguments.")
    return {_tag_name(name): _tag_value(name, each) for name, each in value.items()}


def _tag_name(name: object) -> str:
    if not isinstance(name, str) or not is_name(text := name.strip()) or len(text) > MAX_TAG_NAME:
        raise expected(f"a tag's name of 1 to {MAX_TAG_NAME} characters", name)
    return text


def _tag_value(name: object, value: object) -> str:
    value = value.value if isinstance(value, Enum) else value
    text = str(value).strip() if isinstance(value, str | int | float | UUID) and not isinstance(value, bool) else ""
    if not is_name(text) or len(text) > MAX_TAG_VALUE:
        raise expected(f"a number, a UUID or text of 1 to {MAX_TAG_VALUE} characters for the tag {name!r}", value)
    return text.lower() if _UUID.fullmatch(text) else text


def _plain_function(value: object) -> object:
    if inspect.iscoroutinefunction(function(value)):
        raise ValueError(
            "it is called without waiting, so it cannot be async. Make it a plain def, or check in the job."
        )
    return value


def _one_of(*choices: str) -> Check:
    def check(value: object) -> str:
        if (word := str(value).strip().lower()) not in choices:
            raise expected(" or ".join(map(repr, choices)), value)
        return word

    return check


def _exceptions(value: Any) -> tuple[type[BaseException], ...]:
    classes = tuple(value) if isinstance(value, tuple | list | set | frozenset) else (value,)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise expected("an exception class or a tuple of them", value)
    return classes


def _rate(value: object) -> Rate:
    count = r"\d{1,3}(?:,\d{3}){1,3}|\d[\d_]{0,11}"
    match = re.fullmatch(rf"(?i)\s*({count})\s*(?:/|(?:per|every|an?)\s)\s*(.{{1,100}})", str(value))
    if not match:
        raise expected('text such as "100/minute" or "5 per 10s"', value)
    return Rate(whole(1)(int(re.sub("[,_]", "", match[1]))), period(match[2]))


CHECKS: dict[str, Check] = {
    "name": check_name,
    "background": flag,
    "time_limit": optional(positive),
    "retries": whole(0),
    "backoff": optional(lambda value: _plain_function(value) if callable(value) else to_milliseconds(value)),
    "retry_on": _exceptions,
    "at_most_once": flag,
    "queue": check_name,
    "priority": priority,
    "concurrency": optional(whole(1, 1000)),
    "rate_limit": optional(_rate),
    **dict.fromkeys(KEY_OPTIONS, optional(check_name)),
    "expires": optional(positive),
    "keep": optional(_duration_from(MINUTE, "a minute")),
    "timezone": zone,
    "distributed": flag,
    "overlap": _one_of("skip", "queue", "allow"),
    "missed": _one_of("once", "skip", "all"),
    "grace": to_milliseconds,
    "jitter": optional(to_milliseconds, 0),
    "initial_delay": optional(to_milliseconds, 0),
    "starts_at": optional(instant),
    "ends_at": optional(instant),
    "exclude": optional(_plain_function),
    "calendar": optional(calendar_name),
    "on_holiday": _one_of("skip", "before", "after"),
    "max_executions": optional(whole(1)),
    "disabled": flag,
    "coordinator": optional(coordinator),
    "lease": optional(lease),
    "immediately": flag,
    "after_finish": flag,
    "tags": optional(lambda value: tags(value) or None),
}


def unknown_options(
    options: Mapping[str, object], allowed: frozenset[str], *, elsewhere: str = "", otherwise: str = ""
) -> list[str]:
    """A sentence for each option that is not among those allowed here.

    `elsewhere` is the sentence for a job or schedule option that belongs somewhere else. `otherwise` is the remedy
    for an unknown name that resembles no option. In both, `{0}` stands for the name.
    """
    sentences = []
    for name in sorted(options.keys() - allowed, key=str):
        if name not in ALL_OPTIONS:
            remedy = otherwise.format(name) or f"The options are {', '.join(sorted(allowed))}."
            sentences.append(f"unknown option {name!r}.{suggest(str(name), allowed) or ' ' + remedy}")
        elif elsewhere:
            sentences.append(elsewhere.format(name))
        elif name in SCHEDULE_OPTIONS:
            sentences.append(f"{name} is an option of schedules. Use it with @cron, @interval or @timeout.")
        else:
            sentences.append(f"{name} is an option of the job that runs. Set it on that job's decorator.")
    return sentences


def refuse_unknown(subject: str, options: Mapping[str, object], allowed: frozenset[str], **remedies: str) -> None:
    """Raise `ConfigurationError` for any `unknown_options`."""
    if sentences := unknown_options(options, allowed, **remedies):
        raise ConfigurationError(*(f"{printable(subject)}: {sentence}" for sentence in sentences))


def check_options(
    options: Mapping[str, object], faults: list[str], checks: Mapping[str, Check] = CHECKS
) -> dict[str, Any]:
    """Return the options in their internal forms. An invalid option is left out, and adds a sentence to `faults`."""
    checked = {}
    for name, value in options.items():
        if name == "timezone" and value is None:
            continue
        try:
            checked[name] = checks[name](value)
        except ValueError as error:
            faults.append(f"{name}: {error}")
    return checked
