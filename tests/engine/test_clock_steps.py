"""The store's clock jumps ahead, or is set back."""

import time
from datetime import timedelta

import pytest

from fastapi_cron import JobContext, cron, interval, task
from fastapi_cron._engine.storage import availability
from fastapi_cron._engine.upkeep.pruner import Pruner
from fastapi_cron.stores import MemoryStore
from tests.support import eventually, running

YEAR = 365 * 24 * 3600 * 1000
SET_BACK = "clock was set back"


async def a_year_ahead_for_two_seconds(world):
    world.clock.jump(YEAR)
    await world.advance(2)


def adjustable_store():
    """A store, and a list whose one item says by how many milliseconds its clock is ahead."""
    offset = [0]
    return MemoryStore(lambda: time.time_ns() // 1_000_000 + offset[0]), offset


async def test_a_rate_limited_job_resumes_after_a_large_step_back():
    store, offset = adjustable_store()
    starts = []

    @task(rate_limit="1/second")
    async def job(ctx: JobContext):
        starts.append(ctx.now().timestamp() > time.time() + 3600)

    async with running(job, store=store, lease="1s") as registry:
        await registry.enqueue_many(job, [{}] * 100)
        offset[0] = YEAR
        await eventually(lambda: any(starts))
        offset[0] = 0
        await eventually(lambda: not starts[-1], 10)


@pytest.mark.parametrize("kind", ["stored", "local", "added", "added local"])
async def test_schedules_resume_after_a_large_step_back(kind, caplog):
    store, offset = adjustable_store()
    fires = []

    async def tick(ctx: JobContext):
        fires.append(ctx.scheduled_at.timestamp() > time.time() + 3600)

    distributed = "local" not in kind
    job = task(tick) if "added" in kind else interval("50ms", distributed=distributed)(tick)
    async with running(job, store=store, lease="1s") as registry:
        if "added" in kind:
            await registry.add_interval("added", "50ms", job, distributed=distributed)
        offset[0] = YEAR
        await eventually(lambda: any(fires))
        offset[0] = 0
        await eventually(lambda: not fires[-1], 10)
        await eventually(lambda: SET_BACK in caplog.text)


@pytest.mark.parametrize("kind", ["declared", "added"])
@pytest.mark.parametrize("downtime", ["restart", "long gone"])
async def test_schedules_resume_if_the_clock_was_corrected_while_no_node_ran(world, kind, downtime, caplog):
    fires = []

    async def tick():
        fires.append(world.elapsed)

    job = task(tick) if kind == "added" else cron("0 * * * *")(tick)
    registry = await world.start(job)
    if kind == "added":
        await registry.add_cron("added", "0 * * * *", job)
    await a_year_ahead_for_two_seconds(world)
    await (world.stop if downtime == "restart" else world.crash)(registry)
    world.clock.jump(-YEAR)
    fires.clear()
    await world.start(job)
    await world.advance(10, every_chore=True)
    await world.advance("2h")
    assert fires == [3600, 7200]
    assert caplog.text.count(SET_BACK) == 1


async def test_a_stop_outlasts_the_correction_and_start_resumes_from_the_present(world):
    job = cron("0 * * * *", name="job")(lambda: None)
    registry = await world.start(job)
    await a_year_ahead_for_two_seconds(world)
    await (await registry.get(job)).stop()
    await world.stop(registry)
    world.clock.jump(-YEAR)
    registry = await world.start(job)
    await world.advance(10, every_chore=True)
    handle = await registry.get(job)
    assert await handle.status() == "stopped"
    await handle.start()
    assert handle.next_run() - world.now < timedelta(hours=1)


async def test_the_correction_moves_only_what_was_written_while_the_clock_was_ahead(world):
    job = task(name="job")(lambda: None)
    registry = await world.start(job, interval("1h", name="hourly")(lambda: None))
    distant = await registry.using(delay="800d").enqueue(job)
    reminder = (await registry.add_timeout("reminder", "800d", job)).next_run()
    rare = (await registry.add_interval("rare", "800d", job, immediately=True)).name
    await world.advance(1)
    rare_fire = (await registry.get(rare)).next_run()
    await a_year_ahead_for_two_seconds(world)
    delayed = await registry.using(delay="1h").enqueue(job)
    await world.stop(registry)
    world.clock.jump(-YEAR)
    registry = await world.start(job, interval("1h", name="hourly")(lambda: None))
    await world.advance(10, every_chore=True)
    assert (await registry.get_run(delayed.id)).due_at - world.now <= timedelta(hours=1)
    assert (await registry.get_run(distant.id)).due_at == distant.due_at
    assert (await registry.get("reminder")).next_run() == reminder
    assert len(await registry.runs(rare)) == 1
    assert (await registry.get(rare)).next_run() == rare_fire


async def test_a_small_step_back_is_waited_out_and_repeats_no_fire(world, caplog):
    fires = []
    job = cron("0 * * * *", name="job")(lambda: fires.append(world.elapsed))
    registry = await world.start(job)
    await world.advance("2h")
    await world.stop(registry)
    world.clock.jump(-90 * 60 * 1000)
    await world.start(job)
    await world.advance("150m")
    assert fires == [3600, 7200, 10800]
    assert SET_BACK not in caplog.text


@pytest.fixture
def prunings(monkeypatch):
    """Makes the pruner frequent, and gathers the instants of its turns."""
    turns = []
    step = Pruner.step

    async def counted(self):
        now = self._clock.now()
        await step(self)
        turns.append(now)

    monkeypatch.setattr(Pruner, "interval", 20)
    monkeypatch.setattr(Pruner, "step", counted)
    return turns


async def test_nothing_is_pruned_while_the_clock_is_far_ahead_for_longer_than_a_lease(prunings):
    store, offset = adjustable_store()
    job = task(name="job")(lambda: 7)
    async with running(job, store=store, lease="1s") as registry:
        await (await registry.enqueue(job)).result(10)
        offset[0] = YEAR
        jumped = await eventually(lambda: next((now for now in prunings if now > time.time() * 1000 + YEAR / 2), None))
        await eventually(lambda: prunings[-1] > jumped + 1500)
        assert len(await registry.runs(job)) == 1


async def test_pruning_resumes_after_the_clock_was_corrected(prunings, monkeypatch):
    monkeypatch.setattr(availability, "PRUNING_PAUSE", 100)
    store, offset = adjustable_store()
    job = task(name="job", keep="1m")(lambda: 7)
    async with running(job, store=store, lease="1s") as registry:
        for offset[0] in (YEAR, 0):
            await eventually(lambda: prunings and abs(prunings[-1] - time.time() * 1000 - offset[0]) < YEAR / 2)
        await (await registry.enqueue(job)).result(10)
        offset[0] = 120_000

        async def is_pruned():
            return not await registry.runs(job)

        await eventually(is_pruned)
