"""A schedule in plain words."""

import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby, product

from fastapi_cron.schedules.base import Schedule
from fastapi_cron.schedules.cron import Cron
from fastapi_cron.schedules.fields import DAY_OF_MONTH, HOUR, MINUTE, MONTH, SECOND, WEEKDAY, Field, expand

_MOST_TIMES = 6
_RANKS = {"1": "first", "2": "second", "3": "third", "4": "fourth", "5": "fifth", "": "last"}


@lru_cache(maxsize=1024)
def describe_schedule(schedule: Schedule) -> str:
    """Say when a schedule fires, such as "At 09:00 on Monday to Friday". Times are those of its zone."""
    text = schedule.expression
    if isinstance(schedule, Cron):
        seconds, minutes, hours, dates, months, weekdays = ["0", *text.replace("?", "*").split()][-6:]
        times = _times(expand(HOUR, hours), expand(MINUTE, minutes), expand(SECOND, seconds))
        days = _days(dates, months, weekdays)
        daily = times.startswith("at ") and not days.startswith("on ")
        text = " ".join(filter(None, [times, "every day" * daily, days]))
    return text[0].upper() + text[1:]


def _times(hours: Sequence[int], minutes: Sequence[int], seconds: Sequence[int]) -> str:
    def clock(*parts: int) -> str:
        return ":".join(f"{part:02}" for part in parts[: 3 if any(seconds) else 2])

    hourly, minutely, secondly = _every(HOUR, hours), _every(MINUTE, minutes), _every(SECOND, seconds)
    if len(hours) * len(minutes) * len(seconds) <= _MOST_TIMES:
        return "at " + _list([clock(*time) for time in product(hours, minutes, seconds)])
    at_second = f"at {_numbered(SECOND, seconds)}" if any(seconds) else ""
    if secondly:
        words = secondly if len(minutes) == MINUTE.size else f"{secondly} in {_numbered(MINUTE, minutes)}"
    elif minutely:
        words = f"{minutely} {at_second}".strip()
    else:
        at_minute = f"at {_numbered(MINUTE, minutes)}" if any(minutes) or at_second else ""
        words = ", ".join(filter(None, [f"{hourly or 'every hour'} {at_minute}".strip(), at_second]))
        if hourly:
            return words
        if len(_spans(hours)) > 2:
            return ", ".join(filter(None, [f"in {_numbered(HOUR, hours)}", at_minute or "on the hour", at_second]))
    if len(hours) == HOUR.size:
        return words
    if len(spans := _spans(hours)) > 2:
        return f"{words} in {_numbered(HOUR, hours)}"
    first, last = (minutes[0], seconds[0]), (minutes[-1], seconds[-1])
    return f"{words} " + _list([f"from {clock(span[0], *first)} to {clock(span[-1], *last)}" for span in spans])


def _days(dates: str, months: str, weekdays: str) -> str:
    """Describe the three day fields. The text is empty if they match every day."""
    by_date = _terms(DAY_OF_MONTH, dates, _special_date, lambda day: f"the {_ordinal(day)}")
    by_weekday = _terms(WEEKDAY, weekdays, _special_weekday, lambda day: _name(WEEKDAY, day % 7))
    numbers = expand(MONTH, months)
    in_months = _values(numbers, lambda month: _name(MONTH, month)) if len(numbers) < MONTH.size else ""
    either = dates[0] != "*" and weekdays[0] != "*"
    if either and not (by_date and by_weekday):
        by_date = by_weekday = ""
    if by_date and either:
        return f"on {by_date} and on {by_weekday}" + (in_months and f", in {in_months}")
    if by_date:
        return f"on {by_date} of {in_months or 'every month'}" + (by_weekday and f", if that is {by_weekday}")
    if by_weekday.startswith("the "):
        return f"on {by_weekday} of {in_months or 'every month'}"
    return " ".join(filter(None, [by_weekday and f"on {by_weekday}", in_months and f"in {in_months}"]))


def _terms(field: Field, text: str, special: Callable[[str], str | None], name: Callable[[int], str]) -> str:
    """Describe a day field, whose terms may use L, W or #. The text is empty if it allows every value."""
    terms = {term: special(term) for term in text.split(",")}
    values = {value for term, words in terms.items() if not words for value in expand(field, term)}
    if len(values) == field.size:
        return ""
    # Sunday goes last, so that a weekend reads in order.
    return _values(sorted(value or 7 for value in values), name, *filter(None, terms.values()))


def _special_date(term: str) -> str | None:
    if found := re.fullmatch(r"L(?:-(\d+))?", term):
        return f"the {_ordinal(int(found[1]) + 1)} to last day" if int(found[1] or 0) else "the last day"
    if found := re.fullmatch(r"(L|\d+)W", term):
        return "the last weekday" if found[1] == "L" else f"the weekday nearest the {_ordinal(int(found[1]))}"
    return None


def _special_weekday(term: str) -> str | None:
    found = re.fullmatch(r"(\w+)(?:#0*(\d)|#?L)", term)
    return found and f"the {_RANKS[found[2] or '']} {_name(WEEKDAY, WEEKDAY.value(found[1]) % 7)}"


def _every(field: Field, values: Sequence[int]) -> str:
    """Say "every 5 minutes" if the values are evenly spaced around the field, from 0. Otherwise return empty text."""
    step, rest = divmod(field.size, len(values))
    if rest or step == field.size or list(values) != list(range(0, field.size, step)):
        return ""
    return f"every {field.name}" if step == 1 else f"every {step} {field.name}s"


def _numbered(field: Field, values: Sequence[int]) -> str:
    return f"{field.name}{'s' * (len(values) > 1)} {_values(values, str)}"


def _values(values: Sequence[int], name: Callable[[int], str], *more: str) -> str:
    parts: list[str] = []
    for span in _spans(values):
        parts += [f"{name(span[0])} to {name(span[-1])}"] if len(span) > 2 else map(name, span)
    return _list([*parts, *more])


def _spans(values: Sequence[int]) -> list[list[int]]:
    """Sorted values, grouped where they are consecutive."""
    return [[value for _, value in span] for _, span in groupby(enumerate(values), lambda each: each[1] - each[0])]


def _list(parts: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _name(field: Field, value: int) -> str:
    return next(name for name, number in field.names.items() if number == value).capitalize()


def _ordinal(number: int) -> str:
    return f"{number}{'th' if 11 <= number <= 13 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
