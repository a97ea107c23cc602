"""How long finished runs stay."""

import pytest

from fastapi_cron import ConfigurationError, interval, task


@task
async def work(fail: bool = False):
    assert not fail


@pytest.mark.parametrize("distributed", [True, False])
async def test_a_schedule_keeps_its_newest_hundred_successes_however_old(world, distributed):
    @interval("7 days", distributed=distributed)
    async def weekly(): ...

    registry = await world.start(weekly)
    await world.advance("1051 days")
    runs = await registry.runs(weekly, limit=1000)
    assert (len(runs), (world.now - runs[0].scheduled_at).days) == (100, 1)


async def test_enqueued_runs_stay_by_their_outcome_and_unfinished_ones_stay_for_ever(world):
    @task(keep="1h")
    async def brief(): ...

    async def left():
        return sorted(f"{run.job} {run.state}" for run in await registry.runs())

    registry = await world.start(work, brief)
    await registry.enqueue_many(work, [{}, {"fail": True}])
    await registry.enqueue(brief)
    await registry.using(queue="idle", delay="10 weeks").enqueue(work)
    everything = ["brief succeeded", "work succeeded", "work failed", "work queued"]
    for wait, kept in (("59m", 4), ("22h", 3), ("2h", 2), ("28d", 2), ("1d", 1)):
        await world.advance(wait)
        assert await left() == sorted(everything[-kept:])


async def test_a_busy_job_is_trimmed_to_ten_thousand_once_ten_minutes_old(world):
    registry = await world.start(work, concurrency=250)
    runs = await registry.enqueue_many(work, [{}] * 10_600)
    await world.advance("9m")
    assert (await registry.counts())["succeeded"] == 10_600
    await world.advance("2m")
    assert (await registry.runs(limit=20_000))[-1].id == runs[600].id


async def test_a_removed_schedules_history_expires(world):
    registry = await world.start(work)
    await registry.add_interval("added", "1m", work)
    await world.advance("3m")
    await registry.remove("added")
    assert len(await registry.runs("added")) == 3
    await world.advance("25h")
    assert await registry.runs() == []


async def test_purge_by_job_state_and_age(world):
    other = task(name="other")(lambda: None)
    registry = await world.start(work, other)
    await registry.enqueue_many(work, [{}, {}, {"fail": True}])
    await world.advance("1h")
    await registry.enqueue_many(other, [{}] * 2)
    await registry.enqueue(work)
    await registry.using(delay="1d").enqueue(work)
    await world.advance(1)
    assert await registry.purge(state="failed") == 1
    assert await registry.purge(older_than="30m") == 2
    assert await registry.purge(job=other) == 2
    assert await registry.purge() == 1
    assert await registry.purge(state="queued") == 1
    with pytest.raises(ConfigurationError, match="Cancel them first"):
        await registry.purge(state="running")


@pytest.mark.parametrize("distributed", [True, False])
async def test_keep_and_purge_apply_to_a_schedules_runs_wherever_they_are_kept(world, distributed):
    registry = await world.start(interval("1m", name="job", keep="5m", distributed=distributed)(lambda: None))
    await world.advance("30m30s")
    assert len(await registry.runs("job")) == 5
    assert (await registry.purge("job", older_than="2m"), len(await registry.runs("job"))) == (3, 2)
