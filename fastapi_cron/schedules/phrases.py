"""Recurring phrases, compiled to a cron expression, a recurrence rule or a period."""

import re
from contextlib import suppress
from datetime import time, timedelta

from fastapi_cron.schedules.durations import UNIT, read_duration
from fastapi_cron.schedules.fields import HOUR, MINUTE, SECOND, expand
from fastapi_cron.schedules.fields import MONTH as MONTH_FIELD
from fastapi_cron.schedules.fields import WEEKDAY as WEEKDAY_FIELD
from fastapi_cron.schedules.rrule import UNITS, RRule
from fastapi_cron.schedules.text import ScheduleError, quote
from fastapi_cron.schedules.words import (
    AND,
    DATE,
    MONTH,
    MONTHS,
    NUMBERS,
    ORDINAL,
    TIME,
    WEEKDAY,
    WEEKDAYS,
    any_of,
    month_and_day,
    ordinal,
    read_time,
    split_times,
)
from fastapi_cron.schedules.zones import DAY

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
_WINDOW = (
    rf"(?:from )?({TIME})(?: ?- ?| to | until | till | through )({TIME})"
    rf"|between ({TIME}) and ({TIME})|after ({TIME}) and before ({TIME})"
)
_EXCEPT = rf",? (?:except|excluding|but not)(?: for)? (.+?)(?=,? (?:at |(?:from |between )?{TIME})|$)"
# "every second weekday" does not mean "every second, on weekdays".
_STEP = rf"(?:^|,? )every (.+?)(?=,? (?:on|every|during|from|(?<!every second )(?:weekday|weekend|{WEEKDAY})s?)\b|$)"
_EVERY_NTH = (
    rf"every (?P<count>other|[0-9]{{1,4}}|{any_of(NUMBERS)}) "
    r"(?:(?P<unit>day|week|month)s?(?:,? on (?P<days>.+))?|(?P<weekdays>.+))"
)
_PASSES_MIDNIGHT = "its window passes midnight, so its days have two meanings. Use two schedules."
_NOT_A_SCHEDULE = (
    'a window of time is not a schedule. Say how often to fire and give both ends, as in "every 30 minutes from 10pm '
    'to 5am".'
)

Meaning = str | RRule | timedelta
"""A cron expression, a recurrence rule or a period."""


def compile_phrase(text: str) -> Meaning:
    """Return the cron expression, the rule or the period that cleaned text means."""
    text = re.sub(r"\beach\b", "every", text.removesuffix("."))
    text = re.sub(r"\b(?:working|business|work) ?day", "weekday", text)
    _refuse_two_readings(text)
    text, excepted = _split_excepted(text)
    text, window = _split_window(text)
    if window:
        meaning = _within_days(text, window)
        if meaning is None:
            raise ScheduleError(_NOT_A_SCHEDULE)
    else:
        meaning = _plain(text)
    return _without(meaning, excepted) if excepted else meaning


def _plain(text: str) -> Meaning:
    """Compile a phrase that has no window and no "except"."""
    if found := re.fullmatch(_HOURLY, text):
        return f"{int(found[1] or found[2] or 0)} * * * *"
    if (found := re.fullmatch(rf"{_HOURLY},? ((?:on|every) .+)", text)) and (days := _kept_days(found[3])):
        return f"{int(found[1] or found[2] or 0)} * {days}"
    rest, times = split_times(text)
    if days := _days("daily" if times and not rest else rest):
        return f"{_clock(times or [time(0)])} {days}"
    if meaning := _every_nth(rest, times):
        return meaning
    if times:
        raise ScheduleError(f"{quote(rest)} does not name days of the week, month or year. {_EXAMPLES}")
    if found := re.fullmatch(rf"every (other )?({UNIT})", text):
        unit = read_duration(f"1 {found[2]}")
        return 2 * unit if found[1] else _ON_THE_CLOCK.get(unit, unit)
    if meaning := _within_days(text, None):
        return meaning
    if found := re.fullmatch(r"every \S+ months", text):
        raise ScheduleError(f'months have no fixed length. Name the day, as in "{found[0]} on the 1st".')
    amount = _amount(text.removeprefix("every "))
    if re.match(_STARTS_AS_DURATION, amount):
        if re.search(r" (?:on|at|between|from|during) ", amount):
            raise ScheduleError(
                'the days or hours of this interval are not understood. Write it like "every 15 minutes on weekdays '
                'from 9am to 5pm" or "every 2 weeks on friday". To set its first fire, use starts_at.'
            )
        return read_duration(amount)
    raise ScheduleError(f"it is not a phrase, a rule or a cron expression. {_EXAMPLES}")


def _refuse_two_readings(text: str) -> None:
    if re.match(r"(?:bi|semi)-?(?:weekly|monthly|annual)", text):
        raise ScheduleError('it has two meanings. Write it like "every 2 weeks" or "every monday and thursday".')
    if found := re.match(rf"every ({ORDINAL}) ({WEEKDAY})s?\b(?!.*\b(?:month|monthly|{MONTH})\b)", text):
        rank, day = found.groups()
        monthly = f'"{rank} {day} of the month"'
        if not 2 <= ordinal(rank) <= 5:
            raise ScheduleError(f'it does not say of what. Write it like "first {day} of the month".')
        weekly = f"every other {day}" if ordinal(rank) == 2 else f"every {ordinal(rank)} weeks on {day}"
        raise ScheduleError(f'it has two meanings. In place of {quote(found[0])}, write "{weekly}" or {monthly}.')


def _amount(text: str) -> str:
    return re.sub(r"^half(?: an?)?[ -]", "half a ", text)


def _split_excepted(text: str) -> tuple[str, set[int]]:
    """Take a clause such as "except on sundays" out of a phrase. Returns the rest, and the weekdays that it names."""
    found = re.search(_EXCEPT, text)
    if not found:
        return text, set()
    if not (days := _weekly(found[1])):
        raise ScheduleError(
            f'"except" takes days of the week, and {quote(found[1])} is not one. For holidays or other dates, use the '
            "calendar option."
        )
    return text[: found.start()] + text[found.end() :], set(expand(WEEKDAY_FIELD, days.split()[-1]))


def _without(meaning: Meaning, excepted: set[int]) -> Meaning:
    """Leave some weekdays out of a compiled phrase."""
    if isinstance(meaning, timedelta):
        meaning = _stepped(meaning, "* * *", None) or meaning
    if isinstance(meaning, str) and re.fullmatch(r".* \* \S+ [-0-9,*]+", meaning):
        rest, _, weekdays = meaning.rpartition(" ")
        if kept := sorted(set(expand(WEEKDAY_FIELD, weekdays)) - excepted):
            return f"{rest} {_list(kept)}"
    elif isinstance(meaning, RRule) and (meaning.unit <= DAY or (meaning.freq == "weekly" and meaning.byday)):
        if meaning.window and meaning.window[1] < meaning.window[0]:
            raise ScheduleError(_PASSES_MIDNIGHT)
        days = meaning.byday or _rule_weekdays("*")
        if kept_days := tuple(day for day in days if (day[0] + 1) % 7 not in excepted):
            return meaning._replace(byday=kept_days)
    else:
        raise ScheduleError('"except" needs a phrase that names days of the week, as in "every day except sunday".')
    raise ScheduleError('it never fires, as "except" leaves no day. Name fewer days there.')


def _split_window(text: str) -> tuple[str, tuple[int, int] | None]:
    """Take words such as "from 9am to 5pm" out of a phrase. Returns the rest, and the two times in seconds."""
    if found := re.search(rf"(?:^|,? )(?:{_WINDOW})(?=,? |$)", text):
        first, last = (_seconds(read_time(each)) for each in found.groups() if each)
        if first == last:
            raise ScheduleError("its window ends when it begins. For the whole day, leave the window out.")
        return (text[: found.start()] + text[found.end() :]).strip(", "), (first, last)
    if re.search(rf"(?:^| )(?:from|between) (?:[0-9]{{1,2}} ?(?:-|to|and)|{TIME} ?(?:-|to|and) ?[0-9]{{1,2}}\b)", text):
        raise ScheduleError('its window needs two full times of day. Write it like "from 9am to 5pm".')
    if re.search(rf"(?:^| )(?:after|before|until) {TIME}", text):
        raise ScheduleError(_NOT_A_SCHEDULE)
    return text, None


def _seconds(clock: time) -> int:
    return clock.hour * 3600 + clock.minute * 60 + clock.second


def _within_days(text: str, window: tuple[int, int] | None) -> Meaning | None:
    """Compile a period shorter than a day that keeps to some days or to a window, as "every 5 minutes on weekdays"."""
    for found in re.finditer(_STEP, re.sub(r"\bhourly\b", "every hour", text)):
        amount = re.sub(rf"^(?:other |(?={UNIT}$))", lambda each: "2 " if each[0] else "1 ", _amount(found[1]))
        rest = (found.string[: found.start()] + found.string[found.end() :]).strip(", ")
        with suppress(ScheduleError):
            period = read_duration(amount)
            break
    else:
        return None
    days = _kept_days(re.sub("^during ", "on ", rest)) if rest else window and "* * *"
    return _stepped(period, days, window) if days else None


def _kept_days(text: str) -> str | None:
    """The days to which a short period keeps. By itself "every week" means Sundays, but not after "every hour"."""
    is_period = any(text in words.split("|") for words, days in _CALENDAR.items() if days != "* * *")
    return None if is_period else _days(text)


def _stepped(period: timedelta, days: str, window: tuple[int, int] | None) -> Meaning | None:
    """Fires that begin again each day, at midnight or at the window's start. `days` has three cron fields."""
    seconds, fraction = divmod(period, timedelta(seconds=1))
    if fraction or not 0 < seconds < DAY:
        return None
    freq = next(name for name in ("hourly", "minutely", "secondly") if seconds % UNITS[name] == 0)
    step = seconds // UNITS[freq]
    if not window and (24 if freq == "hourly" else 60) % step == 0:
        every = "*" if step == 1 else f"*/{step}"
        return {"hourly": f"0 {every}", "minutely": f"{every} *", "secondly": f"{every} * *"}[freq] + f" {days}"
    first, last = window or (0, DAY - 1)
    if last < first and days != "* * *":
        if last:
            raise ScheduleError(_PASSES_MIDNIGHT)
        last = DAY - 1
    return _on_days(RRule(freq, step, window=(first, last)), days)


def _every_nth(text: str, times: list[time]) -> Meaning | None:
    """Compile a phrase that counts days, weeks or months, such as "every other tuesday" or "every 3 days"."""
    found = re.fullmatch(_EVERY_NTH, text)
    if not found:
        return None
    count = 2 if found["count"] == "other" else NUMBERS.get(found["count"]) or int(found["count"].replace("zero", "0"))
    unit = found["unit"] or "week"
    named = found["days"] or found["weekdays"]
    if not count or (found["weekdays"] and found["count"] != "other"):
        return None
    if named:
        days = {"week": _weekly(named), "month": _days(f"every month on {named}")}.get(unit)
    else:  # Without days or a time, "every 3 days" is an interval.
        days = "* * *" if times else None
    if days is None or (found["weekdays"] and re.search("week(?:day|end)", named)):
        return None
    *seconds, minutes, hours = _clock(times or [time(0)]).split()
    if count == 1 and (named or unit == "day"):
        return " ".join([*seconds, minutes, hours, days])
    rule = RRule(
        {"day": "daily", "week": "weekly", "month": "monthly"}[unit],
        count,
        byhour=expand(HOUR, hours),
        byminute=expand(MINUTE, minutes),
        bysecond=expand(SECOND, seconds[0] if seconds else "0"),
    )
    return _on_days(rule, days)


def _on_days(rule: RRule, days: str) -> RRule | None:
    """Give a rule the days that three cron fields name, if a rule can say them."""
    dates, months, weekdays = days.split()
    if months != "*":
        rule = rule._replace(bymonth=expand(MONTH_FIELD, months))
    if "W" in dates or re.search("[#L]", weekdays):
        if rule.freq != "monthly":
            return None
        if "W" in dates:
            positions = tuple(-1 if each == "LW" else 1 for each in dates.split(","))
            return rule._replace(byday=_rule_weekdays("1-5"), bysetpos=positions) if _once_a_day(rule) else None
        ranked = [((int(each[0]) - 1) % 7, -1 if each[1] == "L" else int(each[2:])) for each in weekdays.split(",")]
        return rule._replace(byday=tuple(ranked))
    if dates != "*":
        return rule._replace(bymonthday=tuple(-1 if each == "L" else int(each) for each in dates.split(",")))
    return rule if weekdays == "*" else rule._replace(byday=_rule_weekdays(weekdays))


def _once_a_day(rule: RRule) -> bool:
    return len(rule.byhour) == len(rule.byminute) == len(rule.bysecond) == 1


def _rule_weekdays(field: str) -> tuple[tuple[int, int], ...]:
    return tuple(sorted(((weekday - 1) % 7, 0) for weekday in expand(WEEKDAY_FIELD, field)))


def _clock(times: list[time]) -> str:
    values = [sorted({getattr(each, name) for each in times}) for name in ("second", "minute", "hour")]
    seconds, minutes, hours = values
    if len(seconds) * len(minutes) * len(hours) != len(set(times)):
        raise ScheduleError("one cron expression cannot say exactly these times. Give each time its own schedule.")
    return " ".join(_list(each) for each in (values[1:] if seconds == [0] else values))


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
