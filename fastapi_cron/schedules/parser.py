"""Turning any schedule text into a shared `Schedule`."""

import re
from datetime import timedelta, tzinfo
from functools import lru_cache
from zoneinfo import ZoneInfo

from fastapi_cron._util.clock import MILLISECOND
from fastapi_cron.schedules.base import Schedule
from fastapi_cron.schedules.cron import Cron
from fastapi_cron.schedules.durations import read_duration
from fastapi_cron.schedules.interval import Interval
from fastapi_cron.schedules.phrases import compile_phrase
from fastapi_cron.schedules.text import ScheduleError, clean, refusal
from fastapi_cron.schedules.zones import parse_zone

_CACHED = 16_384
_LOOKS_LIKE_CRON = re.compile(r"[-0-9,/]+ [-0-9,/]+(?: |$)|.*\*|.* \?")
_NICKNAMES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}

_cron = lru_cache(maxsize=_CACHED)(Cron)
_interval = lru_cache(maxsize=_CACHED)(Interval)


def parse_schedule(text: str, timezone: str | tzinfo = "UTC") -> Schedule:
    """Read a cron expression, a nickname such as "@daily", or a phrase such as "every monday at 6am"."""
    _refuse_quartz_weekdays(text)
    return parse_accepted_schedule(text, timezone)


def parse_accepted_schedule(text: str, timezone: str | tzinfo = "UTC") -> Schedule:
    """Read text that `parse_schedule` accepted once, perhaps in an earlier release that refused less."""
    words = clean("schedule", text)
    zone = parse_zone(timezone)
    is_cron = _LOOKS_LIKE_CRON.match(words)
    try:
        return _cron(words, zone) if is_cron else _from_phrase(words, zone)
    except ScheduleError as reason:
        raise refusal("cron expression" if is_cron else "schedule", text, reason) from None


def _refuse_quartz_weekdays(text: str) -> None:
    """Quartz and Spring both write six fields with a "?", but disagree by a day about weekday numbers."""
    fields = clean("schedule", text).split()
    if len(fields) >= 6 and fields[3] == "?" and re.search(r"(?:^|[-,])[0-9]", fields[5]):
        raise refusal(
            "cron expression",
            text,
            'with six fields and "?", a weekday number has two meanings: Monday is 2 in Quartz, but 1 in Spring and '
            "Unix cron. Write the weekdays' names instead, such as MON-FRI, FRI#3 or FRIL.",
        )


def _from_phrase(words: str, zone: ZoneInfo) -> Schedule:
    meaning = _meaning(words)
    if isinstance(meaning, str):
        return _cron(meaning.lower(), zone)
    if meaning % MILLISECOND:
        raise ScheduleError("an interval must be a whole number of milliseconds. Round it.")
    return _interval(meaning // MILLISECOND, zone)


@lru_cache(maxsize=1024)
def _meaning(words: str) -> str | timedelta:
    if words in _NICKNAMES:
        return _NICKNAMES[words]
    if words.startswith("@every "):
        return read_duration(words.removeprefix("@every "))
    if words == "@reboot":
        raise ScheduleError("it names no time. To run a job once at each startup, use @timeout(0).")
    if words.startswith("@"):
        raise ScheduleError(f'there is no such nickname. Use {", ".join(_NICKNAMES)} or "@every 5m".')
    return compile_phrase(words)
