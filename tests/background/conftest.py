import pytest

from fastapi_cron._processes import handle, pool
from tests.background.support import descendants
from tests.support import wait_until


@pytest.fixture(params=["fork", "spawn"])
def either_way(request, monkeypatch):
    monkeypatch.setattr(pool, "FORKS", request.param == "fork")


@pytest.fixture
def patient(monkeypatch):
    """A child that stops when told is never signalled, however loaded the machine."""
    for name in ("INTERRUPT", "HURRY", "RETIRE"):
        monkeypatch.setattr(f"fastapi_cron._processes.executor.{name}", handle.Stages(30, 31))
    monkeypatch.setattr(pool, "RETIRE", handle.Stages(30, 31))


@pytest.fixture(autouse=True)
def _no_process_is_left():
    before = descendants()
    yield
    wait_until(lambda: descendants() <= before)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """Where children leave signs. Those that take no arguments find it in the environment."""
    monkeypatch.setenv("FOLDER", str(tmp_path))
    return tmp_path
