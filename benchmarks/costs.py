"""Cost must follow the work: ours against ours, as the backlog, the number of jobs or the store's distance grows."""

import asyncio
import logging
import os
import sys
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from uuid import uuid4

import httpx
import psutil
from fastapi import FastAPI
from sqlalchemy import make_url

from benchmarks.harness import ROOT, Comparison, Figure, percentile, until
from benchmarks.queues import serving
from fastapi_cron import ScheduleModule, task
from fastapi_cron.stores import Row, Store, store_from_url

ROUND_TRIP = 0.010
SETTLING = 7
"""Seconds in which a new node does what it does only once, such as looking for runs of an earlier release."""
CPU = Figure("CPU per run", "µs", target=0.5)


class Metered(Store):
    """A store that counts the calls made to it, and the characters that it returns."""

    def __init__(self, url):
        self.store = store_from_url(url)
        self.poll_interval = self.store.poll_interval
        self.calls = Counter()
        self.read = 0

    def __str__(self):
        return str(self.store)

    async def connect(self, namespace, *, create=True):
        return _MeteredConnection(self, await self.store.connect(namespace, create=create))


class _MeteredConnection:
    def __init__(self, meter, connection):
        self._meter = meter
        self._connection = connection

    def __getattr__(self, operation):
        async def call(*args):
            answer = await getattr(self._connection, operation)(*args)
            self._meter.calls[operation] += 1
            for item in answer if isinstance(answer, list) else ():
                self._meter.read += len(repr(item))
            return answer

        return call


def module_for(store, jobs, **options):
    """A module in a namespace of its own, so that the sides of a comparison can share a server."""
    logging.disable(logging.WARNING)
    return ScheduleModule(services=jobs, store=store, namespace=uuid4().hex, **options)


def cpu_seconds(url):
    """The CPU time of this process and of the server, with all of its processes."""
    total = time.process_time()
    if port := make_url(url).port:
        (server, *_) = (each.pid for each in psutil.net_connections() if each.laddr.port == port and not each.raddr)
        server = psutil.Process(server)
        total += sum(sum(each.cpu_times()[:4]) for each in (server, *server.children(recursive=True)))
    return total


@asynccontextmanager
async def far_away(url, round_trip=ROUND_TRIP):
    """The URL of the same store, through a proxy that adds some seconds to every exchange."""
    address = make_url(url)
    program = f"import sys; sys.path[0] = {str(ROOT)!r}; from benchmarks.proxy import main; main()"
    arguments = str(address.port), str(round_trip / 2)
    proxy = await asyncio.create_subprocess_exec(sys.executable, "-c", program, *arguments, stdout=-1)
    try:
        yield address.set(port=int(await proxy.stdout.readline())).render_as_string(hide_password=False)
    finally:
        proxy.kill()
        await proxy.wait()


def no_ops(count, ran, **options):
    def make(index):
        async def job(key: str = ""):
            ran.append(key)

        return task(name=f"job-{index}", **options)(job)

    return [make(index) for index in range(count)]


async def cpu_per_run(url, ran, count, warm_up=0):
    await until(lambda: len(ran) >= warm_up)
    first, began = len(ran), cpu_seconds(url)
    await until(lambda: len(ran) >= first + count)
    return {CPU.name: (cpu_seconds(url) - began) / (len(ran) - first) * 1e6}


async def behind_one_key(url, waiting):
    """The cost of moving each waiting run behind the key is paid once, so each run is charged its share of that."""
    (job,) = no_ops(1, ran := [], concurrency=1, concurrency_key="key")
    module = module_for(url, [job])
    await module.migrate()
    async with module.connect() as registry:
        await registry.enqueue_many(job, [{"key": "busy"}] * waiting)
    began = cpu_seconds(url)
    async with module.run():
        await until(lambda: len(ran) >= 300)
        warming = cpu_seconds(url) - began
        figures = await cpu_per_run(url, ran, 600)
    return {CPU.name: figures[CPU.name] + max(warming * 1e6 - 300 * figures[CPU.name], 0) / waiting}


async def many_jobs(url, count, options):
    jobs = no_ops(count, ran := [], **options)
    module = module_for(url, jobs)
    await module.migrate()
    async with module.connect() as registry:
        for _ in range(4000 // count):  # Interleaved, as when they are enqueued by requests.
            await asyncio.gather(*(registry.enqueue(job) for job in jobs))
    async with module.run():
        return await cpu_per_run(url, ran, 3000, warm_up=200)


async def beside_full_limits(url, full):
    async def hang():
        await asyncio.Event().wait()

    stuck = [task(name=f"stuck-{n}", queue=f"queue-{n % 3}", concurrency=1)(partial(hang)) for n in range(full)]
    (job,) = no_ops(1, ran := [])
    async with far_away(url) as far, module_for(far, [job, *stuck], shutdown_timeout=0).run() as registry:
        for each in stuck:
            await registry.enqueue_many(each, [{}] * 20)
        await asyncio.sleep(1.5)
        await registry.enqueue_many(job, [{}] * 2500)
        began = time.perf_counter()
        await until(lambda: len(ran) >= 2500)
        return {"rate": 2500 / (time.perf_counter() - began)}


async def one_at_a_time(url):
    """A round trip is timed as a call that the store answers at once, so it includes the proxy's own delay."""
    (job,) = no_ops(1, ran := [], concurrency=1)
    async with far_away(url) as far, module_for(far, [job]).run() as registry:
        trips = []
        for _ in range(20):
            began = time.perf_counter()
            await registry.enqueue(job)
            trips.append(time.perf_counter() - began)
        await registry.enqueue_many(job, [{}] * 200)
        await until(lambda: len(ran) >= 50)
        first, began = len(ran), time.perf_counter()
        await until(lambda: len(ran) >= 200)
        return {"round trips": (time.perf_counter() - began) / (200 - first) / percentile(trips, 50)}


async def small_tenant(url):
    """The small tenant's run is stored behind the whole backlog before any node starts; and again a little later."""
    (job,) = no_ops(1, ran := [], fairness_key="key")
    module = module_for(url, [job])
    await module.migrate()
    async with module.connect() as registry:
        await registry.enqueue_many(job, [{"key": "large"}] * 100_000)
        waits, run = [], await registry.enqueue(job, "small")
    async with module.run() as registry:
        for index in range(6):
            began = time.perf_counter()
            await (await registry.get_run(run.id)).result()
            waits.append(time.perf_counter() - began)
            await asyncio.sleep(0.3)
            run = await registry.enqueue(job, f"small-{index}")
    assert len(ran) < 100_000
    return {"longest wait": max(waits)}


async def large_runs(url):
    @task
    async def job(text: str):
        return text

    store = Metered(url)
    app = FastAPI()
    module = module_for(store, [job])
    app.include_router(module.router(public=True))
    async with module.run(app) as registry, AsyncExitStack() as stack:
        client = await stack.enter_async_context(
            httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://test")
        )
        for run in await registry.enqueue_many(job, [{"text": "x" * 200_000}] * 300):
            await run.result()
        store.read = 0
        for path in ("/jobs", "/runs", "/throughput", "/timeline"):
            (await client.get(f"/api{path}")).raise_for_status()
        dashboard = store.read
        runs = await registry.using(delay="1h").enqueue_many(job, [{"text": "x" * 200_000}] * 100)
        waiters = [asyncio.create_task(run.result()) for run in runs]
        await asyncio.sleep(SETTLING)
        store.read = 0
        await asyncio.sleep(3)
        assert not any(waiter.done() for waiter in waiters)
        for waiter in waiters:
            waiter.cancel()
        return {"four dashboard requests": dashboard / 1e6, "100 idle waiters, each second": store.read / 3e6}


async def connections(url):
    (job,) = no_ops(1, [])
    module = module_for(url, [job])
    async with AsyncExitStack() as stack:
        registries = [await stack.enter_async_context(module.run()) for _ in range(16)]
        for _ in range(3):
            await asyncio.gather(
                *(each.enqueue(job) for each in registries * 5), *(each.runs() for each in registries * 5)
            )
            await asyncio.sleep(0.7)
        port = make_url(url).port
        return {
            "connections": sum(
                bool(each.raddr) and each.raddr.port == port for each in psutil.Process(os.getpid()).net_connections()
            )
        }


async def idle(url, options):
    store = Metered(url)
    async with module_for(store, no_ops(1, []), **options).run():
        await asyncio.sleep(SETTLING)
        store.calls.clear()
        await asyncio.sleep(30)
        return {"commands": store.calls.total() / 30}


async def counts(url):
    module = module_for(url, [], work=False)
    connection = await store_from_url(url).connect(module._options["namespace"])
    finished = Row("", "job", "default", 0, "", "{}", "t7:defaultjob", "succeeded", 2**45, 1, "old", "", "{}")
    for first in range(0, 1_000_000, 1000):
        await connection.insert([finished._replace(id=f"{n:032x}") for n in range(first, first + 1000)])
    await module.migrate()
    async with module.connect() as registry:
        times = []
        for _ in range(11):
            began = time.perf_counter()
            assert (await registry.counts())["succeeded"] == 1_000_000
            times.append(time.perf_counter() - began)
    return {"time": percentile(times, 50) * 1e3}


def alone(title, side, *figures):
    return Comparison(title, figures, {"fastapi_cron": side})


def comparisons():
    for kind in ("SQLite", "Redis", "PostgreSQL"):
        with serving(kind) as url:
            sides = {f"{count:,} waiting": partial(behind_one_key, url, count) for count in (100_000, 1_000)}
            yield Comparison(f"Costs, {kind}: runs waiting on one concurrency_key", [CPU], sides)
            sides = {f"{count} jobs": partial(many_jobs, url, count, {"concurrency": 1000}) for count in (200, 2)}
            yield Comparison(f"Costs, {kind}: jobs with a limit that is never reached", [CPU], sides)
            sides = {f"{count} jobs": partial(many_jobs, url, count, {}) for count in (200, 10)}
            yield Comparison(f"Costs, {kind}: jobs with a backlog", [CPU], sides)
            title = f"Costs, {kind}: a small tenant behind 100,000 runs, with fairness_key (target 1 s)"
            yield alone(title, partial(small_tenant, url), Figure("longest wait", "s"))
            figures = Figure("four dashboard requests", "MB"), Figure("100 idle waiters, each second", "MB")
            title = f"Costs, {kind}: bytes read with runs of 200 kB (targets 2 MB and 0.2 MB)"
            yield alone(title, partial(large_runs, url), *figures)
            if kind == "SQLite":
                continue
            sides = {
                "beside 30 full limits": partial(beside_full_limits, url, 30),
                "alone": partial(beside_full_limits, url, 0),
            }
            yield Comparison(
                f"Costs, {kind} 10 ms away: a queue's drain", [Figure("rate", "runs a second", True, 0.8)], sides
            )
            title = f"Costs, {kind} 10 ms away: concurrency=1 (target 3)"
            yield alone(title, partial(one_at_a_time, url), Figure("round trips", "for each run"))
            title = f"Costs, {kind}: 16 lightly loaded nodes (target 64)"
            yield alone(title, partial(connections, url), Figure("connections", "in all"))
            if kind == "Redis":
                slow = {"poll_interval": "1h", "lease": "1h"}
                sides = {
                    "defaults": partial(idle, url, {}),
                    "poll_interval and lease of an hour": partial(idle, url, slow),
                }
                yield Comparison(f"Costs, {kind}: an idle node (target 2)", [Figure("commands", "a second")], sides)
    with serving("MySQL") as url:
        yield alone(
            "Costs, MySQL: counts() at a million rows (target 10 ms)", partial(counts, url), Figure("time", "ms")
        )
