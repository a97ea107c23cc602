# ruff: noqa: F401
from fastapi import Depends, FastAPI

from fastapi_cron import ScheduleModule

module = ScheduleModule()
app = FastAPI(lifespan=module)


def require_scraper(): ...
