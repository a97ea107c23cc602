"""Namespaces, concurrent connections, cancellation and wake-ups."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from itertools import count
from uuid import uuid4

import pytest

from fastapi_cron._util.clock import DAY, wall_time
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Change, Connection, Query, Record, Store, Verdict
from fastapi_cron.stores.conformance.base import Checks, Connect, all_rows, creation, numbers, row, run_id

PATIENCE = 30
FAST_POLL = 0.25


class ConnectionChecks(Checks):
    """`connect`, `close`, `now`, `listen` and `notify`, and every write under contention."""

    @pytest.fixture
    async def rivals(self, connect: Connect) -> list[Connection]:
        """Six callers on three connections to one namespace."""
        return [await connect() for _ in range(3)] * 2

    async def test_the_clock_is_unix_time_in_milliseconds(self, db: Connection) -> None:
        readings = [await db.now()]
        for _ in range(3):
            await asyncio.sleep(0.011)
            readings.append(await db.now())
        assert {type(reading) for reading in readings} == {int}
        assert readings == sorted(set(readings))
        assert abs(readings[0] - wall_time()) < DAY

    async def test_ordinary_use_adds_nothing_to_the_stores_problems(self, store: Store, db: Connection) -> None:
        at_first = store.problems()
        await db.swap([Change("", Record("name", "v1", "records"), row(1, key="k"))])
        await db.heads()
        assert store.problems() == at_first

    async def test_data_outlives_its_connection(self, store: Store, db: Connection) -> None:
        namespace = uuid4().hex
        for create, stored in (True, []), (False, [row(1)]):
            connection = await store.connect(namespace, create=create)
            try:
                assert await all_rows(connection) == stored
                await connection.listen(lambda heads: None)
                await connection.insert([row(1)])
            finally:
                await connection.close()
        assert await db.count() == {}

    async def test_namespaces_share_nothing(self, connect: Connect) -> None:
        suffixes = [
            "",
            "a",
            "A",
            "a ",
            ":a",
            "}a",
            "{}*%_:'\"\\.$/",
            "\U0001f600" * 168,
            "\U0001f600" * 167 + "\U0001f601",
        ]
        spaces = list(enumerate([await connect(suffix) for suffix in suffixes]))
        for n, db in spaces:
            assert await db.insert([row(100 + n, key="k", due=n)]) == [run_id(100 + n)]
            assert await db.swap([Change("", Record("name", f"v{n}", "records", n), row(1, body=str(n)))]) == [
                "applied"
            ]
        for n, db in spaces:
            rows, records = [row(100 + n, key="k", due=n), row(1, body=str(n))], [Record("name", f"v{n}", "records", n)]
            assert await db.heads() == {"lane": n, "records": n}
            assert await db.count() == {("queue", "queued"): 2}
            assert await db.peek(["lane"], 100, 99) == await db.find(Query(["queued"], "job")) == rows
            assert await db.fetch([run_id(1)]) == rows[1:]
            assert await db.read(["name"]) == await db.scan("", "", 99) == await db.due(["records"], 99, 99) == records
            assert numbers(await db.claim(["lane"], 100, 99, "mine", 200)) == [100 + n, 1]
            assert await db.renew([(run_id(99 + n), "mine")], 300) == [False]
            assert await db.update([("mine", row(1, state="failed", token="end"))]) == [True]
            assert await db.delete([Query(["queued", "failed"])]) == [1]
            assert await db.swap([Change(f"v{n}", Record("name", ""))]) == ["applied"]

    async def test_many_connections_open_one_new_namespace_at_once(self, connect: Connect) -> None:
        async def join(n: int) -> Connection:
            db = await connect()
            await db.insert([row(n)])
            return db

        for db in await asyncio.gather(*map(join, range(12))):
            assert await db.count() == {("queue", "queued"): 12}

    async def test_a_connection_takes_hundreds_of_calls_at_once(self, db: Connection) -> None:
        holders = await asyncio.gather(*(db.insert([row(n)]) for n in range(200)))
        assert holders == [[run_id(n)] for n in range(200)]

    async def test_another_threads_loop_can_connect_unless_the_store_says_not(self, store: Store) -> None:
        namespace = uuid4().hex

        async def insert(n: int) -> list[int]:
            db = await store.connect(namespace)
            try:
                await db.insert([row(n)])
                return numbers(await all_rows(db))
            finally:
                await db.close()

        assert await insert(1) == [1]
        assert await (asyncio.to_thread(asyncio.run, insert(2)) if store.thread_safe else insert(2)) == [1, 2]

    async def test_concurrent_claims_never_share_a_row(self, rivals: list[Connection]) -> None:
        await rivals[0].insert([row(n, lane="ab"[n % 2], priority=n % 3) for n in range(120)])
        tokens = map(str, count())

        async def drain(db: Connection) -> list[tuple[str, str]]:
            claims = []
            while await db.heads():
                claims += [(each.id, each.token) for each in await db.claim(["a", "b"], 100, 7, next(tokens), 200)]
            return claims

        claims = sorted(claim for some in await asyncio.gather(*map(drain, rivals)) for claim in some)
        assert claims == [(each.id, each.token) for each in await all_rows(rivals[0])]
        assert await rivals[0].count() == {("queue", "running"): 120}

    async def test_concurrent_updates_of_a_row_have_one_winner(self, rivals: list[Connection]) -> None:
        await rivals[0].insert([row(n) for n in range(20)])

        async def cancel(rival: int, db: Connection) -> list[tuple[int, str]]:
            order, token = range(20)[:: (-1) ** rival], str(rival)
            done = await db.update([("new", row(n, state="cancelled", token=token)) for n in order])
            return [(n, token) for n, won in zip(order, done, strict=True) if won]

        async def claim() -> list[tuple[int, str]]:
            return [(n, "claim") for n in numbers(await rivals[0].claim(["lane"], 100, 10, "claim", 200))]

        wins = await asyncio.gather(claim(), *map(cancel, count(), rivals))
        stored = await all_rows(rivals[0])
        assert sorted(win for some in wins for win in some) == list(enumerate(each.token for each in stored))

    async def test_concurrent_inserts_agree_on_the_holder_of_each_key(self, rivals: list[Connection]) -> None:
        async def insert(rival: int, db: Connection) -> dict[str, str]:
            rows = [row(100 * rival + n, key=f"k{n}") for n in range(20)[:: (-1) ** rival]]
            return dict(zip((each.key for each in rows), await db.insert(rows), strict=True))

        answers = await asyncio.gather(*map(insert, count(), rivals))
        assert answers == [{each.key: each.id for each in await all_rows(rivals[0])}] * len(rivals)
        assert await rivals[0].count() == {("queue", "queued"): 20}

    @pytest.mark.parametrize("keyed", [False, True], ids=["unkeyed", "keyed"])
    async def test_concurrent_swaps_have_one_winner_and_store_only_its_row(
        self, rivals: list[Connection], keyed: bool
    ) -> None:
        async def swap(db: Connection, changes: list[Change]) -> list[tuple[Change, Verdict]]:
            return list(zip(changes, await db.swap(changes), strict=True))

        ids, winners, versions = count(), [], dict.fromkeys("abcde", "")
        for turn in range(4):
            batches = [
                [
                    Change(expected, Record(name, f"{turn}.{rival}"), row(next(ids), key=f"{name}{turn}" * keyed))
                    for name, expected in list(versions.items())[:: (-1) ** rival]
                ]
                for rival in range(len(rivals))
            ]
            answers = await asyncio.gather(*map(swap, rivals, batches))
            won = [change for some in answers for change, verdict in some if verdict == "applied"]
            assert sorted(change.record for change in won) == await rivals[0].scan("", "", 99)
            assert len(won) == len(versions)
            versions = {change.record.name: change.record.version for change in won}
            winners += [change.row for change in won]
        assert await all_rows(rivals[0]) == winners

    async def test_a_cancelled_call_leaves_the_connection_usable(self, db: Connection) -> None:
        changes = [Change("", Record(f"{n:02}", "v1"), row(n, key=f"k{n}")) for n in range(12)]
        for n, change in enumerate(changes):
            call = asyncio.create_task(db.swap([change]))
            await asyncio.sleep(n * n / 20_000)
            call.cancel()
            with suppress(asyncio.CancelledError):
                await call
            assert await db.swap([change]) == ["applied"]
        assert await db.scan("", "", 99) == [change.record for change in changes]
        assert await all_rows(db) == [change.row for change in changes]

    async def test_a_cancellation_is_never_swallowed(self, db: Connection) -> None:
        for turns in range(16):
            await db.count()
            call = asyncio.create_task(db.count())
            for _ in range(turns):
                await asyncio.sleep(0)
            if call.cancel():
                await asyncio.wait([call])
                assert call.cancelled(), turns

    async def test_a_session_of_something_else_is_refused(self, db: Connection) -> None:
        with pytest.raises((ConfigurationError, TypeError), match="session"):
            await db.insert_within(object(), [row(1)])
        assert await db.count() == {}

    @pytest.mark.parametrize("cause", ["insert", "update", "swap", "notify"])
    async def test_a_listener_is_woken_by_another_connection(self, store: Store, connect: Connect, cause: str) -> None:
        listener, db = await connect("{'\U0001f600*"), await connect("{'\U0001f600*")
        loop, lane = asyncio.get_running_loop(), "a \U0001f600:'\""
        await db.insert([row(0, state="running", token="0")])

        async def announce_a_change(n: int) -> None:
            await db.swap([creation(str(n))])
            await db.notify()

        causes: dict[str, Callable[[int], Awaitable[object]]] = {
            "insert": lambda n: db.insert([row(2 * n, lane=lane, due=200), row(2 * n + 1, lane=lane)]),
            "update": lambda n: db.update([(str(n - 1), row(0, lane=lane, token=str(n)))]),
            "swap": lambda n: db.swap([Change("", Record(str(n), "v1"), row(n, lane=lane))]),
            "notify": announce_a_change,
        }
        heard: list[tuple[asyncio.AbstractEventLoop, Mapping[str, int] | None]] = []
        await listener.listen(lambda heads: heard.append((asyncio.get_running_loop(), heads)))
        # Any one wake-up may be lost, and a store may send one of its own as it starts to listen.
        await asyncio.sleep(0.1)
        heard.clear()
        for n in range(1, 10 * PATIENCE):
            await causes[cause](n)
            await asyncio.sleep(0.1)
            if heard or store.poll_interval <= FAST_POLL:
                break
        else:
            pytest.fail(f"No wake-up came. A store that has none needs a poll_interval of {FAST_POLL} at most.")
        assert all(each in ((loop, None), (loop, {lane: 100})) for each in heard)
