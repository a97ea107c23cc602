"""A PostgreSQL store of format 1 is upgraded while it is in use."""

import asyncio

import pytest
from sqlalchemy import text

from fastapi_cron import ConfigurationError
from fastapi_cron.stores import Query, SQLStore
from fastapi_cron.stores.base import STATES, journal_prefix
from fastapi_cron.stores.conformance.base import creation, numbers, row, run_id
from tests.stores.databases import account, execute, new_database, opened
from tests.support import eventually

RIGHTS = "SELECT, INSERT, UPDATE, DELETE"
WRITE = "UPDATE fastapi_cron_runs SET body = body WHERE false"


def indexes(url):
    valid = "SELECT pg_get_indexdef(indexrelid) FROM pg_index WHERE indisvalid"
    return sorted(each for (each,) in execute(url, valid) if "fastapi_cron" in each)


@pytest.fixture(scope="module")
def all_indexes(servers):
    url = new_database(servers("postgresql").url())
    execute(url, SQLStore(url).schema_sql())
    return indexes(url)


async def test_many_nodes_upgrade_a_store_at_once(first_release_url, all_indexes):
    for connection in await asyncio.gather(*(SQLStore(first_release_url).connect(str(n)) for n in range(8))):
        await connection.close()
    assert indexes(first_release_url) == all_indexes


async def test_an_open_transaction_delays_only_the_new_indexes(first_release_url, all_indexes, engines):
    async with engines(first_release_url).connect() as user:
        await user.execute(text(WRITE))
        async with opened(first_release_url) as db, opened(first_release_url) as rival:
            await db.listen(lambda hints: None)
            await rival.listen(lambda hints: None)
            await eventually(lambda: execute(first_release_url, "SELECT 1 FROM pg_index WHERE NOT indisvalid"))
            await db.insert([row(1, labels=("a",))])
            assert numbers(await db.find(Query(STATES, queue="queue", labels=["a"], since_from=0))) == [1]
            await user.commit()
            await eventually(lambda: indexes(first_release_url) == all_indexes)


async def test_an_interrupted_build_is_begun_again(first_release_url, all_indexes, engines):
    builds = "SELECT pg_terminate_backend(pid) FROM pg_stat_progress_create_index WHERE datname = current_database()"
    async with engines(first_release_url).connect() as user:
        await user.execute(text(WRITE))
        migration = asyncio.create_task(SQLStore(first_release_url).migrate())
        await eventually(lambda: execute(first_release_url, "SELECT 1 FROM pg_index WHERE NOT indisvalid"))
        execute(first_release_url, builds)
        await asyncio.gather(migration, return_exceptions=True)
    await SQLStore(first_release_url).migrate()
    assert indexes(first_release_url) == all_indexes


async def test_a_node_that_may_not_build_a_missing_index_reports_it(first_release_url, namespace):
    execute(first_release_url, SQLStore(first_release_url).schema_sql(), "DROP INDEX fastapi_cron_runs_queue")
    store = SQLStore(account(first_release_url, f"u{namespace[:20]}", "pw", RIGHTS))
    db = await store.connect(namespace)
    await db.listen(lambda hints: None)
    await eventually(store.problems)
    await db.close()
    assert "fastapi-cron migrate" in store.problems()[0]


async def test_a_user_without_ddl_rights_needs_the_script_but_no_new_grant(first_release_url, namespace):
    url = account(first_release_url, f"u{namespace[:20]}", "pw", RIGHTS)
    with pytest.raises(ConfigurationError, match="fastapi-cron migrate"):
        await SQLStore(url).connect(namespace)
    execute(first_release_url, SQLStore(url).schema_sql())
    async with opened(url, namespace) as db:
        await db.insert([row(1, labels=("a",))])
        assert await db.delete([Query(["queued"], labels=["a"])]) == [1]


async def test_an_upgrade_stays_in_the_schema_that_has_the_tables(first_release_url):
    execute(first_release_url, "CREATE SCHEMA postgres")  # The user's own schema comes first in the search path.
    async with opened(first_release_url):
        assert execute(first_release_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'postgres'") == []


@pytest.mark.parametrize("delete", [f"DELETE FROM {{}} WHERE id = '{run_id(1)}'", "TRUNCATE {}"])
async def test_a_plain_delete_like_that_of_the_first_release_takes_labels_and_journal(delete, first_release_url):
    async with opened(first_release_url) as db:
        await db.insert([row(1, labels=("a", "b"))])
        await db.swap([creation(journal_prefix(run_id(1)) + "step")])
        execute(first_release_url, delete.format("fastapi_cron_runs"))
        assert await db.scan("journal/", "", 9) == []
    assert execute(first_release_url, "SELECT * FROM fastapi_cron_labels") == []
