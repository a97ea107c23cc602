"""Workflows whose calls interleave, through `asyncio.gather` or a `TaskGroup`."""

import asyncio
import random
from contextlib import suppress

import pytest

from fastapi_cron import INJECTED, Flow, StepFailedError, task
from tests.flows.support import Go, Number, recorded, result_of, started, state_of


@pytest.mark.parametrize("seed", range(4))
async def test_branches_get_their_own_results_in_whatever_order_they_are_replayed(world, seed):
    chance = random.Random(seed)
    calls = []

    @task
    async def double(value: int) -> int:
        calls.append(value)
        await world.sleep(chance.randint(0, 3))
        return 2 * value

    @task
    async def workflow(flow: Flow = INJECTED) -> dict[int, int]:
        async def branch(value):
            keyed = flow.using(key=value)
            doubled = await keyed.step(double, value)
            await keyed.sleep(value % 3)
            return value, await flow.using(key=f"{value} again").step(double, doubled)

        values = chance.sample([1, 3, 5, 7, 9], 5)
        return dict(await asyncio.gather(*map(branch, values)))

    run = await started(world, await world.start(workflow, double, concurrency=3), workflow)
    await world.advance(60)
    assert await result_of(run) == {1: 4, 3: 12, 5: 20, 7: 28, 9: 36}
    assert sorted(calls) == [1, 2, 3, 5, 6, 7, 9, 10, 14, 18]


@pytest.mark.parametrize("together", [True, False], ids=["two branches", "in a row"])
async def test_two_steps_with_one_identity_fail_the_run_and_ask_for_a_key(world, together):
    step = recorded("step")

    @task(retries=5)
    async def workflow(flow: Flow = INJECTED):
        with suppress(Exception):
            if not together:
                await flow.step(step, 0)
            await asyncio.gather(flow.step(step, 1), flow.step(step, 2))

    run = await started(world, await world.start(workflow, step), workflow)
    assert run.state == "failed"
    assert "flow.using(key=" in run.error
    assert 2 not in step.calls


@pytest.mark.parametrize("call", [lambda flow: flow.sleep(5), lambda flow: flow.wait(Go)], ids=["sleep", "wait"])
async def test_concurrent_waits_need_keys(world, call):
    @task
    async def workflow(flow: Flow = INJECTED):
        await asyncio.gather(call(flow), call(flow))

    assert "twice at once" in (await started(world, await world.start(workflow), workflow)).error


async def test_keyed_waits_for_one_signal_take_one_value_each(world):
    @task
    async def workflow(flow: Flow = INJECTED) -> list[int]:
        return await asyncio.gather(*(flow.using(key=n).wait(Number) for n in range(3)))

    run = await started(world, await world.start(workflow), workflow)
    for number in (4, 5, 6):
        await run.signal(Number, number)
        await world.advance()
    assert await result_of(run) == [4, 5, 6]


async def test_a_task_group_around_waits_is_suspended_and_goes_on(world):
    step = recorded("step")

    @task
    async def workflow(flow: Flow = INJECTED) -> list[int]:
        async def later():
            await flow.sleep("1d")
            return await flow.step(step, 2)

        async with asyncio.TaskGroup() as group:
            branches = [group.create_task(flow.wait(Number)), group.create_task(later())]
        return [branch.result() for branch in branches]

    run = await started(world, await world.start(workflow, step), workflow)
    assert run.waiting_for == "signal number, sleep until 2027-01-05T00:00:00+00:00"
    await world.advance("1d")
    await run.signal(Number, 1)
    await world.advance()
    assert await result_of(run) == [1, 2]


async def test_a_branch_that_a_failure_cancelled_does_not_go_on_in_a_replay(world):
    slow = recorded("slow", world, 10)
    failing = recorded("failing", world, 1)
    failing.broken = {0}
    never = recorded("never")
    refund = recorded("refund")

    @task
    async def workflow(flow: Flow = INJECTED) -> int:
        async def ship():
            await flow.step(slow)
            await flow.step(never)

        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(ship())
                group.create_task(flow.wait(Number))
                group.create_task(flow.step(failing))
        except* StepFailedError:
            await flow.step(refund)
        await flow.sleep("1h")
        return await flow.wait(Number)

    run = await started(world, await world.start(workflow, slow, failing, never, refund), workflow)
    await world.advance("1m")
    await run.signal(Number, 5)
    await world.advance("1h")
    assert await result_of(run) == 5
    assert never.calls == []


async def test_gather_raises_the_same_failure_in_a_replay(world):
    slow = recorded("slow", world, 10)
    quick = recorded("quick", world, 1)
    slow.broken = quick.broken = {0}
    seen = set()

    @task
    async def workflow(flow: Flow = INJECTED):
        try:
            await asyncio.gather(flow.step(slow), flow.step(quick))
        except StepFailedError as error:
            seen.add(error.step)
        await flow.sleep("1h")

    run = await started(world, await world.start(workflow, slow, quick), workflow)
    await world.advance("2h")
    assert await state_of(run) == "succeeded"
    assert seen == {"quick"}


async def test_a_branch_deep_in_nested_gathers_is_not_left_behind(world):
    step = recorded("step")

    @task
    async def workflow(flow: Flow = INJECTED):
        async def tree(depth):
            if depth:
                await asyncio.gather(tree(depth - 1), flow.using(key=depth).sleep(0))
            else:
                await flow.step(step, 1)

        async def branch():
            await tree(12)
            await flow.using(key="after").step(step, 2)

        await asyncio.gather(flow.wait(Go), branch())

    await started(world, await world.start(workflow, step), workflow)
    assert step.calls == [1, 2]


async def test_branches_of_different_depths_end_in_the_same_order_in_a_replay(world):
    quick = recorded("quick", world, 1)
    slow = recorded("slow", world, 5)
    orders = set()

    @task
    async def workflow(flow: Flow = INJECTED):
        order = []

        async def deep():
            await asyncio.gather(asyncio.gather(flow.using(key=1).step(quick), flow.using(key=2).step(quick)))
            order.append("deep")

        async def shallow():
            await flow.step(slow)
            order.append("shallow")

        await asyncio.gather(shallow(), deep())
        orders.add(tuple(order))
        await flow.sleep(1)

    await started(world, await world.start(workflow, quick, slow), workflow)
    await world.advance("1m")
    assert orders == {("deep", "shallow")}


async def test_a_sleep_does_not_inherit_that_of_a_branch_which_was_given_up(world):
    quick = recorded("quick", world, 1)
    failing = recorded("failing", world, 5)
    failing.broken = {0}

    @task
    async def workflow(flow: Flow = INJECTED):
        async def deep():
            await asyncio.gather(flow.using(key=1).step(quick), flow.using(key=2).step(quick))
            await flow.sleep("30d")

        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(deep())
                group.create_task(flow.step(failing))
        await flow.sleep("1m")

    run = await started(world, await world.start(workflow, quick, failing), workflow)
    await world.advance("1h")
    assert await state_of(run) == "succeeded"


async def test_a_branch_that_a_late_replay_gives_up_takes_no_signal(world):
    @task
    async def workflow(flow: Flow = INJECTED) -> int:
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(flow.wait(Go, timeout="1m"))
                group.create_task(flow.wait(Number))
        return await flow.wait(Number)

    worker = await world.start(workflow)
    run = await started(world, await world.start(workflow, work=False), workflow)
    await world.stop(worker)
    await world.advance("2m")
    await run.signal(Number, 7)
    await world.start(workflow)
    await world.advance()
    assert await result_of(run) == 7


async def test_the_first_of_two_signals_can_be_waited_for(world):
    @task
    async def workflow(flow: Flow = INJECTED) -> list[int]:
        waits = [asyncio.create_task(flow.wait(Go)), asyncio.create_task(flow.wait(Number))]
        _, (other,) = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        other.cancel()
        await flow.sleep(1)
        return [waits.index(other), await flow.wait(Number)]

    run = await started(world, await world.start(workflow), workflow)
    await run.signal(Go)
    await run.signal(Number, 7)
    await world.advance(1)
    assert await result_of(run) == [1, 7]


async def test_a_step_keeps_the_slot_that_it_borrowed_when_its_workflow_fails(world):
    slow = recorded("slow", world, 100)

    @task
    async def workflow(flow: Flow = INJECTED):
        await asyncio.gather(flow.step(slow), flow.wait(Go, timeout=1))

    registry = await world.start(workflow, slow, concurrency=2)
    await registry.enqueue_many(workflow, [{}] * 5)
    await world.advance("1m")
    assert len(slow.calls) == 2
