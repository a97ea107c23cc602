"""Cron against a brute-force model that shares no code with it."""

from bisect import bisect_right
from calendar import monthrange
from datetime import UTC, date, datetime, timedelta
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from fastapi_cron.schedules import ScheduleError, describe_duration, parse_duration, parse_instant, parse_schedule

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

CLOCK_CHANGES = [
    ("UTC", "2028-02-29T00:00Z"),
    ("Europe/Berlin", "2026-03-29T01:00Z"),
    ("Europe/Berlin", "2026-10-25T01:00Z"),
    ("Europe/Dublin", "2026-10-25T01:00Z"),
    ("Australia/Lord_Howe", "2026-04-04T15:00Z"),
    ("Australia/Lord_Howe", "2026-10-03T15:30Z"),
    ("Pacific/Chatham", "2026-04-04T14:00Z"),
    ("Pacific/Chatham", "2026-09-26T14:00Z"),
    ("Antarctica/Troll", "2026-03-29T01:00Z"),
    ("Antarctica/Troll", "2026-10-25T01:00Z"),
    ("America/Santiago", "2026-04-05T03:00Z"),
    ("America/Santiago", "2026-09-06T04:00Z"),
    ("America/St_Johns", "2010-11-07T02:31Z"),  # back from 00:01 into the day before
    ("Pacific/Apia", "2011-12-30T10:00Z"),  # a whole day skipped
]


def number_terms(low, high):
    """Terms as (text, the values that it means)."""
    value, step = st.integers(low, high), st.integers(1, high - low + 1)
    ring = [*range(low, high + 1)] * 2

    def between(first, last, step):
        start = ring.index(first)
        return f"{first}-{last}/{step}", set(ring[start : ring.index(last, start) + 1 : step])

    return st.one_of(
        value.map(lambda number: (str(number), {number})),
        step.map(lambda step: (f"*/{step}", set(range(low, high + 1, step)))),
        st.builds(between, value, value, st.just(1) | step),
    )


def fields(low, high, *special):
    lists = st.lists(st.one_of(number_terms(low, high), *special), min_size=1, max_size=3)
    joined = lists.map(lambda terms: (",".join(text for text, _ in terms), set().union(*(means for _, means in terms))))
    return st.just(("*", set(range(low, high + 1)))) | joined


def named(*patterns):
    return st.one_of(*patterns).map(lambda text: (text, {text}))


DAYS = fields(
    1,
    31,
    named(st.sampled_from(["L", "LW"]), st.integers(1, 30).map("L-{}".format), st.integers(1, 31).map("{}W".format)),
)
WEEKDAYS = fields(
    0, 6, named(st.integers(0, 6).map("{}L".format), st.builds("{}#{}".format, st.integers(0, 6), st.integers(1, 5)))
)


@cache
def labels(day):
    """Everything that the two day fields could call this day."""
    month = [day.replace(day=number) for number in range(1, monthrange(day.year, day.month)[1] + 1)]
    working = [each for each in month if each.weekday() < 5]
    as_date = {day.day, "L" if day == month[-1] else f"L-{len(month) - day.day}"}
    for target in month[max(0, day.day - 3) : day.day + 2]:
        if min(working, key=lambda each: abs(each - target)) == day:
            as_date.add(f"{target.day}W")
    if day == working[-1]:
        as_date.add("LW")
    weekday = int(day.strftime("%w"))
    alike = [each for each in month if each.weekday() == day.weekday()]
    return as_date, {weekday, f"{weekday}#{alike.index(day) + 1}", f"{weekday}L" if day == alike[-1] else weekday}


def day_matches(day, days, months, weekdays):
    as_date, as_weekday = labels(day)
    combine = all if days[0].startswith("*") or weekdays[0].startswith("*") else any
    return day.month in months[1] and combine([as_date & days[1], as_weekday & weekdays[1]])


@cache
def clock_readings(zone, around):
    """Each real minute of four days, with what the clock shows and the times that it has just reached anew."""
    start = datetime.fromisoformat(around) - timedelta(days=2)
    readings, reached = [], start.astimezone(ZoneInfo(zone)).replace(tzinfo=None) - timedelta(minutes=1)
    for minute in range(4 * 1440):
        real = start + timedelta(minutes=minute)
        wall, fresh = real.astimezone(ZoneInfo(zone)).replace(tzinfo=None), []
        while reached < wall:
            reached += timedelta(minutes=1)
            fresh.append(reached)
        readings.append((int(real.timestamp()) * 1000, wall, fresh))
    return readings


def assert_agrees(schedule, fires, after, until):
    expected = fires[bisect_right(fires, after) : bisect_right(fires, until)]
    assert schedule.count(after, until) == len(expected)
    assert schedule.latest(after, until) == (expected[-1] if expected else None)
    if not expected:
        assert schedule.following(after) > max(after, until)
    for previous, fire in pairwise([after, *expected[:60]]):
        assert schedule.following(previous) == fire


@pytest.mark.parametrize(("zone", "change"), CLOCK_CHANGES)
@settings(seeded, max_examples=12)
@given(
    fields(0, 59),
    fields(0, 59),
    fields(0, 23, st.just(("23-3", {23, 0, 1, 2, 3}))),
    fields(0, 6),
    st.randoms(use_true_random=True),
)
def test_fires_match_the_model_across_a_clock_change(zone, change, seconds, minutes, hours, weekdays, random):
    schedule = parse_schedule(f"{seconds[0]} {minutes[0]} {hours[0]} * * {weekdays[0]}", zone)
    fixed = not minutes[0].startswith("*") and not hours[0].startswith("*") and len(hours[1]) < 24
    readings, found = clock_readings(zone, change), set()
    for real, wall, fresh in readings:
        for shown in fresh if fixed else [wall]:
            if shown.minute in minutes[1] and shown.hour in hours[1] and shown.isoweekday() % 7 in weekdays[1]:
                found.update([real + second * 1000 for second in seconds[1]] if shown == wall else [real])
    fires, middle = sorted(found), readings[len(readings) // 2][0]
    assert_agrees(schedule, fires, readings[0][0], readings[-1][0])
    edges = [middle - 1001, middle - 1, middle, middle + 1000]
    edges += [middle + random.randint(-9_000_000, 9_000_000) for _ in range(4)]
    for after in edges:
        assert_agrees(schedule, fires, after, random.choice(edges))
        assert_agrees(schedule, fires, after, readings[-1][0])


@settings(seeded, max_examples=150)
@given(DAYS, fields(1, 12), WEEKDAYS, st.sampled_from([2023, 2099]))
def test_days_match_the_model(days, months, weekdays, year):
    def noons(first_year, years):
        first = date(first_year, 1, 1)
        calendar = (first + timedelta(number) for number in range(years * 365))
        matching = (day for day in calendar if day_matches(day, days, months, weekdays))
        return [((day - date(1970, 1, 1)).days * 24 + 12) * 3_600_000 for day in matching]

    text = f"0 12 {days[0]} {months[0]} {weekdays[0]}"
    fires = noons(year, 3)
    if not fires and not noons(2000, 29):
        with pytest.raises(ScheduleError, match="never fires"):
            parse_schedule(text)
        return
    start = int(datetime(year, 1, 1, tzinfo=UTC).timestamp()) * 1000
    assert_agrees(parse_schedule(text), fires, start, start + 3 * 365 * 86_400_000)


@settings(seeded, max_examples=60)
@given(number_terms(0, 59), fields(0, 59), fields(0, 23), fields(0, 6))
def test_shortest_gap_is_the_smallest_in_two_weeks(seconds, minutes, hours, weekdays):
    days = sorted({*weekdays[1], *(day + 7 for day in weekdays[1])})
    times = sorted(
        hour * 3600 + minute * 60 + second for hour in hours[1] for minute in minutes[1] for second in seconds[1]
    )
    gaps = [later - earlier for earlier, later in pairwise(times)]
    gaps += [(later - earlier) * 86_400 + times[0] - times[-1] for earlier, later in pairwise(days)]
    assert parse_schedule(f"{seconds[0]} {minutes[0]} {hours[0]} * * {weekdays[0]}").shortest_gap == min(gaps) * 1000


@seeded
@given(st.integers(0, 3_000_000_000_000))
def test_a_described_duration_reads_back(ms):
    assert parse_duration(describe_duration(ms)) == timedelta(milliseconds=ms)


PIECES = (
    "every on at in of the and a half last first 2nd 31st 0th day weekday month year monday feb 29 0 5 1.5 9am 9:30 "
    "noon hours s next today , - * */2 ? L 5L 1#2 LW @every P1D 2027-02-28 9999-12-31 0001-01-01 ² ٣ \x00"
)


@settings(seeded, max_examples=400)
@given(st.lists(st.sampled_from(PIECES.split()), max_size=6).map(" ".join))
def test_any_text_is_understood_or_refused_with_a_schedule_error(text):
    now = datetime(2027, 1, 1, tzinfo=UTC)
    for check in (
        lambda: parse_schedule(text).next_after(now) > now,
        lambda: parse_schedule(parse_schedule(text).expression) is parse_schedule(text),
        lambda: parse_duration(text) >= timedelta(0),
        lambda: parse_instant(text, now=now, timezone="Asia/Tokyo").tzinfo.key == "Asia/Tokyo",
    ):
        try:
            holds = check()
        except ScheduleError as error:
            holds = str(error).isprintable()
        assert holds
