"""Choosing which few of many lanes to claim from, since a claim costs the store something for each lane."""

from collections.abc import Collection, Sequence
from itertools import islice

from fastapi_cron._engine.runs.waiting_lanes import WaitingLane
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._util.clock import SECOND, Clock
from fastapi_cron.stores.base import Row

MANY_LANES = 24
WINDOW = 500
LASTS = SECOND


class Lookahead:
    """Reads which runs come next across all the lanes, and then offers only the lanes that hold the first of those."""

    def __init__(self, store: StoreClient, clock: Clock) -> None:
        self._store = store
        self._clock = clock
        self._upcoming: dict[str, str] = {}
        """The lane of each of the next runs, by id, in order."""
        self._arrivals: dict[WaitingLane, int] = {}
        """The count of each lane's arrivals that `_upcoming` has taken into account."""
        self._read_at = 0
        self._offered: list[str] = []

    async def narrow(self, lanes: Sequence[WaitingLane], room: int) -> Sequence[WaitingLane]:
        """The lanes that are likely to hold the next `room` runs, and those that have had new runs since."""
        self._offered = []
        if len(lanes) <= max(MANY_LANES, 2 * room):
            return lanes
        names = {lane.name for lane in lanes}
        now = self._clock.now()
        if abs(now - self._read_at) > LASTS or len(self._next(names, room)) < room:
            self._arrivals = {lane: lane.arrivals for lane in lanes}
            rows = await self._store.peek(list(names), now, WINDOW, (), False, True)
            self._upcoming = {row.id: row.lane for row in rows}
            self._read_at = now
        self._offered = self._next(names, room)
        if len(self._offered) < room:  # Some lanes are empty, which only a claim from them all can establish.
            return lanes
        wanted = {self._upcoming[run_id] for run_id in self._offered}
        chosen = [lane for lane in lanes if lane.name in wanted or self._arrivals.get(lane) != lane.arrivals]
        self._arrivals.update((lane, lane.arrivals) for lane in chosen)
        return chosen

    def taken(self, rows: Collection[Row], lanes: Sequence[WaitingLane]) -> None:
        """Record which runs a claim from those lanes has got."""
        if not self._offered:
            return
        expected = {self._upcoming[run_id] for run_id in self._offered}
        surprises = {row.lane for row in rows if self._upcoming.pop(row.id, None) is None}
        for lane in lanes:
            if lane.name in surprises and lane.name not in expected:  # Its new runs go first, and it may have more.
                self._arrivals.pop(lane, None)
        if surprises <= expected:  # Nothing went ahead of the offered runs, so other nodes have taken the rest.
            for run_id in self._offered:
                self._upcoming.pop(run_id, None)

    def _next(self, names: Collection[str], count: int) -> list[str]:
        return list(islice((run_id for run_id, lane in self._upcoming.items() if lane in names), count))
