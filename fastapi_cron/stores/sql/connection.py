"""The operations that both dialects write alike, and the steps that each must supply."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any, ClassVar

from sqlalchemy import URL
from sqlalchemy.ext.asyncio import AsyncEngine

from fastapi_cron._util.text import describe_error, digest
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Connection, Query, Record, Row, State, Wake, check_schema_version, queued_heads
from fastapi_cron.stores.common import AFTER_ANY_NAME, as_rows
from fastapi_cron.stores.sql import reads
from fastapi_cron.stores.sql.commits import CommitWatcher, Heads
from fastapi_cron.stores.sql.pool import Opener, Pool, Statement
from fastapi_cron.stores.sql.reads import Reads
from fastapi_cron.stores.sql.sessions import ELSEWHERE, Transaction

VERSION = 1
RUNS, RECORDS = reads.runs.name, reads.records.name
COLUMNS = ", ".join(reads.FIELDS)


class SQLConnection(Connection):
    """One namespace of a database. Every write is a single message that commits, so a frozen node holds no lock."""

    names: ClassVar[Sequence[str]]
    """What URLs and SQLAlchemy call the dialect."""
    poll_interval: ClassVar[float]
    schema: ClassVar[str]
    """Brings any earlier schema up to `VERSION`, under a lock."""
    _reads: ClassVar[Reads]
    _clock: ClassVar[str]
    _identity: ClassVar[str]
    """A query that has the same answer only on the same database of the same running server."""

    def __init__(self, pool: Pool, namespace: str) -> None:
        self._space = int(digest(namespace)[:16], 16) >> 1
        self._pool, self._run = pool, partial(pool.run, space=self._space)
        self._server: list[object] = []
        self._commits = CommitWatcher(self._announce)
        self._wake: Wake = lambda _: None

    @staticmethod
    @abstractmethod
    def opener(source: URL | AsyncEngine) -> Opener:
        """A function that connects. It refuses options and drivers that cannot work."""

    async def migrate(self) -> None:
        """Bring the schema up to date. If it is, this only reads."""
        try:
            if (version := await self._version()) < VERSION:
                await self._run(self.schema)
                version = await self._version()
        except Exception as error:
            if not self._denied(error):
                raise
            raise ConfigurationError(
                f"this database user may not create or read the fastapi_cron_* tables ({describe_error(error)}). "
                "Have an administrator apply the SQL that `fastapi-cron migrate --sql` prints, "
                "and grant SELECT, INSERT, UPDATE and DELETE on those tables."
            ) from error
        check_schema_version(version, VERSION)

    async def now(self) -> int:
        return int((await self._run(self._clock))[0][0])

    async def insert(self, rows: Sequence[Row]) -> list[str]:
        answers: dict[str, str] = {}
        waiting = rows
        # A key's holder may finish between the insert and the look for it.
        for _ in range(3):
            await self._insert(sorted(waiting, key=lambda row: row.key))
            if not (keyed := [row for row in waiting if row.key]):
                break
            answers |= await self._answers(keyed)
            if not (waiting := [row for row in keyed if row.id not in answers]):
                break
        return [answers.get(row.id, "") if row.key else row.id for row in rows]

    async def insert_within(self, session: object, rows: Sequence[Row]) -> list[str]:
        transaction = Transaction(session)
        server = await transaction.join(self.names, self._identity)
        if server != self._server:  # This is the first call, or the server has restarted.
            if server != list((await self._run(self._identity))[0]):
                raise ConfigurationError(ELSEWHERE)
            await self._prepare_for_sessions()
            self._server = server
        transaction.enqueued.commit_callbacks.append(partial(self._commits.watch, queued_heads(rows)))
        answers = await self._insert_within(transaction, rows)
        return [answers.get(row.id, "") if row.key else row.id for row in rows]

    async def fetch(self, ids: Sequence[str]) -> list[Row]:
        return as_rows(await self._run(self._reads.fetch, ids=list(ids)))

    async def find(self, query: Query) -> list[Row]:
        if not query.states:
            return []
        match, values = self._reads.matching(query)
        return sorted(as_rows(await self._run(match.rows, **values)), reverse=True)

    async def delete(self, queries: Sequence[Query]) -> list[int]:
        return [await self._delete_matching(query) if query.states else 0 for query in queries]

    async def count(self) -> dict[tuple[str, State], int]:
        return {(queue, state): int(total) for queue, state, total in await self._run(self._reads.count) if total}

    async def read(self, names: Sequence[str]) -> list[Record]:
        return await self._records(self._reads.read, names=list(names))

    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        return await self._records(reads.SCAN, first=prefix, after=after, last=prefix + AFTER_ANY_NAME, limit=limit)

    async def due(self, lane: str, now: int, limit: int) -> list[Record]:
        return await self._records(reads.DUE, lane=lane, now=now, limit=limit)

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

    async def _delete_matching(self, query: Query) -> int:
        match, values = self._reads.matching(query)
        ids = sorted(run_id for (run_id,) in await self._run(match.ids, **values))
        return await self._delete(ids, match.still, values) if ids else 0

    async def _answers(self, rows: Sequence[Row]) -> dict[str, str]:
        """By id: the id of a row that is stored, or else that of the committed holder of its key, if it has one."""
        ids, keys = [row.id for row in rows], [row.key for row in rows]
        found = await self._run(self._reads.stored_and_holders, ids=ids, keys=keys)
        holders = {key: run_id for run_id, key in found}
        stored = {run_id: run_id for run_id, key in found if not key}
        return {row.id: holders[row.key] for row in rows if row.key in holders} | stored

    @abstractmethod
    async def _version(self) -> int:
        """The schema's version, or zero if there is none."""

    @abstractmethod
    def _denied(self, error: Exception) -> bool:
        """Whether the error is for want of a privilege."""

    @abstractmethod
    async def _insert(self, rows: Sequence[Row]) -> None:
        """Add the rows that can be added without waiting for a user's transaction."""

    @abstractmethod
    async def _prepare_for_sessions(self) -> None:
        """Learn what `_insert_within` needs to know about the server. This is repeated after the server restarts."""

    @abstractmethod
    async def _insert_within(self, transaction: Transaction, rows: Sequence[Row]) -> dict[str, str]:
        """Add rows without aborting the transaction or waiting for another, and answer as `_answers` does."""

    @abstractmethod
    async def _delete(self, ids: Sequence[str], still: str, values: dict[str, Any]) -> int:
        """Delete those of these rows that meet the condition `still`, and say how many."""
