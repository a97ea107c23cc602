"""The memory store, made to follow a user's transaction as the SQL store does."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fastapi_cron.stores.base import Connection, Row
from fastapi_cron.stores.memory import MemoryConnection, MemoryStore

if TYPE_CHECKING:
    import sqlalchemy


class StageStore(MemoryStore):
    """A run enqueued with `session=` is stored when that session commits, whichever database it is on."""

    def __init__(self, now: Callable[[], int]) -> None:
        super().__init__(now)
        self._open: list[_StageConnection] = []

    async def connect(self, namespace: str, *, create: bool = True) -> Connection:
        self._open.append(_StageConnection(self, namespace))
        return self._open[-1]

    def cut_connections(self) -> None:
        """Ignore any further calls on the open connections, as if their process had died."""
        while self._open:
            self._open.pop().cut()


class _StageConnection(MemoryConnection):
    def __init__(self, store: MemoryStore, namespace: str) -> None:
        super().__init__(store, namespace)
        self._outside = MemoryConnection(store, namespace)  # What another connection stores wakes this one.

    def cut(self) -> None:
        self._space.listeners.pop(self, None)
        self._space = MemoryConnection(MemoryStore(), "")._space

    async def insert_within(self, session: object, rows: Sequence[Row]) -> list[str]:
        from sqlalchemy import event

        from fastapi_cron.stores.sql.sessions import Transaction

        def follow(connection: "sqlalchemy.Connection") -> None:
            held = list(rows)
            savepoint = connection.get_nested_transaction()

            def commit(*_: object) -> None:
                self._outside.put(held)
                held.clear()

            def roll_back_savepoint(*_: object) -> None:
                if savepoint and connection.get_nested_transaction() is savepoint:
                    held.clear()

            if not connection.in_transaction():
                connection.begin()
            event.listen(connection, "commit", commit)
            event.listen(connection, "rollback", lambda *_: held.clear())
            event.listen(connection, "rollback_savepoint", roll_back_savepoint)

        await Transaction(session).call(follow)
        return [self._space.holder(row) for row in rows]
