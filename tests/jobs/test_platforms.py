"""On a platform that replicates processes and discards their disks, the default store must be asked for."""

import subprocess

import pytest
from fastapi import FastAPI

from fastapi_cron import ConfigurationError, ScheduleModule, cron, interval, task
from fastapi_cron.testing import AsyncFakeTime
from tests.cli.conftest import APP, COMMAND
from tests.serving import ROOT


@task
async def send(): ...


@cron("@daily")
async def nightly(): ...


@interval("1h", distributed=False)
async def refresh(): ...


@task
@interval("1h", distributed=False)
async def refresh_on_demand(): ...


@pytest.fixture(autouse=True)
def _in_a_pod(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")


@pytest.mark.parametrize("way", ["run", "connect"])
@pytest.mark.parametrize(
    "options",
    [
        {"services": [send]},
        {"services": [nightly]},
        {"services": [refresh_on_demand]},
        {"services": [refresh], "schedules": [{"job": refresh, "every": "1d"}]},
    ],
)
async def test_an_app_with_stored_jobs_is_refused_with_both_remedies(options, way, tmp_path):
    with pytest.raises(ConfigurationError, match=r"Kubernetes.*FASTAPI_CRON_STORE.*postgresql://.*sqlite:///"):
        async with getattr(ScheduleModule(**options), way)():
            pass
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("variable", "platform"),
    [
        ("K_SERVICE", "Cloud Run"),
        ("ECS_CONTAINER_METADATA_URI_V4", "ECS"),
        ("DYNO", "Heroku"),
        ("FLY_MACHINE_ID", "Fly"),
        ("RENDER_INSTANCE_ID", "Render"),
        ("RAILWAY_REPLICA_ID", "Railway"),
        ("WEBSITE_INSTANCE_ID", "Azure"),
    ],
)
async def test_the_refusal_names_the_platform_and_its_variable(variable, platform, monkeypatch):
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST")
    monkeypatch.setenv(variable, "1")
    with pytest.raises(ConfigurationError, match=f"{platform}.*{variable}"):
        async with ScheduleModule(services=[send]).run():
            pass


@pytest.mark.parametrize("command", ["worker", "jobs", "migrate"])
def test_the_command_line_is_refused_too(command):
    words = [*COMMAND, command, APP, "--app-dir", ROOT]
    result = subprocess.run(words, capture_output=True, text=True, timeout=20)
    assert result.returncode == 3
    assert "Kubernetes" in result.stderr


@pytest.mark.parametrize(
    "options", [{"services": [refresh]}, {"services": [send], "store": "sqlite:///.fastapi_cron/jobs.db"}]
)
async def test_an_app_starts_if_it_stores_nothing_or_names_its_store(options):
    async with ScheduleModule(**options).run() as registry:
        assert (await registry.health()).ok


async def test_fake_time_needs_no_store():
    async with AsyncFakeTime(FastAPI(lifespan=ScheduleModule(services=[nightly]))) as time:
        assert len(await time.advance("1d")) == 1
