"""`job.backfill`. The world begins on Monday 4 January 2027, at midnight."""

import asyncio
from datetime import UTC, date, datetime

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from fastapi_cron import ConfigurationError, JobContext, ScheduleModule, cron, interval, task, timeout
from fastapi_cron.testing import FakeTime
from tests.servers import SHARED_STORES
from tests.support import running

DAILY = "0 9 * * *"


class Recorder:
    """A job that takes some virtual time, and records its fires."""

    def __init__(self, world):
        self.world = world
        self.started = []
        self.running = self.most_at_once = 0

    def job(self, decorator, takes="15s"):
        async def work(ctx: JobContext):
            self.started.append(f"{ctx.scheduled_at:%m-%d %H:%M}")
            self.running += 1
            self.most_at_once = max(self.most_at_once, self.running)
            await self.world.sleep(takes)
            self.running -= 1

        return decorator(work)


@pytest.fixture
def recorder(world):
    return Recorder(world)


@pytest.fixture(params=["declared", "added", "local"])
def start(request, world, recorder):
    """Returns the handle of a schedule, made in each of the ways to make one."""

    async def start(text=DAILY, takes="15s", **options):
        calendars = {"de": {date(2027, 1, 1)}}
        if request.param == "added":
            registry = await world.start(recorder.job(task(name="work"), takes), calendars=calendars)
            return await registry.add_cron("mine", text, "work", **options)
        decorator = cron(text, name="mine", distributed=request.param == "declared", **options)
        return await (await world.start(recorder.job(decorator, takes), calendars=calendars)).get("mine")

    return start


def fires(runs):
    return [f"{run.scheduled_at:%m-%d %H:%M}" for run in runs]


async def test_runs_go_oldest_first_and_one_at_a_time(world, recorder, start):
    job = await start()
    runs = await job.backfill("2027-01-01 09:00", "2027-01-03 09:00")
    await world.advance("10m")
    assert recorder.started == fires(runs) == ["01-01 09:00", "01-02 09:00", "01-03 09:00"]
    assert recorder.most_at_once == 1


async def test_runs_go_together_if_overlap_is_allowed(world, recorder, start):
    job = await start(overlap="allow")
    await job.backfill("3d", "now")
    await world.advance("10m")
    assert recorder.most_at_once == 3


@pytest.mark.parametrize("overlap", ["skip", "allow"])
async def test_a_repeated_call_returns_the_unfinished_runs(world, recorder, start, overlap):
    job = await start(overlap=overlap)
    first = await job.backfill("3d", "now")
    await world.advance("10s")
    again = await job.backfill("4d", "now")
    await world.advance("10m")
    assert [run.id for run in again[1:]] == [run.id for run in first]
    assert len(recorder.started) == 4


async def test_a_finished_fire_is_run_again(world, recorder, start):
    job = await start()
    for _ in range(2):
        await job.backfill("1d", "now")
        await world.advance("10m")
    assert recorder.started == ["01-03 09:00", "01-03 09:00"]


async def test_calls_on_two_nodes_at_once_make_each_run_once(world, recorder):
    work = recorder.job(cron(DAILY, name="mine"))
    jobs = [await (await world.start(work)).get("mine") for _ in range(2)]
    await asyncio.gather(*(job.backfill("3d", "now") for job in jobs))
    await world.advance("10m")
    assert recorder.started == ["01-01 09:00", "01-02 09:00", "01-03 09:00"]


async def test_a_run_that_starts_during_a_repeated_call_is_not_doubled(world, recorder):
    work = recorder.job(cron(DAILY, name="mine"))
    caller = await world.start(work, work=False)
    job = await caller.get("mine")
    (first,) = await job.backfill("1d", "now")

    inserting = asyncio.Event()

    async def delay_the_insert(operation, call):
        if operation == "insert":
            inserting.set()
            await world.sleep("3s")
        return await call()

    world.line(caller).intercept = delay_the_insert
    repeating = asyncio.create_task(job.backfill("1d", "now"))
    await inserting.wait()
    await world.start(work)
    await world.advance("10m")
    (again,) = await repeating
    assert again.id == first.id
    assert recorder.started == ["01-03 09:00"]


@pytest.mark.parametrize("overlap", ["skip", "queue"])
async def test_a_live_fire_waits_and_goes_next(world, recorder, start, overlap):
    job = await start("15 0 0 * * *", takes="10s", overlap=overlap)
    await job.backfill("3d", "now")
    await world.advance("1m")
    assert recorder.started == ["01-01 00:00", "01-02 00:00", "01-04 00:00", "01-03 00:00"]
    assert recorder.most_at_once == 1


async def test_only_one_live_fire_waits(world, recorder, start):
    job = await start("1,2 0 * * *", takes="150s")
    await job.backfill("2027-01-03 00:02", "now")
    await world.advance("10m")
    assert recorder.started == ["01-03 00:02", "01-04 00:01"]


async def test_live_fires_overlap_as_before_once_the_backfill_is_over(world, recorder, start):
    job = await start("2,3 0 * * *", takes="90s")
    await job.backfill("2027-01-03 00:03", "now")
    await world.advance("10m")
    assert recorder.started == ["01-03 00:03", "01-04 00:02"]


async def test_a_backfill_survives_its_node(world, recorder):
    work = recorder.job(cron(DAILY, name="mine"))
    first = await world.start(work)
    await (await first.get("mine")).backfill("2d", "now")
    await world.advance("10s")
    await world.crash(first)
    await world.start(work)
    await world.advance("2m", every_chore=True)
    assert recorder.started == ["01-02 09:00", "01-02 09:00", "01-03 09:00"]


async def test_a_cancelled_run_holds_up_no_other(world, recorder, start):
    job = await start()
    runs = await job.backfill("3d", "now")
    await runs[1].cancel()
    await world.advance("10m")
    assert recorder.started == ["01-01 09:00", "01-03 09:00"]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        (DAILY, {"calendar": "de"}, ["12-31 09:00", "01-02 09:00"]),
        ("0 9 1 * *", {"calendar": "de", "on_holiday": "before"}, ["12-31 09:00"]),
        (DAILY, {"starts_at": "2027-01-01", "ends_at": "2027-01-02"}, ["01-01 09:00"]),
        ("every 2 days at 9am", {}, ["12-31 09:00", "01-02 09:00"]),
        ("every 30 hours", {}, ["12-31 06:00", "01-01 12:00", "01-02 18:00"]),
        ("0 23 * * *", {"timezone": "Asia/Tokyo", "disabled": True}, ["12-31 23:00", "01-01 23:00", "01-02 23:00"]),
    ],
)
async def test_the_fires_are_the_schedules_own_and_a_date_is_a_whole_day(start, text, options, expected):
    job = await start(text, **options)
    assert fires(await job.backfill(date(2026, 12, 31), "2027-01-02")) == expected


async def test_excluded_fires_are_left_out(world, recorder):
    registry = await world.start(recorder.job(cron(DAILY, name="mine", exclude=lambda fire: fire.day == 2)))
    assert fires(await (await registry.get("mine")).backfill("3d", "now")) == ["01-01 09:00", "01-03 09:00"]


@pytest.mark.parametrize(
    ("decorator", "bounds", "reason"),
    [
        (cron(DAILY), ("1d", "in 1 minute"), "end is in the future"),
        (cron(DAILY), ("1d", "2027-01-05"), "end is in the future"),
        (cron(DAILY), ("1d", "2d"), "start is after end"),
        (cron(DAILY), (datetime(2027, 1, 1, tzinfo=UTC).replace(tzinfo=None), "now"), "start: .* no time zone"),
        (cron(DAILY), ("last tuesday", "now"), "start: "),
        (interval("1ms", disabled=True), ("100w", "now"), "more than 10,000 fires.*can end at 2025-02-03T00:00:09.999"),
        (timeout("1d"), ("1d", "now"), "no repeating schedule"),
        (task, ("1d", "now"), "no repeating schedule"),
    ],
)
async def test_a_mistake_is_refused_and_makes_no_run(world, recorder, decorator, bounds, reason):
    work = recorder.job(decorator)
    registry = await world.start(work)
    with pytest.raises(ConfigurationError, match=reason):
        await (await registry.get(work)).backfill(*bounds)
    assert await registry.runs() == []


def test_a_backfill_runs_in_fake_time():
    @cron("every other tuesday at 9am")
    def work(): ...

    app = FastAPI(lifespan=ScheduleModule(services=[work]))
    with FakeTime(app, now="2027-01-04") as time, TestClient(app):
        made = time.registry.get(work).backfill("2026-12-01", "now")
        assert fires(time.drain()) == fires(made) == ["12-08 09:00", "12-22 09:00"]


@pytest.mark.parametrize("kind", SHARED_STORES)
async def test_a_backfill_keeps_its_order_on_a_real_store(kind, url_of, namespace):
    seen = []

    @cron(DAILY, disabled=True)
    async def work(ctx: JobContext):
        seen.append(ctx.scheduled_at)

    async with running(work, store=url_of(kind), namespace=namespace) as registry:
        job = await registry.get(work)
        runs = await job.backfill("2021-01-01", "2021-01-30")
        await runs[-1].result(80 if kind == "mongodb" else 20)  # MongoDB may be running under emulation.
    assert seen == [datetime(2021, 1, day, 9, tzinfo=UTC) for day in range(1, 31)]
