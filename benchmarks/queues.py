"""Enqueuing and draining tasks on each store, beside the best task queue for that store."""

import asyncio
import os
import random
import signal
import time
from contextlib import contextmanager
from functools import partial

import uvloop

from benchmarks.harness import OURS, Comparison, Figure, percentile, until
from benchmarks.peers import QUEUES, TUNING

RATE = "rate"


async def opened(name, url, tuned=True, fresh=True):
    queue = QUEUES[name](url, tuned, fresh)
    await queue.open()
    return queue


async def all_ran(queue, count):
    await until(lambda: len(queue.ran) >= count)
    assert sorted(n for n, _ in queue.ran) == list(range(count))


async def drain(name, url, tuned, count):
    queue = await opened(name, url, tuned)
    await queue.fill(count)
    await queue.work()
    await all_ran(queue, count)
    return {RATE: count / (queue.ran[-1][1] - queue.ran[0][1])}


async def enqueue(name, url, tasks, count):
    queue = await opened(name, url)

    async def send(first):
        for n in range(first, count, tasks):
            await queue.enqueue(n)

    began = time.perf_counter()
    await asyncio.gather(*map(send, range(tasks)))
    took = time.perf_counter() - began
    await queue.work()
    await all_ran(queue, count)
    return {RATE: count / took}


async def latency(name, url, delayed):
    """Milliseconds from when each of 300 runs was due, until it began."""
    queue, due, chance = await opened(name, url), [], random.Random(0)
    await queue.work()
    await asyncio.sleep(1)
    for n in range(300):
        delay = chance.uniform(0.2, 1) if delayed else 0
        due.append(time.time() + delay)
        await (queue.enqueue(n, delay) if delayed else queue.enqueue(n))
        await asyncio.sleep(chance.uniform(0.005, 0.015))
    await all_ran(queue, len(due))
    waits = [(began - due[n]) * 1e3 for n, began in queue.ran]
    return {"p50": percentile(waits, 50), "p99": percentile(waits, 99)}


def restart(name, url):
    """Seconds from when a worker is killed in the middle of a run, until its replacement starts that run again."""

    async def die():
        queue = await opened(name, url, tuned=False)
        queue.note = lambda n: os.kill(os.getpid(), signal.SIGKILL)
        await queue.enqueue(0)
        await queue.work()
        await asyncio.sleep(60)

    async def take_over(died):
        queue = await opened(name, url, tuned=False, fresh=False)
        await queue.work()
        await all_ran(queue, 1)
        return {"time": queue.ran[0][1] - died}

    if not (worker := os.fork()):
        uvloop.run(die())
        os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1]) == -signal.SIGKILL
    return take_over(time.time())


@contextmanager
def serving(kind):
    """The URL of a new store. Redis keeps nothing on disk, and the others sync every commit."""
    from tests.servers import postgresql, redis
    from tests.servers.mysql import Main as MySQL

    class PostgreSQL(postgresql.Main):
        def command(self):
            return [*super().command(), "--fsync=on"]

    if kind == "SQLite":
        yield "sqlite:///jobs.db"
        return
    with {"Redis": partial(redis.Main, "appendonly no"), "PostgreSQL": PostgreSQL, "MySQL": MySQL}[kind]() as server:
        yield server.url()


def compare(title, figures, names, side, *args, tuned=True):
    settings = (
        "; ".join(f"{name}: {TUNING[name]}" for name in names if name in TUNING) if tuned else "every side's defaults"
    )
    return Comparison(title, figures, {name: partial(side, name, *args) for name in names}, settings)


def rate(target):
    return [Figure(RATE, "runs a second", more_is_better=True, target=target)]


def comparisons():
    # The targets are for a drain on defaults, a tuned drain, and the time to start on the same node and on another.
    for kind, peers, (on_defaults, when_tuned, same_node, other_node) in (
        ("SQLite", ["huey"], (3, 5, None, None)),
        ("Redis", ["taskiq", "Dramatiq", "Celery", "arq"], (5, 10, 1, 1)),
        ("PostgreSQL", ["pgqueuer"], (2, 2.5, 2.5, 2)),
        ("MySQL", [], (None,) * 4),
    ):
        with serving(kind) as url:
            names = [OURS, *peers]
            best = names[:2]
            on_time = [name for name in names if name != "arq"]  # Its default poll takes half a second.
            yield compare(
                f"{kind}: drain 5,000, defaults", rate(on_defaults), on_time, drain, url, False, 5_000, tuned=False
            )
            yield compare(f"{kind}: drain 30,000, tuned", rate(when_tuned), names, drain, url, True, 30_000)
            sides = [f"{OURS}, def jobs", OURS]
            yield compare(f"{kind}: drain def jobs, defaults", rate(0.6), sides, drain, url, False, 5_000, tuned=False)
            yield compare(f"{kind}: enqueue from 100 tasks", rate(4), best, enqueue, url, 100, 10_000)
            yield compare(f"{kind}: enqueue one at a time", rate(1), best, enqueue, url, 1, 3_000)
            for where, ours, target in (("the same", f"{OURS}, same node", same_node), ("another", OURS, other_node)):
                figures = [Figure("p50", "ms", target=target)]
                yield compare(
                    f"{kind}: enqueue to start on {where} node", figures, [ours, *peers[:1]], latency, url, False
                )
            delaying = [name for name in names if name in (OURS, "arq", "pgqueuer")]
            figures = [Figure("p99", "ms", target=2)]
            yield compare(f"{kind}: lateness of a delayed run", figures, delaying, latency, url, True)
            if kind == "PostgreSQL":
                figures = [Figure("time", "s", target=2)]
                yield compare(f"{kind}: restart after kill -9", figures, names, restart, url, tuned=False)
