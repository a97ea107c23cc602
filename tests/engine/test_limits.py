"""Fleet-wide concurrency and rate limits."""

import asyncio
from collections import Counter

import pytest

from fastapi_cron import ConfigurationError, interval, task


def timed(world, decorator, lasts=10):
    starts = []

    async def job(key: str = ""):
        starts.append((world.elapsed, key))
        await world.sleep(lasts)

    job.starts = starts
    return decorator(job)


async def test_two_nodes_claiming_at_once_respect_the_limit(world):
    job = timed(world, task(concurrency=1))
    nodes = [await world.start(job), await world.start(job)]

    async def in_step(operation, call):
        await asyncio.sleep(0)
        return await call()

    await nodes[0].enqueue_many(job, [{}] * 3)
    for node in nodes:
        world.line(node).intercept = in_step
    await world.advance(35)
    assert [at for at, _ in job.starts] == [0, 10, 20]


async def test_a_dead_holders_slot_is_freed(world):
    job = timed(world, task(concurrency=1), lasts=100)
    doomed = await world.start(job)
    await doomed.enqueue_many(job, [{"key": "a"}, {"key": "b"}])
    await world.advance(1)
    await world.start(job)
    await world.crash(doomed)
    await world.advance(150, every_chore=True)
    assert [key for _, key in job.starts] == ["a", "a", "b"]
    assert 10 <= job.starts[1][0] <= 15
    assert job.starts[2][0] == job.starts[1][0] + 100


async def test_a_node_that_dies_between_admission_and_claim_does_not_keep_the_slot(world):
    job = timed(world, task(concurrency=1))
    doomed = await world.start(job)

    async def lose_the_claim(operation, call):
        return [False] * len(call.args[0]) if operation == "update" else await call()

    world.line(doomed).intercept = lose_the_claim
    await doomed.enqueue(job)
    await world.advance()
    await world.crash(doomed)
    await world.start(job)
    await world.advance(5)
    assert len(job.starts) == 1


async def test_the_limit_is_per_key_and_a_full_key_holds_up_nothing_else(world):
    job, other = timed(world, task(concurrency=2, concurrency_key="key")), timed(world, task(name="other"))
    registry, _ = await world.start(job, other), await world.start(job, other)
    await registry.using(priority=1).enqueue_many(job, [{"key": "busy"}] * 500)
    await registry.enqueue_many(job, [{"key": "a"}, {}, {"key": ""}, {}])
    await registry.enqueue(other)
    await world.advance(5)
    await registry.enqueue(job, "late")
    await world.advance(6)
    assert Counter(job.starts) == {
        (0, "busy"): 2,
        (0, "a"): 1,
        (0, ""): 2,
        (5, "late"): 1,
        (10, "busy"): 2,
        (10, ""): 1,
    }
    assert other.starts == [(0, "")]


async def test_limited_and_unlimited_jobs_share_one_order(world):
    order = []
    limited, free = (
        task(name="limited", concurrency=5)(lambda n: order.append(n)),
        task(name="free")(lambda n: order.append(n)),
    )
    registry = await world.start(limited, free, concurrency=1)
    for priority, job in enumerate([limited, free, free, limited, free]):
        await registry.using(priority=priority).enqueue(job, priority)
    await world.advance()
    assert order == [4, 3, 2, 1, 0]


async def test_the_rate_limit_holds_in_every_window_across_the_fleet(world):
    job, other = timed(world, task(rate_limit="3/minute"), lasts=1), timed(world, task(name="other"))
    registry, _ = await world.start(job, other), await world.start(job, other)
    await registry.enqueue(job)
    await world.advance(50)
    await registry.enqueue_many(job, [{}] * 6)
    await registry.enqueue(other)
    await world.advance("10m")
    assert [at for at, _ in job.starts] == [0, 50, 50, 60, 110, 110, 120]
    assert other.starts == [(50, "")]


@pytest.mark.parametrize(
    ("limit", "starts"), [({"concurrency": 1}, [5, 15, 25]), ({"rate_limit": "1/8s"}, [5, 13, 21, 29])]
)
async def test_limits_apply_to_scheduled_runs(world, limit, starts):
    job = timed(world, interval(5, overlap="allow", **limit))
    await world.start(job)
    await world.advance(30)
    assert [at for at, _ in job.starts] == starts


async def test_schedules_stacked_on_a_task_share_its_limit(world):
    job = timed(world, lambda job: interval(5)(interval(5)(task(concurrency=1)(job))))
    await world.start(job)
    await world.advance(16)
    assert [at for at, _ in job.starts] == [5, 15]


async def test_a_local_schedule_cannot_drop_its_targets_limit(world):
    registry = await world.start(job := timed(world, task(concurrency=1)))
    with pytest.raises(ConfigurationError, match="concurrency needs the store"):
        await registry.add_interval("local", 1, job, distributed=False)


async def test_a_key_does_not_depend_on_the_order_of_a_dict(world):
    @task(concurrency=1, concurrency_key="key")
    async def job(key: dict[str, int]):
        await world.sleep(10)

    registry = await world.start(job)
    await registry.enqueue_many(job, [{"key": {"a": 1, "b": 2}}, {"key": {"b": 2, "a": 1}}])
    await world.advance(1)
    assert (await registry.counts())["running"] == 1


async def test_added_schedules_and_other_queues_share_their_jobs_limit(world):
    registry = await world.start(job := timed(world, task(concurrency=1)))
    for name in "ab":
        await registry.add_timeout(name, 1, job)
    await registry.enqueue(job)
    await registry.using(queue="other").enqueue(job)
    await world.advance(50)
    assert [at for at, _ in job.starts] == [0, 10, 20, 30]


async def test_a_default_concurrency_limits_each_job_by_itself(world):
    one, other = timed(world, task(name="one")), timed(world, task(name="other"))
    nodes = [await world.start(one, other, defaults={"concurrency": 2}) for _ in range(2)]
    for job in (one, other):
        await nodes[0].enqueue_many(job, [{}] * 3)
    await world.advance(15)
    assert [at for at, _ in one.starts] == [at for at, _ in other.starts] == [0, 0, 10]
