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
    "0 17 LW * *": ["last working day of the month at 5pm", "last business day of every month at 17:00"],
    "*/15 * * * 1-5": ["every 15 minutes on weekdays", "on weekdays, every 15 mins"],
    "0 */2 * * 6,0": ["every other hour on weekends", "every 2 hours on sat and sun"],
    "15 * * * 1-5": ["hourly at :15 on weekdays"],
    "0 0 * * 1,2,3,4,5,6": ["every day except sunday", "daily, except on Sundays"],
    "0 9 * * 1,2,3,4": ["every weekday except friday at 9am", "every weekday at 9am except fri"],
    "*/5 * * * 1,2,3,4,5": ["every 5 minutes except on weekends"],
    "0 9 * * 5": ["every 1 week on friday at 9am"],
    "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9;BYMINUTE=0;BYSECOND=0": [
        "every other tuesday at 9am",
        "every two weeks on Tue at 9:00",
        "every other week at 9am on tuesday",
    ],
    "FREQ=WEEKLY;INTERVAL=2;BYDAY=FR;BYHOUR=0;BYMINUTE=0;BYSECOND=0": ["every 2 weeks on friday"],
    "FREQ=DAILY;INTERVAL=3;BYHOUR=9;BYMINUTE=0;BYSECOND=0": ["every 3 days at 9am", "at 9am every three days"],
    "FREQ=MONTHLY;INTERVAL=2;BYDAY=-1FR;BYHOUR=0;BYMINUTE=0;BYSECOND=0": ["every other month on the last friday"],
    "FREQ=MONTHLY;INTERVAL=3;BYMONTHDAY=15;BYHOUR=0;BYMINUTE=0;BYSECOND=0": ["every 3 months on the 15th"],
    "FREQ=MINUTELY;INTERVAL=10;X-WINDOW=090000-170000": [
        "every 10 minutes from 9am to 5pm",
        "between 9:00 and 17:00, every ten minutes",
        "every 10 min 9am-5pm",
    ],
    "FREQ=HOURLY;BYDAY=MO,TU,WE,TH,FR;X-WINDOW=090000-170000": ["hourly from 9am to 5pm on weekdays"],
    "FREQ=MINUTELY;INTERVAL=45;BYDAY=SA;X-WINDOW=000000-235959": ["every 45 minutes on saturday"],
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
        ("every monday at 9am and friday at 5pm", "not understood"),
        ("every day except holidays", "use the calendar option"),
        ("every weekend except saturday and sunday", "never fires"),
        ("last friday of the month except sunday", "needs a phrase that names days"),
        ("every second monday", 'two meanings.*"every other monday" or "second monday of the month"'),
        ("every 3rd friday at 9am", 'two meanings.*"every 3 weeks on friday" or "3rd friday of the month"'),
        ("after 10pm and before 5am", 'a window of time is not a schedule.*"every 30 minutes from 10pm to 5am"'),
        ("from 9am to 5pm", "a window of time is not a schedule"),
        ("every 10 minutes from 9 to 5", "two full times of day"),
        ("every 10 minutes from 9am to 9am", "ends when it begins"),
        ("every hour from 10pm to 5am on weekdays", "passes midnight"),
        ("every 5 minutes on holidays", "days or hours of this interval are not understood"),
        ("every 9999 weeks on friday", "longer than 50 years"),
        ("every 2nd day of the month", "not a phrase"),
        ("second weekday of the month", "not a phrase"),
        ("last friday", "not a phrase"),
        ("tomorrow at 5pm", "a single instant"),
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
