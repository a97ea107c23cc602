"""The private details of FastAPI that `_injection/lifespans.py` relies on. A failure here means that they changed."""

from contextlib import asynccontextmanager

from fastapi import APIRouter, FastAPI

from fastapi_cron._injection.lifespans import lifespans_of


def make_lifespan():
    @asynccontextmanager
    async def lifespan(app):
        yield

    return lifespan


def test_merged_lifespans_can_be_taken_apart():
    lifespans = [make_lifespan() for _ in range(3)]
    app = FastAPI(lifespan=lifespans[0])
    outer = APIRouter(lifespan=lifespans[1])
    outer.include_router(APIRouter(lifespan=lifespans[2]))
    app.include_router(outer)
    assert set(lifespans_of(app)) >= set(lifespans)


def test_the_default_lifespan_refers_to_its_router():
    router = APIRouter()
    assert router.lifespan_context._router is router
