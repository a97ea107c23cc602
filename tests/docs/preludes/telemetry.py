# ruff: noqa: F401
from fastapi import Depends, FastAPI

from fastapi_cron import ScheduleModule

scheduler = ScheduleModule()
app = FastAPI(lifespan=scheduler)


def require_scraper(): ...
