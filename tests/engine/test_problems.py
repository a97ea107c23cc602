"""`health().problems` names what keeps work from being done, and each problem is logged once."""

import threading

import pytest

from fastapi_cron import ScheduleModule, cron, interval, task
from tests.health import only_problem, problems_of, until_healthy
from tests.support import eventually, running


def times_logged(caplog, words):
    return sum(words in record.getMessage() for record in caplog.records)


async def test_threads_that_hang_past_their_time_limit_are_named_here_and_to_clients(sqlite_url, caplog):
    freed = threading.Event()
    job = task(name="hang", time_limit=0.01)(lambda: freed.wait(60))
    async with running(job, store=sqlite_url, lease="1s") as registry:
        try:
            runs = await registry.enqueue_many(job, [{}] * 10)
            await eventually(lambda: "told to stop" in caplog.text)  # It is logged without anyone asking.
            async with ScheduleModule(store=sqlite_url).connect() as client:
                for asker in (registry, client):
                    problem = await only_problem(asker)
                    assert any(run.id in problem for run in runs)
                    assert "background=True" in problem
                freed.set()
                await until_healthy(registry)
                await until_healthy(client)
        finally:
            freed.set()
    assert times_logged(caplog, "told to stop") == 1


@pytest.mark.parametrize("kind", ["stored", "local", "added"])
@pytest.mark.parametrize("overlap", ["skip", "queue"])
async def test_a_nightly_job_that_hangs_is_named_once_it_holds_up_a_fire(world, caplog, kind, overlap):
    async def hang():
        await world.sleep("30d")

    if kind == "added":
        registry = await world.start(job := task(hang), lease="1h")
        await registry.add_cron("nightly", "0 3 * * *", job, overlap=overlap)
    else:
        job = cron("0 3 * * *", name="nightly", overlap=overlap, distributed=kind == "stored")(hang)
        registry = await world.start(job, lease="1h")
    await world.advance("3h")
    world.jump("50m")
    assert await problems_of(registry) == []
    for _ in range(3 * 48):
        await world.advance(1)
        world.jump("30m")
    (run,) = await registry.runs("nightly", "running")
    (problem,) = await problems_of(registry)
    assert run.id in problem
    assert "time_limit" in problem
    assert times_logged(caplog, problem) == 1
    await run.cancel()
    await world.advance(5)
    assert await problems_of(registry) == []


async def test_a_long_run_that_holds_up_nothing_is_no_problem(world):
    async def long():
        await world.sleep("30d")

    registry = await world.start(interval("10m", overlap="allow", max_executions=2)(long), lease="10h")
    await world.advance("10m")
    world.jump("2h")
    assert await problems_of(registry) == []


async def test_a_queue_whose_slots_all_hang_is_named_when_runs_are_waiting(world):
    @task
    async def hang():
        await world.sleep("30d")

    registry = await world.start(hang, concurrency=2, lease="10h")
    first, second = await registry.enqueue_many(hang, [{}] * 2)
    await world.advance(1)
    world.jump("2h")
    assert await problems_of(registry) == []
    await registry.enqueue(hang)
    await world.advance(61)
    (problem,) = await problems_of(registry)
    assert first.id in problem
    assert second.id in problem


async def test_a_long_run_that_keeps_other_rescued_runs_waiting_is_named(world):
    @task
    async def hang():
        await world.sleep("30d")

    registry = await world.start(hang)
    await registry.enqueue_many(hang, [{}] * 2)
    for _ in range(2):
        await world.advance(15, every_chore=True)
        await world.crash(registry)
        registry = await world.start(hang)
    await world.advance(15, every_chore=True)
    (run,) = await registry.runs(hang, "running")
    assert await problems_of(registry) == []
    world.jump("2h")
    await world.advance(1)
    (problem,) = await problems_of(registry)
    assert run.id in problem


async def test_runs_that_no_node_can_take_are_named(world, caplog):
    job = task(name="orphan", queue="nobody")(lambda: None)
    registry = await world.start(job, queues=["default"])
    await registry.enqueue(job)
    await world.advance("3m", every_chore=True)
    (problem,) = await problems_of(registry)
    assert "'orphan'" in problem
    assert times_logged(caplog, problem) == 1


async def test_an_outage_is_named(world):
    registry = await world.start()
    world.line(registry).cut()
    (problem,) = await problems_of(registry)
    assert "the line is cut" in problem


async def test_a_problem_goes_when_its_node_does(world):
    async def hang():
        await world.sleep("30d")

    sick, other = await world.start(interval("1m")(hang)), await world.start()
    await world.advance("12m")
    assert len(await problems_of(other)) == 1
    await world.stop(sick)
    assert not any("has been running" in each for each in await problems_of(other))
