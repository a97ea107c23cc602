"""What each job has done across the fleet, for metrics."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.upkeep.totals import BUCKETS, REPEATS, SKIPS, STATES, Totals
from fastapi_cron._util.clock import to_datetime
from fastapi_cron.errors import ConfigurationError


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


def _counts(stored: Totals, words: Iterable[str]) -> dict[str, int]:
    return {word: int(stored.sums[word]) for word in words}


def _latest(stored: Totals, word: str) -> datetime | None:
    return to_datetime(stored.latest[word]) if word in stored.latest else None


def _histogram(stored: Totals, name: str) -> Histogram:
    counts = accumulate(map(int, stored.buckets(name)))
    return Histogram(stored.sums[name], dict(zip((*BUCKETS, math.inf), counts, strict=True)))
