"""Dead nodes, lost claims, a store that fails, and two versions of the code side by side."""

import asyncio
import json
import threading
import time

import pytest

from fastapi_cron import Event, JobContext, Retry, RunFailedError, StoreError, interval, task
from fastapi_cron.stores import MemoryStore
from tests.engine.interference import lasting
from tests.support import Switchboard, eventually, heard, running


async def test_another_node_runs_what_a_dead_node_was_running(world):
    job = lasting(world, 5)
    doomed = await world.start(job)
    run = await doomed.enqueue(job)
    await world.advance(1)
    await world.crash(doomed)
    survivor = await world.start(job)
    rescued = heard(survivor, Event.EXECUTION_RESCUED)
    await world.advance(30, every_chore=True)
    run = await survivor.get_run(run.id)
    assert (run.state, [each.outcome for each in run.attempts]) == ("succeeded", ["lost", "succeeded"])
    assert run.attempts[0].node != run.attempts[1].node
    assert (job.starts, [event.run_id for event in rescued]) == ([(0, 1), (11, 2)], [run.id])


async def test_at_most_once_fails_instead_even_on_a_node_that_lacks_the_job(world):
    job = lasting(world, 5, at_most_once=True, retries=3)
    doomed, survivor = await world.start(job), await world.start()
    run = await doomed.enqueue(job)
    await world.advance(1)
    await world.crash(doomed)
    await world.advance(30, every_chore=True)
    with pytest.raises(RunFailedError, match="at_most_once"):
        await (await survivor.get_run(run.id)).result()


async def test_a_run_that_keeps_killing_its_node_takes_no_neighbour_with_it(world):
    poison, neighbour = lasting(world, 100, name="poison"), lasting(world, 100, name="neighbour")
    node = await world.start(poison, neighbour)
    await node.enqueue(poison)
    await node.enqueue_many(neighbour, [{}] * 3)
    for deaths in (1, 2, 3):
        await world.advance(15, every_chore=True)
        assert len(poison.starts) == deaths
        await world.crash(node)
        node = await world.start(poison, neighbour)
    await world.advance(400, every_chore=True)
    assert [run.state for run in await node.runs()] == ["succeeded"] * 3 + ["failed"]
    assert "three times" in (await node.runs("poison"))[0].error


async def test_a_healthy_run_of_many_leases_executes_once(world):
    job = lasting(world, 35)
    registry, _ = await world.start(job), await world.start(job)
    await registry.enqueue(job)
    await world.advance(60)
    assert (job.starts, (await registry.counts())["succeeded"]) == ([(0, 1)], 1)


@pytest.mark.parametrize(("seconds", "cancelled"), [(100, True), (15, False)], ids=["still going", "finished"])
async def test_a_node_that_lost_its_claim_stops_and_its_late_result_is_refused(world, seconds, cancelled, caplog):
    job = lasting(world, seconds)
    cut_off = await world.start(job)
    events, run = heard(cut_off, Event.EXECUTION_CANCELLED, Event.EXECUTION_FINISHED), await cut_off.enqueue(job)
    await world.advance(1)
    other = await world.start(job)
    world.line(cut_off).cut()
    await world.advance(19)
    world.line(cut_off).mend()
    await world.advance(200)
    run = await other.get_run(run.id)
    assert (job.ends, [each.outcome for each in run.attempts]) == ([cancelled, False], ["lost", "succeeded"])
    assert [(event.type, event.state) for event in events] == [(Event.EXECUTION_CANCELLED, None)]
    assert f"run {run.id} lost its claim: its lease ran out" in caplog.text


async def test_a_store_error_at_a_fire_runs_nothing_is_reported_and_passes(world, caplog):
    fires = []
    registry = await world.start(interval(10, name="job")(lambda: fires.append(world.elapsed)))
    errors = heard(registry, Event.SCHEDULER_ERROR)
    await world.advance(9)
    world.line(registry).cut()
    await world.advance(5)
    health = await registry.health()
    assert (fires, len(errors), health.ok, health.alive, health.store_reachable) == ([], 1, False, True, False)
    world.line(registry).mend()
    await world.advance(7)
    assert (fires, (await registry.health()).ok) == ([14.5, 20], True)
    assert ["the line is cut" in caplog.text, "is back" in caplog.text] == [True, True]


async def test_through_an_outage_work_goes_on_outcomes_wait_and_nothing_is_rescued(world):
    short, long, ticks = lasting(world, 5, name="short"), lasting(world, 100, name="long"), []
    worker = await world.start(short, long, interval(10, name="tick", distributed=False)(lambda: ticks.append(1)))
    watcher = await world.start()
    await worker.enqueue(short)
    await worker.enqueue(long)
    await world.advance(1)
    for node in (worker, watcher):
        world.line(node).cut()
    await world.advance(60)
    with pytest.raises(StoreError, match="may or may not") as caught:
        await worker.enqueue(short)
    assert (len(caught.value.run_id), len(ticks)) == (32, 6)
    world.line(watcher).mend()
    await world.advance(8)
    world.line(worker).mend()
    await world.advance(60)
    assert [[each.outcome for each in run.attempts] for run in await watcher.runs()] == [["succeeded"]] * 2


@pytest.mark.parametrize("operation", ["claim", "swap", "update"])
async def test_a_lost_reply_costs_no_run_and_repeats_none(world, operation):
    ran, lost = [], []

    @interval(10, at_most_once=True)
    async def job(ctx: JobContext):
        ran.append(ctx.run_id)

    async def lose_one_reply(name, call):
        answer = await call()
        if name == operation and not lost and (name != "swap" or call.args[0][0].row):
            lost.append(answer)
            raise ConnectionError("no reply")
        return answer

    registry = await world.start(job)
    world.line(registry).intercept = lose_one_reply
    await registry.enqueue(job)
    await world.advance(15, every_chore=True)
    assert lost
    assert sorted(ran) == sorted(run.id for run in await registry.runs(state="succeeded"))
    assert len(ran) == 2


async def test_old_code_leaves_a_job_that_it_does_not_know(world, caplog):
    job = lasting(world, 1)
    old, web = await world.start(), await world.start(job, work=False)
    run = await web.enqueue(job)
    await web.add_interval("added", "1h", job)
    await world.advance("2h")
    assert ((await run.refresh()).attempts, (await old.health()).unknown_jobs) == ([], ["job"])
    assert "No live node can take the runs or schedules of 'job'" in caplog.text
    await world.start(job)
    await world.advance(5)
    assert (len(job.starts), (await old.health()).unknown_jobs) == (2, [])


@pytest.mark.parametrize("new_code_arrives", [True, False])
async def test_arguments_that_do_not_fit_are_handed_back_for_up_to_an_hour(world, new_code_arrives):
    old, new = task(name="job")(lambda user: "old"), task(name="job")(lambda user, locale: "new")
    await world.start(old)
    run = await (await world.start(new, work=False)).enqueue(new, user=1, locale="de")
    await world.advance("59m")
    waiting = await run.refresh()
    assert (waiting.state, waiting.attempt, "locale" in waiting.error) == ("queued", 0, True)
    if new_code_arrives:
        await world.stop(next(iter(world._nodes)))
        await world.start(new)
    await world.advance("3m")
    run = await run.refresh()
    assert (run.state, run.attempt) == (("succeeded", 1) if new_code_arrives else ("failed", 0))


async def test_a_run_may_block_the_loop_for_many_leases():
    store, starts, rescuer_ready, done = MemoryStore(), [], threading.Event(), threading.Event()

    @task
    async def job():
        starts.append(1)
        time.sleep(4.5)  # noqa: ASYNC251

    async def rescuer():
        async with running(store=store, lease="1.5s"):
            rescuer_ready.set()
            await eventually(done.is_set, 60)

    thread = threading.Thread(target=asyncio.run, args=[rescuer()])
    thread.start()
    try:
        await eventually(rescuer_ready.is_set)
        async with running(job, store=store, lease="1.5s") as registry:
            run = await registry.enqueue(job)
            await run.result()
            assert [each.outcome for each in (await run.refresh()).attempts] == ["succeeded"]
    finally:
        done.set()
        thread.join()


async def test_due_times_follow_the_stores_clock():
    ahead = 3_600_000
    async with running(
        job := task(name="job")(lambda: None), store=MemoryStore(lambda: time.time_ns() // 10**6 + ahead)
    ) as registry:
        run = await registry.enqueue(job)
        await run.result()
        assert run.created_at.timestamp() - time.time() == pytest.approx(3600, abs=30)
        assert (await registry.health()).clock_skew == pytest.approx(-3600, abs=1)


async def test_a_fault_in_the_users_session_is_not_an_outage(world):
    async def aborted(operation, call):
        if operation == "insert_within":
            raise OSError("the transaction is aborted")
        return await call()

    registry = await world.start(job := lasting(world, 1))
    world.line(registry).intercept = aborted
    with pytest.raises(StoreError, match="aborted"):
        await registry.using(session=object()).enqueue(job)
    assert (await registry.health()).ok


async def test_a_claim_that_hangs_does_not_outlive_shutdown():
    line, ran, claiming = Switchboard(MemoryStore()), [], asyncio.Event()

    async def hang(operation, call):
        if operation in ("claim", "fetch"):
            claiming.set()
            await asyncio.sleep(2)
        return await call()

    line.intercept, before = hang, asyncio.all_tasks()
    async with running(job := task(name="job")(lambda: ran.append(1)), store=line, shutdown_timeout=0) as registry:
        await registry.using(delay=0.01).enqueue(job)
        await claiming.wait()
    assert (asyncio.all_tasks() - before, ran) == (set(), [])


async def test_upkeep_goes_on_when_the_stores_clock_is_set_back():
    offset, polls = [0], []

    async def count(operation, call):
        polls.extend([operation] * (operation == "heads"))
        return await call()

    line = Switchboard(MemoryStore(lambda: time.time_ns() // 10**6 + offset[0]))
    line.intercept = count
    async with running(store=line, lease="200ms", poll_interval="100ms") as registry:
        offset[0] = -600_000
        await eventually(lambda: time.time() - registry.now().timestamp() > 500)
        polls.clear()
        await eventually(lambda: len(polls) >= 2)


async def test_an_outcome_that_cannot_be_worked_out_fails_the_run(world):
    class Broken(Retry):
        def __init__(self):
            self.after = "never"

    @task
    async def job():
        raise Broken

    run = await (await world.start(job)).enqueue(job)
    await world.advance()
    assert (await run.refresh()).state == "failed"


@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="eager tasks need Python 3.12")
def test_the_apps_loop_may_start_tasks_eagerly():
    async def main():
        asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
        async with running(job := task(name="job")(lambda n: n)) as registry:
            return [await (await registry.enqueue(job, n)).result(20) for n in range(3)]

    assert asyncio.run(main()) == [0, 1, 2]


@pytest.mark.parametrize("lease", [2, 60])
async def test_a_schedules_own_lease_decides_when_its_run_is_rescued(world, lease):
    job = interval("1h", immediately=True, lease=lease)(lasting(world, 5))
    doomed = await world.start(job)
    await world.advance(1, every_chore=True)
    await world.start(job)
    await world.crash(doomed)
    await world.advance(70, every_chore=True)
    (first, _), (second, _) = job.starts
    assert (first, lease <= second - 1 <= lease + 5) == (0, True)


async def test_a_rescue_uses_up_no_retry(world):
    seen = []

    @task(retries=1, backoff=0)
    async def job(ctx: JobContext):
        seen.append((ctx.attempt, ctx.last_attempt))
        await world.sleep(5)
        raise ValueError

    doomed = await world.start(job)
    await doomed.enqueue(job)
    await world.advance(1)
    await world.crash(doomed)
    await world.start(job)
    await world.advance(30, every_chore=True)
    assert seen == [(1, False), (2, False), (3, True)]


async def test_an_added_timeout_whose_node_dies_is_run_again(world):
    job = lasting(world, 5)
    doomed = await world.start(job)
    await doomed.add_timeout("once", 0, job)
    await world.advance(1)
    await world.crash(doomed)
    survivor = await world.start(job)
    await world.advance(30, every_chore=True)
    assert ([attempt for _, attempt in job.starts], await survivor.exists("once")) == ([1, 2], False)


@pytest.mark.parametrize(("looks", "outcome"), [(False, "succeeded"), (True, "released")])
async def test_a_thread_that_returns_during_shutdown_has_succeeded_unless_it_was_told_to_stop(
    looks, outcome, monkeypatch
):
    monkeypatch.setattr("fastapi_cron._engine.node.UNWIND", 30)
    store, began, told = MemoryStore(), threading.Event(), threading.Event()

    @task
    def job(ctx: JobContext):
        began.set()
        told.wait(30)
        return looks and ctx.cancelled

    @task
    async def witness():
        try:
            await asyncio.Event().wait()
        finally:
            told.set()

    async with running(job, witness, store=store, shutdown_timeout=0) as registry:
        await registry.enqueue(witness)
        run = await registry.enqueue(job)
        await eventually(began.is_set)
    async with running(job, store=store, work=False) as registry:
        assert [each.outcome for each in (await registry.get_run(run.id)).attempts] == [outcome]


async def test_what_a_later_release_adds_to_a_run_survives_this_one(world):
    registry = await world.start(job := lasting(world, 0))
    run, connection = await registry.using(delay=5).enqueue(job), await world.store.connect("default")
    (row,) = await connection.fetch([run.id])
    await connection.update([(row.token, row._replace(body='{"novelty":[1],' + row.body[1:]))])
    await world.advance(10)
    (row,) = await connection.fetch([run.id])
    assert (row.state, json.loads(row.body)["novelty"]) == ("succeeded", [1])


async def test_a_node_whose_loop_is_blocked_for_too_long_stops_renewing(monkeypatch):
    monkeypatch.setattr("fastapi_cron._engine.fleet.heartbeat.LONGEST_BLOCK", 0.2)
    store, blocked, rescued = MemoryStore(), threading.Event(), threading.Event()

    @task
    async def job():
        blocked.set()
        rescued.wait(60)

    async def block():
        async with running(job, store=store, lease=0.4) as registry:
            await registry.enqueue(job)
            await eventually(rescued.is_set, 60)

    async with running(store=store, lease=0.4) as registry:
        registry.on(Event.EXECUTION_RESCUED, lambda _: rescued.set())
        await asyncio.to_thread(asyncio.run, block())
    assert blocked.is_set()
    assert rescued.is_set()


async def test_a_node_stops_claiming_while_the_store_is_slow_to_take_outcomes():
    ran, store, writable = [], Switchboard(MemoryStore()), asyncio.Event()

    @task
    async def job(n: int):
        ran.append(n)

    async def hold_outcomes(operation, call):
        if operation == "update":
            await writable.wait()
        return await call()

    store.intercept = hold_outcomes
    async with running(job, store=store, concurrency=100, lease=60) as registry:
        await registry.enqueue_many(job, [{"n": n} for n in range(3000)])
        await eventually(lambda: len(ran) >= 2000)
        await asyncio.sleep(0.2)
        assert len(ran) <= 2100
        writable.set()
        await eventually(lambda: len(ran) == 3000)
    assert ran == list(range(3000))
