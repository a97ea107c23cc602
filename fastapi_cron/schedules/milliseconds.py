"""Durations and instants as users write them, converted to and from the engine's milliseconds."""

from datetime import datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from fastapi_cron._util.clock import MILLISECOND, to_datetime, to_instant
from fastapi_cron.schedules.durations import Duration, parse_duration
from fastapi_cron.schedules.instants import parse_when
from fastapi_cron.schedules.zones import parse_zone, resolve


def to_milliseconds(duration: Duration) -> int:
    """A duration in whole milliseconds, rounded up."""
    return -(-parse_duration(duration) // MILLISECOND)


def in_zone(instant: int, name: str | None) -> datetime:
    """An instant as a datetime in the zone of this name, or else in UTC."""
    return to_datetime(instant, parse_zone(name or "UTC"))


def resolve_when(when: datetime | Duration, now: datetime, zone: str | tzinfo) -> int:
    """The instant meant by a datetime, a delay from `now`, or text for either."""
    meant = parse_when(when, now=now, timezone=zone)
    return to_instant(meant) if isinstance(meant, datetime) else to_instant(now) + to_milliseconds(meant)


def end_of_day(instant: int, zone: ZoneInfo) -> int:
    """The last instant of the day that holds an instant."""
    tomorrow = to_datetime(instant, zone).date() + timedelta(days=1)
    return to_instant(resolve(datetime.combine(tomorrow, time()), zone)) - 1
