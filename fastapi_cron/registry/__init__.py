"""The registry and its handles: what routes, jobs and tools use to reach the scheduler."""

from fastapi_cron._engine.runs.runs import RUN_ID
from fastapi_cron._jobs.rule import Kind as ScheduleKind
from fastapi_cron.registry.definitions import ParameterInfo
from fastapi_cron.registry.enqueuer import Enqueuer
from fastapi_cron.registry.failures import FailureGroup, Failures
from fastapi_cron.registry.history import RunInfo
from fastapi_cron.registry.inspector import Inspector
from fastapi_cron.registry.job import JobHandle, JobKind, JobStatus, Skip
from fastapi_cron.registry.preview import SchedulePreview
from fastapi_cron.registry.registry import RunFilters, SchedulerRegistry
from fastapi_cron.registry.run import AttemptInfo, Run
from fastapi_cron.registry.status import DeadNode, Health, NodeInfo, QueueInfo, RunCounts
from fastapi_cron.registry.steps import StepInfo
from fastapi_cron.registry.sync import SyncJobHandle, SyncRegistry, SyncRun
from fastapi_cron.registry.totals import Histogram, JobTotals, Series, Throughput
from fastapi_cron.schedules.calendars import OnHoliday
from fastapi_cron.stores.base import FINISHED, RunState

__all__ = [
    "FINISHED",
    "RUN_ID",
    "AttemptInfo",
    "DeadNode",
    "Enqueuer",
    "FailureGroup",
    "Failures",
    "Health",
    "Histogram",
    "Inspector",
    "JobHandle",
    "JobKind",
    "JobStatus",
    "JobTotals",
    "NodeInfo",
    "OnHoliday",
    "ParameterInfo",
    "QueueInfo",
    "Run",
    "RunCounts",
    "RunFilters",
    "RunInfo",
    "RunState",
    "ScheduleKind",
    "SchedulePreview",
    "SchedulerRegistry",
    "Series",
    "Skip",
    "StepInfo",
    "SyncJobHandle",
    "SyncRegistry",
    "SyncRun",
    "Throughput",
]
