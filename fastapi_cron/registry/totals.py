"""What jobs have done across the fleet: totals for metrics, and counts over time for charts."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.upkeep import activity
from fastapi_cron._engine.upkeep.tallies import Tally
from fastapi_cron._engine.upkeep.totals import BUCKETS, REPEATS, SKIPS, STATES, bucket_counts
from fastapi_cron._util.clock import MINUTE, SECOND, to_datetime
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.registry.records import documented


@dataclass(frozen=True, slots=True)
class Histogram:
    """Lengths of time, in seconds."""

    sum: float
    buckets: dict[float, int]
    """How many were no longer than each bound. The last bound is infinity."""


@dataclass(frozen=True, slots=True)
class JobTotals:
    """One job's running totals. They outlive restarts, pruning and `purge`."""

    runs: dict[str, int]
    """Runs that `succeeded`, `failed` or were `cancelled`."""
    repeats: dict[str, int]
    """Attempts after which the run was `retried` or `rescued`."""
    irregular_fires: dict[str, int]
    """Fires that were `missed`, or met an `overlap`."""
    last_success: datetime | None
    last_failure: datetime | None
    duration: Histogram
    """How long attempts took."""
    lateness: Histogram
    """How long runs waited, from being due to their first start."""


@documented
@dataclass(frozen=True, slots=True)
class Series:
    """How often one thing happened."""

    counts: list[int]
    """The number in each bucket, oldest first."""
    total: int


@documented
@dataclass(frozen=True, slots=True)
class Throughput:
    """How stored runs ended, in 60 equal buckets. The last holds the present. Pruning and retries change no count."""

    start: datetime
    bucket_seconds: int
    succeeded: Series
    failed: Series
    """Runs that failed with no attempt left."""
    retried: Series
    """Attempts that failed or lost their node, after which the run was queued again."""


async def read_throughput(node: Node, job: str | None, minutes: int) -> Throughput:
    """The counts of the shortest kept window that spans `minutes`, or else of the longest."""
    sizes = activity.BUCKET_SIZES
    size = next((each for each in sizes if each * activity.BUCKETS >= minutes * MINUTE), sizes[-1])
    end = node.env.clock.now() // size + 1
    numbers = range(end - activity.BUCKETS, end)
    buckets = await node.activity.counts(size, numbers, job)
    counts = ([bucket[outcome] for bucket in buckets] for outcome in ("succeeded", "failed", "retried"))
    return Throughput(to_datetime(numbers.start * size), size // SECOND, *(Series(each, sum(each)) for each in counts))


async def read_totals(node: Node) -> dict[str, JobTotals]:
    """The totals of each declared job, by name."""
    if not node.env.client and not node.totals.counting:
        raise ConfigurationError(
            "This node keeps no totals. Call metrics_endpoint(module), or module.keep_totals(), before the app starts."
        )
    return {
        name: JobTotals(
            runs=_counts(stored, STATES.values()),
            repeats=_counts(stored, REPEATS.values()),
            irregular_fires=_counts(stored, SKIPS.values()),
            last_success=_latest(stored, "succeeded"),
            last_failure=_latest(stored, "failed"),
            duration=_histogram(stored, "duration"),
            lateness=_histogram(stored, "lateness"),
        )
        for name, stored in (await node.totals.read()).items()
    }


def _counts(stored: Tally, words: Iterable[str]) -> dict[str, int]:
    return {word: int(stored.sums[word]) for word in words}


def _latest(stored: Tally, word: str) -> datetime | None:
    return to_datetime(stored.latest[word]) if word in stored.latest else None


def _histogram(stored: Tally, name: str) -> Histogram:
    counts = accumulate(map(int, bucket_counts(stored, name)))
    return Histogram(stored.sums[name], dict(zip((*BUCKETS, math.inf), counts, strict=True)))
