"""The store's operations on MongoDB."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial, wraps
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from time import monotonic
from typing import Any, Concatenate, ParamSpec, TypeVar

from pymongo import InsertOne
from pymongo.errors import PyMongoError

from fastapi_cron._util.text import digest
from fastapi_cron.stores.base import CHANGEABLE, HIDDEN, Change, Connection, Query, Record, Row, State, Verdict, Wake
from fastapi_cron.stores.common import AFTER_ANY_NAME
from fastapi_cron.stores.mongodb.counts import BLOCKS_AT_ONCE, Counts
from fastapi_cron.stores.mongodb.driver import (
    Database,
    Document,
    MongoCollection,
    among,
    guarded,
    select,
    select_each,
    update_if,
    write_each,
)
from fastapi_cron.stores.mongodb.journals import Journals
from fastapi_cron.stores.mongodb.queries import Queries
from fastapi_cron.stores.mongodb.repair import Repairer
from fastapi_cron.stores.mongodb.schema import ID_ONLY, IN_BRIEF, Space
from fastapi_cron.stores.mongodb.swaps import HELD, Swaps
from fastapi_cron.stores.mongodb.wakes import Wakes

P = ParamSpec("P")
T = TypeVar("T")

MERGED_LANES = 200
"""The server merges up to this many ranges of an index. Given more, it would sort every row in them."""
BUSY_UPKEEP = 5
IDLE_UPKEEP = 30
"""Seconds between the polls that also refresh the counts and sweep journals: after writes, and otherwise."""
IN_TURN = [("priority", -1), ("due", 1), ("_id", 1)]
TURN_FIELDS = {"lane": 1, "priority": 1, "due": 1}
NOT_BLANK = {"run": {"$ne": ""}}
VISIBLE = {"$lt": HIDDEN}, {"$gte": chr(ord(HIDDEN) + 1)}
"""The lanes that are not hidden. Given both ranges in one query, the server would read every row in them."""

_changing = attrgetter(*CHANGEABLE)


def _operation(
    method: Callable[Concatenate["MongoConnection", P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["MongoConnection", P], Coroutine[Any, Any, T]]:
    """Make a method `guarded`, and repair the schema if the method finds part of it missing."""

    @wraps(method)
    def call(self: "MongoConnection", /, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return self.repairer.run(lambda: method(self, *args, **kwargs))

    return guarded(call)


class MongoConnection(Connection):
    """One namespace of a database. Closing the connection closes `opened`."""

    def __init__(self, database: Database, namespace: str, repairer: Repairer, opened: AsyncExitStack) -> None:
        self.repairer = repairer
        self._database = database
        self._opened = opened
        self._space = space = Space(database, digest(namespace))
        self._runs = space.runs
        self._swaps = Swaps(space)
        self._queries = Queries(space)
        self._counts = Counts(space)
        self._journals = Journals(space, self._swaps)
        self._last_upkeep = monotonic()
        self._wakes = Wakes(space, repairer)
        self._queued = {"space": space.name, "state": "queued"}
        opened.push_async_callback(self._wakes.close)
        opened.push_async_callback(self._mark_last_writes)

    @_operation
    async def now(self) -> int:
        return int((await self._database.command("hello", codec_options=self._database.codec_options))["localTime"])

    @_operation
    async def insert(self, rows: Sequence[Row]) -> list[str]:
        holders: dict[str, str] = {}
        while pending := [row for row in rows if row.id not in holders]:
            with self._counts.writing(row.id for row in pending):
                done = await write_each(self._runs, [InsertOne(self._space.dump(row)) for row in pending])
            holders |= {row.id: row.id for row, stored in zip(pending, done, strict=True) if stored}
            refused = [row for row in pending if row.id not in holders]
            holders |= await self._swaps.holders(refused)
            await self._add_labels([row for row in refused if row.labels and holders.get(row.id) == row.id])
        await self._wakes.announce(row for row in rows if holders[row.id] == row.id)
        await self._counts.keep_up()
        return [holders[row.id] for row in rows]

    @_operation
    async def update(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        done: dict[str, bool] = {}
        while pending := [(expected, row) for expected, row in rows if row.id not in done]:
            conditions = {
                row.id: {
                    "_id": self._space.name + row.id,
                    "token": among([expected, row.token]),
                    "state": {"$ne": HELD},
                }
                for expected, row in pending
            }
            writes = [
                update_if(conditions[row.id], {"$set": dict(zip(CHANGEABLE, _changing(row), strict=True))})
                for _, row in pending
            ]
            with self._counts.writing(conditions):
                done |= zip(conditions, await write_each(self._runs, writes), strict=True)
            # A refusal is final if the token is wrong or a visible row has the key. If a held row had it, try again.
            if keyed := [row for _, row in pending if row.key and not done[row.id]]:
                holders = await self._swaps.key_holders(keyed)
                unheld = [conditions[row.id] for row in keyed if row.id not in holders]
                for found in await select(self._runs, {"$or": unheld}, "_id_", projection=ID_ONLY) if unheld else ():
                    del done[self._space.id_of(found)]
        await self._wakes.announce(row for _, row in rows if done[row.id])
        await self._counts.keep_up()
        return [done[row.id] for _, row in rows]

    @_operation
    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        writes = [
            update_if({"_id": self._space.name + run_id, "token": token, "state": "running"}, {"$set": {"due": until}})
            for run_id, token in claims
        ]
        return await write_each(self._runs, writes)

    @_operation
    async def peek(
        self,
        lanes: Collection[str],
        now: int,
        limit: int,
        skip: Collection[str] = (),
        each: bool = False,
        brief: bool = False,
    ) -> list[Row]:
        return await self._rows(await self._ready(lanes, now, limit, skip, each), _is_ready(lanes, now), brief)

    @_operation
    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        claim = {"state": "running", "token": token}
        claimed: list[Row] = []
        # Other nodes pick the same rows. Each row goes to one node, and the other nodes pick again.
        while ids := await self._ready(lanes, now, room := limit - len(claimed)):
            condition = {**self._space.ids(ids), **_is_ready(lanes, now)}
            with self._counts.writing(ids):
                result = await self._runs.update_many(
                    condition, {"$set": {**claim, "due": until, "since": now}}, hint="_id_"
                )
            if result.matched_count:
                claimed += await self._rows(ids, claim)
            if len(ids) < room:
                break
        return claimed

    @_operation
    async def heads(self) -> dict[str, int]:
        await self._swaps.sweep()
        await self._upkeep()
        heads: dict[str, int] = {}
        for lanes in VISIBLE:
            heads |= await _heads(self._runs, {**self._queued, "lane": lanes})
        return heads | await _heads(self._space.records, {"space": self._space.name, "lane": {"$gt": ""}})

    @_operation
    async def fetch(self, ids: Sequence[str], brief: bool = False) -> list[Row]:
        return await self._rows(ids, {"state": {"$ne": HELD}}, brief)

    @_operation
    async def find(self, query: Query) -> list[Row]:
        if query.token is not None:
            # The engine is asking what became of a write whose reply was lost, and takes the answer as final.
            await self._swaps.sweep()
        query = await self._queries.without_spare(query)
        found = await self._queries.find(query, IN_BRIEF if query.brief else None, newest=query.due_by is None)
        return list(map(self._space.row, found))

    @_operation
    async def delete(self, queries: Sequence[Query]) -> list[int]:
        return [await self._delete(await self._queries.without_spare(query)) for query in queries]

    @_operation
    async def count(self) -> dict[tuple[str, State], int]:
        return await self._counts.count()

    @_operation
    async def read(self, names: Sequence[str]) -> list[Record]:
        return await self._records(partial(select, self._space.records, self._space.ids(names) | NOT_BLANK, "_id_"))

    @_operation
    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        return await self._records(partial(self._scan, prefix, after, NOT_BLANK, limit=limit))

    @_operation
    async def scan_names(self, prefix: str, after: str, limit: int) -> list[str]:
        found = await self._scan(prefix, after, {"version": {"$ne": ""}}, limit=limit, projection={"_id": 1})
        return list(map(self._space.id_of, found))

    @_operation
    async def due(self, lanes: Collection[str], now: int, limit: int) -> list[Record]:
        condition = {"space": self._space.name, "due": {"$lte": now}}
        named = set(lanes) - {""}
        records = await self._records(
            partial(select_each, self._space.records, named, condition, "heads", sort=[("due", 1)], limit=limit)
        )
        return sorted(records, key=attrgetter("due", "name"))

    @_operation
    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        with self._counts.writing(change.row.id for change in changes if change.row):
            verdicts = await self._swaps.swap(changes)
        applied = (change.row for change, verdict in zip(changes, verdicts, strict=True) if verdict == "applied")
        await self._wakes.announce(row for row in applied if row)
        await self._counts.keep_up()
        return verdicts

    async def listen(self, wake: Wake) -> None:
        await self._wakes.listen(wake)

    @_operation
    async def notify(self, hints: Mapping[str, int] | None = None) -> None:
        await self._wakes.send(hints)

    async def close(self) -> None:
        await self._opened.aclose()

    async def _upkeep(self) -> None:
        elapsed = monotonic() - self._last_upkeep
        if self._counts.behind or elapsed >= (BUSY_UPKEEP if self._counts.has_unmarked_writes else IDLE_UPKEEP):
            self._last_upkeep = monotonic()
            await self._counts.refresh(BLOCKS_AT_ONCE if elapsed >= IDLE_UPKEEP else 2)
            await self._journals.sweep()

    async def _mark_last_writes(self) -> None:
        if self._counts.has_unmarked_writes:
            with suppress(PyMongoError, TimeoutError):
                async with asyncio.timeout(0.5):  # The server may be unreachable.
                    await guarded(self._counts.refresh)(0)

    async def _add_labels(self, rows: Sequence[Row]) -> None:
        """Give stored rows their labels, unless they have some."""
        unlabelled = {"labels": {"$exists": False}}
        writes = [
            update_if({"_id": self._space.name + row.id, **unlabelled}, {"$set": {"labels": row.labels}})
            for row in rows
        ]
        await write_each(self._runs, writes)

    async def _delete(self, query: Query) -> int:
        if not (ids := list(map(self._space.id_of, await self._queries.find(query, ID_ONLY, newest=False)))):
            return 0
        with self._counts.writing(ids):
            result = await self._runs.delete_many(self._queries.condition(query) | self._space.ids(ids), hint="_id_")
        await self._journals.delete(ids)
        await self._counts.keep_up()
        return result.deleted_count

    async def _rows(self, ids: Sequence[str], condition: Document, brief: bool = False) -> list[Row]:
        """Fetch the rows that have these ids and meet the condition, in the order of `ids`."""
        if not ids:
            return []
        projection = IN_BRIEF if brief else None
        found = await select(self._runs, self._space.ids(ids) | condition, "_id_", projection=projection)
        rows = {row.id: row for row in map(self._space.row, found)}
        return [rows[run_id] for run_id in dict.fromkeys(ids) if run_id in rows]

    async def _ready(
        self, lanes: Collection[str], now: int, limit: int, skip: Collection[str] = (), each: bool = False
    ) -> list[str]:
        """The ids that `peek` wants, read from the index alone."""
        names = list(set(lanes))
        condition: Document = {**self._queued, "due": {"$lte": now}}
        if skip:
            condition["group"] = {"$nin": list(skip)}
        if each:
            found = await self._first_of_each(names, condition, limit)
        else:
            found = []
            for start in range(0, len(names), MERGED_LANES):
                some = {**condition, "lane": among(names[start : start + MERGED_LANES])}
                found += await select(self._runs, some, "ready", projection=TURN_FIELDS, sort=IN_TURN, limit=limit)
        found.sort(key=lambda entry: (-entry["priority"], entry["due"], entry["_id"]))
        return list(map(self._space.id_of, found if each else found[:limit]))

    async def _first_of_each(self, lanes: Collection[str], condition: Document, limit: int) -> list[Document]:
        """The index entries of the first `limit` matching rows of each lane."""
        # A lookup for each lane costs far more than a few spare entries, so one scan first reads the short lanes.
        most = 10 * limit * len(lanes)
        in_lanes = {**condition, "lane": among(lanes)}
        order = [("lane", 1), *IN_TURN]
        scanned = await select(self._runs, in_lanes, "ready", projection=TURN_FIELDS, sort=order, limit=most)
        found = {lane: list(entries)[:limit] for lane, entries in groupby(scanned, itemgetter("lane"))}
        rest = []
        if scanned and len(scanned) == most:
            last = scanned[-1]["lane"]
            del found[last]
            unread = [lane for lane in lanes if lane >= last]
            rest = await select_each(
                self._runs, unread, condition, "ready", projection=TURN_FIELDS, sort=IN_TURN, limit=limit
            )
        return [*chain.from_iterable(found.values()), *rest]

    async def _scan(self, prefix: str, after: str, condition: Document, **options: Any) -> list[Document]:
        space = self._space.name
        names = {"$gte": space + prefix, "$gt": space + after, "$lt": space + prefix + AFTER_ANY_NAME}
        return await select(self._space.records, {"_id": names, **condition}, "_id_", sort=[("_id", 1)], **options)

    async def _records(self, read: Callable[[], Awaitable[list[Document]]]) -> list[Record]:
        """Read records. A row that was inserted together with a record is made visible first."""
        while True:
            found = await read()
            await self._swaps.finish(found)
            # A record without a version has just been deleted, and used up a place within the limit.
            if all(document["version"] for document in found):
                return list(map(self._space.record, found))


def _is_ready(lanes: Collection[str], now: int) -> Document:
    return {"state": "queued", "lane": among(lanes), "due": {"$lte": now}}


async def _heads(collection: MongoCollection, condition: Document) -> dict[str, int]:
    # With exactly this pipeline, the server reads only one index entry for each lane.
    pipeline: list[Document] = [
        {"$match": condition},
        {"$sort": {"lane": 1, "due": 1}},
        {"$group": {"_id": "$lane", "due": {"$first": "$due"}}},
    ]
    return {head["_id"]: int(head["due"]) async for head in await collection.aggregate(pipeline, hint="heads")}
