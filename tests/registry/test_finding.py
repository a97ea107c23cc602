"""Finding runs by filters, and acting on all that match."""

import asyncio
from collections import Counter
from datetime import timedelta

import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient

from fastapi_cron import (
    ConfigurationError,
    JobNotFoundError,
    ScheduleModule,
    SchedulerRegistry,
    interval,
    task,
)
from fastapi_cron._engine.runs import keeper
from fastapi_cron.stores import MemoryStore, store_from_url
from fastapi_cron.testing import FakeTime
from tests.engine.interference import lasting, once
from tests.servers import STORES
from tests.support import Switchboard, eventually, running


@task
async def ship(order: int = 0):
    return order


@task(queue="mail")
async def bounce():
    raise ValueError("no such address")


@task
async def linger():
    await asyncio.Event().wait()


@interval("1m", distributed=False, tags={"team": "ops"})
async def sweep():
    raise OSError("disk full")


@task(background=True)
def tidy(registry: SchedulerRegistry = Depends()):
    sync = registry.sync
    held = sync.find_run("ship", unique=7)
    found = [run.kwargs for run in sync.runs(tags={"order": 7})], [run.id for run in sync.summaries(target="ship")]
    counts = sync.cancel_runs(tags={"order": 7}), sync.retry_runs("ship", "cancelled")
    return held.id, found, counts


JOBS = ship, bounce, linger


def ids(runs):
    return [run.id for run in runs]


def count_calls(line):
    calls = Counter()

    async def intercept(operation, call):
        calls[operation] += 1
        return await call()

    line.intercept = intercept
    return calls


@pytest.fixture(params=STORES)
async def registry(request, url_of, namespace):
    store = Switchboard(store_from_url(url_of(request.param)))
    async with running(*JOBS, store=store, namespace=namespace, shutdown_timeout=0) as registry:
        yield registry


@pytest.fixture
async def node(world):
    return await world.start(*JOBS)


async def test_each_filter_selects_its_runs(registry):
    later = registry.using(delay="1h")
    tagged = await later.using(tags={"order": 7, "shop": "de"}).enqueue(ship)
    other = await later.using(tags={"order": "8", "shop": "de"}, queue="mail").enqueue(linger)
    added = await (await registry.add_cron("ship:7", "@yearly", ship, tags={"order": 7})).trigger()
    await added.result(20)
    cases = [
        ({"tags": {"order": "7"}}, [added, tagged]),
        ({"tags": {"order": 8, "shop": "de"}}, [other]),
        ({"tags": {"order": 7}, "state": "queued"}, [tagged]),
        ({"queue": "mail"}, [other]),
        ({"job": ship}, [tagged]),
        ({"target": ship}, [added, tagged]),
        ({"target": ship, "limit": 1}, [added]),
        ({"target": ship, "after": added}, [tagged]),
        ({"target": ship, "job": "ship:7"}, [added]),
        ({"target": ship, "job": ship}, [tagged]),
        ({"target": linger, "job": ship}, []),
        ({"parent": tagged}, []),
        ({"since": "1h", "until": registry.now() + timedelta(hours=1)}, [added, other, tagged]),
        ({"until": "1 hour ago"}, []),
    ]
    for filters, expected in cases:
        assert ids(await registry.runs(**filters)) == ids(expected), filters
        assert ids(await registry.summaries(**filters)) == ids(expected), filters


async def test_a_run_is_found_by_its_key_while_it_holds_it(registry):
    run = await registry.using(unique=7, delay="1h").enqueue(ship, 7)
    assert (await registry.find_run(ship, unique="7")).kwargs == {"order": 7}
    assert await registry.find_run(linger, unique=7) is None
    await run.cancel()
    assert await registry.find_run(ship, unique=7) is None


async def test_matching_runs_are_cancelled_whether_queued_or_running(registry, monkeypatch):
    monkeypatch.setattr(keeper, "RUNS_AT_ONCE", 2)
    doomed = registry.using(tags={"tenant": 1})
    runs = [await doomed.enqueue(linger), *await doomed.using(delay="1h").enqueue_many(ship, [{}] * 4)]
    spared = await registry.using(tags={"tenant": 2}, delay="1h").enqueue(ship)
    await eventually(lambda: registry.runs(state="running"))
    assert await registry.cancel_runs(tags={"tenant": 1}) == 5
    await eventually(lambda: registry.runs(linger, "cancelled"))
    assert set(ids(await registry.runs(state="cancelled"))) == set(ids(runs))
    assert ids(await registry.runs(state="queued")) == [spared.id]


async def test_a_bulk_retry_skips_the_runs_whose_key_is_held(registry):
    await registry.pause_queue("default")
    runs = []
    for key in ("shared", "shared", "taken", None):
        runs.append(await registry.using(unique=key).enqueue(ship))
        await runs[-1].cancel()
    holder = await registry.using(unique="taken").enqueue(ship)
    assert await registry.retry_runs(ship, "cancelled") == 2
    assert ids(await registry.runs(state="queued")) == ids([holder, runs[3], runs[0]])


async def test_the_first_release_s_positional_order_still_works(node):
    first, second, _ = await node.using(delay="1h").enqueue_many(ship, [{}] * 3)
    assert ids(await node.runs(ship, "queued", 1, second)) == [first.id]


@pytest.mark.parametrize("moment", ["90m", " 90 Minutes AGO ", 5400, timedelta(minutes=90), "2027-01-04 00:30"])
async def test_since_and_until_bound_the_time_at_which_a_run_entered_its_state(node, world, moment):
    late = await node.using(delay="1h").enqueue(ship)
    early = await node.enqueue(ship)
    await world.advance("2h")
    assert ids(await node.runs(since=moment)) == [late.id]
    assert ids(await node.runs(until=moment)) == [early.id]


async def test_a_bulk_retry_takes_only_failed_runs_by_default(node, world):
    failed = await node.enqueue(bounce)
    cancelled, queued = await node.using(delay="1h").enqueue_many(bounce, [{}] * 2)
    await cancelled.cancel()
    await world.advance()
    assert await node.retry_runs(queue="mail") == 1
    await world.advance()
    assert [(await run.refresh()).attempt for run in (failed, cancelled, queued)] == [2, 0, 0]


async def test_a_bulk_retry_takes_a_key_whose_time_has_passed(node, world):
    await (await node.using(unique=1, delay="1h").enqueue(ship)).cancel()
    await node.using(unique=1, unique_for="1m").enqueue(ship)
    await world.advance()
    assert await node.retry_runs(ship, "cancelled") == 0
    await world.advance("2m")
    assert await node.retry_runs(ship, "cancelled") == 1


async def test_a_bulk_retry_keeps_the_order_of_a_key(world, monkeypatch):
    monkeypatch.setattr(keeper, "RUNS_AT_ONCE", 2)
    seen = []

    @task(order_key="endpoint")
    async def deliver(endpoint: int, number: int):
        seen.append(number)
        raise OSError("refused")

    registry = await world.start(deliver)
    await registry.enqueue_many(deliver, [{"endpoint": 1, "number": number} for number in range(5)])
    await world.advance("1m")
    await registry.retry_runs(deliver)
    await world.advance("1m")
    assert seen == [*range(5)] * 2


async def test_bulk_calls_work_in_batches():
    line = Switchboard(MemoryStore())
    async with ScheduleModule(services=JOBS, store=line).connect() as client:
        await asyncio.gather(*(client.using(unique=number).enqueue(ship) for number in range(1100)))
        calls = count_calls(line)
        assert await client.cancel_runs(ship) == 1100
        assert await client.retry_runs(ship, "cancelled") == 1100
        assert calls.total() < 40


async def test_a_bulk_call_ends_while_matching_runs_keep_arriving(node, world, monkeypatch):
    monkeypatch.setattr(keeper, "RUNS_AT_ONCE", 2)
    producer = (await world.start(*JOBS)).using(delay="1h")
    await producer.enqueue_many(ship, [{}] * 5)

    async def add_more(operation, call):
        answer = await call()
        await producer.enqueue_many(ship, [{}] * 3)
        return answer

    world.line(node).intercept = add_more
    assert await node.cancel_runs(ship) == 5


@pytest.mark.parametrize(("state", "count", "outcome"), [(None, 1, "cancelled"), ("queued", 0, "running")])
async def test_a_run_that_starts_during_a_bulk_cancel_is_checked_again(world, state, count, outcome):
    job = lasting(world, "1h")
    await world.start(job)
    client = await world.start(job, work=False)
    run = await client.using(delay="1s").enqueue(job)

    async def after_it_starts(call):
        await world.sleep("3s")
        return await call()

    once(world.line(client), "update", after_it_starts)
    cancelling = asyncio.create_task(client.cancel_runs(job, state))
    await world.advance("20s")
    assert await cancelling == count
    assert (await run.refresh()).state == outcome


async def test_local_runs_are_filtered_retried_and_cancelled(world):
    registry = await world.start(sweep)
    await world.advance("3m")
    assert len(await registry.runs(sweep, tags={"team": "ops"}, queue="default", since="90s")) == 2
    assert await registry.summaries(sweep, tags={"team": "dev"}) == []
    assert await registry.runs(sweep, queue="mail") == []
    assert await registry.retry_runs(sweep, since="90s") == 2
    assert await registry.cancel_runs(sweep) == 2
    await world.advance()
    assert [run.state for run in await registry.summaries(sweep)] == ["cancelled", "cancelled", "failed"]


async def test_a_schedule_from_settings_tags_its_runs(world):
    registry = await world.start(ship, schedules=[{"job": "ship", "name": "daily", "every": "1d", "tags": {"shop": 1}}])
    await world.advance("1d")
    assert [run.job for run in await registry.summaries(target=ship, tags={"shop": 1})] == ["daily"]


async def test_a_child_finds_and_changes_runs():
    async with running(ship, tidy) as registry:
        await registry.pause_queue("held")
        run = await registry.using(unique=7, tags={"order": 7}, queue="held").enqueue(ship, 7)
        answer = await (await registry.enqueue(tidy)).result(60)
    assert answer == [run.id, [[{"order": 7}], [run.id]], [1, 1]]


def test_the_blocking_calls_work_under_fake_time():
    app = FastAPI(lifespan=ScheduleModule(services=JOBS))
    with FakeTime(app, raise_failures=False) as time, TestClient(app):
        run = time.registry.using(unique=1, delay="1m").enqueue(bounce)
        assert time.registry.find_run(bounce, unique=1).refresh().id == run.id
        time.advance("2h")
        assert time.registry.retry_runs(since="1h") == 0
        assert time.registry.retry_runs(until="1h") == 1


@pytest.mark.parametrize(
    ("call", "arguments", "message"),
    [
        ("cancel_runs", {}, "at least one filter"),
        ("cancel_runs", {"job": None, "tags": {}, "state": []}, "at least one filter"),
        ("retry_runs", {"since": None}, "at least one filter"),
        ("cancel_runs", {"job": "ship", "tag": {"order": 7}}, "Did you mean 'tags'"),
        ("cancel_runs", {"job": "ship", "limit": 1}, "The filters are"),
        ("cancel_runs", {"state": "failed"}, "queued or running"),
        ("cancel_runs", {"until": "monday at 9am"}, "a time to come"),
        ("retry_runs", {"state": "queued"}, "failed or cancelled"),
        ("runs", {"tags": ["order"]}, "tags: expected a dict"),
        ("runs", {"since": "soon"}, "since: "),
        ("runs", {"since": [1]}, "since: "),
        ("runs", {"parent": "12"}, "parent: expected a run"),
        ("runs", {"queue": 1}, "queue: expected"),
        ("find_run", {"job": "ship", "unique": None}, "unique: expected"),
    ],
)
async def test_a_bad_filter_is_refused_and_changes_nothing(node, call, arguments, message):
    await node.using(delay="1h").enqueue(ship)
    with pytest.raises(ConfigurationError, match=message):
        await getattr(node, call)(**arguments)
    assert (await node.counts())["queued"] == 1


async def test_a_misspelt_job_does_not_look_like_a_free_key(node):
    with pytest.raises(JobNotFoundError, match="Did you mean 'ship'"):
        await node.find_run("shipp", unique=1)
