"""Opens connections to PostgreSQL, and sets their sessions up as far as a pooler allows."""

import asyncio
import os
import re
import ssl
from abc import ABC, abstractmethod
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from sqlalchemy import URL
from sqlalchemy.ext.asyncio import AsyncEngine

from fastapi_cron._util.log import logger
from fastapi_cron._util.text import label
from fastapi_cron.errors import ConfigurationError, needing_extra
from fastapi_cron.stores.addresses import Host, certificate_fault, name_option
from fastapi_cron.stores.sql.pool import Opener, aborted_on_error, connect_like
from fastapi_cron.stores.sql.postgresql.drivers import AsyncpgConnection, PostgreSQLDriverConnection, PsycopgConnection
from fastapi_cron.stores.sql.postgresql.poolers import keeps_sessions
from fastapi_cron.stores.sql.postgresql.urls import USE_PSYCOPG, read_address
from fastapi_cron.stores.sql.urls import AddressError, describe_url

SETTINGS = {
    "default_transaction_isolation": "read committed",
    # A statement whose caller gave up must not wait for a lock for ever.
    "lock_timeout": "5s",
    # A statement must not keep its locks because a frozen node is not reading the reply.
    "tcp_user_timeout": "10s",
    # Plans are made once, perhaps while the tables are empty, and must still be good when the tables are full.
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "jit": "off",
}
HOST_TIMEOUT = 2
REFUSED_BY_POOLER = re.compile(r"unsupported startup parameter(?: in options)?: ([^=\s]+)")
REFUSED_BY_SERVER = re.compile(r'unrecognized configuration parameter "([^"]*)"')


def opener(source: URL | AsyncEngine) -> Opener:
    """Return a function that connects as the engine does, or for a URL through asyncpg, whatever driver it names."""
    return (EngineOpener(source) if isinstance(source, AsyncEngine) else URLOpener(source)).open


class PostgreSQLOpener(ABC):
    """Opens one store's connections, and remembers what kind of pooler they go through."""

    def __init__(self, url: URL, pool_mode: str = "") -> None:
        self._url = url
        self._pool_mode = pool_mode

    async def open(self) -> PostgreSQLDriverConnection:
        """Return a connection that is ready for the store's statements."""
        connection = await self._connect()
        with aborted_on_error(connection):
            ((pid, encoding),) = await connection.run("SELECT pg_backend_pid(), current_setting('server_encoding')", {})
            if encoding not in ("UTF8", "SQL_ASCII"):
                raise ConfigurationError(
                    f"its encoding is {encoding}, which cannot hold all text. Use a UTF8 database."
                )
            proxied = pid != connection.announced_pid()  # A proxy makes up the process id that it gives a client.
            if proxied and not self._pool_mode:
                self._pool_mode = await self._detect_pool_mode()
            if self._pool_mode != "transaction":
                changes = ", ".join(f"set_config('{name}', '{value}', false)" for name, value in SETTINGS.items())
                await connection.run(f"SELECT {changes}", {})
                connection.owns_session = True
            await self._settle_search_path(connection)
        return connection

    @abstractmethod
    async def _connect(self) -> PostgreSQLDriverConnection: ...

    async def _detect_pool_mode(self) -> str:
        where = describe_url(self._url)
        if await keeps_sessions(self._connect):
            logger.info("The store %s is behind a proxy in session mode, so it works as if directly connected.", where)
            return "session"
        logger.warning(
            "The store %s seems to be behind a pooler in transaction mode, where LISTEN does not work. Runs from other "
            "nodes therefore wait for a poll. Add pool_mode=transaction to the store's URL to confirm this, or "
            "pool_mode=session if every client keeps its own session.",
            where,
        )
        return "transaction"

    async def _settle_search_path(self, connection: PostgreSQLDriverConnection) -> tuple[str, str]:
        """Return the search path, and the schema in which new tables are created."""
        ((path, schema),) = await connection.run("SELECT current_setting('search_path'), current_schema()", {})
        if schema is None:
            raise AddressError(
                f"no schema in the search_path ({label(path)}) exists, or this user lacks USAGE on it. "
                "Run CREATE SCHEMA, or correct the URL's schema or search_path."
            )
        return path, schema


class EngineOpener(PostgreSQLOpener):
    """Connects as the user's engine does."""

    def __init__(self, engine: AsyncEngine) -> None:
        super().__init__(engine.url)
        self._engine = engine

    async def _connect(self) -> PostgreSQLDriverConnection:
        opened = await connect_like(self._engine)
        if self._engine.driver == "asyncpg":
            return AsyncpgConnection(opened)
        with aborted_on_error(connection := PsycopgConnection(opened)):
            await opened.set_autocommit(True)
        return connection


class URLOpener(PostgreSQLOpener):
    """Connects through asyncpg."""

    def __init__(self, url: URL) -> None:
        with needing_extra("postgresql"):
            import asyncpg  # type: ignore[import-untyped]

        self._asyncpg = asyncpg
        self._address = read_address(url)
        self._hosts = self._address.hosts
        self._sends_search_path = True
        super().__init__(url, self._address.pool_mode)

    async def _connect(self) -> PostgreSQLDriverConnection:
        sends_search_path = self._sends_search_path
        options = self._address.options if sends_search_path else self._address.options_without_search_path()
        try:
            return AsyncpgConnection(await self._connect_to_any(options))
        except Exception as error:
            if not (sends_search_path and self._address.search_path and REFUSED_BY_POOLER.search(str(error))):
                if fault := self._explain(error):
                    raise AddressError(fault) from None
                raise
        self._sends_search_path = False
        return await self._connect()

    async def _connect_to_any(self, options: dict[str, str]) -> Any:
        # asyncpg has one timeout for all hosts, so a host that does not answer would hide the later hosts.
        # After a timeout the list is rotated, and later connections keep the new order.
        hosts = self._hosts
        for _ in hosts[1:]:
            with suppress(TimeoutError):
                async with asyncio.timeout(HOST_TIMEOUT):
                    return await self._connect_to(hosts, options)
            self._hosts = hosts = [*hosts[1:], hosts[0]]
        return await self._connect_to(hosts, options)

    async def _connect_to(self, hosts: list[Host], options: dict[str, str]) -> Any:
        # asyncpg takes a missing host or port from PGHOST, PGPORT or the service file.
        names, ports = zip(*hosts, strict=True)
        where: dict[str, Any] = {"host": names[0] or None, "port": ports[0] or None}
        if len(hosts) > 1:
            where = {"host": names, "port": [port or int(os.environ.get("PGPORT", 5432)) for port in ports]}
        return await self._asyncpg.connect(f"postgresql://?{urlencode(options)}", **where, **self._address.arguments)

    def _explain(self, error: Exception) -> str | None:
        """Say what to change in the URL, if that would cure this failure to connect."""
        query = " ".join(self._address.options)
        if refused := REFUSED_BY_POOLER.search(str(error)):
            return (
                f"the pooler refuses {name_option(refused[1], query)} in the URL. Remove it. "
                "If it holds a server setting, apply that with ALTER ROLE ... SET instead."
            )
        if refused := REFUSED_BY_SERVER.search(str(error)):
            return (
                f"{name_option(refused[1], query)} in the URL is neither a connection option that the store knows "
                "nor a setting of the server. Correct or remove it."
            )
        if "rejected SSL upgrade" in str(error):
            demand = "channel_binding=require" if self._address.channel_binding else "sslmode"
            return f"the server has no TLS, which the URL's {demand} demands. Turn it on there, or remove the option."
        if isinstance(error, ssl.SSLError) and (error.library == "X509" or "PEM lib" in str(error)):
            return (
                f"a certificate's file cannot be loaded ({error}). sslrootcert is the server's authority, which Prisma "
                "calls sslcert. sslcert and sslkey are the client's own certificate and key. All are PEM files."
            )
        if not (fault := certificate_fault(error)):
            return None
        fault += " Name its authority's file with sslrootcert=/path/ca.pem."
        if self._address.channel_binding:
            return (
                f"{fault} The certificate and the host's name are verified in place of channel_binding=require, which "
                f"asyncpg lacks. For channel binding itself, {USE_PSYCOPG}."
            )
        return f"{fault} With that file, sslmode=verify-ca accepts a certificate for another host name."

    async def _settle_search_path(self, connection: PostgreSQLDriverConnection) -> tuple[str, str]:
        wanted = self._address.search_path
        if connection.owns_session and not self._sends_search_path:
            await connection.run("SELECT set_config('search_path', :path, false)", {"path": wanted})
        path, schema = await super()._settle_search_path(connection)
        first = wanted.partition(",")[0].strip()
        if wanted and path != wanted and schema != (first[1:-1] if first.startswith('"') else first.lower()):
            raise AddressError(
                f"the pooler does not pass on the URL's schema or search_path, so the tables would be in the schema "
                f"'{label(schema)}'. Give the store a database user of its own, and run ALTER ROLE that_user SET "
                f"search_path = {label(wanted)}. To keep the tables in '{label(schema)}', remove the option instead."
            )
        return path, schema
