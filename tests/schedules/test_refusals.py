"""Text from other tools and from documents is refused with its real cause, and with the text that means the same."""

import pytest

from fastapi_cron.schedules import ScheduleError, parse_duration, parse_instant, parse_schedule


def refusal(text, parse=parse_schedule):
    with pytest.raises(ScheduleError) as caught:
        parse(text)
    return str(caught.value)


@pytest.mark.parametrize(
    ("text", "cause", "meant"),
    [
        ("cron(0 12 * * ? *)", "AWS's form, whose last field is the year", "0 12 * * *"),
        ("0 12 * * ? *", "AWS's form, whose last field is the year", "0 12 * * *"),
        ("cron(0 18 ? * 2-6 *)", "from Sunday as 1", "0 18 * * MON-FRI"),
        ("cron(15 10 ? * 6L 2027-2029)", "starts_at and ends_at", "15 10 * * FRIL"),
        ("cron(0 8 ? * 3#2 *)", "AWS", "0 8 * * TUE#2"),
        ("rate(5 minutes)", "AWS", "every 5 minutes"),
        ("0 0 12 * * ? *", "Quartz's form", "0 0 12 * * *"),
        ("0 0 9 ? * 2-6 2027", "Quartz's form", "0 0 9 * * MON-FRI"),
        ("H/15 * * * *", "Jenkins", "*/15 * * * *"),
        ("H(10-40)/10 H(3-7) H * 1-5", "Jenkins", "10-40/10 3 1 * 1-5"),
        ("*-*-* 03:00:00", "systemd", "0 3 * * *"),
        ("Mon..Fri *-*-* 09:30", "systemd", "30 9 * * MON-FRI"),
        ("*-01,07-01 00:00:30", "systemd", "30 0 0 1 1,7 *"),
        ("*:0/15", "systemd", "0/15 * * * *"),
        ("OnCalendar=weekly", "systemd", "0 0 * * MON"),
        ("17 * * * * root cd / && run-parts --report /etc/cron.hourly", "a user or a command", "17 * * * *"),
        ("0 3 * * * root", "a user or a command", "0 3 * * *"),
        ("0 3 * * 1 /usr/bin/backup.sh", "a user or a command", "0 3 * * 1"),
        ("@daily www-data php cron.php", "a user or a command", "@daily"),
        ("0 3 * * * # nightly", "a comment", "0 3 * * *"),
        ("- cron: '0 3 * * *'", "the name of the setting", "0 3 * * *"),
        ("CronExpression.EVERY_5_MINUTES", "its value is needed", "0 */5 * * * *"),
        (r"\*/5 \* \* \* \*", "escaped", "*/5 * * * *"),
        ("0 9, 17 * * *", "a space splits", "0 9,17 * * *"),
        ("0 9 * * MON - FRI", "a space splits", "0 9 * * MON-FRI"),
        ("* / 5 * * * *", "a space splits", "*/5 * * * *"),
        ("0 3 ***", "a space is missing", "0 3 * * *"),
    ],
)
def test_another_dialect_is_named_and_translated(text, cause, meant):
    message = refusal(text)
    assert cause in message
    assert message.endswith(f'Write "{meant}".')


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("Mon *-*-01..07 09:00", "systemd"),
        ("OnBootSec=15min", "systemd"),
        ("0~30 3 * * *", "OpenBSD"),
        ("crontab(minute=0, hour=3)", "Celery"),
        ("->dailyAt('13:00')", "another scheduler"),
        ("R/2027-01-01T00:00:00Z/P1D", "ISO 8601"),
        ("@once", "a single instant"),
        ("at(2027-01-05T09:00:00)", "a single instant"),
        ("${REPORT_CRON}", "not expanded"),
        ("MAILTO=ops@example.com", "sets a variable"),
        ("every day at 9am EST", "abbreviation"),
        ("0 9 * * * CET", "abbreviation"),
        ("every day at 9am UTC+2", "offset"),
        ("every day at 9am Tokyo time", "not named in full"),
        ("every day at 9am in Berlin", "not named in full"),
        ("every day at 9am in Eurpe/Berlin", 'Did you mean "Europe/Berlin"'),
        ("0 0 3 * * MNO", 'weekday "MNO"'),
    ],
)
def test_text_that_cannot_be_translated_gets_its_cause_and_no_guess(text, cause):
    message = refusal(text)
    assert cause in message
    assert 'Write "' not in message


def test_a_translation_keeps_the_zone():
    assert refusal("TZ=Asia/Tokyo H 3 * * *").endswith('Write "0 3 * * *". Keep its zone, Asia/Tokyo.')


@pytest.mark.parametrize(
    ("parse", "text", "cause", "meant"),
    [
        (parse_schedule, '"0 3 * * *"', "the quotes", "0 3 * * *"),
        (parse_schedule, "'@daily' ", "the quotes", "@daily"),
        (parse_schedule, "`FREQ=DAILY`", "the quotes", "FREQ=DAILY"),
        (parse_schedule, "\u201cevery day\u201d", "the quotes", "every day"),
        (parse_schedule, "0 9 * * 1\u20135", "U+2013 (en dash)", "0 9 * * 1-5"),
        (parse_schedule, "\ufeff0 3 * * *", "U+FEFF", "0 3 * * *"),
        (parse_schedule, "0 3 \u2217 \u2217 \u2217", "asterisk operator", "0 3 * * *"),
        (parse_schedule, "\uff10 9\uff0c17 * * *", "fullwidth", "0 9,17 * * *"),
        (parse_duration, '"5 minutes"', "the quotes", "5 minutes"),
        (parse_instant, "2027\u201103\u201104", "hyphen", "2027-03-04"),
        (lambda zone: parse_schedule("@daily", zone), "'Asia/Tokyo'", "the quotes", "Asia/Tokyo"),
    ],
)
def test_quotes_and_typographic_characters_are_named(parse, text, cause, meant):
    message = refusal(text, parse)
    assert cause in message
    assert message.endswith(f"Write: {meant}")


@pytest.mark.parametrize(
    "text",
    [
        "every day at 5 pm in Asia/Tokyo",
        "every day at 5pm, asia/tokyo time.",
        "0 17 * * * (Asia/Tokyo)",
        "CRON_TZ=Asia/Tokyo 0 17 * * *",
        'TZ="Asia/Tokyo"\n0 17 * * *',
    ],
)
def test_a_zone_in_the_text_is_accepted(text):
    assert parse_schedule(text) is parse_schedule("0 17 * * *", "Asia/Tokyo")


@pytest.mark.parametrize(
    ("text", "zone"),
    [
        ("DTSTART;TZID=America/New York:20270105T090000 RRULE:FREQ=DAILY", "America/New_York"),
        ("DTSTART:20270105T090000Z RRULE:FREQ=DAILY", "UTC"),
        ("every other tuesday at 9am UTC", "UTC"),
    ],
)
def test_a_zone_in_the_text_must_agree_with_the_one_that_is_given(text, zone):
    assert parse_schedule(text, zone.lower()).zone.key == zone
    with pytest.raises(ScheduleError, match=f'it is in {zone}.*timezone is "Europe/Berlin"'):
        parse_schedule(text, "Europe/Berlin")


def test_two_zones_in_one_text_are_refused():
    assert "two time zones" in refusal("TZ=UTC every day at 9am in Asia/Tokyo")


def test_an_instant_in_words_is_told_where_its_zone_goes():
    assert 'timezone="Asia/Tokyo"' in refusal("tomorrow at 5pm in Asia/Tokyo", parse_instant)
