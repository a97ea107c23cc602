"""The operations that both dialects share, and the abstract steps that each dialect implements."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar

from sqlalchemy import URL
from sqlalchemy.ext.asyncio import AsyncEngine

from fastapi_cron._util.text import describe_error, digest
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import (
    Connection,
    Query,
    Record,
    Row,
    Wake,
    check_schema_version,
    in_brief,
    queued_heads,
)
from fastapi_cron.stores.common import AFTER_ANY_NAME, SQL_FORMAT, as_rows
from fastapi_cron.stores.sql import reads
from fastapi_cron.stores.sql.commits import CommitWatcher, Heads
from fastapi_cron.stores.sql.plans import Plan, plans_for
from fastapi_cron.stores.sql.pool import Opener, Pool, Rows, Statement
from fastapi_cron.stores.sql.reads import Reads, Shape
from fastapi_cron.stores.sql.sessions import ELSEWHERE, Transaction
from fastapi_cron.stores.sql.urls import AddressError

FIRST_PROBE = 500
"""How many entries of each index are read at first, to learn which of a query's conditions is the most selective."""
RUNS = reads.runs.name
RECORDS = reads.records.name
LABELS = reads.labels.name
COLUMN_LIST = ", ".join(reads.ROW_COLUMNS)


class SQLConnection(Connection):
    """One namespace of a database.

    Every write is sent as a single message that includes its commit, so a node that freezes holds no locks.
    """

    names: ClassVar[Sequence[str]]
    """The dialect's names in URLs and in SQLAlchemy."""
    poll_interval: ClassVar[float]
    pool_size: ClassVar[int] = 3
    """How many connections may run statements. A dialect that listens on a further connection has one fewer."""
    schema: ClassVar[str]
    """The SQL that creates the schema or upgrades it to `SQL_FORMAT`, under a lock."""
    _reads: ClassVar[Reads]
    _now_sql: ClassVar[str]
    _identity_sql: ClassVar[str]
    """A query whose result identifies a database on a running server."""

    def __init__(self, pool: Pool, namespace: str) -> None:
        self._space = int(digest(namespace)[:16], 16) >> 1
        self._pool = pool
        self._run = partial(pool.run, space=self._space)
        self._server: list[object] = []
        self._commits = CommitWatcher(self._announce)
        self._wake: Wake = lambda _: None
        self.problems: list[str] = []

    @staticmethod
    @abstractmethod
    def opener(source: URL | AsyncEngine) -> Opener:
        """Return a function that opens a driver connection. Unsupported options and drivers are refused."""

    async def migrate(self) -> None:
        """Bring the schema up to date. An up-to-date schema needs no DDL rights."""
        try:
            if (version := await self._version()) < SQL_FORMAT:
                await self._run(self.schema)
                version = await self._version()
        except AddressError as error:
            raise ConfigurationError(str(error)) from None
        except Exception as error:
            if not self._is_denied(error):
                raise
            raise ConfigurationError(
                f"this user may not create, upgrade or read the fastapi_cron_* tables ({describe_error(error)}). "
                "Have an administrator apply the SQL that `fastapi-cron migrate --sql` prints, "
                "and grant SELECT, INSERT, UPDATE and DELETE on those tables."
            ) from error
        check_schema_version(version, SQL_FORMAT)

    async def finish_migration(self) -> None:
        """Wait for the parts of an upgrade that a node would carry out in the background."""

    async def now(self) -> int:
        return int((await self._run(self._now_sql))[0][0])

    async def insert(self, rows: Sequence[Row]) -> list[str]:
        answers: dict[str, str] = {}
        waiting = rows
        # A key's holder may finish between the insert and the lookup, and the insert is then tried again.
        for _ in range(3):
            await self._insert(sorted(waiting, key=lambda row: row.key))
            if not (keyed := [row for row in waiting if row.key]):
                break
            answers |= await self._find_holders(keyed)
            if not (waiting := [row for row in keyed if row.id not in answers]):
                break
        return [answers.get(row.id, "") if row.key else row.id for row in rows]

    async def insert_within(self, session: object, rows: Sequence[Row]) -> list[str]:
        transaction = Transaction(session)
        server = await transaction.join(self.names, self._identity_sql)
        if server != self._server:  # This is the first call, or the server has restarted.
            if server != list((await self._run(self._identity_sql))[0]):
                raise ConfigurationError(ELSEWHERE)
            await self._prepare_for_sessions()
            self._server = server
        transaction.enqueued.commit_callbacks.append(partial(self._commits.watch, queued_heads(rows)))
        answers = await self._insert_within(transaction, rows)
        return [answers.get(row.id, "") if row.key else row.id for row in rows]

    async def fetch(self, ids: Sequence[str], brief: bool = False) -> list[Row]:
        return self._rows(
            await self._run(self._reads.fetch_brief if brief else self._reads.fetch, ids=list(ids)), brief
        )

    async def find(self, query: Query) -> list[Row]:
        if not query.states:
            return []
        found = await self._search(query, partial(self._reads.rows, brief=query.brief))
        return sorted(self._rows(found, query.brief), reverse=True)

    async def delete(self, queries: Sequence[Query]) -> list[int]:
        return [await self._delete_matching(query) if query.states else 0 for query in queries]

    async def read(self, names: Sequence[str]) -> list[Record]:
        return await self._records(self._reads.read, names=list(names))

    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        return await self._records(reads.SCAN, **_name_range(prefix, after), limit=limit)

    async def scan_names(self, prefix: str, after: str, limit: int) -> list[str]:
        return [name for (name,) in await self._run(reads.NAMES, **_name_range(prefix, after), limit=limit)]

    async def listen(self, wake: Wake) -> None:
        self._wake = wake

    async def close(self) -> None:
        try:
            await self._commits.close()
        finally:
            await self._pool.close()

    async def _announce(self, heads: Heads) -> None:
        """Wake the nodes that can be woken, because a user's transaction has committed queued runs."""
        self._wake(heads)

    async def _records(self, statement: Statement, **values: Any) -> list[Record]:
        return list(map(Record._make, await self._run(statement, **values)))

    @staticmethod
    def _rows(found: Rows, brief: bool) -> list[Row]:
        return list(map(in_brief, as_rows(found))) if brief else as_rows(found)

    async def _search(self, query: Query, statement: Callable[[Shape, Plan, bool], Statement]) -> Rows:
        """Run `statement` for the query, with a plan that costs about as little as any.

        Each round reads more entries of every plan's index. The search ends when an index has no further entries, or
        when the entries of the first plan, which are the newest, already hold the whole answer.
        """
        shape, values = self._reads.shape(query)
        plans = tuple(plans_for(query))
        if len(plans) == 1:
            return await self._run(statement(shape, plans[0], False), **values)
        budget = FIRST_PROBE + query.limit
        while True:
            probe_values: dict[str, Any] = values | {"limit": budget}
            probes = sorted(map(tuple, await self._run(self._reads.probe(shape, plans), **probe_values)))
            position, entries, _ = min(probes, key=lambda probe: probe[1])
            if entries < budget:
                return await self._run(statement(shape, plans[position], False), **values)
            found = await self._run(statement(shape, plans[0], True), oldest=probes[0][2], **values)
            if len(found) == query.limit:
                return found
            budget *= 4

    async def _delete_matching(self, query: Query) -> int:
        ids = sorted(run_id for (run_id,) in await self._search(query, self._reads.ids))
        shape, values = self._reads.shape(query)
        return await self._delete(ids, shape.condition, values) if ids else 0

    async def _find_holders(self, rows: Sequence[Row]) -> dict[str, str]:
        """Map each row's id to itself if the row is stored, or else to the committed holder of its key, if any."""
        ids = [row.id for row in rows]
        keys = [row.key for row in rows]
        found = await self._run(self._reads.stored_and_holders, ids=ids, keys=keys)
        holders = {key: run_id for run_id, key in found}
        stored = {run_id: run_id for run_id, key in found if not key}
        return {row.id: holders[row.key] for row in rows if row.key in holders} | stored

    @abstractmethod
    async def _version(self) -> int:
        """Return the schema's version, or zero if there is no schema."""

    @abstractmethod
    def _is_denied(self, error: Exception) -> bool:
        """Whether the error means that the database user lacks a privilege."""

    @abstractmethod
    async def _insert(self, rows: Sequence[Row]) -> None:
        """Add the rows that can be added without waiting for a user's transaction."""

    @abstractmethod
    async def _prepare_for_sessions(self) -> None:
        """Learn what `_insert_within` needs to know about the server. This is repeated after the server restarts."""

    @abstractmethod
    async def _insert_within(self, transaction: Transaction, rows: Sequence[Row]) -> dict[str, str]:
        """Add rows without aborting the transaction or waiting for another. The result is like `_find_holders`'s."""

    @abstractmethod
    async def _delete(self, ids: Sequence[str], condition: str, values: dict[str, Any]) -> int:
        """Delete the rows with these ids that still meet `condition`, with their labels and journals. Count them."""


def _name_range(prefix: str, after: str) -> dict[str, Any]:
    return {"first": prefix, "after": after, "last": prefix + AFTER_ANY_NAME}
