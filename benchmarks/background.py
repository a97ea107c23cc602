"""The round trip to a warm child beside APScheduler's process pool, and a route's latency beside a CPU-bound job."""

import http.client
import logging
import queue
import statistics
import subprocess
import sys
import time
from datetime import UTC, datetime
from functools import partial

from fastapi import Depends, FastAPI

from benchmarks.harness import OURS, ROOT, Comparison, Figure, percentile
from fastapi_cron import JobContext, ScheduleModule, SchedulerRegistry, interval, task
from tests.support import free_port, wait_until

TRIP, MEDIAN, P99 = "round trip", "median response", "p99 response"
WARM_UP = 500


@interval("1d", distributed=False, background=True)
def plain():
    return True


@interval("1d", distributed=False, background=True)
async def coroutine():
    return True


async def our_round_trip(name, runs):
    async with ScheduleModule(services=[plain, coroutine], store="memory://").run() as registry:
        job, times = await registry.get(name), []
        for _ in range(WARM_UP + runs):
            began = time.perf_counter()
            assert await job.execute()
            times.append(time.perf_counter() - began)
    return {TRIP: statistics.median(times[WARM_UP:]) * 1e6}


def apscheduler_round_trip(runs):
    """From handing a job to the executor until its listener hears the result, without the scheduler's own wake-up."""
    from apscheduler.events import EVENT_JOB_EXECUTED
    from apscheduler.executors.pool import ProcessPoolExecutor
    from apscheduler.schedulers.background import BackgroundScheduler

    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    executor, results, times = ProcessPoolExecutor(1), queue.SimpleQueue(), []
    scheduler = BackgroundScheduler(executors={"default": executor}, timezone=UTC)
    scheduler.add_listener(lambda event: results.put(event.retval), EVENT_JOB_EXECUTED)
    scheduler.start()
    job = scheduler.add_job(plain, "interval", days=1, max_instances=2, misfire_grace_time=None)
    for _ in range(WARM_UP + runs):
        began = time.perf_counter()
        executor.submit_job(job, [datetime.now(UTC)])
        assert results.get()
        times.append(time.perf_counter() - began)
    scheduler.shutdown()
    return {TRIP: statistics.median(times[WARM_UP:]) * 1e6}


def crunch(ctx):
    ctx.progress(1)
    while not ctx.cancelled:
        sum(number * number for number in range(100_000))


@task(background=True)
def in_a_child(ctx: JobContext):
    crunch(ctx)


@task
def on_a_thread(ctx: JobContext):
    crunch(ctx)


app = FastAPI(lifespan=ScheduleModule(services=[in_a_child, on_a_thread], store="memory://", shutdown_timeout=0))


@app.get("/ping")
async def ping():
    return "pong"


@app.get("/start/{job}")
async def start(job: str, registry: SchedulerRegistry = Depends()):
    await registry.enqueue(job)


@app.get("/busy")
async def busy(registry: SchedulerRegistry = Depends()):
    return any(run.progress for run in await registry.runs(state="running"))


def route_beside(job, requests):
    port = free_port()
    command = [sys.executable, "-m", "uvicorn", f"{__name__}:app", "--app-dir", ROOT, "--port", str(port)]
    client, times = http.client.HTTPConnection("127.0.0.1", port), []

    def get(path):
        client.request("GET", path)
        return client.getresponse().read()

    with subprocess.Popen([*command, "--no-access-log"], stderr=subprocess.PIPE, text=True) as server:
        try:
            assert any("Uvicorn running" in line for line in server.stderr)
            if job:
                get(f"/start/{job}")
                wait_until(lambda: get("/busy") == b"true")
            for _ in range(requests):
                time.sleep(0.002)
                began = time.perf_counter()
                assert get("/ping") == b'"pong"'
                times.append(time.perf_counter() - began)
            assert (get("/busy") == b"true") == bool(job)
        finally:
            server.terminate()
            server.communicate()
    return {MEDIAN: statistics.median(times) * 1e3, P99: percentile(times, 99) * 1e3}


def comparisons():
    for name, kind in (("plain", "def"), ("coroutine", "async def")):
        yield Comparison(
            f"Round trip to a warm child, {kind}",
            [Figure(TRIP, "µs", target=4)],
            {OURS: partial(our_round_trip, name, 5000), "APScheduler": partial(apscheduler_round_trip, 5000)},
            "ours is all of job.execute(); APScheduler's is its ProcessPoolExecutor alone, with a def",
        )
    yield Comparison(
        "A route beside a CPU-bound job",
        [Figure(P99, "ms"), Figure(MEDIAN, "ms")],
        {
            f"{OURS}, background=True": partial(route_beside, "in_a_child", 1000),
            "the same job on a thread": partial(route_beside, "on_a_thread", 1000),
            "no job": partial(route_beside, None, 1000),
        },
        "one uvicorn worker, 1,000 requests in turn",
    )
