"""The registry and its handles: what routes, jobs and tools use to reach the scheduler."""

from fastapi_cron.registry.enqueuer import Enqueuer
from fastapi_cron.registry.job import JobHandle, Skip
from fastapi_cron.registry.registry import SchedulerRegistry
from fastapi_cron.registry.run import AttemptInfo, Run
from fastapi_cron.registry.status import Health, NodeInfo, QueueInfo
from fastapi_cron.registry.sync import SyncJobHandle, SyncRegistry, SyncRun

__all__ = [
    "AttemptInfo",
    "Enqueuer",
    "Health",
    "JobHandle",
    "NodeInfo",
    "QueueInfo",
    "Run",
    "SchedulerRegistry",
    "Skip",
    "SyncJobHandle",
    "SyncRegistry",
    "SyncRun",
]
