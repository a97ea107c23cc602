"""What the conformance suite cannot see: the steps inside a swap, query plans, URLs, clients and secrets."""

import asyncio
import gc
import logging
import traceback
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

import pytest
from pymongo import AsyncMongoClient, MongoClient, WriteConcern
from pymongo.errors import OperationFailure, ServerSelectionTimeoutError

from fastapi_cron._util.text import digest
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores import store_from_url
from fastapi_cron.stores.base import FINISHED, STATES, Change, Query, Record, Row
from fastapi_cron.stores.mongodb import MongoStore
from tests.servers.mongodb import Main
from tests.support import eventually, free_port

SECRET = "hunter2"
own_client = partial(AsyncMongoClient, serverMonitoringMode="poll")


def row(number, **fields):
    return Row(f"{number:032x}", "job", "queue", 0, "", "{}", "lane", "queued", 5, 1, "new", "", "")._replace(**fields)


def fire(number, expected="v0", key="overlap"):
    return Change(expected, Record("cursor", f"v{number}"), row(number, key=key))


class Gate:
    """A loopback proxy that can keep a command from the server, and all that follow it."""

    def __init__(self, port):
        self.port, self.tasks = port, []
        self.reached, self.opened = asyncio.Event(), asyncio.Event()
        self.word, self.passes = None, 0

    def shut(self, word, after=0):
        """Let so many commands with this word pass, and stop at the next."""
        self.word, self.passes = word, after

    async def serve(self, reader, writer):
        self.tasks.append(asyncio.current_task())
        with suppress(asyncio.CancelledError):
            replies, server = await asyncio.open_connection("127.0.0.1", self.port)
            await asyncio.gather(self.carry(reader, server, True), self.carry(replies, writer, False))

    async def carry(self, reader, writer, is_command):
        try:
            with suppress(OSError, asyncio.IncompleteReadError):
                while head := await reader.readexactly(4):
                    message = head + await reader.readexactly(int.from_bytes(head, "little") - 4)
                    if is_command and self.word and self.word in message:
                        self.passes -= 1
                    if self.passes < 0:
                        self.reached.set()
                        await self.opened.wait()
                    writer.write(message)
        finally:
            writer.close()


@pytest.fixture
def server(servers):
    return servers("mongodb")


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def connect(stack, namespace):
    async def connect(source):
        connection = await MongoStore(source).connect(namespace)
        stack.push_async_callback(connection.close)
        return connection

    return connect


@pytest.fixture
async def client(server, stack):
    return await stack.enter_async_context(own_client(server.url()))


@pytest.fixture
async def store(client, connect):
    return await connect(client)


@pytest.fixture
async def gated(server, namespace):
    """A gate, and a connection through it."""
    gate = Gate(server.port)
    async with await asyncio.start_server(gate.serve, "127.0.0.1", 0) as proxy:
        connection = await MongoStore(server.url(proxy.sockets[0].getsockname()[1])).connect(namespace)
        yield gate, connection
        gate.opened.set()
        await connection.close()
        for task in gate.tasks:
            task.cancel()
        await asyncio.wait(gate.tasks)


@pytest.fixture
def stalled(gated, store):
    """Begins a swap on another node, and stops it after so many trips to the server."""

    @asynccontextmanager
    async def stalled(change, trips):
        gate, node = gated
        if change.expected:
            await store.swap([Change("", Record("cursor", change.expected))])
        gate.shut(b"fastapi_cron_r", trips)
        swap = asyncio.create_task(node.swap([change]))
        await gate.reached.wait()

        async def resume():
            gate.opened.set()
            return await swap

        try:
            yield resume
        finally:
            swap.cancel()
            await asyncio.wait([swap])

    return stalled


@pytest.fixture
def leftovers(client, namespace):
    async def leftovers():
        half_done = {"space": digest(namespace), "$or": [{"hold": {"$exists": True}}, {"run": {"$exists": True}}]}
        return [
            *await client.jobs.fastapi_cron_runs.find(half_done).to_list(),
            *await client.jobs.fastapi_cron_records.find(half_done).to_list(),
        ]

    return leftovers


async def contents(store):
    return [record.version for record in await store.read(["cursor"])], await store.find(Query(STATES))


after_each_step = pytest.mark.parametrize("trips", [1, 2, 3, 4], ids=["read", "held", "moved", "released"])


@after_each_step
async def test_a_swap_whose_node_died_is_seen_wholly_or_not_at_all(store, stalled, leftovers, trips):
    before, after = (["v0"], []), (["v1"], [fire(1).row])
    async with stalled(fire(1), trips):
        pass
    assert await contents(store) == (before if trips <= 2 else after)
    assert await store.count() == ({} if trips <= 2 else {("queue", "queued"): 1})
    assert await store.heads() == ({} if trips == 1 else {"lane": 5})
    assert await contents(store) == (before if trips == 1 else after)
    assert await leftovers() == []


@after_each_step
@pytest.mark.parametrize("key", ["overlap", ""])
async def test_a_fire_makes_one_run_wherever_a_rival_stalls(store, stalled, leftovers, trips, key):
    async with stalled(fire(1, key=key), trips) as resume:
        verdicts = {2: await store.swap([fire(2, key=key)]), 1: await resume()}
    winner = 2 if trips == 1 or (trips == 2 and not key) else 1
    assert verdicts == {winner: ["applied"], 3 - winner: ["stale"]}
    assert await contents(store) == ([f"v{winner}"], [row(winner, key=key)])
    assert await leftovers() == []


async def test_a_losers_held_row_does_not_make_the_next_fire_overlap(store, stalled):
    async with stalled(fire(1), 2) as resume:
        assert await store.swap([Change("v0", Record("cursor", "v2"))]) == ["applied"]
        assert await store.swap([fire(3, "v2")]) == ["applied"]
        assert await resume() == ["stale"]
    assert await contents(store) == (["v3"], [fire(3).row])


@pytest.mark.parametrize("trips", [2, 3])
@pytest.mark.parametrize("version", ["v2", ""])
async def test_the_next_change_of_a_record_keeps_its_unreleased_row(store, stalled, leftovers, trips, version):
    async with stalled(fire(1), trips) as resume:
        if trips == 2:
            await store.heads()
        assert await store.swap([Change("v1", Record("cursor", version))]) == ["applied"]
        assert await resume() == ["applied"]
    assert await contents(store) == ([version] if version else [], [fire(1).row])
    assert await leftovers() == []


@pytest.mark.parametrize(("expected", "trips"), [("v0", 2), ("", 2), ("", 3)])
async def test_a_stalled_node_cannot_move_a_cursor_without_its_swept_row(store, stalled, leftovers, expected, trips):
    async with stalled(fire(1, expected), trips) as resume:
        # The record goes back to what the stalled node expects.
        assert await store.swap([Change(expected, Record("cursor", "other"))]) == ["applied"]
        assert await store.swap([Change("other", Record("cursor", expected))]) == ["applied"]
        assert await store.heads() == {}
        assert await leftovers() == []
        assert await resume() == ["applied"]
    assert await contents(store) == (["v1"], [fire(1).row])


@pytest.mark.parametrize("trips", [3, 4])
async def test_a_record_is_not_seen_deleted_before_the_row_that_came_with_it(store, stalled, leftovers, trips):
    await store.swap([Change("", Record("later", "v"))])
    async with stalled(Change("v0", Record("cursor", ""), row(1)), trips):
        assert await store.scan("", "", 1) == [Record("later", "v")]
        assert await contents(store) == ([], [row(1)])
        assert await leftovers() == []


@pytest.mark.parametrize("operation", ["insert", "update"])
@pytest.mark.parametrize("lost", [True, False])
async def test_a_dead_nodes_held_row_keeps_its_key_only_by_becoming_a_run(store, stalled, operation, lost):
    await store.insert([row(7)])
    async with stalled(fire(1), 2):
        if lost:
            await store.swap([Change("v0", Record("cursor", "v2"))])
        if operation == "insert":
            assert await store.insert([row(8, key="overlap")]) == [row(8 if lost else 1).id]
        else:
            assert await store.update([("new", row(7, key="overlap"))]) == [lost]
        assert await store.fetch([row(1).id]) == ([] if lost else [fire(1).row])


async def test_a_node_finds_the_run_of_its_own_broken_swap_by_token(store, stalled):
    run = row(1, state="running", token="mine")
    async with stalled(fire(1)._replace(row=run), 2):
        assert await store.find(Query(["running"], token="mine")) == [run]


async def test_a_call_and_close_give_up_on_a_black_hole_even_with_a_cursor_open(gated, store):
    gate, node = gated
    await store.insert([row(number, args="x" * 2**22) for number in range(4)])  # More than one reply holds.
    await node.listen(lambda hints: None)
    gate.shut(b"collection\0\x12\0\0\0fastapi_cron_runs")
    find = asyncio.create_task(node.find(Query(["queued"])))
    await gate.reached.wait()
    find.cancel()
    for task in (find, asyncio.create_task(node.close())):
        assert not (await asyncio.wait([task], timeout=5))[1]
    assert len(await store.find(Query(["queued"]))) == 4


async def test_listening_resumes_when_its_cursor_is_lost(client, store, server, connect, namespace):
    heard = []
    await (await connect(server.url())).listen(heard.append)
    cursors = [
        {"$currentOp": {"idleCursors": True}},
        {"$match": {"cursor.originatingCommand.filter.space": digest(namespace)}},
    ]

    async def tailing():
        return [each["cursor"]["cursorId"] async for each in await client.admin.aggregate(cursors)]

    await client.jobs.command("killCursors", "fastapi_cron_wakes", cursors=await eventually(tailing))
    await eventually(lambda: heard == [None])
    await store.insert([row(1)])
    await eventually(lambda: heard == [None, {"lane": 5}])


async def test_no_query_reads_rows_or_records_that_it_does_not_need(client, connect, namespace):
    database, some = client[namespace], range(100)
    # Many nodes at once, on a new database.
    store, *_ = await asyncio.gather(*(connect(database) for _ in range(4)))
    assert all(name.startswith("fastapi_cron_") for name in await database.list_collection_names())
    await store.insert([row(n, lane=f"lane{n % 2}", priority=n % 3, key=f"k{n}") for n in some])
    await store.insert([row(100 + n, lane="lane0", priority=9, due=1000 + n) for n in some])
    await store.insert([row(200 + n, state="succeeded", job="other", due=1000) for n in some])
    await store.swap([Change("", Record(f"r{n}", "v", f"added{n % 2}", n)) for n in some])

    await database.command("profile", 2)
    await store.heads()
    await store.peek(["lane0"], 10, 3, ["group"])
    claimed = await store.claim([f"lane{n}" for n in range(450)], 10, 3, "mine", 50)
    await store.renew([(each.id, "mine") for each in claimed], 60)
    await store.update([("mine", each._replace(key="k99")) for each in claimed])
    await store.update([("wrong", each._replace(token="next", key=each.id)) for each in claimed])
    await store.insert([row(900, key="k99")])
    for query in (Query(STATES), Query(STATES, "job", before=row(50).id), Query(["running"], token="mine")):
        await store.find(Query(query.states, query.job, query.token, query.before, limit=3))
    await store.delete([Query(FINISHED, due_by=999), Query(["succeeded"], "other", spare=5, limit=3)])
    await store.find(Query(["succeeded", "failed"], since_from=2))
    await store.find(Query(["succeeded", "failed"], queue="queue", limit=3))
    await store.scan("r5", "", 3)
    await store.scan_names("r5", "", 3)
    await store.due(["added1"], 1000, 3)
    await store.swap([Change("v", Record("r1", "w"), row(901, key="free"))])
    await database.command("profile", 0)

    costs = await database.system.profile.find({"keysExamined": {"$exists": True}}).to_list()
    assert len(costs) > 25
    assert [each["command"] for each in costs if max(each["keysExamined"], each["docsExamined"]) > 20] == []


@pytest.mark.parametrize(("listens", "calls", "most"), [(True, 30, 3), (False, 1, 2)], ids=["node", "heartbeat"])
async def test_connections_are_few_even_with_the_drivers_monitor(gated, listens, calls, most):
    gate, node = gated
    if listens:
        await node.listen(lambda hints: None)

    async def work(first):
        for number in range(first, first + 2):
            await node.insert([row(number)])
            await node.claim(["lane"], 5, 1, "mine", 9)

    await asyncio.gather(*(work(2 * call) for call in range(calls)))
    assert len(gate.tasks) <= most


async def test_cancelled_calls_do_not_use_up_the_pool(server, connect):
    node = await connect(server.url())
    await node.listen(lambda hints: None)
    for turns in range(60):
        calls = [asyncio.create_task(node.now()) for _ in range(3)]
        for _ in range(turns):
            await asyncio.sleep(0)
        for call in calls:
            call.cancel()
        await asyncio.wait(calls)
    gc.collect()  # A socket that was left open warns now, and not in a later test.
    assert await node.insert([row(1)]) == [row(1).id]


async def test_a_newer_schema_is_refused(client, namespace):
    await client[namespace].fastapi_cron_schema.insert_one({"_id": "version", "version": 99})
    with pytest.raises(ConfigurationError, match="schema is version 99"):
        await MongoStore(client[namespace]).connect("any")


async def test_your_own_client_stays_open_and_its_codecs_do_not_matter(server, namespace):
    async with own_client(server.url(), tz_aware=True, readPreference="secondary") as client:
        store = MongoStore(client)
        assert (store.thread_safe, str(store)) == (False, "MongoDB database jobs (your own client)")
        connection = await store.connect(namespace)
        await connection.insert([row(1, due=await connection.now())])
        await connection.close()
        assert await client.jobs.fastapi_cron_runs.count_documents({"space": digest(namespace)}) == 1


async def test_unacknowledged_writes_are_refused(client):
    with pytest.raises(ConfigurationError, match="w=0"):
        await MongoStore(client.get_database(write_concern=WriteConcern(w=0))).connect("any")


def test_a_sync_client_is_refused():
    with MongoClient(connect=False) as client, pytest.raises(ConfigurationError, match="not MongoClient"):
        MongoStore(client)


async def test_job_arguments_reach_neither_the_drivers_log_nor_an_error(client, store, caplog, namespace):
    rule = {"$or": [{"space": {"$ne": digest(namespace)}}, {"args": "{}"}]}
    await client.jobs.command("collMod", "fastapi_cron_runs", validator=rule)
    with caplog.at_level(logging.DEBUG, "pymongo"):
        with pytest.raises(OperationFailure, match="error code 121") as caught:
            await store.insert([row(1, args=SECRET)])
        await client.jobs.command("collMod", "fastapi_cron_runs", validator={})
    assert "collMod" in caplog.text
    assert SECRET not in caplog.text + "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("url", "label"),
    [
        ("mongodb://localhost", "mongodb://localhost/fastapi_cron"),
        (" MongoDB://localhost:1/shop?retryWrites=true&w=majority& ", "mongodb://localhost:1/shop"),
        (f"mongodb://me:{SECRET}%40%2F@a:1,b:2?replicaSet=rs;authSource=admin", "mongodb://a:1,b:2/fastapi_cron"),
        (f"mongodb+srv://me:{SECRET}@a.example.com/shop?srvMaxHosts=2", "mongodb+srv://a.example.com/shop"),
        (f"mongodb://[::1]/?tlsCertificateKeyFilePassword={SECRET}", "mongodb://[::1]/fastapi_cron"),
    ],
)
def test_urls_are_read_and_shown_without_secrets(url, label):
    assert str(store_from_url(url)) == label


@pytest.mark.parametrize(
    ("rest", "fault"),
    [
        *((f"me:{start}{mark}{SECRET}@localhost", "percent-encode") for mark in "@/?%" for start in ("12", SECRET)),
        (f"me:{SECRET}", "cannot be read"),
        ("", "cannot be read"),
        (f"me:{SECRET}@localhost/?tls=ture", "option 'tls'"),
        (f"localhost/?pasword={SECRET}", "option 'pasword'"),
    ],
)
def test_a_malformed_url_is_refused_without_being_quoted(rest, fault):
    with pytest.raises(ConfigurationError, match=fault) as caught:
        MongoStore(f"mongodb://{rest}")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


async def test_an_unreachable_server_fails_within_the_urls_own_timeout():
    store = MongoStore(f"mongodb://me:{SECRET}@127.0.0.1:{free_port()}/?serverSelectionTimeoutMS=100")
    with pytest.raises(ServerSelectionTimeoutError, match=r"Timeout: 0\.1s") as caught:
        await store.connect("any")
    assert SECRET not in str(caught.value)


@pytest.fixture
def replica_set():
    """A replica set of one, which demands a password."""
    server = Main()
    key = server.folder / "key"
    key.write_text("sharedsecret")
    key.chmod(0o600)
    server.options = ("--replSet", "one", "--keyFile", key)
    with server:
        yield server


async def test_a_replica_set_serves_a_user_who_may_not_create_collections(replica_set, connect, stack):
    def url(user):
        return f"mongodb://{user}:p%40ss%2F@127.0.0.1:{replica_set.port}/jobs?authSource=admin&replicaSet=one"

    account = {"pwd": "p@ss/", "mechanisms": ["SCRAM-SHA-1"]}
    async with own_client(replica_set.url(), directConnection=True) as first:
        members = [{"_id": 0, "host": f"127.0.0.1:{replica_set.port}"}]
        await first.admin.command("replSetInitiate", {"_id": "one", "members": members})

        async def elected():
            return (await first.admin.command("hello"))["isWritablePrimary"]

        await eventually(elected, 60)
        await first.admin.command("createUser", "owner", roles=["root"], **account)
    owner = await stack.enter_async_context(own_client(url("owner")))
    reads = {"resource": {"db": "jobs", "collection": ""}, "actions": ["find"]}
    writes = [
        {"resource": {"db": "jobs", "collection": f"fastapi_cron_{name}"}, "actions": ["insert", "update", "remove"]}
        for name in ("runs", "records", "wakes")
    ]
    await owner.admin.command("createRole", "rows", privileges=[reads, *writes], roles=[])
    await owner.admin.command("createUser", "app", roles=["rows"], **account)

    with pytest.raises(ConfigurationError, match=r"`fastapi-cron migrate`.*readWrite role"):
        await connect(url("app"))
    heard = []
    await (await connect(owner)).listen(heard.append)
    store = await connect(url("app"))
    assert await store.swap([fire(1, "")]) == ["applied"]
    assert await store.swap([fire(2, "v0")]) == ["stale"]
    assert await store.swap([fire(2, "v1")]) == ["taken"]
    assert await store.update([("wrong", row(1, token="next")), ("new", row(2))]) == [False, False]
    assert await contents(store) == (["v1"], [fire(1).row])
    assert await store.peek(["lane", "other"], 5, 1, (), True) == [fire(1).row]
    assert await store.due(["one", "other"], 5, 1) == []
    await eventually(lambda: heard == [{"lane": 5}])
    await stack.aclose()  # While the server is still there.
