"""Prometheus metrics for the whole fleet, whichever worker is scraped."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from itertools import accumulate

from anyio import to_thread
from starlette.requests import Request
from starlette.responses import Response

from fastapi_cron.errors import StoreError, needing_extra
from fastapi_cron.module import ScheduleModule
from fastapi_cron.registry import SchedulerRegistry
from fastapi_cron.telemetry.totals import BUCKETS, OTHER, REPEATS, SKIPS, STATES, Tally, Totals

with needing_extra("prometheus"):
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
    from prometheus_client.exposition import choose_encoder
    from prometheus_client.registry import Collector

JOB = "job_name"
"""Prometheus keeps the label `job` for the scrape's own."""

_COUNTERS = (
    ("runs", "Runs that have finished.", "state", STATES),
    ("repeats", "Attempts after which the run was queued again.", "reason", REPEATS),
    ("irregular_fires", "Fires that were missed, or overlapped the last run.", "reason", SKIPS),
)
_TIMESTAMPS = (("last_success", "succeeded"), ("last_failure", "failed"))
_HISTOGRAMS = (
    ("duration", "How long attempts took."),
    ("lateness", "How long runs waited, from being due to their first start."),
)


def metrics_endpoint(module: ScheduleModule) -> Callable[[Request], Awaitable[Response]]:
    """Count the module's runs, and return the route that reports them. Call it before the app starts."""

    def start(registry: SchedulerRegistry) -> None:
        node = registry._node
        if Tally not in node.injector.shared:  # An app factory may run many times over one module.
            node.injector.shared[Tally] = tally = Tally(node)
            tally.listen()

    async def metrics(request: Request) -> Response:
        """The scheduler's metrics, for Prometheus."""
        registry = SchedulerRegistry(request)
        try:
            totals = await registry._node.injector.shared[Tally].read()
            scrape = _Scrape(await _fleet_metrics(registry), totals)
        except StoreError:
            scrape = _Scrape([_store_up(False)], {})
        encode, content_type = choose_encoder(request.headers.get("accept", ""))
        return Response(await to_thread.run_sync(encode, scrape), headers={"content-type": content_type})

    module.on_start(start)
    return metrics


class _Scrape(Collector):
    def __init__(self, fleet: list[Metric], totals: Mapping[str, Totals]) -> None:
        self._fleet = fleet
        self._totals = {job: each for job, each in totals.items() if job != OTHER or each.writes}

    def collect(self) -> Iterator[Metric]:
        yield from self._fleet
        for name, words, label, kinds in _COUNTERS:
            counter = CounterMetricFamily(f"fastapi_cron_{name}", words, labels=[JOB, label])
            for job, totals in self._totals.items():
                for kind in kinds.values():
                    counter.add_metric([job, kind], totals.sums[kind])
            yield counter
        for name, state in _TIMESTAMPS:
            words = f"When a run last {state}; 0 if none has."
            gauge = GaugeMetricFamily(f"fastapi_cron_{name}_timestamp_seconds", words, labels=[JOB])
            for job, totals in self._totals.items():
                gauge.add_metric([job], totals.latest.get(state, 0) / 1000)
            yield gauge
        for name, words in _HISTOGRAMS:
            histogram = HistogramMetricFamily(f"fastapi_cron_{name}_seconds", words, labels=[JOB])
            for job, totals in self._totals.items():
                buckets = zip([*map(str, BUCKETS), "+Inf"], accumulate(totals.buckets(name)), strict=True)
                histogram.add_metric([job], list(buckets), totals.sums[name])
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
        for state, count in queue.counts.items():
            runs.add_metric([queue.name, state], count)
        now = registry.now()
        age.add_metric([queue.name], max((now - (queue.next_due_at or now)).total_seconds(), 0))
        paused.add_metric([queue.name], queue.paused)
    nodes = GaugeMetricFamily("fastapi_cron_nodes", "Live nodes.", len(await registry.nodes()))
    return [_store_up(True), nodes, runs, age, paused]
