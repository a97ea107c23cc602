"""Choosing a store by its URL."""

from importlib import import_module
from typing import Any
from urllib.parse import unquote

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Store
from fastapi_cron.stores.dsn import StoreURL, unwrap_url
from fastapi_cron.stores.memory import MemoryStore
from fastapi_cron.stores.sqlite import DEFAULT_FOLDER, SQLiteStore

DEFAULT_URL = f"sqlite:///{DEFAULT_FOLDER}/jobs.db"
MODULES = {"RedisStore": "redis", "SQLStore": "sql", "MongoStore": "mongodb"}
SCHEMES = {
    **dict.fromkeys(("redis", "rediss", "valkey", "valkeys", "unix"), "RedisStore"),
    **dict.fromkeys(("postgres", "postgresql", "mysql", "mariadb"), "SQLStore"),
    "mongodb": "MongoStore",
}
FOREIGN_SCHEMES = {
    "jdbc": "a JDBC URL is for Java. Remove jdbc:, as in postgresql://user:password@host/database.",
    "prisma": "only Prisma's own client can use this URL. Give the database's direct postgres:// URL.",
    "sentinel": "write a Sentinel URL as redis+sentinel://:password@host1:26379,host2:26379/mymaster/0.",
}


def store_from_url(url: StoreURL) -> Store:
    """Make the store that `url` names, without connecting to it."""
    text = unwrap_url(url).strip()
    scheme, separator, rest = text.partition("://")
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
            store: Store = load_store_class(SCHEMES[name])(text)
            return store
        case name if remedy := FOREIGN_SCHEMES.get(name.partition(":")[0]):
            raise ConfigurationError(remedy)
    raise ConfigurationError(
        "expected a URL that starts with sqlite:///, redis://, postgresql://, mysql://, mongodb:// or memory://."
    )


def load_store_class(name: str) -> Any:
    """Import a store class by name. This also imports its driver, which may not be installed."""
    return getattr(import_module(f"fastapi_cron.stores.{MODULES[name]}"), name)
