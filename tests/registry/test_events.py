"""Listeners, and the registry's blocking twin."""

import asyncio
from contextvars import ContextVar
from uuid import uuid4

import pytest

from fastapi_cron import Event, JobContext, NotRunningError, SchedulerRegistry, interval, task
from fastapi_cron.registry import SyncJobHandle, SyncRegistry, SyncRun
from fastapi_cron.registry.job import JobHandle
from fastapi_cron.registry.run import Run
from tests.support import heard, running


@pytest.mark.parametrize("distributed", [True, False])
async def test_the_events_of_a_run(world, distributed):
    @interval(10, distributed=distributed)
    def job(ctx: JobContext):
        ctx.progress(50, "half")
        return "done"

    registry = await world.start(job)
    events = heard(await registry.get("job"))
    await world.advance(10)
    run = await (await registry.get("job")).last_run()
    assert [event.type for event in events] == ["execution:started", "execution:progress", "execution:finished"]
    assert {(each.job, each.run_id, each.scheduled_at, each.attempt) for each in events} == {
        ("job", run.id, world.now, 1)
    }
    assert (events[1].progress, events[1].message, events[2].result) == (50, "half", "done")


async def test_listeners_hear_their_own_job_until_removed(world):
    registry = await world.start(interval(1, name="a")(lambda: None), interval(1, name="b")(lambda: None))
    job, own, first, removed = await registry.get("a"), [], [], []
    off = job.on("execution:finished", own.append)
    registry.once(Event.EXECUTION_FINISHED, first.append)
    registry.on(Event.EXECUTION_FINISHED, removed.append)
    registry.off(Event.EXECUTION_FINISHED, removed.append)
    await world.advance(2)
    off()
    off()
    await world.advance(2)
    assert ([event.job for event in own], len(first), removed) == (["a", "a"], 1, [])
    with pytest.raises(ValueError, match="Did you mean 'execution:failed'"):
        job.on("execution:fail", print)


async def test_a_listener_that_raises_or_hangs_harms_no_job(caplog):
    async def hang(event):
        await asyncio.Event().wait()

    async def fail(event):
        raise KeyError("async")

    async with running(job := task(name="job")(lambda: 7)) as registry:
        for listener in (hang, fail, lambda event: 1 / 0):
            registry.on(Event.EXECUTION_STARTED, listener)
        assert await (await registry.enqueue(job)).result() == 7
    assert {type(record.exc_info[1]) for record in caplog.records} == {KeyError, ZeroDivisionError}


@pytest.mark.parametrize(
    ("original", "twin"), [(SchedulerRegistry, SyncRegistry), (Run, SyncRun), (JobHandle, SyncJobHandle)]
)
def test_sync_has_every_call(original, twin):
    assert {name for name in dir(original) if name[0] != "_"} - set(dir(twin)) <= {"sync"}


async def test_sync_calls_block_in_a_thread_and_carry_its_context():
    request_id, value = ContextVar("request_id"), uuid4()

    @task
    def job(n: int = 0) -> str:
        return f"{n} {request_id.get()!r}"

    def route(sync):
        request_id.set(value)
        run = sync.using(priority=3).using(delay="1h").enqueue(job, n=1)
        assert (run.priority, run.state, run.retry().result(timeout=20)) == (3, "queued", f"1 {value!r}")
        assert [each.result() for each in sync.enqueue_many(job, [{"n": 2}])] == [f"2 {value!r}"]
        handle = sync.add_interval("added", "1h", job)
        handle.stop()
        assert (handle.status(), handle.next_run(), handle.execute()) == ("stopped", None, f"0 {value!r}")
        assert handle.last_run().refresh().state == sync.runs("added")[0].state == "succeeded"
        with pytest.raises(NotRunningError, match=r"use registry\.sync"):
            asyncio.run(registry.counts())

    async with running(job, propagate=[request_id]) as registry:
        await asyncio.to_thread(route, registry.sync)
        with pytest.raises(NotRunningError, match="would block the event loop"):
            registry.sync.counts()
    with pytest.raises(NotRunningError, match="has stopped"):
        await asyncio.to_thread(registry.sync.counts)


async def test_the_log_names_a_listener_that_raises_and_says_plainly_that_a_run_was_cancelled(world, caplog):
    def careless(event):
        raise KeyError

    registry = await world.start(job := task(name="job")(lambda: None))
    registry.on(Event.EXECUTION_CANCELLED, careless)
    await (run := await registry.using(delay=5).enqueue(job)).cancel()
    assert caplog.messages[0] == f"job: run {run.id} was cancelled."
    assert caplog.messages[1].endswith("careless raised on execution:cancelled of 'job'.")
