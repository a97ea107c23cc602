from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from fastapi_cron.schedules import Interval, ScheduleError, parse_schedule


def test_fires_keep_the_phase_of_the_instant_given():
    schedule = Interval(10_000, ZoneInfo("UTC"))
    assert schedule.following(123) == 10_123
    assert (schedule.count(123, 30_123), schedule.latest(123, 30_123)) == (3, 30_123)
    assert (schedule.count(123, 30_122), schedule.latest(123, 30_122)) == (2, 20_123)
    assert (schedule.count(123, 0), schedule.latest(123, 0)) == (0, None)


def test_interval_equals_its_text():
    schedule = Interval(5_400_000, ZoneInfo("UTC"))
    assert (type(schedule), schedule.expression) == (Interval, "every 1 hour 30 minutes")
    assert schedule.period == schedule.shortest_gap == 5_400_000
    assert {schedule} == {parse_schedule("90m"), parse_schedule(schedule.expression)}


def test_period_is_real_time_across_a_clock_change():
    fire = parse_schedule("every 1 day", "Europe/Berlin").next_after(datetime.fromisoformat("2026-03-28T12:00+01:00"))
    assert fire.isoformat() == "2026-03-29T13:00:00+02:00"


@pytest.mark.parametrize("period", [0, -1, 1.5, True, 10**20])
def test_bad_period_is_refused(period):
    with pytest.raises(ScheduleError, match="from 1 millisecond to 100 years"):
        Interval(period, ZoneInfo("UTC"))
