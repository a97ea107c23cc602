"""A MongoDB database or collection that is dropped while it is in use."""

from itertools import count

import pytest
from pymongo import AsyncMongoClient

from fastapi_cron.stores import Change, MongoStore, Query, Record
from fastapi_cron.stores.conformance.base import all_rows, numbers, row, run_id
from fastapi_cron.stores.mongodb import counts
from tests.support import eventually


@pytest.fixture
async def database(servers, namespace):
    async with AsyncMongoClient(servers("mongodb").url(), serverMonitoringMode="poll") as client:
        yield client[namespace]


@pytest.fixture
def store(database):
    return MongoStore(database)


@pytest.fixture
async def db(store):
    connection = await store.connect("default")
    yield connection
    await connection.close()


@pytest.mark.parametrize("what", ["database", "runs", "records"])
async def test_a_dropped_collection_gets_its_indexes_back(db, database, what):
    await (database.command("dropDatabase") if what == "database" else database[f"fastapi_cron_{what}"].drop())
    await db.insert([row(1, key="k")])
    await db.swap([Change("", Record("name", "v1"), row(2))])
    await db.heads()
    assert await db.insert([row(3, key="k")]) == [run_id(1)]
    assert numbers(await db.claim(["lane"], 100, 9, "mine", 200)) == [1, 2]


@pytest.mark.parametrize("index", ["queue", "since", "labels"])
async def test_a_dropped_index_is_built_again(db, database, index):
    await db.insert([row(1, state="failed", labels=("a",))])
    await database.fastapi_cron_runs.drop_index(index)
    condition = {"queue": {"queue": "queue"}, "since": {"since_from": 0}, "labels": {"labels": ["a"]}}[index]
    assert numbers(await db.find(Query(["failed"], **condition))) == [1]


async def test_the_counts_forget_the_rows_of_a_dropped_collection(db, database, monkeypatch):
    monkeypatch.setattr(counts, "MIN_BLOCK", 2)
    await db.insert([row(number) for number in range(20)])
    await db.count()
    await database.fastapi_cron_runs.drop()
    await db.insert([row(99)])
    assert await db.count() == {("queue", "queued"): 1}


async def test_a_dropped_collection_is_named_as_a_problem(db, database, store):
    await database.fastapi_cron_runs.drop()
    await db.insert([row(1)])
    for _ in range(2):
        await db.heads()
    assert len(store.problems()) == 1


async def test_a_key_that_was_taken_twice_without_its_index_ends_with_one_holder(db, database):
    await database.fastapi_cron_runs.drop()
    await db.insert([row(1, key="k"), row(2, key="k")])
    assert await all_rows(db) == [row(1, key="k"), row(2)]


async def test_wake_ups_resume_after_their_collection_is_dropped(db, database, store):
    heard, serial = [], count()
    await db.listen(heard.append)
    other = await store.connect("default")
    await database.fastapi_cron_wakes.drop()

    async def woken_by_an_insert():
        await other.insert([row(next(serial))])
        return {"lane": 100} in heard

    await eventually(woken_by_an_insert)
    await other.close()
