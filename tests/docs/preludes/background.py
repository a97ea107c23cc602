# ruff: noqa: F401
from contextlib import asynccontextmanager
from types import SimpleNamespace

from fastapi import Depends, FastAPI
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.orm import Session

from fastapi_cron import INJECTED, JobContext, ScheduleModule, background_cron, task

settings = SimpleNamespace(database_url="postgresql+asyncpg://db.example.com/shop")


def get_db():
    return Session()


class Reports:
    @background_cron("@yearly")
    def annual(self): ...
