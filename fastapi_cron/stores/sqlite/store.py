"""Where the SQLite file is, and how it is created."""

import os
import sqlite3
from contextlib import suppress
from functools import partial
from pathlib import Path

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Connection, Store
from fastapi_cron.stores.sqlite.connection import SQLiteConnection
from fastapi_cron.stores.sqlite.database import Database
from fastapi_cron.stores.sqlite.schema import migrate

DEFAULT_FOLDER = ".fastapi_cron"


class SQLiteStore(Store):
    """A store in the SQLite file at `path`, which must be on a local disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()

    async def connect(self, namespace: str, *, create: bool = True) -> Connection:
        if sqlite3.sqlite_version_info < (3, 33):
            raise ConfigurationError(
                f"SQLite {sqlite3.sqlite_version} is too old: 3.33 or later is needed. "
                "Use a newer build of Python, or another store."
            )
        if create:
            self._create()
        elif not self.path.exists():
            raise ConfigurationError("the file does not exist. Start the app once, or run this from the app's folder.")
        database = Database(self.path)
        try:
            space = await database.call(partial(migrate, namespace=namespace), writes=True)
        except BaseException:
            await database.close()
            raise
        return SQLiteConnection(database, space)

    def _create(self) -> None:
        folder = self.path.parent
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if folder.name == DEFAULT_FOLDER and not (ignore := folder / ".gitignore").exists():
            ignore.write_text("*\n")
        # SQLite gives its other files the same mode. To open and close a file that exists would drop our locks on it.
        with suppress(FileExistsError):
            self.path.touch(mode=0o600, exist_ok=False)

    def __str__(self) -> str:
        return f"sqlite:///{self.path} (this host only)"
