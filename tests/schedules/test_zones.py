from datetime import UTC, timedelta, timezone
from importlib.resources import files
from zoneinfo import ZoneInfo

import pytest

from fastapi_cron.schedules import ScheduleError, parse_zone


@pytest.mark.parametrize(
    ("zone", "key"),
    [
        ("utc", "UTC"),
        (UTC, "UTC"),
        (" america/new york ", "America/New_York"),
        ("EUROPE / BERLIN", "Europe/Berlin"),
        ("america/port-au-prince", "America/Port-au-Prince"),
        (ZoneInfo("Asia/Tokyo"), "Asia/Tokyo"),
    ],
)
def test_zone_is_found(zone, key):
    assert parse_zone(zone).key == key


@pytest.mark.parametrize(
    ("zone", "remedy"),
    [
        ("Europe/Berln", 'Did you mean "Europe/Berlin"'),
        ("New York", 'Did you mean "America/New_York"'),
        *[(name, "Use an IANA name") for name in ("", "GMT+2", "+02:00", "localtime", "../zone.tab", "Europe", "a\0b")],
        (timezone(timedelta(hours=2)), "Pass a name"),
        (None, "Pass a name"),
    ],
)
def test_bad_zone_is_refused_with_a_remedy(zone, remedy):
    with pytest.raises(ScheduleError, match=remedy):
        parse_zone(zone)


def test_zone_without_a_key_is_refused():
    with files("tzdata").joinpath("zoneinfo/UTC").open("rb") as file, pytest.raises(ScheduleError, match="has none"):
        parse_zone(ZoneInfo.from_file(file))
