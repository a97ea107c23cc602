"""Jobs that wait for other runs."""

import asyncio

import pytest
from fastapi import Depends

from fastapi_cron import SchedulerRegistry, task
from tests.health import only_problem, until_healthy
from tests.support import eventually, running


@task
async def leaf(number: int = 0) -> int:
    return number


@task
async def awaits_result(number: int, registry: SchedulerRegistry = Depends()) -> int:
    return await (await registry.enqueue(leaf, number)).result()


@task
def blocks_on_result(number: int, registry: SchedulerRegistry = Depends()) -> int:
    return registry.sync.enqueue(leaf, number).result()


@task
async def gathers(number: int, registry: SchedulerRegistry = Depends()) -> int:
    runs = await registry.enqueue_many(leaf, [{"number": number}, {}, {}])
    return sum(await asyncio.gather(*(run.result() for run in runs)))


@task
async def executes(number: int, registry: SchedulerRegistry = Depends()) -> int:
    return number + await (await registry.get(fans_out)).execute()


@task
async def fans_out(registry: SchedulerRegistry = Depends()) -> int:
    return await (await registry.enqueue(leaf)).result()


@pytest.mark.parametrize("kind", ["memory", "sqlite"])
@pytest.mark.parametrize("job", [awaits_result, blocks_on_result, gathers, executes])
async def test_jobs_that_fill_the_queue_and_wait_for_other_runs_all_finish(url_of, job, kind):
    async with running(job, leaf, fans_out, store=url_of(kind), shutdown_timeout=0) as registry:
        runs = await registry.enqueue_many(job, [{"number": number} for number in range(25)])
        assert [await run.result(10) for run in runs] == list(range(25))


async def test_a_job_resumes_even_when_its_slot_has_been_taken():
    taken = asyncio.Event()

    @task
    async def hog():
        taken.set()
        await asyncio.Event().wait()

    @task(queue="other")
    async def slow():
        await taken.wait()

    @task
    async def parent(registry: SchedulerRegistry = Depends()):
        await registry.enqueue(hog)
        await (await registry.enqueue(slow)).result()
        return "resumed"

    async with running(hog, slow, parent, concurrency=1, shutdown_timeout=0) as registry:
        assert await (await registry.enqueue(parent)).result(10) == "resumed"


@pytest.mark.parametrize("end", ["result", "timeout", "cancel", "left waiting"])
async def test_the_queue_has_its_usual_size_after_a_wait(end):
    executing, waiting, stray = [], asyncio.Event(), []

    @task
    async def hog():
        executing.append(1)
        await asyncio.Event().wait()

    @task
    async def parent(registry: SchedulerRegistry = Depends()):
        run = await registry.using(delay=0 if end == "result" else "1h").enqueue(leaf)
        waiting.set()
        if end == "left waiting":
            stray.append(asyncio.create_task(run.result()))
            await asyncio.sleep(0)
        else:
            await run.result(0.01 if end == "timeout" else None)

    async with running(hog, leaf, parent, concurrency=2, shutdown_timeout=0) as registry:
        run = await registry.enqueue(parent)
        await waiting.wait()
        if end == "cancel":
            await run.cancel()
        await asyncio.gather(run.result(10), return_exceptions=True)
        for each in stray:
            each.cancel()
        await registry.enqueue_many(hog, [{}] * 5)
        await eventually(lambda: len(executing) >= 2)
        assert len(await registry.runs(hog, "running")) == 2


async def test_unrelated_waiters_that_hold_every_place_are_named_as_a_problem():
    both_running = asyncio.Barrier(2)

    @task(concurrency=2)
    async def descend(depth: int, registry: SchedulerRegistry = Depends()):
        if depth:
            await both_running.wait()
            await (await registry.enqueue(descend, depth - 1)).result()

    async with running(descend, shutdown_timeout=0) as registry:
        run, _ = await registry.enqueue_many(descend, [{"depth": 1}] * 2)
        problem = await only_problem(registry)
        assert run.id in problem
        assert "Raise concurrency" in problem
        await run.cancel()
        await until_healthy(registry)
