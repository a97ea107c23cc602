"""Connections through asyncmy."""

import asyncio
import ssl
from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import URL
from sqlalchemy.dialects.mysql.asyncmy import MySQLDialect_asyncmy
from sqlalchemy.ext.asyncio import AsyncEngine

from fastapi_cron.errors import ConfigurationError, needing_extra
from fastapi_cron.stores.sql.pool import DriverConnection, Opener, Rows, Statement, connect_like, render
from fastapi_cron.stores.sql.urls import options_of

DEADLOCK = 1213
INSECURE_LOGIN = 2061
CLOSE_TIMEOUT = 1
SETTINGS = """SET NAMES utf8mb4;
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES', sql_notes = 0, sql_safe_updates = 0, time_zone = '+00:00',
        innodb_lock_wait_timeout = 5, net_write_timeout = 5, group_concat_max_len = 1048576"""
HAS_SNAPSHOT_ISOLATION = "SHOW VARIABLES LIKE 'innodb_snapshot_isolation'"
OPTIONS = ("ssl", "sslmode", "ssl_mode", "ssl_ca", "ssl_cert", "ssl_key", "unix_socket", "charset", "connect_timeout")
SSL_MODES = {
    **dict.fromkeys(("disabled", "disable", "false", "0"), "disabled"),
    **dict.fromkeys(("preferred", "prefer"), "preferred"),
    **dict.fromkeys(("required", "require"), "required"),
    "verify_ca": "verify_ca",
    **dict.fromkeys(("verify_identity", "verify_full", "true", "1"), "verify_identity"),
}


class AsyncmyConnection(DriverConnection):
    """Sends several statements in one message, and returns the rows of the last statement that selects any."""

    _dialect = MySQLDialect_asyncmy(paramstyle="format")

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        # asyncmy has no public way to abort. Its `close` waits up to 30 seconds for the server to end a TLS session.
        self._transport = connection._transport

    async def prepare(self) -> None:
        await self._connection.set_charset("utf8mb4")
        if await self.run(f"{SETTINGS}; {HAS_SNAPSHOT_ISOLATION}", {}):
            # With it, MariaDB fails writes that race for a key, even in READ COMMITTED.
            await self.run("SET innodb_snapshot_isolation = OFF", {})

    async def run(self, sql: Statement, values: Mapping[str, object]) -> Rows:
        if isinstance(sql, str) and ";" in sql:
            # If a statement fails, the earlier statements keep their locks until the connection closes. The short
            # timeout makes the server close the connection if this node freezes at that point.
            start = "SET wait_timeout = 2"
            sql = f"{start}, {sql.removeprefix('SET ')}" if sql.startswith("SET @") else f"{start}; {sql}"
            sql = f"{sql.removesuffix(';')}; SET wait_timeout = DEFAULT"
        sql, names = render(sql, self._dialect)
        cursor = self._connection.cursor()
        rows = ()
        await cursor.execute(sql, tuple(values[name] for name in names))
        while True:
            if cursor.description:
                rows = await cursor.fetchall()
            if not await cursor.nextset():
                return _decoded(rows)

    def is_conflict(self, error: Exception) -> bool:
        return error.args[:1] == (DEADLOCK,)

    def abort(self) -> None:
        self._transport.abort()
        self._connection.close()

    async def close(self) -> None:
        try:
            async with asyncio.timeout(CLOSE_TIMEOUT):
                await self._connection.ensure_closed()
        except TimeoutError:
            self.abort()


def atomic(statements: Sequence[str]) -> str:
    """Join statements into one message that is a whole transaction."""
    return "; ".join(["START TRANSACTION", *statements, "COMMIT"])


def _decoded(rows: Rows) -> Rows:
    """Return the rows with their bytes decoded as text."""
    return [
        [each.decode(errors="replace") if isinstance(each, bytes | bytearray) else each for each in row] for row in rows
    ]


def opener(source: URL | AsyncEngine) -> Opener:
    """Return a function that connects as the engine does, or for a URL through asyncmy, whatever driver it names."""
    if isinstance(source, AsyncEngine):
        if source.driver != "asyncmy":
            raise ConfigurationError(f"SQLStore needs a mysql+asyncmy engine, not {source.driver}. Pass engine.url.")

        async def like_engine() -> DriverConnection:
            return AsyncmyConnection(await connect_like(source))

        return like_engine
    with needing_extra("mysql"):
        import asyncmy

    options = options_of(source)
    if not source.database:
        raise ConfigurationError("the URL names no database. Write it as mysql://user:password@host/database.")
    if options.keys() - OPTIONS:
        raise ConfigurationError(
            f"the URL has an option other than {', '.join(OPTIONS)}. Remove it, or give SQLStore an AsyncEngine."
        )
    mode, context = _tls(options)
    arguments: dict[str, Any] = {
        "host": source.host,
        "port": source.port or 3306,
        "unix_socket": options.get("unix_socket"),
        "user": source.username,
        "password": (source.password or "").encode(),
        "database": source.database,
    }

    plain = mode == "disabled"

    async def from_url() -> DriverConnection:
        nonlocal plain
        if not plain:
            try:
                return AsyncmyConnection(await asyncmy.connect(ssl=context, **arguments))
            except asyncmy.errors.OperationalError as error:
                # asyncmy starts a handshake without asking whether the server has TLS.
                if mode != "preferred" or not isinstance(error.__context__, ssl.SSLError | ConnectionResetError):
                    raise
        plain = mode == "disabled"  # If this fails too, TLS gets another try.
        try:
            connection = AsyncmyConnection(await asyncmy.connect(**arguments))
        except asyncmy.errors.OperationalError as error:
            if error.args[0] != INSECURE_LOGIN or mode != "disabled":
                raise
            raise ConfigurationError(
                "the server takes this user's password only over TLS. Remove ssl-mode=disabled from the URL."
            ) from error
        plain = True
        return connection

    return from_url


def _tls(options: Mapping[str, str]) -> tuple[str, ssl.SSLContext]:
    """Return the TLS mode that the URL's options ask for, and an SSL context for that mode."""
    default = "verify_identity" if "ssl_ca" in options else "preferred"
    given = options.get("ssl_mode") or options.get("sslmode") or options.get("ssl") or default
    if not (mode := SSL_MODES.get(given.lower().replace("-", "_"))):
        raise ConfigurationError(f"the URL's ssl-mode must be one of {', '.join(dict.fromkeys(SSL_MODES.values()))}.")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = mode == "verify_identity"
    try:
        if not mode.startswith("verify"):
            context.verify_mode = ssl.CERT_NONE
        elif "ssl_ca" in options:
            context.load_verify_locations(options["ssl_ca"])
        else:
            context.load_default_certs()
        if "ssl_cert" in options:
            context.load_cert_chain(options["ssl_cert"], options.get("ssl_key"))
    except OSError as error:
        raise ConfigurationError(f"the URL's ssl_ca, ssl_cert or ssl_key cannot be loaded: {error}") from None
    return mode, context
