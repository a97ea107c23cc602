"""What only MySQL and MariaDB need: counts without triggers, upgrades without transactions, and the guard tables."""

import asyncio
from functools import partial
from pathlib import Path

import pytest
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from fastapi_cron import ConfigurationError
from fastapi_cron.stores import Query, SQLStore
from fastapi_cron.stores.base import HIDDEN, STATES, journal_prefix
from fastapi_cron.stores.conformance.base import creation, numbers, row, run_id
from fastapi_cron.stores.conformance.model import ModelChecks
from fastapi_cron.stores.sql.mysql import connection, counts
from tests.stored.dumps import MySQL
from tests.stores.databases import account, execute, new_database, opened
from tests.stores.test_alembic import migrate  # noqa: F401
from tests.support import eventually

FIRST_RELEASE = Path(__file__).parents[1] / "stored" / "v1" / "mysql.sql"
INDEXES = """SELECT table_name, index_name, column_name FROM information_schema.statistics
    WHERE table_schema = DATABASE() AND table_name LIKE 'fastapi%' ORDER BY 1, 2, 3"""


@pytest.fixture(autouse=True)
def kept_counts(monkeypatch):
    """Even a few runs are counted from the counts table."""
    monkeypatch.setattr(counts, "FEW_RUNS", -1)


@pytest.fixture
def quick_maintenance(monkeypatch):
    monkeypatch.setattr(connection, "MAINTENANCE_INTERVAL", 0.02)
    monkeypatch.setattr(counts, "RECOUNT_INTERVAL", 0)
    monkeypatch.setattr(counts, "RECOUNT_REST", 0)


@pytest.fixture
def url(url_of):
    return new_database(url_of("mysql"))


@pytest.fixture
async def db(url):
    async with opened(url) as db:
        await db.count()  # The first count is a recount.
        yield db


@pytest.fixture
def first_release_url(url_of):
    database = MySQL(url_of("mysql"))
    database.load(FIRST_RELEASE.read_text(encoding="utf-8"))
    return database.url


class TestKeptCounts(ModelChecks):
    @pytest.fixture
    def store(self, url_of):
        return SQLStore(url_of("mysql"))


async def test_repeated_writes_are_counted_once(db):
    for _ in range(2):
        await db.insert([row(1), row(2), row(3)])
        await db.insert([row(4, queue="Queue"), row(5, key="k")])
        await db.update([("new", row(1, state="failed", token="end"))])
        await db.update([("new", row(2, state="failed", token="end")), ("new", row(3, state="running", token="go"))])
    expected = {("queue", "failed"): 2, ("queue", "running"): 1, ("queue", "queued"): 1, ("Queue", "queued"): 1}
    assert await db.count() == expected


async def test_only_what_a_users_transaction_commits_is_counted(db, url, engines):
    async with engines(url).connect() as session:
        await db.insert_within(session, [row(1)])
        await session.rollback()
        await db.insert_within(session, [row(2)])
        savepoint = await session.begin_nested()
        await db.insert_within(session, [row(3)])
        await savepoint.rollback()
        for _ in range(2):
            await db.insert_within(session, [row(4), row(5, key="k")])
        assert await db.count() == {}
        await session.commit()
    assert await db.count() == {("queue", "queued"): 3}


async def test_a_users_transaction_indexes_labels(db, url, engines):
    async with engines(url).begin() as session:
        await db.insert_within(session, [row(1, labels=("a", "b")), row(2), row(3, key="k", labels=("a",))])
    assert numbers(await db.find(Query(STATES, labels=["a"]))) == [3, 1]


async def test_an_open_transaction_holds_up_neither_writes_nor_maintenance(db, url, engines):
    async with engines(url).connect() as session:
        await db.insert_within(session, [row(2, labels=("a",))])
        await db.insert([row(1, labels=("a",)), row(3, labels=("a",))])
        assert await db.delete([Query(["queued"], before=run_id(2))]) == [1]
        await db._counts.maintain()
        await db.insert_within(session, [row(4)])
        await session.commit()
    assert await db.count() == {("queue", "queued"): 3}


async def test_a_transaction_enqueues_after_its_connections_counts_were_merged(db, url, engines):
    async with engines(url).connect() as session:
        await db.insert_within(session, [row(1)])
        await session.commit()
        await session.execute(text("SELECT * FROM fastapi_cron_schema"))
        await db._counts.maintain()
        await db.insert_within(session, [row(2)])
        await session.commit()
    assert await db.count() == {("queue", "queued"): 2}


async def test_a_worker_corrects_the_counts_for_writes_that_recorded_nothing(quick_maintenance, db, url):
    await db.insert([row(n) for n in range(5)])
    execute(url, f"DELETE FROM fastapi_cron_runs WHERE id = '{run_id(0)}'")
    execute(url, f"UPDATE fastapi_cron_runs SET state = 'failed' WHERE id = '{run_id(1)}'")
    await db.listen(lambda _: None)

    async def corrected():
        return await db.count() == {("queue", "queued"): 3, ("queue", "failed"): 1}

    await eventually(corrected)


async def test_recounts_beside_writes_keep_the_counts_exact_and_few(quick_maintenance, db, url):
    async def work(node, first):
        for n in range(first, first + 20):
            await node.insert([row(n, queue="caf\xe9 \U0001f600")])
            await node.update([("new", row(n, queue="caf\xe9 \U0001f600", state="failed", token="end"))])

    async def maintain(node, writes):
        while not writes.done():
            await node._counts.maintain()

    async with opened(url) as other:
        writes = asyncio.gather(work(db, 0), work(other, 100))
        await asyncio.gather(writes, maintain(db, writes), maintain(other, writes))
    assert await db.count() == {("caf\xe9 \U0001f600", "failed"): 40}
    await db._counts.maintain()
    assert execute(url, "SELECT total FROM fastapi_cron_counts") == [(40,)]


async def test_labels_go_with_a_row_that_the_first_release_deletes(db, url):
    await db.insert([row(1, labels=("a",))])
    execute(url, "DELETE FROM fastapi_cron_runs")
    assert execute(url, "SELECT * FROM fastapi_cron_labels") == []


async def test_many_nodes_upgrade_a_store_at_once(first_release_url, db, url):
    for node in await asyncio.gather(*(SQLStore(first_release_url).connect("default") for _ in range(6))):
        await node.close()
    assert execute(first_release_url, INDEXES) == execute(url, INDEXES)


async def test_an_upgrade_gives_way_to_an_open_transaction_and_then_finishes(
    first_release_url, engines, caplog, monkeypatch
):
    monkeypatch.setattr(connection, "UPGRADE_PAUSE", 0.01)
    async with engines(first_release_url).begin() as session:
        await session.execute(text("SELECT * FROM fastapi_cron_runs"))
        upgrade = asyncio.create_task(SQLStore(first_release_url).connect("default"))
        await eventually(lambda: "waiting for an open transaction" in caplog.text)
    await (await upgrade).close()
    assert execute(first_release_url, "SELECT version FROM fastapi_cron_schema ORDER BY 1") == [(-2,), (1,)]


async def test_a_user_without_ddl_rights_is_told_to_migrate_and_then_works(first_release_url, namespace):
    url = account(first_release_url, f"u{namespace[:20]}", "pw", "SELECT, INSERT, UPDATE, DELETE")
    with pytest.raises(ConfigurationError, match="fastapi-cron migrate"):
        await SQLStore(url).connect(namespace)
    execute(first_release_url, *SQLStore(url).schema_sql().split(";")[:-1])
    async with opened(url, namespace) as db:
        await db.insert([row(1, labels=("a",))])
        assert await db.count() == {("queue", "queued"): 1}


@pytest.mark.parametrize("table", ["runs", "records", "keys", "labels", "do_not_drop", "do_not_drop_2"])
async def test_a_table_that_holds_or_guards_data_cannot_be_dropped(table, url_of):
    async with opened(url_of("mysql")):
        with pytest.raises(DBAPIError, match="foreign key"):
            execute(url_of("mysql"), f"DROP TABLE fastapi_cron_{table}")


async def test_an_unfiltered_migration_loses_nothing(db, url, migrate):  # noqa: F811
    await db.insert([row(1, key="k", labels=("a",))])
    await db.swap([creation("name")])
    with pytest.raises(DBAPIError, match="foreign key"):
        migrate(url)
    async with opened(url) as reopened:
        assert await reopened.find(Query(STATES, labels=["a"])) == [row(1, key="k")]
        assert len(await reopened.read(["name"])) == 1
        assert await reopened.count() == {("queue", "queued"): 1}


@pytest.mark.parametrize(
    "damage",
    [
        "DROP INDEX by_lane ON fastapi_cron_runs",
        "DROP TABLE fastapi_cron_counts",
        "DROP TABLE fastapi_cron_recounts",
        "DROP TABLE fastapi_cron_schema",
    ],
)
async def test_a_worker_restores_what_a_failed_migration_dropped(damage, quick_maintenance, db, url):
    await db.insert([row(1)])
    whole = execute(url, INDEXES)
    execute(url, damage)
    await db.listen(lambda _: None)
    await eventually(lambda: execute(url, INDEXES) == whole)
    await eventually(db.count)
    assert await db.count() == {("queue", "queued"): 1}


async def test_a_node_holds_at_most_four_connections(quick_maintenance, db, url):
    async with opened(url) as heartbeat:
        await db.listen(lambda _: None)
        await asyncio.gather(heartbeat.now(), *(db.insert([row(n)]) for n in range(50)))
        sessions = "SELECT COUNT(*) FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
        assert execute(url, sessions)[0][0] <= 4


async def test_no_call_reads_rows_that_it_does_not_need(db, url, monkeypatch):
    monkeypatch.setattr("fastapi_cron.stores.sql.connection.FIRST_PROBE", 20)
    many = range(100, 2100)
    for part in (many[:1000], many[1000:]):
        await db.insert([row(n, lane=f"{HIDDEN}{n if n % 2 else 'long'}", labels=("common",)) for n in part])
        await db.insert([row(n + 5000, state="failed", since=n) for n in part])
        await db.swap([creation(f"{journal_prefix(run_id(n))}step", "timers", n) for n in part])
    await db.insert([row(1, labels=("common", "rare")), row(2, state="failed", queue="rare", job="rare", key="k")])
    await db.insert([row(9000, state="failed", job="rare")])
    calls = {
        "count": db.count,
        "heads": db.heads,
        "peek": partial(db.peek, [f"{HIDDEN}long", f"{HIDDEN}101"], 100, 2, (), True),
        "due": partial(db.due, ["timers", "other"], 9999, 2),
        "queue": partial(db.find, Query(["failed"], queue="queue", limit=2)),
        "rare queue": partial(db.find, Query(STATES, queue="rare", limit=2)),
        "key": partial(db.find, Query(STATES, key="k")),
        "label": partial(db.find, Query(STATES, labels=["common"], limit=2)),
        "labels": partial(db.find, Query(STATES, labels=["common", "rare"], limit=2)),
        "since": partial(db.find, Query(["failed"], since_from=150, since_by=152, limit=2)),
        "claim": partial(db.claim, ["lane"], 100, 1, "mine", 200),
        "finish": partial(db.update, [("mine", row(1, state="failed", token="end"))]),
        "delete": partial(db.delete, [Query(["failed"], job="rare")]),
    }

    def entries_read():
        sql = "SHOW GLOBAL STATUS WHERE variable_name IN ('Handler_read_next', 'Handler_read_prev', 'Handler_read_key')"
        return sum(int(value) for _, value in execute(url, sql))

    for name, call in calls.items():
        before = entries_read()
        assert await call(), name
        assert entries_read() - before < 900, name
