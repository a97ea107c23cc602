"""Connections through asyncmy."""

import asyncio
import ssl
from collections.abc import Mapping
from typing import Any

from sqlalchemy import URL
from sqlalchemy.dialects.mysql.asyncmy import MySQLDialect_asyncmy
from sqlalchemy.ext.asyncio import AsyncEngine

from fastapi_cron.errors import ConfigurationError, needing_extra
from fastapi_cron.stores.sql.pool import Opener, Rows, Statement, Wire, connect_like, render
from fastapi_cron.stores.sql.urls import options_of

DEADLOCK, INSECURE_LOGIN = 1213, 2061
GOODBYE_PATIENCE = 1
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


class AsyncmyWire(Wire):
    """A connection that takes several statements in one message, and returns the rows of the last that selects."""

    _dialect = MySQLDialect_asyncmy(paramstyle="format")

    def __init__(self, connection: Any) -> None:
        self._connection, self._transport = connection, connection._transport

    async def prepare(self) -> None:
        await self._connection.set_charset("utf8mb4")
        if await self.run(f"{SETTINGS}; {HAS_SNAPSHOT_ISOLATION}", {}):
            # With it, MariaDB fails writes that race for a key, even in READ COMMITTED.
            await self.run("SET innodb_snapshot_isolation = OFF", {})

    async def run(self, sql: Statement, values: Mapping[str, object]) -> Rows:
        if isinstance(sql, str) and ";" in sql:
            # A statement that fails leaves those before it holding their locks, until we or the server hang up.
            sql = f"SET wait_timeout = 2; {sql.removesuffix(';')}; SET wait_timeout = DEFAULT"
        sql, names = render(sql, self._dialect)
        cursor, rows = self._connection.cursor(), ()
        await cursor.execute(sql, tuple(values[name] for name in names))
        while True:
            if cursor.description:
                rows = await cursor.fetchall()
            if not await cursor.nextset():
                return decoded(rows)

    def lost_race(self, error: Exception) -> bool:
        return error.args[:1] == (DEADLOCK,)

    def abort(self) -> None:
        # asyncmy only closes its transport, which under TLS waits up to 30 seconds for the server to agree.
        self._transport.abort()
        self._connection.close()

    async def close(self) -> None:
        try:
            async with asyncio.timeout(GOODBYE_PATIENCE):
                await self._connection.ensure_closed()
        except TimeoutError:
            self.abort()


def decoded(rows: Rows) -> Rows:
    """Rows with their bytes as text."""
    return [
        [each.decode(errors="replace") if isinstance(each, bytes | bytearray) else each for each in row] for row in rows
    ]


def opener(source: URL | AsyncEngine) -> Opener:
    """A function that connects: like the engine, or through asyncmy whatever driver a URL names."""
    if isinstance(source, AsyncEngine):
        if source.driver != "asyncmy":
            raise ConfigurationError(f"SQLStore needs a mysql+asyncmy engine, not {source.driver}. Pass engine.url.")

        async def like_engine() -> Wire:
            return AsyncmyWire(await connect_like(source))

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

    async def from_url() -> Wire:
        nonlocal plain
        if not plain:
            try:
                return AsyncmyWire(await asyncmy.connect(ssl=context, **arguments))
            except asyncmy.errors.OperationalError as error:
                # asyncmy starts a handshake without asking whether the server has TLS.
                if mode != "preferred" or not isinstance(error.__context__, ssl.SSLError | ConnectionResetError):
                    raise
        plain = mode == "disabled"  # If this fails too, TLS gets another try.
        try:
            wire = AsyncmyWire(await asyncmy.connect(**arguments))
        except asyncmy.errors.OperationalError as error:
            if error.args[0] != INSECURE_LOGIN or mode != "disabled":
                raise
            raise ConfigurationError(
                "the server takes this user's password only over TLS. Remove ssl-mode=disabled from the URL."
            ) from error
        plain = True
        return wire

    return from_url


def _tls(options: Mapping[str, str]) -> tuple[str, ssl.SSLContext]:
    """The TLS mode, which has the same default as in MySQL's own client, and a context for it."""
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
