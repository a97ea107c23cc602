"""A result that cannot be stored is an error for whoever asks for it, though its run has succeeded."""

import asyncio

import pytest

from fastapi_cron import ScheduleModule, SchedulerError, interval, task
from tests.support import running


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


RESULTS = {"large": lambda: "x" * 2_000_000, "object": object, "deep": lambda: nested(220)}
REASONS = {"large": "limit", "object": "object", "deep": "deep"}


@task
async def on_loop(shape: str):
    return RESULTS[shape]()


@task
def on_thread(shape: str):
    return RESULTS[shape]()


@task(background=True)
def in_child(shape: str):
    return RESULTS[shape]()


@interval("1h", distributed=False)
async def local(shape: str = "object"):
    return RESULTS[shape]()


@pytest.mark.parametrize("job", [on_loop, on_thread, in_child, local])
async def test_result_raises_with_the_reason(job):
    async with running(job) as registry:
        for shape, reason in REASONS.items():
            run = await (await registry.get(job)).trigger(shape=shape)
            with pytest.raises(SchedulerError, match=f"succeeded, but its result was not stored: .*{reason}"):
                await run.result(60)
            assert (await run.refresh()).state == "succeeded"


async def test_the_reason_reaches_other_processes_and_blocking_callers(sqlite_url):
    async with running(on_loop, store=sqlite_url) as registry:
        run = await registry.enqueue(on_loop, "large")
        async with ScheduleModule(store=sqlite_url).connect() as client:
            with pytest.raises(SchedulerError, match="not stored"):
                await asyncio.to_thread(lambda: client.sync.get_run(run.id).result(20))


async def test_execute_gives_the_object_itself_when_the_run_was_on_this_node():
    async with running(local) as registry:
        assert type(await (await registry.get(local)).execute()) is object


async def test_a_job_that_returns_nothing_has_the_result_none():
    job = task(name="job")(lambda: None)
    async with running(job) as registry:
        assert await (await registry.enqueue(job)).result(20) is None
