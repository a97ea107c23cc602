"""The collections and their indexes, and how rows and records are kept in them."""

from collections.abc import Iterable
from operator import itemgetter

from bson import Timestamp
from pymongo import IndexModel
from pymongo.errors import OperationFailure

from fastapi_cron._util.text import digest
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Record, Row, check_schema_version
from fastapi_cron.stores.mongodb.driver import Database, Document, MongoCollection, among, guarded

VERSION = 1
SCHEMA, RUNS, RECORDS, WAKES = (f"fastapi_cron_{name}" for name in ("schema", "runs", "records", "wakes"))
WAKES_SIZE = 2**20
UNAUTHORIZED = 13
NAMESPACE_EXISTS = 48

_QUEUED = {"state": "queued"}
INDEXES = {
    RUNS: [
        IndexModel(["space", "key"], name="key", unique=True, partialFilterExpression={"key": {"$gt": ""}}),
        IndexModel(["space", "state", "_id"], name="state"),
        IndexModel(["space", "job", "state", "_id", "due", "since"], name="job"),
        IndexModel(["space", "state", "due", "queue"], name="due"),
        IndexModel(["space", "state", "lane", "due"], name="heads", partialFilterExpression=_QUEUED),
        IndexModel(
            ["space", "state", "lane", ("priority", -1), "due", "_id", "group"],
            name="ready",
            partialFilterExpression=_QUEUED,
        ),
    ],
    RECORDS: [
        IndexModel(["space", "lane", "due"], name="heads"),
        IndexModel(["space", "run"], name="unfinished", partialFilterExpression={"run": {"$exists": True}}),
    ],
}

# The first field of a row or a record is kept in `_id`.
_ROW = itemgetter(*Row._fields[1:])
_RECORD = itemgetter(*Record._fields[1:])


class Space:
    """One namespace's part of the collections. Its `name` is a field of each document, and starts each `_id`."""

    def __init__(self, database: Database, namespace: str) -> None:
        self.name = digest(namespace)
        self.runs = database[RUNS]
        self.records = database[RECORDS]
        self.wakes = database[WAKES]

    def ids(self, names: Iterable[str]) -> Document:
        """The condition for the rows with these ids, or the records with these names."""
        return {"_id": among(self.name + name for name in names)}

    def dump(self, item: Row | Record) -> Document:
        """The document for a row or a record."""
        return {"_id": self.name + item[0], "space": self.name, **dict(zip(item._fields[1:], item[1:], strict=True))}

    def id_of(self, document: Document) -> str:
        """A row's id, or a record's name."""
        return str(document["_id"][len(self.name) :])

    def row(self, document: Document) -> Row:
        """The row in a document."""
        return Row(self.id_of(document), *_ROW(_with_plain_ints(document, "due", "since")))

    def record(self, document: Document) -> Record:
        """The record in a document."""
        return Record(self.id_of(document), *_RECORD(_with_plain_ints(document, "due")))


def _with_plain_ints(document: Document, *fields: str) -> Document:
    return document | {field: int(document[field]) for field in fields}


@guarded
async def migrate(database: Database) -> None:
    """Bring the schema up to date. Any number of nodes may do so at once, as each step can be repeated."""
    found = await database[SCHEMA].find_one({"_id": "version"}) or {"version": 0}
    check_schema_version(found["version"], VERSION)
    if found["version"] == VERSION:
        return
    try:
        await create_schema(database)
    except OperationFailure as error:
        if error.code != UNAUTHORIZED:
            raise
        raise ConfigurationError(
            f"this user may not create collections and indexes in the database {database.name}. "
            "Connect once as a user with the readWrite role."
        ) from None


@guarded
async def create_schema(database: Database) -> None:
    """Create whatever is missing from the collections and their indexes."""
    try:
        await database.create_collection(WAKES, capped=True, size=WAKES_SIZE, check_exists=False)
    except OperationFailure as error:
        if error.code != NAMESPACE_EXISTS:
            raise
        if not (await database[WAKES].options()).get("capped"):
            await database.command("convertToCapped", WAKES, size=WAKES_SIZE)
    # A cursor cannot tail an empty collection.
    await database[WAKES].insert_one({"at": Timestamp(0, 0)})
    await _free_duplicate_keys(database[RUNS])
    for name, indexes in INDEXES.items():
        await database[name].create_indexes(indexes)
    await database[SCHEMA].update_one({"_id": "version"}, {"$max": {"version": VERSION}}, upsert=True)


async def _free_duplicate_keys(runs: MongoCollection) -> None:
    """Leave each key to the oldest run that has it. Other runs may have taken it while the unique index was missing."""
    pipeline: list[Document] = [
        {"$match": {"key": {"$gt": ""}}},
        {"$group": {"_id": {"space": "$space", "key": "$key"}, "oldest": {"$min": "$_id"}, "total": {"$sum": 1}}},
        {"$match": {"total": {"$gt": 1}}},
    ]
    async for shared in await runs.aggregate(pipeline):
        await runs.update_many({**shared["_id"], "_id": {"$ne": shared["oldest"]}}, {"$set": {"key": ""}})
