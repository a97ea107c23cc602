import asyncio
import gc
import random
import select
import socket
import subprocess
import sys
import time
import traceback
from functools import cache

import asyncmy
import psycopg
import pytest
from sqlalchemy import NullPool, create_engine, event, make_url, text
from sqlalchemy.exc import OperationalError
from sqlalchemy.ext.asyncio import create_async_engine

from fastapi_cron import ConfigurationError, task
from fastapi_cron.stores import Change, Query, Record, SQLStore, store_from_url
from fastapi_cron.stores.base import in_brief
from fastapi_cron.stores.conformance import StoreConformance
from fastapi_cron.stores.conformance.base import row
from fastapi_cron.stores.sql.postgresql.drivers import PsycopgConnection
from tests.fleet.proxy import Proxy
from tests.servers import new_server
from tests.servers.postgresql import PgBouncer
from tests.stores.databases import KINDS, SYNC_DRIVERS, account, execute, new_database, opened, with_driver
from tests.support import eventually, running, wait_until

ENGINES = [("postgresql", "asyncpg"), ("postgresql", "psycopg"), ("mysql", "asyncmy")]
WAYS = [("postgresql", None), ("postgresql", "psycopg"), ("mysql", None)]
SECRET = "hunter2"


@task
async def double(number: int) -> int:
    return 2 * number


@pytest.fixture(params=KINDS)
def url(request, url_of):
    return url_of(request.param)


@pytest.fixture(scope="module")
def pgbouncer(servers):
    with PgBouncer(servers("postgresql")) as pgbouncer:
        yield pgbouncer


@pytest.fixture(scope="module")
def quiet_database(servers):
    """`quiet_database(kind)` is the URL of a database that the conformance suite does not fill."""
    return cache(lambda kind: new_database(servers(kind).url()))


def source(url, driver):
    """An engine with this driver; or with none, the URL."""
    return create_async_engine(with_driver(url, driver)) if driver else url


class TestThroughPgBouncer(StoreConformance):
    test_a_listener_is_woken_by_another_connection = None
    test_hints_reach_other_listeners_or_ask_them_to_poll = None

    @pytest.fixture
    def store(self, pgbouncer):
        return SQLStore(pgbouncer.url())


class TestOnAPsycopgEngine(StoreConformance):
    @pytest.fixture
    def store(self, url_of):
        return SQLStore(source(url_of("postgresql"), "psycopg"))


async def test_behind_pgbouncer_runs_are_found_by_polling_and_sessions_are_left_clean(pgbouncer, namespace):
    options = {"store": pgbouncer.url(), "namespace": namespace, "poll_interval": 0.05}
    async with running(double, **options), running(double, work=False, **options) as client:
        assert await (await client.enqueue(double, 2)).result(20) == 4
        leftovers = """SELECT count(*) FROM pg_prepared_statements
            UNION ALL SELECT count(*) FROM pg_listening_channels()
            UNION ALL SELECT count(*) FROM pg_settings WHERE source = 'session' AND name LIKE 'enable_%'"""
        for _ in range(3):
            assert execute(pgbouncer.url(), leftovers) == [(0,), (0,), (0,)]


@pytest.mark.parametrize(("kind", "driver"), ENGINES)
async def test_an_engine_lends_its_settings_but_none_of_its_connections(kind, driver, url_of, namespace):
    engine = create_async_engine(with_driver(url_of(kind), driver), pool_size=1, max_overflow=0)
    hooked = []

    @event.listens_for(engine.sync_engine, "connect")
    def leave_a_transaction_open(connection, _):
        connection.cursor().execute("SELECT 1")
        hooked.append(connection)

    store, pool = SQLStore(engine), engine.pool
    assert not store.thread_safe
    async with engine.connect() as only_one:
        async with running(double, store=store, namespace=namespace) as registry:
            run = await registry.enqueue(double, 21)
            assert await run.result(20) == 42
        assert await only_one.scalar(text("SELECT 1")) == 1
    async with opened(url_of(kind), namespace) as db:
        assert [each.state for each in await db.fetch([run.id])] == ["succeeded"]
    assert len(hooked) > 1
    assert engine.pool is pool
    await engine.dispose()


@pytest.mark.parametrize(("kind", "driver"), ENGINES)
async def test_a_cancel_while_connecting_leaves_sqlalchemy_nothing_to_report(kind, driver, url_of, namespace, caplog):
    engine = source(url_of(kind), driver)

    @event.listens_for(engine.sync_engine, "connect")
    def cancel_at_the_commit(connection, _):
        connection.cursor().execute("SELECT 1")
        asyncio.current_task().cancel()

    call = asyncio.create_task(SQLStore(engine).connect(namespace))
    await asyncio.wait([call])
    assert call.cancelled()
    del call
    await asyncio.sleep(0)
    gc.collect()
    assert [each.message for each in caplog.records if each.name.startswith("sqlalchemy")] == []


async def test_psycopg_does_not_warn_of_a_connection_that_was_aborted_with_its_reply_unread(url_of, recwarn):
    driver = await psycopg.AsyncConnection.connect(url_of("postgresql"), autocommit=True)
    server = driver.pgconn
    connection = PsycopgConnection(driver)
    call = asyncio.create_task(connection.run("SELECT 1 FROM pg_sleep(0.02)", {}))
    await asyncio.sleep(0.005)
    select.select([server.socket], [], [], 1)  # The reply arrives while the loop is blocked.
    call.cancel()
    connection.abort()
    del driver, connection, call
    await eventually(lambda: server.status == psycopg.pq.ConnStatus.BAD)
    assert [str(each.message) for each in recwarn if "psycopg" in str(each.message)] == []


@pytest.mark.parametrize(
    ("kind", "scheme", "query"),
    [
        ("postgresql", "postgres", ""),
        ("postgresql", " POSTGRESQL", "?sslmode=prefer&connect_timeout=5&application_name=shop"),
        ("postgresql", "postgresql+asyncpg", "?ssl=false&prepared_statement_cache_size=0"),
        ("postgresql", "postgresql+psycopg2", "?options=-c%20search_path%3Dpublic"),
        ("mysql", "MariaDB", "?ssl-mode=DISABLED"),
        ("mysql", "mysql+pymysql", "?charset=latin1\n"),
    ],
)
async def test_a_url_is_taken_as_people_write_it(kind, scheme, query, url_of, namespace):
    db = await store_from_url(f"{scheme}:{url_of(kind).partition(':')[2]}{query}").connect(namespace)
    await db.insert([row(1, args="\U0001f600")])
    assert await db.fetch([row(1).id]) == [row(1, args="\U0001f600")]
    await db.close()


async def test_required_tls_never_falls_back_on_plain_text(url):
    with pytest.raises(Exception, match=r"SSL|TLS"):
        await SQLStore(f"{url}?sslmode=require").connect("default")


@pytest.mark.parametrize(("password", "written"), [("p@/ö:%?", "p%40%2F%C3%B6%3A%25%3F"), ("p@ss", "p@ss")])
async def test_a_password_may_hold_any_character(password, written, url_of, namespace):
    url = account(make_url(url_of("mysql")), f"u{namespace[:20]}", password, "ALL")
    async with opened(f"mysql://{url.username}:{written}@{url.host}:{url.port}/{url.database}", namespace) as db:
        assert await db.heads() == {}


@pytest.mark.parametrize(
    "written",
    [
        "postgresql://app:{0}@127.0.0.1:1/shop",
        "postgresql://app:x@{0}@127.0.0.1:1/shop",
        "postgresql://app:x@{0}/{0}@127.0.0.1:1/shop",
        "postgresql://app:{0}/{0}#{0}@127.0.0.1:1/shop",
        "postgresql://app:{0}",
        "postgresql://app:{0}@127.0.0.1:port/shop",
        "postgresql://127.0.0.1:1/shop?password={0}",
        "postgresql://127.0.0.1:1/shop?password=x@{0}",
        "mysql://app:{0}@127.0.0.1:1/shop",
        "mysql://app:{0}@127.0.0.1:99999/shop",
        "mysql://app:{0}@127.0.0.1:1",
        "mysql://app@127.0.0.1:1/shop?password={0}",
        "mysql://app:{0}@127.0.0.1:1/shop?ssl-mode=always",
        "oracle://app:{0}@127.0.0.1:1/shop",
        "app:{0}@127.0.0.1:1/shop",
    ],
)
async def test_no_password_is_repeated(written):
    said = []
    try:
        store = SQLStore(written.format(SECRET))
        said += str(store), repr(store)
        await store.connect("default")
    except Exception as error:
        said += traceback.format_exception(error)
    assert "Traceback" in "".join(said)
    assert SECRET not in "".join(said)


def test_a_sync_engine_is_refused_with_the_remedy():
    engine = create_engine("postgresql+psycopg://app:secret@127.0.0.1:1/shop")
    with pytest.raises(ConfigurationError, match=r"pass engine\.url"):
        SQLStore(engine)
    assert str(SQLStore(engine.url)) == "postgresql://app@127.0.0.1:1/shop"


@pytest.mark.parametrize(
    ("module", "scheme"), [("asyncpg", "postgresql"), ("asyncmy", "mysql"), ("sqlalchemy", "mysql")]
)
def test_a_missing_package_names_its_extra(module, scheme):
    code = (
        f"import sys; sys.modules[{module!r}] = None; from fastapi_cron.stores import store_from_url; "
        f"store_from_url('{scheme}://127.0.0.1:1/shop')"
    )
    answer = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert f'{scheme}]"' in answer.stderr.splitlines()[-1]


async def test_many_nodes_create_the_schema_at_once_and_only_their_own_tables(url):
    url = new_database(url)
    for connection in await asyncio.gather(*(SQLStore(url).connect(str(n)) for n in range(12))):
        assert await connection.insert([row(1)]) == [row(1).id]
        await connection.close()
    tables = f"SELECT table_name FROM information_schema.tables WHERE table_schema IN ('public', '{url.database}')"
    assert {name[:13] for (name,) in execute(url, tables)} == {"fastapi_cron_"}

    execute(url, "INSERT INTO fastapi_cron_schema VALUES (99)")
    with pytest.raises(ConfigurationError, match=r"version 99.*Upgrade"):
        await SQLStore(url).connect("default")


async def test_a_user_who_may_not_create_tables_works_once_the_schema_is_applied_by_hand(url, namespace):
    url, rights = new_database(url), "SELECT, INSERT, UPDATE, DELETE"
    with pytest.raises(ConfigurationError, match="migrate --sql"):
        await SQLStore(account(url, f"a{namespace[:20]}", "pw", rights)).connect("default")
    await asyncio.sleep(0)  # Lets the refused connection close.
    script = SQLStore(url).schema_sql()
    statements = [script] if url.get_backend_name() == "postgresql" else script.split(";")[:-1]
    execute(url, *statements, *statements)
    async with running(double, store=SQLStore(account(url, f"b{namespace[:20]}", "pw", rights))) as registry:
        assert await (await registry.using(unique="one").enqueue(double, 4)).result(20) == 8


async def test_a_database_that_cannot_hold_all_text_is_refused(url_of, namespace):
    url = make_url(url_of("postgresql"))
    execute(url, f"CREATE DATABASE db_{namespace} ENCODING LATIN1 TEMPLATE template0")
    with pytest.raises(ConfigurationError, match="LATIN1"):
        await SQLStore(url.set(database=f"db_{namespace}")).connect("default")


async def test_a_brief_read_of_a_sql_ascii_database_cuts_no_character_in_two(url_of, namespace):
    url = make_url(url_of("postgresql"))
    execute(url, f"CREATE DATABASE db_{namespace} ENCODING SQL_ASCII TEMPLATE template0")
    async with opened(url.set(database=f"db_{namespace}")) as db:
        await db.insert([large := row(1, body="{" + "\xe9" * 5000)])
        assert await db.fetch([large.id], True) == [in_brief(large)]


@pytest.mark.parametrize(("kind", "driver"), [*ENGINES, ("postgresql", None), ("mysql", None)])
async def test_calls_into_a_black_hole_give_up_when_cancelled_and_later_ones_work(kind, driver, servers, namespace):
    with Proxy(servers(kind).port) as proxy:
        async with opened(source(servers(kind).url(proxy.port), driver), namespace) as db:
            await db.listen(lambda hints: None)
            await asyncio.gather(db.now(), db.now())
            proxy.drop()
            for _ in ("on an open connection", "while connecting"):
                call = asyncio.create_task(db.insert([row(1)]))
                await asyncio.wait([call], timeout=0.1)
                call.cancel()
                await asyncio.wait([call], timeout=1.5)
                assert call.cancelled()
            proxy.restore(forget=True)
            assert await asyncio.wait_for(db.insert([row(2)]), 20) == [row(2).id]
            proxy.drop()


@pytest.mark.parametrize("kind", KINDS)
async def test_a_killed_server_loses_nothing_and_is_used_again_at_once(kind):
    with new_server(kind) as server:
        async with opened(server.url()) as db, opened(server.url()) as listener:
            heard = []
            await listener.listen(heard.append)
            await asyncio.gather(*(db.insert([row(n)]) for n in range(4)))
            server.kill()
            server.start()
            assert len(await db.find(Query(["queued"]))) == 4
            if kind == "postgresql":
                await eventually(lambda: None in heard)
                await db.insert([row(5, lane="after", due=7)])
                await eventually(lambda: {"after": 7} in heard)


@pytest.mark.parametrize("operation", ["claim", "update", "swap"])
@pytest.mark.parametrize(("kind", "driver"), WAYS)
async def test_a_node_frozen_at_any_point_of_a_write_holds_no_lock(kind, driver, operation, quiet_database, namespace):
    url = quiet_database(kind)
    big = [row(n, args="x" * 1_000_000, key=f"key{n}") for n in range(8 if operation == "claim" else 1)]
    async with opened(source(url, driver), namespace) as db:
        await db.insert(big)
        await db.swap([Change("", Record(namespace, "1"))])
        calls = {
            "claim": lambda: db.claim([big[0].lane], big[0].due, 10, "mine", 10**6),
            "update": lambda: db.update([(big[0].token, big[0]._replace(key="other", token="new"))]),
            "swap": lambda: db.swap([Change("1", Record(namespace, "2"), row(99, key="third"))]),
        }
        call = asyncio.create_task(calls[operation]())
        with create_engine(with_driver(url, SYNC_DRIVERS), poolclass=NullPool).connect() as other:
            while not call.done():
                await asyncio.sleep(0)
                wait_until(lambda: nothing_is_locked(other))  # The loop stands still meanwhile.
        assert all(call.result())


def nothing_is_locked(connection):
    time.sleep(0.005)  # The server gets a head start.
    try:
        for table in "runs", "records":
            connection.execute(text(f"SELECT 1 FROM fastapi_cron_{table} FOR UPDATE NOWAIT"))
    except OperationalError:
        return False
    finally:
        connection.rollback()
    return True


async def test_a_silent_first_host_does_not_hide_the_second(servers):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        hosts = f"127.0.0.1:{silent.getsockname()[1]},127.0.0.1:{servers('postgresql').port}"
        async with asyncio.timeout(30), opened(f"postgresql://postgres@/postgres?host={hosts}") as db:
            assert await db.now()


async def test_counts_follow_rows_that_are_deleted_by_hand(url):
    url = new_database(url)
    async with opened(url) as db, opened(url, "other") as other:
        await db.insert([row(1), row(2), row(3, state="failed")])
        await other.insert([row(4)])
        execute(url, f"DELETE FROM fastapi_cron_runs WHERE id = '{row(1).id}'")
        assert await db.count() == {("queue", "queued"): 1, ("queue", "failed"): 1}
        assert await other.count() == {("queue", "queued"): 1}
        guard_off = ["SET foreign_key_checks = 0"] if url.get_backend_name() == "mysql" else []
        execute(url, *guard_off, "TRUNCATE fastapi_cron_runs")
        assert await db.count() == await other.count() == {}


async def test_postgresql_adds_up_its_changes_of_count_even_where_every_table_is_published(url_of):
    url = new_database(url_of("postgresql"))
    execute(url, "CREATE PUBLICATION everything FOR ALL TABLES")
    async with opened(url) as db, opened(url) as rival:

        async def work(connection, numbers):
            for n in numbers:
                await connection.insert([row(n, state="failed" if n % 4 else "queued")])
                await connection.delete([Query(["succeeded"])])

        await asyncio.gather(work(db, range(20)), work(rival, range(20, 40)))
    async with opened(url) as db:
        await db.delete([Query(["succeeded"])])
        assert await db.count() == {("queue", "queued"): 10, ("queue", "failed"): 30}
    assert execute(url, "SELECT count(*) FROM fastapi_cron_counts") == [(2,)]


def statistic(url, sql, *, inserted):
    """A figure that sessions report as they end, once they have reported so many inserted runs."""
    runs = "FROM pg_stat_user_tables AS tables WHERE relname = 'fastapi_cron_runs'"
    wait_until(lambda: execute(url, f"SELECT n_tup_ins {runs}") == [(inserted,)])
    return execute(url, f"SELECT {sql} {runs}")[0][0]


ROWS_READ = "seq_tup_read + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes WHERE relid = tables.relid)"


async def test_plans_that_postgresql_made_for_an_empty_table_do_not_scan_a_full_one(url_of):
    url = new_database(url_of("postgresql"))

    async def work_once(db):
        await db.claim(["lane"], 100, 5, "mine", 200)
        await db.renew([(row(1).id, "mine")], 300)
        assert await db.update([("mine", row(1, state="succeeded", token="done"))]) == [True]

    async with opened(url) as db:
        await db.insert([row(1)])
        execute(url, "VACUUM ANALYZE")
        await work_once(db)
        for start in range(2, 5002, 1000):
            await db.insert([row(n) for n in range(start, start + 1000)])
        await work_once(db)
    assert statistic(url, ROWS_READ, inserted=5001) < 500


async def test_behind_pgbouncer_writes_do_not_scan_a_table_that_has_no_statistics(servers):
    direct = new_database(servers("postgresql").url())
    with PgBouncer(servers("postgresql")) as pooler:
        async with opened(direct.set(port=pooler.port)) as db:
            execute(direct, "ALTER TABLE fastapi_cron_runs SET (autovacuum_enabled = off)")
            for start in range(0, 8000, 1000):
                await db.insert([row(n) for n in range(start, start + 1000)])
            rows = await db.claim(["lane"], 100, 20, "mine", 200)
            assert await db.renew([(each.id, "mine") for each in rows], 300) == [True] * 20
            assert await db.update([("mine", each._replace(token=each.id)) for each in rows]) == [True] * 20
    assert statistic(direct, "seq_tup_read", inserted=8000) == 0


async def test_a_renewal_and_an_update_of_the_same_runs_do_not_deadlock(url_of):
    url, chance = new_database(url_of("postgresql")), random.Random(0)
    async with opened(url) as db, opened(url) as heartbeat:
        await db.insert([row(n) for n in range(1000)])
        rows = await db.claim(["lane"], 100, 1000, "mine", 200)
        for _ in range(5):
            claims = [(each.id, "mine") for each in chance.sample(rows, 1000)]
            changes = [("mine", each._replace(body=str(chance.randrange(3)))) for each in chance.sample(rows, 1000)]
            assert await asyncio.gather(heartbeat.renew(claims, 300), db.update(changes)) == [[True] * 1000] * 2
    deadlocks = "(SELECT deadlocks FROM pg_stat_database WHERE datname = current_database())"
    assert statistic(url, deadlocks, inserted=1000) == 0


async def test_the_store_turns_off_snapshot_isolation_on_its_own_connections(url_of, namespace):
    """With it, MariaDB fails writes that race for a key, even in READ COMMITTED."""
    url = new_database(url_of("mysql"))
    if not execute(url, "SHOW VARIABLES LIKE 'innodb_snapshot_isolation'"):
        pytest.skip("this server has no snapshot isolation")
    async with opened(url, namespace) as db:
        spy = "SET NEW.priority = @@innodb_snapshot_isolation"
        execute(url, f"CREATE TRIGGER spy BEFORE INSERT ON fastapi_cron_runs FOR EACH ROW {spy}")
        await db.insert([row(1, priority=5)])
        assert await db.fetch([row(1).id]) == [row(1, priority=0)]


async def test_asyncmy_still_has_the_private_transport_that_the_store_aborts(url_of):
    url = make_url(url_of("mysql"))
    connection = await asyncmy.connect(host=url.host, port=url.port, user=url.username)
    connection._transport.abort()
    with pytest.raises(asyncmy.errors.Error):
        await connection.ping(reconnect=False)
    connection.close()
