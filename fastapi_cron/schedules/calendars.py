"""Calendars of holidays, and schedules whose fires move away from them."""

from collections.abc import Container, Iterator, Mapping
from datetime import date
from typing import Literal

from fastapi_cron._util.text import listing, suggest
from fastapi_cron.schedules.days import to_date
from fastapi_cron.schedules.text import ScheduleError, quote
from fastapi_cron.schedules.wall import WallSchedule
from fastapi_cron.schedules.zones import DAY

OnHoliday = Literal["skip", "before", "after"]

FURTHEST_MOVE = 100
"""A fire that has no working day within this many days stays on its holiday, and is skipped."""


class Calendar:
    """A named container of dates."""

    def __init__(self, name: str, dates: Container[date]) -> None:
        self.name = name
        self.dates = dates

    def is_holiday(self, day: int) -> bool:
        """Whether a day, counted from 1970-01-01, is in the calendar."""
        try:
            return to_date(day) in self.dates
        except Exception:
            return False  # The engine asks again when a fire on that day is due, and reports the error then.

    def working_day(self, day: int, direction: int) -> int | None:
        """The nearest Monday-to-Friday day outside the calendar, after this day or, with -1, before it."""
        days = range(day + direction, day + direction * FURTHEST_MOVE, direction)
        return next((each for each in days if (each + 3) % 7 < 5 and not self.is_holiday(each)), None)


class Calendars:
    """A module's calendars. The case of a name, and the spaces around it, do not matter."""

    def __init__(self, containers: Mapping[str, Container[date]]) -> None:
        self._calendars = {name.strip().casefold(): Calendar(name, dates) for name, dates in containers.items()}

    def __iter__(self) -> Iterator[Calendar]:
        return iter(self._calendars.values())

    def get(self, name: str) -> Calendar | None:
        """The calendar that has this name."""
        return self._calendars.get(name.strip().casefold())

    def require(self, name: str) -> Calendar:
        """Like `get`, or raise `ScheduleError`."""
        if calendar := self.get(name):
            return calendar
        names = [each.name for each in self]
        remedy = f" The calendars are {listing(names)}." if names else " Add it to ScheduleModule(calendars=...)."
        raise ScheduleError(f"there is no calendar named {quote(name)}.{suggest(name, names) or remedy}")


class Shifted(WallSchedule):
    """A schedule whose fires on holidays move to the nearest working day, at the same time of day."""

    __slots__ = ("_base", "_calendar", "_direction")

    def __init__(self, base: WallSchedule, calendar: Calendar, on_holiday: OnHoliday) -> None:
        super().__init__(base.expression, base.zone, fixed=base.fixed)
        self._base = base
        self._calendar = calendar
        self._direction = -1 if on_holiday == "before" else 1

    @property
    def shortest_gap(self) -> int:
        """The shortest gap of the schedule without its moves."""
        return self._base.shortest_gap

    def following(self, after: int) -> int:
        """Return the first fire strictly after `after`, or `NEVER`."""
        self._last = (0, 0)  # No answer can be reused, as the app may change a calendar while it runs.
        return super().following(after)

    def destination(self, day: int) -> int:
        """The day to which a day's fires move. That is the day itself, unless it is a holiday."""
        moved = self._calendar.working_day(day, self._direction) if self._calendar.is_holiday(day) else None
        return day if moved is None else moved

    def first_wall(self, wall: int) -> int | None:
        """Return the schedule's first wall time from this one on, if there is one."""
        today, clock = divmod(wall, DAY)
        best = None
        last_source = None
        source = self._base.first_wall((self._sources(today)[0] if self._direction > 0 else today) * DAY)
        while source is not None and (last_source is None or source // DAY <= last_source):
            day = source // DAY
            destination = self.destination(day)
            if destination == today and source % DAY < clock:
                source = self._base.first_wall(day * DAY + clock)
                continue
            moved = destination * DAY + source % DAY
            if destination >= today and (best is None or moved < best):
                best = moved
                last_source = destination if self._direction > 0 else self._sources(destination)[-1]
            if last_source is not None and day >= last_source:
                break
            source = self._base.first_wall((day + 1) * DAY)
        return best

    def count_walls(self, start: int, end: int) -> int:
        """Return the number of its wall times from `start` up to, but not including, `end`."""
        total = 0
        for day in range(start // DAY, end // DAY + 1):
            first = max(start - day * DAY, 0)
            stop = min(end - day * DAY, DAY)
            sources = [each * DAY for each in self._sources(day) if self.destination(each) == day]
            if len(sources) == 1:
                total += self._base.count_walls(sources[0] + first, sources[0] + stop)
            else:  # Fires that land on one instant count once.
                total += len({wall % DAY for each in sources for wall in self._walls(each + first, each + stop)})
        return total

    def _sources(self, day: int) -> range:
        """The days whose fires may move to this day or past it. They reach as far as the nearest working day."""
        edge = self._calendar.working_day(day, -self._direction)
        edge = day - self._direction * FURTHEST_MOVE if edge is None else edge
        return range(edge + 1, day + 1) if self._direction > 0 else range(day, edge)

    def _walls(self, start: int, end: int) -> Iterator[int]:
        while (wall := self._base.first_wall(start)) is not None and wall < end:
            yield wall
            start = wall + 1
