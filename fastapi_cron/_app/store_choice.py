"""Choosing the store that a node connects to."""

from fastapi_cron._jobs.catalog import Catalog
from fastapi_cron._settings import Settings
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Store
from fastapi_cron.stores.urls import DEFAULT_URL, store_from_url


def choose_store(settings: Settings, catalog: Catalog, given: object) -> Store:
    """The node's store. `given` is the `store` option, or what its dependency returned."""
    if settings.store is None:
        return default_store()
    if not isinstance(given, str | Store):
        raise ConfigurationError(f"its dependency gave a {type(given).__name__}. Return a Store or a URL.")
    return store_from_url(given) if isinstance(given, str) else given


def default_store() -> Store:
    """The store of a module that names none."""
    return store_from_url(DEFAULT_URL)
