"""A workflow: an order is charged, waits for the warehouse, and is then shipped or refunded."""

from pydantic import BaseModel, Field

from example_app.database import Db, log
from fastapi_cron import INJECTED, Fail, Flow, JobContext, Signal, task


class Packing(BaseModel):
    boxes: int = Field(ge=1, le=100, examples=[2])


Packed = Signal("packed", Packing)


class Payments:
    def __init__(self, db: Db, ctx: JobContext) -> None:
        self.db = db
        self.ctx = ctx

    @task(name="charge", retries=5)
    def charge(self, order_id: int) -> int:
        """Take the order's price, and return it."""
        order = self.db.execute("SELECT cents FROM orders WHERE id = ?", (order_id,)).fetchone()
        if order is None:
            raise Fail(f"There is no order {order_id}.")
        self._book(order_id, order["cents"])
        return int(order["cents"])

    @task(name="refund", retries=5)
    def refund(self, order_id: int, cents: int) -> None:
        self._book(order_id, -cents)

    def _book(self, order_id: int, cents: int) -> None:
        # A step is repeated if its worker dies before its result is stored. Its run id makes that harmless.
        self.db.execute("INSERT OR IGNORE INTO payments VALUES (?, ?, ?)", (self.ctx.run_id, order_id, cents))


@task(name="print-label")
async def print_label(order_id: int, box: int) -> str:
    log.info("Label for box %d of order %d", box, order_id)
    return f"{order_id}-{box}"


@task(name="fulfil-order")
async def fulfil(order_id: int, flow: Flow = INJECTED) -> list[str]:
    """Returns the labels of the boxes. While it waits for the warehouse, it holds no worker and survives deploys."""
    cents = await flow.step(Payments.charge, order_id)
    try:
        packing = await flow.wait(Packed, timeout="3d")
    except TimeoutError:
        await flow.step(Payments.refund, order_id, cents)
        return []
    return await flow.map(print_label, [{"order_id": order_id, "box": box + 1} for box in range(packing.boxes)])
