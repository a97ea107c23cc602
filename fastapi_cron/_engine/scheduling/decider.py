"""Deciding about many fires in a row, without blaming a fire for the time that it spent behind the others."""

from collections import deque
from collections.abc import Iterable

from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.fires import LEAST_GRACE, Cursor, Decision
from fastapi_cron._engine.scheduling.state import ScheduleState
from fastapi_cron._jobs.rule import Rule
from fastapi_cron._util.clock import MINUTE, NEVER

LONGEST_BACKLOG = 10 * MINUTE
"""A ticker that is further behind than this is overloaded, and would never catch up unless fires counted as missed."""
PUBLISHED_STRETCHES = 8


class Backlog:
    """Remembers when a ticker was busy firing. That time makes other fires late, but never missed."""

    def __init__(self) -> None:
        self._since: int | None = None
        self._earlier: deque[tuple[int, int]] = deque()

    def begin(self, now: int) -> None:
        """Record that the ticker is busy, unless it is already."""
        if self._since is None:
            self._since = now

    def end(self, now: int) -> None:
        """Record that the ticker has caught up."""
        if self._since is not None and now - self._since > LEAST_GRACE:
            self._earlier.append((self._since, now))
            while not now - LONGEST_BACKLOG <= self._earlier[0][1] <= now:
                self._earlier.popleft()
        self._since = None

    def discard(self) -> None:
        """Forget the current stretch, because the store was failing during it."""
        self._since = None

    def latest(self) -> list[tuple[int, int]]:
        """The start and the end of the latest busy stretches. The current stretch ends at `NEVER`."""
        current = [] if self._since is None else [(self._since, NEVER)]
        return [*self._earlier, *current][-PUBLISHED_STRETCHES:]

    def inherit(self, stretches: Iterable[tuple[int, int]]) -> None:
        """Before the first fire, take over the stretches in which other nodes were busy. They may overlap."""
        for start, end in sorted(stretches):
            if self._earlier and start <= self._earlier[-1][1]:
                self._earlier[-1] = self._earlier[-1][0], max(end, self._earlier[-1][1])
            elif start < end:
                self._earlier.append((start, end))

    def as_of(self, due: int, now: int) -> int:
        """When the ticker would have come to a fire, had it not been busy with others."""
        earliest = max(due, now - LONGEST_BACKLOG)
        busy = 0 if self._since is None else max(now - max(self._since, earliest), 0)
        for start, end in reversed(self._earlier):
            if not earliest < end <= now:
                break
            busy += end - max(start, earliest)
        return now - busy


class Decider:
    """Makes the decisions of one instant. Consecutive schedules that are equal share one decision."""

    def __init__(self, now: int, backlog: Backlog, use_jitter: bool) -> None:
        self._now = now
        self._backlog = backlog
        self._use_jitter = use_jitter
        self._last: tuple[Rule, Cursor, bool, Decision] | None = None

    def decide(self, schedule: ScheduleState, busy: bool) -> Decision:
        """See `fires.decide`."""
        rule = schedule.rule
        cursor = schedule.cursor
        if rule.jitter or schedule.exclude:
            return self._decide(schedule, busy)
        last = self._last
        if last is None or last[0] is not rule or last[2] is not busy or (last[1] is not cursor and last[1] != cursor):
            last = self._last = rule, cursor, busy, self._decide(schedule, busy)
        return last[3]

    def _decide(self, schedule: ScheduleState, busy: bool) -> Decision:
        rule = schedule.rule
        cursor = schedule.cursor
        delay = fires.jitter(schedule.name, rule, cursor.due) if rule.jitter and self._use_jitter else 0
        as_of = self._backlog.as_of(cursor.due + delay, self._now)
        return fires.decide(rule, cursor, as_of, delay, busy, schedule.exclude)
