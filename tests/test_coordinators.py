"""Jobs that fire from local timers, behind a gate."""

import asyncio
import subprocess
import sys
from collections import Counter
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
import redis
import redis.asyncio
from fastapi import Depends

from fastapi_cron import Event, JobContext, cron, interval, timeout
from fastapi_cron.coordinators import RedisLockCoordinator
from fastapi_cron.errors import ConfigurationError
from tests.fleet.proxy import Proxy
from tests.servers.redis import resending_client
from tests.support import eventually, free_port, heard, running

LEASE = timedelta(seconds=10)


class FirstComer:
    def __init__(self):
        self.asked, self.completed = [], []

    async def should_run(self, key, lease):
        self.asked.append((key, lease))
        return [each for each, _ in self.asked].count(key) == 1

    async def on_complete(self, key):
        self.completed.append(key)


@pytest.fixture
def gate():
    return FirstComer()


def recorder(world, decorator):
    """A job named "job", and the seconds at which its runs were due."""

    async def job(ctx: JobContext):
        job.fires.append(ctx.scheduled_at.timestamp() - world.started / 1000)

    job.fires = []
    return decorator(job)


async def test_the_modules_coordinator_gives_each_fire_to_one_node(world, gate):
    job = recorder(world, cron("*/10 * * * * *"))
    nodes = [await world.start(job, coordinator=gate, namespace="shop", lease="7s") for _ in range(3)]
    skips = [heard(node, Event.EXECUTION_SKIPPED) for node in nodes]
    await world.advance("20s")
    assert job.fires == [10, 20]
    keys = [f"shop:job:2027-01-04T00:00:{second}+00:00" for second in (10, 20)]
    assert Counter(gate.asked) == {(key, timedelta(seconds=7)): 3 for key in keys}
    assert gate.completed == keys
    assert sum(map(len, skips)) == 4
    assert not any((await nodes[0].counts()).values())


async def test_a_jobs_own_coordinator_and_lease_beat_the_modules(world, gate):
    own = FirstComer()
    job = recorder(world, interval(10, coordinator=own, lease="1m"))
    await world.start(job, coordinator=gate)
    await world.advance("10s")
    assert (job.fires, gate.asked, [lease for _, lease in own.asked]) == ([10], [], [timedelta(minutes=1)])


@pytest.mark.parametrize(
    ("decorator", "fires"),
    [
        (interval(10, coordinator=None), [10]),
        (interval(10, distributed=False), [10, 10]),
        (timeout(at="in 10 seconds"), [10]),
    ],
    ids=["opted out", "local", "once ever"],
)
async def test_some_jobs_do_not_pass_the_modules_coordinator(world, gate, decorator, fires):
    job = recorder(world, decorator)
    for _ in range(2):
        await world.start(job, coordinator=gate)
    await world.advance("10s")
    assert (job.fires, gate.asked) == (fires, [])


async def test_a_dependency_makes_the_coordinator_once_and_closes_it_after_the_last_run(world, gate):
    steps = []

    async def factory():
        steps.append("made")
        yield gate
        steps.append(len(gate.completed))

    first, second = (recorder(world, interval(10, name=name)) for name in "ab")
    node = await world.start(first, second, coordinator=Depends(factory))
    await world.advance("20s")
    await world.stop(node)
    assert steps == ["made", 4]


async def test_a_dependency_that_gives_something_else_stops_startup(world):
    with pytest.raises(ConfigurationError, match="gave a str, not a RunCoordinator"):
        await world.start(recorder(world, interval(10, coordinator=Depends(lambda: "redis://"))))


async def test_an_error_means_no_and_the_next_fire_is_asked_again(world, caplog):
    class Flaky(FirstComer):
        async def should_run(self, key, lease):
            if world.elapsed == 10:
                raise OSError("lock server down")
            return True

    job = recorder(world, interval(10, coordinator=(gate := Flaky())))
    skips = heard(await world.start(job), Event.EXECUTION_SKIPPED)
    await world.advance("20s")
    assert (job.fires, len(gate.completed)) == ([20], 1)
    assert [type(skip.error) for skip in skips] == [OSError]
    assert "lock server down" in caplog.text


async def test_silence_for_a_lease_means_no():
    class Silent(FirstComer):
        async def should_run(self, key, lease):
            await asyncio.Event().wait()

    @interval(0.1, coordinator=Silent(), lease=1)
    async def job(): ...

    async with running(job) as node:
        events = heard(node, Event.EXECUTION_SKIPPED, Event.EXECUTION_STARTED)
        await eventually(lambda: events)
    assert (events[0].type, type(events[0].error)) == (Event.EXECUTION_SKIPPED, TimeoutError)


async def test_intervals_count_from_the_epoch_so_that_nodes_agree(world, gate):
    job = recorder(world, interval(7))
    for _ in range(3):
        await world.start(job, coordinator=gate)
        await world.advance("2s")
    await world.advance("24s")
    assert job.fires == [second for second in range(1, 31) if (world.started // 1000 + second) % 7 == 0]


async def test_a_late_fire_is_not_caught_up(world, gate):
    """Its marker may be gone by then, and it would run twice."""
    job = recorder(world, cron("0 3 * * *"))
    missed = heard(await world.start(job, coordinator=gate), Event.EXECUTION_MISSED)
    world.jump("8h")
    await world.advance("1s")
    assert (job.fires, gate.asked, len(missed)) == ([], [], 1)


async def test_on_complete_is_called_once_after_the_last_attempt(world, gate):
    completed_before = []

    @interval(60, coordinator=gate, retries=2, backoff=1)
    async def job():
        completed_before.append(len(gate.completed))
        raise ValueError

    await world.start(job)
    await world.advance("70s")
    assert (completed_before, len(gate.asked), len(gate.completed)) == ([0, 0, 0], 1, 1)


async def test_an_error_in_on_complete_is_reported_and_harms_no_run(world):
    class Careless(FirstComer):
        async def on_complete(self, key):
            raise OSError

    job = recorder(world, interval(10, coordinator=Careless()))
    events = heard(await world.start(job), Event.EXECUTION_FINISHED, Event.SCHEDULER_ERROR)
    await world.advance("20s")
    assert Counter(event.type for event in events) == {Event.EXECUTION_FINISHED: 2, Event.SCHEDULER_ERROR: 2}


async def test_a_run_off_schedule_is_not_gated(world, gate):
    @interval(10, coordinator=gate)
    async def job():
        return 7

    node = await world.start(job)
    assert await (await node.get("job")).execute() == 7
    assert gate.asked == gate.completed == []


async def test_redis_gives_each_fire_to_one_of_three_nodes(servers, namespace):
    fires = []

    @interval(0.05, overlap="allow", grace="1m")
    async def job(ctx: JobContext):
        fires.append(ctx.scheduled_at)

    async with AsyncExitStack() as stack:
        skips = []
        for options in ({}, {"decode_responses": True}, {"protocol": 2}):
            client = await stack.enter_async_context(redis.asyncio.from_url(servers("redis").url(), **options))
            node = running(job, coordinator=RedisLockCoordinator(client), namespace=namespace)
            (await stack.enter_async_context(node)).on(Event.EXECUTION_SKIPPED, skips.append)
        await eventually(lambda: len(fires) >= 8 and len(skips) >= 16)
    assert len(fires) == len(set(fires))
    assert {skip.error for skip in skips} == {None}


async def test_the_redis_marker_outlives_the_run_and_then_expires(servers, namespace):
    async with redis.asyncio.from_url(servers("redis").url()) as client:
        gate, marker = RedisLockCoordinator(client), f"fastapi_cron:fire:{namespace}"
        assert await gate.should_run(namespace, timedelta(hours=5))
        assert 5.9 * 3600 < await client.ttl(marker) <= 6 * 3600
        await gate.on_complete(namespace)
        assert not await gate.should_run(namespace, LEASE)
        assert 0.9 * 3600 < await client.ttl(marker) <= 3600


@pytest.mark.parametrize("decode", [False, True])
async def test_a_lost_reply_from_redis_does_not_lose_the_fire(servers, namespace, decode):
    with Proxy(servers("redis").port) as proxy:
        async with resending_client(proxy, decode_responses=decode) as client:
            await client.ping()
            proxy.reply_loss = 1
            assert await RedisLockCoordinator(client).should_run(namespace, LEASE)
        assert proxy.lost_replies == 1


async def test_no_node_runs_while_redis_is_away():
    async with redis.asyncio.from_url(f"redis://127.0.0.1:{free_port()}") as client:

        @interval(0.05, coordinator=RedisLockCoordinator(client))
        async def job(): ...

        async with running(job) as node:
            events = heard(node, Event.EXECUTION_SKIPPED, Event.EXECUTION_STARTED)
            await eventually(lambda: len(events) >= 2)
    assert {type(event.error) for event in events} == {redis.ConnectionError}


@pytest.mark.parametrize("client", [redis.Redis, lambda: "redis://:secret@127.0.0.1"], ids=["sync", "URL"])
def test_redis_lock_needs_an_async_client(client):
    with pytest.raises(ConfigurationError, match="needs an async client") as caught:
        RedisLockCoordinator(client())
    assert "secret" not in str(caught.value)


def test_importing_the_package_does_not_import_redis():
    code = "import sys, fastapi_cron, fastapi_cron.coordinators; sys.exit('redis' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
