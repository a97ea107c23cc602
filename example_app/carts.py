"""A scheduled job on a class that routes use too. However many workers there are, each fire runs once."""

import time
from datetime import timedelta

from example_app.database import Db, log
from fastapi_cron import JobContext, interval

ABANDONED_AFTER = timedelta(minutes=30)


class Carts:
    def __init__(self, db: Db) -> None:
        self.db = db

    def open(self, email: str, product: str) -> int:
        """Start a cart, and return its id."""
        with self.db:
            sql = "INSERT INTO carts (email, product, touched) VALUES (?, ?, ?)"
            return self.db.execute(sql, (email, product, time.time())).lastrowid or 0

    def count(self) -> dict[str, int]:
        """How many carts are in each state."""
        return dict(self.db.execute("SELECT state, count(*) FROM carts GROUP BY state"))

    @interval("5 seconds", name="expire-carts", immediately=True)
    def expire(self, ctx: JobContext) -> int:
        """Close the carts that nobody has touched for half an hour. A plain `def` runs on a thread."""
        cutoff = (ctx.now() - ABANDONED_AFTER).timestamp()
        sql = "UPDATE carts SET state = 'expired' WHERE state = 'open' AND touched < ?"
        if expired := self.db.execute(sql, (cutoff,)).rowcount:
            log.info("Abandoned carts expired: %d", expired)
        return expired
