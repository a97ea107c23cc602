"""The base class of schedules that follow a zone's wall clock, and their rule for daylight saving.

Inside this module times are whole seconds. A `wall` is what the zone's clock shows, counted as if it were UTC.
"""

from abc import abstractmethod
from bisect import bisect_left
from zoneinfo import ZoneInfo

from fastapi_cron._util.clock import NEVER
from fastapi_cron.schedules.base import Schedule
from fastapi_cron.schedules.zones import DAY, Span, span_at

SEARCHED_YEARS = 60
"""A schedule that has no fire for this long is over. Any date falls on any weekday within 40 years."""
LAST_WALL = 253_370_764_800
"""The start of the year 9999. No fire is looked for beyond it, as `datetime` ends soon after."""


class WallSchedule(Schedule):
    """A series of wall times, turned into instants."""

    __slots__ = ("_last", "fixed")

    def __init__(self, expression: str, zone: ZoneInfo, *, fixed: bool) -> None:
        super().__init__(expression, zone)
        self.fixed = fixed
        """A fixed time fires once on a day when the clocks change. Other schedules follow the clock as it is."""
        self._last = (0, 0)

    @abstractmethod
    def first_wall(self, wall: int) -> int | None:
        """Return the schedule's first wall time from this one on, if there is one."""

    @abstractmethod
    def count_walls(self, start: int, end: int) -> int:
        """Return the number of its wall times from `start` up to, but not including, `end`."""

    def following(self, after: int) -> int:
        """Return the first fire strictly after `after`, or `NEVER`."""
        # Many jobs share a schedule, so the last answer is cached. It is one tuple, which threads replace atomically.
        asked, fire = self._last
        if asked <= after < fire:
            return fire
        start = after // 1000 + 1
        second = self._first(start, min(start + SEARCHED_YEARS * 366 * DAY, LAST_WALL))
        if second is None:
            return NEVER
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
            total += min(1, self.count_walls(wall, second_wall))
            total += self.count_walls(max(wall, second_wall), stop + span.offset)
            start = stop
        return total

    def latest(self, after: int, until: int) -> int | None:
        """Return the last fire later than `after` and no later than `until`, if there is one."""
        fire = self.following(after)
        if fire > until:
            return None
        start = fire // 1000
        end = until // 1000 + 1
        if self._first(start + 1, end) is None:
            return fire
        later = range(start + 1, end)
        return (start + bisect_left(later, True, key=lambda second: self._first(second, end) is None)) * 1000

    def _first(self, start: int, end: int) -> int | None:
        """Return the first fire from `start` up to, but not including, `end`."""
        while start < end:
            span = span_at(self._zone, start)
            wall = self.first_wall(self._wall(start, span))
            if wall is None:
                return None
            fire = max(start, wall - span.offset)
            if fire < span.end:
                return fire if fire < end else None
            # The clocks may repeat wall times from just before `start`. Beyond those, nothing fires until near `fire`.
            start = max(span.end, fire - 2 * DAY) if span.end - start > DAY else span.end
        return None

    def _wall(self, second: int, span: Span) -> int:
        """Return the earliest wall time that can fire at `second` or later in its span."""
        if not self.fixed:
            return second + span.offset
        # Fixed times continue from the wall time at which the clocks changed. That includes the times which the clocks
        # skip, and leaves out the second pass of the times which they repeat.
        stopped_at = span.start + span.offset_before
        return stopped_at if second == span.start else max(stopped_at, second + span.offset)
