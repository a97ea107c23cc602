"""Connections through asyncpg, or through psycopg when the user's engine has it."""

import asyncio
import socket
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlencode

from sqlalchemy import URL
from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg
from sqlalchemy.ext.asyncio import AsyncEngine

from fastapi_cron.errors import ConfigurationError, needing_extra
from fastapi_cron.stores.sql.pool import DriverConnection, Opener, Rows, Statement, connect_like, render
from fastapi_cron.stores.sql.urls import options_of

CONFLICTS = ("40001", "40P01", "23505")
"""A serialization failure, a deadlock, and a unique violation caused by a concurrent insert."""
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
FOREIGN_OPTIONS = (
    *("channel_binding", "connect_timeout", "gssencmode", "keepalives", "keepalives_count", "keepalives_idle"),
    *("keepalives_interval", "pgbouncer", "prepare_threshold", "prepared_statement_cache_size", "statement_cache_size"),
)
"""Options for other clients. asyncpg would send them to the server, which would refuse the connection."""
HOST_TIMEOUT = 2
SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}


class PostgreSQLDriverConnection(DriverConnection):
    """A connection to PostgreSQL, or to a pooler in front of it."""

    direct = False
    """False behind a pooler. Its sessions are shared, so the store must not SET, PREPARE or LISTEN in them."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    async def prepare(self) -> None:
        ((pid, encoding),) = await self.run("SELECT pg_backend_pid(), current_setting('server_encoding')", {})
        if encoding not in ("UTF8", "SQL_ASCII"):
            raise ConfigurationError(f"its encoding is {encoding}, which cannot hold all text. Use a UTF8 database.")
        # A pooler makes up the process id that it gives a client.
        if pid == self._pid():
            changes = ", ".join(f"set_config('{name}', '{value}', false)" for name, value in SETTINGS.items())
            await self.run(f"SELECT {changes}", {})
            self.direct = True

    def is_conflict(self, error: Exception) -> bool:
        return getattr(error, "sqlstate", None) in CONFLICTS

    @abstractmethod
    async def listen(self, channel: str, callback: Callable[[str], None]) -> None:
        """Start passing the channel's payloads to `callback`."""

    @abstractmethod
    async def wait(self, seconds: float) -> None:
        """Receive notifications for this many seconds, or until the server disconnects."""

    @abstractmethod
    def _pid(self) -> int: ...


class AsyncpgConnection(PostgreSQLDriverConnection):
    """A connection through asyncpg."""

    _dialect = PGDialect_asyncpg(paramstyle="numeric_dollar")  # type: ignore[no-untyped-call]

    def __init__(self, connection: Any) -> None:
        super().__init__(connection)
        self._statements: dict[str, Any] = {}
        self._ended = asyncio.Event()
        connection.add_termination_listener(lambda _, ended=self._ended: ended.set())

    async def run(self, sql: Statement, values: Mapping[str, object]) -> Rows:
        sql, names = render(sql, self._dialect)
        if (statement := self._statements.get(sql)) is None:
            # An unnamed statement is parsed and run within one transaction, so a pooler keeps the two together.
            statement = await self._connection.prepare(sql, name=None if self.direct else "")
            if self.direct:
                self._statements[sql] = statement
        rows: Rows = await statement.fetch(*[values[name] for name in names])
        return rows

    def abort(self) -> None:
        self._connection.terminate()

    async def listen(self, channel: str, callback: Callable[[str], None]) -> None:
        await self._connection.add_listener(channel, lambda _connection, _pid, _channel, payload: callback(payload))

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._ended.wait()

    def _pid(self) -> int:
        return int(self._connection.get_server_pid())


class PsycopgConnection(PostgreSQLDriverConnection):
    """A connection through psycopg."""

    _dialect = PGDialect_psycopg(paramstyle="pyformat")  # type: ignore[no-untyped-call]
    _query: "asyncio.Task[Rows] | None" = None

    async def prepare(self) -> None:
        await self._connection.set_autocommit(True)
        await super().prepare()

    async def run(self, sql: Statement, values: Mapping[str, object]) -> Rows:
        async def query() -> Rows:
            cursor = await self._connection.execute(render(sql, self._dialect)[0], values, prepare=self.direct)
            return await cursor.fetchall() if cursor.description else []

        # When cancelled, psycopg waits for the server to confirm. So the query has its own task, which `abort` ends.
        self._query = asyncio.create_task(query())
        await asyncio.wait([self._query])
        return self._query.result()

    def abort(self) -> None:
        server = self._connection.pgconn
        if self._query is None or self._query.done():
            server.finish()
            return
        self._query.add_done_callback(lambda query: (query.cancelled() or query.exception(), server.finish()))
        with suppress(Exception), socket.socket(fileno=socket.dup(server.socket)) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)

    async def listen(self, channel: str, callback: Callable[[str], None]) -> None:
        self._callback = callback
        await self.run(f"LISTEN {channel}", {})

    async def wait(self, seconds: float) -> None:
        async for notice in self._connection.notifies(timeout=seconds):
            self._callback(notice.payload)

    def _pid(self) -> int:
        return int(self._connection.info.backend_pid)


def opener(source: URL | AsyncEngine) -> Opener:
    """Return a function that connects as the engine does, or for a URL through asyncpg, whatever driver it names."""
    if isinstance(source, AsyncEngine):
        kind = AsyncpgConnection if source.driver == "asyncpg" else PsycopgConnection

        async def like_engine() -> DriverConnection:
            return kind(await connect_like(source))

        return like_engine
    with needing_extra("postgresql"):
        import asyncpg  # type: ignore[import-untyped]

    options = {name: value for name, value in options_of(source).items() if name not in FOREIGN_OPTIONS}
    if mode := (options.pop("sslmode", "") or options.pop("ssl", "")).lower():
        options["sslmode"] = SSL_MODES.get(mode, mode)
    login = {"user": source.username, "password": source.password, "database": source.database or None}

    async def connect(query: Mapping[str, str]) -> DriverConnection:
        dsn = f"postgresql://?{urlencode(query)}"
        return AsyncpgConnection(await asyncpg.connect(dsn, host=source.host, port=source.port, **login))

    async def from_url() -> DriverConnection:
        nonlocal options
        order = options
        # asyncpg has one timeout for all hosts, so a host that does not answer would hide the later hosts.
        # After a timeout the list is rotated, and later connections keep the new order.
        for _ in range(order.get("host", "").count(",")):
            with suppress(TimeoutError):
                async with asyncio.timeout(HOST_TIMEOUT):
                    return await connect(order)
            options = order = order | {
                name: ",".join([*order[name].split(",")[1:], order[name].split(",")[0]])
                for name in order.keys() & {"host", "port"}
            }
        return await connect(order)

    return from_url
