"""The shop's routes. `async def` ones await the registry, and `def` ones use `registry.sync`."""

import time
from datetime import datetime
from typing import Annotated, Any

from fastapi import APIRouter, Depends, HTTPException
from fastapi.responses import FileResponse, StreamingResponse
from pydantic import BaseModel, Field

from example_app.carts import Carts
from example_app.database import Db, folder
from example_app.fulfilment import Packed, Packing, fulfil
from example_app.mail import Mail
from example_app.prices import PriceCache
from example_app.reports import Reports, SalesReport
from fastapi_cron import ConfigurationError, Run, RunNotFoundError, ScheduleError, SchedulerRegistry

router = APIRouter()

Registry = Annotated[SchedulerRegistry, Depends()]
Prices = Annotated[PriceCache, Depends()]


class Item(BaseModel):
    email: str = Field(max_length=150, examples=["customer1@example.com"])
    product: str = Field(examples=["coffee"])


class Reminder(BaseModel):
    email: str = Field(max_length=150, examples=["customer1@example.com"])
    when: str = Field(examples=["every monday at 9am"])
    timezone: str = Field(examples=["Asia/Tokyo"])


class Export(BaseModel):
    id: str
    state: str
    progress: float | None
    message: str | None


def priced(item: Item, prices: Prices) -> Item:
    if item.product not in prices.cents:
        raise HTTPException(422, f"The products are {', '.join(prices.cents)}.")
    return item


async def export_run(run_id: str, registry: Registry) -> Run[Any]:
    try:
        run = await registry.get_run(run_id)
    except RunNotFoundError:
        run = None
    if run is None or run.job != "export-orders":
        raise HTTPException(404, "There is no such export.")
    return run


@router.get("/")
async def overview(registry: Registry) -> dict[str, Any]:
    """The next fire of each job, and how many runs there have been."""
    jobs = [await registry.get(job) for job in (Carts.expire, PriceCache.refresh, Reports.sales)]
    return {"next": {job.name: job.next_run() for job in jobs}, "runs": await registry.counts()}


@router.get("/prices")
async def list_prices(prices: Prices) -> dict[str, int]:
    return prices.cents


@router.get("/carts")
def count_carts(carts: Annotated[Carts, Depends()]) -> dict[str, int]:
    return carts.count()


@router.post("/carts", status_code=201)
def open_cart(item: Annotated[Item, Depends(priced)], carts: Annotated[Carts, Depends()]) -> dict[str, int]:
    return {"cart": carts.open(item.email, item.product)}


@router.post("/orders", status_code=201)
def place_order(item: Annotated[Item, Depends(priced)], db: Db, prices: Prices, registry: Registry) -> dict[str, Any]:
    """Store an order. Its receipt and its fulfilment do not make the customer wait."""
    with db:  # Commit first: the task may start at once, on another worker.
        sql = "INSERT INTO orders (email, product, cents, placed) VALUES (?, ?, ?, ?)"
        order_id = db.execute(sql, (item.email, item.product, prices.cents[item.product], time.time())).lastrowid or 0
    receipt = registry.sync.enqueue(Mail.send_receipt, order_id=order_id)
    fulfilment = registry.sync.using(unique=order_id, tags={"order": order_id}).enqueue(fulfil, order_id)
    return {"order": order_id, "receipt": receipt.id, "fulfilment": fulfilment.id}


@router.post("/orders/{order_id}/packed", status_code=202)
async def report_packed(order_id: int, packing: Packing, registry: Registry) -> None:
    """The warehouse has packed an order, so its workflow can go on."""
    run = await registry.find_run(fulfil, unique=order_id)
    if run is None:
        raise HTTPException(409, "This order is not waiting to be packed.")
    await run.signal(Packed, packing, id=order_id)


@router.get("/sales")
async def sales_report(registry: Registry) -> SalesReport:
    """The latest report, or a new one if none has been made yet."""
    latest = await registry.runs(Reports.sales, state="succeeded", limit=1)
    report: SalesReport = await (latest[0].result() if latest else (await registry.get(Reports.sales)).execute())
    return report


@router.post("/exports", status_code=202)
async def start_export(registry: Registry) -> Export:
    return Export.model_validate(await registry.enqueue(Reports.export), from_attributes=True)


@router.get("/exports/{run_id}")
async def get_export(run: Annotated[Run[Any], Depends(export_run)]) -> Export:
    """Any worker can answer, whichever one is doing the export."""
    return Export.model_validate(run, from_attributes=True)


@router.get("/exports/{run_id}/progress")
async def watch_export(run: Annotated[Run[Any], Depends(export_run)]) -> StreamingResponse:
    """Send a server-sent event at each change, until the export has finished."""
    exports = (Export.model_validate(snapshot, from_attributes=True) async for snapshot in run.watch())
    events = (f"data: {export.model_dump_json()}\n\n" async for export in exports)
    return StreamingResponse(events, media_type="text/event-stream")


@router.get("/exports/{run_id}/file")
async def download_export(run: Annotated[Run[Any], Depends(export_run)]) -> FileResponse:
    if run.state != "succeeded":
        raise HTTPException(409, f"The export is {run.state}.")
    return FileResponse(folder() / f"{run.id}.csv", filename="orders.csv")


@router.delete("/exports/{run_id}", status_code=204)
async def cancel_export(run: Annotated[Run[Any], Depends(export_run)]) -> None:
    await run.cancel()


@router.put("/customers/{customer}/reminder")
async def set_reminder(customer: int, reminder: Reminder, registry: Registry) -> list[datetime]:
    """Give a customer a schedule of their own, in their own time zone, and return its next fires."""
    try:
        job = await registry.add_cron(
            f"reminder:{customer}",
            reminder.when,
            Mail.send_reminder,
            kwargs={"email": reminder.email},
            timezone=reminder.timezone,
            replace=True,
        )
    except (ScheduleError, ConfigurationError) as error:
        raise HTTPException(422, str(error)) from None
    return job.next_runs(3)


@router.delete("/customers/{customer}/reminder", status_code=204)
async def drop_reminder(customer: int, registry: Registry) -> None:
    await registry.remove(f"reminder:{customer}", missing_ok=True)
