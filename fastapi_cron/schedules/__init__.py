"""Parses schedules, durations and instants, and works out when a schedule fires."""

from fastapi_cron.schedules.base import Schedule
from fastapi_cron.schedules.cron import Cron
from fastapi_cron.schedules.describe import describe_schedule
from fastapi_cron.schedules.durations import Duration, describe_duration, parse_duration
from fastapi_cron.schedules.expressions import CronExpression
from fastapi_cron.schedules.instants import parse_instant, parse_when
from fastapi_cron.schedules.interval import Interval
from fastapi_cron.schedules.parser import parse_schedule
from fastapi_cron.schedules.text import ScheduleError
from fastapi_cron.schedules.zones import parse_zone

__all__ = [
    "Cron",
    "CronExpression",
    "Duration",
    "Interval",
    "Schedule",
    "ScheduleError",
    "describe_duration",
    "describe_schedule",
    "parse_duration",
    "parse_instant",
    "parse_schedule",
    "parse_when",
    "parse_zone",
]
