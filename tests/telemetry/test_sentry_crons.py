"""The check-ins that Sentry Crons is sent."""

import pytest
from fastapi import FastAPI

from fastapi_cron import Flow, ScheduleModule, cron, current_job, interval, task, timeout
from fastapi_cron.telemetry.sentry import report_jobs
from fastapi_cron.testing import AsyncFakeTime
from tests.telemetry.sentry_support import sent

pytestmark = pytest.mark.usefixtures("sentry")


def fake_time(*services, monitors=True):
    module = ScheduleModule(services=services)
    report_jobs(module, monitors=monitors)
    return AsyncFakeTime(FastAPI(lifespan=module), now="2027-01-04T00:00:30Z", raise_failures=False)


async def check_ins(decorator, duration):
    async with fake_time(decorator(lambda: None)) as time:
        await time.advance(duration)
    return sent("check_in")


async def test_each_run_is_one_check_in_that_spans_its_retries():
    @cron("0 * * * *", retries=1)
    async def hourly():
        if current_job().scheduled_at.hour == 2:
            raise ValueError

    async with fake_time(hourly) as time:
        first, second = await time.advance("150m")
    assert [(each["check_in_id"], each["status"]) for each in sent("check_in")] == [
        (first.id, "in_progress"),
        (first.id, "ok"),
        (second.id, "in_progress"),
        (second.id, "in_progress"),
        (second.id, "error"),
    ]


async def test_a_workflow_stays_in_progress_while_it_waits():
    @cron("0 1 * * *")
    async def nightly(flow: Flow):
        await flow.sleep("1m")

    async with fake_time(nightly) as time:
        await time.advance("2h")
    *before, last = [each["status"] for each in sent("check_in")]
    assert set(before) == {"in_progress"}
    assert last == "ok"


def crontab(value):
    return {"type": "crontab", "value": value}


def minutes(value):
    return {"type": "interval", "value": value, "unit": "minute"}


@pytest.mark.parametrize(
    ("decorator", "text", "schedule"),
    [
        (cron, "*/15 3 * * *", crontab("*/15 3 * * *")),
        (cron, "every monday at 6am", crontab("0 6 * * 1")),
        (cron, "0 0 6 * * SAT-MON", crontab("0 6 * * 0,1,6")),
        (cron, "30 0 6 * * *", minutes(24 * 60)),
        (cron, "0 6 * * MON#1", minutes(35 * 24 * 60)),
        (interval, "150m", minutes(150)),
        (interval, "10000s", minutes(167)),
    ],
)
async def test_the_monitor_is_given_the_schedule(decorator, text, schedule):
    first, *_ = await check_ins(decorator(text, name="job", timezone="Europe/Berlin"), "6h")
    assert first["monitor_config"] == {"schedule": schedule, "timezone": "Europe/Berlin"}


async def test_an_excluded_fire_is_not_expected():
    not_on_tuesday = cron("0 6 * * *", name="job", exclude=lambda fire: fire.weekday() == 1)
    *_, monday, _, wednesday = await check_ins(not_on_tuesday, "3d")
    assert monday["monitor_config"]["schedule"] == minutes(48 * 60)
    assert wednesday["monitor_config"]["schedule"] == crontab("0 6 * * *")


async def test_the_margin_allows_for_jitter():
    first, _ = await check_ins(cron("0 6 * * *", name="job", jitter="5m"), "1d")
    assert first["monitor_config"]["checkin_margin"] == 6


async def test_slugs_are_valid_and_distinct():
    names = ["Reports.nightly", "sync#2", "日報", "週報", "x" * 60 + "a", "x" * 60 + "b"]
    async with fake_time(*(cron("@daily", name=name)(lambda: None) for name in names)) as time:
        await time.advance("1d")
    slugs = {each["monitor_slug"] for each in sent("check_in")}
    assert len(slugs) == len(names)
    assert {"reports-nightly", "sync-2"} <= slugs
    assert all(slug.isascii() and slug[0].isalnum() and len(slug) <= 50 for slug in slugs)


async def test_tasks_timeouts_and_added_or_rapid_schedules_have_no_monitor():
    job = task(name="task")(lambda: None)
    others = timeout("1s", name="once")(lambda: None), interval("50s", name="rapid")(lambda: None)
    async with fake_time(job, *others) as time:
        await time.registry.enqueue(job)
        await time.registry.add_cron("added", "* * * * *", job)
        assert {run.job for run in await time.advance("1m")} == {"task", "once", "rapid", "added"}
    assert sent("check_in") == []


async def test_there_are_no_check_ins_unless_they_are_asked_for():
    async with fake_time(cron("@daily", name="job")(lambda: None), monitors=False) as time:
        assert await time.advance("1d")
    assert sent("check_in") == []
