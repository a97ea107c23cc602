"""The base class of schedules."""

from abc import ABC, abstractmethod
from datetime import datetime
from zoneinfo import ZoneInfo

from fastapi_cron._util.clock import EPOCH, MILLISECOND, NEVER, to_datetime
from fastapi_cron.schedules.zones import require_aware


class Schedule(ABC):
    """An immutable series of instants, called fires. Integer instants are epoch milliseconds."""

    __slots__ = ("_expression", "_zone")

    def __init__(self, expression: str, zone: ZoneInfo) -> None:
        self._expression = expression
        self._zone = zone

    @property
    def expression(self) -> str:
        """Canonical text, which `parse_schedule` reads back to an equal schedule."""
        return self._expression

    @property
    def zone(self) -> ZoneInfo:
        """The time zone in which fires are worked out and shown."""
        return self._zone

    @property
    @abstractmethod
    def shortest_gap(self) -> int:
        """The fewest milliseconds between consecutive fires, leaving daylight saving aside."""

    @abstractmethod
    def following(self, after: int) -> int:
        """Return the first fire strictly after `after`, or `NEVER` if no fire is left."""

    @abstractmethod
    def count(self, after: int, until: int) -> int:
        """Return the number of fires later than `after` and no later than `until`."""

    @abstractmethod
    def latest(self, after: int, until: int) -> int | None:
        """Return the last fire later than `after` and no later than `until`, if there is one."""

    def starting(self, instant: int) -> "Schedule":
        """The schedule as it is when registered at an instant. Only a rule without `DTSTART` depends on that."""
        return self

    def next_after(self, moment: datetime) -> datetime | None:
        """Return the first fire strictly after an aware datetime, in the schedule's zone; `None` if none is left."""
        fire = self.following((require_aware(moment) - EPOCH) // MILLISECOND)
        return to_datetime(fire, self._zone) if fire < NEVER else None

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Schedule):
            return NotImplemented
        return self._expression == other._expression and self._zone.key == other._zone.key

    def __hash__(self) -> int:
        return hash((self._expression, self._zone.key))

    def __str__(self) -> str:
        return self._expression

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._expression!r} in {self._zone.key}>"
