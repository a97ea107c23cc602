import pytest

from fastapi_cron.schedules import ScheduleError, parse_schedule

MEANINGS = {
    "every 10 seconds": ["10 seconds", "Every ten secs", "@every 10s", "PT10S", "each 10s"],
    "every 30 minutes": ["every half hour", "every half an hour", "half an hour"],
    "every 45 minutes": ["every forty five minutes", "every forty-five minutes"],
    "every 3 days 4 hours": ["3 days and 4 hours", "every 3d4h"],
    "every 1 hour 30 minutes 10 seconds": ["1 hour 30 minutes 10 seconds"],
    "every 1 hour": ["every 1 hour", "an hour"],
    "every 2 days": ["every other day"],
    "* * * * * *": ["every second", "every sec"],
    "* * * * *": ["every minute", "every min"],
    "0 * * * *": ["hourly", "every hour", "every hr", "@hourly", "every hour on the hour"],
    "15 * * * *": ["every hour at :15", "hourly at 15 minutes past", "every hour at minute 15"],
    "0 0 * * *": ["daily", "every day", "at midnight", "every day at 12 a.m.", "each day at 12 midnight"],
    "15 10 * * *": ["at 10:15 am", "at 10:15 A.M.", "10.15am every day", "at 10:15, daily", "Every day at 10:15."],
    "0 12 * * *": ["daily at 12pm", "every day at midday", "at twelve pm", "at 12 noon"],
    "30 15 21 * * *": ["every day at 21:15:30", "at 9:15:30 p.m."],
    "0 9,17 * * *": ["every day at 9am and 5pm", "at 17:00 and at 9:00", "9:00, 17:00 daily"],
    "0,30 9 * * *": ["at 9am and 9:30am"],
    "0 0 * * 0": ["weekly", "every week", "on sundays"],
    "0 0 * * 1-5": ["every weekday", "on weekdays", "every monday to friday", "mon-fri", "from monday through friday"],
    "0 0 * * 6,0": ["every weekend", "on weekends", "every sat & sun"],
    "0 6 * * 1": ["every monday at 6am", "mondays 6am", "at 6am on Monday", "weekly on monday at 6am"],
    "0 6 * * 2,4": ["every tues and thurs at 6am", "every week at 6am on tuesday and thursday"],
    "0 0 1 * *": ["monthly", "every month", "first day of the month", "on the 1st", "every 1st of the month"],
    "0 9 1,15 * *": ["on the 1st and 15th of every month at 9am", "monthly at 9am on the first and the fifteenth"],
    "0 0 21 * *": ["every month on the twenty-first", "on the twenty first day of each month"],
    "0 0 L * *": ["on the last day of the month", "every last day of the month", "monthly on the last day"],
    "0 0 LW * *": ["last weekday of the month"],
    "0 0 1W * *": ["first weekday of every month"],
    "0 0 * * 5L": ["last friday of every month"],
    "0 0 * * 1#2": ["every second monday of the month", "every month on the 2nd monday"],
    "0 0 * * 1#1,1#3": ["first and third monday of the month"],
    "0 0 * 11 4#4": ["fourth thursday of november"],
    "0 0 1 */3 *": ["quarterly"],
    "0 0 1 1 *": ["yearly", "annually", "every year"],
    "0 9 4 3 *": ["every march 4 at 9am", "every year on the 4th of March at 9am", "every 4th of march at 9am"],
}


@pytest.mark.parametrize(("text", "expression"), [(text, key) for key, texts in MEANINGS.items() for text in texts])
def test_phrase_is_understood(text, expression):
    assert parse_schedule(text) is parse_schedule(expression)
    assert parse_schedule(text).expression == expression


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("every day at 9", "not a full time"),
        ("every day at 9 and 5pm", "not a full time"),
        ("every day at 13pm", "hour 13 is outside 1-12"),
        ("every day at 24:00", "hour 24 is outside 0-23"),
        ("every day at 9am and 5:30pm", "its own schedule"),
        ("every day at 9am EST", '"est" is not understood'),
        ("every monday at 9am and friday at 5pm", "not understood"),
        ("every day except sunday", "exclude"),
        ("every other day at 9am", "does not name days"),
        ("every 2 weeks on monday", "Use cron"),
        ("every 5 minutes on weekdays", "Use cron"),
        ("every other monday", "not a phrase"),
        ("every second monday", "not a phrase"),
        ("every 2nd day of the month", "not a phrase"),
        ("second weekday of the month", "not a phrase"),
        ("last friday", "not a phrase"),
        ("tomorrow at 5pm", "does not name days"),
        ("every 3 months", "no fixed length"),
        ("every 5", "has no unit"),
        ("every 1.5ms", "whole number of milliseconds"),
        ("every hour at :75", "minute 75 is outside"),
        ("bi-monthly", "two meanings"),
        ("every february 30", "never fires"),
        ("every month on the 32nd", "outside 1-31"),
        ("sixth monday of the month", "outside 1-5"),
        ("", "not a phrase"),
    ],
)
def test_unclear_phrase_is_refused(text, reason):
    with pytest.raises(ScheduleError, match=reason):
        parse_schedule(text)
