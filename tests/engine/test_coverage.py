"""Which node takes which work, and how the fleet tells that none does."""

import pytest

from fastapi_cron import cron, interval, task
from tests.engine.test_firing import recorder


async def unknown(registry):
    return (await registry.health()).unknown_jobs


@pytest.mark.parametrize("options", [{"queues": ["default"]}, {"work": False}], ids=["queues", "work"])
async def test_a_declared_schedule_that_no_node_fires_is_named_until_one_does(world, caplog, options):
    job = recorder(world, cron("@hourly", queue="reports"))
    registry = await world.start(job, **options)
    await world.advance("1h30s")
    assert await unknown(registry) == []
    await world.advance("2m")
    assert await unknown(registry) == ["job"]
    assert "No live node can take the runs or schedules of 'job'" in caplog.text
    await world.start(job)
    assert await unknown(registry) == []


async def test_starts_and_rolling_deploys_name_no_schedule(world, caplog):
    job = recorder(world, interval(1))
    await world.stop(await world.start(job))
    world.jump("1d")
    web = await world.start(job, work=False)
    for _ in range(3):
        await world.advance(45, every_chore=True)
        assert await unknown(web) == []
        worker = await world.start(job)
        await world.advance(45, every_chore=True)
        await world.stop(worker)
    assert "No live node" not in caplog.text


async def test_a_schedule_that_is_stopped_or_switched_off_everywhere_is_not_named(world):
    off, stopped = recorder(world, cron("* * * * *")), recorder(world, interval(10, name="stopped"))
    web = await world.start(off, stopped, cron_jobs=False, work=False)
    await world.start(off, stopped, cron_jobs=False, intervals=False)
    await (await web.get("stopped")).stop()
    await web.add_cron("added", "* * * * *", off)
    await world.advance("10m")
    assert await unknown(web) == []


async def test_a_queued_run_goes_by_the_kind_of_its_schedule_not_of_its_job(world):
    job = recorder(world, interval("1h"))
    schedules = [{"job": job, "cron": "@hourly", "name": "hourly"}]
    firing = await world.start(job, schedules=schedules)
    await firing.pause_queue("default")
    await world.advance("1h")
    await world.stop(firing)
    registry = await world.start(job, schedules=schedules, intervals=False)
    web = await world.start(job, schedules=schedules, work=False)
    await registry.resume_queue("default")
    await world.advance(5)
    assert {run.job: run.state for run in await web.runs()} == {"hourly": "succeeded", "job": "queued"}
    assert await unknown(web) == ["job"]


async def test_triggered_tasks_and_added_schedules_wait_for_the_nodes_concurrency(world):
    registry = await world.start(job := recorder(world, task, lasts=10), concurrency=1)
    for handle in (await registry.get(job), await registry.get(job), await registry.add_cron("x", "@yearly", job)):
        await handle.trigger()
    await world.advance(60)
    assert job.starts == [0, 10, 20]


@pytest.mark.parametrize(("lease", "earliest", "latest"), [(2, 2, 5), (0.4, 1, 2), (30, 30, 33)])
async def test_an_added_schedules_own_lease_decides_when_its_run_is_rescued(world, lease, earliest, latest):
    registry = await world.start(job := recorder(world, task, lasts=100))
    await registry.add_timeout("x", 0, job, lease=lease)
    await world.advance(0.5)
    await world.start(job)
    await world.advance(0.5)
    await world.crash(registry)
    await world.advance(40, every_chore=True)
    assert len(job.starts) == 2
    assert earliest <= job.starts[1] <= latest


async def test_a_live_node_keeps_a_run_whose_added_schedule_has_a_short_lease(world):
    registry = await world.start(job := recorder(world, task, lasts=20))
    await world.start(job, work=False)
    await registry.add_timeout("x", 0, job, lease=0.4)
    await world.advance(30)
    assert [each.outcome for each in (await registry.runs("x"))[0].attempts] == ["succeeded"]
