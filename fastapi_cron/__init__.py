"""Scheduled jobs and durable tasks for FastAPI, run once per fire across workers and hosts."""

from fastapi_cron.context import INJECTED, JobContext, current_job
from fastapi_cron.coordinators import RunCoordinator
from fastapi_cron.decorators import background_cron, cron, interval, task, timeout
from fastapi_cron.errors import (
    ArgumentError,
    ConfigurationError,
    DuplicateJobError,
    JobNotFoundError,
    NotRunningError,
    Retry,
    RunCancelledError,
    RunFailedError,
    RunNotFoundError,
    RunStateError,
    SchedulerError,
    StoreError,
)
from fastapi_cron.events import Event, EventInfo
from fastapi_cron.injection.singleton import singleton
from fastapi_cron.jobs.spec import ScheduleSpec
from fastapi_cron.module import ScheduleModule
from fastapi_cron.registry import Health, JobHandle, Run, SchedulerRegistry
from fastapi_cron.schedules import CronExpression, ScheduleError

__all__ = [
    "INJECTED",
    "ArgumentError",
    "ConfigurationError",
    "CronExpression",
    "DuplicateJobError",
    "Event",
    "EventInfo",
    "Health",
    "JobContext",
    "JobHandle",
    "JobNotFoundError",
    "NotRunningError",
    "Retry",
    "Run",
    "RunCancelledError",
    "RunCoordinator",
    "RunFailedError",
    "RunNotFoundError",
    "RunStateError",
    "ScheduleError",
    "ScheduleModule",
    "ScheduleSpec",
    "SchedulerError",
    "SchedulerRegistry",
    "StoreError",
    "background_cron",
    "cron",
    "current_job",
    "interval",
    "singleton",
    "task",
    "timeout",
]
