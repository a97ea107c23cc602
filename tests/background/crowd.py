"""Background jobs that compete for few children."""

import asyncio
import os
import time
from pathlib import Path

from fastapi import Depends

from fastapi_cron import SchedulerRegistry, interval, task


def note(what):
    with Path(os.environ["FOLDER"], "starts").open("a") as starts:
        starts.write(f"{what} {time.monotonic()}\n")


def wait_for_go():
    while not Path(os.environ["FOLDER"], "go").exists():
        time.sleep(0.01)


@task(background=True, queue="bulk")
def block():
    note("block")
    wait_for_go()


@task(background=True, at_most_once=True)
def charge():
    note("charge")
    wait_for_go()


@task(background=True, rate_limit="2/second")
def call_api():
    note("call_api")


@task(background=True, queue="bulk")
def chore():
    note("chore")


@interval("1h", background=True)
def report():
    note("report")


@interval("1h", background=True, distributed=False)
def local_report():
    note("report")


@task
async def on_loop() -> int:
    return 7


@task(background=True)
def waits_for(job: str, registry: SchedulerRegistry = Depends()):
    return registry.sync.enqueue(job).result()


async def slow_start(app):
    note("lifespan")
    await asyncio.to_thread(wait_for_go)
    yield


@task(background=True)
def waits_for_a_child(registry: SchedulerRegistry = Depends()):
    return registry.sync.enqueue(countdown, 0).result()


@task(background=True)
def countdown(steps: int, registry: SchedulerRegistry = Depends()):
    return registry.sync.enqueue(countdown, steps - 1).result() if steps else "done"
