"""Recurring phrases, compiled to a cron expression or a period."""

import re
from datetime import time, timedelta

from fastapi_cron.schedules.durations import UNIT, read_duration
from fastapi_cron.schedules.text import ScheduleError, quote
from fastapi_cron.schedules.words import (
    AND,
    DATE,
    MONTH,
    MONTHS,
    NUMBERS,
    ORDINAL,
    WEEKDAY,
    WEEKDAYS,
    any_of,
    month_and_day,
    ordinal,
    split_times,
)

_ON_THE_CLOCK = {
    timedelta(seconds=1): "* * * * * *",
    timedelta(minutes=1): "* * * * *",
    timedelta(hours=1): "0 * * * *",
    timedelta(days=1): "0 0 * * *",
    timedelta(weeks=1): "0 0 * * 0",
}
_HOURLY = (
    r"(?:hourly|every hour)"
    r"(?: on the hour| at (?::|minute )([0-9]{1,2})| at ([0-9]{1,2}) (?:minutes? )?past(?: the hour)?)?"
)
_CALENDAR = {
    "daily|everyday|every day": "* * *",
    "weekly|every week": "* * 0",
    "monthly|every month": "1 * *",
    "quarterly|every quarter": "1 */3 *",
    "yearly|annually|every year": "1 1 *",
}
_WEEK_PARTS = {"weekday": "1-5", "weekend": "6,0"}
_WEEK_ITEM = rf"({WEEKDAY}|weekday|weekend)s?(?:(?: ?- ?| to | through | thru )({WEEKDAY})s?)?"
_RANK = rf"(?:{ORDINAL}|last)"
_MONTHLY = (
    rf"(?P<lead>(?:monthly|every month),? on |on |every )?(?:the )?(?P<ranks>{_RANK}(?:{AND}(?:the )?{_RANK})*)"
    rf"(?: (?P<what>day|weekday|{WEEKDAY})s?)?"
    rf"(?P<scope> (?:of|in) (?:(?:the |every )?month|(?:every )?(?P<months>{MONTH}(?:{AND}{MONTH})*)))?"
)
_STARTS_AS_DURATION = rf"(?:pt?)?[-0-9.]+(?![0-9]|st|nd|rd|th)|(?:an?|half|quarter|{any_of(NUMBERS)}) "
_EXAMPLES = 'Write it like "every 10 minutes", "every weekday at 9:30am" or "last day of every month", or use cron.'


def compile_phrase(text: str) -> str | timedelta:
    """Return the cron expression or the period that cleaned text means."""
    text = re.sub(r"\beach\b", "every", text.removesuffix("."))
    if re.search(r"\bexcept\b", text):
        raise ScheduleError('"except" is not understood. Name the days to keep, or use the exclude option.')
    if re.match(r"(?:bi|semi)-?(?:weekly|monthly|annual)", text):
        raise ScheduleError('it has two meanings. Write it like "every 2 weeks" or "every monday and thursday".')
    if found := re.fullmatch(_HOURLY, text):
        return f"{int(found[1] or found[2] or 0)} * * * *"
    rest, times = split_times(text)
    if days := _days("daily" if times and not rest else rest):
        return f"{_clock(times or [time(0)])} {days}"
    if times:
        raise ScheduleError(f"{quote(rest)} does not name days of the week, month or year. {_EXAMPLES}")
    if found := re.fullmatch(rf"every (other )?({UNIT})", text):
        unit = read_duration(f"1 {found[2]}")
        return 2 * unit if found[1] else _ON_THE_CLOCK.get(unit, unit)
    amount = re.sub(r"^half(?: an?)?[ -]", "half a ", text.removeprefix("every "))
    if re.match(_STARTS_AS_DURATION, amount):
        if re.search(r" (?:on|at|between|from|during) ", amount):
            raise ScheduleError('an interval cannot keep to set days or hours. Use cron, as in "*/5 9-16 * * MON-FRI".')
        return read_duration(amount)
    raise ScheduleError(f"it is not a phrase or a cron expression. {_EXAMPLES}")


def _clock(times: list[time]) -> str:
    fields = [sorted({getattr(each, name) for each in times}) for name in ("second", "minute", "hour")]
    seconds, minutes, hours = fields
    if len(seconds) * len(minutes) * len(hours) != len(set(times)):
        raise ScheduleError("one cron expression cannot say exactly these times. Give each time its own schedule.")
    return " ".join(_list(values) for values in (fields[1:] if seconds == [0] else fields))


def _list(values: list[int] | list[str]) -> str:
    return ",".join(dict.fromkeys(map(str, values)))


def _days(text: str) -> str | None:
    """Return the day of month, month and weekday fields, if the text names days."""
    for words, fields in _CALENDAR.items():
        if text in words.split("|"):
            return fields
    if found := re.fullmatch(rf"(?:(?:yearly|annually|every year),? on |every )({DATE})", text):
        month, day = month_and_day(found[1])
        return f"{day} {month} *"
    if found := re.fullmatch(_MONTHLY, text):
        return _monthly(found)
    return _weekly(text)


def _weekly(text: str) -> str | None:
    text = re.sub(r"^(?:(?:weekly|every week),? on |(?:on )?every |on )(?:the (?=weekend))?", "", text)
    terms = []
    for item in re.split(AND, text):
        found = re.fullmatch(rf"(?:every |on |from )?{_WEEK_ITEM}", item)
        if not found:
            return None
        first, last = found.groups()
        if (last and first in _WEEK_PARTS) or (not last and item.startswith("from ")):
            return None
        terms.append(_WEEK_PARTS.get(first) or "-".join(str(WEEKDAYS[name]) for name in (first, last) if name))
    return f"* * {_list(terms)}"


def _monthly(found: re.Match[str]) -> str | None:
    ranks = ["L" if word == "last" else str(ordinal(word)) for word in re.findall(_RANK, found["ranks"])]
    months = _list([MONTHS[name] for name in re.findall(MONTH, found["months"] or "")]) or "*"
    what, lead = found["what"], found["lead"] or ""
    at_an_end = {"1", "L"}.issuperset(ranks)
    # "every second monday" and "every 2nd day of the month" may mean every other one; "last friday" may be past.
    if not found["scope"] and "month" not in lead and (what or lead != "on "):
        return None
    if lead == "every " and what == "day" and not at_an_end:
        return None
    if what in WEEKDAYS:
        return f"* {months} " + _list([f"{WEEKDAYS[what]}{'L' if rank == 'L' else '#' + rank}" for rank in ranks])
    if what == "weekday":
        return f"{_list([rank + 'W' for rank in ranks])} {months} *" if at_an_end else None
    return f"{_list(ranks)} {months} *"
