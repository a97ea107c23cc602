"""The operations that both dialects write alike, and the steps that each must supply."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

from sqlalchemy import URL
from sqlalchemy.ext.asyncio import AsyncEngine

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import STATES, Connection, Query, Record, Row, State, check_schema_version
from fastapi_cron.stores.common import AFTER_ANY_NAME, Index, index_for, sql_conditions
from fastapi_cron.stores.sql.pool import Opener, Pool, Rows
from fastapi_cron.stores.sql.sessions import ELSEWHERE, Transaction
from fastapi_cron.text import describe_error, digest

VERSION = 1
RUNS, RECORDS = "fastapi_cron_runs", "fastapi_cron_records"
COLUMNS = "id, job, queue, priority, grp, args, lane, state, due, since, token, run_key, body"


class SQLConnection(Connection):
    """One namespace of a database. Every write is a single message that commits, so a frozen node holds no lock."""

    names: ClassVar[Sequence[str]]
    """What URLs and SQLAlchemy call the dialect."""
    poll_interval: ClassVar[float]
    schema: ClassVar[str]
    """Brings any earlier schema up to `VERSION`, under a lock."""
    _clock: ClassVar[str]
    _identity: ClassVar[str]
    """A query that has the same answer only on the same database of the same running server."""
    _among: ClassVar[str]
    """Tests a column against the list in a named parameter."""
    _indexed_id: ClassVar[str] = "id"

    def __init__(self, pool: Pool, namespace: str) -> None:
        self._pool, self._run = pool, pool.run
        self._space = int(digest(namespace)[:16], 16) >> 1
        self._here = f"space = {self._space}"
        self._place: list[object] = []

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
        return int((await self._run(f"SELECT {self._clock}"))[0][0])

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
        place = list((await transaction.identify(self.names, self._identity))[0])
        if place != self._place:  # Not yet known, or the server has restarted.
            self._place = list((await self._run(self._identity))[0])
            if place != self._place:
                raise ConfigurationError(ELSEWHERE)
        answers = await self._insert_within(transaction, rows)
        return [answers.get(row.id, "") if row.key else row.id for row in rows]

    async def fetch(self, ids: Sequence[str]) -> list[Row]:
        sql = f"SELECT {COLUMNS} FROM {RUNS} WHERE {self._here} AND id {self._among.format('ids')}"
        return list(map(Row._make, await self._run(sql, ids=list(ids))))

    async def find(self, query: Query) -> list[Row]:
        if not query.states:
            return []
        ids, _, values = self._matching(query)
        return sorted(map(Row._make, await self._run(self._rows_of(ids), **values)), reverse=True)

    async def delete(self, queries: Sequence[Query]) -> list[int]:
        counts = []
        for query in queries:
            ids, still, values = self._matching(query)
            found = sorted(run_id for (run_id,) in await self._run(ids, **values)) if query.states else []
            counts.append(await self._delete(found, still, values) if found else 0)
        return counts

    async def count(self) -> dict[tuple[str, State], int]:
        sql = " UNION ALL ".join(
            f"""SELECT queue, '{state}', count(*) FROM {self._through("running" if state == "running" else "queue")}
                AND state = '{state}' GROUP BY queue"""
            for state in STATES
        )
        return {(queue, state): total for queue, state, total in await self._run(sql)}

    async def read(self, names: Sequence[str]) -> list[Record]:
        return await self._records(f"name {self._among.format('names')}", names=list(names))

    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        where = "name >= :first AND name > :after AND name <= :last ORDER BY name LIMIT :limit"
        return await self._records(where, first=prefix, after=after, last=prefix + AFTER_ANY_NAME, limit=limit)

    async def due(self, lane: str, now: int, limit: int) -> list[Record]:
        where = "lane <> '' AND lane = :lane AND due <= :now ORDER BY due LIMIT :limit"
        return await self._records(where, lane=lane, now=now, limit=limit)

    async def close(self) -> None:
        await self._pool.close()

    async def _records(self, where: str, **values: Any) -> list[Record]:
        sql = f"SELECT name, version, lane, due, value FROM {RECORDS} WHERE {self._here} AND {where}"
        return list(map(Record._make, await self._run(sql, **values)))

    async def _answers(self, rows: Sequence[Row]) -> dict[str, str]:
        """By id: the id of a row that is stored, or else that of the committed holder of its key, if it has one."""
        sql = f"""SELECT id, '' FROM {RUNS} WHERE {self._here} AND id {self._among.format("ids")}
            UNION ALL {self._holders()}"""
        found = await self._run(sql, ids=[row.id for row in rows], keys=[row.key for row in rows])
        return held_by(rows, found) | {run_id: run_id for run_id, key in found if not key}

    def _matching(self, query: Query) -> tuple[str, str, dict[str, Any]]:
        """SQL for the ids that a query means, a condition that their rows meet, and the parameters of both."""
        given, values = sql_conditions(query, self._indexed_id)
        states = [state for state in STATES if state in query.states]
        parts = []
        for state in states:
            index = index_for(query, state)
            source, newest = f"{self._through(index)} AND state = '{state}'", f"{self._indexed_id} DESC"
            if query.spare:
                edge = f"SELECT id FROM {source} AND job = :job ORDER BY {newest} LIMIT 1 OFFSET :spare"
                source += f" AND {self._indexed_id} <= ({edge})"
            order = "due" if index == "expiry" else newest
            parts.append(f"(SELECT id FROM {' AND '.join([source, *given])} ORDER BY {order} LIMIT :limit)")
        ids = f"SELECT id FROM ({' UNION ALL '.join(parts)}) AS matches ORDER BY id DESC LIMIT :limit"
        still = " AND ".join([f"state IN ({', '.join(map(repr, states))})", *given])
        return ids, still, values

    @abstractmethod
    async def _version(self) -> int:
        """The schema's version, or zero if there is none."""

    @abstractmethod
    def _denied(self, error: Exception) -> bool:
        """Whether the error is for want of a privilege."""

    @abstractmethod
    def _through(self, index: Index) -> str:
        """`table WHERE condition` for this namespace's runs, read through one index whatever the statistics say."""

    @abstractmethod
    def _rows_of(self, ids: str) -> str:
        """SQL for the rows whose ids the SQL `ids` selects."""

    @abstractmethod
    def _holders(self) -> str:
        """SQL for the id and key of each run that holds one of `:keys`."""

    @abstractmethod
    async def _insert(self, rows: Sequence[Row]) -> None:
        """Add the rows that can be added without waiting for a user's transaction."""

    @abstractmethod
    async def _insert_within(self, transaction: Transaction, rows: Sequence[Row]) -> dict[str, str]:
        """Add rows without aborting the transaction or waiting for another, and answer as `_answers` does."""

    @abstractmethod
    async def _delete(self, ids: Sequence[str], still: str, values: dict[str, Any]) -> int:
        """Delete those of these rows that meet the condition `still`, and say how many."""


def held_by(rows: Sequence[Row], holders: Rows) -> dict[str, str]:
    """From `(id, key)` pairs, the holder of each row's key, by the row's id. Of two holders the newer counts."""
    by_key = {key: run_id for run_id, key in sorted(map(tuple, holders))}
    return {row.id: by_key[row.key] for row in rows if row.key and row.key in by_key}
