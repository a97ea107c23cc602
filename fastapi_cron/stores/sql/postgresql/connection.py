"""The store's operations in PostgreSQL."""

import asyncio
import secrets
import time
from collections.abc import Collection, Mapping, Sequence
from itertools import groupby
from operator import attrgetter
from typing import Any

from pydantic_core import from_json

from fastapi_cron.stores.base import CHANGEABLE, Change, Query, Record, Row, State, Verdict, Wake, in_turn, queued_heads
from fastapi_cron.stores.cancelling import end
from fastapi_cron.stores.common import READ_FORMAT, as_json, as_rows
from fastapi_cron.stores.sql.commits import Heads
from fastapi_cron.stores.sql.connection import LABELS, RUNS, SQLConnection
from fastapi_cron.stores.sql.pool import Pool
from fastapi_cron.stores.sql.postgresql import opening, statements
from fastapi_cron.stores.sql.postgresql.indexes import build_indexes, keep_building_indexes
from fastapi_cron.stores.sql.postgresql.listener import Listener
from fastapi_cron.stores.sql.postgresql.reads import COUNT, PostgreSQLReads
from fastapi_cron.stores.sql.postgresql.schema import SCHEMA
from fastapi_cron.stores.sql.sessions import Transaction

MAX_PAYLOAD = 7900
COMPACTION_INTERVAL = 5
CLAIM_REPLY = 64 * 1024
"""The bytes of arguments, and of bodies, that a claim's reply may hold. Larger values are fetched afterwards.

A larger reply could fill the socket of a frozen node, which would keep the claim from committing.
"""

_changeable = attrgetter(*CHANGEABLE)


class PostgreSQLConnection(SQLConnection):
    """One namespace of a PostgreSQL database."""

    names = ("postgresql", "postgres")
    poll_interval = 1
    pool_size = 2
    schema = SCHEMA
    opener = staticmethod(opening.opener)
    _reads = PostgreSQLReads()
    _now_sql = "SELECT floor(extract(epoch FROM clock_timestamp()) * 1000)"
    _identity_sql = (
        "SELECT CAST(extract(epoch FROM pg_postmaster_start_time()) AS text), CAST(current_database() AS text)"
    )

    def __init__(self, pool: Pool, namespace: str) -> None:
        super().__init__(pool, namespace)
        self._sender = secrets.token_hex(8)
        self._listener: Listener | None = None
        self._indexing: asyncio.Task[None] | None = None
        self._next_compaction = 0.0

    async def finish_migration(self) -> None:
        await build_indexes(self._pool)

    async def update(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        refused: set[str] = set()
        for part in _with_distinct_keys(rows):
            payload = self._payload(queued_heads(row for _, row in part))
            ((count, done, _),) = await self._run(
                statements.UPDATE, batch=_update_batch(part), size=len(part), payload=payload
            )
            if count < len(part):
                refused |= {row.id for _, row in part}.difference(done or ())
        return [row.id not in refused for _, row in rows]

    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        done = set(map(tuple, await self._run(statements.RENEW, batch=as_json(sorted(claims)), until=until)))
        return [claim in done for claim in claims]

    async def peek(
        self,
        lanes: Collection[str],
        now: int,
        limit: int,
        skip: Collection[str] = (),
        each: bool = False,
        brief: bool = False,
    ) -> list[Row]:
        sql = statements.peek(each, brief)
        found = await self._run(sql, lanes=list(set(lanes)), now=now, limit=limit, skip=list(skip))
        return sorted(self._rows(found, brief), key=in_turn)

    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        values = {"lanes": list(set(lanes)), "now": now, "limit": limit, "token": token, "until": until}
        found = await self._run(statements.CLAIM, repeatable=False, size=CLAIM_REPLY // max(limit, 1), **values)
        rows = as_rows(found)
        if large := [row.id for row in rows if row.args is None or row.body is None]:
            whole = {row.id: row for row in await self.fetch(large) if row.token == token}
            rows = [whole.get(row.id, row) for row in rows if row.id in whole or None not in row]
        return rows

    async def heads(self) -> dict[str, int]:
        return dict(await self._run(statements.HEADS))

    async def delete(self, queries: Sequence[Query]) -> list[int]:
        # The counts are compacted here because every node calls `delete` regularly, while `count` may never be called.
        counts = await super().delete(queries)
        if time.monotonic() >= self._next_compaction:
            self._next_compaction = time.monotonic() + COMPACTION_INTERVAL
            await self._run(statements.COMPACT_COUNTS)
        return counts

    async def count(self) -> dict[tuple[str, State], int]:
        return {(queue, state): int(total) for queue, state, total in await self._run(COUNT) if total}

    async def due(self, lanes: Collection[str], now: int, limit: int) -> list[Record]:
        return await self._records(statements.DUE, lanes=list(set(lanes)), now=now, limit=limit)

    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        verdicts: dict[str, Verdict] = {}
        waiting = sorted(changes, key=lambda change: change.record.name)
        while waiting:
            payload = self._payload(queued_heads(change.row for change in waiting if change.row))
            ((answers, _),) = await self._run(statements.SWAP, batch=as_json(waiting), payload=payload)
            verdicts.update(zip((change.record.name for change in waiting), answers, strict=True))
            waiting = [change for change in waiting if not verdicts[change.record.name]]
        return [verdicts[change.record.name] for change in changes]

    async def listen(self, wake: Wake) -> None:
        def on_notification(payload: str) -> None:
            sender, _, heads = payload.partition(" ")
            if sender != self._sender:
                wake(from_json(heads) if heads else None)

        await super().listen(wake)
        # A connection that listens belongs to a worker, which lives long enough to build an index.
        self._indexing = asyncio.create_task(keep_building_indexes(self._pool, self.problems))
        self._listener = Listener(self._pool, f"{statements.CHANNEL}{self._space}", on_notification)
        await self._listener.tried.wait()

    async def notify(self, hints: Mapping[str, int] | None = None) -> None:
        await self._run(statements.NOTIFY, payload=self._payload(hints) if hints else self._sender)

    async def close(self) -> None:
        if self._indexing:
            await end(self._indexing)
        if self._listener:
            await self._listener.close()
        await super().close()

    async def _announce(self, heads: Heads) -> None:
        # Not in the user's transaction: a commit with a NOTIFY holds a server-wide lock while it waits for the disk
        # and the standbys, so the app's transactions would commit one at a time.
        await super()._announce(heads)
        await self.notify(heads)

    async def _version(self) -> int:
        if not await self._run(statements.SCHEMA_NAME):
            return 0
        return int((await self._run(READ_FORMAT))[0][0])

    def _is_denied(self, error: Exception) -> bool:
        return getattr(error, "sqlstate", None) == "42501"

    async def _insert(self, rows: Sequence[Row]) -> None:
        sql = statements.INSERT_LABELLED if any(row.labels for row in rows) else statements.INSERT
        await self._run(sql, batch=as_json(rows), payload=self._payload(queued_heads(rows)))

    async def _prepare_for_sessions(self) -> None:
        # The user's session may have another search path.
        ((schema,),) = await self._run(statements.SCHEMA_NAME)
        schema = schema.replace(":", r"\:")
        self._session_insert = f"{statements.insert(f'{schema}.{RUNS}')} RETURNING id, run_key"
        self._labelled_session_insert = f"""WITH inserted AS ({self._session_insert}),
            labelled AS ({statements.insert_labels(f"{schema}.{LABELS}")}) TABLE inserted"""

    async def _insert_within(self, transaction: Transaction, rows: Sequence[Row]) -> dict[str, str]:
        answers = {}
        locked: set[str] = set()
        if keyed := [row for row in rows if row.key]:
            values = {"space": self._space, "keys": [row.key for row in keyed]}
            locked = {key for (key,) in await transaction.run(statements.LOCK_KEYS, values)}
            # Looked up outside the transaction, which a conflict with a row newer than its snapshot would abort.
            answers = await self._find_holders(keyed)
        if new := [row for row in rows if (not row.key or row.key in locked) and row.id not in answers]:
            sql = self._labelled_session_insert if any(row.labels for row in new) else self._session_insert
            inserted = await transaction.run(sql, {"space": self._space, "batch": as_json(new)})
            holders = transaction.enqueued.holders
            holders.update({(self._space, key): run_id for run_id, key in inserted if key})
            answers |= {row.id: holders.get((self._space, row.key), "") for row in new}
        return answers

    async def _delete(self, ids: Sequence[str], condition: str, values: dict[str, Any]) -> int:
        return int((await self._run(statements.delete(condition), ids=ids, **values))[0][0])

    def _payload(self, heads: Heads) -> str:
        """Return the NOTIFY payload, or "" if there is nothing to announce. Oversized heads are left out."""
        if not heads:
            return ""
        text = as_json(heads)
        return f"{self._sender} {text if len(text.encode()) <= MAX_PAYLOAD else ''}"


def _update_batch(rows: Sequence[tuple[str, Row]]) -> str:
    """Encode an update. Neighbouring rows with the same change share an item, as short runs often end alike."""
    neighbours = groupby(sorted(rows, key=lambda each: each[1].id), lambda each: (each[0], _changeable(each[1])))
    return as_json(
        [(",".join([row.id for _, row in alike]), expected, *change) for (expected, change), alike in neighbours]
    )


def _with_distinct_keys(rows: Sequence[tuple[str, Row]]) -> list[list[tuple[str, Row]]]:
    """Split an update so that no statement gives the same key to two rows. There is nearly always only one part."""
    parts = {0: [each for each in rows if not each[1].key]}
    uses: dict[str, int] = {}
    for each in [each for each in rows if each[1].key]:
        part = uses[each[1].key] = uses.get(each[1].key, -1) + 1
        parts.setdefault(part, []).append(each)
    return list(parts.values())
