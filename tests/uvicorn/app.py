"""An app with no scheduler configuration. Its jobs write what they do to a file in the working folder."""

import asyncio
import json
import os
import time
from contextlib import asynccontextmanager
from pathlib import Path

from fastapi import Depends, FastAPI

from fastapi_cron import JobContext, ScheduleModule, SchedulerRegistry, background_cron, cron, interval, task

VERSION = 1


def note(what, **details):
    with open("notes.jsonl", "a") as notes:
        notes.write(json.dumps({"what": what, "pid": os.getpid(), "version": VERSION, **details}) + "\n")


class Jobs:
    # A loaded machine may be over a second late, which should not count as a missed or overlapping fire.
    @cron("* * * * * *", grace="1m", overlap="allow")
    async def each_second(self, ctx: JobContext):
        note("second", fire=ctx.scheduled_at.timestamp())

    @interval("200ms", distributed=False)
    async def refresh(self):
        note("refresh")

    @background_cron("* * * * * *", max_executions=1)
    def crunch(self):
        note("crunching")
        while not Path("enough").exists():
            sum(range(10**6))

    @task
    async def work(self, ctx: JobContext, seconds: float):
        note("working", attempt=ctx.attempt, at=time.time())
        await asyncio.sleep(seconds if ctx.attempt == 1 else 0)
        note("worked")

    @task
    def stick(self):
        note("stuck")
        time.sleep(600)


@asynccontextmanager
async def lifespan(app):
    note("pool opened")
    yield
    note("pool closed")


app = FastAPI(lifespan=ScheduleModule(lifespan=lifespan))


@app.get("/")
async def home(jobs: Jobs = Depends()):
    return os.getpid()


@app.post("/work")
async def work(seconds: float, registry: SchedulerRegistry = Depends()):
    return (await registry.enqueue(Jobs.work, seconds=seconds)).id


@app.post("/stick")
async def stick(registry: SchedulerRegistry = Depends()):
    return (await registry.enqueue(Jobs.stick)).id


@app.post("/jobs/{name}/{action}")
async def steer(name: str, action: str, registry: SchedulerRegistry = Depends()):
    await getattr(await registry.get(name), action)()
