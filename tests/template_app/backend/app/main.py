import sentry_sdk
from fastapi import FastAPI
from fastapi.routing import APIRoute

from app.api.routes import items, login
from app.core.config import settings


def operation_id(route: APIRoute) -> str:
    return f"{route.tags[0]}-{route.name}"


sentry_sdk.init(dsn="", transport=settings.SENTRY_TRANSPORT(), traces_sample_rate=1.0)

app = FastAPI(openapi_url=f"{settings.API_V1_STR}/openapi.json", generate_unique_id_function=operation_id)
app.include_router(login.router, prefix=settings.API_V1_STR, tags=["login"])
app.include_router(items.router, prefix=settings.API_V1_STR, tags=["items"])
