"""A pytest plugin that keeps tests away from real jobs. Switch it off with `-p no:fastapi_cron`.

The scheduler is imported only inside the hooks, so that it does not slow down pytest's own startup.
"""

import os

import pytest

_VARIABLE = "FASTAPI_CRON_STORE"
_MARKER = "fastapi_cron_real_store"
_EXPORTED_URL = pytest.StashKey[str]()
_TEST_PATCH = pytest.StashKey[pytest.MonkeyPatch]()


def pytest_configure(config: pytest.Config) -> None:
    """Register the marker."""
    config.addinivalue_line("markers", f"{_MARKER}: use the store in {_VARIABLE}, not a new one in memory.")


def pytest_collection_finish(session: pytest.Session) -> None:
    """Point `FASTAPI_CRON_STORE` at the default store, for the processes that tests start.

    By now the app has been imported, and may have loaded a `.env` file. A store that is set later is a test's own.
    """
    from fastapi_cron._app.store_choice import platform_variable
    from fastapi_cron.stores.urls import DEFAULT_URL

    config = session.config
    session_patch = pytest.MonkeyPatch()
    config.stash[_EXPORTED_URL] = os.environ.get(_VARIABLE, "")
    config.stash[_TEST_PATCH] = pytest.MonkeyPatch()
    config.add_cleanup(session_patch.undo)
    config.add_cleanup(config.stash[_TEST_PATCH].undo)
    if config.stash[_EXPORTED_URL] or platform_variable():
        session_patch.setenv(_VARIABLE, DEFAULT_URL)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Replace the default store and the exported one with a new store in memory.

    This is a hook because it has to run before the fixtures of every scope.
    """
    from fastapi_cron._app import store_choice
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
