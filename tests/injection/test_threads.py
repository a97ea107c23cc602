"""The threads on which `def` jobs and dependencies run."""

import asyncio
import random
import subprocess
import sys
import threading

import anyio
import pytest
from anyio import from_thread

from fastapi_cron import RunFailedError, task
from fastapi_cron._injection import threads
from tests.support import eventually, running

STUCK = """
import asyncio, threading
from fastapi_cron import ScheduleModule, task

began = threading.Event()

@task
def stuck():
    began.set()
    threading.Event().wait()

async def main():
    async with ScheduleModule(services=[stuck], store="memory://", shutdown_timeout=0).run() as registry:
        await registry.enqueue(stuck)
        await asyncio.to_thread(began.wait)

asyncio.run(main())
"""


async def result_of(function):
    job = task(name="job")(function)
    async with running(job) as registry:
        return await (await registry.enqueue(job)).result(20)


async def test_anyio_reaches_the_loop_from_a_job():
    async def on_loop():
        with anyio.move_on_after(0):
            await anyio.sleep_forever()
        return threading.get_ident()

    def job():
        from_thread.check_cancelled()
        return [from_thread.run(on_loop), from_thread.run_sync(threading.get_ident)]

    assert await result_of(job) == [threading.get_ident()] * 2


async def test_stop_iteration_fails_the_run():
    with pytest.raises(RunFailedError, match="StopIteration"):
        await result_of(lambda: next(iter(())))


@pytest.mark.parametrize("seed", range(5))
async def test_blocked_jobs_hold_up_neither_other_jobs_nor_their_results(seed):
    blocks = random.Random(seed).choices([True, False], k=80)
    all_blocked = threading.Barrier(sum(blocks) + 1, timeout=20)

    @task
    def job(block: bool):
        if block:
            all_blocked.wait()

    async with running(job, concurrency=100) as registry:
        runs = await registry.enqueue_many(job, [{"block": block} for block in blocks])
        await asyncio.gather(*(run.result(20) for run, block in zip(runs, blocks, strict=True) if not block))
        await asyncio.to_thread(all_blocked.wait)
        assert await asyncio.gather(*(run.result(20) for run in runs)) == [None] * len(runs)


async def test_idle_threads_end_and_new_ones_take_over(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_TIME", 0.001)
    job = task(name="job")(lambda: used.append(threading.current_thread()))
    used = []
    async with running(job) as registry:
        for _ in range(2):
            await (await registry.enqueue(job)).result(20)
            await eventually(lambda: not used[-1].is_alive())
    assert len(set(used)) == 2


async def test_threads_end_with_their_node(monkeypatch):
    monkeypatch.setattr(threads, "IDLE_TIME", 600)
    used = []
    await result_of(lambda: used.append(threading.current_thread()))
    await eventually(lambda: not used[0].is_alive())


async def test_a_run_fails_when_the_system_has_no_thread_to_give(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    job = task(name="job")(lambda: "done")
    async with running(job) as registry:
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", refuse)
            run = await registry.enqueue(job)
            with pytest.raises(RunFailedError, match="can't start new thread"):
                await run.result(20)
        assert await (await run.retry()).result(20) == "done"


def test_a_job_that_never_returns_does_not_keep_the_process_from_exiting():
    assert subprocess.run([sys.executable, "-c", STUCK], capture_output=True, timeout=60).returncode == 0
