"""The store's own connections.

Core compiles each statement once, and it then goes straight to the driver, at a fraction of a Core transaction's cost.
"""

import asyncio
import random
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from sqlalchemy import CompoundSelect, Dialect, Select, event, text
from sqlalchemy.ext.asyncio import AsyncEngine
from sqlalchemy.util import greenlet_spawn

SIZE = 6
ATTEMPTS = 8

Statement = str | Select[Any] | CompoundSelect[Any]
"""Text has `:named` parameters."""
Rows = Sequence[Any]
"""Each row is a sequence of its columns' values."""


class Wire(ABC):
    """One driver connection, in autocommit."""

    @abstractmethod
    async def prepare(self) -> None:
        """Make the settings that the store's statements rely on."""

    @abstractmethod
    async def run(self, sql: Statement, values: Mapping[str, object]) -> Rows:
        """Send a statement, and return its rows."""

    @abstractmethod
    def lost_race(self, error: Exception) -> bool:
        """Whether the server undid the statement in favour of a concurrent one."""

    @abstractmethod
    def abort(self) -> None:
        """Hang up without waiting for the server."""

    async def close(self) -> None:
        """Hang up, with a goodbye if the server expects one."""
        self.abort()


Opener = Callable[[], Awaitable[Wire]]


class Pool:
    """Up to `SIZE` connections, opened on need."""

    def __init__(self, opener: Opener) -> None:
        self._opener = opener
        self._idle: list[Wire] = []
        self._room = asyncio.Semaphore(SIZE)
        self._closed = False

    async def open(self) -> Wire:
        """A new connection, which the caller must close."""
        wire = await self._opener()
        try:
            await wire.prepare()
        except BaseException:
            wire.abort()
            raise
        return wire

    async def run(self, sql: Statement, /, *, repeatable: bool = True, **values: Any) -> Rows:
        """Run SQL that commits by itself. Unless it is `repeatable`, it is never sent again after a lost reply."""
        async with self._room:
            attempt = 0
            while True:
                reused = bool(self._idle)
                # In turn, so that polls keep every spare connection in use.
                wire = self._idle.pop(0) if reused else await self.open()
                try:
                    rows = await wire.run(sql, values)
                    break
                except BaseException as error:
                    wire.abort()
                    attempt += 1
                    if isinstance(error, Exception) and wire.lost_race(error) and attempt < ATTEMPTS:
                        await asyncio.sleep(random.uniform(0, 0.002 * 2**attempt))
                        continue
                    # The server may have restarted or moved, which leaves the idle connections just as dead.
                    while self._idle:
                        self._idle.pop().abort()
                    if not (isinstance(error, Exception) and reused and repeatable):
                        raise
        if self._closed:
            wire.abort()
        else:
            self._idle.append(wire)
        return rows

    async def close(self) -> None:
        """Close the idle connections now, and the others as they come back."""
        self._closed = True
        while self._idle:
            await self._idle.pop().close()


async def connect_like(engine: AsyncEngine) -> Any:
    """A driver connection made as the engine makes its own, with its arguments and hooks, but outside its pool.

    So the store's settings never reach the app's queries, and neither can use up the other's connections.
    """

    def connect() -> Any:
        pool, opened = engine.pool.recreate(), []
        event.listen(pool, "connect", lambda raw, _: opened.append(raw), insert=True)
        try:
            connection = pool.connect()
            connection.commit()  # A hook may have left a transaction open.
        except BaseException:
            for raw in opened:  # SQLAlchemy leaves it open if a hook fails or is cancelled.
                engine.dialect.do_terminate(raw)
            raise
        driver_connection = connection.driver_connection
        connection.detach()
        return driver_connection

    return await greenlet_spawn(connect)


@lru_cache(256)
def render(sql: Statement, dialect: Dialect) -> tuple[str, Sequence[str]]:
    """SQL in a driver's parameter style, and the names of its positional parameters."""
    compiled = (text(sql) if isinstance(sql, str) else sql).compile(dialect=dialect)
    return compiled.string, compiled.positiontup or ()
