"""Creating the schema, and upgrading it from format 1, which lacks three indexes and the counts."""

from bson import Timestamp
from pymongo.errors import OperationFailure

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import check_schema_version
from fastapi_cron.stores.mongodb.counts import Counts
from fastapi_cron.stores.mongodb.driver import Database, Document, MongoCollection, guarded
from fastapi_cron.stores.mongodb.schema import INDEXES, RUNS, SCHEMA, VERSION, WAKES, Space

WAKES_SIZE = 2**20
UNAUTHORIZED = 13
NAMESPACE_EXISTS = 48


@guarded
async def migrate(database: Database) -> None:
    """Bring the schema up to date. Any number of nodes may do so at once, as each step can be repeated."""
    found = await database[SCHEMA].find_one({"_id": "version"}) or {"version": 0}
    check_schema_version(found["version"], VERSION)
    if found.get("format", 0) >= VERSION:
        return
    try:
        await create_schema(database)
    except OperationFailure as error:
        if error.code != UNAUTHORIZED:
            raise
        raise ConfigurationError(
            f"this user may not create collections and indexes in the database {database.name}. "
            "Run `fastapi-cron migrate` once as a user with the readWrite role."
        ) from None


@guarded
async def create_schema(database: Database) -> None:
    """Create whatever is missing from the collections, their indexes and the counts."""
    try:
        await database.create_collection(WAKES, capped=True, size=WAKES_SIZE, check_exists=False)
    except OperationFailure as error:
        if error.code != NAMESPACE_EXISTS:
            raise
        if not (await database[WAKES].options()).get("capped"):
            await database.command("convertToCapped", WAKES, size=WAKES_SIZE)
    # A cursor cannot tail an empty collection.
    await database[WAKES].insert_one({"at": Timestamp(0, 0)})
    # In a store that is in use, a scan could meet a key twice as it passes from one run to the next.
    if "key" not in await database[RUNS].index_information():
        await _free_duplicate_keys(database[RUNS])
    for name, indexes in INDEXES.items():
        await database[name].create_indexes(indexes)
    for name in await database[RUNS].distinct("space"):
        counts = Counts(Space(database, name))
        await counts.refresh(0)
        while counts.behind:
            await counts.refresh(0)
    # Format 2 only adds to format 1, so the version that nodes check stays at 1.
    await database[SCHEMA].update_one({"_id": "version"}, {"$max": {"version": 1, "format": VERSION}}, upsert=True)


async def _free_duplicate_keys(runs: MongoCollection) -> None:
    """Leave each key to the oldest run that has it. Other runs may have taken it while the unique index was missing."""
    pipeline: list[Document] = [
        {"$match": {"key": {"$gt": ""}}},
        {"$group": {"_id": {"space": "$space", "key": "$key"}, "oldest": {"$min": "$_id"}, "total": {"$sum": 1}}},
        {"$match": {"total": {"$gt": 1}}},
    ]
    async for shared in await runs.aggregate(pipeline):
        await runs.update_many({**shared["_id"], "_id": {"$ne": shared["oldest"]}}, {"$set": {"key": ""}})
