"""The store's operations on MongoDB. Each query names its index, so that no plan changes as the data grows."""

from collections.abc import Callable, Collection, Coroutine, Sequence
from contextlib import AsyncExitStack
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypeVar

from pymongo import InsertOne

from fastapi_cron.stores.base import Change, Connection, Query, Record, Row, State, Verdict, Wake
from fastapi_cron.stores.common import AFTER_ANY_NAME, CHANGEABLE
from fastapi_cron.stores.mongodb.driver import (
    Database,
    Document,
    MongoCollection,
    among,
    guarded,
    select,
    update_if,
    write_each,
)
from fastapi_cron.stores.mongodb.repair import Repairer
from fastapi_cron.stores.mongodb.schema import Space
from fastapi_cron.stores.mongodb.swaps import HELD, Swaps
from fastapi_cron.stores.mongodb.wakes import Wakes

P = ParamSpec("P")
T = TypeVar("T")

MERGED_LANES = 200
"""The server merges up to this many ranges of an index. Given more, it would sort every row in them."""
CHANGING = Row._fields[CHANGEABLE:]
MANY_ROWS = 500
NEWEST_FIRST = [("_id", -1)]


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
        self._space = space = Space(database, namespace)
        self._runs = space.runs
        self._swaps = Swaps(space)
        self._wakes = Wakes(space, repairer)
        self._queued = {"space": space.name, "state": "queued"}
        opened.push_async_callback(self._wakes.close)

    @_operation
    async def now(self) -> int:
        return int((await self._database.command("hello", codec_options=self._database.codec_options))["localTime"])

    @_operation
    async def insert(self, rows: Sequence[Row]) -> list[str]:
        holders: dict[str, str] = {}
        while pending := [row for row in rows if row.id not in holders]:
            done = await write_each(self._runs, [InsertOne(self._space.dump(row)) for row in pending])
            holders |= {row.id: row.id for row, stored in zip(pending, done, strict=True) if stored}
            holders |= await self._swaps.holders([row for row in pending if row.id not in holders])
        await self._wakes.announce(row for row in rows if holders[row.id] == row.id)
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
                update_if(conditions[row.id], {"$set": dict(zip(CHANGING, row[CHANGEABLE:], strict=True))})
                for _, row in pending
            ]
            done |= zip(conditions, await write_each(self._runs, writes), strict=True)
            # A refusal is final if the token is wrong or a visible row has the key. If a held row had it, try again.
            if keyed := [row for _, row in pending if row.key and not done[row.id]]:
                holders = await self._swaps.key_holders(keyed)
                unheld = [conditions[row.id] for row in keyed if row.id not in holders]
                for document in await self._ids({"$or": unheld}, "_id_") if unheld else ():
                    del done[document]
        await self._wakes.announce(row for _, row in rows if done[row.id])
        return [done[row.id] for _, row in rows]

    @_operation
    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        writes = [
            update_if({"_id": self._space.name + run_id, "token": token, "state": "running"}, {"$set": {"due": until}})
            for run_id, token in claims
        ]
        return await write_each(self._runs, writes)

    @_operation
    async def peek(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str] = ()) -> list[Row]:
        return await self._rows(await self._ready(lanes, now, limit, skip), _is_ready(lanes, now))

    @_operation
    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        claim = {"state": "running", "token": token}
        claimed: list[Row] = []
        # Other nodes pick the same rows. Each row goes to one node, and the other nodes pick again.
        while ids := await self._ready(lanes, now, room := limit - len(claimed), ()):
            condition = {**self._space.ids(ids), **_is_ready(lanes, now)}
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
        records = await _heads(self._space.records, {"space": self._space.name, "lane": {"$gt": ""}})
        return await _heads(self._runs, self._queued) | records

    @_operation
    async def fetch(self, ids: Sequence[str]) -> list[Row]:
        return await self._rows(ids, {"state": {"$ne": HELD}})

    @_operation
    async def find(self, query: Query) -> list[Row]:
        if query.token is not None:
            # The engine is asking what became of a write whose reply was lost, and takes the answer as final.
            await self._swaps.sweep()
        condition, index = await self._matching(query)
        order = None if index == "due" else NEWEST_FIRST
        found = await select(self._runs, condition, index, sort=order, limit=query.limit)
        return sorted(map(self._space.row, found), reverse=True)

    @_operation
    async def delete(self, queries: Sequence[Query]) -> list[int]:
        counts = []
        for query in queries:
            condition, index = await self._matching(query)
            if ids := await self._ids(condition, index, limit=query.limit):
                result = await self._runs.delete_many({**condition, **self._space.ids(ids)}, hint="_id_")
            counts.append(result.deleted_count if ids else 0)
        return counts

    @_operation
    async def count(self) -> dict[tuple[str, State], int]:
        pipeline: list[Document] = [
            {"$match": {"space": self._space.name, "state": {"$ne": HELD}}},
            {"$group": {"_id": {"queue": "$queue", "state": "$state"}, "total": {"$sum": 1}}},
        ]
        groups = await self._runs.aggregate(pipeline, hint="due")
        return {(group["_id"]["queue"], group["_id"]["state"]): group["total"] async for group in groups}

    @_operation
    async def read(self, names: Sequence[str]) -> list[Record]:
        return await self._records(self._space.ids(names), "_id_")

    @_operation
    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        space = self._space.name
        names = {"$gte": space + prefix, "$gt": space + after, "$lt": space + prefix + AFTER_ANY_NAME}
        return await self._records({"_id": names}, "_id_", sort=[("_id", 1)], limit=limit)

    @_operation
    async def due(self, lane: str, now: int, limit: int) -> list[Record]:
        condition = {"space": self._space.name, "lane": lane, "due": {"$lte": now}}
        return await self._records(condition, "heads", sort=[("due", 1)], limit=limit) if lane else []

    @_operation
    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        verdicts = await self._swaps.swap(changes)
        applied = (change.row for change, verdict in zip(changes, verdicts, strict=True) if verdict == "applied")
        await self._wakes.announce(row for row in applied if row)
        return verdicts

    async def listen(self, wake: Wake) -> None:
        await self._wakes.listen(wake)

    @_operation
    async def notify(self) -> None:
        await self._wakes.send(None)

    async def close(self) -> None:
        await self._opened.aclose()

    async def _ids(self, condition: Document, index: str, **options: Any) -> list[str]:
        found = await select(self._runs, condition, index, projection=["_id"], **options)
        return list(map(self._space.id_of, found))

    async def _rows(self, ids: Sequence[str], condition: Document) -> list[Row]:
        """Fetch the rows that have these ids and meet the condition, in the order of `ids`."""
        found = await select(self._runs, {**self._space.ids(ids), **condition}, "_id_") if ids else []
        rows = {row.id: row for row in map(self._space.row, found)}
        return [rows[run_id] for run_id in dict.fromkeys(ids) if run_id in rows]

    async def _ready(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str]) -> list[str]:
        """The ids that `peek` wants, read from the index alone."""
        names, order = list(set(lanes)), [("priority", -1), ("due", 1), ("_id", 1)]
        condition = {**self._queued, "group": {"$nin": list(skip)}} if skip else self._queued
        found = []
        for start in range(0, len(names), MERGED_LANES):
            some = {**condition, **_is_ready(names[start : start + MERGED_LANES], now)}
            found += await select(self._runs, some, "ready", projection=["priority", "due"], sort=order, limit=limit)
        found.sort(key=lambda each: (-each["priority"], each["due"], each["_id"]))
        return list(map(self._space.id_of, found[:limit]))

    async def _matching(self, query: Query) -> tuple[Document, str]:
        """The condition that a query stands for, and the index that suits it."""
        space = self._space.name
        condition = _given(
            space=space,
            state=among(query.states),
            job=query.job,
            token=query.token,
            due=_given(**{"$gte": query.due_from, "$lte": query.due_by}) or None,
            since=_given(**{"$lte": query.since_by}) or None,
        )
        index = "job" if query.job is not None else "state" if query.due_by is None else "due"
        bounds = [] if query.before is None else [query.before]
        history = _given(space=space, state=among(query.states), job=query.job)
        if query.spare:
            last_spared = await self._ids(history, index, sort=NEWEST_FIRST, skip=query.spare - 1, limit=1)
            bounds += last_spared or [""]
        if bounds:
            condition["_id"] = history["_id"] = {"$lt": space + min(bounds)}
        if index == "job" and query.due_from is not None and query.due_by is not None:
            # A job with a long history may have few rows in the range of `due`.
            in_range = {field: condition[field] for field in ("space", "state", "due")}
            if await self._has_many(history, "job") and not await self._has_many(in_range, "due"):
                index = "due"
        return condition, index

    async def _has_many(self, condition: Document, index: str) -> bool:
        return await self._runs.count_documents(condition, hint=index, limit=MANY_ROWS) == MANY_ROWS

    async def _records(self, condition: Document, index: str, **options: Any) -> list[Record]:
        """Read matching records. A row that was inserted together with a record is made visible first."""
        while True:
            found = await select(self._space.records, {**condition, "run": {"$ne": ""}}, index, **options)
            await self._swaps.finish(found)
            # A record without a version has just been deleted, and used up a place within the limit.
            if all(document["version"] for document in found):
                return list(map(self._space.record, found))


def _is_ready(lanes: Collection[str], now: int) -> Document:
    return {"state": "queued", "lane": among(lanes), "due": {"$lte": now}}


def _given(**fields: Any) -> Document:
    return {field: value for field, value in fields.items() if value is not None}


async def _heads(collection: MongoCollection, condition: Document) -> dict[str, int]:
    # With exactly this pipeline, the server reads only one index entry for each lane.
    pipeline: list[Document] = [
        {"$match": condition},
        {"$sort": {"lane": 1, "due": 1}},
        {"$group": {"_id": "$lane", "due": {"$first": "$due"}}},
    ]
    return {head["_id"]: int(head["due"]) async for head in await collection.aggregate(pipeline, hint="heads")}
