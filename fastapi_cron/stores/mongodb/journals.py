"""Deleting the journals of deleted rows.

The row goes first, because a run that is retried at the last moment must keep its journal. A crash between the two
steps leaves the journal behind, and so does a format 1 node. A sweep deletes such journals later.
"""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta

from bson import ObjectId
from pymongo import DeleteMany

from fastapi_cron.stores.base import MAX_BATCH, journal_prefix
from fastapi_cron.stores.mongodb.driver import Document, select
from fastapi_cron.stores.mongodb.schema import AFTER_ANY_ID, ID_ONLY, Space
from fastapi_cron.stores.mongodb.swaps import Swaps

GRACE = timedelta(hours=1)
"""The sweep spares entries that are newer than this, because a journal may be written before its row."""


class Journals:
    """Deletes one namespace's journals."""

    def __init__(self, space: Space, swaps: Swaps) -> None:
        self._space = space
        self._swaps = swaps
        self._next_to_sweep = ""

    async def delete(self, ids: Collection[str]) -> None:
        """Delete the journals of those of these runs that have no row."""
        if await select(self._space.records, self._entries(min(ids), max(ids)), "_id_", projection=ID_ONLY, limit=1):
            await self._delete_orphans(ids, {})

    async def sweep(self) -> None:
        """Check the next batch of journals, and delete those that have no row."""
        entries = self._entries(self._next_to_sweep, AFTER_ANY_ID)
        found = await select(
            self._space.records, entries, "_id_", projection=ID_ONLY, sort=[("_id", 1)], limit=MAX_BATCH
        )
        ids = [self._space.id_of(entry).split("/")[1] for entry in found]
        if ids:
            await self._delete_orphans(set(ids), {"stamp": {"$lt": ObjectId.from_datetime(datetime.now(UTC) - GRACE)}})
        self._next_to_sweep = ids[-1] + AFTER_ANY_ID if len(ids) == MAX_BATCH else ""

    async def _delete_orphans(self, ids: Collection[str], condition: Document) -> None:
        rows = await select(self._space.runs, self._space.ids(ids), "_id_", projection=ID_ONLY)
        if orphans := set(ids) - set(map(self._space.id_of, rows)):
            await self._swaps.sweep()  # An entry may name a row that has yet to be released.
            deletions = [DeleteMany(self._entries(run_id, run_id) | condition, hint="_id_") for run_id in orphans]
            await self._space.records.bulk_write(deletions, ordered=False)

    def _entries(self, first: str, last: str) -> Document:
        """The condition for the journals of the runs from `first` to `last`."""
        space = self._space.name
        return {"_id": {"$gte": space + journal_prefix(first), "$lt": space + journal_prefix(last + AFTER_ANY_ID)}}
