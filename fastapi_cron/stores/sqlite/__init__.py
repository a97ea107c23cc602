"""The default store: one SQLite file, shared by the processes of one host."""

from fastapi_cron.stores.sqlite.files import DEFAULT_FOLDER
from fastapi_cron.stores.sqlite.store import SQLiteStore

__all__ = ["DEFAULT_FOLDER", "SQLiteStore"]
