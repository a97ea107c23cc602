"""Nodes hear of a run that was enqueued with `session=` after the commit, and not from inside the transaction."""

import asyncio
import inspect

import pytest
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import Session

from fastapi_cron import task
from fastapi_cron.stores.conformance.base import row
from tests.stores.databases import KINDS, execute, new_database, opened
from tests.support import running

SHAPES = ["AsyncSession", "AsyncConnection", "Session", "Connection"]


@task
async def receipt() -> None:
    pass


async def call(method):
    """Call a method of an async session, or of a sync session in a thread as a `def` route does."""
    result = await asyncio.to_thread(method)
    return await result if inspect.isawaitable(result) else result


async def open_session(shape, url, engines):
    engine = engines(url, sync=not shape.startswith("Async"))
    if shape.endswith("Connection"):
        return await call(engine.connect)
    return {"AsyncSession": AsyncSession, "Session": Session}[shape](engine)


async def wakeups(db):
    """A queue of the wake-ups that a store connection receives."""
    queue = asyncio.Queue()
    await db.listen(queue.put_nowait)
    return queue


async def next_of(queue):
    return await asyncio.wait_for(queue.get(), 20)


async def test_the_users_transaction_sends_no_notify(url_of, engines, namespace):
    """PostgreSQL refuses to prepare a transaction that has sent one."""
    url = url_of("postgresql")
    async with opened(url, namespace) as db, opened(url, namespace) as other:
        heard = await wakeups(other)
        with engines(url, sync=True).connect() as connection:
            transaction = connection.begin_twophase()
            await db.insert_within(connection, [row(1, key="a")])
            transaction.prepare()
            transaction.commit()
        assert await next_of(heard) == {"lane": 100}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("kind", "worker"), [("postgresql", "other"), ("postgresql", "same"), ("mysql", "same")])
async def test_a_commit_starts_the_run_without_a_poll(kind, worker, shape, url_of, engines, namespace):
    options = {"store": url_of(kind), "namespace": namespace, "poll_interval": "1h"}
    async with running(receipt, **options) as node, running(receipt, work=False, **options) as client:
        finished = asyncio.Queue()
        node.on("execution:finished", finished.put_nowait)
        session = await open_session(shape, url_of(kind), engines)
        for _ in "first transaction", "second transaction":
            run = await (node if worker == "same" else client).using(session=session).enqueue(receipt)
            await call(session.commit)
            assert (await next_of(finished)).run_id == run.id
        await call(session.close)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", KINDS)
async def test_only_the_outermost_commit_wakes_a_node(kind, shape, url_of, engines, namespace):
    async with opened(url_of(kind), namespace) as db:
        heard = await wakeups(db)
        session = await open_session(shape, url_of(kind), engines)
        await db.insert_within(session, [row(1, lane="rolled back")])
        await call(session.rollback)
        for number, ending in (2, "commit"), (3, "rollback"):
            savepoint = await call(session.begin_nested)
            await db.insert_within(session, [row(number)])
            await call(getattr(savepoint, ending))
        assert heard.empty()
        await call(session.commit)
        assert await next_of(heard) == {"lane": 100}
        assert await db.fetch([row(number).id for number in (1, 2, 3)]) == [row(2)]
        await call(session.close)


async def test_a_wakeup_waits_for_a_slow_commit(url_of, engines):
    url = new_database(url_of("postgresql"))
    execute(
        url,
        "CREATE TABLE orders (id int)",
        "CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(0.2); RETURN NULL; END'",
        "CREATE CONSTRAINT TRIGGER t AFTER INSERT ON orders INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION delay()",
    )
    async with opened(url) as db, engines(url).connect() as connection:
        heard = await wakeups(db)
        await connection.execute(text("INSERT INTO orders VALUES (1)"))
        await db.insert_within(connection, [row(1)])
        commit = asyncio.create_task(connection.commit())
        await next_of(heard)
        assert await db.fetch([row(1).id]) == [row(1)]
        await commit


async def test_a_script_that_disconnects_right_after_its_commit_wakes_the_workers(url_of, engines, namespace):
    url = url_of("postgresql")
    async with opened(url, namespace) as worker:
        heard = await wakeups(worker)
        with engines(url, sync=True).connect() as connection:
            async with opened(url, namespace) as script:
                await script.insert_within(connection, [row(1)])
                connection.commit()
        assert await next_of(heard) == {"lane": 100}


@pytest.mark.parametrize("kind", KINDS)
async def test_a_transaction_commits_after_the_stores_loop_has_closed(kind, url_of, engines, namespace):
    async def enqueue(connection):
        async with opened(url_of(kind), namespace) as script:
            await script.insert_within(connection, [row(1)])

    with engines(url_of(kind), sync=True).begin() as connection:
        await asyncio.to_thread(asyncio.run, enqueue(connection))
    async with opened(url_of(kind), namespace) as db:
        assert await db.fetch([row(1).id]) == [row(1)]


async def test_a_long_lived_connection_does_not_gather_listeners(url_of, engines, namespace):
    url = url_of("postgresql")
    async with opened(url, namespace) as db:
        with engines(url, sync=True).connect() as connection:
            for number in range(3):
                await db.insert_within(connection, [row(number)])
                connection.commit()
            assert len(connection.dispatch.commit) == 1
