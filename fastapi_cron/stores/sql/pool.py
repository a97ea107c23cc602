"""The store's own pool of driver connections.

SQLAlchemy Core compiles each statement once. The SQL then goes straight to the driver, which is much cheaper than
executing it through Core.
"""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from typing import Any

from sqlalchemy import CompoundSelect, Dialect, Select, event, text
from sqlalchemy.ext.asyncio import AsyncEngine, AsyncSession

ATTEMPTS = 8

Statement = str | Select[Any] | CompoundSelect[Any]
"""A Core query, or SQL text with `:named` parameters."""
Rows = Sequence[Any]
"""Each row is a sequence of its columns' values."""


class DriverConnection(ABC):
    """A database driver's connection, in autocommit mode."""

    @abstractmethod
    async def run(self, sql: Statement, values: Mapping[str, object]) -> Rows:
        """Send a statement, and return its rows."""

    @abstractmethod
    def is_conflict(self, error: Exception) -> bool:
        """Whether the server rolled the statement back because it conflicted with a concurrent statement."""

    @abstractmethod
    def abort(self) -> None:
        """Disconnect without waiting for the server."""

    async def close(self) -> None:
        """Disconnect, telling the server first if its protocol expects that."""
        self.abort()


Opener = Callable[[], Awaitable[DriverConnection]]
"""Opens a connection, and applies the session settings that the store's statements rely on."""


@contextmanager
def aborted_on_error(connection: DriverConnection) -> Iterator[None]:
    """Disconnect if setting the connection up fails or is cancelled."""
    try:
        yield
    except BaseException:
        connection.abort()
        raise


class Pool:
    """Holds up to `size` connections, which are opened as they are needed."""

    def __init__(self, opener: Opener, size: int) -> None:
        self._opener = opener
        self._idle: list[DriverConnection] = []
        self._slots = asyncio.Semaphore(size)
        self._closed = False

    async def open(self) -> DriverConnection:
        """Open a connection outside the pool. The caller must close it."""
        return await self._opener()

    @asynccontextmanager
    async def borrow(self) -> AsyncIterator[DriverConnection]:
        """Lend one of the pool's connections. It is not used again afterwards, so its settings may be changed."""
        async with self._slots:
            connection = self._idle.pop() if self._idle else await self.open()
            try:
                yield connection
            finally:
                connection.abort()

    async def run(self, sql: Statement, /, *, repeatable: bool = True, **values: Any) -> Rows:
        """Run SQL that commits by itself, and retry it after a conflict.

        If an idle connection turns out to be broken, `repeatable` SQL is sent again on a new connection.
        """
        async with self._slots:
            attempt = 0
            while True:
                reused = bool(self._idle)
                # Taking the oldest first lets the polls keep every idle connection from timing out.
                connection = self._idle.pop(0) if reused else await self.open()
                try:
                    rows = await connection.run(sql, values)
                    break
                except BaseException as error:
                    connection.abort()
                    attempt += 1
                    if isinstance(error, Exception) and connection.is_conflict(error) and attempt < ATTEMPTS:
                        await asyncio.sleep(random.uniform(0, 0.002 * 2**attempt))
                        continue
                    # The server may have restarted or moved, in which case the idle connections are broken too.
                    while self._idle:
                        self._idle.pop().abort()
                    if not (isinstance(error, Exception) and reused and repeatable):
                        raise
        if self._closed:
            connection.abort()
        else:
            self._idle.append(connection)
        return rows

    async def close(self) -> None:
        """Close the idle connections now, and the busy connections when their statements end."""
        self._closed = True
        while self._idle:
            await self._idle.pop().close()


async def connect_like(engine: AsyncEngine) -> Any:
    """Open a driver's connection with the engine's arguments and hooks, but outside the engine's pool.

    The store's session settings then never affect the app's queries, and neither side can starve the other.
    """

    def connect(_: object) -> Any:
        pool = engine.pool.recreate()
        opened: list[Any] = []
        event.listen(pool, "connect", lambda raw, _: opened.append(raw), insert=True)
        try:
            connection = pool.connect()
            driver_connection = connection.driver_connection
            connection.detach()
            connection.commit()  # A hook may have left a transaction open.
        except BaseException:
            for raw in opened:  # SQLAlchemy leaves the connection open if a hook fails or is cancelled.
                engine.dialect.do_terminate(raw)
            raise
        return driver_connection

    # The session is unused. `run_sync` is the public way to call the sync API of an async engine.
    return await AsyncSession().run_sync(connect)


@lru_cache(256)
def render(sql: Statement, dialect: Dialect) -> tuple[str, Sequence[str]]:
    """Return the SQL in a driver's parameter style, and the names of its positional parameters."""
    compiled = (text(sql) if isinstance(sql, str) else sql).compile(dialect=dialect)
    return compiled.string, compiled.positiontup or ()
