"""`watch()`, and how it and `result()` learn of a run's changes."""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager

import pytest
from fastapi import Depends, FastAPI

from fastapi_cron import (
    INJECTED,
    JobContext,
    RunCancelledError,
    RunNotFoundError,
    ScheduleModule,
    SchedulerRegistry,
    interval,
    task,
)
from fastapi_cron._engine.runs.tracker import Tracker
from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores import MemoryStore
from fastapi_cron.stores.urls import store_from_url
from fastapi_cron.testing import AsyncFakeTime
from tests.servers import SHARED_STORES, STORES
from tests.support import Switchboard, eventually, running

WAKING_STORES = [kind for kind in STORES if kind != "mysql"]


@task
async def echo(text: str = "") -> str:
    return text


def stepping(decorator=task):
    """A job that reports 25% and 75%, and takes each step only when the semaphore is released."""
    permits = asyncio.Semaphore(0)

    async def steps(ctx: JobContext = INJECTED) -> str:
        for percent in (25, 75):
            await permits.acquire()
            ctx.progress(percent)
        await permits.acquire()
        return "done"

    return decorator(steps), permits


async def step_through(run, permits):
    """Let the job take its next step each time that its last one has been seen."""
    seen = []
    async with asyncio.timeout(20):
        async for snapshot in run.watch():
            if snapshot.state != "queued":
                seen.append((snapshot.state, snapshot.progress))
                permits.release()
    return seen


STEPS = [("running", None), ("running", 25), ("running", 75), ("succeeded", 100)]


@pytest.fixture
def shared(url_of, namespace):
    """`shared(kind)` is the options with which several modules share a store."""
    return lambda kind: {"store": store_from_url(url_of(kind)), "namespace": namespace}


@pytest.fixture
def no_polls(monkeypatch):
    """Only a wake-up can make a waiter read its run again."""
    monkeypatch.setattr(Tracker, "_next_poll", lambda *_: NEVER)


@asynccontextmanager
async def waiter_node(role, *jobs, **options):
    if role == "client":
        opened = ScheduleModule(services=jobs, **options).connect()
    else:
        opened = running(*jobs, **options, **({"work": False} if role == "idle" else {"queues": ["other"]}))
    async with opened as registry:
        yield registry


def count_calls(line):
    calls = Counter()

    async def count(operation, call):
        calls[operation] += 1
        answer = await call()
        if operation == "fetch":
            calls["bytes"] += sum(len(str(field)) for row in answer for field in row)
        return answer

    line.intercept = count
    return calls


@pytest.mark.parametrize("kind", STORES)
async def test_a_client_sees_each_change_of_a_run(shared, kind):
    job, permits = stepping()
    options = shared(kind)
    async with running(job, **options), waiter_node("client", job, **options) as client:
        assert await step_through(await client.enqueue(job), permits) == STEPS


@pytest.mark.usefixtures("no_polls")
@pytest.mark.parametrize(
    ("kind", "role"), [*((kind, "client") for kind in WAKING_STORES), ("memory", "idle"), ("memory", "worker")]
)
async def test_a_waiter_is_woken_by_the_node_that_executes_the_run(shared, kind, role):
    job, permits = stepping()
    options = shared(kind)
    async with running(job, **options), waiter_node(role, job, **options) as waiter, asyncio.timeout(20):
        run = await waiter.enqueue(job)
        result = asyncio.create_task(run.result())
        await asyncio.sleep(0.5)  # A waiter's request to be woken has no answer that could be awaited.
        assert await step_through(run, permits) == STEPS
        assert await result == "done"


@pytest.mark.usefixtures("no_polls")
@pytest.mark.parametrize("decorator", [task, interval("1h", distributed=False)], ids=["stored", "local"])
async def test_a_run_is_watched_on_its_own_node_without_polls(decorator):
    job, permits = stepping(decorator)
    async with running(job) as registry:
        assert await step_through(await (await registry.get(job)).trigger(), permits) == STEPS


@pytest.mark.usefixtures("no_polls")
async def test_a_waiter_is_woken_when_a_client_cancels_the_run(shared):
    options = shared("memory")
    async with running(echo, **options) as registry, waiter_node("client", echo, **options) as client:
        run = await registry.using(delay="1h").enqueue(echo)
        result = asyncio.create_task(run.result(20))
        await (await client.get_run(run.id)).cancel()
        with pytest.raises(RunCancelledError):
            await result


@task(background=True)
def watch_from_child(run_id: str, ctx: JobContext = INJECTED, registry: SchedulerRegistry = Depends()) -> list[str]:
    states = []
    for snapshot in registry.sync.get_run(run_id).watch():
        states.append(snapshot.state)
        ctx.progress(1)
    return states


async def test_a_child_watches_a_run():
    async with running(echo, watch_from_child, concurrency=1) as registry, asyncio.timeout(60):
        watched = await registry.using(delay="1h").enqueue(echo)
        run = await registry.enqueue(watch_from_child, watched.id)
        async for snapshot in run.watch():
            if snapshot.progress == 1:
                await watched.retry()
                break
        states = await run.result()
    assert states[0] == "queued"
    assert states[-1] == "succeeded"


async def test_a_job_lends_its_slot_while_it_watches():
    @task
    async def parent(registry: SchedulerRegistry = Depends()) -> str:
        return [snapshot.state async for snapshot in (await registry.enqueue(echo)).watch()][-1]

    async with running(echo, parent, concurrency=1) as registry:
        assert await (await registry.enqueue(parent)).result(20) == "succeeded"


async def test_a_finished_run_is_shown_once():
    async with running(echo) as registry:
        run = await registry.enqueue(echo)
        await run.result(20)
        assert [snapshot.state async for snapshot in run.watch()] == ["succeeded"]


async def test_watching_a_run_that_is_purged_raises():
    async with running(echo) as registry, asyncio.timeout(20):
        snapshots = (await registry.using(delay="1h").enqueue(echo)).watch()
        await anext(snapshots)
        await registry.purge(echo, "queued")
        with pytest.raises(RunNotFoundError):
            await anext(snapshots)


async def test_a_watch_outlasts_an_outage():
    store = MemoryStore()
    line = Switchboard(store)
    job, permits = stepping()
    async with running(job, store=store) as worker, waiter_node("client", job, store=line) as client:
        run = await worker.enqueue(job)
        snapshots = (await client.get_run(run.id)).watch()
        await anext(snapshots)
        line.cut()
        following = asyncio.ensure_future(anext(snapshots))
        for _ in range(3):
            permits.release()
        await run.result(20)
        line.mend()
        assert (await asyncio.wait_for(following, 20)).state == "succeeded"


async def test_a_watch_passes_virtual_time():
    @task
    async def slow(ctx: JobContext = INJECTED):
        for percent in (25, 75):
            await time.sleep("1m")
            ctx.progress(percent)
        await time.sleep("1m")

    async with AsyncFakeTime(FastAPI(lifespan=ScheduleModule(services=[slow]))) as time:
        run = await time.registry.using(delay="1h").enqueue(slow)
        assert [(each.state, each.progress) async for each in run.watch()] == [("queued", None), *STEPS]


@pytest.mark.parametrize("kind", SHARED_STORES)
async def test_a_long_result_reaches_a_client_whole(shared, kind):
    options = shared(kind)
    async with running(echo, **options), waiter_node("client", echo, **options) as client:
        assert await (await client.enqueue(echo, "x" * 10_000)).result(20) == "x" * 10_000


async def test_idle_waiters_share_reads_that_leave_out_the_arguments():
    line = Switchboard(MemoryStore())
    async with waiter_node("client", echo, store=line) as client:
        runs = await client.enqueue_many(echo, [{"text": "x" * 200_000}] * 20)
        calls = count_calls(line)
        waiters = [asyncio.create_task(run.result()) for run in runs]
        await eventually(lambda: calls["fetch"] >= 10)
        for waiter in waiters:
            waiter.cancel()
        assert 20 * 50 < calls["bytes"] / calls["fetch"] < 20 * 200


async def test_nothing_is_sent_about_runs_that_nobody_awaits():
    line = Switchboard(store := MemoryStore())
    async with running(echo, store=line) as worker, waiter_node("client", echo, store=store) as client:
        other = asyncio.create_task((await client.using(delay="1h").enqueue(echo)).result())
        calls = count_calls(line)
        await client.enqueue_many(echo, [{}] * 50)

        async def drained():
            return (await worker.counts())["succeeded"] == 50

        await eventually(drained)
        other.cancel()
        assert calls["notify"] == 0
