"""A background run is claimed only when a child is free for it."""

import asyncio
import time

import pytest

from fastapi_cron import ScheduleModule
from fastapi_cron._engine.runs import capacity
from fastapi_cron.stores import MemoryStore
from tests.background import crowd, jobs
from tests.background.support import pid_in
from tests.health import only_problem
from tests.support import eventually, heard, running


def starts(folder):
    """The name and the time of each start, in order."""
    path = folder / "starts"
    lines = path.read_text().splitlines() if path.exists() else []
    return [(name, float(at)) for name, at in map(str.split, lines)]


async def until_started(folder, count):
    await eventually(lambda: len(starts(folder)) >= count, 60)


async def test_runs_that_never_began_stay_queued_at_shutdown(folder):
    module = ScheduleModule(services=[crowd.charge], store=MemoryStore(), processes=2, shutdown_timeout=0)
    async with module.run() as registry:
        await registry.enqueue_many(crowd.charge, [{}] * 10)
        await until_started(folder, 2)
    async with module.connect() as client:
        assert [run.attempts for run in await client.runs(state="queued")] == [[]] * 8
        assert ["cut short" in run.error for run in await client.runs(state="failed")] == [True] * 2


async def test_a_run_whose_child_is_still_starting_stays_queued_at_shutdown(folder):
    module = ScheduleModule(
        services=[crowd.charge], store=MemoryStore(), child_lifespan=jobs.endless_lifespan, shutdown_timeout=0
    )
    async with module.run() as registry:
        run = await registry.enqueue(crowd.charge)
        await pid_in(folder, "child")
    async with module.connect() as client:
        assert (await client.get_run(run.id)).state == "queued"


async def test_a_rate_limit_counts_real_starts(folder):
    async with running(crowd.block, crowd.call_api, processes=2) as registry:
        await registry.enqueue_many(crowd.block, [{}] * 2)
        await until_started(folder, 2)
        await registry.enqueue_many(crowd.call_api, [{}] * 4)
        await asyncio.sleep(1.2)  # The children are busy for longer than the limit's period.
        freed = time.monotonic()
        (folder / "go").touch()
        await until_started(folder, 6)
    assert starts(folder)[4][1] - freed >= 1


async def test_a_rate_limit_counts_real_starts_when_children_are_slow_to_start(folder):
    async with running(crowd.call_api, processes=4, child_lifespan=crowd.slow_start) as registry:
        await registry.enqueue_many(crowd.call_api, [{}] * 4)
        await until_started(folder, 4)
        freed = time.monotonic()
        (folder / "go").touch()
        await until_started(folder, 8)
    assert starts(folder)[6][1] - freed >= 1


@pytest.mark.parametrize("schedule", [crowd.report, crowd.local_report], ids=["stored", "local"])
async def test_a_schedule_gets_the_next_child_before_another_queues_tasks(folder, schedule):
    async with running(crowd.block, crowd.chore, schedule, processes=1) as registry:
        await registry.enqueue(crowd.block)
        await until_started(folder, 1)
        await registry.enqueue_many(crowd.chore, [{}] * 5)
        await (await registry.get(schedule)).trigger()
        (folder / "go").touch()
        await until_started(folder, 7)
    assert [name for name, _ in starts(folder)] == ["block", "report", *["chore"] * 5]


async def test_a_child_that_waits_for_a_run_lends_its_queue_slot():
    async with running(crowd.waits_for, crowd.on_loop, concurrency=1, shutdown_timeout=0) as registry:
        runs = await registry.enqueue_many(crowd.waits_for, [{"job": "on_loop"}] * 3)
        assert [await run.result(20) for run in runs] == [7] * 3


@pytest.fixture
def two_extra_children(monkeypatch):
    monkeypatch.setattr(capacity, "MAX_EXTRA_PROCESSES", 2)


@pytest.mark.usefixtures("two_extra_children")
async def test_a_backlog_of_runs_that_wait_for_background_runs_finishes_with_one_process():
    async with running(crowd.waits_for_a_child, crowd.countdown, processes=1, shutdown_timeout=0) as registry:
        runs = await registry.enqueue_many(crowd.waits_for_a_child, [{}] * 4)
        assert [await run.result(20) for run in runs] == ["done"] * 4


async def test_an_extra_child_retires_when_the_wait_is_over():
    async with running(crowd.countdown, processes=1, shutdown_timeout=0) as registry:
        exits = heard(registry, "process:exited")
        await (await registry.enqueue(crowd.countdown, 1)).result(20)
        await eventually(lambda: exits)


@pytest.mark.usefixtures("two_extra_children")
async def test_waiting_children_beyond_the_cap_are_named_as_a_problem():
    async with running(crowd.countdown, processes=1, shutdown_timeout=0) as registry:
        run = await registry.enqueue(crowd.countdown, 9)
        problem = await only_problem(registry)
    assert run.id in problem
    assert "Raise processes" in problem


async def test_children_that_cannot_start_are_named_as_a_problem(folder):
    async with running(crowd.chore, child_lifespan=jobs.fragile_lifespan) as registry:
        await registry.enqueue(crowd.chore)
        assert "no database" in await only_problem(registry)
