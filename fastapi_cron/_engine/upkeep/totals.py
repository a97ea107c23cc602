"""Running totals by job, kept in the store so that the whole fleet adds to the same numbers."""

from bisect import bisect_left
from collections import Counter, defaultdict
from contextlib import suppress

from pydantic import BaseModel, Field, ValidationError

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._util.clock import SECOND
from fastapi_cron.errors import StoreError
from fastapi_cron.events import Event, EventInfo
from fastapi_cron.stores.base import Change, Record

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
    """The ids of the latest additions, so that an addition whose reply was lost is not made twice."""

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


class TotalsCounter(Service):
    """Counts what happens on this node, and adds that to the store's totals about once a second."""

    activity = "Adding to the totals"

    def __init__(self, env: Environment, store: StoreClient) -> None:
        super().__init__(env)
        self._store = store
        self._new: defaultdict[str, Totals] = defaultdict(Totals)
        self._sending: dict[str, Totals] = {}
        self._write = ""

    @property
    def counting(self) -> bool:
        """Whether this node counts."""
        return self._active

    def start(self) -> None:
        """Count from now until the node stops."""
        for event in (Event.EXECUTION_STARTED, *WORDS):
            self._env.events.on(event, self._count)
        self._env.events.on(Event.SCHEDULER_STOPPED, self._finish)
        super().start()

    async def read(self) -> dict[str, Totals]:
        """The fleet's totals for each declared job, and for `OTHER` once it has any."""
        catalog = self._env.catalog
        names = sorted({*catalog.jobs, *catalog.schedules, OTHER})
        records = await self._store.records_by_name([PREFIX + name for name in names])
        totals = {name: Totals.of(records.get(PREFIX + name)) for name in names}
        return {name: each for name, each in totals.items() if name != OTHER or each.writes}

    async def step(self) -> None:
        """Write what has been counted. What a store error leaves unsent goes first the next time."""
        await self._send()
        self._sending, self._new = self._new, defaultdict(Totals)
        self._write = self._env.unique_id()
        await self._send()

    async def _finish(self, _: EventInfo) -> None:
        if step := self.stop():
            await step
        with suppress(StoreError):
            await self.step()

    def _count(self, event: EventInfo) -> None:
        catalog = self._env.catalog
        now = self._clock.now()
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
        while self._sending:
            records = await self._store.records_by_name([PREFIX + name for name in self._sending])
            changes = {}
            for name, more in self._sending.items():
                totals = Totals.of(record := records.get(PREFIX + name))
                if self._write not in totals.writes:
                    totals.add(more, self._write)
                    written = Record(PREFIX + name, self._write, value=totals.model_dump_json())
                    changes[name] = Change(record.version if record else "", written)
            verdicts = zip(changes, await self._store.swap(list(changes.values())), strict=True)
            self._sending = {name: self._sending[name] for name, verdict in verdicts if verdict != "applied"}
