"""What becomes of a schedule, its runs and its waiting fires when it is removed, stopped or changed."""

import asyncio

import pytest

from fastapi_cron import Event, JobContext, JobNotFoundError, cron, interval, task
from tests.engine.test_firing import everywhere, recorder
from tests.support import heard


@task
async def noop(): ...


@pytest.mark.parametrize("distributed", [True, False], ids=["distributed", "local"])
async def test_a_schedule_that_only_another_node_declares_cannot_be_removed(world, distributed):
    other = await world.start(noop, schedules=[{"job": noop, "every": 10, "name": "x", "distributed": distributed}])
    await (job := await other.get("x")).stop()
    registry = await world.start(noop)
    with pytest.raises(JobNotFoundError):
        await registry.remove("x")
    await world.advance(30, every_chore=True)
    assert (await job.status(), await other.runs("x")) == ("stopped", [])


@pytest.mark.parametrize("nodes", [1, 2])
async def test_of_two_removals_at_once_only_one_succeeds(world, nodes):
    one = await world.start(noop)
    two = one if nodes == 1 else await world.start(noop)
    await one.add_cron("x", "@daily", noop)
    events = [heard(each, Event.JOB_DESTROYED) for each in {one, two}]
    answers = await asyncio.gather(one.remove("x"), two.remove("x"), return_exceptions=True)
    assert {type(each) for each in answers} == {type(None), JobNotFoundError}
    assert (sum(map(len, events)), await one.exists("x")) == (1, False)


@pytest.mark.parametrize("name", ["added", "local", "from settings", "job"])
async def test_a_triggered_run_is_not_retried_once_its_schedule_is_removed(world, name):
    @cron("@yearly", retries=3, backoff=0)
    async def job():
        await world.sleep(5)
        raise KeyError

    registry = await world.start(job, schedules=[{"job": job, "cron": "@yearly", "name": "from settings"}])
    await registry.add_cron("added", "@yearly", job)
    await registry.add_cron("local", "@yearly", job, distributed=False)
    events = heard(registry, Event.EXECUTION_STARTED, Event.EXECUTION_CANCELLED)
    await (await registry.get(name)).trigger()
    await world.advance(1)
    await registry.remove(name)
    await world.advance(60)
    assert [event.reason for event in events] == [None, "its schedule was removed"]


async def test_an_enqueued_run_of_a_local_job_is_retried_and_moves_its_schedule(world):
    @interval("1h", distributed=False, retries=1, backoff=0)
    async def job(ctx: JobContext):
        ctx.reschedule("5m")
        assert ctx.attempt == 2

    registry = await world.start(job)
    run = await registry.enqueue(job)
    await world.advance()
    assert (await run.refresh()).state == "succeeded"
    assert ((await registry.get(job)).next_run() - world.now).total_seconds() == 300


@everywhere
@pytest.mark.parametrize("sort", ["declared", "added"])
async def test_a_stop_reports_the_waiting_fires_that_it_drops(world, distributed, sort, caplog):
    options = {"missed": "all", "distributed": distributed}
    job = recorder(world, interval(10, **options) if sort == "declared" else task, lasts=5)
    registry = await world.start(job)
    handle = await (registry.get(job) if sort == "declared" else registry.add_interval("x", 10, job, **options))
    events = heard(registry, Event.EXECUTION_SKIPPED)
    world.jump(52)
    await world.advance(1)
    await handle.stop()
    await handle.start()
    await world.advance(6)
    reason = "4 waiting fires were dropped, as the schedule was stopped"
    assert (job.fires, [(event.count, event.reason) for event in events]) == ([10], [(4, reason)])
    assert reason in caplog.text
    assert [skip.reason for skip in await handle.skips(1)] == [reason] * distributed


@everywhere
@pytest.mark.parametrize("action", ["removed", "changed"])
async def test_a_removal_or_a_change_reports_the_waiting_fire_that_it_drops(world, distributed, action):
    registry = await world.start(job := recorder(world, task, lasts=50))
    await registry.add_interval("x", 10, job, overlap="queue", distributed=distributed)
    events = heard(registry, Event.EXECUTION_SKIPPED)
    await world.advance(25)
    if action == "removed":
        await registry.remove("x")
    else:
        await registry.add_interval("x", "1h", job, distributed=distributed, replace=True)
    assert [event.reason for event in events] == [f"1 waiting fire was dropped, as the schedule was {action}"]


async def test_a_deploy_that_changes_a_schedule_reports_the_waiting_fire_that_it_drops(world):
    await world.start(recorder(world, interval(10, overlap="queue"), lasts=50))
    await world.advance(25)
    registry = await world.start(recorder(world, interval("1h")))
    (skip,) = await (await registry.get("job")).skips()
    assert skip.reason == "1 waiting fire was dropped, as the schedule was changed"


async def test_a_name_that_is_a_schedule_or_has_been_removed_is_said_to_be_so(world):
    registry = await world.start(noop, schedules=[{"job": noop, "cron": "@daily", "name": "spec"}])
    with pytest.raises(JobNotFoundError, match="'spec' is a schedule of the job 'noop'"):
        await registry.enqueue("spec")
    await registry.remove("spec")
    with pytest.raises(JobNotFoundError, match="'spec' has been removed"):
        await registry.remove("spec")
