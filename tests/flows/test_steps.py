"""Steps: each is a run of its own, and is not executed again once its result is stored."""

import asyncio
from contextvars import ContextVar
from datetime import UTC, date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import pytest
from fastapi import Depends
from pydantic import BaseModel

from fastapi_cron import (
    INJECTED,
    ArgumentError,
    ConfigurationError,
    Event,
    Flow,
    RunStateError,
    SchedulerRegistry,
    StepFailedError,
    cron,
    interval,
    task,
)
from fastapi_cron._engine.flows import replay
from tests.flows.support import Go, listed, recorded, result_of, started, state_of
from tests.support import heard


def calling(step, **options):
    """A workflow of one step, which returns the step's result or the facts of its failure."""

    @task(**options)
    async def workflow(flow: Flow = INJECTED):
        try:
            return await flow.step(step)
        except StepFailedError as error:
            return [error.step, error.error_type, error.message]

    return workflow


async def test_a_finished_step_is_not_executed_again_after_a_wait(world):
    charge = recorded("charge")
    ship = recorded("ship")

    @task
    async def order(amount: int, flow: Flow = INJECTED) -> int:
        paid = await flow.step(charge, amount)
        await flow.sleep("1h")
        return await flow.step(ship, paid + 1)

    run = await started(world, await world.start(order, charge, ship), order, 7)
    await world.advance("1h")
    assert await result_of(run) == 8
    assert charge.calls == [7]


async def test_a_step_is_a_run_with_its_parents_id_and_tags(world):
    step = recorded("step")
    workflow = calling(step)
    registry = await world.start(workflow, step)
    run = await registry.using(tags={"order": 7}).enqueue(workflow)
    await world.advance()
    (child,) = await registry.runs(parent=run)
    assert child.id == step.run_ids[0]
    assert child.parent_id == run.id
    assert child.tags == {"order": "7"}
    assert [each.parent_id for each in await registry.summaries(tags={"order": 7})] == [run.id, None]


async def test_a_step_has_its_own_dependencies_and_retries(world):
    attempts = []

    def connection():
        attempts.append("open")
        yield
        attempts.append("commit")

    class Billing:
        def __init__(self, _=Depends(connection)): ...

        @task(retries=2, backoff="1m")
        def charge(self) -> str:
            if len(attempts) < 2:
                raise ConnectionError
            return "paid"

    workflow = calling(Billing.charge)
    run = await started(world, await world.start(workflow, Billing), workflow)
    assert run.waiting_for == "step Billing.charge"
    await world.advance("1m")
    assert await result_of(run) == "paid"
    assert attempts == ["open", "open", "commit"]


class Receipt(BaseModel):
    day: date
    at: datetime
    amount: Decimal


async def test_a_result_has_the_same_type_the_first_time_and_on_replay(world):
    receipt = Receipt(day=date(2027, 1, 4), at=datetime(2027, 1, 4, tzinfo=ZoneInfo("Asia/Tokyo")), amount="1.10")
    seen = []

    @task
    async def typed() -> tuple[Receipt, date]:
        return receipt, receipt.day

    @task
    async def untyped():
        return receipt.day, {1: 2}

    @task
    async def workflow(flow: Flow = INJECTED):
        seen.append((await flow.step(typed), await flow.step(untyped)))
        await flow.sleep(1)

    await started(world, await world.start(workflow, typed, untyped), workflow)
    await world.advance(1)
    assert len(seen) > 1
    assert all(each == ((receipt, receipt.day), ["2027-01-04", {"1": 2}]) for each in seen)
    assert all(each[0][0].at.tzinfo == ZoneInfo("Asia/Tokyo") for each in seen)


async def test_an_exception_that_cannot_be_rebuilt_arrives_as_its_name_and_text(world):
    class Declined(Exception):
        def __init__(self, *, code):
            super().__init__(f"card: {code}")

    @task
    async def charge():
        raise Declined(code=51)

    workflow = calling(charge)
    run = await started(world, await world.start(workflow, charge), workflow)
    assert await result_of(run) == ["charge", "Declined", "card: 51"]


async def test_a_result_that_cannot_be_stored_fails_the_step(world):
    @task
    async def make():
        return object()

    workflow = calling(make)
    run = await started(world, await world.start(workflow, make), workflow)
    assert (await result_of(run))[1] == "ResultError"


async def test_a_step_that_expires_fails(world):
    step = recorded("step", queue="nobody's", expires="1m")
    workflow = calling(step)
    run = await started(world, await world.start(workflow, step, queues=["default"]), workflow)
    await world.advance("2m")
    _, error_type, message = await result_of(run)
    assert error_type == "RunCancelledError"
    assert "expired" in message


async def test_a_step_that_is_cancelled_fails(world):
    step = recorded("step", world, 100)
    workflow = calling(step)
    registry = await world.start(workflow, step)
    run = await started(world, registry, workflow)
    await (await registry.get_run(step.run_ids[0])).cancel()
    await world.advance()
    assert await result_of(run) == ["step", "RunCancelledError", "it was cancelled"]


async def test_a_step_obeys_its_tasks_limit(world):
    step = recorded("step", world, 10, concurrency=1)
    workflow = calling(step)
    registry = await world.start(workflow, step)
    runs = [await registry.enqueue(workflow) for _ in range(3)]
    await world.advance(25)
    assert sorted([await state_of(run) for run in runs]) == ["queued", "succeeded", "succeeded"]


async def test_a_step_does_not_begin_in_a_paused_queue(world):
    step = recorded("step")

    @task
    async def workflow(registry: SchedulerRegistry, flow: Flow = INJECTED):
        await registry.pause_queue("default")
        await flow.step(step)

    await started(world, await world.start(workflow, step), workflow)
    assert step.calls == []


async def test_a_step_runs_on_the_node_that_works_its_queue(world):
    step = recorded("step", queue="gpu")
    workflow = calling(step)
    registry = await world.start(workflow, step, queues=["default"])
    run = await started(world, registry, workflow)
    assert run.state == "queued"
    await world.start(step, queues=["gpu"])
    await world.advance()
    assert await result_of(run) == 0


@pytest.mark.parametrize("queue", ["default", "other"])
async def test_parents_that_fill_every_slot_do_not_starve_their_steps(world, queue):
    step = recorded("step", world, 1, queue=queue)

    @task
    async def workflow(flow: Flow = INJECTED) -> int:
        first = await flow.step(step, 1)
        others = await asyncio.gather(*(flow.using(key=n).step(step, n) for n in (2, 3)))
        return first + sum(others) + sum(await flow.map(step, [{"value": 4}]))

    registry = await world.start(workflow, step, concurrency=2)
    runs = await registry.enqueue_many(workflow, [{}] * 6)
    await world.advance(30)
    assert [await result_of(run) for run in runs] == [10] * 6


async def test_steps_in_their_parents_slots_do_not_exceed_the_nodes_concurrency(world):
    running = []

    @task
    async def step():
        running.append((running or [0])[-1] + 1)
        await world.sleep(1)
        running.append(running[-1] - 1)

    @task
    async def workflow(flow: Flow = INJECTED):
        await asyncio.gather(*(flow.using(key=n).step(step) for n in range(3)))

    world.tuning = type(world.tuning)(**{**vars(world.tuning), "replay_often": False})
    registry = await world.start(workflow, step, concurrency=4)
    await registry.enqueue_many(workflow, [{}] * 10)
    await world.advance(60)
    assert len(running) == 60
    assert max(running) <= 4


async def test_a_step_may_be_a_workflow(world):
    step = recorded("step")

    @task
    async def inner(flow: Flow = INJECTED) -> int:
        await flow.sleep("14d")
        return await flow.step(step, 3)

    workflow = calling(inner)
    run = await started(world, await world.start(workflow, inner, step), workflow)
    await world.advance("14d")
    assert await result_of(run) == 3


async def test_a_step_that_needs_its_workflows_order_key_is_refused(world):
    @task(order_key="account")
    async def settle(account: int, nested: bool, flow: Flow = INJECTED):
        if nested:
            await flow.step(settle, account, False)

    run = await started(world, await world.start(settle), settle, 1, True)
    assert run.error.startswith("RunStateError: The step settle has the same order_key")


async def test_a_step_that_awaits_a_run_which_needs_its_workflows_key_is_refused(world):
    @task
    async def step(registry: SchedulerRegistry):
        await (await registry.find_run(workflow, unique="k")).result()

    workflow = calling(step)
    registry = await world.start(workflow, step)
    run = await registry.using(unique="k").enqueue(workflow)
    await world.advance()
    assert (await result_of(run))[1] == "RunStateError"


async def test_start_enqueues_an_independent_run_once(world):
    mail = recorded("mail")

    @task
    async def workflow(flow: Flow = INJECTED) -> str:
        run_id = await flow.start(mail, 5)
        await flow.sleep(1)
        return run_id

    registry = await world.start(workflow, mail)
    run = await started(world, registry, workflow)
    await world.advance(1)
    assert mail.run_ids == [await result_of(run)]
    assert (await registry.get_run(mail.run_ids[0])).parent_id is None


async def test_propagated_variables_reach_a_step_after_a_wait(world):
    tenant = ContextVar("tenant")

    @task
    async def step() -> str:
        return tenant.get()

    @task
    async def workflow(flow: Flow = INJECTED) -> list[str]:
        await flow.sleep(1)
        return [await flow.step(step), *await flow.map(step, [{}])]

    registry = await world.start(workflow, step, propagate=[tenant])
    tenant.set("acme")
    run = await started(world, registry, workflow)
    await world.advance(1)
    assert await result_of(run) == ["acme", "acme"]


async def test_a_def_workflow_blocks_on_the_same_calls(world):
    step = recorded("step")
    caught = []

    @task
    def workflow(flow: Flow = INJECTED) -> list[int]:
        first = flow.sync.step(step, 1)
        try:
            flow.sync.wait(Go)
        except Exception as error:
            caught.append(error)
        flow.sync.sleep("1h")
        flow.sync.start(step, 9)
        return [first, flow.sync.using(key="again").step(step, 2), *flow.using(key=1).sync.map(step, [{"value": 3}])]

    run = await started(world, await world.start(workflow, step), workflow)
    await run.signal(Go)
    await world.advance("1h")
    assert await result_of(run) == [1, 2, 3]
    assert sorted(step.calls) == [1, 2, 3, 9]
    assert caught == []


async def test_a_scheduled_workflow_keeps_its_overlap_key_while_it_waits(world):
    step = recorded("step")

    @interval("1h")
    async def nightly(flow: Flow = INJECTED):
        await flow.sleep("150m")
        await flow.step(step)

    registry = await world.start(nightly, step)
    overlaps = heard(registry, Event.EXECUTION_OVERLAP)
    await world.advance("215m")
    assert len(step.calls) == 1
    assert len(overlaps) == 2


async def test_steps_lists_the_calls_in_order(world):
    step = recorded("step")

    @task
    async def workflow(flow: Flow = INJECTED):
        await flow.using(key=7).step(step)
        await flow.map(step, [{}, {}])
        await flow.sleep(60)
        await flow.wait(Go, timeout="1d")

    run = await started(world, await world.start(workflow, step), workflow)
    await world.advance(60)
    first, mapped, sleep, wait = await run.steps()
    assert await listed(run) == [
        ("step", "succeeded"),
        ("step", "succeeded"),
        ("sleep", "succeeded"),
        ("go", "waiting"),
    ]
    assert [each.kind for each in (first, mapped, sleep, wait)] == ["step", "map", "sleep", "wait"]
    assert first.key == "7"
    assert first.run_id == step.run_ids[0]
    assert (mapped.done, mapped.total) == (2, 2)
    assert (sleep.finished_at - sleep.started_at).total_seconds() == 60
    assert wait.due_at == datetime(2027, 1, 5, 0, 1, tzinfo=UTC)


async def test_bad_arguments_raise_in_the_workflow_and_store_nothing(world):
    step = recorded("step")

    @task
    async def workflow(flow: Flow = INJECTED) -> str:
        with pytest.raises(ArgumentError) as error:
            await flow.step(step, valeu=1)
        return str(error.value)

    run = await started(world, await world.start(workflow, step), workflow)
    assert "Did you mean 'value'?" in await result_of(run)
    assert await run.steps() == []


async def test_an_enqueue_in_the_function_is_refused(world):
    step = recorded("step")

    @task
    async def workflow(registry: SchedulerRegistry, flow: Flow = INJECTED):
        with pytest.raises(RunStateError, match=r"flow\.start"):
            await registry.enqueue(step)
        with pytest.raises(RunStateError, match=r"flow\.start"):
            await registry.using(delay=1).enqueue_many(step, [{}])

    assert (await started(world, await world.start(workflow, step), workflow)).state == "succeeded"


async def test_too_many_calls_fail_the_run_and_name_the_remedy(world, monkeypatch):
    monkeypatch.setattr(replay, "MAX_CALLS", 5)

    @task(retries=3)
    async def workflow(flow: Flow = INJECTED):
        while True:
            await flow.sleep(0)

    run = await started(world, await world.start(workflow), workflow)
    assert run.state == "failed"
    assert "flow.map" in run.error


async def test_a_workflow_cannot_be_at_most_once(world):
    with pytest.raises(ConfigurationError, match="Put that on its steps"):
        await world.start(calling("step", at_most_once=True))


async def test_a_workflow_cannot_be_local(world):
    @cron("0 * * * *", distributed=False)
    async def workflow(flow: Flow = INJECTED): ...

    with pytest.raises(ConfigurationError, match="a workflow needs the store"):
        await world.start(workflow)


async def test_a_dependency_cannot_take_the_flow(world):
    def helper(flow: Flow): ...

    @task
    async def job(_=Depends(helper)): ...

    assert "as its own parameter" in (await started(world, await world.start(job), job)).error
