"""Workflows through crashes, lost claims and lost replies."""

import asyncio
import itertools

import pytest
from fastapi import Depends

from fastapi_cron import INJECTED, Flow, JobContext, StepFailedError, task
from fastapi_cron.stores import Change, Record
from tests.engine.interference import late_reply, lose_reply, once
from tests.flows.support import Number, held_up, recorded, result_of, started, state_of
from tests.support import eventually

WRITES = ("insert", "update", "swap", "claim")


def pipeline(world):
    """A workflow with every kind of call. Its step fails the test if it is executed after its result was stored."""

    @task
    async def step(value: int, ctx: JobContext) -> int:
        (row,) = await (await world.store.connect("default")).fetch([ctx.run_id])
        step.calls.append((value, row.state))
        return value

    @task
    async def workflow(flow: Flow = INJECTED) -> list[int]:
        first = await flow.step(step, 1)
        await flow.start(step, 9)
        mapped, number = await asyncio.gather(flow.map(step, [{"value": 2}, {"value": 3}]), flow.wait(Number))
        await flow.sleep(1)
        return [first, *mapped, number, await flow.using(key="last").step(step, await flow.wait(Number))]

    step.calls = []
    return workflow, step


@pytest.mark.parametrize("fault", ["dies before", "dies after", "loses the reply to"])
async def test_a_workflow_ends_rightly_whichever_write_goes_wrong(world, fault):
    for number in itertools.count(1):
        workflow, step = pipeline(world)
        client = await world.start(workflow, step, work=False)
        run = await client.enqueue(workflow)
        victim = await world.start(workflow, step)
        line = world.line(victim)
        writes = []

        async def interfere(operation, call, line=line, writes=writes, number=number):
            if operation not in WRITES or (operation == "swap" and "journal/" not in call.args[0][0].record.name):
                return await call()
            writes.append(operation)
            if len(writes) != number:
                return await call()
            if fault != "loses the reply to":
                line.cut()
            if fault != "dies before":
                await call()
            raise ConnectionError("no reply")

        line.intercept = interfere
        for value in (4, 5):
            await world.advance()
            await run.signal(Number, value)
        await world.advance(2)
        survivor = await world.start(workflow, step)
        await world.advance(40, every_chore=True)
        assert await result_of(run) == [1, 2, 3, 4, 5], number
        assert {state for _, state in step.calls} == {"running"}
        assert await client.purge() == 6
        line.mend()
        await world.advance(1)
        for node in (survivor, client, victim):
            await world.stop(node)
        if len(writes) < number:
            assert number > 15
            return


async def test_a_step_that_lost_its_node_is_rescued_and_its_workflow_goes_on(world):
    first = recorded("first")
    slow = recorded("slow", world, 5)

    @task
    async def workflow(flow: Flow = INJECTED) -> int:
        return await flow.step(first, 1) + await flow.step(slow, 2)

    node = await world.start(workflow, first, slow)
    run = await started(world, node, workflow)
    await world.crash(node)
    run = await (await world.start(workflow, first, slow)).get_run(run.id)
    await world.advance(60, every_chore=True)
    assert await result_of(run) == 3
    assert (first.calls, slow.calls) == ([1], [2, 2])


async def test_an_at_most_once_step_that_lost_its_node_fails(world):
    step = recorded("step", world, 5, at_most_once=True)

    @task
    async def workflow(flow: Flow = INJECTED) -> str:
        with pytest.raises(StepFailedError) as failure:
            await flow.step(step)
        return failure.value.message

    node = await world.start(workflow, step)
    run = await started(world, node, workflow)
    await world.crash(node)
    run = await (await world.start(workflow, step)).get_run(run.id)
    await world.advance(60, every_chore=True)
    assert "at_most_once" in await result_of(run)


@pytest.mark.parametrize(("crash_at", "commits"), [(0.5, 1), (1.5, 2)], ids=["before the commit", "after the commit"])
async def test_a_steps_result_is_stored_only_after_its_teardown_has_committed(world, crash_at, commits):
    committed = []
    seen = []

    async def session(ctx: JobContext):
        yield
        await world.sleep(1)
        committed.append(ctx.run_id)
        await world.sleep(1)

    @task
    async def charge(_=Depends(session)): ...

    @task
    async def workflow(flow: Flow = INJECTED):
        await flow.step(charge)
        seen.append(len(committed))

    node = await world.start(workflow, charge)
    await started(world, node, workflow)
    await world.advance(crash_at)
    world.line(node).cut()
    for attempt in node._owner.runner.attempts:
        attempt.task.cancel()
    await world.crash(node)
    await world.start(workflow, charge)
    await world.advance(60, every_chore=True)
    assert set(seen) == {commits}
    assert len(set(committed)) == 1


async def test_a_node_that_lost_its_claim_starts_no_step(world):
    step = recorded("step")
    executions = []

    @task
    async def workflow(flow: Flow = INJECTED):
        executions.append(world.elapsed)
        if len(executions) == 1:
            await world.sleep(30)  # As if the process were frozen.
            await flow.step(step)

    async def frozen(operation, call):
        if operation == "renew":
            return [True] * len(call.args[0])
        return await call()

    loser = await world.start(workflow, step)
    world.line(loser).intercept = frozen
    run = await started(world, loser, workflow)
    await world.start(workflow, step)
    await world.advance(60)
    assert await state_of(run) == "succeeded"
    assert await loser.runs(parent=run) == []


async def test_a_late_write_of_a_node_that_lost_its_claim_makes_no_second_step(world):
    step = recorded("step")

    @task
    async def workflow(flow: Flow = INJECTED):
        await flow.step(step)

    loser = await world.start(workflow, step)
    run = await loser.using(delay=1).enqueue(workflow)
    world.jump(1)
    async with held_up(world, loser, "swap", lambda changes: changes[0].row):
        world.line(loser).cut()
        other = await world.start(workflow, step)

        def a_second_later():
            world.jump(1)
            world.clock.call_later(0, bool)
            return other.runs(workflow, state="succeeded")

        await eventually(a_second_later)
    assert len(await other.runs(parent=run.id)) == 1
    assert len(step.calls) == 1


async def test_an_outage_is_not_raised_into_the_workflow(world):
    step = recorded("step")
    caught = []

    @task
    async def workflow(flow: Flow = INJECTED):
        try:
            await flow.step(step)
        except Exception as error:
            caught.append(error)

    registry = await world.start(workflow, step)
    once(world.line(registry), "swap", lose_reply, lambda changes: changes[0].row)
    run = await started(world, registry, workflow)
    await world.advance(2)
    assert await state_of(run) == "succeeded"
    assert (caught, step.calls) == ([], [0])


@pytest.mark.parametrize("mapped", [False, True], ids=["step", "map"])
async def test_a_workflow_learns_in_the_end_of_a_step_that_an_earlier_release_cancelled(world, mapped):
    step = recorded("step", queue="nobody's")

    @task
    async def workflow(flow: Flow = INJECTED):
        await (flow.map(step, [{}]) if mapped else flow.step(step))

    registry = await world.start(workflow, step, queues=["default"])
    run = await started(world, registry, workflow)
    db = await world.store.connect("default")
    (row,) = await db.fetch([(await registry.runs(parent=run))[0].id])
    await db.update([(row.token, row._replace(state="cancelled", token="old", due=row.due + 10**10))])
    await world.advance("1d")
    await world.advance("1m", every_chore=True)
    assert await state_of(run) == "failed"


async def test_a_workflow_whose_journal_was_lost_fails_rather_than_repeats_its_steps(world):
    pay = recorded("pay")

    @task
    async def workflow(flow: Flow = INJECTED):
        await flow.step(pay)
        await flow.sleep("1h")

    run = await started(world, await world.start(workflow, pay), workflow)
    db = await world.store.connect("default")
    await db.swap([Change(each.version, Record(each.name, "")) for each in await db.scan("journal/", "", 10)])
    await world.advance("1h")
    assert "journal is damaged" in (await run.refresh()).error
    assert len(pay.calls) == 1


async def test_a_wake_is_not_lost_while_the_reply_about_a_steps_retry_is_late(world):
    @task(retries=1, backoff="1ms")
    async def flaky(ctx: JobContext):
        if ctx.attempt == 1:
            await world.sleep(1)
            raise ValueError

    quick = recorded("quick")

    @task
    async def workflow(flow: Flow = INJECTED):
        await asyncio.gather(flow.step(flaky), flow.step(quick))

    registry = await world.start(workflow, flaky, quick)
    run = await started(world, registry, workflow)
    await world.start(flaky)
    once(world.line(registry), "update", late_reply(world, 0.5), lambda writes: writes[0][1].job == "flaky")
    await world.advance("1m", every_chore=True)
    assert await state_of(run) == "succeeded"
