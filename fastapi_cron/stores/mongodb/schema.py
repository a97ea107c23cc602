"""The collections and their indexes, and how rows and records are kept in them."""

from collections.abc import Iterable
from operator import itemgetter

from bson import Timestamp
from pymongo import IndexModel
from pymongo.errors import OperationFailure

from fastapi_cron._util.text import digest
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Record, Row, check_schema_version
from fastapi_cron.stores.mongodb.driver import Database, Document, among, guarded

VERSION = 1
SCHEMA, RUNS, RECORDS, WAKES = (f"fastapi_cron_{name}" for name in ("schema", "runs", "records", "wakes"))
UNAUTHORIZED, NAMESPACE_EXISTS = 13, 48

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

_ROW, _RECORD = itemgetter(*Row._fields[1:]), itemgetter(*Record._fields[1:])


class Space:
    """One namespace's part of the collections. Its `name` is a field of each document, and starts each `_id`."""

    def __init__(self, database: Database, namespace: str) -> None:
        self.name = digest(namespace)
        self.runs, self.records, self.wakes = database[RUNS], database[RECORDS], database[WAKES]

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
        await _create(database)
    except OperationFailure as error:
        if error.code != UNAUTHORIZED:
            raise
        raise ConfigurationError(
            f"this user may not create collections and indexes in the database {database.name}. "
            "Connect once as a user with the readWrite role."
        ) from None


async def _create(database: Database) -> None:
    try:
        await database.create_collection(WAKES, capped=True, size=2**20, check_exists=False)
    except OperationFailure as error:
        if error.code != NAMESPACE_EXISTS:
            raise
    # A cursor cannot tail an empty collection.
    await database[WAKES].insert_one({"at": Timestamp(0, 0)})
    for name, indexes in INDEXES.items():
        await database[name].create_indexes(indexes)
    await database[SCHEMA].update_one({"_id": "version"}, {"$max": {"version": VERSION}}, upsert=True)
