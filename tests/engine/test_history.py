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


@pytest.mark.parametrize(
    ("outcome", "kept", "gone"), [("failure", "29d", "2d"), ("result", "23h", "2h"), ("unstorable", "23h", "2h")]
)
async def test_failures_and_results_stay_their_time_however_many(world, outcome, kept, gone, caplog):
    @task
    async def job():
        if outcome == "failure":
            raise ValueError
        return 1 if outcome == "result" else object()

    caplog.set_level("CRITICAL", "fastapi_cron")
    registry = await world.start(job, concurrency=250)
    await registry.enqueue_many(job, [{}] * 10_100)
    for wait in ("11m", "1m", kept):
        await world.advance(wait)
    assert sum((await registry.counts()).values()) == 10_100
    await world.advance(gone)
    assert sum((await registry.counts()).values()) == 0


async def test_trimming_a_busy_job_spares_its_failures_and_results(world):
    @task
    async def job(outcome: str = ""):
        assert outcome != "failure"
        return outcome or None

    registry = await world.start(job, concurrency=250)
    failure, result, plain = await registry.enqueue_many(job, [{"outcome": "failure"}, {"outcome": "result"}, {}])
    await registry.enqueue_many(job, [{}] * 10_100)
    await world.advance("11m")
    await world.advance("1m")
    assert {run.id for run in await registry.runs(limit=20_000)} & {failure.id, result.id, plain.id} == {
        failure.id,
        result.id,
    }


@pytest.mark.parametrize("how", ["enqueue", "trigger"])
async def test_runs_made_by_hand_do_not_push_out_a_schedules_history(world, how):
    job = interval("1h", name="job")(lambda: None)
    registry = await world.start(job)
    await world.advance("5h")
    fired = {run.id for run in await registry.runs(job)}
    for _ in range(120):
        await (registry.enqueue(job) if how == "enqueue" else (await registry.get(job)).trigger())
        await world.advance(1)
    await world.advance("2h")
    assert len(fired) == 5
    assert fired <= {run.id for run in await registry.runs(job, limit=1000)}


async def test_a_frequent_schedules_results_stay_their_day(world):
    registry = await world.start(interval("5m", name="job")(lambda: 1))
    await world.advance("23h")
    assert len(await registry.runs("job", limit=1000)) == 23 * 12
    await world.advance("25h1m")
    assert len(await registry.runs("job", limit=1000)) == 24 * 12


async def test_a_schedules_successes_do_not_push_out_its_failure(world):
    calls = []

    @interval("1m")
    async def job():
        calls.append(1)
        assert len(calls) > 1

    registry = await world.start(job)
    await world.advance("3h")
    assert len(await registry.runs(job, "failed")) == 1


async def test_successes_do_not_push_a_failure_out_of_a_local_history(world):
    @interval("1s", distributed=False)
    async def job():
        assert world.elapsed > 1

    registry = await world.start(job)
    await world.advance(300)
    assert len(await registry.runs("job", state="failed")) == 1


async def test_a_local_history_of_failures_is_bounded_and_still_takes_successes(world):
    @interval("1s", distributed=False)
    async def job():
        assert world.elapsed > 250

    registry = await world.start(job)
    await world.advance(400)
    assert [run.state for run in await registry.runs("job", limit=1000)] == ["succeeded"] * 100 + ["failed"] * 100
