"""An app for real servers. Tests copy it to a `main.py` of their own, and add the lines that start it."""

import logging
import os
from pathlib import Path

from fastapi import Depends, FastAPI, Request

from fastapi_cron import ScheduleModule, SchedulerRegistry, task
from fastapi_cron._processes import pool
from tests.background import jobs

logging.basicConfig(level=logging.INFO, format="[%(process)d] %(message)s")
pool.FORKS = os.environ.get("WAY") != "spawn"


class Refused(Exception):
    pass


@task(background=True)
def whoami(request: Request):
    logging.getLogger("shop").info("in a child")
    return {"child": os.getpid(), "title": request.app.title}


@task(background=True)
def refuse():
    raise Refused


def create_app():
    made = FastAPI(
        title="Served", lifespan=ScheduleModule(services=[whoami, refuse, jobs.stubborn], shutdown_timeout=0)
    )

    @made.get("/whoami")
    async def ask(registry: SchedulerRegistry = Depends()):
        try:
            return {"worker": os.getpid(), **await (await registry.get(whoami)).execute()}
        except Exception as error:
            return {"error": str(error)}

    @made.get("/refuse")
    async def catch(registry: SchedulerRegistry = Depends()):
        try:
            await (await registry.get(refuse)).execute()
        except Refused:
            return "caught"

    @made.post("/stubborn")
    async def start(folder: Path, registry: SchedulerRegistry = Depends()):
        return (await registry.enqueue(jobs.stubborn, folder)).id

    return made
