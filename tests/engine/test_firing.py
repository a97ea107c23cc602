"""When fires become runs, in virtual time."""

import asyncio
from collections import Counter
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from fastapi_cron import Event, JobContext, cron, interval, task, timeout
from tests.support import a_world, heard

everywhere = pytest.mark.parametrize("distributed", [True, False], ids=["distributed", "local"])


def recorder(world, decorator, lasts=0):
    """A job named "job", and the seconds at which its runs were due and began."""
    fires, starts = [], []

    async def job(ctx: JobContext):
        fires.append((ctx.scheduled_at.timestamp() * 1000 - world.started) / 1000)
        starts.append(world.elapsed)
        if lasts:
            await world.sleep(lasts)

    job.fires, job.starts = fires, starts
    return decorator(job)


async def test_each_fire_runs_once_on_three_nodes(world):
    job = recorder(world, cron("* * * * * *"))
    for _ in range(3):
        await world.start(job)
    await world.advance("30s")
    assert job.fires == job.starts == list(range(1, 31))


async def test_a_local_job_runs_on_every_node_and_leaves_nothing_in_the_store(world):
    job = recorder(world, interval(10, distributed=False))
    one, _ = await world.start(job), await world.start(job)
    await world.advance("20s")
    assert job.fires == [10, 10, 20, 20]
    assert sum((await one.counts()).values()) == 0
    assert [run.state for run in await one.runs("job")] == ["succeeded"] * 2


async def test_fire_runs_once_when_the_winner_finishes_before_the_other_node_arrives(world):
    job = recorder(world, interval(10))
    _, slow = await world.start(job), await world.start(job)

    async def lag(operation, call):
        if operation == "swap":
            await world.sleep("20ms")
        return await call()

    world.line(slow).intercept = lag
    await world.advance("31s")
    assert job.fires == [10, 20, 30]


@pytest.mark.parametrize(("body", "runs", "skips"), [(1, 12, 0), (7, 6, 6)])
async def test_overlap_is_skipped_across_the_fleet(world, body, runs, skips):
    job = recorder(world, interval(5), lasts=body)
    nodes = [await world.start(job), await world.start(job)]
    overlaps = [heard(node, Event.EXECUTION_OVERLAP) for node in nodes]
    await world.advance("60s")
    assert len(job.fires) == len(await nodes[0].runs()) == runs
    assert sum(map(len, overlaps)) == len(await (await nodes[1].get("job")).skips()) == skips


@everywhere
@pytest.mark.parametrize(
    ("overlap", "fires", "starts"),
    [
        ("skip", [10, 40], [10, 40]),
        ("queue", [10, 20, 40], [10, 35, 60]),
        ("allow", [10, 20, 30, 40, 50, 60], [10, 20, 30, 40, 50, 60]),
    ],
)
async def test_overlap_policies(world, distributed, overlap, fires, starts):
    job = recorder(world, interval(10, overlap=overlap, distributed=distributed), lasts=25)
    await world.start(job)
    await world.advance(61)
    assert (job.fires, job.starts) == (fires, starts)


@everywhere
@pytest.mark.parametrize(("missed", "fires"), [("once", [4680]), ("skip", []), ("all", list(range(10, 4681, 10)))])
async def test_fires_missed_while_the_machine_slept(world, distributed, missed, fires):
    job = recorder(world, interval(10, missed=missed, distributed=distributed))
    reports = heard(await world.start(job), Event.EXECUTION_MISSED)
    await world.advance()
    world.jump("78 minutes and 5 seconds")
    await world.advance()
    assert job.fires == fires
    assert [report.count for report in reports] == [468]
    await world.advance(5)
    assert job.fires == [*fires, 4690]


async def test_a_late_fire_and_a_punctual_one_make_one_run(world):
    job = recorder(world, cron("* * * * * *", overlap="allow"))
    await world.start(job)
    world.jump("1h")
    await world.advance()
    assert job.fires == [3600]


async def test_catching_up_is_bounded_and_runs_in_turn_whatever_overlap_says(world):
    job = recorder(world, interval("1m", missed="all", overlap="allow"), lasts="10ms")
    await world.start(job)
    world.jump("5000 minutes and 5 seconds")
    await world.advance("20s")
    assert job.fires == [minute * 60 for minute in range(4001, 5001)]
    assert len(set(job.starts)) == 1000


@everywhere
async def test_a_weekly_fire_runs_late_when_the_loop_was_blocked_across_it(world, distributed):
    job = recorder(world, cron("@weekly", distributed=distributed))
    await world.start(job)
    await world.advance(timedelta(days=6, seconds=-0.5))
    world.jump("2s")
    await world.advance("1h")
    assert job.starts == [6 * 86400 + 1.5]


async def test_lateness_within_grace_is_not_missed(world):
    job = recorder(world, interval(60, grace=20, missed="skip"))
    reports = heard(await world.start(job), Event.EXECUTION_MISSED)
    world.jump(79)
    await world.advance()
    assert (job.fires, reports) == ([60], [])


async def test_an_interval_keeps_its_phase_through_deploys(world):
    job = recorder(world, interval("24h"))
    for _ in range(12):
        node = await world.start(job)
        await world.advance("6h")
        await world.stop(node)
    assert job.starts == [86400, 2 * 86400, 3 * 86400]


async def test_downtime_is_caught_up_once(world):
    job = recorder(world, cron("@hourly"))
    await world.stop(await world.start(job))
    world.jump("5h30m")
    await world.start(job)
    await world.advance()
    assert job.fires == [5 * 3600]


async def test_a_schedule_is_registered_once_replaced_and_then_dropped(world):
    hourly, changed = recorder(world, cron("0 * * * *")), recorder(world, cron("30 * * * *"))
    for _ in range(3):
        await world.stop(await world.start(hourly))
    node = await world.start(hourly)
    assert [job.name for job in await node.jobs()] == ["job"]
    await world.advance("1h")
    await world.stop(node)
    world.jump("3h")
    node = await world.start(changed)
    await world.advance("1h")
    await world.stop(node)
    node = await world.start()
    await world.advance("3h")
    assert (hourly.fires, changed.fires, await node.jobs()) == ([3600], [4.5 * 3600], [])


async def test_the_newest_live_node_defines_a_schedule(world):
    old, new = recorder(world, interval(100)), recorder(world, interval(7))
    await world.start(old)
    newcomer = await world.start(new, work=False)
    await world.advance(15, every_chore=True)
    assert (old.fires, new.fires) == ([7, 14], [])
    await world.stop(newcomer)
    await world.advance(110, every_chore=True)
    assert len(old.fires) == 3
    assert 115 <= old.fires[-1] <= 120


async def test_an_old_node_leaves_a_schedule_that_now_runs_a_job_it_lacks(world):
    old, new = recorder(world, task(name="old")), recorder(world, task(name="new"))
    await world.start(old, schedules=[{"name": "tick", "job": "old", "every": 10}])
    await world.start(new, schedules=[{"name": "tick", "job": "new", "every": 10}])
    await world.advance(30, every_chore=True)
    assert (old.fires, new.fires) == ([], [10, 20, 30])


@everywhere
async def test_max_executions(world, distributed):
    job = recorder(world, interval(1, max_executions=3, distributed=distributed))
    node = await world.start(job)
    reached, handle = heard(node, Event.EXECUTION_MAX_REACHED), await node.get("job")
    assert (await handle.runs_left(), len(handle.next_runs(9))) == (3, 3)
    await world.advance(10)
    assert (job.fires, len(reached)) == ([1, 2, 3], 1)
    assert (await handle.runs_left(), handle.next_run(), await handle.status()) == (0, None, "stopped")


async def test_the_cap_spans_restarts_and_resets_when_it_changes(world):
    counts = []
    for cap in (3, 3, 3, 4):
        job = recorder(world, interval(1, max_executions=cap))
        node = await world.start(job)
        await world.advance(2 if cap == 3 else 9)
        await world.stop(node)
        counts.append(len(job.fires))
    assert counts == [2, 1, 0, 4]


async def test_skipped_fires_do_not_use_up_the_cap(world):
    job = recorder(world, interval(10, max_executions=2), lasts=15)
    await world.start(job)
    await world.advance(100)
    assert job.fires == [10, 30]


@everywhere
@pytest.mark.parametrize(
    ("options", "fires"),
    [
        ({"immediately": True}, [0, 20, 40, 60]),
        ({"initial_delay": 5}, [25, 45]),
        ({"initial_delay": 5, "immediately": True}, [5, 25, 45]),
        ({"starts_at": "2027-01-04 00:00:07"}, [7, 27, 47]),
        ({"starts_at": datetime(2027, 1, 3, 23, 59, 3, tzinfo=UTC)}, [3, 23, 43]),
        ({"ends_at": "in 40 seconds"}, [20, 40]),
        ({"exclude": lambda fire: fire.second == 40}, [20, 60]),
        ({"after_finish": True}, [20, 43]),
        ({"disabled": True}, []),
    ],
)
async def test_interval_options(world, distributed, options, fires):
    job = recorder(world, interval(20, distributed=distributed, **options), lasts=3)
    await world.start(job)
    await world.advance(60)
    assert job.fires == fires


@everywhere
async def test_after_finish_waits_for_a_run_longer_than_the_period(world, distributed):
    job = recorder(world, interval(10, after_finish=True, distributed=distributed), lasts=25)
    events = heard(await world.start(job), Event.EXECUTION_OVERLAP, Event.EXECUTION_MISSED)
    await world.advance(100)
    assert (job.fires, events) == ([10, 45, 80], [])


async def test_immediately_does_not_fire_again_at_a_restart(world):
    job = recorder(world, interval("1h", immediately=True))
    for _ in range(2):
        node = await world.start(job)
        await world.advance(1)
        await world.stop(node)
    assert job.fires == [0]


async def test_an_exclude_that_raises_skips_the_fire_and_says_so(world):
    job = recorder(world, interval(10, exclude=lambda fire: 1 / (fire.second - 10) > 5))
    skipped = heard(await world.start(job), Event.EXECUTION_SKIPPED)
    await world.advance(20)
    assert job.fires == [20]
    assert [type(event.error) for event in skipped] == [ZeroDivisionError]


@everywhere
async def test_a_job_picks_its_own_next_fire(world, distributed):
    delays, fires = ["3s", 50, None, None], []

    @interval(10, distributed=distributed)
    async def job(ctx: JobContext):
        fires.append(world.elapsed)
        if delay := delays.pop(0):
            ctx.reschedule(delay)

    await world.start(job)
    await world.advance(73)
    assert fires == [10, 13, 63, 73]


async def test_a_timeout_runs_once_in_each_process(world):
    job = recorder(world, timeout("5s"))
    await world.start(job)
    await world.advance(2)
    await world.start(job)
    await world.advance("1h")
    assert job.starts == [5, 7]


async def test_a_timeout_at_runs_once_ever_counting_from_its_first_registration(world):
    job = recorder(world, timeout(at="in 10 minutes"))
    for _ in range(4):
        nodes = [await world.start(job), await world.start(job)]
        await world.advance("6m")
        for node in nodes:
            await world.stop(node)
    assert job.starts == [600]


async def test_a_new_timeout_in_the_past_is_reported_and_not_run(world):
    job = recorder(world, timeout(at="2020-01-01 09:00"))
    missed = heard(await world.start(job), Event.EXECUTION_MISSED)
    await world.advance(5)
    assert (job.fires, len(missed)) == ([], 1)


async def test_fires_follow_the_zone_through_a_clock_change():
    fires = []

    @cron("30 2 * * *")
    async def job(ctx: JobContext):
        fires.append(ctx.scheduled_at)
        assert ctx.now() == ctx.scheduled_at

    async with a_world(now="2027-03-26T12:00:00+00:00") as world:
        await world.start(job, timezone="europe/berlin")
        await world.advance("3d")
    assert [fire.strftime("%d %H:%M") for fire in fires] == ["27 02:30", "28 03:00", "29 02:30"]
    assert {fire.tzinfo for fire in fires} == {ZoneInfo("Europe/Berlin")}


@pytest.mark.parametrize(("switch", "left"), [("cron_jobs", "it"), ("intervals", "ct"), ("timeouts", "ci")])
async def test_a_kind_can_be_switched_off(world, switch, left):
    ran = set()

    def job(letter, decorator):
        async def run():
            ran.add(letter)

        return decorator(run)

    jobs = job("c", cron("* * * * * *", name="c")), job("i", interval(1, name="i")), job("t", timeout(1, name="t"))
    await world.start(*jobs, **{switch: False})
    await world.advance(2)
    assert ran == set(left)


async def test_a_node_that_does_not_work_still_runs_its_local_jobs(world):
    shared, local = recorder(world, interval(1, name="a")), recorder(world, interval(1, distributed=False))
    await world.start(shared, local, work=False)
    await world.start(shared, queues=["mail"])
    await world.advance(2)
    assert (shared.fires, local.fires) == ([], [1, 2])


async def test_stacked_schedules_are_separate_jobs(world):
    job = recorder(world, lambda function: interval(4)(interval(6)(function)))
    node = await world.start(job)
    await world.advance(12)
    assert job.fires == [4, 6, 8, 12, 12]
    assert [(each.name, each.schedule) for each in await node.jobs()] == [
        ("job", "every 4 seconds"),
        ("job#2", "every 6 seconds"),
    ]


async def test_a_new_zone_does_not_restart_schedules_that_it_does_not_affect(world):
    once, capped = (
        recorder(world, timeout(at="in 5 minutes", name="once")),
        recorder(world, interval(60, max_executions=2)),
    )
    for zone in ("UTC", "Asia/Tokyo"):
        node = await world.start(once, capped, timezone=zone)
        await world.advance("10m")
        await world.stop(node)
    assert (once.fires, capped.fires) == ([300], [60, 120])


async def test_a_long_round_of_fires_does_not_miss_its_own(world):
    async def slow(operation, call):
        if operation == "due":
            world.jump("700ms")
        return await call()

    registry = await world.start(job := recorder(world, task))
    await asyncio.gather(*(registry.add_interval(f"s{n}", "1h", job, missed="skip") for n in range(750)))
    world.line(registry).intercept = slow
    await world.advance("61m")
    assert job.fires == [3600] * 750


@everywhere
@pytest.mark.parametrize(
    ("options", "fires"),
    [
        ({"initial_delay": 90}, [120, 180, 240]),
        ({"starts_at": "2027-01-04 09:02"}, [120, 180, 240]),
        ({"ends_at": "2027-01-04 09:02"}, [60, 120]),
        ({"exclude": lambda fire: (fire.hour, fire.minute) == (9, 2)}, [60, 180, 240]),
    ],
)
async def test_cron_options_are_read_in_the_jobs_zone(world, distributed, options, fires):
    job = recorder(world, cron("* * * * *", timezone=ZoneInfo("Asia/Tokyo"), distributed=distributed, **options))
    handle = await (await world.start(job)).get("job")
    foretold = [(fire - world.now).total_seconds() for fire in handle.next_runs(3)]
    await world.advance(240)
    assert job.fires == foretold == fires


async def test_initial_delay_holds_a_fire_back_after_a_restart(world):
    job = recorder(world, cron("* * * * *", initial_delay=90))
    node = await world.start(job)
    await world.advance(130)
    await world.stop(node)
    await world.start(job)
    await world.advance(110)
    assert (job.fires, job.starts) == ([120, 180, 240], [120, 220, 240])


async def test_a_changed_schedule_has_its_cap_anew_and_fires_immediately_again(world):
    fires = []
    for period in (3, 3, 4):
        job = recorder(world, interval(period, max_executions=2, immediately=True))
        node = await world.start(job)
        await world.advance(10)
        await world.stop(node)
        fires.append(job.fires)
    assert fires == [[0, 3], [], [20, 24]]


async def test_after_finish_counts_from_a_run_that_ended_before_a_restart(world):
    job = recorder(world, interval(100, after_finish=True), lasts=30)
    node = await world.start(job)
    await world.advance(140)
    await world.stop(node)
    await world.start(job)
    await world.advance(100)
    assert job.starts == [100, 230]


async def test_a_chosen_fire_survives_a_restart_and_the_cron_goes_on_after_it(world):
    fires = []

    @cron("0 * * * *", timezone="Asia/Tokyo")
    async def job(ctx: JobContext):
        fires.append(ctx.scheduled_at.strftime("%H:%M"))
        if len(fires) == 1:
            ctx.reschedule("today at 12:30pm")

    node = await world.start(job)
    await world.advance("90m")
    await world.stop(node)
    await world.start(job)
    await world.advance("3h")
    assert fires == ["10:00", "12:30", "13:00"]


async def test_a_timeout_at_that_passed_during_downtime_runs_late(world):
    job = recorder(world, timeout(at="in 10 minutes"))
    await world.stop(await world.start(job))
    world.jump("1h")
    await world.start(job)
    await world.advance()
    assert (job.fires, job.starts) == ([600], [3600])


async def test_local_fires_add_no_store_traffic():
    async def traffic(period):
        operations = Counter()

        async def count(operation, call):
            operations[operation] += 1
            return await call()

        async with a_world() as world:
            job = recorder(world, interval(period, distributed=False))
            world.line(await world.start(job)).intercept = count
            await world.advance(10, every_chore=True)
            return len(job.fires), operations.copy()

    (none, idle), (many, busy) = await traffic("1h"), await traffic("100ms")
    assert (none, many, busy) == (0, 100, idle)


@everywhere
async def test_each_fire_that_makes_no_run_is_logged_with_its_reason(world, distributed, caplog):
    options = {"missed": "skip", "exclude": lambda fire: fire.second == 30, "distributed": distributed}
    await world.start(recorder(world, interval(10, **options), lasts=15))
    with caplog.at_level("INFO", "fastapi_cron"):
        await world.advance(30)
        world.jump(25)
        await world.advance()
    assert caplog.messages[-3:] == [
        "job at 2027-01-04T00:00:20+00:00: skipped, as the previous run has not finished. "
        'Set overlap="queue" or "allow" to run such fires.',
        "job at 2027-01-04T00:00:30+00:00: skipped, as it is excluded.",
        "job at 2027-01-04T00:00:40+00:00: 2 fires were missed; none is run.",
    ]
