"""Schedules with a fixed period."""

from zoneinfo import ZoneInfo

from fastapi_cron._util.clock import MILLISECOND
from fastapi_cron.schedules.base import Schedule
from fastapi_cron.schedules.durations import LONGEST_DURATION, describe_duration
from fastapi_cron.schedules.text import ScheduleError


class Interval(Schedule):
    """Fires `period` milliseconds of real time apart, counted from the instant that each method is given."""

    __slots__ = ("_period",)

    def __init__(self, period: int, zone: ZoneInfo) -> None:
        if type(period) is not int or not 1 <= period <= LONGEST_DURATION // MILLISECOND:
            raise ScheduleError("an interval must be a whole number of milliseconds, from 1 millisecond to 100 years.")
        super().__init__(f"every {describe_duration(period)}", zone)
        self._period = period

    @property
    def period(self) -> int:
        """The milliseconds between fires."""
        return self._period

    @property
    def shortest_gap(self) -> int:
        """The period."""
        return self._period

    def following(self, after: int) -> int:
        """Return the instant one period after `after`."""
        return after + self._period

    def count(self, after: int, until: int) -> int:
        """Return how many whole periods lie between the two instants."""
        return max(0, (until - after) // self._period)

    def latest(self, after: int, until: int) -> int | None:
        """Return the end of the last whole period between the two instants, if there is one."""
        periods = self.count(after, until)
        return after + periods * self._period if periods else None
