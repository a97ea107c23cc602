"""Runs statements in the user's transaction, whichever kind of SQLAlchemy session or connection has it open."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar
from weakref import WeakKeyDictionary

from sqlalchemy import Connection, RootTransaction, TwoPhaseTransaction, event, text
from sqlalchemy.exc import StatementError, UnboundExecutionError
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession
from sqlalchemy.orm import Session

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.sql.pool import Rows

T = TypeVar("T")

ELSEWHERE = (
    "session= is not on the store's database, so its transaction cannot hold the run. "
    "Put the store in the session's database, or enqueue after the commit."
)


@dataclass
class Enqueued:
    """What has been enqueued in one transaction of the user's.

    The store remembers this instead of reading it back. Under SERIALIZABLE, a read of the store's tables would make
    the transaction conflict with others that enqueue.
    """

    holders: dict[tuple[int, str], str] = field(default_factory=dict)
    """The id of the run that last took each key, by namespace number and key."""
    commit_callbacks: list[Callable[[RootTransaction], None]] = field(default_factory=list)
    """Called in the user's thread, just before the COMMIT is sent."""


_enqueued: WeakKeyDictionary[RootTransaction, Enqueued] = WeakKeyDictionary()


def _before_commit(connection: Connection, *_: object) -> None:
    if (root := connection.get_transaction()) and (enqueued := _enqueued.pop(root, None)):
        for callback in enqueued.commit_callbacks:
            callback(root)


class Transaction:
    """The transaction that the user has open."""

    enqueued: Enqueued
    """Set by `join`."""

    def __init__(self, session: object) -> None:
        if not isinstance(session, AsyncSession | AsyncConnection | Session | Connection):
            raise ConfigurationError(
                "session= takes a SQLAlchemy AsyncSession, AsyncConnection, Session or Connection, "
                f"not {type(session).__name__}."
            )
        self._session = session

    async def join(self, dialects: Sequence[str], identity_sql: str) -> list[object]:
        """Check that the session has one of `dialects` and can roll back. Return its answer to `identity_sql`."""

        def join(connection: Connection) -> list[object]:
            if connection.dialect.name not in dialects:
                raise ConfigurationError(ELSEWHERE)
            if connection.dialect.detect_autocommit_setting(connection.connection.dbapi_connection):  # type: ignore[arg-type]
                raise ConfigurationError(
                    "session= is in autocommit, so the run could not roll back with it. "
                    "Use a session with transactions, or leave session= out."
                )
            root = connection.get_transaction() or connection.begin()
            self.enqueued = _enqueued.setdefault(root, Enqueued())
            name = "commit_twophase" if isinstance(root, TwoPhaseTransaction) else "commit"
            event.listen(connection, name, _before_commit)  # SQLAlchemy ignores a listener that it already has.
            return list(connection.execute(text(identity_sql)).one())

        return await self.call(join)

    async def run(self, sql: str, values: Mapping[str, object] | Sequence[Mapping[str, object]]) -> Rows:
        """Run one statement, and return its rows."""

        def run(connection: Connection) -> Rows:
            result = connection.execute(text(sql), values)
            return result.all() if result.returns_rows else []

        return await self.call(run)

    async def call(self, function: Callable[[Connection], T]) -> T:
        """Call `function` with the sync form of the connection, without blocking the event loop."""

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
                # A thread cannot be cancelled, and the caller must not get its session back while the thread uses it.
                await asyncio.gather(work, return_exceptions=True)
        except UnboundExecutionError:
            raise ConfigurationError(
                "session= has no default engine. Pass its connection to the store's database instead."
            ) from None
        except StatementError as error:
            error.hide_parameters = True
            raise
