"""The store, which picks the dialect for a URL or an engine."""

from sqlalchemy import URL, Engine
from sqlalchemy.ext.asyncio import AsyncEngine

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Store
from fastapi_cron.stores.dsn import StoreURL, unwrap_url
from fastapi_cron.stores.sql.connection import SQLConnection
from fastapi_cron.stores.sql.mysql.connection import MySQLConnection
from fastapi_cron.stores.sql.pool import Pool
from fastapi_cron.stores.sql.postgresql.connection import PostgreSQLConnection
from fastapi_cron.stores.sql.urls import describe_url, parse_url

DIALECTS: dict[str, type[SQLConnection]] = {
    name: dialect for dialect in (PostgreSQLConnection, MySQLConnection) for name in dialect.names
}


class SQLStore(Store):
    """A store in PostgreSQL, MySQL or MariaDB, from a URL or the app's own `AsyncEngine`, which is never disposed."""

    def __init__(self, url_or_engine: StoreURL | AsyncEngine) -> None:
        given = url_or_engine if isinstance(url_or_engine, URL) else unwrap_url(url_or_engine)
        source = parse_url(given) if isinstance(given, str) else given
        if not isinstance(source, URL | AsyncEngine):
            remedy = " For a sync engine, pass engine.url." if isinstance(source, Engine) else ""
            raise ConfigurationError(f"SQLStore takes a URL or an AsyncEngine, not {type(source).__name__}.{remedy}")
        self._url = source if isinstance(source, URL) else source.url
        if (name := self._url.get_backend_name()) not in DIALECTS:
            raise ConfigurationError(
                "SQLStore works on postgresql://, mysql:// and mariadb://. For SQLite, set store= to a sqlite:/// URL."
            )
        self._dialect = DIALECTS[name]
        self._opener = self._dialect.opener(source)
        self.poll_interval = self._dialect.poll_interval
        self.thread_safe = isinstance(source, URL)
        self._problems: list[str] = []

    async def connect(self, namespace: str, *, create: bool = True) -> SQLConnection:
        connection = self._dialect(Pool(self._opener, self._dialect.pool_size), namespace)
        connection.problems = self._problems
        try:
            await connection.migrate()
        except BaseException:
            await connection.close()
            raise
        return connection

    async def migrate(self) -> None:
        """Create or upgrade the tables, and wait for any index that a node would build in the background."""
        connection = await self.connect("")
        try:
            await connection.finish_migration()
        finally:
            await connection.close()

    def problems(self) -> list[str]:
        return list(self._problems)

    def schema_sql(self) -> str:
        """Return the SQL that creates or upgrades the tables, for applying by hand. It is safe to apply twice."""
        return self._dialect.schema + "\n"

    def __str__(self) -> str:
        return describe_url(self._url)
