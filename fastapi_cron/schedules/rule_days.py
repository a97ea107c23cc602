"""The days and the times of day that the `BY...` parts of a recurrence rule select.

Days are counted from 1970-01-01, and times of day in seconds from midnight.
"""

from array import array
from bisect import bisect_left
from calendar import isleap
from collections.abc import Iterator, Sequence
from datetime import MAXYEAR, UTC, date, datetime
from functools import lru_cache
from itertools import product
from typing import NamedTuple

from fastapi_cron.schedules.days import to_date, to_day
from fastapi_cron.schedules.rrule import RRule
from fastapi_cron.schedules.zones import DAY


class DayFilter(NamedTuple):
    """The parts of a rule that select days, whatever its start and its interval."""

    bymonth: tuple[int, ...]
    byweekno: tuple[int, ...]
    byyearday: tuple[int, ...]
    bymonthday: tuple[int, ...]
    byday: tuple[tuple[int, int], ...]
    wkst: int

    @classmethod
    def of(cls, rule: RRule) -> "DayFilter":
        """The filter of a rule that names its days."""
        # Days are listed a year at a time. With BYMONTH, a numbered weekday then counts within its month.
        months = rule.bymonth or (tuple(range(1, 13)) if rule.freq == "monthly" else ())
        return cls(months, rule.byweekno, rule.byyearday, rule.bymonthday, rule.byday, rule.wkst)

    def between(self, first: int, end: int) -> Iterator[int]:
        """The selected days from `first` up to, but not including, `end`."""
        for year in range(to_date(first).year, MAXYEAR + 1):
            new_year, like = _year(year)
            if new_year >= end:
                return
            days = _days_of_year(self, like)
            for index in range(bisect_left(days, first - new_year), bisect_left(days, end - new_year)):
                yield new_year + days[index]


@lru_cache(maxsize=512)
def _year(year: int) -> tuple[int, int]:
    """A year's first day, and a year whose dates, weekdays and week numbers are the same."""

    def shape(number: int) -> tuple[bool, bool, int]:
        return isleap(number - 1), isleap(number), date(number, 1, 1).weekday()

    wanted = shape(year)
    return to_day(date(year, 1, 1)), next(other for other in range(2001, 2029) if shape(other) == wanted)


@lru_cache(maxsize=8192)
def _days_of_year(parts: DayFilter, year: int) -> Sequence[int]:
    """The selected days of a year, counted from its first."""
    from dateutil import rrule

    new_year = datetime(year, 1, 1, tzinfo=UTC)
    plain = [rrule.weekday(weekday) for weekday, rank in parts.byday or product(range(7), [0]) if not rank]
    ranked = [rrule.weekday(weekday, rank) for weekday, rank in parts.byday if rank]
    days: set[int] = set()
    # Given both kinds of weekday at once, dateutil would select only the days that match both.
    for weekdays in filter(None, (plain, ranked)):
        walk = rrule.rrule(
            rrule.YEARLY,
            new_year,
            interval=10_000,  # The next period is past the last possible year, so the walk ends after this one.
            wkst=parts.wkst,
            bymonth=parts.bymonth or None,
            byweekno=parts.byweekno or None,
            byyearday=parts.byyearday or None,
            bymonthday=parts.bymonthday or None,
            byweekday=weekdays,
        )
        days.update((moment - new_year).days for moment in walk)
    return array("H", sorted(days))


class TimeFilter(NamedTuple):
    """The parts of a rule that select times of day. An empty list allows every value."""

    unit: int
    """The seconds in the rule's period, or in a day if the period is longer."""
    step: int
    """The seconds from one period in which it fires to the next. A day, if the period is a day or longer."""
    hours: tuple[int, ...]
    minutes: tuple[int, ...]
    seconds: tuple[int, ...]
    positions: tuple[int, ...]
    window: tuple[int, int] | None

    @classmethod
    def of(cls, rule: RRule) -> "TimeFilter":
        """The filter of a rule that lists its values for every field shorter than its period."""
        step = rule.unit * rule.interval if rule.unit < DAY else DAY
        positions = rule.bysetpos if rule.unit <= DAY else ()
        return cls(min(rule.unit, DAY), step, rule.byhour, rule.byminute, rule.bysecond, positions, rule.window)


@lru_cache(maxsize=4096)
def times_of_day(parts: TimeFilter, first_period: int) -> Sequence[int]:
    """The selected times of a day whose first period in the rule's rhythm begins at `first_period`."""
    if parts.window:
        first, last = parts.window
        times = range(first, first + (last - first) % DAY + 1, parts.step)
        return times if times[-1] < DAY else array("i", sorted(time % DAY for time in times))
    starts: Sequence[int] = range(first_period, DAY, parts.step)
    offsets = [0]
    for values, unit, size in ((parts.hours, 3600, 24), (parts.minutes, 60, 60), (parts.seconds, 1, 60)):
        if unit < parts.unit:
            offsets = [offset + value * unit for offset in offsets for value in values]
        elif values:
            allowed = set(values)
            starts = [start for start in starts if start // unit % size in allowed]
    if parts.positions:
        offsets = [offsets[index] for index in chosen_indexes(parts.positions, len(offsets))]
    if offsets == [0] and isinstance(starts, range):
        return starts
    return array("i", [start + offset for start in starts for offset in offsets])


@lru_cache(maxsize=1024)
def chosen_indexes(positions: tuple[int, ...], size: int) -> list[int]:
    """The indexes that `BYSETPOS` chooses among `size` fires, in order."""
    return sorted({each - 1 if each > 0 else size + each for each in positions if abs(each) <= size})
