"""Workflows beside DBOS, which runs its faster kind, plain `def` functions. Both sides sync every commit."""

import asyncio
import gc
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, closing
from functools import partial
from uuid import uuid4

import psutil

from benchmarks.harness import OURS, Comparison, Figure, percentile, until
from benchmarks.queues import serving
from fastapi_cron import INJECTED, Flow, ScheduleModule, Signal, task

RATE = "rate"
IN_FLIGHT = 100
PAUSE = 0.02
"""Seconds between two signals, so that each finds its workflow waiting."""

Go = Signal("go")
resumed = []


@task
async def echo(n: int) -> int:
    return n


@task
async def row(count: int, flow: Flow = INJECTED) -> int:
    return sum([await flow.using(key=n).step(echo, n) for n in range(count)])


@task
async def fan_out(count: int, flow: Flow = INJECTED) -> int:
    return sum(await flow.map(echo, [{"n": n} for n in range(count)]))


@task
async def waiter(flow: Flow = INJECTED):
    await flow.wait(Go, timeout="1d")
    resumed.append(time.perf_counter())


@asynccontextmanager
async def node(store):
    module = ScheduleModule(services=[echo, row, fan_out, waiter], store=store, namespace=uuid4().hex, concurrency=100)
    async with module.run() as registry:
        await (await registry.enqueue(row, 3)).result()
        yield registry


async def ours_once(url, workflow, count):
    async with node(url) as registry:
        began = time.perf_counter()
        assert await (await registry.enqueue(workflow, count)).result() == sum(range(count))
        return {RATE: count / (time.perf_counter() - began)}


async def ours_many(url, count):
    async with node(url) as registry:

        async def client():
            for _ in range(count // IN_FLIGHT):
                assert await (await registry.enqueue(row, 3)).result() == 3

        began = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(IN_FLIGHT)))
        return {RATE: count / (time.perf_counter() - began)}


async def ours_signals(url, count):
    async with node(url) as registry:
        sent = []
        for _ in range(count):
            run = await registry.enqueue(waiter)
            await asyncio.sleep(PAUSE)
            sent.append(time.perf_counter())
            await run.signal(Go)
            await run.result()
        return latencies(sent)


def latencies(sent):
    return {"p50": percentile([(end - start) * 1e3 for start, end in zip(sent, resumed, strict=True)], 50)}


class Dbos:
    """The same workflows on DBOS."""

    def __init__(self, url):
        from dbos import DBOS

        if url.startswith("sqlite"):
            with closing(sqlite3.connect(url.removeprefix("sqlite:///"))) as db:
                db.execute("PRAGMA journal_mode = WAL")
        name = f"bench{uuid4().hex[:8]}"
        config = {"name": name, "system_database_url": url, "run_admin_server": False, "log_level": "ERROR"}
        DBOS(config=config | {"dbos_system_schema": name, "notification_listener_polling_interval_sec": 0.1})

        @DBOS.step()
        def echo(n):
            return n

        @DBOS.workflow()
        def row(count):
            return sum(echo(n) for n in range(count))

        @DBOS.workflow()
        def child(n):
            return n

        @DBOS.workflow()
        def fan_out(count):
            children = [DBOS.start_workflow(child, n) for n in range(count)]
            return sum(each.get_result() for each in children)

        @DBOS.workflow()
        def waiter():
            DBOS.recv("go", timeout_seconds=60)
            resumed.append(time.perf_counter())

        self.row = row
        self.fan_out = fan_out
        self.waiter = waiter
        DBOS.launch()
        row(3)


def dbos_once(url, workflow, count):
    function = getattr(Dbos(url), workflow)
    began = time.perf_counter()
    assert function(count) == sum(range(count))
    return {RATE: count / (time.perf_counter() - began)}


def dbos_many(url, count):
    workflow = Dbos(url).row
    began = time.perf_counter()
    with ThreadPoolExecutor(IN_FLIGHT) as threads:
        assert list(threads.map(workflow, [3] * count)) == [3] * count
    return {RATE: count / (time.perf_counter() - began)}


def dbos_signals(url, count):
    from dbos import DBOS

    workflow = Dbos(url).waiter
    sent = []
    for _ in range(count):
        handle = DBOS.start_workflow(workflow)
        time.sleep(PAUSE)
        sent.append(time.perf_counter())
        DBOS.send(handle.workflow_id, None, "go")
        handle.get_result()
    return latencies(sent)


async def large_map(url, count):
    """The time and the memory that each step of a map adds."""
    import resource

    async with node(url) as registry:
        before = psutil.Process().memory_info().rss
        began = time.perf_counter()
        assert await (await registry.enqueue(fan_out, count)).result() == sum(range(count))
        took = time.perf_counter() - began
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        return {"time": took / count * 1e6, "memory": (peak - before) / count}


async def many_waiting(url, count):
    """What a node uses while so many workflows wait."""
    from benchmarks.costs import SETTLING, Metered

    store = Metered(url)
    async with node(store) as registry:
        suspended = []
        registry.on("execution:waiting", lambda _: suspended.append(None))
        for start in range(0, count, 1000):
            await registry.enqueue_many(waiter, [{}] * min(count - start, 1000))
        await until(lambda: len(suspended) == count)
        await asyncio.sleep(SETTLING)
        store.calls.clear()
        await asyncio.sleep(20)
        gc.collect()
        return {"store calls": store.calls.total() / 20, "memory": psutil.Process().memory_info().rss / 1e6}


def comparisons():
    def rate(unit, target):
        return [Figure(RATE, f"{unit} a second", more_is_better=True, target=target)]

    settings = "concurrency=100; DBOS: def workflows, WAL on SQLite, 100 ms poll"
    for kind in ("SQLite", "PostgreSQL"):
        with serving(kind) as url:
            for title, figures, ours, theirs in (
                ("1,000 steps in a row", rate("steps", 2), (ours_once, "row", 1000), (dbos_once, "row", 1000)),
                (
                    "workflows of three steps, 100 in flight",
                    rate("workflows", 20),
                    (ours_many, 5000),
                    (dbos_many, 1000),
                ),
                ("1,000 children", rate("children", 30), (ours_once, "fan_out", 1000), (dbos_once, "fan_out", 1000)),
                ("signal to resume", [Figure("p50", "ms", target=2)], (ours_signals, 200), (dbos_signals, 200)),
            ):
                sides = {name: partial(side, url, *args) for name, (side, *args) in ((OURS, ours), ("DBOS", theirs))}
                yield Comparison(f"{kind}: {title}", figures, sides, settings)
            figures = [Figure("time", "µs a step", target=0.5), Figure("memory", "bytes a step")]
            sides = {f"{count:,} steps": partial(large_map, url, count) for count in (100_000, 10_000)}
            yield Comparison(f"{kind}: a large map", figures, sides)
            figures = [Figure("store calls", "a second", target=0.9), Figure("memory", "MB")]
            sides = {f"{count:,} waiting": partial(many_waiting, url, count) for count in (100_000, 1000)}
            yield Comparison(f"{kind}: waiting workflows", figures, sides)
