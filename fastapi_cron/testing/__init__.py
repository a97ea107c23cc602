"""Tools for testing an app's jobs."""

from fastapi_cron.testing.context import FakeJobContext, job_context
from fastapi_cron.testing.fake_time import AsyncFakeTime, FakeTime

__all__ = ["AsyncFakeTime", "FakeJobContext", "FakeTime", "job_context"]
