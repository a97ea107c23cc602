"""Cron schedules: fields matched against a zone's wall clock.

Inside this module times are whole seconds. A `wall` is what the zone's clock shows, counted as if it were UTC.
"""

from bisect import bisect_left
from itertools import pairwise
from zoneinfo import ZoneInfo

from fastapi_cron.schedules.base import Schedule
from fastapi_cron.schedules.days import first_day, shared_days
from fastapi_cron.schedules.fields import HOUR, MINUTE, SECOND, expand
from fastapi_cron.schedules.text import ScheduleError
from fastapi_cron.schedules.zones import DAY, Span, span_at

_YEAR = 366 * DAY
# The year 2100, by which every zone has only its regular yearly clock changes.
_STANDING_RULES = 4_102_444_800


class Cron(Schedule):
    """Five cron fields, or six with seconds first. Make one with `parse_schedule`."""

    __slots__ = ("_days", "_fixed", "_hours", "_last", "_minutes", "_per_day", "_seconds")

    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        fields = expression.upper().split()
        super().__init__(" ".join(fields), zone)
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
        # A fixed time fires once on a day when the clocks change. A wildcard follows the clock as it is.
        self._fixed = minutes[0] != "*" and hours[0] != "*"
        self._last = (0, 0)
        may_be_skipped = not self._fixed and len(self._days.months) < 12 and len(self._hours) < 24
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

    def following(self, after: int) -> int:
        """Return the first fire strictly after `after`."""
        # Many jobs share a schedule, so the last answer is cached. It is one tuple, which threads replace atomically.
        asked, fire = self._last
        if asked <= after < fire:
            return fire
        start = after // 1000 + 1
        second = self._first(start, start + 400 * _YEAR)
        assert second is not None, "an expression that never fires is refused when it is built"
        self._last = (after, second * 1000)
        return second * 1000

    def count(self, after: int, until: int) -> int:
        """Return the number of fires later than `after` and no later than `until`."""
        start = after // 1000 + 1
        end = until // 1000 + 1
        total = 0
        while start < end:
            span = span_at(self._zone, start)
            stop = min(span.end, end)
            wall = self._wall(start, span)
            second_wall = start + span.offset + 1
            # All the times that the clocks skipped make one fire, at `start`.
            total += min(1, self._count_walls(wall, second_wall))
            total += self._count_walls(max(wall, second_wall), stop + span.offset)
            start = stop
        return total

    def latest(self, after: int, until: int) -> int | None:
        """Return the last fire later than `after` and no later than `until`, if there is one."""
        fire = self.following(after)
        if fire > until:
            return None
        start = fire // 1000
        end = until // 1000 + 1
        later = range(start + 1, end)
        return (start + bisect_left(later, True, key=lambda second: self._first(second, end) is None)) * 1000

    def _first(self, start: int, end: int) -> int | None:
        """Return the first fire from `start` up to, but not including, `end`."""
        while start < end:
            span = span_at(self._zone, start)
            fire = max(start, self._first_wall(self._wall(start, span)) - span.offset)
            if fire < span.end:
                return fire if fire < end else None
            start = span.end
        return None

    def _wall(self, second: int, span: Span) -> int:
        """Return the earliest wall time that can fire at `second` or later in its span."""
        if not self._fixed:
            return second + span.offset
        # Fixed times continue from the wall time at which the clocks changed. That includes the times which the clocks
        # skip, and leaves out the second pass of the times which they repeat.
        stopped_at = span.start + span.offset_before
        return stopped_at if second == span.start else max(stopped_at, second + span.offset)

    def _first_wall(self, wall: int) -> int:
        today, clock = divmod(wall, DAY)
        passed = self._passed(clock)
        day = first_day(self._days, today + (passed == self._per_day))
        rest, second = divmod(passed if day == today else 0, len(self._seconds))
        hour, minute = divmod(rest, len(self._minutes))
        return day * DAY + self._hours[hour] * 3600 + self._minutes[minute] * 60 + self._seconds[second]

    def _count_walls(self, start: int, end: int) -> int:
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
