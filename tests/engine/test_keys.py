"""`order_key`, `rate_limit_key` and `fairness_key`, alone and together with `concurrency_key`."""

import asyncio
import random
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from fastapi_cron import ConfigurationError, JobContext, interval, task
from tests.support import running


def recording(world, lasts=1, **options):
    """A job that notes its starts. It fails on its first `fails` attempts."""
    starts = []

    async def job(ctx: JobContext, key: str = "", n: int = 0, fails: int = 0, other: str = ""):
        starts.append((world.elapsed, key, n))
        if lasts:
            await world.sleep(lasts)
        if ctx.attempt <= fails:
            raise ValueError

    job.starts = starts
    return task(**options)(job)


def numbers(job, key=None):
    return [n for _, each, n in job.starts if key in (None, each)]


def times(job, key):
    return [at for at, each, _ in job.starts if each == key]


def count_calls(world, registry):
    calls = Counter()

    async def count(operation, call):
        calls[operation] += 1
        return await call()

    world.line(registry).intercept = count
    return calls


async def leftovers(world):
    records = await (await world.store.connect("default")).scan("", "", 1000)
    return [record.name for record in records if record.name.startswith(("gate/", "rate/", "expiry/"))]


async def test_runs_with_one_order_key_go_one_at_a_time_and_other_values_go_beside_them(world):
    job = recording(world, order_key="key")
    nodes = [await world.start(job), await world.start(job)]
    for n in range(4):
        await nodes[n % 2].enqueue(job, "a", n)
    await nodes[0].enqueue(job, "b")
    await world.advance(10)
    assert [(at, n) for at, key, n in job.starts if key == "a"] == [(0, 0), (1, 1), (2, 2), (3, 3)]
    assert times(job, "b") == [0]
    assert await leftovers(world) == []


async def test_order_beats_priority_delay_and_queue(world):
    registry = await world.start(job := recording(world, order_key="key"))
    await registry.using(delay=5, priority=-1).enqueue(job, n=0)
    await registry.using(priority=9, queue="other").enqueue(job, n=1)
    await registry.using(delay=20).enqueue(job, n=2)
    await registry.enqueue(job, n=3)
    await world.advance(30)
    assert [(at, n) for at, _, n in job.starts] == [(5, 0), (6, 1), (20, 2), (21, 3)]


async def test_a_run_that_waits_for_its_order_key_shows_its_own_priority_and_due_time(world):
    registry = await world.start(job := recording(world, lasts=100, order_key="key"))
    await registry.enqueue(job)
    run = await registry.using(priority=7, delay=50).enqueue(job)
    await world.advance(1)
    for snapshot in (run, await run.refresh()):
        assert snapshot.priority == 7
        assert (snapshot.due_at - snapshot.created_at).total_seconds() == 50


async def test_a_run_holds_its_order_key_through_its_retries(world):
    registry = await world.start(job := recording(world, order_key="key", retries=2, backoff=30))
    await registry.enqueue_many(job, [{"n": 0, "fails": 2}, {"n": 1}])
    await world.advance(100)
    assert [(at, n) for at, _, n in job.starts] == [(0, 0), (31, 0), (62, 0), (63, 1)]


async def test_a_failure_frees_the_order_key_and_a_retry_joins_the_back(world):
    registry = await world.start(job := recording(world, order_key="key"))
    first, *_ = await registry.enqueue_many(job, [{"n": 0, "fails": 1}, {"n": 1}, {"n": 2}])
    await world.advance(1.5)
    await first.retry()
    await registry.enqueue(job, n=3)
    await world.advance(0.001)
    await registry.enqueue(job, n=4)
    await world.advance(10)
    assert numbers(job) == [0, 1, 2, 0, 3, 4]


@pytest.mark.parametrize("works", [True, False], ids=["through a worker", "through a node that does not work"])
async def test_cancelling_the_holder_of_an_order_key_frees_it(world, works):
    job = recording(world, order_key="key")
    await world.start(job)
    registry = await world.start(job, work=works)
    holder = await registry.using(delay="1d").enqueue(job, n=0)
    await registry.enqueue(job, n=1)
    await world.advance("1h")
    await holder.cancel()
    await world.advance()
    assert numbers(job) == [1]


async def test_purging_the_holder_of_an_order_key_frees_it_in_the_end(world):
    registry = await world.start(job := recording(world, order_key="key"))
    await registry.using(delay="1d").enqueue(job, n=0)
    await world.advance("1h")
    await registry.enqueue(job, n=1)
    assert await registry.purge(state="queued", older_than="30m") == 1
    await world.advance("10m")
    assert numbers(job) == [1]


async def test_order_survives_the_death_of_the_holders_node(world):
    job = recording(world, lasts=5, order_key="key")
    doomed = await world.start(job)
    await doomed.enqueue_many(job, [{"n": n} for n in range(3)])
    await world.advance(1)
    await world.crash(doomed)
    await world.start(job)
    await world.advance(40, every_chore=True)
    assert numbers(job) == [0, 0, 1, 2]


async def test_a_schedules_runs_take_their_place_in_the_order(world):
    registry = await world.start(job := recording(world, lasts=10, order_key="key"))
    await registry.enqueue(job, n=0)
    await registry.add_timeout("once", 1, job, kwargs={"n": 1})
    await world.advance(2)
    await registry.enqueue(job, n=2)
    await world.advance(40)
    assert [(at, n) for at, _, n in job.starts] == [(0, 0), (10, 1), (20, 2)]


async def test_enqueues_that_alternate_between_nodes_keep_their_order_in_real_time(sqlite_url):
    order = []
    job = task(name="job", order_key="key")(lambda key, n: order.append(n))
    async with running(job, store=sqlite_url) as one, running(job, store=sqlite_url) as other:
        runs = [await (one, other)[n % 2].enqueue(job, "a", n) for n in range(60)]
        await runs[-1].result(60)
    assert order == list(range(60))


async def test_a_rate_limit_applies_to_each_value_of_its_key(world):
    job = recording(world, rate_limit="2/minute", rate_limit_key="key")
    registry, _ = await world.start(job), await world.start(job)
    await registry.enqueue_many(job, [{"key": "busy", "n": n} for n in range(5)])
    await world.advance(10)
    await registry.enqueue_many(job, [{"key": "quiet"}] * 3)
    await world.advance("10m")
    assert times(job, "busy") == [0, 0, 60, 60, 120]
    assert numbers(job, "busy") == [0, 1, 2, 3, 4]
    assert times(job, "quiet") == [10, 10, 70]
    assert await leftovers(world) == []


async def test_the_values_of_a_fairness_key_take_turns(world):
    registry = await world.start(job := recording(world, fairness_key="key"), concurrency=1)
    await registry.enqueue_many(job, [{"key": key} for key in "aaaaaabbbcc"])
    await world.advance(20)
    order = "".join(key for _, key, _ in job.starts)
    assert sorted(order) == sorted("aaaaaabbbcc")
    assert max(order.index("b"), order.index("c")) <= 4
    assert order.endswith("aa")
    assert await leftovers(world) == []


async def test_a_small_tenant_does_not_wait_for_a_large_ones_backlog(world):
    registry = await world.start(job := recording(world, fairness_key="key"), concurrency=5)
    await registry.enqueue_many(job, [{"key": "large", "n": n} for n in range(3000)])
    await world.advance(2.5)
    await registry.enqueue(job, "small")
    await world.advance(2)
    assert times(job, "small") == [3]
    assert numbers(job, "large") == list(range(24))


async def test_priority_beats_fairness(world):
    registry = await world.start(job := recording(world, fairness_key="key"), concurrency=1)
    await registry.enqueue_many(job, [{"key": key} for key in "ababab"])
    await world.advance(2.5)
    await registry.using(priority=1).enqueue_many(job, [{"key": "a", "n": 1}] * 3)
    await world.advance(20)
    assert numbers(job) == [0, 0, 0, 1, 1, 1, 0, 0, 0]


async def test_a_freed_place_goes_to_a_run_in_a_queue_that_only_another_node_works_on(world):
    job = recording(world, lasts=100, concurrency=1, concurrency_key="key")
    one = await world.start(job, queues=["default"])
    await world.start(job, queues=["other"])
    await one.enqueue(job, n=0)
    await world.advance(1)
    await one.using(queue="other").enqueue(job, n=1)
    await world.advance(150)
    assert [(at, n) for at, _, n in job.starts] == [(0, 0), (100, 1)]


async def test_a_place_that_is_freed_at_shutdown_goes_to_another_node_at_once(world):
    job = recording(world, lasts=100, concurrency=1, concurrency_key="key", at_most_once=True)
    leaving = await world.start(job)
    await leaving.enqueue_many(job, [{"n": 0}, {"n": 1}])
    await world.advance(90)
    await world.start(job)
    await world.stop(leaving)
    await world.advance(1)
    assert [(at, n) for at, _, n in job.starts] == [(0, 0), (90, 1)]


@pytest.mark.parametrize(
    "options",
    [
        {"concurrency": 1, "concurrency_key": "key"},
        {"rate_limit": "1/day", "rate_limit_key": "key"},
        {"order_key": "key"},
    ],
    ids=lambda options: list(options)[-1],
)
async def test_runs_that_wait_for_a_key_are_not_read_again_while_they_wait(world, options):
    registry = await world.start(job := recording(world, lasts="1d", **options))
    await registry.enqueue_many(job, [{"n": n} for n in range(1200)])
    await world.advance(300)
    calls = count_calls(world, registry)
    await world.advance(120)
    assert len(job.starts) == 1
    assert calls["peek"] <= 1


async def test_waiting_runs_count_as_queued_and_as_work_that_needs_a_node(world):
    job = recording(world, rate_limit="1/day", rate_limit_key="key")
    worker = await world.start(job)
    await worker.enqueue_many(job, [{}] * 3)
    await world.advance(5)
    await world.stop(worker)
    registry = await world.start(job, work=False)
    assert (await registry.counts())["queued"] == 2
    assert (await registry.health()).unknown_jobs == ["job"]


async def test_many_jobs_with_backlogs_start_in_order(world):
    order = []
    jobs = [task(name=f"job{index}")(lambda n: order.append(n)) for index in range(60)]
    registry = await world.start(*jobs, concurrency=1)
    rng = random.Random(1)
    for n in range(200):
        await registry.enqueue(rng.choice(jobs), n)
    await registry.using(priority=1).enqueue(jobs[0], -1)
    await world.advance()
    assert order == list(range(-1, 200))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"order_key": "kee"}, "order_key 'kee' is not one of its arguments. Did you mean 'key'"),
        ({"fairness_key": "tenant"}, "fairness_key 'tenant' is not one of its arguments. They are key, n"),
        ({"rate_limit_key": "key"}, "rate_limit_key needs a limit"),
        ({"expires": 0}, "expires: expected a duration"),
    ],
)
async def test_a_bad_key_option_stops_startup(world, options, words):
    with pytest.raises(ConfigurationError, match=words):
        await world.start(recording(world, **options))


async def test_a_local_schedule_cannot_have_an_order_key(world):
    with pytest.raises(ConfigurationError, match="order_key needs the store"):
        await world.start(interval(1, distributed=False, order_key="key")(lambda key=1: None))


COMBINATIONS = [
    {"concurrency": 2, "concurrency_key": "key"},
    {"rate_limit": "2/5s", "rate_limit_key": "key"},
    {"order_key": "key"},
    {"fairness_key": "key"},
    {"fairness_key": "other", "concurrency": 3},
    {"concurrency": 2, "concurrency_key": "key", "rate_limit": "2/5s", "rate_limit_key": "key", "fairness_key": "key"},
    {"order_key": "key", "fairness_key": "other", "concurrency": 2, "concurrency_key": "other"},
    {"concurrency": 2, "concurrency_key": "other", "rate_limit": "2/5s", "rate_limit_key": "key"},
]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("options", COMBINATIONS, ids=lambda options: "+".join(options))
async def test_keys_hold_and_every_run_ends_through_races_lost_replies_and_crashes(world, options, seed):
    rng = random.Random(seed)
    starts, at_once, breaches = [], Counter(), []

    @task(retries=1, backoff=1, **options)
    async def job(ctx: JobContext, key: int, other: int, n: int, lasts: int):
        starts.append((world.elapsed, key, n))
        values = {"key": key, "other": other, None: 0}
        limits = {("order", key): 1} if "order_key" in options else {}
        if "concurrency" in options:
            limits["places", values[options.get("concurrency_key")]] = options["concurrency"]
        at_once.update(list(limits))
        breaches.extend(limit for limit, most in limits.items() if at_once[limit] > most)
        try:
            await world.sleep(lasts)
        finally:
            at_once.subtract(list(limits))
        assert n % 7 or ctx.attempt > 1

    async def unreliable(operation, call):
        for _ in range(rng.randrange(4)):
            await asyncio.sleep(0)
        fate = rng.random() if operation in ("swap", "update", "peek", "due") else 1
        if fate < 0.01:
            raise ConnectionError("not sent")
        answer = await call()
        for _ in range(rng.randrange(4)):
            await asyncio.sleep(0)
        if fate < 0.02:
            raise ConnectionError("no reply")
        return answer

    async def start():
        node = await world.start(job, concurrency=rng.randint(1, 4))
        world.line(node).intercept = unreliable
        return node

    nodes, runs = [await start() for _ in range(3)], []
    for step in range(30):
        for _ in range(rng.randrange(6)):
            call = {"key": rng.randrange(3), "other": rng.randrange(3), "n": len(runs), "lasts": rng.randrange(3)}
            runs.append(await rng.choice(nodes).using(priority=rng.randrange(2)).enqueue(job, **call))
        await world.advance(rng.choice([0, 0.001, 1, 2]), every_chore=True)
        if step % 10 == 5:
            await rng.choice([world.crash, world.stop])(nodes.pop(0))
            nodes.append(await start())
    for _ in range(100):
        if (await nodes[0].counts())["succeeded"] == len(runs):
            break
        await world.advance(5, every_chore=True)
    assert (await nodes[0].counts())["succeeded"] == len(runs)
    assert breaches == []
    by_key = defaultdict(list)
    for at, key, n in starts:
        by_key[key].append((at, n))
    for some in by_key.values():
        if "order_key" in options:
            assert all(earlier[1] <= later[1] for earlier, later in pairwise(some))
        if "rate_limit" in options:
            assert all(last[0] - first[0] >= 4.999 for first, last in zip(some, some[2:], strict=False))
    await world.advance("15m")
    assert await leftovers(world) == []
