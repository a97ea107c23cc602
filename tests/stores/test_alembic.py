"""The store survives the migrations that Alembic generates for the app that shares its database."""

import subprocess
import sys
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy.exc import DBAPIError

from fastapi_cron.stores import SQLStore
from fastapi_cron.stores.conformance.base import row
from tests.stores.databases import KINDS, SYNC_DRIVERS, execute, new_database, opened, with_driver

GUARD = "fastapi_cron_do_not_drop"
ENV = """
from alembic import context
from sqlalchemy import Column, Integer, MetaData, NullPool, Table, create_engine

import fastapi_cron.stores

metadata = MetaData()
Table("orders", metadata, Column("id", Integer, primary_key=True))
with create_engine({url!r}, poolclass=NullPool).connect() as connection:
    context.configure(connection=connection, target_metadata=metadata, {options})
    with context.begin_transaction():
        context.run_migrations()
"""


@pytest.fixture
def migrate(tmp_path):
    """`migrate(url, options)` generates a migration, applies it, and returns its text."""

    def migrate(url, options=""):
        config = Config(tmp_path / "alembic.ini")
        command.init(config, str(tmp_path / "migrations"))
        config = Config(tmp_path / "alembic.ini")
        config.set_main_option("prepend_sys_path", "")
        env = ENV.format(url=str(with_driver(url, SYNC_DRIVERS)), options=options)
        (tmp_path / "migrations" / "env.py").write_text(env)
        revision = command.revision(config, autogenerate=True)
        command.upgrade(config, "head")
        return Path(revision.path).read_text()

    return migrate


def indexes(url):
    return execute(url, "SELECT indexdef FROM pg_indexes WHERE tablename LIKE 'fastapi_cron%' ORDER BY 1")


@pytest.mark.parametrize("origin", ["new", "first release"])
async def test_an_unfiltered_migration_cannot_destroy_a_postgresql_store(origin, migrate, url_of, request):
    url = new_database(url_of("postgresql")) if origin == "new" else request.getfixturevalue("first_release_url")
    async with opened(url) as db:
        await db.insert([row(1)])
        before = indexes(url)
        with pytest.raises(DBAPIError, match=GUARD):
            migrate(url)
        assert await db.fetch([row(1).id]) == [row(1)]
    assert indexes(url) == before


async def test_no_table_can_be_dropped_on_its_own(url_of):
    url = new_database(url_of("postgresql"))
    async with opened(url):
        tables = execute(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    assert tables
    for (table,) in tables:
        with pytest.raises(DBAPIError, match=GUARD):
            execute(url, f"DROP TABLE {table}")


def test_the_printed_schema_guards_a_store_of_the_first_release(first_release_url):
    execute(first_release_url, SQLStore(first_release_url).schema_sql())
    with pytest.raises(DBAPIError, match=GUARD):
        execute(first_release_url, "DROP TABLE fastapi_cron_runs")


@pytest.mark.parametrize("kind", KINDS)
async def test_the_filter_leaves_only_the_apps_tables_in_a_migration(kind, migrate, url_of):
    url = new_database(url_of(kind))
    execute(url, "CREATE TABLE obsolete (id INT)")
    async with opened(url) as db:
        await db.insert([row(1)])
        script = migrate(url, "include_name=fastapi_cron.stores.exclude_store_tables")
        assert await db.fetch([row(1).id]) == [row(1)]
    assert "fastapi_cron" not in script
    assert "create_table('orders'" in script
    assert "drop_table('obsolete')" in script


def test_the_filter_needs_no_optional_package():
    absent = "sqlalchemy", "alembic", "asyncpg", "asyncmy", "pymongo"
    code = f"import sys; sys.modules |= dict.fromkeys({absent}); from fastapi_cron.stores import exclude_store_tables"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
