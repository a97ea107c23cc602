"""The store has done what a node asked, but the node hears of it late or never."""

import asyncio

import pytest

from fastapi_cron import Event, JobContext, StoreError, task
from fastapi_cron.stores import MemoryStore
from fastapi_cron.stores.urls import store_from_url
from tests.engine.interference import lasting, late_reply, late_request, lose_reply, once, outcomes, refuse
from tests.support import Switchboard, eventually, heard, running

KINDS = ["memory", "postgresql", "mongodb"]
ENDINGS = Event.EXECUTION_RETRYING, Event.EXECUTION_FINISHED, Event.EXECUTION_CANCELLED


@pytest.mark.parametrize("kind", KINDS)
async def test_a_retry_that_begins_before_its_failure_is_confirmed_executes_once(kind, url_of, namespace):
    line = Switchboard(store_from_url(url_of(kind)))
    attempts = []

    @task(retries=1, backoff=0)
    async def job(ctx: JobContext):
        attempts.append(ctx.attempt)
        if ctx.attempt == 1:
            raise ValueError
        line.mend()

    async with running(job, store=line, namespace=namespace, poll_interval="50ms") as registry:
        events = heard(registry, *ENDINGS)
        refuse(line, "update")
        once(line, "update", lose_reply)
        run = await registry.enqueue(job)
        await run.result(20)
        assert await outcomes(run) == ["failed", "succeeded"]
    assert attempts == [1, 2]
    assert [event.type for event in events] == [Event.EXECUTION_RETRYING, Event.EXECUTION_FINISHED]


@pytest.mark.parametrize("kind", KINDS)
async def test_a_run_that_returns_to_its_node_after_an_outage_finishes_once(kind, url_of, namespace):
    store = store_from_url(url_of(kind))
    line = Switchboard(store)
    options = {"namespace": namespace, "poll_interval": "50ms", "lease": "600ms"}

    @task
    async def job(ctx: JobContext):
        line.cut() if ctx.attempt == 1 else line.mend()

    async with running(job, store=line, **options) as registry:
        finished = heard(registry, Event.EXECUTION_FINISHED)
        run = await registry.enqueue(job)
        async with running(store=store, **options) as rescuer:
            seen = await rescuer.get_run(run.id)

            async def rescued():
                return await outcomes(seen) == ["lost"]

            await eventually(rescued)
        refuse(line, "update")
        await run.result(20)
    assert [event.attempt for event in finished] == [2]


async def test_a_failure_is_reported_although_another_node_has_already_retried_the_run(world):
    @task(retries=1, backoff=0)
    async def job(ctx: JobContext):
        await world.sleep(1)
        if ctx.attempt == 1:
            raise ValueError

    first = await world.start(job)
    events = heard(first, *ENDINGS)
    run = await first.enqueue(job)
    await world.advance()
    await world.start(job)
    refuse(world.line(first), "claim")
    once(world.line(first), "update", lose_reply)
    await world.advance(5)
    assert await outcomes(run) == ["failed", "succeeded"]
    assert [event.type for event in events] == [Event.EXECUTION_RETRYING]


async def test_a_late_confirmation_of_a_failure_leaves_the_retry_its_claim(world):
    @task(retries=1, backoff=0)
    async def job(ctx: JobContext):
        if ctx.attempt == 1:
            raise ValueError
        await world.sleep(5)

    registry = await world.start(job)
    events = heard(registry, *ENDINGS)
    once(world.line(registry), "update", late_reply(world, 3))
    await registry.enqueue(job)
    await world.advance(10)
    assert [event.type for event in events] == [Event.EXECUTION_RETRYING, Event.EXECUTION_FINISHED]


async def test_a_claim_whose_reply_is_read_late_is_renewed_meanwhile(world):
    worker = await world.start(job := lasting(world, 1))
    await world.start()
    once(world.line(worker), "claim", late_reply(world, 25))
    run = await worker.enqueue(job)
    await world.advance(40)
    assert await outcomes(run) == ["succeeded"]


@pytest.mark.parametrize("claim", ["held", "reply is late", "reply is lost"])
async def test_a_node_does_not_rescue_its_own_run_whose_renewal_is_late(world, claim):
    registry = await world.start(job := lasting(world, 40))
    line = world.line(registry)
    if claim == "reply is lost":
        once(line, "claim", lose_reply)
        once(line, "find", late_request(world, 25), when=lambda query: query.token)
    else:
        once(line, "now", late_request(world, 25))
        once(line, "claim", late_reply(world, 0 if claim == "held" else 20))
    run = await registry.enqueue(job)
    await world.advance(120)
    assert await outcomes(run) == ["succeeded"]


async def test_limited_runs_whose_claim_loses_its_reply_are_started_once(world):
    """Runs of two limited jobs are claimed with one token, in a call that loses its reply."""
    first = lasting(world, 2, name="first", concurrency=1)
    second = lasting(world, 2, name="second", concurrency=1)
    registry = await world.start(first, second)
    for job in (first, second):
        await registry.using(delay=0.1).enqueue(job)
    line = world.line(registry)
    lost = once(line, "update", lose_reply, when=lambda writes: len(writes) == 2)
    once(line, "renew", late_reply(world, 3))
    await world.advance(20)
    assert lost
    assert len(first.starts) == 1
    assert len(second.starts) == 1


async def test_enqueues_behind_a_failed_one_do_not_each_wait_for_the_store():
    line = Switchboard(MemoryStore())
    sent = asyncio.Event()
    give_up = asyncio.Event()

    async def hang(call):
        sent.set()
        await give_up.wait()
        raise ConnectionError("no reply")

    async with running(job := task(name="job")(lambda: None), store=line, work=False) as registry:
        once(line, "insert", hang)
        first = asyncio.create_task(registry.enqueue(job))
        await sent.wait()
        behind = asyncio.create_task(registry.enqueue(job))
        asyncio.get_running_loop().call_soon(give_up.set)
        errors = await asyncio.gather(first, behind, return_exceptions=True)
    assert [type(error) for error in errors] == [StoreError, StoreError]


async def test_a_run_that_is_queued_during_an_empty_claim_does_not_wait_for_a_poll(world):
    registry = await world.start(job := lasting(world, 0))
    await registry.enqueue(job)

    async def enqueue_meanwhile(call):
        rows = await call()
        refuse(world.line(registry), "heads")
        await registry.enqueue(job)
        return rows

    once(world.line(registry), "claim", enqueue_meanwhile)
    await world.advance()
    assert len(job.starts) == 2


async def test_a_place_that_is_freed_while_the_limit_is_being_read_is_used_at_once(world):
    registry = await world.start(job := lasting(world, 60, concurrency=1))
    first = await registry.enqueue(job)
    await registry.enqueue(job)
    await world.advance(4.99)

    async def cancel_meanwhile(call):
        records = await call()
        await first.cancel()
        await first.refresh()
        return records

    is_full = once(world.line(registry), "read", cancel_meanwhile)
    await world.advance(2)
    assert is_full
    assert [at for at, _ in job.starts] == [0, 5]
