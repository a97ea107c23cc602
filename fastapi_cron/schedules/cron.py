"""Cron schedules: fields matched against a zone's wall clock."""

from bisect import bisect_left
from itertools import pairwise
from zoneinfo import ZoneInfo

from fastapi_cron.schedules.days import first_day, shared_days
from fastapi_cron.schedules.fields import HOUR, MINUTE, SECOND, expand
from fastapi_cron.schedules.text import ScheduleError
from fastapi_cron.schedules.wall import WallSchedule
from fastapi_cron.schedules.zones import DAY

_YEAR = 366 * DAY
# The year 2100, by which every zone has only its regular yearly clock changes.
_STANDING_RULES = 4_102_444_800


class Cron(WallSchedule):
    """Five cron fields, or six with seconds first. Make one with `parse_schedule`."""

    __slots__ = ("_days", "_hours", "_minutes", "_per_day", "_seconds")

    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        fields = expression.upper().split()
        text = " ".join(fields)
        if len(fields) not in (5, 6):
            raise ScheduleError(
                f"it has {len(fields)} fields. Write five (minute, hour, day of month, month, weekday), "
                "or six with seconds first."
            )
        self._seconds = expand(SECOND, fields.pop(0) if len(fields) == 6 else "0")
        minutes, hours, days, months, weekdays = fields
        self._minutes = expand(MINUTE, minutes)
        self._hours = expand(HOUR, hours)
        self._days = shared_days(days, months, weekdays)
        self._per_day = len(self._hours) * len(self._minutes) * len(self._seconds)
        super().__init__(text, zone, fixed=minutes[0] != "*" and hours[0] != "*" and len(self._hours) < HOUR.size)
        may_be_skipped = not self.fixed and len(self._days.months) < 12 and len(self._hours) < 24
        if may_be_skipped and self._first(_STANDING_RULES, _STANDING_RULES + 50 * _YEAR) is None:
            raise ScheduleError(f"it never fires, as the clocks in {zone.key} skip that time. Choose another hour.")

    @property
    def shortest_gap(self) -> int:
        """The fewest milliseconds between consecutive fires, leaving daylight saving aside."""
        gaps = []
        spread = 0
        for values, unit in ((self._seconds, 1), (self._minutes, 60), (self._hours, 3600)):
            gaps += [(later - earlier) * unit - spread for earlier, later in pairwise(values)]
            spread += (values[-1] - values[0]) * unit
        if not gaps or min(gaps) > DAY - spread:
            gaps.append(self._days.shortest_gap * DAY - spread)
        return min(gaps) * 1000

    def first_wall(self, wall: int) -> int:
        """Return the schedule's first wall time from this one on."""
        today, clock = divmod(wall, DAY)
        passed = self._passed(clock)
        day = first_day(self._days, today + (passed == self._per_day))
        rest, second = divmod(passed if day == today else 0, len(self._seconds))
        hour, minute = divmod(rest, len(self._minutes))
        return day * DAY + self._hours[hour] * 3600 + self._minutes[minute] * 60 + self._seconds[second]

    def count_walls(self, start: int, end: int) -> int:
        """Return the number of its wall times from `start` up to, but not including, `end`."""
        if start >= end:
            return 0
        first, start_clock = divmod(start, DAY)
        last, end_clock = divmod(end, DAY)
        includes = self._days.includes
        whole_days = sum(map(includes, range(first, last))) * self._per_day
        return whole_days - includes(first) * self._passed(start_clock) + includes(last) * self._passed(end_clock)

    def _passed(self, clock: int) -> int:
        """Return how many times the schedule has fired on a matching day, `clock` seconds after midnight."""
        hour, minute, second = clock // 3600, clock // 60 % 60, clock % 60
        minutes = bisect_left(self._hours, hour) * len(self._minutes)
        seconds = 0
        if hour in self._hours:
            minutes += bisect_left(self._minutes, minute)
            if minute in self._minutes:
                seconds = bisect_left(self._seconds, second)
        return minutes * len(self._seconds) + seconds
