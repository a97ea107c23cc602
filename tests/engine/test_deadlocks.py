"""A job that waits for a run which needs what the job or its waiters hold gets an error."""

import asyncio

import pytest
from fastapi import Depends, FastAPI

from fastapi_cron import (
    INJECTED,
    JobContext,
    RunFailedError,
    RunStateError,
    ScheduleModule,
    SchedulerRegistry,
    interval,
    task,
)
from fastapi_cron.stores.urls import store_from_url
from fastapi_cron.testing import AsyncFakeTime
from tests.servers import STORES
from tests.support import running


def recursing(using=None, **options):
    """A job that awaits a run of itself for each tenant in `then`, one below the other."""

    @task(name="job", **options)
    async def job(tenant: int, then: list[int], registry: SchedulerRegistry = Depends()) -> str:
        if not then:
            return "done"
        try:
            return await (await registry.using(**using or {}).enqueue(job, then[0], then[1:])).result()
        except RunStateError as error:
            return str(error)

    return job


def fake_time(*jobs):
    return AsyncFakeTime(FastAPI(lifespan=ScheduleModule(services=jobs)), raise_failures=False)


@pytest.mark.parametrize(
    ("options", "then", "outcome"),
    [
        ({"order_key": "tenant"}, [1], "same order_key"),
        ({"order_key": "tenant"}, [2, 3, 1], "same order_key"),
        ({"order_key": "tenant"}, [2, 3], "done"),
        ({"concurrency": 1}, [1], "Raise concurrency"),
        ({"concurrency": 3}, [1, 1, 1], "Raise concurrency"),
        ({"concurrency": 3}, [1, 1], "done"),
        ({"concurrency": 2, "concurrency_key": "tenant"}, [2, 1, 2, 1], "Raise concurrency"),
        ({"concurrency": 2, "concurrency_key": "tenant"}, [2, 1, 2], "done"),
    ],
)
async def test_a_wait_fails_only_if_its_chain_holds_what_the_run_needs(options, then, outcome):
    async with fake_time(job := recursing(**options)) as time:
        assert outcome in await (await time.registry.enqueue(job, 1, then)).result("1m")


async def test_a_job_cannot_wait_for_its_debounced_successor():
    using = {"unique": "key", "debounce": "1s"}
    async with fake_time(job := recursing(using)) as time:
        assert "share a unique key" in await (await time.registry.using(**using).enqueue(job, 1, [1])).result("1m")


async def test_a_job_cannot_watch_a_run_that_needs_its_place():
    @task(concurrency=1)
    async def job(first: bool, registry: SchedulerRegistry = Depends()):
        if first:
            async for _ in (await registry.enqueue(job, False)).watch():
                pass

    async with fake_time(job) as time:
        with pytest.raises(RunFailedError, match="Raise concurrency"):
            await (await time.registry.enqueue(job, True)).result("1m")


@pytest.mark.parametrize("timeout", [None, "5s"], ids=["only enqueued", "gave up waiting"])
async def test_a_caller_that_is_not_waiting_is_no_ancestor(timeout):
    @task(concurrency=1)
    async def limited(first: bool, registry: SchedulerRegistry = Depends()) -> str:
        if first:
            run = await registry.enqueue(middle)
            if timeout:
                await asyncio.gather(run.result(timeout), return_exceptions=True)
            await time.sleep("1m")
        return "done"

    @task
    async def middle(registry: SchedulerRegistry = Depends()) -> str:
        await time.sleep("6s")
        return await (await registry.enqueue(limited, False)).result()

    async with fake_time(limited, middle) as time:
        await time.registry.enqueue(limited, True)
        await time.advance("2m")
        (run,) = await time.registry.runs(middle)
        assert await run.result(0) == "done"


@pytest.mark.parametrize("distributed", [True, False])
async def test_two_jobs_that_each_need_the_others_key_get_an_error(distributed):
    def job(name, other):
        @interval("1d", name=name, distributed=distributed)
        async def execute_other(registry: SchedulerRegistry = Depends()):
            await time.sleep("1s")
            await (await registry.get(other)).execute()

        return execute_other

    async with fake_time(job("a", "b"), job("b", "a")) as time:
        for name in "ab":
            await (await time.registry.get(name)).trigger()
        assert any("must not overlap" in (run.error or "") for run in await time.advance("10s"))


async def test_two_runs_that_wait_for_each_other_get_an_error():
    @task
    async def job(caller: str, ctx: JobContext = INJECTED, registry: SchedulerRegistry = Depends()):
        await (await (registry.get_run(caller) if caller else registry.enqueue(job, ctx.run_id))).result()

    async with fake_time(job) as time:
        with pytest.raises(RunFailedError, match="its own result"):
            await (await time.registry.enqueue(job, "")).result("1m")


@task(order_key="tenant")
async def ordered(tenant: int, via: str, registry: SchedulerRegistry = Depends()) -> str:
    return await (await registry.enqueue(via, tenant)).result() if via else "done"


@task(name="on_thread", queue="other")
def on_thread(tenant: int, registry: SchedulerRegistry = Depends()) -> str:
    return registry.sync.enqueue(ordered, tenant, "").result()


@task(name="in_child", queue="other", background=True)
def in_child(tenant: int, registry: SchedulerRegistry = Depends()) -> str:
    return registry.sync.enqueue(ordered, tenant, "").result()


@pytest.mark.parametrize(("kind", "via"), [*((kind, "on_thread") for kind in STORES), ("memory", "in_child")])
async def test_an_ancestor_on_another_node_is_found(url_of, namespace, kind, via):
    jobs = ordered, on_thread if via == "on_thread" else in_child
    options = {"store": store_from_url(url_of(kind)), "namespace": namespace, "shutdown_timeout": 0}
    async with running(*jobs, queues=["default"], **options) as registry, running(*jobs, queues=["other"], **options):
        with pytest.raises(RunFailedError, match=r"RunStateError.*same order_key"):
            await (await registry.enqueue(ordered, 1, via)).result(60)
