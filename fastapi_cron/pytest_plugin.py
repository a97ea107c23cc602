"""A pytest plugin that keeps tests away from real jobs. Switch it off with `-p no:fastapi_cron`.

The scheduler is imported only inside the hooks, so that it does not slow down pytest's own startup.
"""

import os
import time
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

_VARIABLE = "FASTAPI_CRON_STORE"
_MARKER = "fastapi_cron_real_store"
_EXPORTED_URL = pytest.StashKey[str]()
_BEGAN = pytest.StashKey[float]()
_TEST_PATCH = pytest.StashKey[pytest.MonkeyPatch]()


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker."""
    config.stash[_BEGAN] = time.monotonic()
    config.addinivalue_line("markers", f"{_MARKER}: use the store in {_VARIABLE}, or one with a live fleet.")


def pytest_collection_finish(session: pytest.Session) -> None:
    """Point `FASTAPI_CRON_STORE` at the default store, for the processes that tests start.

    By now the app has been imported, and may have loaded a `.env` file. A store that is set later is a test's own.
    """
    from fastapi_cron._app.store_choice import platform_variable
    from fastapi_cron._util.variables import read_variables
    from fastapi_cron.stores.urls import DEFAULT_URL

    config = session.config
    session_patch = pytest.MonkeyPatch()
    config.stash[_EXPORTED_URL] = read_variables().get(_VARIABLE, "")
    config.stash[_TEST_PATCH] = pytest.MonkeyPatch()
    config.add_cleanup(session_patch.undo)
    config.add_cleanup(config.stash[_TEST_PATCH].undo)
    if config.stash[_EXPORTED_URL] or platform_variable():
        session_patch.setenv(_VARIABLE, DEFAULT_URL)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Replace the default store and the exported one with a new store in memory, and guard any other store.

    This is a hook because it has to run before the fixtures of every scope.
    """
    from fastapi_cron._app import store_choice
    from fastapi_cron._engine.node import Node
    from fastapi_cron.stores import MemoryStore
    from fastapi_cron.stores.urls import DEFAULT_URL, store_from_url

    exported = item.config.stash[_EXPORTED_URL]
    patch = item.config.stash[_TEST_PATCH]
    patch.undo()
    replaced = {DEFAULT_URL}
    if exported and item.get_closest_marker(_MARKER):
        patch.setenv(_VARIABLE, exported)
    elif exported:
        # Matching by URL also covers an app that passes the variable's value to `store=` itself.
        replaced |= {exported, exported.strip().strip("\"'")}
    memory = MemoryStore()
    patch.setattr(store_choice, "store_from_url", lambda url: memory if url in replaced else store_from_url(url))
    patch.setattr(store_choice, "platform_variable", lambda: None)
    open_node = Node.open

    async def guarded_open(node: Node, *, create: bool = False) -> None:
        await open_node(node, create=create)
        if os.environ.get(_VARIABLE, "") in ("", DEFAULT_URL):  # Otherwise a test or a fixture has chosen the store.
            try:
                await _refuse_outside_fleet(node, item.config.stash[_BEGAN])
            except BaseException:
                await node.close()
                raise

    if not item.get_closest_marker(_MARKER):
        patch.setattr(Node, "open", guarded_open)


async def _refuse_outside_fleet(node: "Node", began: float) -> None:
    """A URL does not say whether it names a test server. A live node that is older than pytest is not the tests'."""
    from fastapi_cron._util.text import printable
    from fastapi_cron.errors import ConfigurationError

    for member in await node.members.live():
        age = (node.env.clock.now() - member.started) / 1000
        # In virtual time, a node of this very process can seem older than pytest.
        if member.pid != os.getpid() and age > time.monotonic() - began:
            raise ConfigurationError(
                f"it has the live node {printable(member.id)}, which started before pytest did. This test would "
                "change that fleet's runs. Give the tests a store or a namespace of their own, or mark the test with "
                f"@pytest.mark.{_MARKER} if it is meant to join that fleet."
            )
