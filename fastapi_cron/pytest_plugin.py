"""A pytest plugin that keeps tests away from a developer's own jobs. Switch it off with `-p no:fastapi_cron`."""

import pytest

_PATCH = pytest.StashKey[pytest.MonkeyPatch]()


def pytest_configure(config: pytest.Config) -> None:
    """Arrange for the real default to come back when pytest ends."""
    config.stash[_PATCH] = patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item: pytest.Item) -> None:
    """Make the default store a new one in memory. A hook comes before fixtures of every scope, as no fixture can."""
    from fastapi_cron._app import store_choice
    from fastapi_cron.stores import MemoryStore

    store, patch = MemoryStore(), item.config.stash[_PATCH]
    patch.undo()
    patch.setattr(store_choice, "default_store", lambda: store)
