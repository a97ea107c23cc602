"""Features other than a bare no-op, each at a usual size and at ten times that. There is no peer: rates should hold."""

import asyncio
import compileall
import logging
import subprocess
import sys
import time
from functools import partial

from fastapi import Depends

from benchmarks.harness import OURS, ROOT, Comparison, Figure, until
from benchmarks.schedules import fill_history
from fastapi_cron import JobContext, ScheduleModule, task

RATE = Figure("rate", "runs a second", more_is_better=True)
TEN_KB = "x" * 10_000


async def first():
    return 1


async def second(_=Depends(first)):
    yield 2


async def third(_=Depends(second)):
    return 3


def jobs_for(feature, ran):
    """The job that a feature is timed with."""

    async def plain(n: int, key: int = 0, text: str = ""):
        ran.append(n)

    async def dependent(n: int, key: int, _=Depends(third)):
        ran.append(n)

    def blocking(n: int, key: int):
        ran.append(n)

    async def failing_once(n: int, key: int, ctx: JobContext):
        if not ctx.last_attempt:
            raise ValueError
        ran.append(n)

    function, options = {
        "three dependencies": (dependent, {}),
        "sync jobs": (blocking, {}),
        "a retry each": (failing_once, {"retries": 1, "backoff": 0}),
        "concurrency=20": (plain, {"concurrency": 20}),
        "concurrency=1 for each of 50 keys": (plain, {"concurrency": 1, "concurrency_key": "key"}),
        "concurrency=1 for one busy key": (plain, {"concurrency": 1, "concurrency_key": "text"}),
        "a rate limit not reached": (plain, {"rate_limit": "1000000/s"}),
    }.get(feature, (plain, {}))
    return task(name="job", **options)(function)


async def through(feature, count):
    """Enqueue on one node, and drain on two that contend, over a store with history."""
    logging.disable(logging.WARNING)
    await fill_history(200, 100)
    job = jobs_for(feature, ran := [])
    module = ScheduleModule(services=[job], concurrency=100)
    extra = {"text": TEN_KB} if feature == "10 kB arguments" else {}
    async with module.connect() as registry:

        def using(n):
            options = {"unique": {"unique": str(n)}, "ten priorities": {"priority": n % 10}}.get(feature, {})
            return registry.using(**options)

        async def send(start):
            for n in range(start, count, 50):
                await using(n).enqueue(job, n=n, key=start, **extra)

        def send_blocking(start):
            for n in range(start, count, 10):
                registry.sync.enqueue(job, n=n)

        began = time.perf_counter()
        if feature == "registry.sync from ten threads":
            await asyncio.gather(*(asyncio.to_thread(send_blocking, start) for start in range(10)))
        else:
            await asyncio.gather(*map(send, range(50)))
        enqueued = time.perf_counter()
        async with module.run(), module.run():
            await until(lambda: len(ran) >= count)
            drained = time.perf_counter()
    assert sorted(ran) == list(range(count))
    return {"enqueue": count / (enqueued - began), "drain": count / (drained - enqueued)}


@task
async def noop(): ...


async def work_until_told():
    async with ScheduleModule(services=[noop], concurrency=250).run():
        print("ready", flush=True)
        await asyncio.to_thread(sys.stdin.read)


async def workers(count, runs):
    program = (
        f"import sys, uvloop; sys.path[0] = {str(ROOT)!r}; import {__name__} as m; uvloop.run(m.work_until_told())"
    )
    async with ScheduleModule(services=[noop], work=False).run() as registry:
        await registry.pause_queue("default")
        await registry.enqueue_many(noop, [{}] * runs)
        for _ in range(count):
            worker = await asyncio.create_subprocess_exec(sys.executable, "-c", program, stdin=-1, stdout=-1)
            await worker.stdout.readline()
        began = time.perf_counter()
        await registry.resume_queue("default")
        while (await registry.counts())["succeeded"] < runs:  # noqa: ASYNC110
            await asyncio.sleep(0.02)
        return {RATE.name: runs / (time.perf_counter() - began)}


BOOT = """
import asyncio, time, fastapi
app = fastapi.FastAPI()
began = time.perf_counter()
from fastapi_cron import ScheduleModule, SchedulerRegistry, cron, task
@cron("0 3 * * *")
async def nightly(): ...
@task
async def send(user_id: int): ...
async def boot():
    async with ScheduleModule(services=[nightly, send]).run(app):
        print(time.perf_counter() - began)
asyncio.run(boot())
"""


def python(*arguments):
    """Run Python with the package's bytecode in place, as it is after an install. Returns the output and the time."""
    compileall.compile_dir(ROOT / "fastapi_cron", quiet=1)
    began = time.perf_counter()
    output = subprocess.run([sys.executable, *arguments], check=True, capture_output=True).stdout
    return output, time.perf_counter() - began


def boot():
    return {"importing and starting, on top of FastAPI": float(python("-c", BOOT)[0]) * 1e3}


def command():
    return {"fastapi-cron next, with Python's start": python("-m", "fastapi_cron", "next", "0 3 * * *")[1] * 1e3}


FEATURES = (
    "no feature",
    "three dependencies",
    "sync jobs",
    "10 kB arguments",
    "a retry each",
    "unique",
    "ten priorities",
    "concurrency=20",
    "concurrency=1 for each of 50 keys",
    "concurrency=1 for one busy key",
    "a rate limit not reached",
    "registry.sync from ten threads",
)


def comparisons():
    figures = [Figure(name, "runs a second", more_is_better=True) for name in ("enqueue", "drain")]
    for feature in FEATURES:
        sizes = {f"{count:,} runs": partial(through, feature, count) for count in (20_000, 2_000)}
        yield Comparison(f"Width: {feature}", figures, sizes, "default store, two nodes, concurrency=100")
    sides = {f"{count} processes": partial(workers, count, 50_000) for count in (1, 2, 3)}
    yield Comparison("Width: worker processes", [RATE], sides, "default store, concurrency=250")
    yield Comparison("Width: starting an app (target 100 ms)", Figure("", "ms"), {OURS: boot})
    yield Comparison("Width: a command", Figure("", "ms"), {OURS: command})
