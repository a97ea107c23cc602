"""The SQLite store's configuration."""

import asyncio
import os
import sqlite3
from pathlib import Path

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Connection, Store
from fastapi_cron.stores.damage import DamageLog
from fastapi_cron.stores.sqlite.connection import SQLiteConnection
from fastapi_cron.stores.sqlite.database import Database
from fastapi_cron.stores.sqlite.mounts import vanishes_with_container
from fastapi_cron.stores.sqlite.schema import Namespace

UPGRADE_PAUSE = 0.02
"""Seconds between the steps of an upgrade, in which other nodes get their turn to write."""


class SQLiteStore(Store):
    """A store in the SQLite file at `path`, which must be on a local disk."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).expanduser().resolve()
        self._damage = DamageLog()

    async def connect(self, namespace: str, *, create: bool = True) -> Connection:
        if sqlite3.sqlite_version_info < (3, 33):
            raise ConfigurationError(
                f"SQLite {sqlite3.sqlite_version} is too old: 3.33 or later is needed. "
                "Use a newer build of Python, or another store."
            )
        if not create and not self.path.exists():
            raise ConfigurationError("the file does not exist. Start the app once, or run this from the app's folder.")
        space = Namespace(namespace)
        database = Database(self.path, space.prepare, self._damage)
        try:
            await database.call(lambda db: None)  # The first call opens the file.
            for step in space.upgrade_steps():
                await database.call(step, writes=True)
                await asyncio.sleep(UPGRADE_PAUSE)
        except BaseException:
            await database.close()
            raise
        return SQLiteConnection(database, space.number_sql)

    def problems(self) -> list[str]:
        problems = self._damage.problems()
        if vanishes_with_container(self.path):
            problems.append(
                f"The SQLite store {self.path} is not on a volume, so its runs and schedules will be lost when this "
                f"container is replaced. Mount a volume at {self.path.parent}, or set FASTAPI_CRON_STORE to the URL "
                "of a database server."
            )
        return problems

    def __str__(self) -> str:
        return f"sqlite:///{self.path} (this host only)"
