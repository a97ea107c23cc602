"""Calling pymongo: so that a call can be cancelled, keeps job arguments to itself, and says what each write did."""

import logging
from collections.abc import Callable, Coroutine, Sequence
from contextvars import ContextVar, copy_context
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from pymongo import InsertOne, UpdateOne
from pymongo.asynchronous.collection import AsyncCollection
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.errors import BulkWriteError, OperationFailure

from fastapi_cron.stores.base import MAX_BATCH
from fastapi_cron.stores.cancelling import cancellable

P = ParamSpec("P")
T = TypeVar("T")
Document = dict[str, Any]
Database = AsyncDatabase[Document]
Table = AsyncCollection[Document]
Write = InsertOne[Document] | UpdateOne

DUPLICATE_KEY, IMMUTABLE_FIELD = 11000, 66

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
    """An update for `write_each`, of the document whose `_id` is in `condition`."""
    # A bulk write counts its matches, but lists its errors. So a miss is turned into an error: an upsert that
    # contradicts its own _id. Reading back instead would be wrong whenever another node had written since.
    return UpdateOne(condition, {**update, "$setOnInsert": {"_id": None}}, upsert=True)


async def write_each(table: Table, writes: Sequence[Write]) -> list[bool]:
    """Make the writes in one trip. False stands for a condition that was not met, or an id or key that is in use."""
    report: Any = {}
    try:
        if writes:
            await table.bulk_write(writes, ordered=False)
    except BulkWriteError as error:
        report = error.details  # The error itself quotes the documents, so it goes no further.
    refused = {each["index"]: each["code"] for each in report.get("writeErrors", ())}
    if unconfirmed := report.get("writeConcernErrors"):
        raise OperationFailure(f"a write was not confirmed: {unconfirmed[0]['errmsg']}")
    if codes := set(refused.values()) - {DUPLICATE_KEY, IMMUTABLE_FIELD}:
        raise OperationFailure(
            f"MongoDB refused a write to {table.name} with error code {min(codes)}. "
            "Its manual lists the codes under Error Codes"
        )
    return [index not in refused for index in range(len(writes))]


async def select(
    table: Table, condition: Document, index: str, *, limit: int | None = None, **options: Any
) -> list[Document]:
    """The matching documents, found through the named index."""
    if limit == 0:  # To MongoDB, that is no limit.
        return []
    return await table.find(condition, hint=index, limit=limit or 0, batch_size=MAX_BATCH + 1, **options).to_list()


def among(values: Any) -> Document:
    """The condition that a field has one of these values."""
    return {"$in": list(values)}
