"""Running totals by job, kept in the store so that the whole fleet adds to the same numbers."""

from bisect import bisect_left
from collections import Counter, defaultdict
from contextlib import suppress
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field, ValidationError

from fastapi_cron._engine.service import Duty
from fastapi_cron._util.clock import NEVER, SECOND
from fastapi_cron.errors import StoreError
from fastapi_cron.events import Event, EventInfo
from fastapi_cron.stores.base import Change, Record

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

PREFIX = "totals/"
OTHER = "(other)"
"""Stands for every job that the app does not declare."""
BUCKETS = (0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0)
REMEMBERED_WRITES = 16
STATES = {
    Event.EXECUTION_FINISHED: "succeeded",
    Event.EXECUTION_FAILED: "failed",
    Event.EXECUTION_CANCELLED: "cancelled",
}
REPEATS = {Event.EXECUTION_RETRYING: "retried", Event.EXECUTION_RESCUED: "rescued"}
SKIPS = {Event.EXECUTION_MISSED: "missed", Event.EXECUTION_OVERLAP: "overlap"}
WORDS = STATES | REPEATS | SKIPS


class Totals(BaseModel):
    """One job's numbers, or an addition to them."""

    sums: defaultdict[str, float] = Field(default_factory=lambda: defaultdict(float))
    latest: dict[str, int] = {}
    """The instant at which each kind of thing last happened."""
    writes: list[str] = []
    """The latest additions, so that one whose reply was lost is not made twice."""

    @classmethod
    def of(cls, record: Record | None) -> "Totals":
        """The totals in a record. Damaged ones start again from zero."""
        try:
            return cls.model_validate_json(record.value if record else "{}")
        except ValidationError:
            return cls()

    def observe(self, histogram: str, seconds: float) -> None:
        """Add to a histogram."""
        self.sums[histogram] += seconds
        self.sums[f"{histogram}/{bisect_left(BUCKETS, seconds)}"] += 1

    def buckets(self, histogram: str) -> list[float]:
        """How many observations fell in each bucket of a histogram, and then how many beyond the last."""
        return [self.sums[f"{histogram}/{index}"] for index in range(len(BUCKETS) + 1)]

    def add(self, more: "Totals", write: str) -> None:
        """Take in an addition."""
        for name, value in more.sums.items():
            self.sums[name] += value
        self.latest = Counter(self.latest) | Counter(more.latest)
        self.writes = [*self.writes, write][-REMEMBERED_WRITES:]


class Tally(Duty):
    """Counts what happens on one node, and adds that to the store's totals about once a second."""

    doing = "Adding to the totals"
    chore = True

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self.listening = False
        self._new: defaultdict[str, Totals] = defaultdict(Totals)
        self._sending: dict[str, Totals] = {}
        self._write = ""

    def listen(self) -> None:
        """Count from now until the node stops."""
        self.listening = True
        for event in (Event.EXECUTION_STARTED, *WORDS):
            self.node.events.on(event, self._count)
        self.node.events.on(Event.SCHEDULER_STOPPED, self._finish)
        self.start(NEVER)

    async def read(self) -> dict[str, Totals]:
        """The fleet's totals for each declared job, and for `OTHER` once it has any."""
        catalog = self.node.catalog
        names = sorted({*catalog.jobs, *catalog.schedules, OTHER})
        records = await self.node.link.read_many([PREFIX + name for name in names])
        totals = {name: Totals.of(records.get(PREFIX + name)) for name in names}
        return {name: each for name, each in totals.items() if name != OTHER or each.writes}

    async def step(self) -> int:
        """Write what has been counted. What a store error leaves unsent goes first the next time."""
        await self._send()
        self._sending, self._new, self._write = self._new, defaultdict(Totals), self.node.token()
        await self._send()
        return NEVER

    async def _finish(self, _: EventInfo) -> None:
        if step := self.stop():
            await step
        with suppress(StoreError):
            await self.step()

    def _count(self, event: EventInfo) -> None:
        catalog, now = self.node.catalog, self.clock.now()
        declared = (name for name in (event.job, event.target) if name in catalog.jobs or name in catalog.schedules)
        totals = self._new[next(declared, None) or OTHER]
        # A run whose claim was lost has no state here. It goes on, and is counted where it ends.
        if (word := WORDS.get(event.type)) and (event.state or event.type not in STATES):
            totals.sums[word] += event.count if event.type in SKIPS and event.count else 1
            totals.latest[word] = now
        if event.lateness is not None:
            totals.observe("lateness", event.lateness)
        if event.duration is not None:
            totals.observe("duration", event.duration)
        self.wake(now + SECOND)

    async def _send(self) -> None:
        link = self.node.link
        while self._sending:
            records, changes = await link.read_many([PREFIX + name for name in self._sending]), {}
            for name, more in self._sending.items():
                totals = Totals.of(record := records.get(PREFIX + name))
                if self._write not in totals.writes:
                    totals.add(more, self._write)
                    written = Record(PREFIX + name, self._write, value=totals.model_dump_json())
                    changes[name] = Change(record.version if record else "", written)
            verdicts = zip(changes, await link.swap_many(list(changes.values())), strict=True)
            self._sending = {name: self._sending[name] for name, verdict in verdicts if verdict != "applied"}
