import os
import subprocess
import sys

SUITE = """
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from fastapi_cron import ScheduleModule, SchedulerRegistry, task
from fastapi import Depends

@task
async def job(): ...

def make(**options):
    app = FastAPI(lifespan=ScheduleModule(services=[job], work=False, **options))

    @app.post("/")
    async def enqueue(registry: SchedulerRegistry = Depends()):
        await registry.enqueue(job)
        return (await registry.counts())["queued"]

    return TestClient(app)

@pytest.fixture(scope="session", autouse=True)
def early():
    with make():
        yield

@pytest.mark.parametrize("again", [1, 2])
def test_each_test_has_one_fresh_store(again):
    for queued in (1, 2):
        with make() as client:
            assert client.post("/").json() == queued

def test_a_configured_store_is_kept():
    with make(store="sqlite:///own.db") as client:
        client.post("/")
"""


def test_only_the_default_store_becomes_a_fresh_one_in_memory(tmp_path):
    (tmp_path / "test_app.py").write_text(SUITE)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "fastapi_cron.pytest_plugin"]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout + done.stderr
    assert (tmp_path / "own.db").exists()
    assert not (tmp_path / ".fastapi_cron").exists()
