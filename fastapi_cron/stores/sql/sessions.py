"""The user's SQLAlchemy session or connection, behind one way to run a statement."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from sqlalchemy import Connection, text
from sqlalchemy.exc import StatementError, UnboundExecutionError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession
from sqlalchemy.orm import Session

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.sql.pool import Rows, Statement, executable

T = TypeVar("T")

ELSEWHERE = (
    "session= is not on the store's database, so its transaction cannot hold the run. "
    "Put the store in the session's database, or enqueue after the commit."
)


class Transaction:
    """The transaction that the user has open."""

    def __init__(self, session: object) -> None:
        if not isinstance(session, AsyncSession | AsyncConnection | Session | Connection):
            raise ConfigurationError(
                "session= takes a SQLAlchemy AsyncSession, AsyncConnection, Session or Connection, "
                f"not {type(session).__name__}."
            )
        self._session = session

    async def identify(self, dialects: Sequence[str], sql: str) -> Rows:
        """Ask where the session is, having checked that it understands `sql` and can roll back."""

        def identify(connection: Connection) -> Rows:
            if connection.dialect.name not in dialects:
                raise ConfigurationError(ELSEWHERE)
            if connection.dialect.detect_autocommit_setting(connection.connection.dbapi_connection):  # type: ignore[arg-type]
                raise ConfigurationError(
                    "session= is in autocommit, so the run could not roll back with it. "
                    "Use a session with transactions, or leave session= out."
                )
            return connection.execute(text(sql)).all()

        return await self.call(identify)

    async def run(self, sql: Statement, values: Mapping[str, object] | Sequence[Mapping[str, object]]) -> Rows:
        """Run one statement, and return its rows."""

        def run(connection: Connection) -> Rows:
            result = connection.execute(executable(sql), values)
            return result.all() if result.returns_rows else []

        return await self.call(run)

    async def call(self, function: Callable[[Connection], T]) -> T:
        """Call `function` with the sync form of the connection, without blocking the loop."""

        def call(session: Session | Connection) -> T:
            return function(session.connection() if isinstance(session, Session) else session)

        try:
            if isinstance(self._session, AsyncSession | AsyncConnection):
                return await self._session.run_sync(call)
            work = asyncio.ensure_future(asyncio.to_thread(call, self._session))
            try:
                await asyncio.wait([work])
                return work.result()
            finally:
                # A thread cannot be cancelled, and the caller must not get its session back while one is using it.
                await asyncio.gather(work, return_exceptions=True)
        except UnboundExecutionError:
            raise ConfigurationError(
                "session= has no default engine. Pass its connection to the store's database instead."
            ) from None
        except StatementError as error:
            error.hide_parameters = True
            raise
