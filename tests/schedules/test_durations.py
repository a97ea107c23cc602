from datetime import timedelta

import pytest

from fastapi_cron.schedules import ScheduleError, describe_duration, parse_duration


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (0, 0),
        (1.5, 1.5),
        (timedelta(minutes=1), 60),
        ("0s", 0),
        (".5 s", 0.5),
        ("2 HRS", 7200),
        ("1 wk", 604_800),
        ("1h 30m", 5400),
        ("250 millis", 0.25),
        ("10\N{NO-BREAK SPACE}secs", 10),
        ("1,500 ms", 1.5),
        ("twenty-five seconds", 25),
        ("seventeen minutes", 1020),
        ("half an hour", 1800),
        ("a quarter of an hour", 900),
        ("an hour and a half", 5400),
        ("one and a half hours", 5400),
        ("a day, two hours, and a minute", 93_660),
        ("p1w2dt3h4m5s", 788_645),
    ],
)
def test_duration_is_understood(value, seconds):
    assert parse_duration(value) == timedelta(seconds=seconds)


@pytest.mark.parametrize(
    ("value", "reason"),
    [
        *[(value, "from zero to 100 years") for value in (-1, float("nan"), float("inf"), 10**400, timedelta(-1))],
        ("9" * 900 + "s", "from zero to 100 years"),
        ("1s " * 400, "longer than 1,000"),
        (True, "not bool"),
        (None, "not NoneType"),
        (b"5m", "not bytes"),
        ("-5m", "negative"),
        ("1h -5m", "negative"),
        ("1h30", "has no unit"),
        ("1 month", "no fixed length"),
        ("P1Y", "no fixed length"),
        ("5m 5 min", "given twice"),
        *[
            (text, "not an amount")
            for text in ("", "1,5 hours", "0,500 s", "1e3s", "1:30", "5m and", "am", "P1DT", "5m,")
        ],
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_bad_duration_is_refused(value, reason):
    with pytest.raises(ScheduleError, match=reason):
        parse_duration(value)


def test_description_is_short_words():
    assert describe_duration(0) == "0 seconds"
    assert describe_duration(5_400_000) == "1 hour 30 minutes"
    assert describe_duration(2001) == "2 seconds 1 millisecond"
