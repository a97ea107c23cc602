"""Counting rows at a bounded cost, with no transactions and no extra write for each row.

A namespace's ids are divided into blocks, and one document holds each block's last count. A count
is never adjusted. The block is counted again instead, so no error can build up. Blocks are counted in this order:

1. The newest block, where rows arrive.
2. Blocks that are marked as changed. Each connection remembers the ids that it wrote, and marks their blocks later.
3. The block that was counted longest ago. This finds the writes of nodes that crashed, and of format 1 nodes.

Running rows are not in the blocks. There are only as many as the fleet has slots, so they are counted at each call.
"""

import asyncio
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from pymongo import InsertOne, WriteConcern
from pymongo.errors import OperationFailure, PyMongoError

from fastapi_cron.stores.base import State
from fastapi_cron.stores.mongodb.driver import Document, among, select, update_if, write_each
from fastapi_cron.stores.mongodb.schema import AFTER_ANY_ID, ID_ONLY, NOT_RUNNING, Space

MIN_BLOCK = 1000
MAX_BLOCK = 20_000
BLOCKS = 250
"""Blocks grow from `MIN_BLOCK` to `MAX_BLOCK` rows, so that there are about this many and the document stays small."""
BLOCKS_AT_ONCE = 12
MAX_UNMARKED = 8000
PREFIX = "counts/"
"""Starts the `_id` of the document, which is kept among the records so that a user needs no further rights."""

Totals = Counter[tuple[str, State]]


@dataclass
class _Block:
    """The rows from the id `start` up to the next block."""

    start: str
    changed: bool = True
    counted_in: int = 0
    """The revision of the document in which the block was last counted."""
    totals: Totals = field(default_factory=Counter)

    @classmethod
    def load(cls, stored: Document) -> "_Block":
        totals = Counter({(queue, state): total for queue, state, total in stored["totals"]})
        return cls(stored["start"], stored["changed"], stored["counted_in"], totals)

    def dump(self) -> Document:
        return vars(self) | {"totals": [(*group, total) for group, total in self.totals.items()]}


class Counts:
    """Keeps one namespace's counts."""

    def __init__(self, space: Space) -> None:
        self._space = space
        self._id = PREFIX + space.name
        self._documents = space.records.with_options(write_concern=WriteConcern(w=1, j=False))
        self._written: set[str] = set()
        self._refreshing = asyncio.Lock()
        self.behind = False
        """Whether the last refresh left changed blocks to count."""

    @property
    def has_unmarked_writes(self) -> bool:
        """Whether this connection has written rows that the stored counts do not know about."""
        return bool(self._written)

    @contextmanager
    def writing(self, ids: Iterable[str]) -> Iterator[None]:
        """Wrap a write to these rows. A write that raises may have been made too."""
        try:
            yield
        finally:
            self._written.update(ids)

    async def keep_up(self) -> None:
        """Refresh if many rows have been written. A connection that only enqueues never polls, so it relies on this."""
        if len(self._written) >= MAX_UNMARKED and not self._refreshing.locked():
            with suppress(PyMongoError):
                await self.refresh(0)

    async def count(self) -> dict[tuple[str, State], int]:
        """See `Connection.count`."""
        return dict(await self.refresh(1) + await self._count_rows({"state": "running"}, "due"))

    async def refresh(self, unchanged: int) -> Totals:
        """Count up to `BLOCKS_AT_ONCE` blocks, with at most so many `unchanged` ones. Return the sum of all blocks."""
        async with self._refreshing:
            written = self._written
            self._written = set()
            saved = False
            try:
                stored = await self._documents.find_one({"_id": self._id})
                blocks = list(map(_Block.load, stored["blocks"])) if stored else [_Block("")]
                revision = stored["revision"] + 1 if stored else 1
                starts = [block.start for block in blocks]
                for place in {bisect_right(starts, run_id) - 1 for run_id in written}:
                    blocks[place].changed = True
                size = min(max(MIN_BLOCK, sum(block.totals.total() for block in blocks) // BLOCKS), MAX_BLOCK)
                await self._count_blocks(blocks, size, revision, unchanged)
                blocks = _merged(blocks, size)
                # A namespace that has always fitted in one block needs no document.
                saved = (not stored and len(blocks) == 1) or await self._save(blocks, revision)
            finally:
                if not saved:
                    self._written |= written
            self.behind = any(block.changed for block in blocks)
        totals: Totals = Counter()
        for block in blocks:
            totals.update(block.totals)
        return totals

    async def _count_blocks(self, blocks: list[_Block], size: int, revision: int, unchanged: int) -> None:
        blocks[-1].changed = True
        for _ in range(BLOCKS_AT_ONCE):
            waiting = [place for place, block in enumerate(blocks) if block.counted_in < revision]
            if changed := [place for place in waiting if blocks[place].changed]:
                waiting = changed[-1:] if blocks[-1].changed else changed
            elif waiting and unchanged:
                unchanged -= 1
            else:
                return
            oldest = min(waiting, key=lambda place: blocks[place].counted_in)
            await self._count_block(blocks, oldest, size, revision)

    async def _count_block(self, blocks: list[_Block], place: int, size: int, revision: int) -> None:
        """Count a block. If it has outgrown `size`, the excess becomes a new block."""
        old = blocks[place]
        end = blocks[place + 1].start if place + 1 < len(blocks) else AFTER_ANY_ID
        ids = {"$gte": self._space.name + old.start, "$lt": self._space.name + end}
        excess = await select(
            self._space.runs, {"_id": ids}, "_id_", projection=ID_ONLY, sort=[("_id", 1)], skip=size, limit=1
        )
        if excess:
            ids["$lt"] = excess[0]["_id"]
        totals = await self._count_rows({"state": among(NOT_RUNNING), "_id": ids}, "queue")
        blocks[place] = _Block(old.start, False, revision, totals)
        if excess:
            blocks.insert(place + 1, _Block(self._space.id_of(excess[0]), totals=old.totals - totals))
        if not old.changed and totals != old.totals:
            # A node wrote here without marking the block. Claims and pruning work through neighbouring ids.
            for neighbour in blocks[max(place - 1, 0) : place + 2]:
                neighbour.changed |= neighbour.counted_in < revision

    async def _count_rows(self, condition: Document, index: str) -> Totals:
        pipeline: list[Document] = [
            {"$match": {"space": self._space.name, **condition}},
            {"$group": {"_id": {"queue": "$queue", "state": "$state"}, "total": {"$sum": 1}}},
        ]
        groups = await self._space.runs.aggregate(pipeline, hint=index)
        return Counter({(group["_id"]["queue"], group["_id"]["state"]): group["total"] async for group in groups})

    async def _save(self, blocks: list[_Block], revision: int) -> bool:
        """Store the blocks, unless another connection has stored its own since these were read."""
        fields = {"revision": revision, "blocks": [block.dump() for block in blocks]}
        replacement = update_if({"_id": self._id, "revision": revision - 1}, {"$set": fields})
        write = replacement if revision > 1 else InsertOne({"_id": self._id, **fields})
        with suppress(OperationFailure):  # A user who may only read can still count.
            return all(await write_each(self._documents, [write]))
        return False


def _merged(blocks: list[_Block], size: int) -> list[_Block]:
    """Join neighbouring blocks that fit in one."""
    merged = blocks[:1]
    for block in blocks[1:]:
        last = merged[-1]
        if last.changed or block.changed or last.totals.total() + block.totals.total() > size:
            merged.append(block)
        else:
            merged[-1] = _Block(last.start, False, min(last.counted_in, block.counted_in), last.totals + block.totals)
    return merged
