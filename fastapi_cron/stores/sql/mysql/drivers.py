"""Connections through asyncmy."""

import asyncio
import ssl
from collections.abc import Mapping, Sequence
from typing import Any, Self

from sqlalchemy import URL
from sqlalchemy.dialects.mysql.asyncmy import MySQLDialect_asyncmy
from sqlalchemy.ext.asyncio import AsyncEngine

from fastapi_cron.errors import ConfigurationError, needing_extra
from fastapi_cron.stores.addresses import certificate_fault
from fastapi_cron.stores.sql.mysql.urls import read_address
from fastapi_cron.stores.sql.pool import (
    DriverConnection,
    Opener,
    Rows,
    Statement,
    aborted_on_error,
    connect_like,
    render,
)
from fastapi_cron.stores.sql.urls import AddressError

DEADLOCK = 1213
INSECURE_LOGIN = 2061
CLOSE_TIMEOUT = 1
SETTINGS = """SET NAMES utf8mb4;
    SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET autocommit = 1, sql_mode = 'STRICT_ALL_TABLES', sql_notes = 0, sql_safe_updates = 0, time_zone = '+00:00',
        innodb_lock_wait_timeout = 5, net_write_timeout = 5, group_concat_max_len = 1048576"""
HAS_SNAPSHOT_ISOLATION = "SHOW VARIABLES LIKE 'innodb_snapshot_isolation'"
NO_TLS = (ssl.SSLError, ConnectionResetError, BrokenPipeError)
"""How a handshake fails if the server has no TLS. asyncmy starts one without asking."""


class AsyncmyConnection(DriverConnection):
    """Sends several statements in one message, and returns the rows of the last statement that selects any."""

    _dialect = MySQLDialect_asyncmy(paramstyle="format")

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        # asyncmy has no public way to abort. Its `close` waits up to 30 seconds for the server to end a TLS session.
        self._transport = connection._transport

    async def prepared(self) -> Self:
        """Apply the session settings that the store's statements rely on."""
        with aborted_on_error(self):
            if self._connection.character_set_name() != "utf8mb4":  # An engine may have chosen another.
                await self._connection.set_charset("utf8mb4")
            if await self.run(f"{SETTINGS}; {HAS_SNAPSHOT_ISOLATION}", {}):
                # With it, MariaDB fails writes that race for a key, even in READ COMMITTED.
                await self.run("SET innodb_snapshot_isolation = OFF", {})
        return self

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
        given = (values[name] for name in names)
        # Before version 0.3, asyncmy takes a sequence only as a tuple.
        await cursor.execute(sql, tuple(tuple(value) if isinstance(value, list) else value for value in given))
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
    binary = bytes, bytearray
    return [[each.decode(errors="replace") if isinstance(each, binary) else each for each in row] for row in rows]


def opener(source: URL | AsyncEngine) -> Opener:
    """Return a function that connects as the engine does, or for a URL through asyncmy, whatever driver it names."""
    if isinstance(source, AsyncEngine):
        if source.driver != "asyncmy":
            raise ConfigurationError(f"SQLStore needs a mysql+asyncmy engine, not {source.driver}. Pass engine.url.")

        async def like_engine() -> DriverConnection:
            return await AsyncmyConnection(await connect_like(source)).prepared()

        return like_engine
    with needing_extra("mysql"):
        import asyncmy

    address = read_address(source)
    plain = address.mode == "disabled"

    async def connect() -> Any:
        nonlocal plain
        if not plain:
            try:
                return await asyncmy.connect(ssl=address.context, **address.arguments)
            except asyncmy.errors.OperationalError as error:
                if not isinstance(error.__context__, NO_TLS):
                    raise
                if address.mode != "preferred":
                    raise AddressError(_explain_handshake(error, address.mode)) from error
        plain = address.mode == "disabled"  # If this fails too, TLS gets another try.
        try:
            connection = await asyncmy.connect(**address.arguments)
        except asyncmy.errors.OperationalError as error:
            if error.args[0] != INSECURE_LOGIN or address.mode != "disabled":
                raise
            raise AddressError(
                "the server takes this user's password only over TLS. Remove ssl-mode=disabled from the URL."
            ) from error
        plain = True
        return connection

    async def from_url() -> DriverConnection:
        return await AsyncmyConnection(await connect()).prepared()

    return from_url


def _explain_handshake(error: Exception, mode: str) -> str:
    if fault := certificate_fault(error):
        return (
            f"{fault} Name its authority's file with ssl_ca=/path/ca.pem. "
            "With that file, ssl-mode=verify-ca accepts a certificate for another host name."
        )
    return (
        f"the URL demands TLS (ssl-mode={mode}), but the handshake failed with {error.__context__!r}. "
        "If the server has no TLS, turn it on there, or remove the URL's ssl options."
    )
