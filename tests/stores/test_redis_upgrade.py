"""Upgrading a namespace from format 1, and working beside nodes of release 0.1.0."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

import pytest

from fastapi_cron.stores import Query, RedisStore
from fastapi_cron.stores.base import journal_prefix
from fastapi_cron.stores.conformance.base import creation, numbers, row, run_id
from fastapi_cron.stores.redis import repair
from tests.support import eventually

ROWS = [row(n, state=("queued", "failed")[n % 2], queue=f"q{n % 3}", since=n) for n in range(900)]
ADDED = "queues:*", "times:*", "hidden", "label*"


class Keys:
    """The keys of one namespace."""

    def __init__(self, server, namespace):
        self._server = server
        self._prefix = f"fastapi_cron:{{{namespace}}}:"

    def ask(self, command, key, *arguments):
        return self._server.ask(command, self._prefix + key, *arguments)

    def names(self, *patterns):
        return [key.removeprefix(self._prefix) for pattern in patterns for key in self.ask("KEYS", pattern)]

    def members(self, key):
        return self.ask("ZRANGE", key, 0, -1)

    @contextmanager
    def unchanged(self, *patterns):
        """Undo the block's writes to these keys. The scripts of 0.1.0 write the other keys just as ours do."""
        saved = self.names(*patterns)
        for key in saved:
            self.ask("COPY", key, f"saved:{self._prefix}{key}")
        yield
        for key in self.names(*patterns):
            self.ask("DEL", key)
        for key in saved:
            self._server.ask("RENAME", f"saved:{self._prefix}{key}", self._prefix + key)


@pytest.fixture(autouse=True)
def check_at_every_poll(monkeypatch):
    monkeypatch.setattr(repair, "CHECK_INTERVAL", 0)


@pytest.fixture
def keys(servers, namespace):
    return Keys(servers("redis"), namespace)


@pytest.fixture
def connect(servers, namespace):
    store = RedisStore(servers("redis").url())

    @asynccontextmanager
    async def connect():
        db = await store.connect(namespace)
        try:
            yield db
        finally:
            await db.close()

    yield connect
    assert store.problems() == []


@pytest.fixture
async def db(connect):
    async with connect() as db:
        yield db


@pytest.fixture
async def format_1(connect, keys):
    async with connect() as db:
        await db.insert(ROWS)
    for key in keys.names("keys", *ADDED):
        keys.ask("DEL", key)
    keys.ask("DEL", "format")


async def catch_up(db, keys):
    await db.heads()
    await eventually(lambda: not keys.names("catch_up"))


def sizes(keys):
    return [keys.ask("ZCARD", key) for key in ("queues:queued", "queues:failed", "times:failed")]


async def test_queries_are_right_before_the_new_indexes_are_filled(format_1, db):
    await db.insert([row(1000, state="failed", queue="q0", since=3)])
    assert numbers(await db.find(Query(["failed"], queue="q0", limit=3))) == [1000, 897, 891]
    assert numbers(await db.find(Query(["failed"], since_by=4))) == [1000, 3, 1]


async def test_several_nodes_upgrade_at_once(format_1, connect, keys):
    async def upgrade():
        async with connect() as db:
            await catch_up(db, keys)

    await asyncio.gather(*(upgrade() for _ in range(3)))
    assert keys.ask("GET", "format") == "2"
    assert sizes(keys) == [450] * 3


async def test_another_node_finishes_an_interrupted_upgrade(format_1, connect, keys, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(repair, "CATCH_UP_PAUSE", 600)
        async with connect() as db:
            await db.heads()
    assert keys.names("catch_up")
    async with connect() as db:
        await catch_up(db, keys)
    assert sizes(keys) == [450] * 3


async def test_a_format_1_snapshot_that_is_restored_under_a_node_is_upgraded(db, format_1, keys):
    await catch_up(db, keys)
    assert sizes(keys) == [450] * 3


async def test_old_writes_that_keep_every_size_are_found_and_indexed(db, keys):
    await db.insert([row(1), row(2)])
    with keys.unchanged(*ADDED):
        await db.claim(["lane"], 100, 1, "old", 200)
        await db.insert([row(3)])
    assert numbers(await db.find(Query(["queued"], queue="queue"))) == [3, 2]
    await catch_up(db, keys)
    assert keys.members("queues:queued") == [f"queue\0{run_id(n)}" for n in (2, 3)]


async def test_a_run_that_an_old_node_ends_again_is_found_by_its_new_time(db, keys):
    await db.insert([row(1, state="failed", since=1), row(2, state="failed", since=2)])
    with keys.unchanged(*ADDED):
        await db.update([("new", row(1, state="failed", since=9, token="old"))])
    await catch_up(db, keys)
    assert numbers(await db.find(Query(["failed"], since_from=5))) == [1]


async def test_a_row_that_an_old_node_deletes_loses_its_labels_and_its_journal(db, keys):
    await db.insert([row(1, state="failed", labels=("a",)), row(2), row(3)])
    await db.swap([creation(journal_prefix(run_id(n)) + "step") for n in (1, 2)])
    with keys.unchanged(*ADDED, "records", "names"):
        await db.delete([Query(["failed"])])
    assert await db.find(Query(["queued", "failed"], labels=["a"])) == []
    await catch_up(db, keys)
    assert keys.names("label:*") == []
    assert [record.name for record in await db.scan("", "", 9)] == [journal_prefix(run_id(2)) + "step"]


async def test_a_hidden_lane_stays_hidden_when_an_old_node_changes_it(db, keys):
    await db.insert([row(1, lane="~a"), row(2, lane="~a")])
    with keys.unchanged(*ADDED):
        await db.update([("new", row(1, token="old"))])
    keys.ask("HSET", "heads", "~a", 100)
    assert await db.heads() == {"lane": 100}
    await catch_up(db, keys)
    assert keys.members("hidden") == [run_id(2)]
