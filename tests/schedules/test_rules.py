"""iCalendar rules: their text, and their fires against dateutil's own walk."""

import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import takewhile
from zoneinfo import ZoneInfo

import pytest
from dateutil.rrule import rrulestr

from fastapi_cron._util.clock import to_instant
from fastapi_cron.schedules import CronExpression, ScheduleError, describe_schedule, parse_schedule

CLOCK_CHANGES = [
    ("Europe/Berlin", "2027-03-28"),
    ("Europe/Berlin", "2027-10-31"),
    ("America/Santiago", "2027-09-05"),
    ("America/Santiago", "2027-04-04"),
    ("Australia/Lord_Howe", "2027-10-03"),
    ("Australia/Lord_Howe", "2027-04-04"),
]
WEEKDAYS = ["MO", "TU", "WE", "TH", "FR", "SA", "SU"]


def fires(text, after, count, zone=None):
    schedule = parse_schedule(text, zone)
    moment = datetime.fromisoformat(after).replace(tzinfo=schedule.zone)
    schedule = schedule.starting(to_instant(moment))
    found = []
    while len(found) < count and (moment := schedule.next_after(moment)):
        found.append(moment)
    return found


def walls(*args):
    return [f"{fire:%Y-%m-%d %H:%M}" for fire in fires(*args)]


def random_parts(rng, freq):
    def some(values, most=3):
        return ",".join(map(str, rng.sample(list(values), rng.randint(1, most))))

    parts = {"FREQ": freq, "INTERVAL": rng.choice([1, 1, 2, 3, 5, 7]), "WKST": rng.choice(WEEKDAYS)}
    if freq == "SECONDLY":
        parts["INTERVAL"] = rng.choice([450, 601, 1199])
    elif freq == "MINUTELY":
        parts["INTERVAL"] *= rng.choice([5, 9])
    days = [{}, {"BYDAY": some(WEEKDAYS, 5)}]
    if freq in ("DAILY", "MONTHLY", "YEARLY"):
        days += [{"BYMONTHDAY": some([*range(1, 29), -1, -2, 31])}]
    if freq in ("MONTHLY", "YEARLY"):
        days += [{"BYDAY": some(f"{rank}{day}" for rank in (1, 2, 4, -1, -2) for day in WEEKDAYS)}]
    if freq == "YEARLY":
        days += [{"BYYEARDAY": some([1, 59, 60, 200, 366, -1, -366])}, {"BYWEEKNO": some([1, 13, 52, 53, -1])}]
    parts |= rng.choice(days)
    if freq in ("DAILY", "WEEKLY", "MONTHLY", "YEARLY") and "BYYEARDAY" not in parts and rng.random() < 0.3:
        parts["BYMONTH"] = some(range(1, 13), 8)
    if rng.random() < 0.6:
        parts["BYHOUR"] = some([0, 1, 2, 3, 9, 23], 4)
    if freq != "SECONDLY" and rng.random() < 0.4:
        parts["BYMINUTE"] = some([0, 15, 30, 45])
    if rng.random() < 0.2:
        parts["BYSETPOS"] = f"{rng.choice([1, -1])},{rng.choice([2, -2, 3])}"
    if rng.random() < 0.2:
        parts["COUNT"] = rng.randint(1, 60)
    return parts


def instants_of(wall, zone, fixed):
    """The manual's table for daylight saving."""
    passes = sorted({wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)})
    real = [each for each in passes if each.astimezone(zone).replace(tzinfo=None) == wall]
    if not fixed:
        return real
    return real[:1] or instants_of((wall + timedelta(minutes=1)).replace(second=0), zone, fixed)


@pytest.mark.parametrize(("zone", "day"), CLOCK_CHANGES)
@pytest.mark.parametrize("freq", ["SECONDLY", "MINUTELY", "HOURLY", "DAILY", "WEEKLY", "MONTHLY", "YEARLY"])
def test_fires_match_dateutil_across_a_clock_change(freq, zone, day):
    rng = random.Random(f"{freq}{zone}{day}")
    reach = timedelta(days={"DAILY": 90, "WEEKLY": 400, "MONTHLY": 1500, "YEARLY": 9000}.get(freq, 3))
    compared = 0
    for _ in range(12):
        parts = random_parts(rng, freq)
        start = datetime.fromisoformat(day) - timedelta(days=rng.randint(1, reach.days), minutes=15 * rng.randrange(96))
        if "BYSETPOS" in parts and freq == "WEEKLY":  # dateutil counts the first week's positions from the start.
            parts["WKST"] = WEEKDAYS[start.weekday()]
        text = f"DTSTART:{start:%Y%m%dT%H%M%S}\nRRULE:" + ";".join(f"{name}={value}" for name, value in parts.items())
        try:
            schedule = parse_schedule(text, zone)
        except ScheduleError as error:
            assert "never fires" in str(error) or "100 years" in str(error)  # noqa: PT017
            continue
        end = datetime.fromisoformat(day) + reach
        own_fields = {"HOURLY": ["BYHOUR"], "MINUTELY": ["BYHOUR", "BYMINUTE"], "SECONDLY": ["BYHOUR", "BYMINUTE"]}
        fixed = all(name in parts for name in own_fields.get(freq, []))
        walk = takewhile(lambda wall, end=end: wall < end + timedelta(days=1), rrulestr(text))
        first = to_instant(start.replace(tzinfo=UTC) - timedelta(days=1))
        last = to_instant(end.replace(tzinfo=UTC))
        every = {to_instant(each) for wall in walk for each in instants_of(wall, ZoneInfo(zone), fixed)}
        expected = sorted(each for each in every if each <= last)
        actual = [first]
        while (fire := schedule.following(actual[-1])) <= last:
            actual.append(fire)
        assert actual[1:] == expected, text
        after, until = sorted(rng.randint(first, last) for _ in range(2))
        inside = [each for each in expected if after < each <= until]
        assert schedule.count(after, until) == len(inside), text
        assert schedule.latest(after, until) == max(inside, default=None), text
        assert parse_schedule(schedule.expression, zone) == schedule, text
        assert describe_schedule(schedule), text
        compared += len(expected)
    assert compared


@pytest.mark.parametrize(
    "text",
    [
        "DTSTART:20270105T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2",
        "rrule:interval=2;freq=weekly;\r\ndtstart:20270105t090000\r\n",
        "  DTSTART : 20270105T090000   RRULE: FREQ = WEEKLY; INTERVAL = 2 ",
        "DTSTART:20270105T090000\\nRRULE:FREQ=WEEKLY;INTERVAL=2",
        "DTSTART:2027-01-05T09:00:00\nFREQ=WEEKLY;INTER\n VAL=2",
        "FREQ=WEEKLY;DTSTART=20270105T090000;INTERVAL=2",
        "DTSTART;VALUE=DATE-TIME:20270105T090000\nRRULE:FREQ=WEEKLY;INTERVAL=2;WKST=MO",
    ],
)
def test_a_rule_is_read_however_it_is_laid_out(text):
    assert parse_schedule(text).expression == "DTSTART:20270105T090000 RRULE:FREQ=WEEKLY;INTERVAL=2"


def test_every_other_tuesday_keeps_its_hour_in_march():
    found = walls("every other tuesday at 9am", "2027-03-15", 3, "Europe/Berlin")
    assert found == ["2027-03-16 09:00", "2027-03-30 09:00", "2027-04-13 09:00"]


def test_a_rule_without_a_start_takes_no_time_of_day_from_its_registration():
    assert walls("FREQ=DAILY;INTERVAL=2;BYHOUR=9", "2027-01-04 07:37:12", 2) == ["2027-01-04 09:00", "2027-01-06 09:00"]


def test_count_without_a_start_counts_only_later_fires():
    assert walls("FREQ=DAILY;BYHOUR=9;COUNT=2", "2027-01-04 12:00", 5) == ["2027-01-05 09:00", "2027-01-06 09:00"]


def test_a_rule_without_a_start_fires_whatever_day_it_is_registered_on():
    assert walls("FREQ=DAILY;INTERVAL=14;BYDAY=TU", "2027-01-04", 2) == ["2027-01-05 00:00", "2027-01-19 00:00"]


def test_exdate_excludes_days_and_times_which_still_count():
    text = "DTSTART:20270104T090000 RRULE:FREQ=DAILY;COUNT=5 EXDATE;VALUE=DATE:20270105 EXDATE:20270106T080000Z"
    found = walls(text, "2027-01-01", 9, "Europe/Berlin")
    assert found == ["2027-01-04 09:00", "2027-01-07 09:00", "2027-01-08 09:00"]


@pytest.mark.parametrize("until", ["20270105", "20270105T090000", "20270105T080000Z"])
def test_until_is_included(until):
    found = walls(f"FREQ=DAILY;BYHOUR=9;UNTIL={until}", "2027-01-04", 9, "Europe/Berlin")
    assert found == ["2027-01-04 09:00", "2027-01-05 09:00"]


def test_plain_and_numbered_weekdays_add_up():
    assert walls("FREQ=MONTHLY;BYDAY=MO,1TU", "2027-01-01", 3) == [f"2027-01-{day:02} 00:00" for day in (4, 5, 11)]


def test_a_rule_from_long_ago_is_not_walked_from_its_start():
    assert walls("DTSTART:17000101T000000 RRULE:FREQ=SECONDLY;INTERVAL=60", "2027-01-04", 1) == ["2027-01-04 00:01"]


def test_a_window_includes_both_its_ends():
    found = walls("every 4 hours from 9am to 5pm", "2027-01-04", 4)
    assert found == ["2027-01-04 09:00", "2027-01-04 13:00", "2027-01-04 17:00", "2027-01-05 09:00"]


def test_a_window_may_pass_midnight():
    found = walls("every 150 minutes from 10pm to 4am", "2027-01-04 12:00", 4)
    assert found == ["2027-01-04 22:00", "2027-01-05 00:30", "2027-01-05 03:00", "2027-01-05 22:00"]


@pytest.mark.parametrize("text", [CronExpression.EVERY_HOUR, "FREQ=HOURLY", "@hourly"])
def test_an_hourly_schedule_fires_in_the_repeated_hour(text):
    found = fires(text, "2027-10-31 01:30", 3, "Europe/Berlin")
    assert [fire.astimezone(UTC).hour for fire in found] == [0, 1, 2]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("every other tuesday at 9am", "At 09:00 on Tuesday, every 2 weeks"),
        ("every 3 days at 9am", "At 09:00 every 3 days"),
        ("every 10 minutes from 9am to 5pm on weekdays", "Every 10 minutes from 09:00 to 17:00 on Monday to Friday"),
        ("FREQ=MONTHLY;BYDAY=MO,TU,WE,TH,FR;BYSETPOS=-1;BYHOUR=17", "At 17:00 on the last weekday of every month"),
        ("FREQ=MONTHLY;BYDAY=FR;BYMONTHDAY=13", "At 00:00 on the 13th of the month, if that is Friday"),
        (
            "FREQ=YEARLY;BYMONTH=11;BYDAY=4TH;UNTIL=20301231",
            "At 00:00 on the fourth Thursday of November, until 2030-12-31",
        ),
        ("FREQ=HOURLY;INTERVAL=5;BYMINUTE=15", "Every 5 hours at minute 15"),
        (
            "DTSTART:20270105T090000 RRULE:FREQ=WEEKLY;COUNT=3 EXDATE:20270112",
            "At 09:00 on Tuesday, from 2027-01-05, 3 times, except on 2027-01-12",
        ),
    ],
)
def test_a_rule_is_described_in_words(text, words):
    assert describe_schedule(parse_schedule(text)) == words


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("FREQ=YEARLY;BYMONTH=2;BYMONTHDAY=30", "never fires"),
        ("FREQ=SECONDLY;BYMONTH=2;BYMONTHDAY=30", "never fires"),
        ("FREQ=MONTHLY;BYDAY=MO;BYSETPOS=6", "never fires"),
        ("DTSTART:20270104T000000 RRULE:FREQ=DAILY;INTERVAL=7;BYDAY=TU", "never fires"),
        ("DTSTART:20270104T000000 RRULE:FREQ=HOURLY;INTERVAL=2;BYHOUR=3", "never fires"),
        ("TZ=Europe/Berlin FREQ=MINUTELY;BYMONTH=3;BYMONTHDAY=25,26,27,28,29,30,31;BYDAY=SU;BYHOUR=2", "never fires"),
        ("DTSTART:20270104T000000 RRULE:FREQ=DAILY;UNTIL=20260101", "UNTIL is before its first fire"),
        ("DTSTART:20270104T000000 RRULE:FREQ=DAILY;COUNT=1 EXDATE:20270104", "EXDATE excludes every fire"),
        ("FREQ=SECONDLY;BYHOUR=9,10,11", "more than 10,000 times a day"),
        ("FREQ=DAILY;COUNT=999999999", "more than 100 years"),
        ("FREQ=YEARLY;INTERVAL=51", "longer than 50 years"),
        ("FREQ=DAILY;INTERVAL=0", "INTERVAL"),
        ("FREQ=DAILY;COUNT=2;UNTIL=20300101", "both COUNT and UNTIL"),
        ("FREQ=FORTNIGHTLY", "is not one of SECONDLY"),
        ("FREQ=WEEKLY;BYDAYS=MO", "Did you mean 'BYDAY'"),
        ("FREQ=WEEKLY;BYDAY=MON", 'BYDAY "MON" is not a weekday'),
        ("FREQ=WEEKLY;BYDAY=2TU", "needs FREQ=MONTHLY or YEARLY"),
        ("FREQ=WEEKLY,BYDAY=MO", "Separate them with semicolons"),
        ("FREQ=DAILY;BYHOUR=24", "BYHOUR 24 is outside 0-23"),
        ("FREQ=DAILY;BYHOUR=9-17", "List each number"),
        ("DTSTART:20270230T090000 RRULE:FREQ=DAILY", "is not a date"),
        ("DTSTART:20270105T090000", "it has no FREQ"),
        ("RRULE:FREQ=DAILY\nRRULE:FREQ=WEEKLY", "more than one RRULE"),
        ("RRULE:FREQ=DAILY\nRDATE:20270105", "RDATE is not supported"),
        ("BEGIN:VEVENT\nRRULE:FREQ=DAILY\nEND:VEVENT", "whole calendar event"),
    ],
)
def test_a_bad_rule_is_refused_with_its_cause(text, reason):
    with pytest.raises(ScheduleError, match=reason):
        parse_schedule(text)


def test_any_text_gives_fires_or_a_schedule_error():
    rng = random.Random(1)
    samples = [
        "DTSTART;TZID=Europe/Berlin:20270105T090000 RRULE:FREQ=MONTHLY;BYDAY=MO,-1FR;BYSETPOS=2 EXDATE:20270201",
        "FREQ=MINUTELY;INTERVAL=10;X-WINDOW=090000-170000;COUNT=5",
        "every other tuesday at 9am in Asia/Tokyo",
        "every 10 minutes from 9am to 5pm except sunday",
        "every 2 months on the last friday at noon",
        "CRON_TZ=UTC cron(0 12 ? * 2-6 *)",
        "OnCalendar=Mon..Fri *-*-* 09:30",
    ]
    pieces = [piece for sample in samples for piece in sample.replace(";", " ; ").replace("=", "= ").split()]
    for _ in range(1500):
        text = rng.choice(samples)
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice([*pieces, "", "0", "-", "9999", "\N{EN DASH}"]) + text[at + rng.randrange(6) :]
        try:
            schedule = parse_schedule(text)
        except ScheduleError:
            continue
        assert describe_schedule(schedule), text
        assert schedule.following(1_800_000_000_000) > 1_800_000_000_000, text


def test_dateutil_is_imported_only_for_a_rule():
    program = "import sys, fastapi_cron.module; print('dateutil.rrule' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
