"""The audit notices a run that is lost, stuck or blamed too soon. These tests use a real ledger and virtual time."""

import os

import pytest

from fastapi_cron import task
from tests.chaos.audit import Audit
from tests.engine.interference import lasting
from tests.fleet.ledger import Ledger, Pen


@pytest.fixture
def lost_runs(tmp_path):
    """`lost_runs(registry, run)` is what the audit finds in the store, given that the run was accepted."""
    pen = Pen()
    pen.open(tmp_path, "node")

    async def lost_runs(registry, run):
        pen.note("accepted", runs=[run.id])
        return list(Audit(Ledger(tmp_path), await registry.runs(), {}).lost_runs())

    yield lost_runs
    os.close(pen._file)


async def test_a_run_that_succeeded_is_no_breach(world, lost_runs):
    registry = await world.start(job := lasting(world, 0))
    run = await registry.enqueue(job)
    await world.advance()
    assert await lost_runs(registry, run) == []


async def test_a_run_that_the_store_accepted_and_dropped_is_found(world, lost_runs):
    async def drop_inserts(operation, call):
        return [row.id for row in call.args[0]] if operation == "insert" else await call()

    registry = await world.start(job := lasting(world, 0))
    world.line(registry).intercept = drop_inserts
    run = await registry.enqueue(job)
    await world.advance()
    assert await lost_runs(registry, run) == [(run.id, "is not stored")]


async def test_a_run_that_never_started_is_found(world, lost_runs):
    registry = await world.start(job := task(name="job")(lambda: None), work=False)
    run = await registry.enqueue(job)
    assert [found.id for found, _, _ in await lost_runs(registry, run)] == [run.id]


@pytest.mark.parametrize(
    ("options", "losses", "breaches"),
    [({}, 3, 0), ({"at_most_once": True}, 1, 1)],
    ids=["blamed by the rule", "given up too soon"],
)
async def test_a_run_may_fail_only_after_enough_losses(world, lost_runs, options, losses, breaches):
    registry = await world.start(job := lasting(world, 100, **options))
    run = await registry.enqueue(job)
    await world.advance(1)
    for _ in range(losses):
        await world.crash(registry)
        registry = await world.start(job)
        await world.advance(15, every_chore=True)
    assert (await registry.get_run(run.id)).state == "failed"
    assert len(await lost_runs(registry, run)) == breaches
