from datetime import UTC, datetime, timedelta

import pytest

from fastapi_cron.schedules import ScheduleError, parse_instant

WEDNESDAY = datetime.fromisoformat("2026-01-14T10:17:23+01:00")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("now", "2026-01-14T10:17:23+01:00"),
        ("in half an hour", "2026-01-14T10:47:23+01:00"),
        ("at 9am", "2026-01-15T09:00:00+01:00"),
        ("10:17:23", "2026-01-15T10:17:23+01:00"),
        ("at midnight", "2026-01-15T00:00:00+01:00"),
        ("today at 9am", "2026-01-14T09:00:00+01:00"),
        ("5 P.M. Tomorrow", "2026-01-15T17:00:00+01:00"),
        ("the day after tomorrow at noon", "2026-01-16T12:00:00+01:00"),
        ("wednesday at 11am", "2026-01-14T11:00:00+01:00"),
        ("on wed at 9am", "2026-01-21T09:00:00+01:00"),
        ("next wednesday at 11am", "2026-01-21T11:00:00+01:00"),
        ("this friday, 9:30", "2026-01-16T09:30:00+01:00"),
        ("jan 2nd at 9am", "2027-01-02T09:00:00+01:00"),
        ("29 february at 9am", "2028-02-29T09:00:00+01:00"),
        ("July 4, 2027 at 9pm", "2027-07-04T21:00:00+02:00"),
        ("2026-03-04", "2026-03-04T00:00:00+01:00"),
        ("2026-03-04 9:00", "2026-03-04T09:00:00+01:00"),
        ("2026-03-04 at 9pm", "2026-03-04T21:00:00+01:00"),
        ("2026-03-04 09:00 UTC", "2026-03-04T10:00:00+01:00"),
        ("2026-03-04t09:00:00.25-0500", "2026-03-04T15:00:00.250000+01:00"),
        ("2026-03-29 02:30", "2026-03-29T03:00:00+02:00"),
        ("2026-10-25 02:30", "2026-10-25T02:30:00+02:00"),
    ],
)
def test_instant_is_understood(text, expected):
    assert parse_instant(text, now=WEDNESDAY, timezone="Europe/Berlin").isoformat() == expected


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("tomorrow", "one time of day"),
        ("tomorrow at 9am and 5pm", "one time of day"),
        ("tomorrow at 5", "not a full time"),
        ("today at midnight", "start or the end"),
        ("03/04/2027 9:00", "not a day"),
        ("in 2 months", "no fixed length"),
        ("in 2 days at 5pm", "not an amount"),
        ("5 minutes", "in 10 minutes"),
        ("april 31 at 9am", "no such date"),
        ("9999-12-31T23:59-12:00", "no such date"),
        ("every monday at 9am", "it repeats"),
        (datetime.fromisoformat("2027-01-01"), "has no time zone"),
        (1_800_000_000, "must be text"),
    ],
)
def test_unclear_instant_is_refused(text, reason):
    with pytest.raises(ScheduleError, match=reason):
        parse_instant(text, now=WEDNESDAY)


def test_time_in_a_repeated_hour_is_not_in_the_past():
    second_pass = datetime.fromisoformat("2026-10-25T02:10+01:00")
    assert parse_instant("at 2:30am", now=second_pass, timezone="Europe/Berlin").day == 26


def test_aware_datetime_passes_through():
    assert parse_instant(WEDNESDAY, timezone="Asia/Tokyo") is WEDNESDAY


def test_now_defaults_to_the_current_time():
    before = datetime.now(UTC)
    assert before <= parse_instant("in 1 hour") - timedelta(hours=1) <= datetime.now(UTC)
