"""What is particular to Redis. The contract itself is in the conformance suite."""

import asyncio
import logging
import socket
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, ExitStack, aclosing, asynccontextmanager, suppress
from random import Random
from urllib.parse import quote

import pytest
import redis
import redis.asyncio

from fastapi_cron import JobContext, task
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores import Change, MemoryStore, Query, Record, RedisStore, Row
from fastapi_cron.stores.base import STATES, journal_prefix
from fastapi_cron.stores.conformance import StoreConformance
from fastapi_cron.stores.redis import discovery, driver, listener, repair
from tests.fleet.proxy import Proxy
from tests.servers.redis import Cluster, Main, Sentinel, resending_client
from tests.support import eventually, running

SECRET = "s3cr3t"


def row(number, **fields):
    return Row(f"{number:032x}", "job", "q", 0, "", "{}", "lane", "queued", 5, 1, "new", "", "{}")._replace(**fields)


def ids(rows):
    return [int(each.id, 16) for each in rows]


async def fill(db, rows):
    for start in range(0, len(rows), 1000):
        await db.insert(rows[start : start + 1000])


def connections_received(server):
    """The number of connections that the server has accepted, including the one that asks."""
    return int(server.ask("INFO", "stats").partition("total_connections_received:")[2].split()[0])


@asynccontextmanager
async def opened(url_or_client, namespace="default"):
    connection = await RedisStore(url_or_client).connect(namespace)
    try:
        yield connection
    finally:
        await connection.close()


@pytest.fixture
def server(servers):
    return servers("redis")


@pytest.fixture
def own_server():
    with Main() as server:
        yield server


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def sentinel():
    with Sentinel() as sentinel:
        yield sentinel


class TestClients(StoreConformance):
    @pytest.fixture(params=["cluster", "sentinel", "decoding"])
    async def store(self, request, server):
        if request.param == "decoding":
            client = redis.asyncio.from_url(server.url(), decode_responses=True, encoding="latin-1", protocol=3)
        else:
            client = request.getfixturevalue(request.param).client(protocol=2 if request.param == "sentinel" else 3)
        async with aclosing(client):
            yield RedisStore(client)


async def test_a_client_is_shown_without_its_password(cluster, sentinel):
    assert str(RedisStore(redis.asyncio.Redis(host="h", ssl=True, db=1, password=SECRET))) == "rediss://h:6379/1"
    assert str(RedisStore(sentinel.client(password=SECRET))) == "Redis Sentinel service 'jobs'"
    assert str(RedisStore(cluster.client(password=SECRET))) == f"Redis Cluster at 127.0.0.1:{cluster.nodes[0].port}"


def test_a_sync_client_is_refused():
    with pytest.raises(ConfigurationError, match=r"not a redis\.client\.Redis\. Use redis\.asyncio\.Redis"):
        RedisStore(redis.Redis())


async def test_an_escaped_password_works_and_a_wrong_one_is_not_shown(own_server, caplog):
    caplog.set_level(logging.DEBUG)
    password = f"{SECRET}/@#?%+ é"
    own_server.ask("CONFIG", "SET", "requirepass", password)
    async with running(store=f"Redis://:{quote(password, safe='')}@127.0.0.1:{own_server.port}/2") as node:
        assert (await node.health()).ok
    with pytest.raises(ConfigurationError, match="invalid username-password") as caught:
        async with running(store=f"redis://:{SECRET}@127.0.0.1:{own_server.port}"):
            pass
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + caplog.text


async def test_the_users_client_stays_open_and_may_have_a_tiny_pool(server, namespace):
    async with redis.asyncio.from_url(server.url(), max_connections=1) as client:
        identity = await client.client_id()
        assert not RedisStore(client).thread_safe
        async with opened(client, namespace) as db:
            await db.listen(print)
            await asyncio.gather(*(db.insert([row(number)]) for number in range(30)))
            assert await db.count() == {("q", "queued"): 30}
        assert await client.client_id() == identity


@pytest.mark.parametrize("own_client", [False, True])
async def test_concurrent_calls_and_the_listener_share_three_connections(own_server, own_client):
    before = connections_received(own_server)
    async with (
        redis.asyncio.from_url(own_server.url()) as client,
        opened(client if own_client else own_server.url()) as db,
    ):
        await db.listen(print)
        await asyncio.gather(*(db.insert([row(number)]) for number in range(100)))
    assert connections_received(own_server) - before - 1 == 3


async def test_calls_made_one_at_a_time_share_one_connection_with_a_repair(own_server, monkeypatch):
    monkeypatch.setattr(repair, "REPAIR_WAIT", 0)
    async with opened(own_server.url()) as db:
        await fill(db, [row(number) for number in range(1000)])
        own_server.ask("DEL", "fastapi_cron:{default}:counts")
        before = connections_received(own_server)
        await db.heads()
        await eventually(db.count)
        assert connections_received(own_server) - before - 1 == 0


async def test_a_newer_schema_is_refused(server, namespace):
    server.ask("SET", f"fastapi_cron:{{{namespace}}}:schema", 3)
    with pytest.raises(ConfigurationError, match="schema is version 3"):
        await RedisStore(server.url()).connect(namespace)


async def test_a_server_that_would_evict_jobs_is_refused(own_server):
    for policy, memory in ("allkeys-lru", 0), ("volatile-lru", "1gb"):
        own_server.ask("CONFIG", "SET", "maxmemory-policy", policy, "maxmemory", memory)
        async with opened(own_server.url()):
            pass
    own_server.ask("CONFIG", "SET", "maxmemory-policy", "allkeys-lfu")
    with pytest.raises(ConfigurationError, match="allkeys-lfu, so it may delete jobs"):
        await RedisStore(own_server.url()).connect("default")


async def test_a_full_server_refuses_new_runs_whole_and_lets_the_others_end(own_server):
    async with opened(own_server.url()) as db:
        await db.insert([row(1)])
        await db.swap([Change("", Record("node", "1"))])
        own_server.ask("CONFIG", "SET", "maxmemory", 1)
        with pytest.raises(redis.OutOfMemoryError):
            await db.insert([row(2, key="k")])
        assert await db.swap([Change("1", Record("node", "2"))]) == ["applied"]
        (claimed,) = await db.claim(["lane"], 10, 10, "mine", 20)
        assert await db.renew([(claimed.id, "mine")], 30) == [True]
        assert await db.update([("mine", claimed._replace(state="succeeded", token="end"))]) == [True]
        assert await db.delete([Query(["succeeded"])]) == [1]
        assert await db.swap([Change("2", Record("node", ""))]) == ["applied"]
    lasting = [key for key in own_server.ask("KEYS", "*") if own_server.ask("TTL", key) == -1]
    assert sorted(lasting) == [f"fastapi_cron:{{default}}:{key}" for key in ("format", "keys", "labels", "schema")]


async def test_a_user_without_channels_or_info_is_served_by_polling(own_server, caplog):
    @task
    async def job():
        return 7

    rules = "on >pw ~fastapi_cron:* resetchannels +@read +@write +@scripting +@connection +time -@dangerous"
    own_server.ask("ACL", "SETUSER", "jobs", *rules.split())
    url = f"redis://jobs:pw@127.0.0.1:{own_server.port}"
    async with running(job, store=url, poll_interval=0.05), running(job, store=url, work=False) as other:
        await other.enqueue(job)
        await eventually(lambda: other.runs(state="succeeded"))
    assert "Redis refused SUBSCRIBE" in caplog.text


async def test_a_restart_loses_nothing_and_the_listener_wakes_afterwards(own_server):
    async with opened(own_server.url()) as db, opened(own_server.url()) as other:
        await other.listen((woken := []).append)
        await db.insert([row(1)])
        await eventually(lambda: woken)
        own_server.kill()
        own_server.start()
        await eventually(lambda: None in woken)
        await db.insert([row(2, due=9), row(3, due=7, priority=1), row(4, due=8, priority=2)])
        await eventually(lambda: len(woken) == 3)
        assert woken == [{"lane": 5}, None, {"lane": 7}]
        assert await db.count() == {("q", "queued"): 4}


async def test_databases_do_not_hear_each_other(server, namespace):
    url = server.url().removesuffix("0")
    async with AsyncExitStack() as stack:
        db, same, other = [await stack.enter_async_context(opened(url + each, namespace)) for each in "112"]
        await db.listen((woken := []).append)
        await other.notify()
        await same.insert([row(1)])
        assert await eventually(lambda: woken) == [{"lane": 5}]


async def test_calls_and_the_listener_get_over_connections_that_fall_silent(server, namespace, monkeypatch):
    monkeypatch.setattr(listener, "SILENCE", 0.2)
    with Proxy(server.port) as proxy:
        async with opened(server.url(proxy.port), namespace) as db:
            await db.listen((woken := []).append)
            await asyncio.gather(*(db.now() for _ in range(5)))
            proxy.restore(forget=True)
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.1):
                    await db.now()
            assert await db.insert([row(1)]) == [row(1).id]
            await eventually(lambda: None in woken)
            proxy.drop()


async def test_our_own_connection_sends_a_claim_once(server, namespace):
    with Proxy(server.port) as proxy:
        async with opened(server.url(proxy.port), namespace) as db:
            await db.insert([row(1), row(2), row(3)])
            await db.claim(["lane"], 10, 1, "first", 20)
            proxy.reply_loss = 1
            with pytest.raises(redis.ConnectionError):
                await db.claim(["lane"], 10, 1, "second", 20)
            proxy.reply_loss = 0
            assert ids(await db.find(Query(["running"], token="second"))) == [2]
        assert proxy.lost_replies == 1


async def test_a_claim_that_the_users_client_sends_again_gives_its_first_batch(server, namespace):
    with Proxy(server.port) as proxy:
        async with resending_client(proxy) as client, opened(client, namespace) as db:
            await db.insert([row(number) for number in range(6)])
            await db.claim(["lane"], 10, 1, "first", 20)
            proxy.reply_loss = 1
            assert ids(await db.claim(["lane"], 10, 2, "second", 20)) == [1, 2]
            assert await db.count() == {("q", "running"): 3, ("q", "queued"): 3}
        assert proxy.lost_replies == 1


async def test_a_nul_cannot_shift_fields(server, namespace):
    async with opened(server.url(), namespace) as db:
        with pytest.raises(ValueError, match="NUL"):
            await db.insert([row(1, args="\0")])
        assert await db.count() == {}


async def test_queries_and_claims_that_take_several_pages_agree_with_the_memory_store(server, namespace):
    states = "succeeded", "failed", "queued"
    rows = [
        row(n, state=states[n % 3], since=n % 97, token=f"t{n % 11}", job=f"j{n % 2}", due=n % 89, group=f"g{n % 500}")
        for n in range(7500)
    ]
    rows += [row(n, lane=f"l{n % 2}", priority=n, due=n % 7) for n in range(7500, 7800)]
    groups = [f"g{n}" for n in range(499)]

    async def answers(db):
        await fill(db, rows)
        return [
            await db.find(Query(states, token="t3", limit=650)),
            await db.find(Query(states, due_by=88, since_by=5)),
            await db.find(Query(["failed"], "j1", due_from=80, since_by=90, spare=100)),
            await db.peek(["lane"], 88, 4, groups),
            await db.peek(["lane", "l0"], 88, 155, groups),
            await db.claim(["l0", "l1"], 3, 20, "mine", 99),
            await db.delete([Query(states, since_by=8), Query(["failed"], "j0", due_by=40, since_by=50, spare=70)]),
            await db.find(Query(states, token="t5")),
            await db.count(),
            await db.heads(),
        ]

    async with opened(server.url(), namespace) as db:
        assert await answers(db) == await answers(await MemoryStore().connect(namespace))


async def test_a_long_and_old_range_of_times_agrees_with_the_memory_store(server, namespace):
    dice = Random(1)
    rows = [
        row(n, state="failed" if n % 9 else "queued", since=n // 2 + dice.randrange(900), queue=f"q{n % 7}")
        for n in range(9000)
    ]
    queries = [
        Query(["queued", "failed"], since_by=1900, limit=5),
        Query(["failed"], "job", since_from=100, since_by=1900, limit=300),
        Query(["failed"], since_from=700, since_by=1200, queue="q3", limit=20),
    ]
    model = await MemoryStore().connect(namespace)
    async with opened(server.url(), namespace) as db:
        for each in db, model:
            await fill(each, rows)
        for query in queries:
            assert await db.find(query) == await model.find(query)


async def test_a_query_reads_few_rows_beside_its_answer(own_server):
    rare = [row(n, state="failed", queue="rare", since=n, key=f"k{n}", labels=("rare", "all")) for n in range(3)]
    common = [row(n, state="failed", since=n, labels=("all",)) for n in range(3, 4000)]
    conditions = {"queue": "rare"}, {"labels": ["all", "rare"]}, {"labels": ["all"]}, {"key": "k1"}, {"since_by": 2}
    async with opened(own_server.url()) as db:
        await fill(db, rare + common)
        for condition in conditions:
            own_server.ask("CONFIG", "RESETSTAT")
            assert await db.find(Query(STATES, limit=3, **condition))
            assert "cmdstat_evalsha:calls=1," in own_server.ask("INFO", "commandstats"), condition


async def test_long_journals_are_deleted_over_several_calls(server, namespace):
    async with opened(server.url(), namespace) as db:
        await db.insert([row(number) for number in range(5)])
        for number in range(5):
            prefix = journal_prefix(row(number).id)
            await db.swap([Change("", Record(f"{prefix}{entry}", "1", "timers")) for entry in range(700)])
        assert await db.delete([Query(["queued"])]) == [5]
        assert await db.scan("", "", 1) == []
        assert await db.heads() == {}


@pytest.mark.parametrize("name", ["}", "{}", "a}b{c", "*?[ \\é"])
async def test_a_namespace_has_one_cluster_slot_whatever_its_name(cluster, name):
    async with aclosing(cluster.client()) as client, opened(client, name) as db:
        await db.swap([Change("", Record("{a}", "1", "{b}"), row(1, job="{c}", lane="{d}"))])
        assert ids(await db.claim(["{d}"], 10, 10, "mine", 20)) == [1]
    keys = [key for node in cluster.nodes for key in node.ask("KEYS", "*")]
    assert all(key.startswith("fastapi_cron:{") for key in keys)
    own = [key for key in keys if key.startswith(f"fastapi_cron:{{{quote(name, safe='')}}}:")]
    assert len({cluster.nodes[0].ask("CLUSTER", "KEYSLOT", key) for key in own}) == 1


@pytest.mark.parametrize("own_client", [False, True])
async def test_nothing_is_half_written_while_the_cluster_moves_the_slot(cluster, namespace, own_client):
    async with aclosing(cluster.client()) as client, opened(client if own_client else cluster.url(), namespace) as db:
        await db.insert([row(1)])
        source, target = sorted(cluster.nodes, key=lambda node: not node.ask("KEYS", f"*{namespace}*"))
        source.ask("CONFIG", "RESETSTAT")
        finish = cluster.move(client.keyslot(namespace), source, target)
        claim = asyncio.create_task(db.claim(["lane"], 10, 10, "mine", 20))
        await eventually(lambda: claim.done() or "TRYAGAIN" in source.ask("INFO", "errorstats"))
        finish()
        assert ids(await claim) == [1]
        assert await db.count() == {("q", "running"): 1}


@pytest.mark.parametrize("shard", [0, 1])
async def test_any_node_of_a_cluster_can_be_given_as_a_plain_url(cluster, shard):
    async with opened(cluster.nodes[shard].url(), "plain") as db, opened(cluster.url(), "plain") as other:
        await db.listen((woken := []).append)
        await other.insert([row(shard)])
        assert ids(await db.fetch([row(shard).id])) == [shard]
        await eventually(lambda: woken)


async def test_a_plain_url_outlives_the_cluster_node_that_it_names(cluster, namespace):
    async with opened(cluster.url(), namespace):
        (owner,) = (node for node in cluster.nodes if node.ask("KEYS", f"*{namespace}*"))
    with ExitStack() as stack:
        proxy = stack.enter_context(Proxy(owner.port))
        async with opened(owner.url(proxy.port), namespace) as db:
            await db.insert([row(1)])
            stack.close()
            with suppress(redis.ConnectionError):  # A call may be sent before the loop sees the connection close.
                await db.now()
            assert await db.count() == {("q", "queued"): 1}


async def test_a_cluster_node_that_cannot_be_reached_is_named(monkeypatch):
    monkeypatch.setattr(driver, "MOST_REDIRECTIONS", 3)
    with Cluster() as cluster:
        async with opened(cluster.url()):
            owner, other = sorted(cluster.nodes, key=lambda node: not node.ask("KEYS", "*"))
        owner.kill()
        with pytest.raises(redis.ConnectionError, match=f"on 127.0.0.1:{owner.port}, which does not answer"):
            await RedisStore(other.url()).connect("default")


async def test_a_cluster_is_reached_by_a_user_who_may_not_list_its_nodes(cluster, namespace):
    for node in cluster.nodes:
        node.ask("ACL", "SETUSER", "jobs", "on", f">{SECRET}", "~*", "&*", "+@all", "-cluster")
    for node in cluster.nodes:
        async with opened(f"redis://jobs:{SECRET}@127.0.0.1:{node.port}", namespace) as db:
            assert await db.count() == {}


async def test_a_silent_sentinel_does_not_hide_the_next(sentinel, namespace, monkeypatch):
    monkeypatch.setattr(discovery, "HOST_TIMEOUT", 0.5)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = sentinel.url().replace("://", f"://127.0.0.1:{silent.getsockname()[1]},")
        async with opened(f"{url}/3", namespace):
            assert "db3:" in sentinel.master.ask("INFO", "keyspace")


async def test_a_service_that_no_sentinel_watches_is_refused(sentinel):
    with pytest.raises(ConfigurationError, match="watches no service of this name"):
        async with running(store=f"{sentinel.url()}-typo"):
            pass


async def test_a_sentinel_given_as_a_plain_url_is_refused_with_its_url_form(sentinel):
    with pytest.raises(ConfigurationError, match=r"write redis\+sentinel://"):
        await RedisStore(sentinel.watcher.url()).connect("default")


@pytest.mark.parametrize("group", ["sentinel", "cluster"])
async def test_a_lease_is_renewed_while_a_job_blocks_the_loop(group, request, namespace):
    url = request.getfixturevalue(group).url()

    async def wait_for_a_renewal(run_id):
        async with opened(url, namespace) as db:
            (claimed,) = await db.fetch([run_id])

            async def renewed():
                return (await db.fetch([run_id]))[0].due > claimed.due

            return await eventually(renewed)

    @task
    async def job(ctx: JobContext):
        with ThreadPoolExecutor() as threads:
            return threads.submit(asyncio.run, wait_for_a_renewal(ctx.run_id)).result()

    async with running(job, store=url, namespace=namespace, lease="1.5s") as node:
        assert await (await node.enqueue(job)).result(30)


async def test_nodes_work_on_after_a_sentinel_failover(sentinel, namespace):
    @task
    async def job(number: int):
        return number

    async with (
        aclosing(sentinel.client()) as client,
        running(job, store=RedisStore(client), namespace=namespace) as by_client,
        running(job, store=sentinel.url(), namespace=namespace) as by_url,
    ):
        async with opened(client, namespace) as first, opened(sentinel.url(), namespace) as second:
            await first.listen((first_woken := []).append)
            await second.listen((second_woken := []).append)
            before = await by_url.using(delay="1h").enqueue(job, number=1)
            await asyncio.to_thread(sentinel.failover)
            await eventually(lambda: None in first_woken and None in second_woken)
        for node in by_client, by_url:
            after = await node.enqueue(job, number=2)
            assert await after.result(timeout=20) == 2
            assert (await node.get_run(before.id)).state == "queued"
