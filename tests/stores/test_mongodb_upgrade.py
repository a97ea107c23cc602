"""Upgrading from format 1, and mending the counts and journals after writes that did not maintain them."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from datetime import timedelta
from random import Random

import pytest
from pymongo import AsyncMongoClient

from fastapi_cron._util.text import digest
from fastapi_cron.stores import MongoStore, Query
from fastapi_cron.stores.base import STATES, journal_prefix
from fastapi_cron.stores.conformance.base import all_rows, creation, numbers, row, run_id
from fastapi_cron.stores.mongodb import connection, counts, journals
from tests.support import eventually

ROWS = [row(number, state="failed", queue="pq"[number % 2], since=number) for number in range(80)]
TOTALS = {("p", "failed"): 40, ("q", "failed"): 40}
ADDED_INDEXES = "queue", "since", "labels"


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(counts, "MIN_BLOCK", 5)


@pytest.fixture
def upkeep_at_every_poll(monkeypatch):
    monkeypatch.setattr(connection, "BUSY_UPKEEP", 0)
    monkeypatch.setattr(connection, "IDLE_UPKEEP", 0)


@pytest.fixture
async def database(servers, namespace):
    async with AsyncMongoClient(servers("mongodb").url(), serverMonitoringMode="poll") as client:
        yield client[namespace]
        await client.drop_database(namespace)


@pytest.fixture
async def connect(database):
    async with AsyncExitStack() as stack:

        async def connect():
            db = await MongoStore(database).connect("default")
            stack.push_async_callback(db.close)
            return db

        yield connect


@pytest.fixture
async def db(connect):
    """A connection to a namespace whose `ROWS` have all been counted."""
    db = await connect()
    await db.insert(ROWS)
    await counts_reach(db, TOTALS)
    return db


async def counts_reach(db, totals):
    async def reached():
        await db.heads()
        return await db.count() == totals

    await eventually(reached, 60)


def document(number):
    return {"_id": digest("default") + run_id(number)}


@pytest.mark.parametrize("missing", [ADDED_INDEXES, ()], ids=["untouched", "interrupted"])
async def test_several_nodes_upgrade_a_store_at_once(db, database, connect, missing):
    for index in missing:
        await database.fastapi_cron_runs.drop_index(index)
    await database.fastapi_cron_records.delete_many({})
    await database.fastapi_cron_schema.update_one({}, {"$unset": {"format": ""}})
    for node in await asyncio.gather(*(connect() for _ in range(3))):
        assert await node.count() == TOTALS
        assert numbers(await node.find(Query(STATES, queue="q", since_by=3))) == [3, 1]
    assert await database.fastapi_cron_schema.find_one() == {"_id": "version", "version": 1, "format": 2}


async def test_a_nodes_own_writes_are_counted_at_once(db):
    random = Random(1)
    for turn in range(8):
        old = random.choice(await all_rows(db))
        await db.update([(old.token, old._replace(state=random.choice(STATES), token=str(turn)))])
        await db.insert([row(100 + 4 * turn + number) for number in range(4)])
        await db.claim(["lane"], 100, 2, "mine", 200)
        await db.delete([Query(["failed"], limit=4)])
        assert await db.count() == Counter((each.queue, each.state) for each in await all_rows(db))


async def test_the_writes_of_a_closed_connection_are_counted_at_once(db, connect):
    other = await connect()
    await other.delete([Query(["failed"], since_from=40, since_by=41)])
    await other.close()
    assert await db.count() == {("p", "failed"): 39, ("q", "failed"): 39}


async def test_a_connection_that_only_inserts_keeps_the_counts_up(db, connect, monkeypatch):
    monkeypatch.setattr(counts, "MAX_UNMARKED", 40)
    other = await connect()
    for first in (100, 140, 180):
        await other.insert([row(first + number) for number in range(40)])
    assert await db.count() == TOTALS | {("queue", "queued"): 120}


@pytest.mark.usefixtures("upkeep_at_every_poll")
async def test_the_counts_come_right_after_writes_of_format_1(db, database):
    await database.fastapi_cron_runs.update_one(document(30), {"$set": {"state": "queued"}})
    await database.fastapi_cron_runs.delete_one(document(51))
    await counts_reach(db, {("p", "failed"): 39, ("p", "queued"): 1, ("q", "failed"): 39})


async def test_the_blocks_of_deleted_rows_are_forgotten(db, database):
    await db.delete([Query(["failed"])])
    await counts_reach(db, {})
    assert len((await database.fastapi_cron_records.find_one())["blocks"]) == 1


@pytest.mark.usefixtures("upkeep_at_every_poll")
@pytest.mark.parametrize("is_old", [True, False])
async def test_a_journal_without_a_row_is_deleted_once_it_is_old(db, database, monkeypatch, is_old):
    if is_old:
        monkeypatch.setattr(journals, "GRACE", -timedelta(minutes=1))
    monkeypatch.setattr(journals, "MAX_BATCH", 2)
    names = [journal_prefix(run_id(number)) + entry for number in (1, 2) for entry in "abc"]
    await db.swap([creation(name) for name in names])
    await database.fastapi_cron_runs.delete_one(document(2))
    for _ in range(2):
        await db.heads()
    assert [record.name for record in await db.scan("", "", 9)] == (names[:3] if is_old else names)
