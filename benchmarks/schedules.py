"""Firing and registering many schedules, beside aiocron, APScheduler and fastapi-crons."""

import asyncio
import gc
import logging
import time
from datetime import UTC
from functools import partial

import psutil

from benchmarks.harness import OURS, Comparison, Figure, percentile

EVERY_SECOND = "* * * * * *"
CPU, LATENESS, MISSED = "CPU per fire", "p99 lateness", "fires missed"


class Fires:
    """Counts each job's runs over some whole seconds, after two of warming up."""

    def __init__(self, jobs, seconds):
        self.jobs, self.seconds, self.times = jobs, seconds, []

    async def measure(self):
        await asyncio.sleep(2.98 - time.time() % 1)
        first, cpu = round(time.time()), time.process_time()
        await asyncio.sleep(first + self.seconds - 0.02 - time.time())
        cpu = time.process_time() - cpu
        await asyncio.sleep(0.02)
        # A run is matched to the second that it began in, which flatters any side that is over a second late.
        lateness = [(moment + 0.002) % 1 - 0.002 for moment in self.times if 0 <= moment + 0.002 - first < self.seconds]
        missed = 1 - len(lateness) / (self.jobs * self.seconds)
        return {CPU: cpu / len(lateness) * 1e6, LATENESS: percentile(lateness, 99) * 1e3, MISSED: missed * 100}


def functions(count, times):
    """The app's own code: a function for each job. Only our side passes it anything."""
    from fastapi_cron import JobContext

    def make():
        async def job(ctx: JobContext = None):
            times.append(time.time())

        return job

    return [make() for _ in range(count)]


def our_jobs(expressions, jobs, **options):
    from fastapi_cron import cron

    return [cron(expressions[n], name=f"job-{n}", **options)(job) for n, job in enumerate(jobs)]


def aiocron_jobs(expressions, jobs):
    import aiocron

    crons = [aiocron.Cron(expression, func=job, tz=UTC) for expression, job in zip(expressions, jobs, strict=True)]
    for each in crons:
        each.start()
    return crons


def apscheduler_jobs(expressions, jobs):
    from apscheduler.schedulers.asyncio import AsyncIOScheduler
    from apscheduler.triggers.cron import CronTrigger

    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    scheduler = AsyncIOScheduler(timezone=UTC)
    for expression, job in zip(expressions, jobs, strict=True):
        second, minute, hour, day, month, _ = expression.split()
        scheduler.add_job(job, CronTrigger(second=second, minute=minute, hour=hour, day=day, month=month, timezone=UTC))
    scheduler.start()
    return scheduler


def fastapi_crons_jobs(expressions, jobs):
    from fastapi_crons import Crons

    crons = Crons()
    for n, job in enumerate(jobs):
        second, _, rest = expressions[n].partition(" ")
        crons.cron(f"{rest} {second}", name=f"job-{n}")(job)
    return crons, asyncio.create_task(crons.start())


async def fill_history(jobs, each):
    """Leave `each` finished runs of every job in the default store, as a long-running app would have."""
    from fastapi_cron._app.store_choice import default_store
    from fastapi_cron._engine.runs.ids import new_id
    from fastapi_cron._util.clock import NEVER, wall_time
    from fastapi_cron.stores import Row

    store = await default_store().connect("default")
    for second in range(wall_time() - each * 1000, wall_time(), 1000):
        body = f'{{"fire":{second},"zone":"UTC","log":[[1,"a-node",{second},{second},"succeeded",null,null]]}}'
        rows = [
            Row(
                new_id(second),
                f"job-{n}",
                "default",
                0,
                "",
                "{}",
                f"c7:defaultjob-{n}",
                "succeeded",
                NEVER,
                second,
                "old",
                "",
                body,
            )
            for n in range(jobs)
        ]
        for start in range(0, jobs, 1000):
            await store.insert(rows[start : start + 1000])
    await store.close()


async def fire_ours(jobs, seconds, distributed):
    from fastapi_cron import ScheduleModule

    if distributed:
        await fill_history(jobs, 100)
    fires = Fires(jobs, seconds)
    services = our_jobs([EVERY_SECOND] * jobs, functions(jobs, fires.times), distributed=distributed)
    async with ScheduleModule(services=services).run():
        return await fires.measure()


async def fire_peer(peer, jobs, seconds):
    fires = Fires(jobs, seconds)
    _running = globals()[f"{peer}_jobs"]([EVERY_SECOND] * jobs, functions(jobs, fires.times))
    return await fires.measure()


def expressions(jobs, distinct):
    return [f"0 {n % 60} {n // 60 % 24} {n // 1440 % 28 + 1} * *" if distinct else "0 0 3 * * *" for n in range(jobs)]


async def register_ours(jobs, distinct, distributed):
    from fastapi_cron import ScheduleModule

    async with ScheduleModule(store="memory://").run():
        pass
    texts, code = expressions(jobs, distinct), functions(jobs, [])
    gc.collect()
    memory, began = psutil.Process().memory_info().rss, time.perf_counter()
    async with ScheduleModule(services=our_jobs(texts, code, distributed=distributed)).run() as registry:
        took = time.perf_counter() - began
        gc.collect()
        memory = psutil.Process().memory_info().rss - memory
        assert sum(job.next_run() is not None for job in await registry.jobs()) == jobs
    return {"time": took * 1e3, "memory per job": memory / jobs / 1e3}


async def register_peer(peer, jobs, distinct):
    start = globals()[f"{peer}_jobs"]
    start(expressions(1, False), functions(1, []))
    texts, code = expressions(jobs, distinct), functions(jobs, [])
    gc.collect()
    memory, began = psutil.Process().memory_info().rss, time.perf_counter()
    _running = start(texts, code)
    await asyncio.sleep(0)
    took = time.perf_counter() - began
    gc.collect()
    return {"time": took * 1e3, "memory per job": (psutil.Process().memory_info().rss - memory) / jobs / 1e3}


async def hold_added(schedules):
    from fastapi_cron import ScheduleModule, task

    @task
    async def remind(user: int): ...

    module = ScheduleModule(services=[remind])
    async with module.run() as registry:
        for start in range(0, schedules, 1000):
            users = range(start, min(start + 1000, schedules))
            await asyncio.gather(*(registry.add_cron(f"u{n}", "0 9 29 2 *", remind, kwargs={"user": n}) for n in users))
    began = time.perf_counter()
    async with module.run():
        took = time.perf_counter() - began
        await asyncio.sleep(1)
        cpu = time.process_time()
        await asyncio.sleep(10)
        return {"startup": took * 1e3, "idle CPU": (time.process_time() - cpu) * 10}


def comparisons():
    yield Comparison(
        "10,000 local jobs a second",
        [Figure(CPU, "µs", target=5), Figure(LATENESS, "ms", target=3), Figure(MISSED, "%")],
        {
            OURS: partial(fire_ours, 10_000, 5, distributed=False),
            "aiocron": partial(fire_peer, "aiocron", 10_000, 5),
            "APScheduler": partial(fire_peer, "apscheduler", 10_000, 5),
        },
    )
    for jobs in (1_000, 10_000):
        yield Comparison(
            f"{jobs:,} durable jobs a second",
            [Figure(LATENESS, "ms", target=1.5 if jobs == 1_000 else None), Figure(MISSED, "%")],
            {
                OURS: partial(fire_ours, jobs, 10, distributed=True),
                "APScheduler, in memory": partial(fire_peer, "apscheduler", jobs, 10),
                **({"fastapi-crons": partial(fire_peer, "fastapi_crons", jobs, 10)} if jobs == 1_000 else {}),
            },
            "ours on the default store, which already holds 100 runs of each job",
        )
    for distinct, peers in ((False, ("aiocron", "APScheduler")), (True, ("APScheduler", "aiocron"))):
        for distributed in (True, False):
            yield Comparison(
                f"Register 10,000 {'durable' if distributed else 'local'} jobs, {'distinct' if distinct else 'equal'}",
                [Figure("time", "ms", target=1 if distinct else 2), Figure("memory per job", "kB")],
                {
                    OURS: partial(register_ours, 10_000, distinct, distributed),
                    **{peer: partial(register_peer, peer.lower(), 10_000, distinct) for peer in peers},
                },
                "ours from the decorators to a started node, on the default store",
            )
    yield Comparison(
        "Added schedules",
        [Figure("startup", "ms"), Figure("idle CPU", "% of a core")],
        {"100,000": partial(hold_added, 100_000), "10": partial(hold_added, 10)},
    )
