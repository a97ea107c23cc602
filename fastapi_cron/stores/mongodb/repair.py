"""Recovering after a collection, or the whole database, has been dropped.

MongoDB creates a dropped collection again at the next write, but without its indexes or its cap. Every query names an
index, and a tailing cursor needs the cap, so the next poll or the listener fails with `BadValue`.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from pymongo.errors import OperationFailure

from fastapi_cron.stores.mongodb.counts import PREFIX
from fastapi_cron.stores.mongodb.driver import Database
from fastapi_cron.stores.mongodb.migration import create_schema
from fastapi_cron.stores.mongodb.schema import RECORDS

T = TypeVar("T")

BAD_VALUE = 2


class Repairer:
    """Creates the schema again when a call finds part of it missing. `on_damage` is called first."""

    def __init__(self, database: Database, on_damage: Callable[[], None]) -> None:
        self._database = database
        self._on_damage = on_damage
        self._repairing = asyncio.Lock()
        self._repairs = 0

    async def run(self, operation: Callable[[], Awaitable[T]]) -> T:
        """Run an operation. If the schema is damaged, repair it and run the operation again."""
        # Calls wait during a repair, because a stream of duplicate keys would keep the unique index from being built.
        async with self._repairing:
            repairs_before = self._repairs
        try:
            return await operation()
        except OperationFailure as error:
            if error.code != BAD_VALUE:
                raise
        async with self._repairing:
            if self._repairs == repairs_before:
                self._on_damage()
                await self._database[RECORDS].delete_many({"_id": {"$regex": f"^{PREFIX}"}})
                await create_schema(self._database)
                self._repairs += 1
        return await operation()
