"""A schedule in plain words."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby, product

from fastapi_cron.schedules.base import Schedule
from fastapi_cron.schedules.cron import Cron
from fastapi_cron.schedules.fields import DAY_OF_MONTH, HOUR, MINUTE, MONTH, SECOND, WEEKDAY, Field, expand
from fastapi_cron.schedules.recurrence import FloatingRecurrence, Recurrence
from fastapi_cron.schedules.rrule import UNITS, RRule, to_naive
from fastapi_cron.schedules.zones import DAY

_MOST_TIMES = 6
_PERIOD_NAMES = dict(zip(UNITS, ("second", "minute", "hour", "day", "week", "month", "year"), strict=True))
_RANKS = {"1": "first", "2": "second", "3": "third", "4": "fourth", "5": "fifth", "": "last"}


def describe_schedule(schedule: Schedule) -> str:
    """Say when a schedule fires, such as "At 09:00 on Monday to Friday". Times are those of its zone."""
    text = schedule.expression
    if isinstance(schedule, Cron):
        seconds, minutes, hours, dates, months, weekdays = ["0", *text.replace("?", "*").split()][-6:]
        times = _times(expand(HOUR, hours), expand(MINUTE, minutes), expand(SECOND, seconds))
        days = _days(dates, months, weekdays)
        daily = times.startswith("at ") and not days.startswith("on ")
        text = " ".join(filter(None, [times, "every day" * daily, days]))
    elif isinstance(schedule, Recurrence | FloatingRecurrence):
        text = _rule(schedule.rule, has_past=isinstance(schedule, Recurrence) and schedule.has_past)
    return text[0].upper() + text[1:]


def _rule(rule: RRule, *, has_past: bool) -> str:
    period = _PERIOD_NAMES[rule.freq]
    positions = [_rank(each) for each in sorted(rule.bysetpos, key=lambda each: (each < 0, each))]
    chosen = f"the {_list(positions)}" if positions else ""
    if chosen and _chooses_weekdays(rule):
        clauses = [_rhythm(rule, _rule_days(rule._replace(byday=()), f"{chosen} {_weekday_kind(rule)}"))]
    else:
        clauses = [_rhythm(rule, _rule_days(rule)), chosen and f"only {chosen} of these in each {period}"]
    if rule.start is not None and (rule.interval > 1 or not has_past) and not (rule.window and has_past):
        start = rule.start if rule.unit < DAY else rule.start // DAY * DAY
        clauses.append(f"{'counted from' if has_past else 'from'} {_moment(start)}")
    if rule.limit:
        clauses.append("once" if rule.limit == 1 else f"{rule.limit:,} times")
    if rule.until is not None:
        clauses.append(f"until {_moment(rule.until - DAY + 1 if rule.until % DAY == DAY - 1 else rule.until)}")
    if excluded := sorted([*(day * DAY for day in rule.excluded_days), *rule.excluded_times]):
        dates = _list(list(map(_moment, excluded))) if len(excluded) <= _MOST_TIMES else f"{len(excluded)} dates"
        clauses.append(f"except on {dates}")
    return ", ".join(filter(None, clauses))


def _rhythm(rule: RRule, days: str) -> str:
    """Put a rule's times, days and interval together."""
    period = _PERIOD_NAMES[rule.freq]
    every = f"every {period}" if rule.interval == 1 else f"every {rule.interval} {period}s"
    if rule.unit < DAY:
        return " ".join(filter(None, [every, _rule_times(rule), days]))
    times = _times(rule.byhour or [0], rule.byminute or [0], rule.bysecond or [0])
    if not days.startswith("on "):
        return f"{times} {every} {days}".strip()
    if rule.interval > 1:
        return f"{times} {days}, {every}"
    return f"{times} {re.sub(f'of the {period}$', f'of {every}', days)}"


def _chooses_weekdays(rule: RRule) -> bool:
    """Whether `BYSETPOS` counts only weekdays, as in "the last weekday of the month"."""
    others = rule.bymonthday or rule.byyearday or rule.byweekno or any(rank for _, rank in rule.byday)
    once_a_day = rule.unit > DAY and all(len(each) <= 1 for each in (rule.byhour, rule.byminute, rule.bysecond))
    return bool(rule.byday) and once_a_day and not others


def _rule_times(rule: RRule) -> str:
    """Describe the times of a rule that fires more often than daily."""
    if rule.window:
        first, last = (f"{to_naive(each):%H:%M:%S}".removesuffix(":00") for each in rule.window)
        return f"from {first}" + (f" to {last}" if rule.window[1] != DAY - 1 else " each day")
    words = []
    for field, values, unit in ((SECOND, rule.bysecond, 1), (MINUTE, rule.byminute, 60), (HOUR, rule.byhour, 3600)):
        if unit >= rule.unit and values:
            words.append(f"in {_numbered(field, values)}")
        elif any(values):
            words.append(f"at {_numbered(field, values)}")
    return " ".join(words)


def _rule_days(rule: RRule, chosen: str = "") -> str:
    """Describe the days of a rule, or the `chosen` days of its period. The text is empty if it selects them all."""
    months = _values(rule.bymonth, lambda month: _name(MONTH, month)) if rule.bymonth else ""
    plain = [weekday + 1 for weekday, rank in rule.byday if not rank]
    ranked = [f"the {_rank(rank)} {_name(WEEKDAY, (weekday + 1) % 7)}" for weekday, rank in rule.byday if rank]
    weekdays = _values(plain, lambda day: _name(WEEKDAY, day % 7), *ranked) if rule.byday else ""
    period = _PERIOD_NAMES[rule.freq]
    conditions = []
    if chosen:
        conditions.append(f"{chosen} of {months if months and period == 'month' else f'the {period}'}")
        months = "" if period == "month" else months
    if rule.bymonthday:
        conditions.append(f"{_counted(rule.bymonthday)} of {months or 'the month'}")
        months = ""
    if rule.byyearday:
        conditions.append(f"{_counted(rule.byyearday, ' day')} of the year")
    if ranked:
        conditions.append(f"{weekdays} of {months or ('the month' if rule.bymonth else f'the {period}')}")
        months = ""
    elif weekdays:
        conditions.append(weekdays)
    words = ["on " + ", if that is ".join(conditions)] if conditions else []
    if rule.byweekno:
        words.append(f"in {_counted(rule.byweekno, ' week')} of the year")
    return " ".join([*words, f"in {months}"] if months else words)


def _weekday_kind(rule: RRule) -> str:
    weekdays = [weekday + 1 for weekday, _ in rule.byday]
    names = " or ".join(_name(WEEKDAY, day % 7) for day in weekdays)
    return {(1, 2, 3, 4, 5): "weekday", (1, 2, 3, 4, 5, 6, 7): "day"}.get(tuple(weekdays), names)


def _counted(numbers: Sequence[int], noun: str = "") -> str:
    """Describe days or weeks by number. Negative numbers count from the end."""
    from_end = [f"the {_rank(number)}{noun or ' day'}" for number in numbers if number < 0]
    return _values([number for number in numbers if number > 0], lambda each: f"the {_ordinal(each)}{noun}", *from_end)


def _rank(number: int) -> str:
    if number < 0:
        return "last" if number == -1 else f"{_ordinal(-number)} to last"
    return _RANKS.get(str(number)) or _ordinal(number)


def _moment(wall: int) -> str:
    return f"{to_naive(wall):%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00").removesuffix(":00")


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
    return f"{number}{'th' if 11 <= number % 100 <= 13 else {1: 'st', 2: 'nd', 3: 'rd'}.get(number % 10, 'th')}"
