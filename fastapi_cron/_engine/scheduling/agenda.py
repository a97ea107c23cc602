"""Schedules in the order in which they are due, so that one timer can serve them all."""

import heapq
from collections import deque

from fastapi_cron._engine.scheduling.state import ScheduleState
from fastapi_cron._util.clock import NEVER


class Agenda:
    """A priority queue of schedules. Those that are due at the same instant share one entry in the heap."""

    def __init__(self) -> None:
        self._instants: list[int] = []
        self._planned: dict[int, dict[ScheduleState, None]] = {}
        self._due: deque[ScheduleState] = deque()
        """Schedules whose instant has come, but which have not been taken yet."""
        self._due_at = NEVER

    def plan(self, schedule: ScheduleState, instant: int) -> bool:
        """Make a schedule due at `instant`, and no longer at any other. Says whether the instant is new here."""
        if instant == schedule.wake:
            return False
        if schedule.wake != NEVER:
            self._unplan(schedule)
        schedule.wake = instant
        if instant in self._planned:
            self._planned[instant][schedule] = None
            return False
        if instant < NEVER:
            self._planned[instant] = {schedule: None}
            heapq.heappush(self._instants, instant)
        return True

    def take_due(self, now: int, limit: int) -> list[ScheduleState]:
        """Remove and return up to `limit` of the schedules that are due."""
        taken: list[ScheduleState] = []
        while len(taken) < limit:
            if self._due:
                schedule = self._due.popleft()
                if schedule.wake == self._due_at:
                    schedule.wake = NEVER
                    taken.append(schedule)
            elif self._instants and self._instants[0] <= now:
                self._due_at = heapq.heappop(self._instants)
                self._due.extend(self._planned.pop(self._due_at, ()))
            else:
                break
        return taken

    def next_due(self) -> int:
        """When the next schedule is due."""
        if self._due:
            return 0
        while self._instants and self._instants[0] not in self._planned:
            heapq.heappop(self._instants)
        return self._instants[0] if self._instants else NEVER

    def _unplan(self, schedule: ScheduleState) -> None:
        others = self._planned.get(schedule.wake, {})
        others.pop(schedule, None)
        if not others:
            self._planned.pop(schedule.wake, None)
        if len(self._instants) > 2 * len(self._planned) + 100:  # Most of the heap's instants have no schedule left.
            self._instants = sorted(self._planned)
