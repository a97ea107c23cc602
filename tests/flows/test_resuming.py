"""A signal's sender resumes the workflow itself, if the workflow could begin on its node."""

import asyncio
from dataclasses import replace

import pytest

from fastapi_cron import INJECTED, Flow, StoreError, task
from tests.engine.interference import lasting, lose_reply, once, outcomes, refuse
from tests.flows.support import Number, result_of, started, state_of


@pytest.fixture(autouse=True)
def _as_in_production(world):
    world.tuning = replace(world.tuning, start_on_enqueue=True)


@task
async def waiter(offset: int = 0, flow: Flow = INJECTED) -> int:
    return offset + await flow.wait(Number)


async def test_it_takes_no_claim_and_keeps_its_arguments(world):
    world.tuning = replace(world.tuning, replay_often=False)
    registry = await world.start(waiter)
    run = await started(world, registry, waiter, 40)
    refuse(world.line(registry), "claim")
    await run.signal(Number, 2)
    await world.advance()
    assert await result_of(run) == 42


async def test_it_does_not_begin_before_the_signal_is_stored(world):
    async def slowly(call):
        await asyncio.sleep(0.05)
        return await call()

    registry = await world.start(waiter)
    run = await started(world, registry, waiter)
    once(world.line(registry), "swap", slowly)
    await run.signal(Number, 7)
    await world.advance()
    assert await result_of(run) == 7


async def test_a_claim_whose_reply_is_lost_costs_no_attempt(world):
    registry = await world.start(waiter)
    run = await started(world, registry, waiter)
    once(world.line(registry), "update", lose_reply)
    with pytest.raises(StoreError, match="send it again"):
        await run.signal(Number, 7)
    await world.advance("1s")
    assert await result_of(run) == 7
    assert "lost" not in await outcomes(run)


async def test_it_waits_again_if_the_signal_could_not_be_stored(world):
    registry = await world.start(waiter)
    run = await started(world, registry, waiter)
    refuse(world.line(registry), "swap")
    with pytest.raises(StoreError, match="send it again"):
        await run.signal(Number, 7)
    world.line(registry).mend()
    await world.advance("1s")
    assert (await run.refresh()).waiting_for == "signal number"


async def test_it_respects_a_full_node_and_a_pause(world):
    hog = lasting(world, 5)
    registry = await world.start(waiter, hog, concurrency=1)
    run = await started(world, registry, waiter)
    await registry.enqueue(hog)
    await run.signal(Number, 7)
    await registry.pause_queue("default")
    await world.advance("10s")
    await run.signal(Number, 8)
    await world.advance("10s")
    assert await state_of(run) == "queued"
    await registry.resume_queue("default")
    await world.advance()
    assert await result_of(run) == 7
