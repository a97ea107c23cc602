"""The days on which a cron expression fires. Days are counted from 1970-01-01 and have no zone."""

import re
from calendar import monthrange
from collections.abc import Iterator
from datetime import date
from functools import cached_property, lru_cache
from itertools import pairwise

from fastapi_cron.schedules.fields import DAY_OF_MONTH, MONTH, WEEKDAY, expand
from fastapi_cron.schedules.text import ScheduleError

_DAY_ZERO = date(1970, 1, 1).toordinal()
# Weekdays and leap years repeat every 28 years, so any possible date occurs at least twice in this range.
_SAMPLE_YEARS = range(2000, 2056)
_LAST = -1


def to_date(day: int) -> date:
    """A day as a date."""
    return date.fromordinal(day + _DAY_ZERO)


def to_day(when: date) -> int:
    """A date as a day."""
    return when.toordinal() - _DAY_ZERO


class Days:
    """The day of month, month and weekday fields, taken together."""

    def __init__(self, days: str, months: str, weekdays: str) -> None:
        self._either = days[0] not in "*?" and weekdays[0] not in "*?"
        self._dates: set[int] = set()
        self._before_end: set[int] = set()
        self._nearest: set[int] = set()
        self._weekdays: set[int] = set()
        self._ranked: set[tuple[int, int]] = set()
        for term in days.split(","):
            self._add_day("*" if days == "?" else term)
        self.months = expand(MONTH, months)
        for term in weekdays.split(","):
            self._add_weekday("*" if weekdays == "?" else term)
        if next(self._sample(), None) is None:
            raise ScheduleError("it never fires, as none of its months has such a day. Change the day or the month.")

    def _add_day(self, term: str) -> None:
        if found := re.fullmatch(r"L(?:-([0-9]+))?", term):
            offset = int(found[1] or 0)
            if offset > 30:
                raise ScheduleError(f"the offset in L-{offset} is outside 0-30.")
            self._before_end.add(offset)
        elif found := re.fullmatch(r"(L|[0-9]+)W", term):
            self._nearest.add(_LAST if found[1] == "L" else DAY_OF_MONTH.value(found[1]))
        else:
            self._dates.update(expand(DAY_OF_MONTH, term))

    def _add_weekday(self, term: str) -> None:
        if found := re.fullmatch(r"(\w+)(?:#([0-9]+)|#?L)", term):
            rank = int(found[2] or _LAST)
            if found[2] and not 1 <= rank <= 5:
                raise ScheduleError(f"the week in #{rank} is outside 1-5.")
            self._ranked.add((WEEKDAY.value(found[1]) % 7, rank))
        else:
            self._weekdays.update(expand(WEEKDAY, term))

    def includes(self, day: int) -> bool:
        """Tell whether this day matches."""
        when = to_date(day)
        if when.month not in self.months:
            return False
        number = when.day
        weekday = when.isoweekday() % 7
        by_date = number in self._dates
        by_weekday = weekday in self._weekdays
        if self._before_end or self._nearest or self._ranked:
            length = monthrange(when.year, when.month)[1]
            by_date |= length - number in self._before_end
            by_date |= any(_nearest_weekday(target, when, length) == number for target in self._nearest)
            by_weekday |= (weekday, (number + 6) // 7) in self._ranked
            by_weekday |= (weekday, _LAST) in self._ranked and number + 7 > length
        return by_date or by_weekday if self._either else by_date and by_weekday

    def search(self, day: int) -> int:
        """Return the first matching day from this one on."""
        while not self.includes(day):
            when = to_date(day)
            day += 1 if when.month in self.months else monthrange(when.year, when.month)[1] - when.day + 1
        return day

    @cached_property
    def shortest_gap(self) -> int:
        """The fewest days from one matching day to the next."""
        gaps = set()
        for earlier, later in pairwise(self._sample()):
            gaps.add(later - earlier)
            if 1 in gaps:
                break
        return min(gaps)

    def _sample(self) -> Iterator[int]:
        for year in _SAMPLE_YEARS:
            for month in self.months:
                first = to_day(date(year, month, 1))
                yield from filter(self.includes, range(first, first + monthrange(year, month)[1]))


def _nearest_weekday(target: int, month: date, length: int) -> int | None:
    number = length if target == _LAST else target
    if number > length:
        return None
    match month.replace(day=number).isoweekday():
        case 6:
            return number - 1 if number > 1 else number + 2
        case 7:
            return number + 1 if number < length else number - 2
    return number


shared_days = lru_cache(maxsize=4096)(Days)
"""A cached `Days`, so that schedules with the same three fields share one."""

first_day = lru_cache(maxsize=8192)(Days.search)
"""A cached `Days.search`."""
