"""The queries that prune history do work in proportion to their answers, not to the rows that they leave."""

import sys
from contextlib import asynccontextmanager

import pytest
from pymongo import AsyncMongoClient

from fastapi_cron.stores import Query, store_from_url
from fastapi_cron.stores.conformance.base import row, run_id

KEPT = 3000
QUERIES = {
    "a range of due": (Query(["succeeded"], due_from=1000, due_by=2000), 8),
    "a job's surplus": (Query(["succeeded"], "job", before=run_id(KEPT + 6), due_from=1000, due_by=2000, spare=3), 5),
    "a short history": (
        Query(["succeeded"], "small", before=run_id(KEPT * 2), due_from=0, due_by=99, spare=1),
        1,
    ),
}


@asynccontextmanager
async def python_lines(db, server, work):
    def trace(frame, event, argument):
        work.append(1)
        return trace

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(previous)


@asynccontextmanager
async def sqlite_steps(db, server, work):
    """In tens of instructions. Stepping along an index takes three, and testing a row about ten."""
    await db._database.call(lambda sqlite: sqlite.set_progress_handler(lambda: work.append(1), 10))
    yield


@asynccontextmanager
async def redis_rows_read(db, server, work):
    server.ask("CONFIG", "RESETSTAT")
    yield
    stats = server.ask("INFO", "commandstats")
    work.append(100 * int(stats.partition("cmdstat_hmget:calls=")[2].partition(",")[0]))  # A page has 100 or more.


@asynccontextmanager
async def mongodb_keys_examined(db, server, work):
    async with AsyncMongoClient(server.url(), serverMonitoringMode="poll") as client:
        await client.jobs.command("profile", 2)
        yield
        await client.jobs.command("profile", 0)
        work += [each.get("keysExamined", 0) async for each in client.jobs.system.profile.find()]
        await client.jobs.system.profile.drop()


METERS = {"memory": python_lines, "sqlite": sqlite_steps, "redis": redis_rows_read, "mongodb": mongodb_keys_examined}


@pytest.mark.parametrize("kind", METERS)
async def test_pruning_does_not_read_the_rows_that_it_keeps(kind, url_of, servers, namespace):
    store = store_from_url(url_of(kind))
    server = servers(kind) if kind in ("redis", "mongodb") else None
    targets = [row(KEPT + n, state="succeeded", due=1000 + n) for n in range(8)]
    targets += [row(KEPT + 10 + n, state="succeeded", due=50, job="small") for n in range(2)]
    db = await store.connect(namespace)
    try:
        for start in range(0, KEPT, 1000):
            await db.insert([row(n, state="succeeded", due=n % 100) for n in range(start, start + 1000)])
        for name, (query, deleted) in QUERIES.items():
            await db.insert(targets)
            async with METERS[kind](db, server, work := []):
                assert await db.delete([query]) == [deleted], name
            assert 0 < sum(work) < KEPT / 2, name
    finally:
        await db.close()
