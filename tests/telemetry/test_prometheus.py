import subprocess
import sys

import httpx
import pytest
from fastapi import FastAPI
from prometheus_client.parser import text_string_to_metric_families

from fastapi_cron import ConfigurationError, ScheduleModule, cron, interval, task
from fastapi_cron._app.blueprint import HARNESS, Harness
from fastapi_cron.telemetry.prometheus import metrics_endpoint
from tests.support import Switchboard

ODD = 'a "quoted"\nname\\'


def samples(response):
    """Values by the metric's short name and its labels' values."""
    return {
        " ".join(
            [each.name.removeprefix("fastapi_cron_"), *(each.labels[key] for key in sorted(each.labels))]
        ): each.value
        for family in text_string_to_metric_families(response.text)
        for each in family.samples
    }


class Worker:
    """A node with metrics, in the world's time and on its store."""

    def __init__(self, world, *services):
        self.app, self.line = FastAPI(), Switchboard(world.store)
        setattr(self.app.router, HARNESS, Harness(self.line, world.clock))
        module = ScheduleModule(services=services)
        for path in ("/metrics", "/twice-counts-once"):
            self.app.add_route(path, metrics_endpoint(module))
        self.running = module.run(self.app)

    async def __aenter__(self):
        self.registry = await self.running.__aenter__()
        return self

    async def __aexit__(self, *error):
        await self.running.__aexit__(*error)

    async def scrape(self):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(self.app)) as client:
            return samples(await client.get("http://app/metrics"))


@task
async def noop(): ...


async def test_duration_lateness_failures_and_last_success(world):
    @task(retries=1, backoff="1m", name=ODD)
    async def slow(fail: bool):
        await world.sleep("3s")
        if fail:
            raise OSError

    async with Worker(world, slow) as worker:
        assert (await worker.scrape())[f"runs_total {ODD} failed"] == 0
        await worker.registry.enqueue_many(slow, [{"fail": False}, {"fail": True}])
        world.jump("10s")
        await world.advance("2m")
        seen = {name.replace(ODD, "slow"): value for name, value in (await worker.scrape()).items()}
    assert seen.items() >= {
        ("runs_total slow succeeded", 1),
        ("runs_total slow failed", 1),
        ("repeats_total slow retried", 1),
        ("duration_seconds_sum slow", 9),
        ("duration_seconds_bucket slow 1.0", 0),
        ("duration_seconds_bucket slow 5.0", 3),
        ("duration_seconds_bucket slow +Inf", 3),
        ("lateness_seconds_sum slow", 20),
        ("lateness_seconds_count slow", 2),
        ("last_success_timestamp_seconds slow", world.started / 1000 + 13),
        ("last_failure_timestamp_seconds slow", world.started / 1000 + 76),
    }


async def test_an_endpoint_made_after_startup_says_so():
    app, module = FastAPI(), ScheduleModule(store="memory://")
    async with module.run(app), httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        app.add_route("/metrics", metrics_endpoint(module))
        with pytest.raises(ConfigurationError, match="before the app starts"):
            await client.get("http://app/metrics")


async def test_a_client_reads_the_totals_that_a_node_wrote_as_it_stopped(sqlite_url):
    module = ScheduleModule(services=[noop], store=sqlite_url)
    module.keep_totals()
    async with module.run() as registry:
        await (await registry.enqueue(noop)).result()
    async with module.connect() as registry:
        totals = (await registry.totals())["noop"]
    assert totals.runs == {"succeeded": 1, "failed": 0, "cancelled": 0}
    assert totals.duration.buckets[float("inf")] == 1
    assert totals.last_success
    assert totals.last_failure is None


async def test_queue_depth_and_the_age_of_what_is_due(world):
    async with Worker(world, noop) as worker:
        await worker.registry.pause_queue("default")
        await worker.registry.enqueue_many(noop, [{}, {}])
        await worker.registry.using(queue="later", delay="1d").enqueue(noop)
        await world.advance("90s")
        assert (await worker.scrape()).items() >= {
            ("queue_runs default queued", 2),
            ("queue_age_seconds default", 90),
            ("queue_age_seconds later", 0),
            ("queue_paused default", 1),
        }


async def test_totals_cover_every_node_and_outlive_restarts_and_purges(world):
    @interval("1m", distributed=False)
    async def local(): ...

    @cron("* * * * *", missed="skip")
    async def shared(): ...

    async with Worker(world, local, shared), Worker(world, local, shared):
        await world.advance("10m")
    world.jump("5m30s")
    async with Worker(world, local, shared) as worker:
        await worker.registry.purge()
        await world.advance("2s", every_chore=True)
        assert (await worker.scrape()).items() >= {
            ("runs_total local succeeded", 20),
            ("runs_total shared succeeded", 10),
            ("irregular_fires_total shared missed", 5),
        }


async def test_added_schedules_count_under_their_target_and_add_no_series(world):
    async with Worker(world, noop) as worker:
        before = await worker.scrape()
        for tenant in range(300):
            await worker.registry.add_cron(f"digest:{tenant}", "0 * * * *", noop)
        await world.advance("61m")
        after = await worker.scrape()
        assert after.keys() == before.keys()
        assert after["runs_total noop succeeded"] == 300
        for tenant in range(3):
            await worker.registry.add_timeout(f"once:{tenant}", 1, lambda: None, distributed=False)
        await world.advance("1m")
        assert (await worker.scrape())["runs_total (other) succeeded"] == 3


async def test_a_write_whose_reply_is_lost_counts_once_though_another_node_writes_meanwhile(world):
    async def lose_replies(operation, call):
        answer = await call()
        if operation == "swap" and call.args[0][0].record.name.startswith("totals/"):
            one.line.cut()
            raise ConnectionError
        return answer

    async with Worker(world, noop) as one, Worker(world, noop) as other:
        one.line.intercept = lose_replies
        for worker in (one, other):
            await (await worker.registry.get(noop)).trigger()
            await world.advance("2s", every_chore=True)
        assert await one.scrape() == {"store_up": 0}
        one.line.mend()
        await world.advance("5s", every_chore=True)
        assert (await one.scrape())["runs_total noop succeeded"] == 2


@pytest.mark.parametrize(("extra", "package"), [("prometheus", "prometheus_client"), ("opentelemetry", None)])
def test_a_missing_extra_is_named(extra, package):
    hide = f"sys.modules[{package or 'opentelemetry.trace.propagation.tracecontext'!r}] = None"
    program = f"import sys, fastapi_cron.module; {hide}; import fastapi_cron.telemetry.{extra}"
    assert (
        f"its {extra} extra" in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )


async def test_a_run_whose_claim_was_lost_is_counted_once(world):
    @task
    async def slow():
        await world.sleep(30)

    async with Worker(world, slow) as cut_off:
        await cut_off.registry.enqueue(slow)
        await world.advance(1)
        async with Worker(world, slow) as other:
            cut_off.line.cut()
            await world.advance(19)
            cut_off.line.mend()
            await world.advance(60, every_chore=True)
            scrape = await other.scrape()
    assert (scrape["runs_total slow succeeded"], scrape["runs_total slow cancelled"]) == (1, 0)
