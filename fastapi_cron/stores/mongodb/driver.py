"""Helpers around pymongo: prompt cancellation, no job arguments in its log, and a result for each write of a batch."""

import logging
from collections.abc import Callable, Collection, Coroutine, Sequence
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from pymongo import InsertOne, UpdateOne
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.errors import BulkWriteError, OperationFailure

from fastapi_cron.stores.base import MAX_BATCH, MAX_NAMES
from fastapi_cron.stores.cancelling import cancellable

P = ParamSpec("P")
T = TypeVar("T")
Document = dict[str, Any]
Database = AsyncDatabase[Document]
MongoCollection = AsyncCollection[Document]
Write = InsertOne[Document] | UpdateOne

DUPLICATE_KEY = 11000
IMMUTABLE_FIELD = 66

_ours = ContextVar("fastapi_cron_mongodb", default=False)
# At DEBUG the driver logs every command and reply, and ours hold job arguments.
logging.getLogger("pymongo.command").addFilter(lambda record: not _ours.get())


def guarded(operation: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Keep an operation out of the driver's log, and make it give up promptly when cancelled."""

    @wraps(operation)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        context = copy_context()
        context.run(_ours.set, True)
        # A cancelled cursor goes back to the server to close itself, and would wait there on a dead connection.
        return await cancellable(operation(*args, **kwargs), context)

    return call


def update_if(condition: Document, update: Document) -> UpdateOne:
    """Make a conditional update for `write_each`. `condition` must include the document's `_id`."""
    # A bulk write counts its matches, but lists its errors. So a miss is turned into an error: an upsert that
    # contradicts its own _id. Reading back instead would be wrong whenever another node had written since.
    return UpdateOne(condition, {**update, "$setOnInsert": {"_id": None}}, upsert=True)


async def write_each(collection: MongoCollection, writes: Sequence[Write]) -> list[bool]:
    """Send the writes together. Each result is False if its condition was not met, or its id or key is in use."""
    report: Any = {}
    try:
        if writes:
            await collection.bulk_write(writes, ordered=False)
    except BulkWriteError as error:
        report = error.details  # The error quotes the documents, so it is not raised or chained.
    refused = {each["index"]: each["code"] for each in report.get("writeErrors", ())}
    if unconfirmed := report.get("writeConcernErrors"):
        raise OperationFailure(f"a write was not confirmed: {unconfirmed[0]['errmsg']}")
    if codes := set(refused.values()) - {DUPLICATE_KEY, IMMUTABLE_FIELD}:
        raise OperationFailure(
            f"MongoDB refused a write to {collection.name} with error code {min(codes)}. "
            "Its manual lists the codes under Error Codes"
        )
    return [index not in refused for index in range(len(writes))]


async def select(
    collection: MongoCollection, condition: Document, index: str, *, limit: int | None = None, **options: Any
) -> list[Document]:
    """The matching documents, found through the named index."""
    if limit == 0:  # MongoDB takes 0 to mean no limit.
        return []
    cursor = collection.find(condition, hint=index, limit=limit or 0, batch_size=MAX_NAMES + 1, **options)
    return await cursor.to_list()


async def select_each(
    collection: MongoCollection,
    lanes: Collection[str],
    condition: Document,
    index: str,
    *,
    sort: list[tuple[str, int]],
    limit: int,
    projection: Document | None = None,
) -> list[Document]:
    """The first `limit` matching documents of each lane, in one round trip."""
    if len(lanes) <= 1 or limit == 0:
        condition = {**condition, "lane": among(lanes)}
        return await select(collection, condition, index, sort=sort, limit=limit, projection=projection)
    # A lookup cannot name its index. The server prefers `index`, which alone gives both the lane and the order.
    first: list[Document] = [{"$match": condition}, {"$sort": dict(sort)}, {"$limit": limit}]
    if projection:
        first.append({"$project": projection})
    lookup = {"from": collection.name, "localField": "lane", "foreignField": "lane", "pipeline": first, "as": "found"}
    pipeline: list[Document] = [
        {"$documents": {"$literal": [{"lane": lane} for lane in lanes]}},
        {"$lookup": lookup},
        {"$unwind": "$found"},
        {"$replaceWith": "$found"},
    ]
    return await (await collection.database.aggregate(pipeline, batchSize=MAX_BATCH + 1)).to_list()


def among(values: Any) -> Document:
    """The condition that a field has one of these values."""
    return {"$in": list(values)}
