"""Turning any schedule text into a shared `Schedule`."""

import re
from datetime import tzinfo
from functools import lru_cache, partial
from zoneinfo import ZoneInfo

from fastapi_cron._util.clock import MILLISECOND
from fastapi_cron.schedules.base import Schedule
from fastapi_cron.schedules.cron import Cron
from fastapi_cron.schedules.dialects import explain_dialect
from fastapi_cron.schedules.durations import read_duration
from fastapi_cron.schedules.interval import Interval
from fastapi_cron.schedules.phrases import Meaning, compile_phrase
from fastapi_cron.schedules.recurrence import make_recurrence
from fastapi_cron.schedules.rrule import LOOKS_LIKE_RULE, RRule, read_rule, zone_of_rule
from fastapi_cron.schedules.text import ScheduleError, clean, refusal
from fastapi_cron.schedules.zones import parse_zone, split_zone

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
_recurrence = lru_cache(maxsize=_CACHED)(make_recurrence)


def parse_schedule(text: str, timezone: str | tzinfo | None = None) -> Schedule:
    """Read a cron expression, a nickname such as "@daily", a phrase such as "every monday at 6am", or a rule.

    The zone is the one that the text names, or else `timezone`, or else UTC. If both are given, they must agree.
    """
    if not isinstance(text, str):
        raise ScheduleError(f"schedule must be text, not {type(text).__name__}.")
    _refuse_quartz_weekdays(text)
    return parse_accepted_schedule(text, choose_zone(text, timezone) or "UTC")


@lru_cache(maxsize=_CACHED)
def parse_accepted_schedule(text: str, timezone: str | ZoneInfo = "UTC") -> Schedule:
    """Read text that `parse_schedule` accepted once, perhaps in an earlier release that refused less.

    `timezone` applies only if the text names no zone.
    """
    words, named = _split(text)
    zone = named or parse_zone(timezone)
    try:
        return _read(words, zone)
    except ScheduleError as reason:
        if cause := explain_dialect(words, partial(_is_valid, zone=zone)):
            raise refusal("schedule", text, cause + (f" Keep its zone, {named.key}." if named else "")) from None
        raise refusal(_form_of(words), text, reason) from None


def choose_zone(text: str, timezone: str | tzinfo | None) -> ZoneInfo | None:
    """The zone that the text or `timezone` names, if either does. Raises `ScheduleError` if they differ."""
    named = _split(text)[1]
    given = None if timezone is None else parse_zone(timezone)
    if named and given and named.key.removeprefix("Etc/") != given.key.removeprefix("Etc/"):
        why = ", as its DTSTART ends in Z" if re.search(r"(?i)dtstart[^a-z]+t[0-9:]+z", text) else ""
        reason = f'it is in {named.key}{why}, but timezone is "{given.key}". Remove the wrong one.'
        raise refusal("schedule", text, reason)
    return named or given


@lru_cache(maxsize=_CACHED)
def _split(text: str) -> tuple[str, ZoneInfo | None]:
    """The cleaned text without its zone, and that zone."""
    words = clean("schedule", text)
    try:
        words, first = split_zone(words)
        words, second = (words, zone_of_rule(words)) if LOOKS_LIKE_RULE.search(words) else split_zone(words)
    except ScheduleError as reason:
        raise refusal("schedule", text, reason) from None
    if first and second and first is not second:
        raise refusal("schedule", text, f"it names two time zones, {first.key} and {second.key}. Remove the wrong one.")
    return words, first or second


def _form_of(words: str) -> str:
    if LOOKS_LIKE_RULE.search(words):
        return "rule"
    return "cron expression" if _LOOKS_LIKE_CRON.match(words) else "schedule"


def _read(words: str, zone: ZoneInfo) -> Schedule:
    form = _form_of(words)
    if form == "rule":
        return _recurrence(read_rule(words, zone), zone)
    return _cron(words, zone) if form == "cron expression" else _from_phrase(words, zone)


def _is_valid(words: str, zone: ZoneInfo) -> bool:
    try:
        _refuse_quartz_weekdays(words)
        _read(words.lower(), zone)
    except ScheduleError:
        return False
    return True


def _refuse_quartz_weekdays(text: str) -> None:
    """Quartz and Spring both write six fields with a "?", but disagree by a day about weekday numbers."""
    fields = _split(text)[0].split()
    if len(fields) == 6 and fields[3] == "?" and re.search(r"(?:^|[-,])[0-9]", fields[5]):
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
    if isinstance(meaning, RRule):
        return _read(meaning.text.lower(), zone)
    if meaning % MILLISECOND:
        raise ScheduleError("an interval must be a whole number of milliseconds. Round it.")
    return _interval(meaning // MILLISECOND, zone)


@lru_cache(maxsize=1024)
def _meaning(words: str) -> Meaning:
    if words in _NICKNAMES:
        return _NICKNAMES[words]
    if words.startswith("@every "):
        return read_duration(words.removeprefix("@every "))
    if words == "@reboot":
        raise ScheduleError("it names no time. To run a job once at each startup, use @timeout(0).")
    if words.startswith("@"):
        raise ScheduleError(f'there is no such nickname. Use {", ".join(_NICKNAMES)} or "@every 5m".')
    return compile_phrase(words)
