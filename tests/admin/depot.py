"""An app that browser tests can put into the states that bring an operator to the dashboard."""

import asyncio
import os
from contextlib import suppress
from datetime import date
from typing import Annotated, Any, Literal

import holidays
from fastapi import Body, Depends, FastAPI
from pydantic import BaseModel

from fastapi_cron import INJECTED, Flow, ScheduleModule, SchedulerRegistry, Signal, cron, interval, task

released = asyncio.Event()


@task(queue="mail")
async def send_mail(to: str, copies: int = 1, day: date | None = None, tone: Literal["warm", "curt"] = "warm"):
    return f"{copies} to {to}, {tone}"


@task
async def charge(order: int, text: str = "was declined"):
    raise ValueError(f"the card of order {order} {text}")


@task(retries=3, backoff="1h")
async def call_bank():
    raise ConnectionError("the bank is not answering")


@task
async def stubborn():
    while not released.is_set():
        with suppress(asyncio.CancelledError):
            await released.wait()


@task(queue="doomed")
async def export():
    if "DOOMED" in os.environ:
        await asyncio.Event().wait()


@task
async def render(text: str, size: int):
    return "r" * size


class Packing(BaseModel):
    boxes: int


Packed = Signal("packed", Packing)


@task
async def fulfil(to: str, flow: Flow = INJECTED):
    await flow.step(send_mail, to)
    packing = await flow.wait(Packed, timeout="3d")
    return await flow.map(render, [{"text": to, "size": box} for box in range(packing.boxes)])


@cron("* 9-17 * * *")
async def office_hours():
    pass


@interval("1 day", distributed=False)
async def refresh_cache():
    pass


def create():
    """With the variable DOOMED, the node takes only the queue `doomed`, and never finishes its runs."""
    services = [send_mail, charge, call_bank, stubborn, export, render, fulfil, office_hours, refresh_cache]
    queues = ["doomed"] if "DOOMED" in os.environ else ["default", "mail"]
    module = ScheduleModule(
        services=services, store=os.environ["STORE"], queues=queues, lease="2s", calendars={"de": holidays.Germany()}
    )
    app = FastAPI(lifespan=module)
    app.include_router(module.router([Depends(lambda: None)]), prefix="/cron")

    @app.post("/release")
    async def release():
        released.set()

    @app.post("/enqueue/{job}")
    async def enqueue(
        job: str,
        calls: Annotated[list[dict[str, Any]], Body()],
        using: Annotated[dict[str, Any], Body()],
        registry: Annotated[SchedulerRegistry, Depends()],
    ):
        return [(await registry.using(**using).enqueue(job, **call)).id for call in calls]

    return app
