"""Quartz numbers weekdays from Sunday = 1, and Spring from Sunday = 0. Both write six fields with a question mark."""

import pytest

from fastapi_cron import ConfigurationError, cron, task
from fastapi_cron.schedules import ScheduleError, parse_schedule
from tests.support import running


@task
async def report(): ...


@pytest.mark.parametrize("weekdays", ["2-6", "1", "7", "6L", "6#3", "MON,4", "MON-6", "2/2"])
def test_a_weekday_number_beside_a_question_mark_is_refused(weekdays):
    with pytest.raises(ScheduleError, match=r"Quartz.*names"):
        parse_schedule(f"0 0 9 ? * {weekdays}")


@pytest.mark.parametrize(
    "text",
    ["0 0 9 ? * MON-FRI", "0 0 9 ? * FRI#3", "0 0 9 ? * */2", "0 0 9 1 * ?", "0 0 9 * * 2-6", "0 9 ? * 2-6"],
)
def test_an_expression_with_one_reading_is_accepted(text):
    assert parse_schedule(text).expression == text


def test_a_decorator_refuses_it():
    with pytest.raises(ScheduleError, match="Quartz"):
        cron("0 0 9 ? * 2-6")(lambda: None)


async def test_add_cron_refuses_it():
    async with running(report) as registry:
        with pytest.raises(ScheduleError, match="Quartz"):
            await registry.add_cron("mine", "0 0 9 ? * 2-6", report)


@pytest.mark.parametrize("field", ["cron", "every"])
async def test_settings_refuse_it(field):
    with pytest.raises(ConfigurationError, match="Quartz"):
        async with running(report, schedules=[{"job": report, field: "0 0 9 ? * 2-6"}]):
            pass


async def test_a_schedule_that_is_already_stored_keeps_its_meaning(world, monkeypatch):
    with monkeypatch.context() as as_the_first_release:
        as_the_first_release.setattr("fastapi_cron.schedules.parser._refuse_quartz_weekdays", lambda words: None)
        old = await world.start(report)
        await old.add_cron("mine", "0 0 9 ? * 2-6", report)
        await world.stop(old)
    registry = await world.start(report)
    await world.advance("7d")
    days = [f"{run.scheduled_at:%a}" for run in reversed(await registry.runs("mine"))]
    assert days == ["Tue", "Wed", "Thu", "Fri", "Sat"]
    assert (await registry.get("mine")).description == "At 09:00 on Tuesday to Saturday"
