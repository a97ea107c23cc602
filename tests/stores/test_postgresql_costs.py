"""PostgreSQL reads about as many rows as a query returns, and a node holds few connections."""

import asyncio
from dataclasses import replace

import pytest

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores import Query
from fastapi_cron.stores.base import HIDDEN, STATES, journal_prefix
from fastapi_cron.stores.conformance.base import creation, numbers, row, run_id
from fastapi_cron.stores.sql import connection
from tests.stores.databases import execute, new_database, opened
from tests.support import eventually

ROWS = 4000
RARE = [2, 1, 0]
NEWEST = [ROWS - 1, ROWS - 2, ROWS - 3]
QUERIES = {
    "only states": (Query(STATES, limit=3), NEWEST),
    "an old page": (Query(STATES, before=run_id(4)), [3, *RARE]),
    "a rare queue": (Query(STATES, queue="rare"), RARE),
    "a rare queue and a common job": (Query(STATES, "job", queue="rare"), RARE),
    "a rare and a common label": (Query(STATES, labels=["common", "rare"]), RARE),
    "a common label": (Query(STATES, labels=["common"], limit=3), NEWEST),
    "a common label and a rare queue": (Query(STATES, labels=["common"], queue="rare"), RARE),
    "a key": (Query(STATES, key="key1", labels=["common"]), [1]),
    "a short time": (Query(["failed"], "job", since_from=0, since_by=2), RARE),
    "a long time": (Query(["failed"], since_from=0, limit=3), NEWEST),
    "a due beyond any instant": (Query(["failed"], due_from=NEVER + 1, due_by=NEVER + 3), RARE),
}
READS = """SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables WHERE relname <> 'fastapi_cron_counts')
    + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)"""
OTHERS = """SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""


@pytest.fixture(scope="module", params=["no statistics", "statistics"])
def url(request, servers):
    url = new_database(servers("postgresql").url())

    async def fill():
        rows = [row(n, state="failed", since=n, due=NEVER + 1 + n, labels=("common",)) for n in range(ROWS)]
        rows[:3] = [rows[n]._replace(queue="rare", key=f"key{n}", labels=("common", "rare")) for n in range(3)]
        async with opened(url) as db, opened(url, "hidden") as hidden:
            for table in "runs", "labels", "records":
                execute(url, f"ALTER TABLE fastapi_cron_{table} SET (autovacuum_enabled = off)")
            for start in range(0, ROWS, 1000):
                batch = range(start, start + 1000)
                await db.insert(rows[start : start + 1000])
                await db.swap([creation(journal_prefix(run_id(n)) + "step") for n in batch])
                await hidden.insert([row(n, lane=f"{HIDDEN}{n}") for n in batch])

    asyncio.run(fill())
    if request.param == "statistics":
        execute(url, "ANALYZE")
    return url


@pytest.fixture
async def rows_read(url, monkeypatch):
    """`rows_read()` is the number of rows and index entries that the test's closed connections have read."""
    monkeypatch.setattr(connection, "FIRST_PROBE", 20)

    async def total():
        await eventually(lambda: execute(url, OTHERS) == [(0,)])  # A session reports its reads as it ends.
        return execute(url, READS)[0][0]

    async def rows_read():
        return await total() - before

    before = await total()
    return rows_read


@pytest.mark.parametrize("name", QUERIES)
async def test_a_query_reads_through_its_most_selective_condition(name, url, rows_read):
    query, expected = QUERIES[name]
    async with opened(url) as db:
        assert numbers(await db.find(replace(query, limit=min(query.limit, 10)))) == expected
    assert 0 < await rows_read() < 300


async def test_hidden_lanes_cost_nothing_until_they_are_asked_for(url, rows_read):
    async with opened(url, "hidden") as db:
        assert await db.heads() == {}
        assert numbers(await db.peek([f"{HIDDEN}7", f"{HIDDEN}8"], 100, 1, (), True)) == [7, 8]
    assert 0 < await rows_read() < 300


async def test_a_delete_reads_only_the_labels_and_journals_of_its_runs(url, rows_read):
    async with opened(url) as db:
        assert await db.delete([Query(["failed"], due_from=NEVER + 100, due_by=NEVER + 104)]) == [5]
    assert 0 < await rows_read() < 300


async def test_a_busy_node_holds_four_connections(url_of):
    url = new_database(url_of("postgresql"))
    async with opened(url) as db, opened(url) as heartbeat:
        await db.listen(lambda hints: None)
        await asyncio.gather(heartbeat.now(), *(db.insert([row(n)]) for n in range(50)))
        assert execute(url, OTHERS) == [(4,)]


@pytest.mark.parametrize("operation", ["insert", "swap"])
async def test_storing_labelled_runs_reads_none_of_the_earlier_ones(url_of, operation):
    """The statements are planned once, while the tables are empty."""
    url = new_database(url_of("postgresql"))
    async with opened(url) as db:
        for start in range(0, 1000, 100):
            rows = [row(n, labels=("common",)) for n in range(start, start + 100)]
            changes = [creation(journal_prefix(each.id) + "step")._replace(row=each) for each in rows]
            await (db.insert(rows) if operation == "insert" else db.swap(changes))
    await eventually(lambda: execute(url, OTHERS) == [(0,)])
    assert execute(url, READS)[0][0] < 3000
