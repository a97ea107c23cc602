"""Jobs for the router's tests, and an app that can be put into states that the example cannot."""

import asyncio
import os
from datetime import date

from fastapi import Depends, FastAPI
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse

from fastapi_cron import INJECTED, Flow, JobContext, ScheduleModule, Signal, cron, interval, task
from fastapi_cron.stores import MemoryStore
from fastapi_cron.telemetry.prometheus import metrics_endpoint
from tests.support import Switchboard


@cron("0 3 * * *", timezone="Europe/Berlin")
async def nightly():
    return "swept"


@interval("1 hour")
async def hourly():
    pass


@task(queue="mail")
async def greet(name: str = "you", day: date | None = None, number: int = 0):
    return f"{name}, {day and day.strftime('%A')}"


@task(retries=1, backoff=0)
async def fail(text: str = "broken", ctx: JobContext = INJECTED):
    ctx.data["seen"] = text
    ctx.progress(40, text)
    raise ValueError(text)


@task
async def linger():
    await asyncio.Event().wait()


Vote = Signal("vote", int)


@task
async def poll(flow: Flow = INJECTED):
    await flow.using(key="ada@example.com").step(greet)
    return [await flow.wait(Vote), await flow.wait(Vote)]


SERVICES = [nightly, hourly, greet, fail, linger, poll]


class TroubledStore(MemoryStore):
    """A store that reports the problems that it is given."""

    def __init__(self, *problems):
        super().__init__()
        self._problems = list(problems)

    def problems(self):
        return self._problems


def troubled():
    """An app whose store has the problems in the PROBLEMS variable, one on each line."""
    module = ScheduleModule(services=SERVICES, store=TroubledStore(*os.environ["PROBLEMS"].splitlines()))
    app = FastAPI(lifespan=module)
    app.include_router(module.router([Depends(lambda: None)]), prefix="/cron")
    app.include_router(module.router(public=True), prefix="/status")
    app.add_route("/metrics", metrics_endpoint(module))
    return app


def create():
    line = Switchboard(MemoryStore())
    module = ScheduleModule(services=SERVICES, store=line, shutdown_timeout=0, lease="2s")
    inner, guard = FastAPI(redirect_slashes=False), [Depends(lambda: None)]
    inner.include_router(module.router(guard), prefix="/a/cron")
    app = FastAPI(lifespan=module)
    app.include_router(module.router(guard), prefix="/cron")
    app.include_router(module.router(public=True), prefix="/status")
    app.mount("/mounted", inner)
    app.post("/cut")(line.cut)
    app.post("/mend")(line.mend)
    app.get("/elsewhere", response_class=HTMLResponse)(lambda: "<link rel=icon href=data:,>Another site")
    # The worst that apps commonly do: CORS that lets anyone in.
    app.add_middleware(
        CORSMiddleware, allow_origin_regex=".*", allow_credentials=True, allow_methods=["*"], allow_headers=["*"]
    )
    return app
