"""A workflow's code changes while its run is waiting."""

from pydantic import BaseModel

from fastapi_cron import INJECTED, Flow, task
from tests.flows.support import Go, recorded, result_of, started, state_of


def version(*calls):
    """A workflow that runs these steps, and sleeps for 14 days where there is `None`."""

    @task(name="order")
    async def order(flow: Flow = INJECTED):
        for call in calls:
            await (flow.step(call) if call else flow.sleep("14d"))

    return order


async def deploy(world, registry, run, *services):
    await world.stop(registry)
    return await (await world.start(*services)).get_run(run.id)


async def test_a_wait_outlasts_a_deploy(world):
    charge = recorded("charge")
    ship = recorded("ship")
    services = version(charge, None, ship), charge, ship
    registry = await world.start(*services)
    run = await started(world, registry, "order")
    await world.advance("7d")
    run = await deploy(world, registry, run, *services)
    await world.advance("6d")
    assert ship.calls == []
    await world.advance("1d")
    assert await state_of(run) == "succeeded"
    assert len(charge.calls) == 1


async def test_steps_may_be_added_reordered_and_removed(world):
    steps = first, second, dropped, added, last = [recorded(name) for name in "abcde"]
    registry = await world.start(version(first, dropped, second, None), *steps)
    run = await started(world, registry, "order")
    run = await deploy(world, registry, run, version(second, added, first, None, last), *steps)
    await world.advance("14d")
    assert await state_of(run) == "succeeded"
    assert [len(step.calls) for step in steps] == [1] * 5


async def test_a_renamed_step_is_not_executed_again(world):
    charge = recorded("charge")
    renamed = recorded("take_payment")
    registry = await world.start(version(charge, None), charge)
    run = await started(world, registry, "order")
    run = await deploy(world, registry, run, version(renamed, None), renamed)
    await world.advance("14d 30m")
    assert await state_of(run) == "queued"
    await world.advance("31m")
    run = await run.refresh()
    assert run.state == "failed"
    assert "@task(name=...)" in run.error
    assert renamed.calls == []


async def test_a_stored_result_that_no_longer_fits_waits_for_a_node_that_it_fits(world):
    class Receipt(BaseModel):
        number: int

    @task(name="charge")
    async def changed() -> Receipt: ...

    charge = recorded("charge")
    registry = await world.start(version(charge, None), charge)
    run = await started(world, registry, "order")
    await world.stop(registry)
    registry = await world.start(version(changed, None), changed)
    await world.advance("14d 10m")
    assert "the stored result of charge does not fit" in (await registry.get_run(run.id)).error
    run = await deploy(world, registry, run, version(charge, None), charge)
    await world.advance("2m")
    assert await state_of(run) == "succeeded"


async def test_a_node_whose_job_takes_no_flow_leaves_a_begun_workflow_alone(world):
    plain = recorded("order")
    registry = await world.start(version(None))
    run = await started(world, registry, "order")
    await world.stop(registry)
    old = await world.start(plain)
    await world.advance("15d")
    assert plain.calls == []
    assert (await old.health()).unknown_jobs == ["order"]
    await world.start(version(None))
    await world.advance()
    assert await state_of(await old.get_run(run.id)) == "succeeded"


async def test_a_run_that_was_enqueued_as_a_plain_task_is_guarded_before_its_first_step(world):
    plain = recorded("order")
    charge = recorded("charge", world, 5)
    client = await world.start(plain, work=False)
    new = await world.start(version(charge), charge)
    await started(world, client, plain)
    assert charge.calls == [0]
    await world.crash(new)
    await world.start(plain)
    await world.advance(60, every_chore=True)
    assert plain.calls == []


async def test_a_workflow_that_has_not_begun_may_run_as_a_plain_task(world):
    plain = recorded("order", retries=1)
    plain.broken = {0}
    client = await world.start(version(None), work=False)
    await world.start(plain)
    await started(world, client, "order")
    await world.advance(5)
    assert plain.calls == [0, 0]


async def test_pruning_does_not_take_what_a_waiting_workflow_needs(world):
    step = recorded("step", keep="1m")

    @task
    async def workflow(flow: Flow = INJECTED) -> list[int]:
        results = [await flow.step(step, 1), *await flow.map(step, [{"value": 2}])]
        await flow.wait(Go)
        return results

    registry = await world.start(workflow, step)
    run = await started(world, registry, workflow)
    await world.advance("5m", every_chore=True)
    assert await registry.runs(step) == []
    await run.signal(Go)
    await world.advance()
    assert await result_of(run) == [1, 2]
    assert step.calls == [1, 2]


async def test_a_journal_is_deleted_with_its_run(world):
    step = recorded("step")
    registry = await world.start(version(step), step)
    await started(world, registry, "order")
    assert await registry.purge() == 2
    assert await (await world.store.connect("default")).scan("journal/", "", 10) == []


async def test_purging_a_queued_step_does_not_strand_its_workflow(world):
    step = recorded("step", queue="nobody's")
    registry = await world.start(version(step), step, queues=["default"])
    run = await started(world, registry, "order")
    assert await registry.purge(step, "queued") == 1
    await world.advance()
    assert await state_of(run) == "failed"
