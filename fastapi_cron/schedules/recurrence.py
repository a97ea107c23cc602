"""Schedules that follow an iCalendar recurrence rule.

dateutil says which days of a year a rule selects. Its own walk begins at the rule's start and cannot be stopped, so
the interval and the bounds are applied here, and the cost of a fire does not depend on the rule's age.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from datetime import date
from functools import lru_cache
from itertools import islice, pairwise
from zoneinfo import ZoneInfo

from fastapi_cron._util.clock import NEVER
from fastapi_cron.schedules.base import Schedule
from fastapi_cron.schedules.days import to_date, to_day
from fastapi_cron.schedules.rrule import RRule, to_naive
from fastapi_cron.schedules.rule_days import DayFilter, TimeFilter, chosen_indexes, times_of_day
from fastapi_cron.schedules.text import ScheduleError
from fastapi_cron.schedules.wall import LAST_WALL, SEARCHED_YEARS, WallSchedule
from fastapi_cron.schedules.zones import DAY, wall_at

_MOST_LISTED_TIMES = 10_000
_SEARCHED_DAYS = SEARCHED_YEARS * 366
_COUNTED_DAYS = 100 * 366
_MOST_DAYS = {"monthly": 31, "yearly": 366}
# Monday, 1 January 2001. A rule that has no start is checked as if it started then.
_SAMPLE_START = 978_307_200
_FIRST_WALL = -11_644_473_600  # The start of the year 1601.


class Recurrence(WallSchedule):
    """A recurrence rule that has a start. Make one with `parse_schedule`."""

    __slots__ = ("_chosen", "_days", "_end", "_first_period", "_since", "_times", "rule")

    def __init__(self, rule: RRule, zone: ZoneInfo, *, has_past: bool = False) -> None:
        """With `has_past`, the start only sets the rhythm, and there are fires before it too."""
        assert rule.start is not None
        every_hour = len(rule.byhour) == 24 or (rule.unit <= 3600 and not rule.byhour)
        every_minute = rule.unit <= 60 and not rule.byminute
        super().__init__(rule.text, zone, fixed=not (every_hour or every_minute))
        self.rule = rule = _completed(rule, rule.start)
        """The rule, with the days and times that it takes from its start."""
        assert rule.start is not None
        self._days = DayFilter.of(rule)
        self._times = TimeFilter.of(rule)
        self._first_period = rule.start - rule.start % rule.unit if rule.unit < DAY else self._period(rule.start // DAY)
        self._chosen: tuple[int | None, dict[int, list[int]]] = (None, {})
        self._since = _FIRST_WALL if has_past else rule.start
        self._end = LAST_WALL if rule.until is None else rule.until + 1
        if rule.limit:
            self._end = self._end_of_count(rule.limit)

    @property
    def shortest_gap(self) -> int:
        """The fewest milliseconds between consecutive fires, leaving daylight saving aside."""
        first = (self.rule.start or 0) // DAY
        days = list(islice(self._firing_days(first, first + _SEARCHED_DAYS), 400))
        distinct = {id(times): times for _, times in days}.values()
        gaps = [later - earlier for times in distinct for earlier, later in pairwise(times)]
        gaps += [(day - before) * DAY + times[0] - earlier[-1] for (before, earlier), (day, times) in pairwise(days)]
        return min(gaps, default=_SEARCHED_DAYS * DAY) * 1000

    @property
    def has_past(self) -> bool:
        """Whether it has fires before its start too."""
        return self._since == _FIRST_WALL

    @property
    def outlasts_count(self) -> bool:
        """Whether it has a `COUNT` that is not reached in a century."""
        return bool(self.rule.limit) and self._end == LAST_WALL

    def first_wall(self, wall: int) -> int | None:
        """Return the schedule's first wall time from this one on, if there is one."""
        wall = max(wall, self._since)
        today = wall // DAY
        for day, times in self._fires(today, min(today + _SEARCHED_DAYS, self._end // DAY + 1)):
            if (index := bisect_left(times, wall - day * DAY)) < len(times):
                found = day * DAY + times[index]
                return found if found < self._end else None
        return None

    def count_walls(self, start: int, end: int) -> int:
        """Return the number of its wall times from `start` up to, but not including, `end`."""
        start = max(start, self._since)
        end = min(end, self._end)
        days = self._fires(start // DAY, end // DAY + 1) if start < end else ()
        return sum(bisect_left(times, end - day * DAY) - bisect_left(times, start - day * DAY) for day, times in days)

    def _fires(self, first: int, end: int) -> Iterator[tuple[int, Sequence[int]]]:
        """Like `_firing_days`, without what `EXDATE` excludes."""
        excluded = self.rule.excluded_times
        for day, times in self._firing_days(first, end):
            if day in self.rule.excluded_days:
                continue
            if excluded and (unwanted := {wall % DAY for wall in excluded if wall // DAY == day}):
                yield day, [time for time in times if time not in unwanted]
            else:
                yield day, times

    def _firing_days(self, first: int, end: int) -> Iterator[tuple[int, Sequence[int]]]:
        """The days from `first` up to `end` on which the rule fires, each with its times."""
        rule = self.rule
        parts = self._times
        days = self._days.between(first, min(end, LAST_WALL // DAY))
        if rule.unit < DAY:
            for day in days:
                first_period = 0 if rule.window else (self._first_period - day * DAY) % parts.step
                if first_period < DAY and (times := times_of_day(parts, first_period)):
                    yield day, times
            return
        all_times = times_of_day(parts, 0)
        chooses = rule.bysetpos and rule.unit > DAY
        if not all_times or (chooses and not chosen_indexes(rule.bysetpos, _most_days(rule) * len(all_times))):
            return
        for day in days:
            period = self._period(day)
            if (period - self._first_period) % rule.interval:
                continue
            if not chooses:
                yield day, all_times
            elif chosen := self._chosen_in(period, all_times).get(day):
                yield day, chosen

    def _period(self, day: int) -> int:
        """The number of the day, week, month or year that holds a day."""
        freq = self.rule.freq
        if freq == "daily":
            return day
        if freq == "weekly":
            return (day + 3 - self.rule.wkst) // 7  # Day 0 was a Thursday.
        when = to_date(day)
        return when.year if freq == "yearly" else when.year * 12 + when.month - 1

    def _first_day(self, period: int) -> int:
        if self.rule.freq == "weekly":
            return period * 7 - 3 + self.rule.wkst
        year, month = (period, 0) if self.rule.freq == "yearly" else divmod(period, 12)
        return to_day(date(year, month + 1, 1))

    def _chosen_in(self, period: int, times: Sequence[int]) -> dict[int, list[int]]:
        """The times that `BYSETPOS` chooses in a week, a month or a year, by day."""
        cached, chosen = self._chosen
        if cached != period:
            days = list(self._days.between(self._first_day(period), self._first_day(period + 1)))
            chosen = {}
            for index in chosen_indexes(self.rule.bysetpos, len(days) * len(times)):
                day, time = divmod(index, len(times))
                chosen.setdefault(days[day], []).append(times[time])
            self._chosen = period, chosen
        return chosen

    def _end_of_count(self, left: int) -> int:
        """The wall time just after the last fire. As in iCalendar, the fires that `EXDATE` excludes are counted."""
        today, clock = divmod(self._since, DAY)
        for day, times in self._firing_days(today, today + _COUNTED_DAYS):
            if day == today:
                left += bisect_left(times, clock)
            if left <= len(times):
                return day * DAY + times[left - 1] + 1
            left -= len(times)
        return LAST_WALL


class FloatingRecurrence(Schedule):
    """A recurrence rule without `DTSTART`. Each method counts from the instant that it is given."""

    __slots__ = ("_sample", "rule")

    def __init__(self, rule: RRule, zone: ZoneInfo) -> None:
        super().__init__(rule.text, zone)
        self.rule = rule
        self._sample = Recurrence(rule._replace(start=_SAMPLE_START, interval=1, limit=None), zone, has_past=True)

    @property
    def shortest_gap(self) -> int:
        """The fewest milliseconds between consecutive fires, leaving daylight saving aside."""
        return _started(self, _SAMPLE_START, True).shortest_gap

    @property
    def needs_start(self) -> bool:
        """Whether its fires depend on the day on which it is registered."""
        rule = self.rule
        return bool(rule.limit or not rule.names_days or (rule.interval > 1 and not rule.window))

    def starting(self, instant: int, *, exact: bool = False) -> Recurrence:
        """The schedule that counts from an instant.

        An `exact` instant acts as `DTSTART`. Otherwise the rule does not take its time of day from the instant.
        """
        wall = wall_at(self._zone, min(max(instant // 1000, _FIRST_WALL), LAST_WALL))
        if not (exact or self.rule.limit):
            wall = wall - wall % min(self.rule.unit, DAY) if self.needs_start else _SAMPLE_START
        return _started(self, wall, exact)

    def following(self, after: int) -> int:
        """Return the first fire strictly after `after`, or `NEVER`."""
        return self.starting(after).following(after)

    def count(self, after: int, until: int) -> int:
        """Return the number of fires later than `after` and no later than `until`."""
        return self.starting(after).count(after, until)

    def latest(self, after: int, until: int) -> int | None:
        """Return the last fire later than `after` and no later than `until`, if there is one."""
        return self.starting(after).latest(after, until)


def make_recurrence(rule: RRule, zone: ZoneInfo) -> Recurrence | FloatingRecurrence:
    """Build a rule's schedule, or give the reason why it is refused."""
    _check_density(rule)
    endless = rule._replace(until=None, limit=None)
    if rule.start is None:
        endless = endless._replace(start=_SAMPLE_START, interval=1, excluded_days=(), excluded_times=())
    if not _ever_fires(Recurrence(endless, zone)):
        raise ScheduleError(
            f"it never fires, as no time in {SEARCHED_YEARS} years meets all its parts. Change or remove one of them."
        )
    schedule = FloatingRecurrence(rule, zone) if rule.start is None else Recurrence(rule, zone)
    sample = schedule.starting(_SAMPLE_START * 1000) if isinstance(schedule, FloatingRecurrence) else schedule
    if sample.outlasts_count:
        raise ScheduleError("its COUNT would take more than 100 years. Lower it, or remove it.")
    if rule.start is not None and not _ever_fires(sample):
        cause = "UNTIL is before its first fire" if rule.until is not None else "EXDATE excludes every fire"
        raise ScheduleError(f"it never fires, as {cause}. Correct the dates.")
    return schedule


@lru_cache(maxsize=16_384)
def _started(floating: FloatingRecurrence, wall: int, exact: bool) -> Recurrence:
    rule = floating.rule
    zone = floating.zone
    start = wall if exact else wall - wall % min(rule.unit, DAY)
    has_past = not (exact or rule.limit)
    schedule = Recurrence(rule._replace(start=start, limit=None), zone, has_past=has_past)
    first = schedule.first_wall(wall)
    if first is None:
        # From this start the interval passes over every day that the rule names, so it counts from such a day instead.
        first = floating._sample.first_wall(wall)
    elif not rule.limit:
        return schedule
    return schedule if first is None else Recurrence(rule._replace(start=first), zone, has_past=has_past)


def _ever_fires(schedule: Recurrence) -> bool:
    # Not only its wall times count, as the zone's clocks may skip them all.
    return schedule.following(((schedule.rule.start or 0) - DAY) * 1000) < NEVER


def _check_density(rule: RRule) -> None:
    fields = ((rule.byhour, 3600, 24), (rule.byminute, 60, 60), (rule.bysecond, 1, 60))
    times = 1
    for values, unit, size in fields:
        times *= len(values) or (size if unit >= rule.unit else 1)
    if rule.filters_times and times > _MOST_LISTED_TIMES * (rule.interval if rule.unit < DAY else 1):
        raise ScheduleError(
            f"its BYHOUR, BYMINUTE and BYSECOND select more than {_MOST_LISTED_TIMES:,} times a day. "
            'Use cron for that, as in "*/5 * 9-17 * * *".'
        )


def _most_days(rule: RRule) -> int:
    """The most days that a rule can select in one week, month or year."""
    return _MOST_DAYS.get(rule.freq) or len(rule.byday) or 7


def _completed(rule: RRule, start: int) -> RRule:
    """Take from the start whatever a rule leaves unsaid about its days and times."""
    moment = to_naive(start)
    if not rule.names_days:
        if rule.freq == "weekly":
            rule = rule._replace(byday=((moment.weekday(), 0),))
        else:
            months = rule.bymonth or ((moment.month,) if rule.freq == "yearly" else ())
            rule = rule._replace(bymonthday=(moment.day,), bymonth=months)
    if rule.window:
        return rule
    return rule._replace(
        byhour=rule.byhour or ((moment.hour,) if rule.unit > 3600 else ()),
        byminute=rule.byminute or ((moment.minute,) if rule.unit > 60 else ()),
        bysecond=rule.bysecond or ((moment.second,) if rule.unit > 1 else ()),
    )
