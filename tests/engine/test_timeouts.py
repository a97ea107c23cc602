"""Added timeouts: coming back after a failure, and leaving nothing behind."""

import gc
import weakref
from contextlib import suppress

import pytest
from fastapi import Depends

from fastapi_cron import JobContext, RunFailedError, task
from tests.support import eventually, running


def self_renewing(fires, outage, **options):
    def connect():
        if outage:
            raise ConnectionError

    @task(name="renew", **options)
    async def renew(ctx: JobContext, user: int, connection: None = Depends(connect)):
        fires.append(user)
        ctx.reschedule("1h")

    return renew


async def break_the_chain(world, registry, job, outage):
    await registry.add_timeout("chain", "1h", job, kwargs={"user": 7})
    await world.advance("1h")
    outage.append(True)
    await world.advance("1h")
    (failed,) = await registry.runs("chain", "failed")
    return failed


@pytest.mark.parametrize("failed_retries", [0, 1])
async def test_a_retry_that_reschedules_restores_its_timeout(world, failed_retries):
    fires, outage = [], []
    job = self_renewing(fires, outage)
    first = await world.start(job)
    failed = await break_the_chain(world, first, job, outage)
    await world.stop(first)
    registry = await world.start(job)
    await world.advance("3d")
    for _ in range(failed_retries):
        await (await registry.get_run(failed.id)).retry()
        await world.advance(1)
    assert not await registry.exists("chain")
    outage.clear()
    await (await registry.get_run(failed.id)).retry()
    await world.advance("2h")
    assert fires == [7] * 4
    assert await registry.exists("chain")


async def fail_locally(world, registry, job, name="chain"):
    await registry.add_timeout(name, 1, job, kwargs={"user": 7}, distributed=False)
    await world.advance(2)


@pytest.mark.parametrize("failed_retries", [0, 1])
async def test_a_retry_that_reschedules_restores_its_local_timeout(world, failed_retries):
    fires, outage = [], [True]
    job = self_renewing(fires, outage)
    registry = await world.start(job)
    await fail_locally(world, registry, job)
    (failed,) = await registry.runs("chain", "failed")
    for _ in range(failed_retries):
        await failed.retry()
        await world.advance(1)
    assert not await registry.exists("chain")
    outage.clear()
    await failed.retry()
    await world.advance("2h")
    assert fires == [7] * 3


async def test_a_process_remembers_only_its_latest_failed_local_timeouts(world):
    job = self_renewing([], [True])
    registry = await world.start(job)
    for number in range(101):
        await fail_locally(world, registry, job, f"chain/{number}")
    assert [len(await registry.runs(f"chain/{number}")) for number in (0, 1, 100)] == [0, 1, 1]


async def test_reusing_the_name_of_a_failed_local_timeout_forgets_its_run(world):
    job = self_renewing([], [True])
    registry = await world.start(job)
    await fail_locally(world, registry, job)
    await registry.add_timeout("chain", "1d", job, kwargs={"user": 8})
    assert await registry.runs("chain") == []


async def test_a_retry_does_not_replace_a_timeout_that_has_taken_the_name(world):
    fires, outage = [], []
    job = self_renewing(fires, outage)
    registry = await world.start(job)
    failed = await break_the_chain(world, registry, job, outage)
    outage.clear()
    await registry.add_timeout("chain", "1d", job, kwargs={"user": 8})
    await failed.retry()
    await world.advance(1)
    assert (await registry.get("chain")).kwargs == {"user": 8}


async def test_a_retry_does_not_bring_back_a_timeout_that_was_removed_on_purpose(world):
    fires, outage = [], [True]
    job = self_renewing(fires, outage, retries=1, backoff="1h")
    registry = await world.start(job)
    await registry.add_timeout("chain", 1, job, kwargs={"user": 7})
    await world.advance(2)
    await registry.remove("chain")
    outage.clear()
    (cancelled,) = await registry.runs("chain")
    await cancelled.retry()
    await world.advance("3h")
    assert fires == [7]


async def test_a_retry_restores_a_timeout_whose_run_was_cancelled(world):
    fires, outage = [], [True]
    job = self_renewing(fires, outage, retries=1, backoff="1h")
    registry = await world.start(job)
    await registry.add_timeout("chain", 1, job, kwargs={"user": 7})
    await world.advance(2)
    (run,) = await registry.runs("chain")
    await run.cancel()
    outage.clear()
    await run.retry()
    await world.advance("1h")
    assert fires == [7, 7]


@pytest.mark.parametrize("kind", ["sqlite", "postgresql", "redis"])
async def test_a_timeout_is_restored_on_a_real_store(url_of, namespace, kind):
    outage = [True]
    job = self_renewing([], outage)
    async with running(job, store=url_of(kind), namespace=namespace) as registry:
        await registry.add_timeout("chain", 0, job, kwargs={"user": 7})
        (run,) = await eventually(lambda: registry.runs("chain", "failed"))
        outage.clear()
        with suppress(RunFailedError):
            await (await run.retry()).result(20)
        assert (await registry.get("chain")).next_run() is not None


@pytest.mark.parametrize("end", ["removed", "replaced", "fired", "stopped and removed"])
async def test_a_local_timeouts_closure_is_freed(end):
    class Payload:
        pass

    alive = weakref.WeakSet()

    def closure():
        alive.add(payload := Payload())

        async def expire():
            assert payload

        return expire

    async with running() as registry:
        for number in range(2000 if end == "removed" else 200):
            name, delay = f"session/{number}", 0 if end == "fired" else "30d"
            await registry.add_timeout(name, delay, closure(), distributed=False)
            if end == "replaced":
                await registry.add_timeout(name, delay, lambda: None, distributed=False, replace=True)
            if end == "stopped and removed":
                await (await registry.get(name)).stop()
            if end.endswith("removed"):
                await registry.remove(name)

        def is_freed():
            gc.collect()
            return not alive

        await eventually(is_freed)


@pytest.mark.parametrize("distributed", [True, False])
@pytest.mark.parametrize("page", [1, 2], ids=["same arguments", "other arguments"])
async def test_replacing_a_timeout_counts_its_delay_from_the_present(world, distributed, page):
    fires = []

    @task
    async def expire(page: int):
        fires.append(world.elapsed)

    registry = await world.start(expire)
    await registry.add_timeout("idle", "30m", expire, kwargs={"page": 1}, distributed=distributed)
    await world.advance("20m")
    await registry.add_timeout("idle", "30m", expire, kwargs={"page": page}, distributed=distributed, replace=True)
    await world.advance("2h")
    assert fires == [50 * 60]


async def test_replacing_a_stopped_timeout_leaves_it_stopped(world):
    job = task(name="job")(lambda: None)
    registry = await world.start(job)
    await (await registry.add_timeout("idle", "30m", job)).stop()
    await world.advance("20m")
    assert await (await registry.add_timeout("idle", "30m", job, replace=True)).status() == "stopped"
