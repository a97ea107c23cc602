"""Recurrence rules and calendars in running nodes."""

import random
from datetime import UTC, date, datetime, timedelta

import holidays
import pytest
from fastapi import Depends

from fastapi_cron import ConfigurationError, ScheduleModule, SchedulerRegistry, cron, interval, task, timeout
from tests.support import running

FORTNIGHTLY = "every other tuesday at 9am"
WEDNESDAY = date(2027, 1, 6)
CALENDARS = {"de": {WEDNESDAY}}


@task
async def report(): ...


def declared(decorator):
    async def job(): ...

    return decorator(job)


async def fired(registry, name="mine"):
    return [f"{run.scheduled_at:%m-%d %H:%M}" for run in reversed(await registry.runs(name))]


def days(moments):
    return [f"{moment:%m-%d}" for moment in moments]


@pytest.fixture(params=["declared", "added", "settings", "local"])
def start(request, world):
    """Starts a node that has the schedule `mine`, in each of the ways to make one."""

    async def start(text, module=None, **options):
        module = {"calendars": CALENDARS, **(module or {})}
        if request.param == "settings":
            return await world.start(
                report, schedules=[{"job": report, "name": "mine", "every": text, **options}], **module
            )
        if request.param == "added":
            registry = await world.start(report, **module)
            await registry.add_cron("mine", text, report, replace=True, **options)
            return registry
        distributed = request.param == "declared"
        return await world.start(declared(cron(text, name="mine", distributed=distributed, **options)), **module)

    return start


async def test_a_rule_counts_from_its_registration(world, start):
    registry = await start(FORTNIGHTLY)
    await world.advance("30d")
    assert await fired(registry) == ["01-05 09:00", "01-19 09:00", "02-02 09:00"]


async def test_a_rule_counts_from_starts_at(world, start):
    registry = await start("FREQ=WEEKLY;INTERVAL=2", starts_at="2026-12-29 09:30")
    await world.advance("30d")
    assert await fired(registry) == ["01-12 09:30", "01-26 09:30"]


@pytest.mark.parametrize(
    ("text", "options"), [(FORTNIGHTLY, {}), (FORTNIGHTLY, {"ends_at": "2030-01-01"}), ("every other tuesday", {})]
)
@pytest.mark.parametrize("start", ["declared", "added", "settings"], indirect=True)
async def test_a_rule_keeps_its_weeks_through_a_restart_or_a_change(world, start, text, options):
    first = await start(FORTNIGHTLY)
    await world.advance("7d")
    await world.stop(first)
    registry = await start(text, **options)
    assert days((await registry.get("mine")).next_runs(2)) == ["01-19", "02-02"]


async def test_a_rule_ends_after_its_count(world, start):
    registry = await start("FREQ=DAILY;BYHOUR=9;COUNT=2")
    await world.advance("5d")
    assert await fired(registry) == ["01-04 09:00", "01-05 09:00"]
    assert await (await registry.get("mine")).status() == "stopped"


async def test_a_rule_catches_up_what_it_missed(world):
    job = declared(cron("every 2 days at 9am", name="mine", missed="all"))
    await world.stop(await world.start(job))
    world.jump("5d")
    registry = await world.start(job)
    await world.advance("1m")
    assert await fired(registry) == ["01-04 09:00", "01-06 09:00", "01-08 09:00"]


async def test_a_zone_in_the_text_beats_the_modules(start):
    registry = await start("every day at 5 pm in Asia/Tokyo", {"timezone": "Europe/Berlin"})
    assert (await registry.get("mine")).next_run().isoformat() == "2027-01-04T17:00:00+09:00"


async def test_a_zone_in_the_text_cannot_contradict_the_schedules(start):
    with pytest.raises(ConfigurationError, match='in Asia/Tokyo, but timezone is "Europe/Berlin"'):
        await start("CRON_TZ=Asia/Tokyo 0 17 * * *", timezone="Europe/Berlin")


@pytest.mark.parametrize(("on_holiday", "first"), [("skip", []), ("before", ["01-05"]), ("after", ["01-07"])])
@pytest.mark.parametrize("text", ["0 9 * * wed", "FREQ=WEEKLY;BYDAY=WE;BYHOUR=9"])
async def test_a_fire_on_a_holiday_is_skipped_or_moved(world, start, text, on_holiday, first):
    registry = await start(text, calendar="de", on_holiday=on_holiday)
    expected = [*first, "01-13"]
    assert days((await registry.get("mine")).next_runs(len(expected))) == expected
    await world.advance("10d")
    assert await fired(registry) == [f"{day} 09:00" for day in expected]


async def test_fires_that_land_on_one_instant_make_one_run(world, start):
    registry = await start("every day at 9am", calendar="de", on_holiday="after", overlap="allow")
    await world.advance("4d")
    assert await fired(registry) == ["01-04 09:00", "01-05 09:00", "01-07 09:00"]


async def test_a_holiday_is_reported_once_however_many_fires_it_has(world):
    registry = await world.start(declared(interval("5h", name="mine", calendar="de")), calendars=CALENDARS)
    await world.advance("80h")
    (skip,) = await (await registry.get("mine")).skips()
    assert skip.reason == "skipped, as 2027-01-06 is in the calendar 'de'"
    assert (await fired(registry))[-3:] == ["01-05 21:00", "01-07 03:00", "01-07 08:00"]


async def test_a_holiday_is_a_day_in_the_schedules_zone(start):
    registry = await start("0 1 * * *", calendar="de", timezone="Asia/Tokyo")
    assert days((await registry.get("mine")).next_runs(2)) == ["01-05", "01-07"]


async def test_a_move_passes_over_weekends_and_other_holidays():
    module = ScheduleModule(calendars={"de": holidays.Germany()})
    options = {"calendar": "de", "after": "2027-03-01", "count": 1}
    good_friday = {**options, "after": "2029-03-01", "on_holiday": "before"}
    assert days(module.preview("last working day of the month at 5pm", **good_friday).next_runs) == ["03-29"]
    easter_monday = "0 9 29 3 *"
    assert days(module.preview(easter_monday, on_holiday="before", **options).next_runs) == ["03-25"]
    assert days(module.preview("0 9 26 3 *", on_holiday="after", **options).next_runs) == ["03-30"]


@pytest.mark.parametrize("on_holiday", ["before", "after"])
@pytest.mark.parametrize("text", ["30 2,14 * * *", "0 9 * * 0,3", "FREQ=HOURLY;INTERVAL=31", "0 17 LW * *"])
async def test_moved_fires_match_a_model(world, text, on_holiday):
    rng = random.Random(text + on_holiday)
    dates = {date(2027, 1, 20) + timedelta(rng.randrange(200)) for _ in range(70)}
    registry = await world.start(report, calendars={"x": dates})

    def move(fire):
        if fire.date() in dates:
            while fire.date() in dates or fire.weekday() > 4:
                fire += timedelta(-1 if on_holiday == "before" else 1)
        return fire

    end = datetime(2027, 9, 1, tzinfo=UTC)
    expected = sorted({move(fire) for fire in registry.preview(text, count=600).next_runs if fire < end})
    job = await registry.add_cron("mine", text, report, calendar="x", on_holiday=on_holiday, missed="skip")
    assert job.next_runs(len(expected)) == expected
    world.jump(end - world.now - timedelta(minutes=1))
    await world.advance("10s")
    assert (await job.skips())[0].reason.startswith(f"{len(expected)} fires were missed")


@pytest.mark.parametrize(
    ("on_holiday", "was", "becomes", "expected"),
    [
        ("skip", set(), {WEDNESDAY}, []),
        ("after", set(), {WEDNESDAY}, ["01-07 09:00"]),
        ("before", set(), {WEDNESDAY}, ["01-05 09:00"]),
        ("skip", {WEDNESDAY}, set(), ["01-06 09:00"]),
        ("after", {WEDNESDAY}, set(), ["01-06 09:00"]),
        ("before", {WEDNESDAY}, set(), ["01-06 09:00"]),
    ],
)
async def test_a_changed_calendar_applies_to_the_next_fire(world, start, on_holiday, was, becomes, expected):
    await world.stop(await start("0 9 * * wed", {"calendars": {"de": was}}, calendar="de", on_holiday=on_holiday))
    registry = await start("0 9 * * wed", {"calendars": {"de": becomes}}, calendar="de", on_holiday=on_holiday)
    await world.advance("6d")
    assert await fired(registry) == expected


@pytest.mark.parametrize("on_holiday", ["skip", "before", "after"])
async def test_a_calendar_that_raises_skips_the_fire_and_says_why(world, on_holiday):
    class Broken:
        def __contains__(self, day):
            raise LookupError("no data")

    job = declared(cron("0 9 * * *", name="mine", calendar="x", on_holiday=on_holiday))
    registry = await world.start(job, calendars={"x": Broken()})
    await world.advance("1d")
    (skip,) = await (await registry.get("mine")).skips()
    assert skip.reason == "skipped, as the calendar 'x' raised LookupError: no data"


async def test_a_node_that_lacks_the_calendar_leaves_an_added_schedule_alone(world):
    first = await world.start(report, calendars=CALENDARS)
    await first.add_cron("mine", "0 9 * * *", report, calendar="de")
    await world.stop(first)
    lacking = await world.start(report)
    await world.advance("10h")
    assert await fired(lacking) == []
    (problem,) = (await lacking.health()).problems
    assert problem.startswith("Schedules of 'report' use the calendar 'de', which the node")
    registry = await world.start(report, calendars=CALENDARS)
    await world.advance("1m")
    assert await fired(registry) == ["01-04 09:00"]


async def test_a_node_that_lacks_the_calendar_leaves_a_declared_schedule_to_the_newer_node(world):
    older = await world.start(declared(cron("0 9 * * *", name="mine")))
    await world.start(declared(cron("0 9 * * *", name="mine", calendar="de")), calendars=CALENDARS)
    await world.advance("4d")
    assert await fired(older) == ["01-04 09:00", "01-05 09:00", "01-07 09:00"]
    assert "Schedules of 'mine' use the calendar 'de'" in ((await older.health()).problems)[0]


async def test_a_schedule_started_on_a_node_that_lacks_its_calendar_keeps_its_moved_fire(world):
    registry = await world.start(report, calendars={"de": {date(2027, 1, 13)}})
    job = await registry.add_cron("mine", "0 9 * * wed", report, calendar="de", on_holiday="before")
    await job.stop()
    await world.advance("4d")
    await (await (await world.start(report)).get("mine")).start()
    await world.advance("7d")
    assert await fired(registry) == ["01-12 09:00"]


async def test_a_default_calendar_applies_where_it_can(world):
    jobs = [
        declared(cron("0 9 * * wed", name="moved")),
        declared(cron("0 9 * * wed", name="opted out", calendar=None)),
        declared(interval("1d", name="interval")),
        declared(timeout(at="2027-01-06", name="timeout")),
    ]
    registry = await world.start(*jobs, calendars=CALENDARS, defaults={"calendar": "de", "on_holiday": "after"})
    found = {job.name: (job.calendar, job.on_holiday) for job in await registry.jobs()}
    assert found == {
        "moved": ("de", "after"),
        "opted out": (None, None),
        "interval": ("de", "skip"),
        "timeout": (None, None),
    }


async def test_names_and_dates_are_taken_as_people_type_them(world):
    registry = await world.start(report, calendars={"DE": [" 2027-01-06"]})
    job = await registry.add_cron("mine", "0 9 * * wed", report, calendar=" de", on_holiday="Before ")
    assert job.description == 'At 09:00 on Wednesday; moved to the working day before on holidays of "DE"'
    assert days(job.next_runs(1)) == ["01-05"]


@pytest.mark.parametrize(
    ("decorator", "calendars", "reason"),
    [
        (cron("@daily", calendar="dee"), CALENDARS, "no calendar named \"dee\". Did you mean 'de'"),
        (cron("@daily", calendar="de"), None, r"Add it to ScheduleModule\(calendars"),
        (cron("@daily", calendar={WEDNESDAY}), None, "expected a calendar's name"),
        (cron("@daily", on_holiday="before"), CALENDARS, "on_holiday needs a calendar"),
        (cron("@daily", calendar="de", on_holiday="next"), CALENDARS, "'skip' or 'before' or 'after'"),
        (interval("1d", calendar="de", on_holiday="after"), CALENDARS, "an interval can only skip"),
        (timeout("1d", calendar="de"), CALENDARS, "only to schedules that repeat"),
        (task, holidays.Germany(), "a dict of named calendars"),
        (task, {"de": holidays.Germany}, "a container of dates"),
        (task, {"de": ["25.12.2027"]}, "2027-12-25"),
        (task, {"de": [datetime(2027, 12, 25, tzinfo=UTC)]}, "expected dates"),
        (task, {"de": [], "DE": []}, "differ only in case"),
    ],
)
async def test_a_mistake_is_refused_at_startup(world, decorator, calendars, reason):
    with pytest.raises(ConfigurationError, match=reason):
        await world.start(declared(decorator), calendars=calendars)


async def test_a_preview_adds_nothing_and_agrees_with_the_schedule(world):
    registry = await world.start(report, calendars={"us": [], "de": [date(2027, 1, 19)]}, timezone="Europe/Berlin")
    options = {"calendar": "de", "on_holiday": "after"}
    preview = registry.preview(FORTNIGHTLY, count=3, **options)
    assert await registry.jobs(added=True) == []
    job = await registry.add_cron("mine", FORTNIGHTLY, report, **options)
    assert days(preview.next_runs) == days(job.next_runs(3)) == ["01-05", "01-20", "02-02"]
    assert preview.description == job.description
    assert preview.timezone == "Europe/Berlin"
    assert registry.sync.calendars() == ["de", "us"]


@pytest.mark.parametrize(("kind", "text"), [("interval", "2 days"), ("timeout", "2d"), ("timeout", "2027-01-06")])
async def test_a_preview_takes_the_other_kinds(world, kind, text):
    registry = await world.start()
    assert days(registry.preview(text, kind=kind, count=1).next_runs) == ["01-06"]


@pytest.mark.parametrize("options", [{"after": 17}, {"kind": "task"}, {"calendar": "de"}, {"colour": 1}, {"count": -1}])
def test_a_preview_refuses_a_bad_option(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        ScheduleModule().preview("@daily", **options)


async def test_nodes_with_a_coordinator_agree_on_a_rules_weeks(world):
    class Always:
        async def should_run(self, key, lease):
            return True

        async def on_complete(self, key): ...

    job = declared(cron(FORTNIGHTLY, name="mine", coordinator=Always()))
    first = await world.start(job)
    await world.advance("7d")
    second = await world.start(job)
    assert (await first.get("mine")).next_runs(2) == (await second.get("mine")).next_runs(2)
    with pytest.raises(ConfigurationError, match="COUNT without a start needs the store"):
        await world.start(declared(cron("FREQ=DAILY;COUNT=3", coordinator=Always())))


@task(background=True)
def add_in_a_child(registry: SchedulerRegistry = Depends()) -> list[str]:
    job = registry.sync.add_cron("mine", "0 9 * * wed", report, calendar="de", on_holiday="before")
    return days(run.scheduled_at for run in job.backfill("2021-01-04", "2021-01-14"))


async def test_a_child_has_the_calendars_and_can_backfill(sqlite_url):
    calendars = {"de": holidays.Germany(subdiv="BY")}
    async with running(report, add_in_a_child, calendars=calendars, store=sqlite_url) as registry:
        assert await (await registry.enqueue(add_in_a_child)).result(60) == ["01-05", "01-13"]
