# ruff: noqa: F401
from fastapi_cron import ScheduleModule
