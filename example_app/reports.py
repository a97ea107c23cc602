"""Heavy work, in child processes, so that requests stay fast."""

import csv
import random
import statistics

from pydantic import BaseModel

from example_app.database import Db, folder, log
from fastapi_cron import INJECTED, JobContext, background_cron, task

RESAMPLES = 500


class SalesReport(BaseModel):
    orders: int
    mean_cents: float
    low_cents: float
    high_cents: float
    """With `low_cents`, a 95% confidence interval for the mean."""


class Reports:
    def __init__(self, db: Db) -> None:
        self.db = db

    @background_cron("every minute", name="sales-report", time_limit="50s")
    def sales(self, ctx: JobContext) -> SalesReport:
        """Estimate the mean order by resampling, which keeps a core busy."""
        cents = [order["cents"] for order in self.db.execute("SELECT cents FROM orders")]
        means = []
        for done in range(RESAMPLES):
            means.append(statistics.mean(random.choices(cents, k=len(cents))))
            ctx.progress(100 * done / RESAMPLES, "Resampling orders")
        low, *_, high = statistics.quantiles(means, n=40)
        report = SalesReport(orders=len(cents), mean_cents=statistics.mean(cents), low_cents=low, high_cents=high)
        log.info("Sales report: %d orders, of %.2f on average", report.orders, report.mean_cents / 100)
        return report

    @task(name="export-orders", background=True, concurrency=2, time_limit="10m")
    def export(self, ctx: JobContext = INJECTED) -> int:
        """Write every order to a CSV file named for the run, and return how many there were."""
        orders = self.db.execute("SELECT id, product, cents, placed FROM orders").fetchall()
        with (folder() / f"{ctx.run_id}.csv").open("w", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["id", "product", "cents", "placed"])
            for done in range(0, len(orders), 250):
                ctx.raise_if_cancelled()
                ctx.progress(100 * done / len(orders), f"{done:,} of {len(orders):,} orders")
                writer.writerows(orders[done : done + 250])
        return len(orders)
