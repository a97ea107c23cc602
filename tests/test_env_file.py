"""Variables in the `.env` file that the app reads with pydantic-settings."""

import pytest
from pydantic_settings import BaseSettings

from fastapi_cron import ConfigurationError, ScheduleModule, task


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """`settings(env_file)` declares the app's settings class, for the length of the test."""
    monkeypatch.chdir(tmp_path)
    declared = []

    def declare(env_file):
        class Base(BaseSettings, extra="ignore"): ...

        class Settings(Base, env_file=env_file): ...

        declared.append(Settings)

    yield declare
    declared.pop().model_config["env_file"] = None


async def store():
    async with ScheduleModule(services=[task(name="job")(lambda: None)]).run() as registry:
        return registry.describe_store()


@pytest.mark.parametrize(
    "line", ["FASTAPI_CRON_STORE=sqlite:///named.db", 'export fastapi_cron_store = "sqlite:///named.db"  # jobs']
)
async def test_the_store_is_read_from_the_file(settings, tmp_path, line):
    (tmp_path / ".env").write_text(f"SECRET_KEY=x\nFASTAPI_CRON_NAMESPACE=\n{line}\n")
    settings(".env")
    assert "named.db" in await store()


async def test_a_later_file_overrides_an_earlier_one(settings, tmp_path):
    for name in ("first", "second"):
        (tmp_path / name).write_text(f"FASTAPI_CRON_STORE=sqlite:///{name}.db")
    settings(("first", tmp_path / "second", "absent"))
    assert "second.db" in await store()


async def test_the_environment_overrides_the_file(settings, tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("FASTAPI_CRON_STORE=sqlite:///named.db")
    monkeypatch.setenv("FASTAPI_CRON_STORE", "sqlite:///exported.db")
    settings(".env")
    assert "exported.db" in await store()


async def test_a_file_that_the_app_does_not_name_is_not_read(settings, tmp_path):
    (tmp_path / ".env").write_text("FASTAPI_CRON_STORE=sqlite:///named.db")
    settings(None)
    assert "jobs.db" in await store()


async def test_the_other_variables_are_read_and_checked_too(settings, tmp_path):
    (tmp_path / ".env").write_text("FASTAPI_CRON_LEASE=soon")
    settings(".env")
    with pytest.raises(ConfigurationError, match="FASTAPI_CRON_LEASE"):
        await store()
