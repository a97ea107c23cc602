"""Scheduled jobs and durable tasks for FastAPI, run once per fire across workers and hosts."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from fastapi_cron._injection.singleton import singleton
    from fastapi_cron._jobs.signal import Signal
    from fastapi_cron._jobs.spec import ScheduleSpec
    from fastapi_cron.context import INJECTED, JobContext, current_job
    from fastapi_cron.coordinators import RunCoordinator
    from fastapi_cron.decorators import background_cron, cron, interval, task, timeout
    from fastapi_cron.errors import (
        ArgumentError,
        ConfigurationError,
        DuplicateJobError,
        Fail,
        JobNotFoundError,
        NotRunningError,
        ResultError,
        Retry,
        RunCancelledError,
        RunFailedError,
        RunNotFoundError,
        RunStateError,
        SchedulerError,
        StepFailedError,
        StoreError,
    )
    from fastapi_cron.events import Event, EventInfo
    from fastapi_cron.flow import Flow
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
    "Fail",
    "Flow",
    "Health",
    "JobContext",
    "JobHandle",
    "JobNotFoundError",
    "NotRunningError",
    "ResultError",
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
    "Signal",
    "StepFailedError",
    "StoreError",
    "background_cron",
    "cron",
    "current_job",
    "interval",
    "singleton",
    "task",
    "timeout",
]

# Imported on use, from the first of these that has the name. The command line and the pytest plugin can
# then start without loading FastAPI.
_HOMES = (
    "errors",
    "context",
    "events",
    "coordinators",
    "decorators",
    "schedules",
    "_injection.singleton",
    "_jobs.spec",
    "_jobs.signal",
    "registry",
    "flow",
    "module",
)

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home in _HOMES if name in __all__ else ():
            if hasattr(module := import_module(f"{__name__}.{home}"), name):
                return globals().setdefault(name, getattr(module, name))
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
