"""A cache that lives in each worker's memory, and so has a job that runs in each worker."""

from example_app.database import Db, transaction
from fastapi_cron import interval, singleton


@singleton
class PriceCache:
    """There is one in each process, shared by its routes and its job."""

    def __init__(self) -> None:
        self.cents: dict[str, int] = {}
        with transaction() as db:
            self.refresh(db)

    @interval("10 seconds", name="refresh-prices", distributed=False)
    def refresh(self, db: Db) -> None:
        """Read the prices again. The connection is a parameter, so each run gets its own."""
        self.cents = dict(db.execute("SELECT name, cents FROM products"))
