import csv
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from fastapi_cron.schedules import CronExpression, ScheduleError, parse_duration, parse_instant, parse_schedule

DATA = Path(__file__).parent / "data"
ROWS = [
    json.loads(line)
    for name in ("cron_vectors.jsonl", "phrase_vectors.jsonl")
    for line in (DATA / name).read_text().splitlines()
]


def text_of(row):
    return row["expr"] if "expr" in row else row["text"]


def rows_with(key):
    return pytest.mark.parametrize("row", [row for row in ROWS if key in row], ids=text_of)


@rows_with("next")
def test_schedule_gives_the_listed_fires(row):
    schedule = parse_schedule(text_of(row), row["tz"])
    moment = datetime.fromisoformat(row["after"])
    for expected in row["next"]:
        moment = schedule.next_after(moment)
        assert moment.astimezone(UTC) == datetime.fromisoformat(expected)
        assert moment.tzinfo.key == row["tz"]
    assert parse_schedule(schedule.expression, row["tz"]) is schedule


@rows_with("seconds")
def test_duration_has_the_listed_length(row):
    assert parse_duration(row["text"]) == timedelta(seconds=row["seconds"])


@rows_with("at")
def test_instant_is_the_listed_one(row):
    moment = parse_instant(row["text"], now=datetime.fromisoformat(row["now"]), timezone=row["tz"])
    assert moment.astimezone(UTC) == datetime.fromisoformat(row["at"])


@rows_with("error")
def test_listed_text_is_refused(row):
    parse = {"duration": parse_duration, "instant": parse_instant}.get(row["kind"], parse_schedule)
    with pytest.raises(ScheduleError):
        parse(text_of(row))


def test_cron_expression_has_the_listed_members_and_all_parse():
    rows = csv.DictReader((DATA / "cron_expression.tsv").read_text().splitlines(), delimiter="\t")
    assert {member.name: member for member in CronExpression} == {row["name"]: row["expression"] for row in rows}
    assert [parse_schedule(member).expression for member in CronExpression] == list(CronExpression)
