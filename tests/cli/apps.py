"""Apps for the command to load. Their store comes from the environment."""

import asyncio
import os
from contextlib import asynccontextmanager
from datetime import date
from pathlib import Path

from fastapi import APIRouter, Depends, FastAPI, Request
from starlette.middleware.gzip import GZipMiddleware

from fastapi_cron import INJECTED, JobContext, ScheduleModule, cron, interval, task
from fastapi_cron.stores import SQLiteStore

STEERING = "evil\x1b[2J\nname"


@cron("0 3 1 1 *", timezone="Europe/Berlin")
async def yearly() -> str:
    return "done"


@interval("1d", distributed=False)
async def local() -> str:
    return "local"


@task
async def total(day: date, numbers: list[int] = (), label: str = "") -> str:
    return f"{label} {day:%A} {sum(numbers)}"


@task(name=STEERING)
async def broken():
    raise ValueError("bad \x1b[31mred")


@task(queue="slow")
async def hold(until: Path, ctx: JobContext = INJECTED):
    ctx.progress(40, "holding")
    while not await asyncio.to_thread(until.exists):  # noqa: ASYNC110
        await asyncio.sleep(0.01)


class Greeter:
    @task(name="greet")
    async def greet(self, request: Request) -> str:
        return request.state.greeting


@asynccontextmanager
async def lifespan(app):
    print("lifespan up", flush=True)
    yield {"greeting": "hello"}
    print("lifespan down", flush=True)


def make_module(**options):
    calendars = {"de": {date(2027, 12, 31)}}
    return ScheduleModule(services=[yearly, local, total, broken, hold], work=False, calendars=calendars, **options)


def with_routes(app):
    router = APIRouter()
    router.add_api_route("/", lambda greeter=Depends(Greeter): None)
    app.include_router(router)
    return app


def factory():
    print("noise from the app")
    return with_routes(FastAPI(lifespan=make_module(lifespan=lifespan)))


def misconfigured():
    return FastAPI(lifespan=make_module(timezone="Mars/Olympus"))


def from_settings():
    return FastAPI(lifespan=make_module(schedules=[{"job": "yearly", "cron": "* * * * *", "name": "a b's *"}]))


class TroubledStore(SQLiteStore):
    def problems(self):
        return [f"The job {STEERING} is stuck. Cancel it."]


def troubled():
    return FastAPI(
        lifespan=make_module(store=TroubledStore(os.environ["FASTAPI_CRON_STORE"].removeprefix("sqlite:///")))
    )


def injected_store():
    return FastAPI(lifespan=make_module(store=Depends(lambda: "sqlite:///jobs.db")))


@asynccontextmanager
async def own_lifespan(app):
    async with scheduler(app) as state:
        yield state


scheduler = make_module()
app = factory()
wrapped = GZipMiddleware(app)
composed = with_routes(FastAPI(lifespan=own_lifespan))
installed = with_routes(FastAPI(lifespan=lifespan))
make_module().install(installed)
bare = FastAPI()
by_middleware = with_routes(FastAPI())
by_middleware.add_middleware(lambda app, module: app, module=scheduler)
by_router = with_routes(FastAPI(lifespan=lifespan))
by_router.include_router(APIRouter(lifespan=make_module()))
