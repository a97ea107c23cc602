"""An app that is stopped in many ways. Its jobs leave a file in the working folder for each thing that they do."""

import asyncio
import os
import sys
import time
import uuid
from pathlib import Path

from fastapi import Depends, FastAPI
from fastapi.responses import StreamingResponse

from fastapi_cron import ScheduleModule, SchedulerRegistry, interval, task


def mark(what):
    Path(f"{what}.{uuid.uuid4().hex}").touch()


def spin_until_told():
    mark("began")
    while not Path("finish").exists():
        time.sleep(0.01)


@task(retries=5)
async def on_loop():
    mark("began")
    while not await asyncio.to_thread(os.path.exists, "finish"):  # noqa: ASYNC110
        await asyncio.sleep(0.01)


@task(retries=5)
def on_thread():
    spin_until_told()


@task(retries=5, background=True)
def in_child():
    spin_until_told()


@task
async def leave():
    async def call_exit():
        sys.exit(3)

    await asyncio.gather(call_exit())


@task
async def quick():
    mark("quick")


@interval("50ms", disabled=True)
async def stored_tick():
    mark("stored_tick")


@interval("50ms", distributed=False, disabled=True)
async def local_tick():
    mark("local_tick")


module = ScheduleModule(
    services=[on_loop, on_thread, in_child, leave, quick, stored_tick, local_tick],
    store="sqlite:///jobs.db",
    lease="1s",
    shutdown_timeout=os.environ["PATIENCE"],
)
app = FastAPI(lifespan=module)


@app.post("/enqueue/{job}")
async def enqueue(job: str, registry: SchedulerRegistry = Depends()):
    return (await registry.enqueue(job)).id


@app.post("/start/{job}")
async def start(job: str, registry: SchedulerRegistry = Depends()):
    await (await registry.get(job)).start()


@app.get("/stream")
async def stream():
    async def events():
        while True:
            yield "data: still here\n\n"
            await asyncio.sleep(0.1)

    return StreamingResponse(events(), media_type="text/event-stream")


@app.post("/late")
async def late(registry: SchedulerRegistry = Depends()):
    """A request that is still open when the server is told to stop, and enqueues after that."""
    mark("request")
    while not await asyncio.to_thread(os.path.exists, "proceed"):  # noqa: ASYNC110
        await asyncio.sleep(0.01)
    return (await registry.enqueue(quick)).id
