"""PostgreSQL behind PgBouncer, in each of its modes."""

import itertools
from contextlib import ExitStack

import pytest
from sqlalchemy import text

from fastapi_cron import ConfigurationError
from fastapi_cron.stores.conformance.base import row
from fastapi_cron.stores.sql.postgresql import poolers
from tests.fleet.proxy import Proxy
from tests.servers.postgresql import PgBouncer
from tests.stores.databases import connects, execute, new_database, opened
from tests.support import eventually, running

WARNING = "pooler in transaction mode"
LEFTOVERS = """SELECT statement FROM pg_prepared_statements UNION ALL SELECT pg_listening_channels()
    UNION ALL SELECT name FROM pg_settings WHERE source = 'session' AND name LIKE 'enable_%'"""
SCHEMAS = "SELECT schemaname FROM pg_tables WHERE tablename = 'fastapi_cron_runs'"
SEARCH_PATHS = ["options=-csearch_path%3Djobs", "options=-c%20search_path%3Djobs,public", "schema=jobs"]


class Balancer(Proxy):
    """Sends each connection to the next of several ports."""

    def __init__(self, *ports):
        super().__init__(itertools.cycle(ports))

    @property
    def _target(self):
        return next(self._ports)

    @_target.setter
    def _target(self, ports):
        self._ports = ports


@pytest.fixture(scope="module")
def session_pooler(servers):
    with PgBouncer(servers("postgresql"), pool_mode="session") as pooler:
        yield pooler


@pytest.fixture(scope="module")
def transaction_pooler(servers):
    """As by default, a quiet client gets the same backend for every transaction."""
    with PgBouncer(servers("postgresql"), server_round_robin=0) as pooler:
        yield pooler


@pytest.fixture
def database(url_of):
    """The direct URL of a database that has the schema `jobs`."""
    url = new_database(url_of("postgresql"))
    execute(url, "CREATE SCHEMA jobs")
    return url


@pytest.mark.parametrize("driver", [None, "asyncpg", "psycopg"])
async def test_wake_ups_arrive_through_a_pooler_in_session_mode(session_pooler, driver, engines, namespace):
    source = engines(session_pooler.url(), driver=driver) if driver else session_pooler.url()
    async with opened(source, namespace) as db, opened(session_pooler.server.url(), namespace) as other:
        await db.listen((woken := []).append)
        await other.insert([row(1)])
        await eventually(lambda: woken)


async def test_startup_says_once_that_it_found_a_transaction_pooler(transaction_pooler, namespace, caplog):
    async with running(store=transaction_pooler.url().replace("@", ":hunter2@"), namespace=namespace):
        (warning,) = (message for message in caplog.messages if WARNING in message)
    assert "pool_mode=session" in warning
    assert "hunter2" not in warning


async def test_a_url_that_confirms_the_mode_gets_no_warning(transaction_pooler, caplog):
    await connects(f"{transaction_pooler.url()}?pool_mode=transaction")
    assert WARNING not in caplog.text


async def test_a_url_can_insist_on_session_mode(session_pooler, namespace, monkeypatch):
    monkeypatch.setattr(poolers, "WAITS", 0)  # The probe now takes any proxy for a transaction pooler.
    async with opened(f"{session_pooler.url()}?pool_mode=session", namespace) as db:
        await db.listen((woken := []).append)
        async with opened(session_pooler.server.url(), namespace) as other:
            await other.notify()
        await eventually(lambda: woken)


async def test_a_url_can_insist_on_transaction_mode(database):
    async with opened(f"{database}?pool_mode=transaction") as db:
        await db.listen(print)
        sessions = f"SELECT query FROM pg_stat_activity WHERE datname = '{database.database}' AND query LIKE 'LISTEN%'"
        assert execute(database, sessions) == []


async def test_two_transaction_poolers_behind_a_balancer_are_not_taken_for_sessions(
    transaction_pooler, database, caplog, monkeypatch
):
    monkeypatch.setattr(poolers, "WAITS", 10)
    with (
        PgBouncer(transaction_pooler.server, server_round_robin=0) as second,
        Balancer(transaction_pooler.port, second.port) as balancer,
    ):
        await connects(database.set(port=balancer.port))
        assert WARNING in caplog.text
        for pooler in transaction_pooler, second:
            assert execute(database.set(port=pooler.port), LEFTOVERS) == []


async def test_the_probe_leaves_nothing_in_any_shared_session(servers, database, engines, monkeypatch):
    async def by_chance(*_):
        return True

    monkeypatch.setattr(poolers, "_have_own_backends", by_chance)
    monkeypatch.setattr(poolers, "WAITS", 1)
    with PgBouncer(servers("postgresql")) as pooler, ExitStack() as stack:
        url = database.set(port=pooler.port)
        sessions = [stack.enter_context(engines(url, sync=True).connect()) for _ in range(3)]
        for session in sessions:  # Each open transaction makes the pooler add a backend.
            session.execute(text("SELECT 1"))
        for session in sessions:
            session.commit()
        await connects(url)
        assert [session.execute(text(LEFTOVERS)).all() for session in sessions] == [[], [], []]


@pytest.mark.parametrize("query", SEARCH_PATHS)
async def test_a_search_path_is_applied_through_a_pooler_in_session_mode(query, session_pooler, database):
    await connects(f"{database.set(port=session_pooler.port)}?{query}")
    assert execute(database, SCHEMAS) == [("jobs",)]


@pytest.mark.parametrize("query", SEARCH_PATHS)
async def test_a_search_path_that_a_transaction_pooler_cannot_apply_is_refused(query, transaction_pooler, database):
    with pytest.raises(ConfigurationError, match=r"ALTER ROLE that_user SET search_path = .?jobs"):
        await connects(f"{database.set(port=transaction_pooler.port)}?{query}")


@pytest.mark.parametrize("query", SEARCH_PATHS)
async def test_a_search_path_that_the_role_has_passes_a_transaction_pooler(query, transaction_pooler, database):
    execute(database, f"ALTER ROLE postgres IN DATABASE {database.database} SET search_path = jobs")
    await connects(f"{database.set(port=transaction_pooler.port)}?{query}")
    assert execute(database, SCHEMAS) == [("jobs",)]


async def test_a_search_path_that_a_pooler_silently_drops_is_refused(servers, database):
    with (
        PgBouncer(servers("postgresql"), ignore_startup_parameters="options") as pooler,
        pytest.raises(ConfigurationError, match="would be in the schema 'public'"),
    ):
        await connects(f"{database.set(port=pooler.port)}?{SEARCH_PATHS[0]}")


async def test_the_url_of_supabases_pooler_connects(transaction_pooler):
    assert await connects(f"{transaction_pooler.url()}?supa=base-pooler.x&pgbouncer=true&schema=public")


async def test_a_setting_that_the_pooler_refuses_is_named(transaction_pooler):
    with pytest.raises(ConfigurationError, match=r"the option 'statement_timeout'.*ALTER ROLE"):
        await connects(f"{transaction_pooler.url()}?schema=public&statement_timeout=5s")
