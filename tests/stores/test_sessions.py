import asyncio
import threading
import traceback
from contextlib import nullcontext
from itertools import product

import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from sqlalchemy import NullPool, create_engine, event, make_url, text
from sqlalchemy.exc import DBAPIError
from sqlalchemy.ext.asyncio import AsyncSession, async_scoped_session, async_sessionmaker
from sqlalchemy.orm import Session, scoped_session, sessionmaker

from fastapi_cron import ConfigurationError, RunNotFoundError, ScheduleModule, SchedulerRegistry, StoreError, task
from fastapi_cron.stores import Query
from fastapi_cron.stores.conformance.base import row
from tests.stores.databases import KINDS, SYNC_DRIVERS, execute, new_database, opened, with_driver
from tests.support import running

each_isolation = pytest.mark.parametrize(
    ("url", "isolation"),
    [*product(KINDS, ["READ COMMITTED", "REPEATABLE READ", "SERIALIZABLE"]), ("mysql", "READ UNCOMMITTED")],
    indirect=["url"],
)


@task
async def receipt(order: str) -> str:
    return order


@pytest.fixture(params=KINDS)
def url(request, url_of):
    return url_of(request.param)


@pytest.fixture
async def registry(url, namespace):
    async with running(receipt, store=url, namespace=namespace) as registry:
        yield registry


@pytest.fixture
async def db(url, namespace):
    async with opened(url, namespace) as db:
        yield db


@pytest.mark.parametrize("shape", ["session", "connection", "scoped"])
async def test_an_order_and_its_receipt_roll_back_or_commit_together(shape, url, engines, registry, namespace):
    engine, orders = engines(url), f"orders_{namespace}"
    execute(url, f"CREATE TABLE {orders} (id INT)")
    session = {
        "session": lambda: AsyncSession(engine),
        "scoped": lambda: async_scoped_session(async_sessionmaker(engine), asyncio.current_task),
    }.get(shape, lambda: None)() or await engine.connect()

    async def place_order():
        await session.execute(text(f"INSERT INTO {orders} VALUES (1)"))
        return await registry.using(session=session).enqueue(receipt, "№ 1 \U0001f600 :x %s \\")

    await place_order()
    await session.rollback()
    assert await registry.runs() == []

    run = await place_order()
    with pytest.raises(RunNotFoundError):
        await registry.get_run(run.id)
    await session.commit()
    await session.close()
    assert await run.result(20) == "№ 1 \U0001f600 :x %s \\"
    assert [each.id for each in await registry.runs()] == [run.id]
    assert execute(url, f"SELECT id FROM {orders}") == [(1,)]


@each_isolation
async def test_labels_commit_or_roll_back_with_their_run(url, isolation, engines, db):
    async with engines(url, isolation_level=isolation).connect() as connection:
        await db.insert_within(connection, [row(1, labels=("a",))])
        await connection.rollback()
        await db.insert_within(connection, [row(1), row(2, key="k", labels=("a", "b"))])
        await connection.commit()
    assert await db.find(Query(["queued"], labels=["a"])) == [row(2, key="k")]


@pytest.mark.parametrize("shape", ["session", "connection", "scoped"])
def test_a_def_route_enqueues_in_its_own_transaction_off_the_loop(shape, url, namespace):
    app = FastAPI(lifespan=ScheduleModule(services=[receipt], store=url, namespace=namespace))
    engine, threads = create_engine(with_driver(url, SYNC_DRIVERS), poolclass=NullPool), set()
    event.listen(engine, "before_cursor_execute", lambda *_: threads.add(threading.current_thread()))
    begin = {"session": sessionmaker(engine), "connection": engine.connect}.get(shape)

    @app.post("/{ending}")
    def order(ending: str, registry: SchedulerRegistry = Depends()) -> list[str]:
        session = begin() if begin else scoped_session(sessionmaker(engine))
        registry.sync.using(session=session).enqueue(receipt, ending)
        getattr(session, ending)()
        session.close()
        return [run.result(20) for run in registry.sync.runs()]

    with TestClient(app) as client:
        assert client.post("/rollback").json() == []
        assert client.post("/commit").json() == ["commit"]
        assert threads
        assert client.portal.call(threading.current_thread) not in threads


async def test_a_session_may_have_another_search_path(url_of, engines, namespace):
    url = url_of("postgresql")
    async with opened(url, namespace) as db:
        async with engines(url).begin() as connection:
            await connection.execute(text("SET LOCAL search_path = nowhere"))
            await db.insert_within(connection, [row(1, key="a")])
        assert await db.fetch([row(1).id]) == [row(1, key="a")]


async def test_the_same_database_under_another_name_is_accepted(url, engines, db):
    async with engines(make_url(url).set(host="localhost")).begin() as connection:
        await db.insert_within(connection, [row(1), row(2, key="a"), row(3, key="a")])
    assert await db.find(Query(["queued"])) == [row(2, key="a"), row(1)]


async def test_a_session_elsewhere_is_refused_even_if_it_has_the_tables(url, url_of, engines, registry, namespace):
    twin = new_database(url)
    foreign = url_of("mysql" if url.startswith("postgresql") else "postgresql")
    async with opened(twin, namespace) as twin_db:
        for elsewhere in twin, foreign:
            async with engines(elsewhere).begin() as connection:
                with pytest.raises(ConfigurationError, match="not on the store's database"):
                    await registry.using(session=connection).enqueue(receipt, "1")
                assert await connection.scalar(text("SELECT 1")) == 1
        assert await twin_db.count() == {}
    assert await registry.runs() == []


async def test_a_session_that_cannot_roll_back_is_refused(url, engines, registry):
    async with AsyncSession(engines(url, isolation_level="AUTOCOMMIT")) as session:
        with pytest.raises(ConfigurationError, match="autocommit"):
            await registry.using(session=session).enqueue(receipt, "1")
    with engines(url, sync=True).connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")
        with pytest.raises(ConfigurationError, match="autocommit"):
            await registry.using(session=connection).enqueue(receipt, "1")
    for wrong, fault in (engines(url), "not AsyncEngine"), (Session(), "no default engine"):
        with pytest.raises(ConfigurationError, match=fault):
            await registry.using(session=wrong).enqueue(receipt, "1")
    assert await registry.runs() == []


@each_isolation
async def test_a_held_key_names_its_holder_and_leaves_the_transaction_usable(isolation, url, engines, db):
    async with engines(url, isolation_level=isolation).begin() as connection:
        await db.insert_within(connection, [row(1)])
        await db.insert([row(2, key="a")])
        assert await db.insert_within(connection, [row(3, key="a"), row(4, key="b")]) == [row(2).id, row(4).id]
        assert await db.insert_within(connection, [row(4, key="b"), row(5, key="b")]) == [row(4).id] * 2
        assert await db.update([(row(2).token, row(2, state="succeeded", token="done"))]) == [True]
        assert await db.insert_within(connection, [row(6, key="a")]) == [row(6).id]
    assert await db.find(Query(["queued"])) == [row(6, key="a"), row(4, key="b"), row(1)]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_an_open_transaction_keeps_no_other_write_waiting(ending, url, engines, db):
    engine = engines(url)
    await db.insert([row(1, key="m"), row(2, state="failed")])
    await db.update([(row(1).token, row(1, state="succeeded"))])
    async with engine.connect() as first, engine.connect() as second:
        await db.insert_within(first, [row(10, key="m"), row(20)])
        others = [row(11, key="m"), row(12, key="l"), row(13, key="n"), row(21)]
        assert await db.insert(others) == ["", *(each.id for each in others[1:])]
        assert await db.insert_within(second, [row(14, key="m")]) == [""]
        assert await db.update([(row(2).token, row(2, key="m", token="retried"))]) == [False]
        claimed = await db.claim([row(1).lane], row(1).due, 10, "mine", 10**6)
        assert [each.id for each in claimed] == [each.id for each in others[1:]]
        assert all(await db.renew([(each.id, "mine") for each in claimed], 10**7))
        assert all(await db.update([("mine", each._replace(state="succeeded", key="")) for each in claimed]))
        assert await db.delete([Query(["succeeded", "queued"])]) == [4]
        await second.rollback()
        await getattr(first, ending)()
    assert await db.insert([row(11, key="m")]) == [row(10 if ending == "commit" else 11).id]


@pytest.mark.parametrize("ending", ["commit", "rollback"])
async def test_an_enqueue_of_the_same_key_waits_alone_for_the_transaction(ending, url, engines, registry):
    later = registry.using(unique="one", delay="1h")
    async with engines(url).connect() as connection:
        inside = await later.using(session=connection).enqueue(receipt, "inside")
        outside = asyncio.create_task(later.enqueue(receipt, "outside"))
        assert await (await registry.enqueue(receipt, "bystander")).result(20) == "bystander"
        assert not outside.done()
        await getattr(connection, ending)()
    assert ((await outside).id == inside.id) == (ending == "commit")
    assert len(await registry.runs(state="queued")) == 1


async def test_racing_transactions_store_one_run_for_a_key(url, engines, registry):
    engine = engines(url)

    async def submit():
        async with engine.begin() as connection:
            return (await registry.using(session=connection, unique="one", delay="1h").enqueue(receipt, "1")).id

    assert set(await asyncio.gather(*(submit() for _ in range(8)))) == {run.id for run in await registry.runs()}
    assert len(await registry.runs()) == 1


async def test_a_failed_insert_does_not_quote_the_arguments(url, engines, registry):
    secret = "card 4242"
    async with engines(url).connect() as connection:
        await connection.execute(text("SET TRANSACTION READ ONLY"))
        with pytest.raises(StoreError, match=r"(?i)read.only") as caught:
            await registry.using(session=connection).enqueue(receipt, secret)
    assert secret not in "".join(traceback.format_exception(caught.value))


async def test_a_key_whose_holder_has_finished_is_not_answered_with_that_run(url_of, engines, namespace):
    url = url_of("mysql")
    engine, loop = engines(url, sync=True), asyncio.get_running_loop()
    async with opened(url, namespace) as db, AsyncSession(engines(url)) as later:

        @event.listens_for(engine, "before_cursor_execute", named=True)
        def lose_the_race(statement, **_):
            if "INSERT INTO fastapi_cron_keys" in statement:
                asyncio.run_coroutine_threadsafe(db.insert([row(1, key="k")]), loop).result()

        loser = engine.connect()
        loser.execute(text("START TRANSACTION WITH CONSISTENT SNAPSHOT"))
        assert await db.insert_within(loser, [row(2, key="k")]) == [row(1).id]
        await db.update([("new", row(1, state="succeeded", token="done"))])
        assert await db.insert_within(later, [row(3, key="k")]) == [""]
        assert await db.insert([row(4, key="k"), row(5)]) == ["", row(5).id]
        loser.close()


async def test_a_sync_session_is_not_handed_back_while_a_thread_is_using_it(url_of, engines, namespace):
    url = url_of("postgresql")
    engine = engines(url, sync=True, pool_size=1, max_overflow=0)
    async with opened(url, namespace) as db:
        busy, session = engine.connect(), Session(engine)
        asyncio.get_running_loop().call_later(0.3, busy.close)
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(db.insert_within(session, [row(1)]), 0.05)
        session.close()
        assert (busy.closed, engine.pool.checkedout()) == (True, 0)


@each_isolation
async def test_a_key_that_was_freed_after_the_transaction_began_is_taken(isolation, url, engines, db, namespace):
    orders = f"orders_{namespace}"
    execute(url, f"CREATE TABLE {orders} (id INT)")
    # The earlier holder has the higher id, as it may when the clocks of two nodes differ.
    await db.insert([row(2, key="a")])
    async with engines(url, isolation_level=isolation).begin() as connection:
        await connection.execute(text(f"INSERT INTO {orders} VALUES (1)"))
        await connection.execute(text(f"SELECT * FROM {orders}"))
        await db.update([(row(2).token, row(2, state="succeeded", token="done"))])
        assert await db.insert_within(connection, [row(1, key="a")]) == [row(1).id]
    assert await db.find(Query(["queued"])) == [row(1, key="a")]
    assert execute(url, f"SELECT id FROM {orders}") == [(1,)]


async def test_an_enqueue_leaves_snapshot_isolation_on_for_the_users_statements(url_of, engines, namespace):
    url, setting = url_of("mysql"), text("SHOW VARIABLES LIKE 'innodb_snapshot_isolation'")
    async with opened(url, namespace) as db, engines(url).begin() as connection:
        before = (await connection.execute(setting)).all()
        await db.insert_within(connection, [row(1, key="a")])
        assert (await connection.execute(setting)).all() == before


@each_isolation
async def test_transactions_that_take_different_keys_all_commit(isolation, url, engines, db):
    engine = engines(url, isolation_level=isolation)
    async with engine.begin() as first, engine.begin() as second:
        for number, connection in enumerate([first, second] * 2):
            await db.insert_within(connection, [row(number, key=f"key{number}")])
    assert await db.count() == {("queue", "queued"): 4}


@each_isolation
async def test_transactions_that_want_each_others_keys_do_not_deadlock(isolation, url, engines, db):
    engine = engines(url, isolation_level=isolation)
    async with engine.begin() as first, engine.begin() as second:
        await db.insert_within(first, [row(1, key="a")])
        await db.insert_within(second, [row(2, key="b")])
        crossed = db.insert_within(first, [row(3, key="b")]), db.insert_within(second, [row(4, key="a")])
        assert await asyncio.gather(*crossed) == [[""], [""]]
    assert await db.find(Query(["queued"])) == [row(2, key="b"), row(1, key="a")]


async def test_transactions_that_race_for_a_key_do_not_wait_in_the_server(url, engines, db):
    """If two waited there and the winner rolled back, InnoDB would end one of the two as a deadlock's victim."""
    engine = engines(url)
    async with engine.begin() as first, engine.begin() as second, engine.begin() as third:
        for key in range(5):
            racers = enumerate([first, second, third], 3 * key)
            calls = [db.insert_within(connection, [row(number, key=str(key))]) for number, connection in racers]
            answers = await asyncio.wait_for(asyncio.gather(*calls), 20)
            assert answers.count([""]) == 2


async def test_a_key_is_free_again_after_its_savepoint_rolls_back(url, engines, db):
    async with engines(url).begin() as connection:
        savepoint = await connection.begin_nested()
        await db.insert_within(connection, [row(1, key="a")])
        await savepoint.rollback()
        assert await db.insert_within(connection, [row(2, key="a")]) == [row(2).id]
        assert await db.insert_within(connection, [row(3, key="a")]) == [row(2).id]
    assert await db.find(Query(["queued"])) == [row(2, key="a")]


@pytest.mark.parametrize("case", ["free", "taken by a rival", "read-only"])
async def test_an_enqueue_leaves_no_named_lock_on_the_users_connection(case, url_of, engines, namespace):
    url = url_of("mysql")
    async with opened(url, namespace) as db, engines(url).begin() as rival, engines(url).begin() as connection:
        await db.insert_within(rival, [row(1, key="a" if case == "taken by a rival" else "b")])
        if case == "read-only":
            await connection.execute(text("SET TRANSACTION READ ONLY"))
        with pytest.raises(DBAPIError) if case == "read-only" else nullcontext():
            await db.insert_within(connection, [row(2, key="a")])
        assert await connection.scalar(text("SELECT RELEASE_ALL_LOCKS()")) == 0
