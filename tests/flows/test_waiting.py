"""Sleeps and signals, and what a workflow holds while it waits."""

import asyncio
import gc
from contextlib import suppress
from datetime import timedelta

import pytest
from fastapi import Depends

from fastapi_cron import INJECTED, ArgumentError, Event, Flow, JobContext, RunStateError, Signal, task
from fastapi_cron._engine.flows.replay import Replay
from tests.engine.interference import late_request, once
from tests.flows.support import Approval, Decision, Go, Number, listed, recorded, result_of, started, state_of
from tests.support import heard


def collecting(count, timeout=None, first_sleep=0):
    """A workflow that waits for so many numbers, and has `None` for each timeout."""

    @task
    async def workflow(flow: Flow = INJECTED) -> list[int | None]:
        await flow.sleep(first_sleep)
        numbers = []
        for _ in range(count):
            try:
                numbers.append(await flow.wait(Number, timeout=timeout))
            except TimeoutError:
                numbers.append(None)
        return numbers

    return workflow


async def test_a_signal_arrives_as_its_type(world):
    @task
    async def workflow(flow: Flow = INJECTED) -> list[int]:
        return (await flow.wait(Approval)).boxes

    run = await started(world, await world.start(workflow), workflow)
    assert (run.state, run.waiting_for, run.due_at) == ("queued", "signal approval", None)
    await run.signal(Approval, Decision(approved=True, boxes=[1, 2]))
    await world.advance()
    assert await result_of(run) == [1, 2]


async def test_signals_sent_before_their_waits_are_kept_and_taken_in_order(world):
    workflow = collecting(3, first_sleep="1h")
    run = await (await world.start(workflow)).enqueue(workflow)
    for number in (3, 1, 2):
        await run.signal(Number, number, id=f"event {number}")
    await world.advance("1h")
    assert await result_of(run) == [3, 1, 2]


async def test_a_repeated_id_is_ignored(world):
    workflow = collecting(2)
    run = await started(world, await world.start(workflow), workflow)
    for number, event in ((1, 7), (2, "7"), (3, 8)):
        await run.signal(Number, number, id=event)
        await world.advance()
    assert await result_of(run) == [1, 3]


async def test_a_finished_run_refuses_a_signal_but_ignores_a_repeat(world):
    workflow = collecting(1)
    run = await started(world, await world.start(workflow), workflow)
    await run.signal(Number, 1, id="first")
    await world.advance()
    await run.signal(Number, 1, id="first")
    with pytest.raises(RunStateError, match="has finished"):
        await run.signal(Number, 2, id="second")


async def test_a_run_that_is_no_workflow_refuses_a_signal(world):
    step = recorded("step")
    run = await (await world.start(step)).using(delay=5).enqueue(step)
    with pytest.raises(RunStateError, match="not a workflow"):
        await run.signal(Go)


async def test_a_signal_is_checked_against_its_type(world):
    workflow = collecting(1)
    run = await started(world, await world.start(workflow), workflow)
    with pytest.raises(ArgumentError, match="The signal number"):
        await run.signal(Number, "many")


async def test_a_signal_may_be_named_and_given_as_json(world):
    @task
    async def workflow(flow: Flow = INJECTED) -> bool:
        return (await flow.wait(Approval)).approved

    run = await started(world, await world.start(workflow), workflow)
    with pytest.raises(ArgumentError, match="Did you mean 'approval'"):
        await run.signal("aproval", {"approved": True})
    with pytest.raises(ArgumentError, match="approved"):
        await run.signal("approval", {})
    await run.signal(" Approval ", {"approved": True})
    await world.advance()
    assert await result_of(run) is True


async def test_each_wait_in_a_loop_has_its_own_timeout(world):
    workflow = collecting(4, timeout="1h")
    run = await started(world, await world.start(workflow), workflow)
    await world.advance("90m")
    await run.signal(Number, 5)
    await world.advance("119m")
    assert await state_of(run) == "queued"
    await world.advance("1m")
    assert await result_of(run) == [None, 5, None, None]
    assert [state for _, state in await listed(run)][1:] == ["timed_out", "succeeded", "timed_out", "timed_out"]


@pytest.mark.parametrize(("sent_after", "expected"), [("59m", [5, None]), ("61m", [None, 5])])
async def test_the_deadline_decides_which_wait_gets_a_signal_however_late_the_replay(world, sent_after, expected):
    workflow = collecting(2, timeout="1h")
    worker = await world.start(workflow)
    run_id = (await started(world, worker, workflow)).id
    await world.stop(worker)
    run = await (await world.start(workflow, work=False)).get_run(run_id)
    await world.advance(sent_after)
    await run.signal(Number, 5)
    await world.advance("7d")
    await world.start(workflow)
    await world.advance("1h")
    assert await result_of(run) == expected


async def test_a_signal_that_is_sent_while_the_workflow_is_being_suspended_wakes_it(world):
    workflow = collecting(1)
    worker = await world.start(workflow)
    other = await world.start(workflow, work=False)
    once(world.line(worker), "update", late_request(world, 1), lambda writes: "signal number" in writes[0][1].body)
    run = await started(world, other, workflow)
    assert run.state == "running"
    await run.signal(Number, 5)
    await world.advance(1)
    assert await result_of(run) == [5]


async def test_a_signal_that_is_sent_while_the_function_unwinds_wakes_it(world):
    async def slow_teardown():
        try:
            yield
        finally:
            await world.sleep(1)

    @task
    async def workflow(flow: Flow = INJECTED, _=Depends(slow_teardown)) -> int:
        return await flow.wait(Number)

    run = await started(world, await world.start(workflow), workflow)
    await run.signal(Number, 5)
    await world.advance(10)
    assert await result_of(run) == 5


@pytest.mark.parametrize("sender", ["same node", "another node"])
async def test_a_branch_takes_a_signal_while_another_has_a_step_executing(world, sender):
    slow = recorded("slow", world, 3600)
    quick = recorded("quick")

    @task
    async def workflow(flow: Flow = INJECTED):
        async def listen():
            await flow.step(quick, await flow.wait(Number))
            await flow.sleep(1)
            await flow.using(key="later").step(quick, 6)

        await asyncio.gather(flow.step(slow), listen())

    registry = await world.start(workflow, slow, quick)
    if sender == "another node":
        registry = await world.start(workflow, work=False)
    run = await started(world, registry, workflow)
    await run.signal(Number, 5)
    await world.advance(1)
    assert quick.calls == [5, 6]


async def test_a_signal_reaches_only_the_waits_for_its_name(world):
    other = Signal("other", int)
    workflow = collecting(1)
    run = await started(world, await world.start(workflow), workflow)
    await run.signal(other, 1)
    await world.advance()
    assert (await run.refresh()).waiting_for == "signal number"


async def test_a_sleep_may_name_an_instant(world):
    @task
    async def workflow(ctx: JobContext, flow: Flow = INJECTED):
        await flow.sleep(ctx.scheduled_at + timedelta(days=2))

    run = await started(world, await world.start(workflow), workflow)
    assert run.waiting_for == "sleep until 2027-01-06T00:00:00+00:00"
    await world.advance("2d")
    assert (await run.refresh()).finished_at == world.now


async def test_retrying_a_waiting_workflow_does_not_end_its_wait(world):
    workflow = collecting(1, first_sleep="1h")
    run = await started(world, await world.start(workflow), workflow)
    await run.retry()
    await world.advance()
    assert (await run.refresh()).due_at == world.now + timedelta(hours=1)


async def test_except_exception_does_not_see_a_wait(world):
    caught = []

    def session():
        try:
            yield
        except Exception as error:
            caught.append(error)
            raise

    @task
    async def workflow(flow: Flow = INJECTED, _=Depends(session)):
        try:
            await flow.sleep("1h")
        except Exception as error:
            caught.append(error)

    run = await started(world, await world.start(workflow), workflow)
    await world.advance("1h")
    assert await state_of(run) == "succeeded"
    assert caught == []


async def test_a_step_in_a_finally_runs_only_when_the_block_really_ends(world):
    cleanup = recorded("cleanup")

    @task
    async def workflow(flow: Flow = INJECTED):
        try:
            await flow.wait(Go)
        finally:
            await flow.step(cleanup)

    run = await started(world, await world.start(workflow, cleanup), workflow)
    assert cleanup.calls == []
    await run.signal(Go)
    await world.advance()
    assert cleanup.calls == [0]


async def test_a_function_that_swallows_the_unwinding_is_still_suspended(world):
    after = recorded("after")

    @task
    async def workflow(flow: Flow = INJECTED) -> str:
        try:
            await flow.wait(Go)
        except BaseException:
            return "swallowed"
        await flow.step(after)
        return "signalled"

    run = await started(world, await world.start(workflow, after), workflow)
    await run.signal(Go)
    await world.advance()
    assert await result_of(run) == "signalled"


async def test_waiting_spends_no_attempt_and_reports_no_failure(world, caplog):
    workflow = collecting(3, timeout=1)
    registry = await world.start(workflow)
    events = heard(registry)
    run = await started(world, registry, workflow)
    await world.advance(3)
    assert (await run.refresh()).attempt == 1
    ours = {event.type for event in events if event.run_id}
    assert ours == {Event.EXECUTION_STARTED, Event.EXECUTION_WAITING, Event.EXECUTION_FINISHED}
    assert not [record for record in caplog.records if record.levelname == "WARNING"]


async def test_a_waiting_workflow_holds_no_slot_and_no_place(world):
    @task(concurrency=1)
    async def workflow(flow: Flow = INJECTED):
        await flow.wait(Go)

    registry = await world.start(workflow, concurrency=1)
    runs = await registry.enqueue_many(workflow, [{}] * 3)
    await world.advance()
    assert [(await run.refresh()).waiting_for for run in runs] == ["signal go"] * 3
    for run in runs:
        await run.signal(Go)
    await world.advance()
    assert (await registry.counts())["succeeded"] == 3


async def test_a_waiting_workflow_keeps_its_unique_key_and_its_order_key(world):
    began = []

    @task(order_key="account")
    async def workflow(account: int, turn: int, flow: Flow = INJECTED):
        began.append(turn)
        await flow.wait(Go)

    registry = await world.start(workflow)
    first = await registry.using(unique="k").enqueue(workflow, 1, 1)
    await world.advance(1)
    await registry.enqueue(workflow, 1, 2)
    await world.advance("1h")
    assert (await registry.using(unique="k").enqueue(workflow, 1, 3)).id == first.id
    assert set(began) == {1}
    await first.signal(Go)
    await world.advance()
    assert set(began) == {1, 2}


async def test_waiting_workflows_take_no_memory_no_reads_and_no_backlog(world):
    workflow = collecting(1)
    registry = await world.start(workflow)
    await registry.enqueue_many(workflow, [{}] * 20)
    await world.advance()
    operations = set()

    async def record(operation, call):
        operations.add(operation)
        return await call()

    world.line(registry).intercept = record
    await world.advance("1m", every_chore=True)
    gc.collect()
    assert not [each for each in gc.get_objects() if isinstance(each, Replay) and each._env is registry._owner.env]
    assert not operations & {"fetch", "claim", "peek", "update"}
    assert (await registry.queues())[0].next_due_at is None


async def test_the_time_limit_bounds_each_stretch_between_waits(world):
    step = recorded("step", world, 90)

    @task(time_limit="1m")
    async def workflow(flow: Flow = INJECTED):
        await flow.sleep("1h")
        await flow.step(step)
        await world.sleep("2m")

    run = await started(world, await world.start(workflow, step), workflow)
    await world.advance("1h 149s")
    assert await state_of(run) == "running"
    await world.advance(2)
    assert "time limit" in (await run.refresh()).error


@pytest.mark.parametrize("worker_is_up", [True, False])
@pytest.mark.parametrize(("sent_after", "in_time"), [("59m", True), ("61m", False)])
async def test_the_sender_learns_whether_a_signal_came_too_late(world, worker_is_up, sent_after, in_time):
    @task
    async def workflow(flow: Flow = INJECTED):
        with suppress(TimeoutError):
            await flow.wait(Go, timeout="1h")
        await flow.sleep("1d")

    worker = await world.start(workflow)
    run = await started(world, await world.start(workflow, work=False), workflow)
    if not worker_is_up:
        await world.stop(worker)
    await world.advance(sent_after)
    assert await run.signal(Go, id=1) is in_time
    await world.advance("1h")
    assert await run.signal(Go, id=1) is in_time
