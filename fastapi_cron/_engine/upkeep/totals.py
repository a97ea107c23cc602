"""Running totals by job, kept in the store so that the whole fleet adds to the same numbers."""

from bisect import bisect_left
from contextlib import suppress

from fastapi_cron._engine.upkeep.tallies import Tally, TallyWriter
from fastapi_cron._util.clock import SECOND
from fastapi_cron.errors import StoreError
from fastapi_cron.events import Event, EventInfo

PREFIX = "totals/"
OTHER = "(other)"
"""Stands for every job that the app does not declare."""
BUCKETS = (0.01, 0.05, 0.25, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0)
STATES = {
    Event.EXECUTION_FINISHED: "succeeded",
    Event.EXECUTION_FAILED: "failed",
    Event.EXECUTION_CANCELLED: "cancelled",
}
REPEATS = {Event.EXECUTION_RETRYING: "retried", Event.EXECUTION_RESCUED: "rescued"}
SKIPS = {Event.EXECUTION_MISSED: "missed", Event.EXECUTION_OVERLAP: "overlap"}
WORDS = STATES | REPEATS | SKIPS


def observe(totals: Tally, histogram: str, seconds: float) -> None:
    """Add to a histogram."""
    totals.sums[histogram] += seconds
    totals.sums[f"{histogram}/{bisect_left(BUCKETS, seconds)}"] += 1


def bucket_counts(totals: Tally, histogram: str) -> list[float]:
    """How many observations fell in each bucket of a histogram, and then how many beyond the last."""
    return [totals.sums[f"{histogram}/{index}"] for index in range(len(BUCKETS) + 1)]


class TotalsCounter(TallyWriter):
    """Counts what happens on this node, and adds that to the store's totals about once a second."""

    activity = "Adding to the totals"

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

    async def read(self) -> dict[str, Tally]:
        """The fleet's totals for each declared job, and for `OTHER` once it has any."""
        catalog = self._env.catalog
        names = sorted({*catalog.jobs, *catalog.schedules, OTHER})
        totals = zip(names, await self._read([PREFIX + name for name in names]), strict=True)
        return {name: each for name, each in totals if name != OTHER or each.writes}

    async def _finish(self, _: EventInfo) -> None:
        if step := self.stop():
            await step
        with suppress(StoreError):
            await self.step()

    def _count(self, event: EventInfo) -> None:
        catalog = self._env.catalog
        now = self._clock.now()
        declared = (name for name in (event.job, event.target) if name in catalog.jobs or name in catalog.schedules)
        totals = self._new[PREFIX + (next(declared, None) or OTHER)]
        # A run whose claim was lost has no state here. It goes on, and is counted where it ends.
        if (word := WORDS.get(event.type)) and (event.state or event.type not in STATES):
            totals.sums[word] += event.count if event.type in SKIPS and event.count else 1
            totals.latest[word] = now
        if event.lateness is not None:
            observe(totals, "lateness", event.lateness)
        if event.duration is not None:
            observe(totals, "duration", event.duration)
        self.wake(now + SECOND)
