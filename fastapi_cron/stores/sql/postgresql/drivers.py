"""Connections through asyncpg, or through psycopg when the user's engine has it."""

import asyncio
import socket
from abc import abstractmethod
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from sqlalchemy.dialects.postgresql.asyncpg import PGDialect_asyncpg
from sqlalchemy.dialects.postgresql.psycopg import PGDialect_psycopg

from fastapi_cron.stores.sql.pool import DriverConnection, Rows, Statement, render

CONFLICTS = ("40001", "40P01", "23505")
"""A serialization failure, a deadlock, and a unique violation caused by a concurrent insert."""


class PostgreSQLDriverConnection(DriverConnection):
    """A connection to PostgreSQL, or to a pooler in front of it."""

    owns_session = False
    """False behind a transaction pooler, in whose shared sessions the store must not SET, PREPARE or LISTEN."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def is_conflict(self, error: Exception) -> bool:
        return getattr(error, "sqlstate", None) in CONFLICTS

    @abstractmethod
    async def listen(self, channel: str, callback: Callable[[str], None]) -> None:
        """Start passing the channel's payloads to `callback`."""

    @abstractmethod
    async def wait(self, seconds: float) -> None:
        """Receive notifications for this many seconds, or until the server disconnects."""

    @abstractmethod
    def announced_pid(self) -> int:
        """Return the process id that the other end gave when the connection opened."""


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
            statement = await self._connection.prepare(sql, name=None if self.owns_session else "")
            if self.owns_session:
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

    def announced_pid(self) -> int:
        return int(self._connection.get_server_pid())


class PsycopgConnection(PostgreSQLDriverConnection):
    """A connection through psycopg."""

    _dialect = PGDialect_psycopg(paramstyle="pyformat")  # type: ignore[no-untyped-call]
    _query: "asyncio.Task[Rows] | None" = None

    async def run(self, sql: Statement, values: Mapping[str, object]) -> Rows:
        async def query() -> Rows:
            cursor = await self._connection.execute(render(sql, self._dialect)[0], values, prepare=self.owns_session)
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
        self._query.add_done_callback(self._finish_after)
        with suppress(Exception), socket.socket(fileno=socket.dup(server.socket)) as duplicate:
            duplicate.shutdown(socket.SHUT_RDWR)

    async def listen(self, channel: str, callback: Callable[[str], None]) -> None:
        self._callback = callback
        await self.run(f"LISTEN {channel}", {})

    async def wait(self, seconds: float) -> None:
        async for notice in self._connection.notifies(timeout=seconds):
            self._callback(notice.payload)

    def announced_pid(self) -> int:
        return int(self._connection.info.backend_pid)

    def _finish_after(self, query: "asyncio.Task[Rows]") -> None:
        """Being a method, this keeps psycopg's connection alive until then. It would warn if collected while open."""
        if not query.cancelled():
            query.exception()  # Otherwise asyncio logs it as never retrieved.
        self._connection.pgconn.finish()
