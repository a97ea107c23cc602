# ruff: noqa: F401
from fastapi_cron import ScheduleModule, cron


class Reports:
    @cron("@daily")
    def nightly(self): ...
