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
from fastapi_cron.stores.sql.pool import Opener, Rows, Statement, Wire, connect_like, render
from fastapi_cron.stores.sql.urls import options_of

RACES = ("40001", "40P01", "23505")
"""A serialization failure, a deadlock, and a key or name that was taken during the statement."""
SETTINGS = {
    "default_transaction_isolation": "read committed",
    # A statement whose caller gave up must not wait on for ever.
    "lock_timeout": "5s",
    # Nor must one keep its locks because a frozen node does not read the answer.
    "tcp_user_timeout": "10s",
    # Plans are made once, perhaps while the tables are empty, and must stay good when they are not.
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
HOST_PATIENCE = 2
SSL_MODES = {"true": "require", "1": "require", "false": "disable", "0": "disable"}


class PostgreSQLWire(Wire):
    """A connection to PostgreSQL, or to a pooler in front of it."""

    direct = False
    """Whether the session is ours alone. Behind a pooler nothing may be set, prepared or listened for."""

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

    def lost_race(self, error: Exception) -> bool:
        return getattr(error, "sqlstate", None) in RACES

    @abstractmethod
    def on_notice(self, channel: str, hear: Callable[[str], None]) -> Any:
        """Awaitable: start passing the channel's payloads to `hear`."""

    @abstractmethod
    async def wait(self, seconds: float) -> None:
        """Receive notices for so long, or until the server hangs up."""

    @abstractmethod
    def _pid(self) -> int: ...


class AsyncpgWire(PostgreSQLWire):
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

    async def on_notice(self, channel: str, hear: Callable[[str], None]) -> None:
        await self._connection.add_listener(channel, lambda _connection, _pid, _channel, payload: hear(payload))

    async def wait(self, seconds: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._ended.wait()

    def _pid(self) -> int:
        return int(self._connection.get_server_pid())


class PsycopgWire(PostgreSQLWire):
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

        # Cancelled, psycopg would wait for the server to agree. `abort` ends the query instead.
        self._query = asyncio.create_task(query())
        await asyncio.wait([self._query])
        return self._query.result()

    def abort(self) -> None:
        server = self._connection.pgconn
        if self._query is None or self._query.done():
            server.finish()
            return
        self._query.add_done_callback(lambda query: (query.cancelled() or query.exception(), server.finish()))
        with suppress(Exception), socket.socket(fileno=socket.dup(server.socket)) as line:
            line.shutdown(socket.SHUT_RDWR)

    async def on_notice(self, channel: str, hear: Callable[[str], None]) -> None:
        self._hear = hear
        await self.run(f"LISTEN {channel}", {})

    async def wait(self, seconds: float) -> None:
        async for notice in self._connection.notifies(timeout=seconds):
            self._hear(notice.payload)

    def _pid(self) -> int:
        return int(self._connection.info.backend_pid)


def opener(source: URL | AsyncEngine) -> Opener:
    """A function that connects: like the engine, or through asyncpg whatever driver a URL names."""
    if isinstance(source, AsyncEngine):
        kind = AsyncpgWire if source.driver == "asyncpg" else PsycopgWire

        async def like_engine() -> Wire:
            return kind(await connect_like(source))

        return like_engine
    with needing_extra("postgresql"):
        import asyncpg  # type: ignore[import-untyped]

    options = {name: value for name, value in options_of(source).items() if name not in FOREIGN_OPTIONS}
    if mode := (options.pop("sslmode", "") or options.pop("ssl", "")).lower():
        options["sslmode"] = SSL_MODES.get(mode, mode)
    login = {"user": source.username, "password": source.password, "database": source.database or None}

    async def connect(query: Mapping[str, str]) -> Wire:
        dsn = f"postgresql://?{urlencode(query)}"
        return AsyncpgWire(await asyncpg.connect(dsn, host=source.host, port=source.port, **login))

    async def from_url() -> Wire:
        nonlocal options
        order = options
        # asyncpg has one timeout for all hosts, so a silent one would hide those after it.
        for _ in range(order.get("host", "").count(",")):
            with suppress(TimeoutError):
                async with asyncio.timeout(HOST_PATIENCE):
                    return await connect(order)
            options = order = order | {
                name: ",".join([*order[name].split(",")[1:], order[name].split(",")[0]])
                for name in order.keys() & {"host", "port"}
            }
        return await connect(order)

    return from_url
