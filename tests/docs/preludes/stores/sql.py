# ruff: noqa: F401
import ssl

from fastapi import Depends, FastAPI
from sqlalchemy.ext.asyncio import AsyncSession

from fastapi_cron import ScheduleModule, SchedulerRegistry

ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
app = FastAPI(lifespan=ScheduleModule())


def get_db():
    return AsyncSession()
