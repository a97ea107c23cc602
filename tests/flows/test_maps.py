"""`flow.map`."""

import pytest

from fastapi_cron import INJECTED, ArgumentError, Flow, StepFailedError, task
from fastapi_cron import flow as flow_module
from tests.engine.interference import lose_reply, once
from tests.flows.support import held_up, listed, recorded, result_of, started, state_of
from tests.support import eventually


def mapping(step, count, **options):
    @task
    async def workflow(flow: Flow = INJECTED) -> list[int | str]:
        results = await flow.map(step, ({"value": n} for n in range(count)), **options)
        return [each.message if isinstance(each, StepFailedError) else each for each in results]

    return workflow


@pytest.mark.parametrize("count", [0, 1, 1100])
async def test_results_come_in_the_order_of_the_calls(world, count):
    @task
    async def step(value: int) -> int:
        await world.sleep(value % 3)
        return value

    workflow = mapping(step, count)
    run = await started(world, await world.start(workflow, step, concurrency=1000), workflow)
    await world.advance(10)
    assert await result_of(run) == list(range(count))


async def test_the_steps_are_shared_among_the_nodes(world):
    step = recorded("step", world, 1)
    workflow = mapping(step, 8)
    registry = await world.start(workflow, step, concurrency=2)
    await world.start(workflow, step, concurrency=2)
    run = await started(world, registry, workflow)
    await world.advance(2)
    assert await state_of(run) == "succeeded"
    assert len({each.node for each in await registry.runs(parent=run)}) == 2


async def test_the_lowest_failure_is_raised_once_all_have_ended(world):
    step = recorded("step", world, 1)
    step.broken = {1, 3}
    workflow = mapping(step, 5)
    run = await started(world, await world.start(workflow, step, concurrency=1), workflow)
    await world.advance(4)
    assert await state_of(run) == "queued"
    await world.advance(1)
    assert step.run_ids[1] in (await run.refresh()).error
    assert await listed(run) == [("step", "failed")]


async def test_failures_may_be_returned(world):
    step = recorded("step")
    step.broken = {1}
    workflow = mapping(step, 3, return_exceptions=True)
    run = await started(world, await world.start(workflow, step), workflow)
    assert await result_of(run) == [0, "step is broken", 2]


async def test_the_parents_progress_follows_its_steps_without_a_replay(world):
    step = recorded("step", world, 1)
    workflow = mapping(step, 4)
    run = await started(world, await world.start(workflow, step, concurrency=1), workflow)
    await world.advance(3)
    later = await run.refresh()
    assert (later.progress, later.message) == (75, "step: 3 of 4")
    assert later.attempts == run.attempts


async def test_a_bad_call_is_refused_before_any_is_stored(world):
    step = recorded("step")

    @task
    async def workflow(flow: Flow = INJECTED):
        await flow.map(step, [{"value": 1}, {"value": "two"}])

    run = await started(world, await world.start(workflow, step), workflow)
    assert run.error.startswith("ArgumentError: Item 1: step")
    assert step.calls == []


async def test_an_endless_list_of_calls_is_refused(world, monkeypatch):
    monkeypatch.setattr(flow_module, "MAX_MAP", 10)
    step = recorded("step")

    @task
    async def workflow(flow: Flow = INJECTED):
        with pytest.raises(ArgumentError, match="up to 10 calls"):
            await flow.map(step, iter(dict, None))

    assert (await started(world, await world.start(workflow, step), workflow)).state == "succeeded"


async def test_a_map_that_was_cut_short_stores_only_the_missing_steps(world):
    step = recorded("step")
    workflow = mapping(step, 1500)
    registry = await world.start(workflow, step, concurrency=500)
    once(world.line(registry), "insert", lose_reply, lambda rows: len(rows) == 1000)
    run = await started(world, registry, workflow)
    await world.advance(1)
    assert await result_of(run) == list(range(1500))
    assert len(step.calls) == 1500


async def test_a_cancel_reaches_the_steps_that_are_still_being_stored(world):
    step = recorded("step")
    workflow = mapping(step, 1500)
    registry = await world.start(workflow, step)
    run = await registry.using(delay=1).enqueue(workflow)
    world.jump(1)
    async with held_up(world, registry, "insert", lambda rows: len(rows) == 1000):
        await run.cancel()
        await eventually(lambda: registry.runs(workflow, state="cancelled"))
    assert step.calls == []
    assert await registry.counts() == {"queued": 0, "running": 0, "succeeded": 0, "failed": 0, "cancelled": 1001}


async def test_steps_with_an_order_key_go_in_the_order_of_the_calls(world):
    order = []

    @task(order_key="account")
    async def post(account: int, entry: int):
        await world.sleep(3 - entry)
        order.append(entry)

    @task
    async def workflow(flow: Flow = INJECTED):
        await flow.map(post, [{"account": 1, "entry": entry} for entry in range(3)])
        await flow.step(post, 1, 3)

    await started(world, await world.start(workflow, post), workflow)
    await world.advance(10)
    assert order == [0, 1, 2, 3]
