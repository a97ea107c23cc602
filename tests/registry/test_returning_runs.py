"""A route may return a run."""

import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient

from fastapi_cron import JobHandle, Run, ScheduleModule, SchedulerRegistry, task

SHOWN = {"id", "job", "state", "attempt", "progress", "message", "created_at", "started_at", "finished_at"}


@task
async def job(password: str) -> int: ...


@pytest.mark.parametrize("model", [None, Run, Run[int]], ids=str)
def test_a_route_shows_how_far_a_run_is_and_nothing_else(model):
    app = FastAPI(lifespan=ScheduleModule(services=[job], store="memory://", work=False))

    @app.post("/", response_model=model)
    async def start(registry: SchedulerRegistry = Depends()):
        return await registry.enqueue(job, "secret")

    with TestClient(app) as client:
        assert client.post("/").json().keys() == SHOWN
    if model:
        assert app.openapi()["components"]["schemas"]["RunStatus"]["properties"].keys() == SHOWN


def test_a_route_may_be_annotated_with_a_jobs_handle():
    app = FastAPI(lifespan=ScheduleModule(services=[job], store="memory://"))

    @app.get("/")
    async def jobs(registry: SchedulerRegistry = Depends()) -> list[JobHandle]:
        return await registry.jobs()

    with TestClient(app) as client:
        assert [each["kind"] for each in client.get("/").json()] == ["task"]
