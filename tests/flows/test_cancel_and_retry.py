"""Cancelling a workflow, and retrying it by hand."""

import asyncio

import pytest

from fastapi_cron import INJECTED, Fail, Flow, RunStateError, StepFailedError, task
from tests.engine.interference import late_reply, lose_reply, once
from tests.flows.support import Go, held_up, listed, recorded, result_of, started, state_of
from tests.support import eventually


def in_a_row(*steps, **options):
    @task(**options)
    async def workflow(flow: Flow = INJECTED):
        for step in steps:
            await flow.step(step)

    return workflow


async def test_a_cancel_reaches_nested_steps_but_not_started_runs(world):
    slow = recorded("slow", world, 100)
    mail = recorded("mail", world, 100)
    cleanup = recorded("cleanup")
    inner = in_a_row(slow, name="inner")

    @task
    async def workflow(flow: Flow = INJECTED):
        await flow.start(mail)
        try:
            await asyncio.gather(flow.step(inner), flow.map(slow, [{}, {}]))
        finally:
            await flow.step(cleanup)

    registry = await world.start(workflow, inner, slow, mail, cleanup)
    run = await started(world, registry, workflow)
    await run.cancel()
    await world.advance(200)
    assert [each.job for each in await registry.runs(state="succeeded")] == ["mail"]
    assert (await registry.counts())["cancelled"] == 5
    assert await listed(run) == [("mail", "succeeded"), ("inner", "cancelled"), ("slow", "cancelled")]


async def test_a_workflow_that_another_node_has_cancelled_starts_no_further_step(world):
    first = recorded("first", world, 1)
    second = recorded("second")
    workflow = in_a_row(first, second)
    await world.start(workflow, first, second)
    run = await started(world, await world.start(workflow, work=False), workflow)
    await run.cancel()
    await world.advance(10)
    assert await state_of(run) == "cancelled"
    assert second.calls == []


@pytest.mark.parametrize("in_reply", [False, True], ids=["late request", "late reply"])
async def test_a_cancel_reaches_a_step_that_is_being_started(world, in_reply):
    step = recorded("step")
    workflow = in_a_row(step)
    registry = await world.start(workflow, step)
    run = await registry.using(delay=1).enqueue(workflow)
    world.jump(1)
    async with held_up(world, registry, "swap", lambda changes: changes[0].row, in_reply=in_reply):
        await run.cancel()
        await eventually(lambda: registry.runs(workflow, state="cancelled"))
    assert step.calls == []
    assert [each.state for each in await registry.runs(parent=run)] == ["cancelled"]


async def test_a_cancel_through_a_client_reaches_the_steps(world):
    step = recorded("step", queue="nobody's")
    workflow = in_a_row(step)
    registry = await world.start(workflow, step, queues=["default"])
    run = await started(world, registry, workflow)
    client = await world.start(workflow, work=False)
    await (await client.get_run(run.id)).cancel()
    await world.stop(client)
    assert (await registry.counts())["cancelled"] == 2


async def test_a_bulk_cancel_is_not_taken_for_a_failure_of_the_steps(world, monkeypatch):
    monkeypatch.setattr("fastapi_cron._engine.runs.keeper.RUNS_AT_ONCE", 1)
    step = recorded("step", queue="nobody's")
    refund = recorded("refund")

    @task
    async def workflow(flow: Flow = INJECTED):
        try:
            await flow.step(step)
        except StepFailedError:
            await flow.step(refund)

    registry = await world.start(workflow, step, refund, queues=["default"])
    await registry.using(tags={"tenant": 1}).enqueue(workflow)
    await world.advance()
    once(world.line(registry), "update", late_reply(world, 1))
    cancelling = world.clock.spawn(registry.cancel_runs(tags={"tenant": 1}))
    await world.advance(2)
    assert await cancelling == 2
    assert refund.calls == []
    assert (await registry.counts())["cancelled"] == 2


@pytest.mark.parametrize("pruned", [False, True], ids=["kept", "pruned"])
async def test_a_retry_keeps_finished_steps_and_reopens_the_failed_one_under_its_id(world, pruned):
    charge = recorded("charge")
    ship = recorded("ship")
    ship.broken = {0}
    workflow = in_a_row(charge, ship)
    registry = await world.start(workflow, charge, ship)
    run = await started(world, registry, workflow)
    if pruned:
        await registry.purge(ship)
    for broken in ({0}, set()):
        ship.broken = broken
        await run.retry()
        await world.advance()
    assert await state_of(run) == "succeeded"
    assert len(charge.calls) == 1
    assert ship.run_ids == ship.run_ids[:1] * 3


async def test_a_retry_reopens_only_the_failed_steps_of_a_map(world):
    step = recorded("step")
    step.broken = {1, 2}

    @task
    async def workflow(flow: Flow = INJECTED) -> list[int]:
        return await flow.map(step, [{"value": n} for n in range(4)])

    registry = await world.start(workflow, step)
    run = await started(world, registry, workflow)
    for broken in ({2}, set()):
        step.broken = broken
        assert await registry.retry_runs(state="failed") == 1
        await world.advance()
    assert await result_of(run) == [0, 1, 2, 3]
    assert step.calls == [0, 1, 2, 3, 1, 2, 2]
    assert await listed(run) == [("step", "succeeded")]


async def test_a_retry_after_a_cancel_reopens_what_was_cancelled(world):
    step = recorded("step", world, 10)

    @task
    async def workflow(flow: Flow = INJECTED) -> list[int]:
        single, mapped = await asyncio.gather(flow.step(step, 1), flow.map(step, [{"value": 2}, {"value": 3}]))
        return [single, *mapped]

    run = await started(world, await world.start(workflow, step, concurrency=2), workflow)
    await run.cancel()
    await world.advance()
    await run.retry()
    await world.advance(60)
    assert await result_of(run) == [1, 2, 3]


async def test_a_retry_goes_on_inside_a_nested_workflow(world):
    charge = recorded("charge")
    ship = recorded("ship")
    ship.broken = {0}
    inner = in_a_row(charge, ship, name="inner")
    workflow = in_a_row(inner)
    run = await started(world, await world.start(workflow, inner, charge, ship), workflow)
    ship.broken = set()
    await run.retry()
    await world.advance()
    assert await state_of(run) == "succeeded"
    assert len(charge.calls) == 1


async def test_a_nested_workflow_that_was_pruned_is_not_begun_again(world):
    charge = recorded("charge")
    ship = recorded("ship")
    ship.broken = {0}
    inner = in_a_row(charge, ship, name="inner")
    workflow = in_a_row(inner)
    registry = await world.start(workflow, inner, charge, ship)
    run = await started(world, registry, workflow)
    await registry.purge(inner)
    await run.retry()
    await world.advance()
    assert "has been pruned" in (await run.refresh()).error
    assert len(charge.calls) == 1


def refunding(ship, refund, *, chained=False):
    @task(name="refunding")
    async def workflow(flow: Flow = INJECTED):
        try:
            await flow.step(ship)
        except StepFailedError as error:
            await flow.step(refund)
            if chained:
                raise Fail("could not ship") from error
            raise

    return workflow


@pytest.mark.parametrize("how", ["raised again", "chained", "nested"])
async def test_a_retry_after_a_refund_is_refused(world, how):
    ship = recorded("ship")
    ship.broken = {0}
    refund = recorded("refund")
    workflow = refunding(ship, refund, chained=how == "chained")
    outer = in_a_row(workflow)
    registry = await world.start(outer, workflow, ship, refund)
    run = await started(world, registry, outer if how == "nested" else workflow)
    with pytest.raises(RunStateError, match="already acted on the failure"):
        await run.retry()
    assert await registry.retry_runs(state="failed") == 0


async def test_a_refund_that_failed_can_be_retried_without_shipping(world):
    ship = recorded("ship")
    refund = recorded("refund")
    ship.broken = {0}
    refund.broken = {0}
    workflow = refunding(ship, refund)
    run = await started(world, await world.start(workflow, ship, refund), workflow)
    ship.broken = refund.broken = set()
    await run.retry()
    await world.advance()
    assert (len(ship.calls), len(refund.calls)) == (1, 2)


async def test_a_failure_that_was_tolerated_stands_after_a_retry(world):
    optional = recorded("optional")
    needed = recorded("needed")
    optional.broken = {0}
    needed.broken = {0}

    @task
    async def workflow(flow: Flow = INJECTED):
        await asyncio.gather(flow.step(optional), return_exceptions=True)
        await flow.step(needed)

    run = await started(world, await world.start(workflow, optional, needed), workflow)
    needed.broken = set()
    await run.retry()
    await world.advance()
    assert await state_of(run) == "succeeded"
    assert len(optional.calls) == 1


async def test_a_workflows_own_retries_reopen_nothing(world):
    step = recorded("step")
    step.broken = {0}
    workflow = in_a_row(step, retries=2)
    run = await started(world, await world.start(workflow, step), workflow)
    await world.advance(60)
    assert (await run.refresh()).attempt == 3
    assert len(step.calls) == 1


async def test_a_step_is_retried_only_through_its_workflow(world):
    step = recorded("step")
    step.broken = {0}
    workflow = in_a_row(step)
    registry = await world.start(workflow, step)
    run = await started(world, registry, workflow)
    with pytest.raises(RunStateError, match=run.id):
        await (await registry.get_run(step.run_ids[0])).retry()


async def test_a_workflow_that_was_cancelled_in_a_wait_waits_again_after_a_retry(world):
    @task
    async def workflow(flow: Flow = INJECTED):
        await flow.wait(Go)

    run = await started(world, await world.start(workflow), workflow)
    await run.cancel()
    assert await listed(run) == [("go", "cancelled")]
    await run.retry()
    await run.signal(Go)
    await world.advance()
    assert await state_of(run) == "succeeded"


async def test_a_cancel_that_is_passed_on_late_spares_the_steps_of_the_retry(world):
    step = recorded("step", world, 10)

    @task
    async def workflow(flow: Flow = INJECTED):
        await flow.wait(Go)
        await flow.step(step)

    registry = await world.start(workflow, step)
    run = await started(world, registry, workflow)
    once(world.line(registry), "find", lose_reply, lambda query: query.labels)
    await run.cancel()
    await world.advance()
    await run.retry()
    await run.signal(Go)
    await world.advance("1m")
    assert await state_of(run) == "succeeded"


async def test_a_cancel_reaches_what_a_failed_step_left_running(world):
    slow = recorded("slow", world, 100)

    @task
    async def inner(flow: Flow = INJECTED):
        await asyncio.gather(flow.step(slow), flow.wait(Go, timeout=0))

    @task
    async def workflow(flow: Flow = INJECTED):
        await asyncio.gather(flow.step(inner), flow.wait(Go), return_exceptions=True)

    registry = await world.start(workflow, inner, slow)
    await (await started(world, registry, workflow)).cancel()
    await world.advance(1)
    assert [each.state for each in await registry.runs(slow)] == ["cancelled"]
