import pytest

from fastapi_cron.schedules import CronExpression, describe_schedule, parse_schedule


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("every 90 minutes", "Every 1 hour 30 minutes"),
        ("* * * * * *", "Every second"),
        ("*/10 * * * * *", "Every 10 seconds"),
        ("*/10 0-4 * * * *", "Every 10 seconds in minutes 0 to 4"),
        ("30 * * * * *", "Every minute at second 30"),
        ("* * * * *", "Every minute"),
        ("0,15,30,45 * * * *", "Every 15 minutes"),
        ("*/25 * * * *", "Every hour at minutes 0, 25 and 50"),
        ("@hourly", "Every hour"),
        ("5 15 */2 * * *", "Every 2 hours at minute 15, at second 5"),
        ("0 */5 * * *", "At 00:00, 05:00, 10:00, 15:00 and 20:00 every day"),
        ("0 1-23/3 * * *", "In hours 1, 4, 7, 10, 13, 16, 19 and 22, on the hour"),
        ("*/5 9-17 * * mon-fri", "Every 5 minutes from 09:00 to 17:55 on Monday to Friday"),
        ("*/5 22-2 * * *", "Every 5 minutes from 00:00 to 02:55 and from 22:00 to 23:55"),
        ("0 3 * * *", "At 03:00 every day"),
        ("30 0 3 * * ?", "At 03:00:30 every day"),
        ("0 9 * * 0,6", "At 09:00 on Saturday and Sunday"),
        ("0 9 * 12 7", "At 09:00 on Sunday in December"),
        ("0 9 * 6-8 *", "At 09:00 every day in June to August"),
        ("@yearly", "At 00:00 on the 1st of January"),
        ("0 0 2,11,23,L * *", "At 00:00 on the 2nd, the 11th, the 23rd and the last day of every month"),
        ("0 0 L-2 * *", "At 00:00 on the 3rd to last day of every month"),
        ("0 0 15W,LW * *", "At 00:00 on the weekday nearest the 15th and the last weekday of every month"),
        ("0 0 * * 1#2,friL", "At 00:00 on the second Monday and the last Friday of every month"),
        ("0 0 13 * 5", "At 00:00 on the 13th and on Friday"),
        ("0 0 1-31 * 5", "At 00:00 every day"),
        ("0 0 */15 * 5", "At 00:00 on the 1st, the 16th and the 31st of every month, if that is Friday"),
    ],
)
def test_schedule_in_words(text, words):
    assert describe_schedule(parse_schedule(text)) == words


def test_named_schedules_that_read_alike_fire_alike():
    fires = {}
    for expression in CronExpression:
        schedule = parse_schedule(expression)
        pattern = schedule.following(0), schedule.count(0, 10**11)
        assert fires.setdefault(describe_schedule(schedule), pattern) == pattern


@pytest.mark.parametrize("day", ["101st", "111th", "212th", "313th", "323rd"])
def test_a_day_of_the_year_has_its_english_ending(day):
    assert f"the {day} day of every year" in describe_schedule(parse_schedule(f"FREQ=YEARLY;BYYEARDAY={day[:-2]}"))
