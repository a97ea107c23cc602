"""The output of `fastapi-cron next`. This module does not import FastAPI, so that the command is quick."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

import click

from fastapi_cron.cli.output import Output, cell, paragraphs, table
from fastapi_cron.schedules import describe_schedule, parse_instant, parse_schedule


def explain(text: str, count: int, timezone: str | None = None, after: str = "now") -> dict[str, Any]:
    """The fields of a `SchedulePreview`, for text that belongs to no app."""
    parsed = parse_schedule(text, timezone)
    start = parse_instant(after, timezone=parsed.zone)
    if start.year >= 9998:
        raise click.UsageError("No fire is looked for in the year 9999. Give an earlier --after.")
    schedule = parsed.starting(int(start.timestamp() * 1000))
    fires: list[datetime] = []
    while len(fires) < count and (fire := schedule.next_after(fires[-1] if fires else start)):
        fires.append(fire)
    words = describe_schedule(schedule)
    return {"schedule": parsed.expression, "description": words, "timezone": parsed.zone.key, "next_runs": fires}


def show(preview: Mapping[str, Any]) -> Output:
    """A schedule in words, then its next fires."""
    rows = ((f"{fire:%a}", fire, fire.astimezone(UTC) if fire.utcoffset() else "") for fire in preview["next_runs"])
    heading = cell("{description} ({schedule}, {timezone})".format_map(preview))
    return Output(preview, paragraphs(heading, table((), rows) or "It has no fire left."))
