"""The jobs of the app whose stores are kept. Their names and schedules must stay as the dumps have them."""

from contextvars import ContextVar
from datetime import UTC, datetime
from decimal import Decimal

from fastapi import Depends, FastAPI, Request
from pydantic import BaseModel

from fastapi_cron import INJECTED, JobContext, ScheduleModule, cron, interval, task, timeout
from fastapi_cron.telemetry.prometheus import metrics_endpoint

NAMESPACE, NEIGHBOUR = "shop", "Läden 2"
CENTURY = "36500d"
AWKWARD = 'Zoë\'s "茶" 🍵 100% \\ :name\n;'

request_id = ContextVar("request_id", default="-")


class Order(BaseModel):
    item: str
    price: Decimal
    placed: datetime


ORDER = Order(item=AWKWARD, price=Decimal("4.50"), placed=datetime(2026, 5, 31, 12, tzinfo=UTC))


def app_state(request: Request):
    return request.app.state


@task(retries=1, backoff=CENTURY)
async def bill(order: Order, ctx: JobContext = INJECTED) -> Order:
    ctx.progress(100, "bezahlt ✓")
    return order


@task(queue="mail")
async def greet(name: str) -> str:
    return f"Hello, {name} ({request_id.get()})"


@task(retries=1, backoff=CENTURY)
async def second_try(ctx: JobContext = INJECTED) -> dict:
    if ctx.attempt == 1:
        ctx.data["page"] = 7
        raise ConnectionError("zu früh")
    return ctx.data


@task(retries=1, backoff="1m")
async def broken() -> None:
    raise ValueError(AWKWARD)


@task(concurrency=1, concurrency_key="tenant")
async def export(tenant: str, ctx: JobContext = INJECTED, state=Depends(app_state)) -> dict:
    if not ctx.data:
        ctx.data["row"] = [500, "é"]
        ctx.progress(40, "Zeile 500 …")
        ctx.checkpoint()
        await state.sleep(CENTURY)
    return ctx.data


@task(rate_limit=f"2 per {CENTURY}")
async def scarce() -> None: ...


@cron("0 3 * * *", timezone="Europe/Berlin")
async def nightly(ctx: JobContext) -> datetime:
    return ctx.scheduled_at


@interval("1h", max_executions=5, missed="all")
async def capped() -> None: ...


@interval("1h")
async def halted() -> None: ...


@interval("1h", retries=1, backoff=CENTURY)
async def stuck() -> None:
    raise RuntimeError("not yet")


@timeout(at="2026-06-01T02:00:00Z")
async def launch() -> None: ...


OPTIONS = {
    "services": [bill, greet, second_try, broken, export, scarce, nightly, capped, halted, stuck, launch],
    "schedules": [{"job": "greet", "name": "configured", "cron": "0 2 * * *", "kwargs": {"name": "settings"}}],
    "propagate": [request_id],
}


def make_app(store, namespace=NAMESPACE, **options):
    """The app, and its module."""
    module = ScheduleModule(store=store, namespace=namespace, **OPTIONS, **options)
    app = FastAPI(lifespan=module)
    app.add_api_route("/metrics", metrics_endpoint(module))
    return app, module
