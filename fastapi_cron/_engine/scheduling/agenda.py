"""One timer for any number of schedules."""

import heapq
from typing import TYPE_CHECKING

from fastapi_cron._engine.scheduling.entry import Entry, next_look
from fastapi_cron._engine.service import Duty
from fastapi_cron._util.clock import NEVER

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node


class Agenda(Duty):
    """A duty with one timer for any number of schedules."""

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self._instants: list[int] = []
        self._entries: dict[int, list[Entry]] = {}

    def plan(self, entry: Entry) -> None:
        """Look at `entry` when its cursor says, and not when it was last planned for."""
        wake = next_look(entry.name, entry.rule, entry.cursor, self.clock.real)
        if wake < entry.not_before:
            wake = entry.not_before
        if wake == entry.wake:
            return
        entry.wake = wake
        if wake in self._entries:
            self._entries[wake].append(entry)
        elif wake < NEVER:
            self._entries[wake] = [entry]
            heapq.heappush(self._instants, wake)
            self.wake(wake)

    def take_due(self, now: int, limit: int) -> list[Entry]:
        """Remove and return some of the entries that are due."""
        taken: list[Entry] = []
        while self._instants and (instant := self._instants[0]) <= now and len(taken) < limit:
            entries, room = self._entries[instant], limit - len(taken)
            for entry in entries[:room]:
                if entry.wake == instant:
                    entry.wake = NEVER
                    taken.append(entry)
            del entries[:room]
            if not entries:
                del self._entries[heapq.heappop(self._instants)]
        return taken

    def next_due(self) -> int:
        """When the next entry is due."""
        return self._instants[0] if self._instants else NEVER
