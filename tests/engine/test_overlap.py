"""Runs that are made by hand obey their schedule's `overlap`."""

import asyncio

import httpx
import pytest
from fastapi import Depends, FastAPI

from fastapi_cron import RunFailedError, RunStateError, ScheduleModule, SchedulerRegistry, interval, task
from tests.support import eventually, running

KINDS = ["stored", "local", "added", "added local"]


async def start_billing(world, kind, **options):
    """A node with an hourly job named billing that takes 10 s, and the list of the seconds at which it starts."""
    starts = []

    async def bill():
        starts.append(world.elapsed)
        await world.sleep(10)

    options["distributed"] = "local" not in kind
    if "added" in kind:
        job = task(bill)
        registry = await world.start(job)
        await registry.add_interval("billing", "1h", job, **options)
    else:
        job = interval("1h", name="billing", **options)(bill)
        registry = await world.start(job)
    return registry, job, starts


@pytest.mark.parametrize("overlap", ["skip", "queue"])
@pytest.mark.parametrize("kind", KINDS)
async def test_triggered_runs_wait_their_turn(world, kind, overlap):
    registry, _, starts = await start_billing(world, kind, overlap=overlap)
    await world.advance(3601)
    runs = [await (await registry.get("billing")).trigger() for _ in range(3)]
    await world.advance(1)
    assert [(await run.refresh()).state for run in runs] == ["queued"] * 3
    await world.advance(60)
    assert starts == [3600, 3610, 3620, 3630]
    assert [(await run.refresh()).started_at.second for run in runs] == [10, 20, 30]


@pytest.mark.parametrize("kind", KINDS)
async def test_triggered_runs_overlap_where_that_is_allowed(world, kind):
    registry, _, starts = await start_billing(world, kind, overlap="allow")
    for _ in range(2):
        await (await registry.get("billing")).trigger()
    await world.advance(1)
    assert starts == [0, 0]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_waiting_run_can_be_cancelled_without_holding_up_the_next(world, kind):
    registry, _, starts = await start_billing(world, kind)
    _, second, third = [await (await registry.get("billing")).trigger() for _ in range(3)]
    await second.cancel()
    await world.advance(60)
    assert starts == [0, 10]
    assert (await third.refresh()).state == "succeeded"


@pytest.mark.parametrize("kind", KINDS)
async def test_retry_does_not_let_a_waiting_run_jump_its_turn(world, kind):
    registry, _, starts = await start_billing(world, kind)
    _, second = [await (await registry.get("billing")).trigger() for _ in range(2)]
    await second.retry()
    await world.advance(60)
    assert starts == [0, 10]


@pytest.mark.parametrize("kind", KINDS)
async def test_removing_a_schedule_cancels_its_waiting_runs(world, kind):
    registry, _, starts = await start_billing(world, kind)
    for _ in range(3):
        await (await registry.get("billing")).trigger()
    await world.advance(1)
    await registry.remove("billing")
    await world.advance(60)
    assert starts == [0]


async def test_a_waiting_run_survives_the_death_of_its_node(world):
    doomed, job, starts = await start_billing(world, "stored")
    runs = [await (await doomed.get("billing")).trigger() for _ in range(2)]
    await world.advance(1)
    await world.crash(doomed)
    survivor = await world.start(job)
    await world.advance(60, every_chore=True)
    assert [(await survivor.get_run(run.id)).state for run in runs] == ["succeeded"] * 2
    assert starts[2] - starts[1] >= 10


@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "mysql", "redis", "mongodb"])
async def test_execute_and_run_now_wait_their_turn_on_a_real_store(url_of, namespace, kind):
    events, go = [], asyncio.Event()

    @interval("1h", name="billing")
    async def bill():
        events.append("start")
        await go.wait()
        await asyncio.sleep(0)
        events.append("end")
        return "billed"

    module = ScheduleModule(services=[bill], store=url_of(kind), namespace=namespace)
    app = FastAPI()
    app.include_router(module.router(dependencies=[Depends(lambda: None)]))
    transport = httpx.ASGITransport(app)
    async with module.run(app) as registry, httpx.AsyncClient(transport=transport, base_url="http://test") as client:
        job = await registry.get(bill)
        await job.trigger()
        await eventually(lambda: events)
        (await client.post("/api/job/run", params={"name": "billing"}, json={})).raise_for_status()
        executing = asyncio.create_task(job.execute())

        async def all_stored():
            return len(await registry.runs(bill)) == 3

        await eventually(all_stored)
        go.set()
        assert await executing == "billed"
        await eventually(lambda: len(events) == 6)
    assert events == ["start", "end"] * 3


@interval("1h")
async def on_loop(registry: SchedulerRegistry = Depends()):
    await (await registry.get(on_loop)).execute()


@interval("1h", distributed=False)
async def local(registry: SchedulerRegistry = Depends()):
    await (await registry.get(local)).execute()


@interval("1h")
def on_thread(registry: SchedulerRegistry = Depends()):
    registry.sync.get(on_thread).execute()


@interval("1h", background=True)
def in_child(registry: SchedulerRegistry = Depends()):
    registry.sync.get(in_child).execute()


@interval("1h")
async def awaits_trigger(registry: SchedulerRegistry = Depends()):
    run = await (await registry.get(awaits_trigger)).trigger()
    try:
        await run.result()
    finally:
        await run.cancel()


@interval("1h")
async def by_execute(registry: SchedulerRegistry = Depends()):
    await (await registry.get(go_between)).execute()


@interval("1h")
async def by_enqueue(registry: SchedulerRegistry = Depends()):
    await (await registry.enqueue(go_between, "by_enqueue")).result()


@task
async def go_between(name: str = "by_execute", registry: SchedulerRegistry = Depends()):
    await (await registry.get(name)).execute()


@pytest.mark.parametrize("job", [on_loop, local, on_thread, in_child, awaits_trigger, by_execute, by_enqueue])
async def test_a_job_that_executes_itself_gets_an_error(job):
    async with running(job, go_between, shutdown_timeout=0) as registry, asyncio.timeout(20):
        with pytest.raises(RunFailedError if job is by_enqueue else RunStateError, match="must not overlap"):
            await (await registry.get(job)).execute()
