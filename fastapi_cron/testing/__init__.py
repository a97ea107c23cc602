"""Tools for testing an app's jobs."""

from fastapi_cron.testing.context import FakeJobContext, job_context
from fastapi_cron.testing.fake_time import AsyncFakeTime, FakeTime
from fastapi_cron.testing.registry import FakeRegistry

__all__ = ["AsyncFakeTime", "FakeJobContext", "FakeRegistry", "FakeTime", "job_context"]
