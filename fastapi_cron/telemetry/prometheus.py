"""Prometheus metrics for the whole fleet, whichever worker is scraped."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from math import isinf
from typing import cast

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import Response

from fastapi_cron.errors import StoreError, needing_extra
from fastapi_cron.module import ScheduleModule
from fastapi_cron.registry import Histogram, JobTotals, SchedulerRegistry

with needing_extra("prometheus"):
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
    from prometheus_client.exposition import choose_encoder
    from prometheus_client.registry import Collector

JOB = "job_name"
"""The label for a job's name. Prometheus reserves `job` for the name of the scrape target."""

# Each name is also a field of `JobTotals`.
_COUNTERS = (
    ("runs", "Runs that have finished.", "state"),
    ("repeats", "Attempts after which the run was queued again.", "reason"),
    ("irregular_fires", "Fires that were missed, or overlapped the last run.", "reason"),
)
_TIMESTAMPS = (("last_success", "succeeded"), ("last_failure", "failed"))
_HISTOGRAMS = (
    ("duration", "How long attempts took."),
    ("lateness", "How long runs waited, from being due to their first start."),
)


def metrics_endpoint(module: ScheduleModule) -> Callable[[Request], Awaitable[Response]]:
    """Count the module's runs, and return the route that reports them. Call it before the app starts."""

    async def metrics(request: Request) -> Response:
        """The scheduler's metrics, for Prometheus."""
        registry = SchedulerRegistry(request)
        try:
            totals = await registry.totals()
            scrape = _Scrape(await _fleet_metrics(registry), totals)
        except StoreError:
            scrape = _Scrape([_store_up(False)], {})
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(await to_thread.run_sync(encode, scrape), headers={"content-type": content_type})

    module.keep_totals()
    return metrics


class _Scrape(Collector):
    def __init__(self, fleet: list[Metric], totals: Mapping[str, JobTotals]) -> None:
        self._fleet, self._totals = fleet, totals

    def collect(self) -> Iterator[Metric]:
        yield from self._fleet
        for name, words, label in _COUNTERS:
            counter = CounterMetricFamily(f"fastapi_cron_{name}", words, labels=[JOB, label])
            for job, totals in self._totals.items():
                for kind, count in getattr(totals, name).items():
                    counter.add_metric([job, kind], count)
            yield counter
        for name, state in _TIMESTAMPS:
            words = f"When a run last {state}; 0 if none has."
            gauge = GaugeMetricFamily(f"fastapi_cron_{name}_timestamp_seconds", words, labels=[JOB])
            for job, totals in self._totals.items():
                gauge.add_metric([job], latest.timestamp() if (latest := getattr(totals, name)) else 0)
            yield gauge
        for name, words in _HISTOGRAMS:
            histogram = HistogramMetricFamily(f"fastapi_cron_{name}_seconds", words, labels=[JOB])
            for job, totals in self._totals.items():
                spans: Histogram = getattr(totals, name)
                buckets = [("+Inf" if isinf(bound) else str(bound), count) for bound, count in spans.buckets.items()]
                histogram.add_metric([job], buckets, spans.sum)
            yield histogram


def _store_up(up: bool) -> Metric:
    return GaugeMetricFamily("fastapi_cron_store_up", "Whether the store answered this scrape.", up)


async def _fleet_metrics(registry: SchedulerRegistry) -> list[Metric]:
    runs = GaugeMetricFamily("fastapi_cron_queue_runs", "Stored runs.", labels=["queue", "state"])
    age = GaugeMetricFamily(
        "fastapi_cron_queue_age_seconds", "How long the oldest due run has waited.", labels=["queue"]
    )
    paused = GaugeMetricFamily("fastapi_cron_queue_paused", "Whether the queue is paused.", labels=["queue"])
    for queue in await registry.queues():
        for state, count in cast(Mapping[str, int], queue.counts).items():
            runs.add_metric([queue.name, state], count)
        now = registry.now()
        age.add_metric([queue.name], max((now - (queue.next_due_at or now)).total_seconds(), 0))
        paused.add_metric([queue.name], queue.paused)
    nodes = GaugeMetricFamily("fastapi_cron_nodes", "Live nodes.", len(await registry.nodes()))
    words = "Things that keep work from being done. `fastapi-cron health` names them."
    problems = GaugeMetricFamily("fastapi_cron_problems", words, len((await registry.health()).problems))
    return [_store_up(True), problems, nodes, runs, age, paused]
