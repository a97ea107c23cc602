"""The collections and their indexes, and how rows and records are kept in them."""

from collections.abc import Iterable
from operator import itemgetter

from pymongo import IndexModel

from fastapi_cron.stores.base import BRIEF, COLUMNS, FINISHED, Record, Row, State
from fastapi_cron.stores.mongodb.driver import Database, Document, among

VERSION = 2
SCHEMA, RUNS, RECORDS, WAKES = (f"fastapi_cron_{name}" for name in ("schema", "runs", "records", "wakes"))

AFTER_ANY_ID = "g"
ENDED: tuple[State, ...] = (*FINISHED, "skipped")
NOT_RUNNING: tuple[State, ...] = ("queued", *ENDED)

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
        # Format 2 added these. They are partial, so that a run with no labels enters them as seldom as possible.
        IndexModel(
            ["space", "state", "queue", "_id"], name="queue", partialFilterExpression={"state": among(NOT_RUNNING)}
        ),
        IndexModel(["space", "state", "since", "_id"], name="since", partialFilterExpression={"state": among(ENDED)}),
        IndexModel(
            ["space", "labels", "state", "_id"], name="labels", partialFilterExpression={"labels": {"$exists": True}}
        ),
    ],
    RECORDS: [
        IndexModel(["space", "lane", "due"], name="heads"),
        IndexModel(["space", "run"], name="unfinished", partialFilterExpression={"run": {"$exists": True}}),
    ],
}

ID_ONLY: Document = {"_id": 1}
IN_BRIEF: Document = dict.fromkeys(COLUMNS[1:], 1) | {
    "args": {"$literal": ""},
    "body": {"$substrCP": ["$body", 0, BRIEF]},
}

# The first field of a row or a record is kept in `_id`.
_ROW = itemgetter(*COLUMNS[1:])
_RECORD = itemgetter(*Record._fields[1:])


class Space:
    """One namespace's part of the collections.

    `name` is the digest of the namespace. It is a field of each document, and starts each `_id`.
    """

    def __init__(self, database: Database, name: str) -> None:
        self.name = name
        self.runs = database[RUNS]
        self.records = database[RECORDS]
        self.wakes = database[WAKES]

    def ids(self, names: Iterable[str]) -> Document:
        """The condition for the rows with these ids, or the records with these names."""
        return {"_id": among(self.name + name for name in names)}

    def dump(self, item: Row | Record) -> Document:
        """The document for a row or a record."""
        document = dict(zip(item._fields[1:], item[1:], strict=True), _id=self.name + item[0], space=self.name)
        if not document.get("labels", True):
            del document["labels"]
        return document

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
