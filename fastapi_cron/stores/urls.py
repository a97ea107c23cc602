"""From a URL to a store."""

from importlib import import_module
from typing import Any
from urllib.parse import unquote

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Store
from fastapi_cron.stores.memory import MemoryStore
from fastapi_cron.stores.sqlite import DEFAULT_FOLDER, SQLiteStore

DEFAULT_URL = f"sqlite:///{DEFAULT_FOLDER}/jobs.db"
MODULES = {"RedisStore": "redis", "SQLStore": "sql", "MongoStore": "mongodb"}
SCHEMES = {
    **dict.fromkeys(("redis", "rediss", "unix"), "RedisStore"),
    **dict.fromkeys(("postgres", "postgresql", "mysql", "mariadb"), "SQLStore"),
    "mongodb": "MongoStore",
}


def store_from_url(url: str) -> Store:
    """The store that `url` names. Nothing is opened yet."""
    scheme, separator, rest = url.strip().partition("://")
    match scheme.lower().partition("+")[0] if separator else "":
        case "memory":
            return MemoryStore()
        case "sqlite" if rest in ("", "/", "/:memory:", ":memory:"):
            raise ConfigurationError("a SQLite store needs a file, as in sqlite:///jobs.db. For none, use memory://.")
        case "sqlite" if not rest.startswith("/") or "?" in rest:
            raise ConfigurationError("write sqlite:///relative/path.db or sqlite:////absolute/path.db, with no query.")
        case "sqlite":
            return SQLiteStore(unquote(rest[1:]))
        case name if name in SCHEMES:
            store: Store = load_store_class(SCHEMES[name])(url.strip())
            return store
    raise ConfigurationError(
        "expected a URL that starts with sqlite:///, redis://, postgresql://, mysql://, mongodb:// or memory://."
    )


def load_store_class(name: str) -> Any:
    """Import a server's store, and with it its driver."""
    return getattr(import_module(f"fastapi_cron.stores.{MODULES[name]}"), name)
