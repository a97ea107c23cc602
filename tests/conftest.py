import os
import uuid

import pytest

from fastapi_cron._app.store_choice import PLATFORMS
from tests.servers import shared_servers
from tests.support import BREACHES, a_world

collect_ignore = ["install", "template_app"]  # These need a package index. `make installs` runs them.


def pytest_configure():
    """The developer's settings, and the platform that CI runs on, reach neither the tests nor their processes."""
    for name in list(os.environ):
        if name.startswith("FASTAPI_CRON_") or name in PLATFORMS:
            del os.environ[name]


@pytest.fixture(autouse=True)
def anyio_backend():
    """With this fixture, AnyIO runs async tests that have no marker. The oldest AnyIO lacks `anyio_mode`."""
    return "asyncio"


@pytest.fixture(autouse=True)
def _store_contract_is_kept():
    BREACHES.clear()
    yield
    assert not BREACHES


@pytest.fixture
async def world():
    async with a_world() as world:
        yield world


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture(scope="session")
def servers():
    """`servers(kind)` is a server that tests share. They keep apart by `namespace`."""
    with shared_servers() as server:
        yield server


@pytest.fixture
def url_of(servers, sqlite_url):
    """`url_of(kind)` is the URL of a store of any kind."""
    return lambda kind: {"memory": "memory://", "sqlite": sqlite_url}.get(kind) or servers(kind).url()


@pytest.fixture
def namespace():
    return uuid.uuid4().hex
