"""Where a fleet keeps its runs and schedules."""

from typing import TYPE_CHECKING, Any

from fastapi_cron.stores.base import (
    BRIEF,
    CHANGEABLE,
    COLUMNS,
    HIDDEN,
    Change,
    Connection,
    Query,
    Record,
    Row,
    State,
    Store,
    Verdict,
    Wake,
    in_brief,
    journal_prefix,
)
from fastapi_cron.stores.memory import MemoryStore
from fastapi_cron.stores.migrations import exclude_store_tables
from fastapi_cron.stores.sqlite import SQLiteStore
from fastapi_cron.stores.urls import MODULES, load_store_class, store_from_url

if TYPE_CHECKING:
    from fastapi_cron.stores.mongodb import MongoStore as MongoStore
    from fastapi_cron.stores.redis import RedisStore as RedisStore
    from fastapi_cron.stores.sql import SQLStore as SQLStore

__all__ = [
    "BRIEF",
    "CHANGEABLE",
    "COLUMNS",
    "HIDDEN",
    "Change",
    "Connection",
    "MemoryStore",
    "Query",
    "Record",
    "Row",
    "SQLiteStore",
    "State",
    "Store",
    "Verdict",
    "Wake",
    "exclude_store_tables",
    "in_brief",
    "journal_prefix",
    "store_from_url",
]


def __getattr__(name: str) -> Any:
    if name in MODULES:
        return load_store_class(name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
