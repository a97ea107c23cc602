import asyncio
import os
import subprocess
import sys

import pytest

from tests.support import running

APP = """
import os
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from fastapi_cron import ScheduleModule, SchedulerRegistry, task

@task
async def job(): ...

def make(**options):
    app = FastAPI(lifespan=ScheduleModule(services=[job], work=False, **options))

    @app.post("/")
    async def enqueue(registry: SchedulerRegistry = Depends()):
        await registry.enqueue(job)
        return (await registry.counts())["queued"]

    return TestClient(app)

def enqueue(**options):
    with make(**options) as client:
        return client.post("/").json()

URL_READ_AT_IMPORT = os.environ.get("FASTAPI_CRON_STORE")
"""

ISOLATED = """
import subprocess, sys
import pytest
from shop import *

@pytest.fixture(scope="session", autouse=True)
def early():
    with make():
        yield

@pytest.mark.parametrize("again", [1, 2])
def test_each_test_has_one_fresh_store(again):
    assert [enqueue(), enqueue()] == [1, 2]

def test_an_app_that_reads_the_variable_itself_is_isolated():
    assert [enqueue(store=URL_READ_AT_IMPORT), enqueue(store=os.environ.get("FASTAPI_CRON_STORE"))] == [1, 2]

def test_a_store_in_code_is_kept():
    enqueue(store="sqlite:///code.db")

def test_a_store_that_a_test_sets_is_kept(monkeypatch):
    monkeypatch.setenv("FASTAPI_CRON_STORE", "sqlite:///fixture.db")
    enqueue()

def test_another_process_starts_on_a_store_of_its_own(tmp_path):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([os.getcwd(), *sys.path])}
    subprocess.run([sys.executable, "-c", "import shop; shop.enqueue()"], cwd=tmp_path, env=environment, check=True)
"""

ASKING = """
import pytest
from shop import *

@pytest.mark.fastapi_cron_real_store
@pytest.mark.parametrize("queued", [1, 2])
def test_marked_tests_share_the_exported_store(queued):
    assert enqueue() == queued

def test_the_next_test_is_isolated_again():
    assert enqueue() == 1
"""

BESIDE_A_FLEET = """
import asyncio, subprocess, sys
import pytest
from fastapi_cron import ConfigurationError
from shop import *

def test_the_fleet_is_not_joined():
    with pytest.raises(ConfigurationError, match="fastapi_cron_real_store"):
        enqueue(store=os.environ["DATABASE_URL"])

def test_a_client_does_not_enqueue_for_it():
    async def script():
        async with ScheduleModule(services=[job], store=os.environ["DATABASE_URL"]).connect() as registry:
            await registry.enqueue(job)

    with pytest.raises(ConfigurationError, match="fastapi_cron_real_store"):
        asyncio.run(script())

@pytest.mark.fastapi_cron_real_store
def test_a_marked_test_joins_it():
    assert enqueue(store=os.environ["DATABASE_URL"]) == 1

def test_so_does_a_test_that_sets_the_variable(monkeypatch):
    monkeypatch.setenv("FASTAPI_CRON_STORE", os.environ["DATABASE_URL"])
    assert enqueue() == 2

def test_a_node_that_a_test_started_is_joined():
    program = "import shop; client = shop.make(store='sqlite:///own.db').__enter__(); print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as node:
        try:
            node.stdout.readline()
            assert enqueue(store="sqlite:///own.db") == 1
        finally:
            node.kill()
"""


def run_pytest(folder, suite, variables):
    (folder / "shop.py").write_text(APP)
    (folder / "test_shop.py").write_text(suite)
    command = [sys.executable, "-m", "pytest", "-q", "--strict-markers", "-p", "fastapi_cron.pytest_plugin"]
    environment = {**os.environ, "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*.db"))


@pytest.mark.parametrize("variable", ["NOTHING", "FASTAPI_CRON_STORE", "KUBERNETES_SERVICE_HOST"])
def test_only_stores_that_the_tests_chose_are_used(tmp_path, variable):
    stores = run_pytest(tmp_path, ISOLATED, {variable: f"sqlite:///{tmp_path}/production.db"})
    assert stores == ["code.db", "fixture.db"]


def test_a_store_in_the_apps_env_file_is_not_used(tmp_path):
    (tmp_path / ".env").write_text("FASTAPI_CRON_STORE=sqlite:///production.db")
    settings = "import pydantic_settings\nclass Settings(pydantic_settings.BaseSettings, env_file='.env'): ...\n"
    assert run_pytest(tmp_path, settings + ISOLATED, {}) == ["code.db", "fixture.db"]


def test_a_marker_asks_for_the_exported_store(tmp_path):
    assert run_pytest(tmp_path, ASKING, {"FASTAPI_CRON_STORE": "sqlite:///staging.db"}) == ["staging.db"]


async def test_a_fleet_that_was_running_before_the_tests_is_joined_only_on_request(tmp_path, sqlite_url):
    async with running(store=sqlite_url) as registry:
        await asyncio.to_thread(run_pytest, tmp_path, BESIDE_A_FLEET, {"DATABASE_URL": sqlite_url})
        assert (await registry.counts())["queued"] == 2
