"""Tasks: work that a route, or a schedule made at run time, hands to the scheduler."""

import sqlite3

from example_app.database import Db, log
from fastapi_cron import INJECTED, JobContext, task


class Mail:
    def __init__(self, db: Db) -> None:
        self.db = db

    @task(name="send-receipt", queue="mail", retries=5, retry_on=sqlite3.OperationalError, rate_limit="10/second")
    def send_receipt(self, order_id: int, ctx: JobContext = INJECTED) -> None:
        """A busy database is worth another try. An order that does not exist is not."""
        order = self.db.execute("SELECT * FROM orders WHERE id = ?", (order_id,)).fetchone()
        if order is None:
            raise LookupError(f"There is no order {order_id}.")
        self._send(ctx, order["email"], f"Your receipt for {order['product']}: {order['cents'] / 100:.2f}")

    @task(name="send-reminder", queue="mail", retries=5, retry_on=sqlite3.OperationalError)
    def send_reminder(self, email: str, ctx: JobContext = INJECTED) -> None:
        """`scheduled_at` is in the zone of the customer's own schedule."""
        self._send(ctx, email, f"It is {ctx.scheduled_at:%A, %H:%M}: time to restock?")

    def _send(self, ctx: JobContext, email: str, subject: str) -> None:
        # A run is repeated if its worker dies. Its id stays the same, so the customer still gets one mail.
        sql = "INSERT OR IGNORE INTO mail VALUES (?, ?, ?, ?)"
        self.db.execute(sql, (ctx.run_id, email, subject, ctx.now().timestamp()))
        log.info("Mail to %r: %s", email, subject)
