"""The audit notices each kind of breach. These tests use a real ledger and virtual time."""

import os

import pytest

from fastapi_cron import INJECTED, JobContext, task
from tests.chaos import jobs
from tests.chaos.audit import Audit
from tests.engine.interference import lasting
from tests.fleet.ledger import Ledger, Pen, true_time


@pytest.fixture
def pen(tmp_path):
    pen = Pen()
    pen.open(tmp_path, "node")
    yield pen
    os.close(pen._file)


@pytest.fixture
def lost_runs(pen):
    """`lost_runs(registry, run)` is what the audit finds in the store, given that the run was accepted."""

    async def lost_runs(registry, run):
        pen.note("accepted", runs=[run.id])
        return list((await audit(registry, pen)).lost_runs())

    return lost_runs


async def audit(registry, pen):
    return Audit(Ledger(pen.folder), [await registry.get_run(run.id) for run in await registry.runs()], {})


async def start_node(world, pen, name, **options):
    """A node with one job, which takes a second and writes to the ledger."""

    @task(name=name, **options)
    async def job(key: str, call: str = "", ctx: JobContext = INJECTED) -> None:
        with pen.execution(ctx, key=key, call=call):
            await world.clock.sleep(1000)

    registry = await world.start(job)
    pen.note("up", id=(await registry.health()).node)
    return registry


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


@pytest.mark.parametrize(
    ("options", "breaches"),
    [({"order_key": "key"}, []), ({"concurrency": 1}, ["overtook"]), ({}, ["began during the turn of", "overtook"])],
    ids=["in order", "one at a time", "at once"],
)
async def test_runs_that_do_not_keep_their_order_are_found(world, pen, options, breaches):
    registry = await start_node(world, pen, "ordered", **options)
    for delay in ("1500ms", "1s"):
        began = true_time()
        run = await registry.using(delay=delay).enqueue("ordered", "a")
        pen.note("accepted", runs=[run.id], began=began)
    await world.advance(10)
    assert sorted(breach[2] for breach in (await audit(registry, pen)).runs_out_of_order()) == breaches


@pytest.mark.parametrize(("rate", "keys"), [("1/second", []), ("2/second", ["a"])])
async def test_a_key_that_exceeds_its_rate_is_found(world, pen, rate, keys):
    registry = await start_node(world, pen, "paced_by_key", rate_limit=rate, rate_limit_key="key")
    await registry.enqueue_many("paced_by_key", [{"key": key} for key in "aab"])
    await world.advance(10)
    assert [breach[1] for breach in (await audit(registry, pen)).exceeded_rates()] == keys


@pytest.mark.parametrize("pause", [0.1, 1.5], ids=["before the run begins", "during the run"])
@pytest.mark.parametrize(("using", "lost"), [({"debounce": "1s"}, 0), ({"delay": "1s"}, 1)], ids=["kept", "dropped"])
async def test_a_latest_call_that_is_lost_is_found(world, pen, pause, using, lost):
    registry = await start_node(world, pen, "debounced")
    for call in ("first", "latest"):
        began = true_time()
        await registry.using(unique="a", **using).enqueue("debounced", "a", call)
        pen.note("called", began=began, key="a", call=call)
        await world.advance(pause)
    await world.advance(10)
    assert len(list((await audit(registry, pen)).lost_calls())) == lost


async def test_a_replay_that_was_given_another_result_than_the_stored_one_is_found(world, pen, monkeypatch):
    monkeypatch.setattr(jobs, "pen", pen)
    registry = await world.start(jobs.workflow, jobs.signaller, jobs.job(task(name="step")))
    run = await registry.enqueue(jobs.workflow, 0, "")
    await world.advance()
    runs = await registry.runs()
    results = {each.id: await each.result() for each in runs}
    assert list(Audit(Ledger(pen.folder), runs, results).wrong_replays()) == []
    pen.note("given", run=run.id, results=["an execution that lost its claim"])
    assert len(list(Audit(Ledger(pen.folder), runs, results).wrong_replays())) == 1
