"""A Redis server that loses keys, or is set up so that it could."""

from contextlib import aclosing
from random import Random

import pytest
import redis.asyncio

from fastapi_cron import ConfigurationError, RunFailedError, task
from fastapi_cron.stores import MemoryStore, Query, RedisStore
from fastapi_cron.stores.base import STATES
from fastapi_cron.stores.conformance.base import all_rows, creation, numbers, row, run_id
from fastapi_cron.stores.redis import repair
from tests.servers.redis import Cluster, Main
from tests.support import eventually, running

ROWS = [
    *(row(n, priority=n, key=f"k{n}", group="g") for n in (1, 2, 3)),
    row(4, state="running", key="k4"),
    row(5, state="succeeded", queue="mail", labels=("tag",)),
    row(6, lane="~waiting"),
]
CHANGES = [creation("a", "added", 7), creation("b")]
INDEXES = [
    *("schema", "keys", "counts", "heads", "level:1:lane", "level:2:lane", "level:3:lane", "levels:lane"),
    *("priorities:lane", "ids:queued", "ids:queued:job", "ids:succeeded", "ids:succeeded:job", "due:running"),
    *("due:succeeded", "since:succeeded:job", "oldest:succeeded", "names", "lane:added", "labels", "label:tag"),
    *("level:0:~waiting", "levels:~waiting", "priorities:~waiting"),
]
ADDED = ["queues:queued", "queues:succeeded", "times:succeeded", "hidden", "format"]
"""These are rebuilt without a report, because they also fall behind when a node of release 0.1.0 writes."""
EMPTY = {"schema": {"": "1"}, "format": {"": "2"}, "keys": {"": "whole"}, "labels": {"": "whole"}}
DATA = ["rows", "args", "bodies", "records"]


@task
async def echo(text: str) -> str:
    return text


@pytest.fixture(autouse=True)
def check_at_every_poll(monkeypatch):
    monkeypatch.setattr(repair, "CHECK_INTERVAL", 0)
    monkeypatch.setattr(repair, "REPAIR_WAIT", 60)


@pytest.fixture(scope="module")
def module_server():
    with Main("busy-reply-threshold 1000") as server:
        yield server


@pytest.fixture
def server(module_server):
    module_server.ask("CONFIG", "SET", "maxmemory", 0, "maxmemory-policy", "noeviction")
    module_server.ask("FLUSHALL")
    return module_server


@pytest.fixture
def store(server):
    return RedisStore(server.url())


@pytest.fixture
async def db(store):
    connection = await store.connect("default")
    await connection.insert(ROWS)
    await connection.swap(CHANGES)
    yield connection
    await connection.close()


def lose(server, *keys):
    assert server.ask("DEL", *(f"fastapi_cron:{{default}}:{key}" for key in keys)) == len(keys)


def contents(server):
    """Every key that does not expire, by its name after the prefix."""
    found = {}
    for key in server.ask("KEYS", "*"):
        if server.ask("TTL", key) == -1:
            kind = server.ask("TYPE", key)
            command = {"zset": ("ZRANGE", key, 0, -1, "WITHSCORES"), "hash": ("HGETALL", key)}.get(kind)
            values = server.ask(*command) if command else ["", server.ask("GET", key)]
            found[key.partition("}:")[2]] = dict(zip(values[::2], values[1::2], strict=True))
    return found


async def test_these_tests_try_every_key(db, server):
    assert sorted(contents(server)) == sorted(INDEXES + ADDED + DATA)


@pytest.mark.parametrize("key", INDEXES + ADDED)
async def test_a_lost_index_is_rebuilt_exactly(db, server, key):
    before = contents(server)
    lose(server, key)
    await db.heads()
    await eventually(lambda: contents(server) == before)


@pytest.mark.parametrize("key", INDEXES + ADDED)
async def test_a_lost_index_is_rebuilt_after_a_write_has_started_it_again(db, server, key):
    lose(server, key)
    newer = [each._replace(id=run_id(10 + n), key=f"new{n}") for n, each in enumerate(ROWS)]
    await db.insert(newer)
    await db.swap([creation("c", "added", 9)])
    await db.heads()
    await eventually(lambda: "catch_up" not in contents(server))
    repaired = contents(server)
    server.ask("FLUSHALL")
    await db.insert(ROWS + newer)
    await db.swap([*CHANGES, creation("c", "added", 9)])
    assert repaired == contents(server)


@pytest.mark.parametrize("key", INDEXES + DATA)
async def test_a_lost_key_is_named_as_a_problem(db, server, store, key):
    lose(server, key)
    for _ in range(2):
        await db.heads()
    assert len(store.problems()) == 1


@pytest.mark.parametrize("key", INDEXES + DATA)
async def test_a_claim_does_not_fail_even_before_the_next_poll(db, server, key):
    lose(server, key)
    claimed = await db.claim(["lane"], 100, 1, "first", 200)
    await db.heads()
    claimed += await db.claim(["lane"], 100, 9, "second", 200)
    assert sorted(numbers(claimed)) == ([] if key == "rows" else [1, 2, 3])


async def test_lost_rows_and_records_leave_nothing_behind(db, server):
    lose(server, "rows", "records")
    await db.heads()
    assert contents(server) == EMPTY


async def test_a_lost_row_does_not_hold_its_key(db, server):
    lose(server, "rows")
    assert await db.insert([row(9, key="k1")]) == [run_id(9)]


async def test_a_key_is_still_held_after_its_index_is_lost(db, server):
    lose(server, "keys")
    assert await db.insert([row(9, key="k1")]) == [run_id(1)]


async def test_no_key_is_given_out_while_its_index_is_being_rebuilt(db, server, monkeypatch):
    monkeypatch.setattr(repair, "REPAIR_WAIT", 0)
    lose(server, "keys")
    with pytest.raises(redis.ResponseError, match="lost the index of unique keys"):
        await db.insert([row(9, key="free")])


async def test_a_key_that_was_taken_twice_ends_with_one_holder(db, server):
    server.ask("HDEL", "fastapi_cron:{default}:keys", "k1")
    await db.insert([row(9, key="k1")])
    lose(server, "counts")
    await db.heads()
    assert numbers(each for each in await all_rows(db) if each.key == "k1") == [9]


async def test_a_full_server_can_be_repaired(db, server):
    before = contents(server)
    lose(server, "schema", "counts", "names", "ids:succeeded")
    server.ask("CONFIG", "SET", "maxmemory", 1)
    await db.heads()
    assert contents(server) == before


async def test_a_namespace_that_a_later_release_has_upgraded_is_not_repaired(db, server):
    server.ask("SET", "fastapi_cron:{default}:schema", 3)
    lose(server, "counts")
    await db.heads()
    assert "counts" not in contents(server)


async def test_a_store_of_many_pages_is_rebuilt_from_its_data_alone(db, server):
    dice = Random(3)
    rows = [
        row(n, state=dice.choice(STATES), job=f"j{n % 30}", queue=dice.choice("pq"), priority=n % 3, due=n % 50)
        for n in range(10, 2010)
    ]
    await db.insert(rows[:1000])
    await db.insert(rows[1000:])
    await db.swap([creation(f"r{n}", f"added{n % 2}", n) for n in range(700)])
    before = contents(server)
    lose(server, *(key for key in before if key not in [*DATA, "labels"]))
    await db.heads()
    assert contents(server) == before
    lose(server, "rows", "records")
    await db.heads()
    assert contents(server) == EMPTY


async def test_ordinary_work_is_never_taken_for_damage(db, server, store):
    model, dice = await MemoryStore().connect("model"), Random(5)
    await model.insert(ROWS)
    for step in range(10, 160):
        fields = {"state": dice.choice(STATES), "lane": dice.choice("ab~"), "key": dice.choice(["", "x", "y"])}
        old = dice.choice(await all_rows(model) or ROWS)
        name, *arguments = dice.choice(
            [
                ("insert", [row(step, priority=step % 3, due=step, labels=("a", "b")[: step % 3], **fields)]),
                ("update", [(old.token, old._replace(token=str(step), priority=step % 2, **fields))]),
                ("claim", ["a", "b"], 200, 1, str(step), 300),
                ("delete", [Query(["queued", "failed"], before=run_id(step - 20))]),
            ]
        )
        for each in db, model:
            await getattr(each, name)(*arguments)
        await db.heads()
        assert not server.ask("EXISTS", "fastapi_cron:{default}:catch_up")
    assert store.problems() == []


async def test_a_cluster_is_repaired_on_the_shard_that_has_the_namespace():
    with Cluster() as cluster:
        async with aclosing(cluster.client()) as client:
            for namespace in "ab":  # These names hash to different shards.
                db = await RedisStore(client).connect(namespace)
                await db.insert(ROWS)
                await client.delete(f"fastapi_cron:{{{namespace}}}:rows")
                assert await db.heads() == {}
                await db.close()


@pytest.mark.parametrize("command", ["FLUSHALL", "SCRIPT FLUSH"])
async def test_a_node_works_on_after_a_flush(server, command):
    async with running(echo, store=server.url()) as registry:
        await (await registry.enqueue(echo, "before")).result(20)
        server.ask(*command.split())
        assert await (await registry.enqueue(echo, "after")).result(20) == "after"


async def test_a_node_executes_a_run_whose_index_was_lost(server):
    async with running(echo, store=server.url(), work=False) as registry:
        run = await registry.enqueue(echo, "hello")
        server.ask("DEL", *server.ask("KEYS", "*:level:*"))
        async with running(echo, store=server.url()):
            assert await run.result(20) == "hello"


@pytest.mark.parametrize("key", ["args", "bodies"])
async def test_a_run_whose_contents_were_lost_fails_with_the_reason(server, key):
    async with running(echo, store=server.url(), work=False) as registry:
        run = await registry.enqueue(echo, "hello")
        lose(server, key)
        async with running(echo, store=server.url()):
            with pytest.raises(RunFailedError, match="cannot be read"):
                await run.result(20)


@pytest.mark.parametrize("policy", ["optimistic-volatile", "volatile-then-all", "something-new"])
@pytest.mark.parametrize("memory", [0, "1gb"])
async def test_a_policy_that_is_not_known_to_be_safe_is_refused(server, policy, memory):
    class Hosted(redis.asyncio.Redis):
        """Redis itself has no such policy, so its name is put into the real server's reply."""

        async def execute_command(self, *command, **options):
            reply = await super().execute_command(*command, **options)
            return [part.replace(b"noeviction", policy.encode()) for part in reply]

    server.ask("CONFIG", "SET", "maxmemory", memory)
    async with Hosted(host="127.0.0.1", port=server.port) as client:
        with pytest.raises(ConfigurationError, match=f"{policy}, so it may delete jobs.*noeviction"):
            await RedisStore(client).connect("default")


async def test_a_server_without_an_append_only_file_is_a_problem():
    with Main("appendonly no") as server:
        async with running(store=server.url()) as registry:
            (problem,) = (await registry.health()).problems
    assert "appendonly yes" in problem
