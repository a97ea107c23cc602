from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from fastapi_cron.schedules import Cron, ScheduleError, parse_schedule

DAY = 86_400_000


def ms(text):
    return int(datetime.fromisoformat(text).timestamp()) * 1000


@pytest.mark.parametrize(
    ("text", "zone", "after", "expected"),
    [
        ("30 * * * *", "Europe/Helsinki", "2017-10-29T03:45+02:00", "2017-10-29T04:30:00+02:00"),
        ("0 0 * * *", "America/Los_Angeles", "2022-03-13T00:00:07-08:00", "2022-03-14T00:00:00-07:00"),
        ("* * * * * *", "UTC", "2027-01-01T00:00:00.999999Z", "2027-01-01T00:00:01+00:00"),
        ("0 0 29 2 */7", "UTC", "2088-03-01T00:00Z", "2128-02-29T00:00:00+00:00"),
        ("0 0 * * FRI-MON/2", "UTC", "2027-01-01T00:00Z", "2027-01-03T00:00:00+00:00"),
        ("0 0 * * friL", "UTC", "2027-01-01T00:00Z", "2027-01-29T00:00:00+00:00"),
        ("0 0 * * *", "UTC", "1969-12-30T12:00Z", "1969-12-31T00:00:00+00:00"),
    ],
)
def test_next_fire(text, zone, after, expected):
    assert parse_schedule(text, zone).next_after(datetime.fromisoformat(after)).isoformat() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 25 * * *", 'cron expression "0 25 * * *": hour 25 is outside 0-23.'),
        ("*/90 * * * *", "use interval"),
        ("0 0 30 2 *", "never fires"),
        ("0 0 L-30 2 *", "never fires"),
        ("0 0 31W 4 *", "never fires"),
        ("0 0 */31 * 1#2", "never fires"),
        ("0 0 L-31 * *", "outside 0-30"),
        ("0 0 12 * * ? 2027", "Quartz's form"),
        ("0 9, 17 * * *", "a space splits"),
        ("0 9 * * L", 'weekday "L" is not a number in 0-7 or a name such as SUN'),
        ("? 9 * * *", 'minute "?" is not'),
        ("٣ * * * *", "is not a number"),
        ("0 \x1b[2J * * *", r'"0 \x1b[2J * * *"'),
        ("1," * 600 + "1 * * * *", "longer than 1,000 characters"),
        ("@reboot", "@timeout(0)"),
        ("@fortnightly", "no such nickname"),
        (None, "must be text, not NoneType"),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_refusal_gives_the_reason(text, message):
    with pytest.raises(ScheduleError) as caught:
        parse_schedule(text)
    assert message in str(caught.value)
    assert str(caught.value).isprintable()
    assert len(str(caught.value)) < 300


def test_wildcard_that_the_zone_always_skips_is_refused():
    assert parse_schedule("* 2 * 3 0L").following(ms("2027-01-01T00:00Z")) == ms("2027-03-28T02:00Z")
    with pytest.raises(ScheduleError, match="clocks in Europe/Berlin skip"):
        parse_schedule("* 2 * 3 0L", "Europe/Berlin")


def test_equal_schedules_share_one_immutable_object():
    schedule = parse_schedule("0 9 * * mon", "Europe/Berlin")
    assert schedule is parse_schedule(" 0\t9  * * MON\n", " europe/berlin")
    assert (type(schedule), schedule.expression, schedule.zone.key) == (Cron, "0 9 * * MON", "Europe/Berlin")
    assert schedule != parse_schedule("0 9 * * mon")
    assert parse_schedule("@daily") is parse_schedule("every day") is parse_schedule("0 0 * * *")
    with pytest.raises(AttributeError):
        schedule.expression = "* * * * *"


def test_naive_datetime_is_refused():
    with pytest.raises(ScheduleError, match="has no time zone"):
        parse_schedule("@daily").next_after(datetime.fromisoformat("2027-01-01"))


def test_years_of_downtime_are_counted_exactly():
    schedule = parse_schedule("* * * * * *", "America/New_York")
    after, until = ms("2026-01-01T00:00Z"), ms("2029-07-01T00:00Z")
    assert schedule.count(after, until + 999) == (until - after) // 1000
    assert schedule.latest(after, until + 999) == until


def test_fixed_time_fires_once_a_day_for_thirty_years():
    after, until = ms("2000-01-01T12:00Z"), ms("2030-01-01T12:00Z")
    assert parse_schedule("30 2 * * *", "Europe/Berlin").count(after, until) == (until - after) // DAY


@pytest.mark.parametrize(
    ("text", "days"), [("@monthly", 28), ("@yearly", 365), ("0 0 29 2 *", 1461), ("0 0 1,L * *", 1)]
)
def test_shortest_gap_follows_the_calendar(text, days):
    assert parse_schedule(text).shortest_gap == days * DAY


def test_threads_sharing_a_schedule_get_their_own_answers():
    schedule = parse_schedule("0 0 17 7 *")
    years = range(2030, 2430)
    with ThreadPoolExecutor(8) as pool:
        fires = list(pool.map(lambda year: schedule.next_after(datetime(year, 1, 1, tzinfo=UTC)), years))
    assert fires == [datetime(year, 7, 17, tzinfo=UTC) for year in years]
