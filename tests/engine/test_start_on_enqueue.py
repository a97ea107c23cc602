"""A run that can begin on the node that enqueues it is stored already claimed."""

import asyncio
import gc
from dataclasses import replace

import pytest

from fastapi_cron import StoreError, task
from fastapi_cron.stores import MemoryStore
from fastapi_cron.stores.urls import store_from_url
from tests.engine.interference import lasting, late_reply, lose_reply, once, outcomes, refuse
from tests.support import Switchboard, running


@pytest.fixture(autouse=True)
def _start_on_enqueue(world):
    world.tuning = replace(world.tuning, start_on_enqueue=True)


def held_insert(line):
    """Hold the next insert back. Returns an event for its being sent, and one that lets it go on."""
    sent = asyncio.Event()
    go_on = asyncio.Event()

    async def hold(call):
        sent.set()
        await go_on.wait()
        return await call()

    once(line, "insert", hold)
    return sent, go_on


async def test_the_run_needs_no_claim(world):
    registry = await world.start(job := lasting(world, 1))
    refuse(world.line(registry), "claim")
    run = await registry.enqueue(job)
    await world.advance(1)
    assert await outcomes(run) == ["succeeded"]


async def test_the_run_executes_once_if_the_reply_to_its_insert_is_lost(world):
    registry = await world.start(job := lasting(world, 1, at_most_once=True))
    once(world.line(registry), "insert", lose_reply)
    with pytest.raises(StoreError) as caught:
        await registry.enqueue(job)
    await world.advance(30, every_chore=True)
    assert await outcomes(await registry.get_run(caught.value.run_id)) == ["succeeded"]
    assert job.starts == [(0, 1)]


async def test_the_run_executes_once_if_its_caller_is_cancelled():
    line = Switchboard(MemoryStore())
    job = task(name="job", at_most_once=True)(lambda: "done")
    async with running(job, store=line, lease=60) as registry:
        sent, go_on = held_insert(line)
        caller = asyncio.create_task(registry.enqueue(job))
        await sent.wait()
        caller.cancel()
        await asyncio.wait([caller])
        await asyncio.sleep(0.02)  # A search for the unanswered claim, if there is one, comes before the insert.
        go_on.set()
        await registry.using(delay=60).enqueue(job)
        assert await (await registry.runs())[-1].result(5) == "done"


async def test_a_failed_insert_whose_caller_was_cancelled_leaves_no_unread_exception(world, monkeypatch):
    unhandled = []
    monkeypatch.setattr(asyncio.get_running_loop(), "call_exception_handler", unhandled.append)
    registry = await world.start(job := lasting(world, 1))

    async def cancel_and_fail(call):
        callers[0].cancel()
        await asyncio.wait([callers.pop()])
        raise ConnectionError("no reply")

    once(world.line(registry), "insert", cancel_and_fail)
    callers = [asyncio.create_task(registry.enqueue(job))]
    await world.advance(1)
    gc.collect()
    assert unhandled == []


async def test_a_run_whose_insert_is_in_flight_at_shutdown_stays_queued(sqlite_url):
    store = store_from_url(sqlite_url)
    line = Switchboard(store)
    job = task(name="job", at_most_once=True)(lambda: None)
    async with running(job, store=line, shutdown_timeout=0) as registry:
        sent, go_on = held_insert(line)
        caller = asyncio.create_task(registry.enqueue(job))
        await sent.wait()
        asyncio.get_running_loop().call_later(0.05, go_on.set)
    await caller
    async with running(job, store=store, work=False) as registry:
        assert [run.state for run in await registry.runs()] == ["queued"]


async def test_concurrent_enqueues_do_not_exceed_the_concurrency(world):
    registry = await world.start(job := lasting(world, 5), concurrency=2)
    await asyncio.gather(*(registry.enqueue(job) for _ in range(5)))
    await world.advance(20)
    assert [at for at, _ in job.starts] == [0, 0, 5, 5, 10]


async def test_inserts_that_lose_their_replies_do_not_exceed_the_concurrency(world):
    registry = await world.start(job := lasting(world, 5), concurrency=2)
    line = world.line(registry)
    refuse(line, "find")
    for _ in range(5):
        once(line, "insert", lose_reply)
        with pytest.raises(StoreError):
            await registry.enqueue(job)
    line.mend()
    await world.advance(4)
    assert len(job.starts) == 2
    await world.advance(20)
    assert len(job.starts) == 5


async def test_a_claim_that_loses_its_reply_keeps_its_slots(world):
    registry = await world.start(job := lasting(world, 5), concurrency=1)
    once(world.line(registry), "claim", lose_reply)
    await registry.enqueue_many(job, [{}])
    await world.advance()
    await registry.enqueue(job)
    await world.advance(4)
    assert len(job.starts) == 1


async def test_a_jobs_own_concurrency_is_not_exceeded(world):
    registry = await world.start(job := lasting(world, 5, concurrency=1))
    for _ in range(2):
        await registry.enqueue(job)
    await world.advance(20)
    assert [at for at, _ in job.starts] == [0, 5]


async def test_the_run_does_not_go_ahead_of_one_that_is_waiting(world):
    order = []

    @task
    async def job(name: str):
        order.append(name)

    registry = await world.start(job, concurrency=1)
    await registry.enqueue_many(job, [{"name": "waiting"}])
    await registry.enqueue(job, "new")
    await world.advance()
    assert order == ["waiting", "new"]


async def test_the_run_does_not_take_a_slot_that_is_freed_while_waiting_runs_are_being_claimed(world):
    order = []

    @task
    async def job(name: str):
        order.append(name)
        await world.sleep(0.2)

    registry = await world.start(job, concurrency=2)
    await registry.enqueue(job, "first")
    once(world.line(registry), "claim", late_reply(world, 0.4))
    await registry.enqueue_many(job, [{"name": "second"}, {"name": "third"}])
    await world.advance(0.3)
    await registry.enqueue(job, "new")
    await world.advance(10)
    assert order == ["first", "second", "third", "new"]
