"""Jobs that resist being stopped, or that raise what jobs rarely raise."""

import asyncio
from contextlib import suppress

import pytest
from fastapi import Depends

from fastapi_cron import JobContext, Retry, RunCancelledError, RunFailedError, interval, task
from tests.support import running


@pytest.fixture(autouse=True)
def _short_grace(monkeypatch):
    monkeypatch.setattr("fastapi_cron._util.cancellation.GRACE", 0.02)


async def forever():
    await asyncio.Event().wait()


async def hang_in_finally():
    try:
        await forever()
    finally:
        await forever()


async def swallow_cancels():
    for _ in range(3):
        with suppress(asyncio.CancelledError):
            await forever()
    await forever()


async def session():
    try:
        yield
    finally:
        await asyncio.sleep(0)


async def stuck_session():
    try:
        yield
    finally:
        await forever()


async def nothing(): ...


@pytest.mark.parametrize("stop", ["time_limit", "cancel"])
@pytest.mark.parametrize("kind", ["task", "local"])
@pytest.mark.parametrize(
    ("body", "dependency"),
    [
        *((body, dependency) for body in (hang_in_finally, swallow_cancels) for dependency in (None, session)),
        (forever, stuck_session),
        (nothing, stuck_session),
    ],
)
async def test_a_job_is_cancelled_until_it_ends(body, dependency, kind, stop):
    began = asyncio.Event()

    async def bare():
        began.set()
        await body()

    async def injected(_: None = Depends(dependency)):
        await bare()

    options = {"time_limit": 0.02} if stop == "time_limit" else {}
    mark = task(**options) if kind == "task" else interval("1h", distributed=False, **options)
    job = mark(injected if dependency else bare)
    async with running(job, shutdown_timeout=0) as registry:
        run = await (await registry.get(job)).trigger()
        await began.wait()
        if stop == "cancel":
            await run.cancel()
        error, words = (RunCancelledError, "cancelled") if stop == "cancel" else (RunFailedError, "time limit")
        with pytest.raises(error, match=words):
            await run.result(10)


@task
async def exits_on_loop():
    raise GeneratorExit


@task
async def exits_with_dependency(_: None = Depends(session)):
    raise GeneratorExit


@task
def exits_on_thread(_: None = Depends(session)):
    raise GeneratorExit


@task
async def exits_in_subtask():
    await asyncio.create_task(exits_on_loop())


@task(background=True)
def exits_in_child():
    raise GeneratorExit


@pytest.mark.parametrize(
    "job", [exits_on_loop, exits_with_dependency, exits_on_thread, exits_in_subtask, exits_in_child]
)
async def test_generator_exit_fails_the_run(job):
    async with running(job, shutdown_timeout=0) as registry:
        with pytest.raises(RunFailedError, match="GeneratorExit"):
            await (await registry.enqueue(job)).result(20)


async def raise_in_group(*errors):
    async def throw(error):
        await (raise_in_group(*error) if isinstance(error, list) else asyncio.sleep(0))
        raise error

    async with asyncio.TaskGroup() as group:
        group.create_task(forever())
        for error in errors:
            group.create_task(throw(error))


async def defer_once(ctx):
    if not ctx.data:
        ctx.data["deferred"] = True
        await raise_in_group(Retry(after=0), [Retry(after=0)])


@task
async def defers(ctx: JobContext, _: None = Depends(session)):
    await defer_once(ctx)


@interval("1h", distributed=False)
async def defers_locally(ctx: JobContext):
    await defer_once(ctx)


@task
def defers_on_thread(ctx: JobContext):
    asyncio.run(defer_once(ctx))


@task(background=True)
async def defers_in_child(ctx: JobContext):
    await defer_once(ctx)


@pytest.mark.parametrize("job", [defers, defers_locally, defers_on_thread, defers_in_child])
async def test_retry_raised_inside_a_task_group_defers_the_run(job):
    async with running(job) as registry:
        run = await (await registry.get(job)).trigger()
        await run.result(20)
        assert [each.outcome for each in (await run.refresh()).attempts] == ["deferred", "succeeded"]


async def test_the_longest_delay_in_a_group_applies(world):
    @task
    async def job():
        await raise_in_group(Retry(after=5), Retry(after=60))

    registry = await world.start(job)
    run = await registry.enqueue(job)
    await world.advance(0)
    assert ((await run.refresh()).due_at - world.now).total_seconds() == 60


@pytest.mark.parametrize(("error", "attempts"), [(ConnectionError, 2), (ValueError, 1)])
async def test_an_error_beside_retry_counts_as_a_failure_and_follows_retry_on(world, error, attempts):
    @task(retries=1, retry_on=ConnectionError)
    async def job():
        await raise_in_group(Retry(after=5), error())

    registry = await world.start(job)
    run = await registry.enqueue(job)
    await world.advance(60)
    assert [each.outcome for each in (await run.refresh()).attempts] == ["failed"] * attempts
