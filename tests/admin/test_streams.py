"""The route that streams a run's changes."""

import json

import httpx
import pytest
from fastapi import Depends, FastAPI

from fastapi_cron import ScheduleModule, SchedulerRegistry, task
from fastapi_cron.admin import streams
from tests.serving import uvicorn


@task
async def leak():
    raise ValueError("secret")


module = ScheduleModule(services=[leak], store="memory://", shutdown_timeout="10m")
app = FastAPI(lifespan=module)
app.include_router(module.router([Depends(lambda: None)]))


@app.post("/later")
async def enqueue_for_later(registry: SchedulerRegistry = Depends()) -> str:
    return (await registry.using(delay="1h").enqueue(leak)).id


def events(lines):
    return (json.loads(line.removeprefix("data:")) for line in lines if line.startswith("data:"))


@pytest.fixture
def stream(tmp_path):
    """A real server, and the events of a queued run on it."""
    with uvicorn("tests.admin.test_streams:app", tmp_path) as server:
        path = f"/api/runs/{server.post('/later').json()}"
        with httpx.stream("GET", f"{server.url}{path}/watch", timeout=30, trust_env=False) as response:
            received = events(response.iter_lines())
            assert next(received)["state"] == "queued"
            yield server, path, received


def test_the_stream_ends_with_the_finished_run(stream):
    server, path, received = stream
    server.post(f"{path}/retry").raise_for_status()
    assert list(received)[-1]["error"] == "ValueError: secret"


def test_an_open_stream_does_not_hold_up_the_shutdown(stream):
    server, _, received = stream
    server.terminate()
    assert list(received) == []
    assert "Application shutdown complete" in server.log
    assert "Traceback" not in server.log


async def test_a_public_stream_hides_the_error(serve, world):
    api = await serve([leak], public=True)
    run = await api.registry.enqueue(leak)
    await world.advance()
    (event,) = events((await api.get(f"/runs/{run.id}/watch")).text.splitlines())
    assert event["state"] == "failed"
    assert event["error"] is None


async def test_a_silent_stream_sends_comments_and_then_its_next_event(monkeypatch):
    monkeypatch.setattr(streams, "PING_INTERVAL", 0.001)
    async with module.run() as registry:
        run = await registry.using(delay="1h").enqueue(leak)
        response = await streams.watch_run(run, False)
        chunks = response.body_iterator
        await anext(chunks)
        assert await anext(chunks) == ": ping\n\n"
        await run.cancel()
        assert [each["state"] for each in events([chunk async for chunk in chunks])] == ["cancelled"]


async def test_an_unknown_run_has_no_stream(api):
    assert (await api.get(f"/runs/{'0' * 32}/watch")).status_code == 404
