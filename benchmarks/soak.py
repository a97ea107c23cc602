"""Ten minutes of steady work, to see that memory, descriptors and the store's size level off.

It takes too long for `make bench`: run `python -m benchmarks.soak SQLite`, or `Redis`.
"""

import asyncio
import contextlib
import logging
import sys
import tempfile
import time
from pathlib import Path

import psutil
import redis.asyncio
import uvloop

from benchmarks.queues import serving
from benchmarks.schedules import EVERY_SECOND, functions, our_jobs
from fastapi_cron import JobContext, ScheduleModule, task


class Discard(list):
    def append(self, item): ...


@task(keep="1m", retries=1, backoff=0)
def work(n: int, ctx: JobContext) -> int:
    ctx.progress(50)
    if n % 10 == 0 and not ctx.last_attempt:
        raise ValueError
    return n


async def size_of(url):
    if url.startswith("sqlite"):
        return sum(file.stat().st_size for file in Path().glob("jobs.db*"))  # noqa: ASYNC240
    async with redis.asyncio.from_url(url) as client:
        return (await client.info("memory"))["used_memory"]


async def soak(url, minutes):
    logging.disable(logging.WARNING)
    process, services = psutil.Process(), [work, *our_jobs([EVERY_SECOND] * 100, functions(100, Discard()))]
    async with ScheduleModule(services=services, store=url).run() as registry:
        print("minute  memory MB  descriptors  store MB  stored runs")
        for minute in range(1, minutes + 1):
            until = time.monotonic() + 60
            while time.monotonic() < until:
                await registry.enqueue_many(work, [{"n": n} for n in range(20)])
                await registry.add_timeout(f"once-{time.time()}", 1, work, kwargs={"n": 1})
                await asyncio.sleep(0.1)
            memory, size, runs = process.memory_info().rss / 1e6, await size_of(url) / 1e6, await registry.counts()
            print(f"{minute:6}{memory:11.1f}{process.num_fds():13}{size:10.1f}{sum(runs.values()):13,}", flush=True)


if __name__ == "__main__":
    with serving(sys.argv[1]) as url, tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        uvloop.run(soak(url, 10))
