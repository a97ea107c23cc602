"""The store's operations in PostgreSQL: each write is one statement over a whole batch.

A user's transaction that takes a key also takes an advisory lock on it. Others try that lock first, and so never wait
on the unique index for a transaction that may stay open.
"""

import secrets
from collections.abc import Collection, Iterable, Sequence
from typing import Any

from pydantic_core import from_json

from fastapi_cron.stores.base import Change, Row, Verdict, Wake, in_turn, queued_heads
from fastapi_cron.stores.common import Index, as_json
from fastapi_cron.stores.sql.connection import COLUMNS, RECORDS, RUNS, SQLConnection, held_by
from fastapi_cron.stores.sql.pool import Pool
from fastapi_cron.stores.sql.postgresql import wires
from fastapi_cron.stores.sql.postgresql.listener import Listener
from fastapi_cron.stores.sql.postgresql.schema import CONDITIONS, INDEXED_ID, SCHEMA
from fastapi_cron.stores.sql.sessions import Transaction

MAX_PAYLOAD = 7900
CLAIM_REPLY = 64 * 1024
"""Bytes of arguments in a claim's reply. More could fill a frozen node's socket, and keep the claim from committing."""

BATCH = "(SELECT CAST(CAST(:batch AS text) AS jsonb))"
ROW = """run->>0, run->>1, run->>2, CAST(run->3 AS integer), run->>4, run->>5, run->>6, run->>7,
    CAST(run->8 AS bigint), CAST(run->9 AS bigint), run->>10, run->>11, run->>12"""


class PostgreSQLConnection(SQLConnection):
    """One namespace of a PostgreSQL database."""

    names = ("postgresql", "postgres")
    poll_interval = 1
    schema = SCHEMA
    opener = staticmethod(wires.opener)
    _clock = "floor(extract(epoch FROM clock_timestamp()) * 1000)"
    _identity = "SELECT CAST(extract(epoch FROM pg_postmaster_start_time()) AS text), CAST(current_database() AS text)"
    _among = "= ANY(CAST(:{} AS text[]))"
    _indexed_id = INDEXED_ID

    def __init__(self, pool: Pool, namespace: str) -> None:
        super().__init__(pool, namespace)
        self._channel, self._sender = f"fastapi_cron_{self._space}", secrets.token_hex(8)
        self._listener: Listener | None = None
        self._queued = self._through("lane")
        self._announce = f"CASE WHEN CAST(:news AS text) <> '' THEN pg_notify('{self._channel}', :news) END IS NULL"
        self._qualified = RUNS

    async def update(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        # The changes are looked up by id, rather than joined, which leaves the planner nothing to get wrong.
        change = "(TABLE batch)->mine.id"
        key = f"({change}->>6)"
        sql = f"""WITH batch AS MATERIALIZED {BATCH}, done AS (
                UPDATE {RUNS} AS mine SET (lane, state, due, since, token, run_key, body) = (
                    SELECT new->>1, new->>2, CAST(new->3 AS bigint), CAST(new->4 AS bigint), new->>5, new->>6, new->>7
                    FROM (SELECT {change} AS new OFFSET 0) AS change)
                WHERE {self._here} AND id = ANY(CAST(:ids AS text[]))
                    AND (token = {change}->>0 OR token = {change}->>5)
                    AND CASE WHEN {key} IN ('', run_key) THEN true ELSE {self._unlocked(key)} AND (
                        SELECT id FROM {RUNS} WHERE {self._here} AND run_key <> '' AND run_key = {key}) IS NULL END
                RETURNING id)
            SELECT array_agg(id), {self._announce} FROM done"""
        done: set[str] = set()
        for turn in _with_distinct_keys(rows):
            batch = {row.id: (expected, *row[6:]) for expected, row in turn}
            news = self._news(row for _, row in turn)
            done.update((await self._run(sql, batch=as_json(batch), ids=list(batch), news=news))[0][0] or ())
        return [row.id in done for _, row in rows]

    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        sql = f"""UPDATE {RUNS} SET due = :until WHERE {self._here} AND id = ANY(CAST(:ids AS text[]))
            AND state || '' = 'running' AND {BATCH} ? (id || token) RETURNING id || token"""
        batch = {run_id + token: 0 for run_id, token in claims}
        ids = [run_id for run_id, _ in claims]
        done = {claim for (claim,) in await self._run(sql, batch=as_json(batch), ids=ids, until=until)}
        return [run_id + token in done for run_id, token in claims]

    async def peek(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str] = ()) -> list[Row]:
        ready = self._ready("AND grp <> ALL(CAST(:skip AS text[]))")
        sql = self._rows_of(f"{ready} SELECT id FROM ready")
        rows = await self._run(sql, lanes=list(lanes), now=now, limit=limit, skip=list(skip))
        return sorted(map(Row._make, rows), key=in_turn)

    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        # Each lane locks only its share of the limit, so a concurrent claim gets the rows next in line.
        sql = f"""{self._ready("")}, taken AS MATERIALIZED (
                SELECT run.*, level
                FROM (SELECT one, level, count(*) AS share FROM ready GROUP BY one, level) AS shares,
                LATERAL (SELECT ctid AS place, id, job, queue, grp, lane, due, run_key, args, body {self._line()}
                    LIMIT share FOR UPDATE SKIP LOCKED) AS run
            ), claimed AS (UPDATE {RUNS} SET state = 'running', due = :until, since = :now, token = :token
                WHERE ctid = ANY(ARRAY(SELECT place FROM taken)) RETURNING id)
            SELECT id, job, queue, level, grp, CASE WHEN octet_length(args) <= :size THEN args END, lane, 'running',
                CAST(:until AS bigint), CAST(:now AS bigint), CAST(:token AS text), run_key,
                CASE WHEN octet_length(body) <= :size THEN body END
            FROM taken WHERE (id IN (SELECT id FROM claimed)) IS TRUE ORDER BY level DESC, due, id"""
        values = {"lanes": list(lanes), "now": now, "limit": limit, "token": token, "until": until}
        found = await self._run(sql, repeatable=False, size=CLAIM_REPLY // max(limit, 1), **values)
        rows = list(map(Row._make, found))
        if large := [row.id for row in rows if row.args is None or row.body is None]:
            whole = {row.id: row for row in await self.fetch(large) if row.token == token}
            rows = [whole.get(row.id, row) for row in rows if row.id in whole or None not in row]
        return rows

    async def heads(self) -> dict[str, int]:
        records = f"{RECORDS} WHERE {self._here} AND lane <> ''"
        sql = f"""WITH RECURSIVE {_each_lane("lanes", self._queued)}, {_each_lane("record_lanes", records)},
                {self._levels()}
            SELECT one, min((SELECT due FROM {self._queued} AND lane = one AND priority = level ORDER BY due LIMIT 1))
                FROM levels WHERE level IS NOT NULL GROUP BY one
            UNION ALL SELECT one, (SELECT due FROM {records} AND lane = one ORDER BY due LIMIT 1)
                FROM record_lanes WHERE one IS NOT NULL"""
        return dict(await self._run(sql))

    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        # A record that another node creates meanwhile fails the whole statement, which is then sent again. One that
        # another node changed while we waited for its lock gets no verdict, as its row would be out of our sight.
        record = f"SELECT version FROM {RECORDS} WHERE {self._here} AND name = change->1->>0"
        sql = f"""WITH changes AS MATERIALIZED (
                SELECT change->>0 AS expected, change->1 AS new, change->1->>0 AS label, change->1->>1 AS next,
                    nullif(change->2, 'null') AS run, coalesce(({record}), '') AS seen,
                    coalesce(({record} FOR UPDATE), '') AS found
                FROM jsonb_array_elements({BATCH}) AS change
            ), fresh AS MATERIALIZED (SELECT * FROM changes WHERE found = seen AND found IN (expected, next)
            ), inserted AS ({self._inserting(RUNS, "fresh WHERE run IS NOT NULL AND")} RETURNING id
            ), applied AS MATERIALIZED (
                SELECT * FROM fresh WHERE run IS NULL OR run->>11 = '' OR run->>0 IN (SELECT id FROM inserted)
                    OR (SELECT id FROM {RUNS} WHERE {self._here} AND id = run->>0) IS NOT NULL
            ), created AS (INSERT INTO {RECORDS} (space, name, version, lane, due, value)
                {self._new_records()} AND found = ''
            ), changed AS (INSERT INTO {RECORDS} (space, name, version, lane, due, value)
                {self._new_records()} AND found <> '' ON CONFLICT (space, name) DO UPDATE
                SET version = excluded.version, lane = excluded.lane, due = excluded.due, value = excluded.value
            ), dropped AS (DELETE FROM {RECORDS} WHERE {self._here}
                AND name = ANY(ARRAY(SELECT label FROM applied WHERE next = '')))
            SELECT array_agg(CASE WHEN label IN (SELECT label FROM applied) THEN 'applied'
                WHEN found NOT IN (expected, next) THEN 'stale' WHEN found = seen THEN 'taken' END
                ORDER BY label COLLATE "C"), {self._announce} FROM changes"""
        verdicts: dict[str, Verdict] = {}
        waiting = sorted(changes, key=lambda change: change.record.name)
        while waiting:
            news = self._news(change.row for change in waiting if change.row)
            ((answers, _),) = await self._run(sql, batch=as_json(waiting), news=news)
            verdicts.update(zip((change.record.name for change in waiting), answers, strict=True))
            waiting = [change for change in waiting if not verdicts[change.record.name]]
        return [verdicts[change.record.name] for change in changes]

    async def listen(self, wake: Wake) -> None:
        def hear(payload: str) -> None:
            sender, _, heads = payload.partition(" ")
            if sender != self._sender:
                wake(from_json(heads) if heads else None)

        self._listener = Listener(self._pool, self._channel, hear)
        await self._listener.tried.wait()

    async def notify(self) -> None:
        await self._run(f"SELECT {self._announce}", news=self._sender)

    async def close(self) -> None:
        if self._listener:
            await self._listener.close()
        await super().close()

    async def _version(self) -> int:
        sql = f"SELECT CAST(CAST(relnamespace AS regnamespace) AS text) FROM pg_class WHERE oid = to_regclass('{RUNS}')"
        if not (found := await self._run(sql)):
            return 0
        # A user's session may have another search path.
        self._qualified = f"{found[0][0]}.{RUNS}".replace(":", r"\:")
        return int((await self._run("SELECT coalesce(max(version), 0) FROM fastapi_cron_schema"))[0][0])

    def _denied(self, error: Exception) -> bool:
        return getattr(error, "sqlstate", None) in ("42501", "3F000")

    def _through(self, index: Index) -> str:
        return f"{RUNS} WHERE {self._here} AND {CONDITIONS['state' if index == 'queue' else index]}"

    def _rows_of(self, ids: str) -> str:
        return f"SELECT {COLUMNS} FROM {RUNS} WHERE {self._here} AND id = ANY(ARRAY({ids}))"

    def _holders(self) -> str:
        return f"""SELECT id, run_key FROM {self._qualified}
            WHERE {self._here} AND run_key <> '' AND run_key = ANY(CAST(:keys AS text[]))"""

    async def _insert(self, rows: Sequence[Row]) -> None:
        await self._run(self._insert_sql(), batch=as_json(rows), news=self._news(rows))

    async def _insert_within(self, transaction: Transaction, rows: Sequence[Row]) -> dict[str, str]:
        answers, locked = {}, {""}
        if keyed := [row for row in rows if row.key]:
            sql = f"""SELECT key FROM unnest(CAST(:keys AS text[])) AS key
                WHERE pg_try_advisory_xact_lock({self._lock("key")})"""
            locked.update(key for (key,) in await transaction.run(sql, {"keys": [row.key for row in keyed]}))
            # Asked outside the transaction: to conflict with a row that its snapshot cannot see would abort it.
            answers = await self._answers(keyed)
        if fresh := [row for row in rows if row.key in locked and row.id not in answers]:
            # Unsigned, since this node must hear of the commit too.
            news = self._news(fresh).removeprefix(self._sender)
            await transaction.run(self._insert_sql(), {"batch": as_json(fresh), "news": news})
            if keys := [row.key for row in fresh if row.key]:
                answers |= held_by(fresh, await transaction.run(self._holders(), {"keys": keys}))
        return answers

    async def _delete(self, ids: Sequence[str], still: str, values: dict[str, Any]) -> int:
        sql = f"""WITH gone AS (DELETE FROM {RUNS} WHERE {self._here} AND id = ANY(CAST(:ids AS text[]))
            AND ({still}) IS TRUE RETURNING 1) SELECT count(*) FROM gone"""
        return int((await self._run(sql, ids=ids, **values))[0][0])

    def _news(self, rows: Iterable[Row]) -> str:
        """The payload that announces the queued ones among `rows`, if there are any."""
        if not (heads := queued_heads(rows)):
            return ""
        text = as_json(heads)
        return f"{self._sender} {text if len(text.encode()) <= MAX_PAYLOAD else ''}"

    def _lock(self, key: str) -> str:
        return f"hashtextextended({key}, {self._space})"

    def _unlocked(self, key: str) -> str:
        return f"pg_try_advisory_xact_lock_shared({self._lock(key)})"

    def _inserting(self, table: str, source: str) -> str:
        return f"""INSERT INTO {table} (space, {COLUMNS}) SELECT {self._space}, {ROW} FROM {source}
            CASE WHEN run->>11 = '' THEN true ELSE {self._unlocked("run->>11")} END ON CONFLICT DO NOTHING"""

    def _insert_sql(self) -> str:
        source = f"jsonb_array_elements({BATCH}) AS run WHERE"
        return f"WITH inserted AS ({self._inserting(self._qualified, source)}) SELECT {self._announce}"

    def _new_records(self) -> str:
        return (
            f"SELECT {self._space}, label, next, new->>2, CAST(new->3 AS bigint), new->>4 FROM applied WHERE next <> ''"
        )

    def _levels(self) -> str:
        """A table of each priority in use in each of `lanes`, made by hopping along the index."""
        first = f"SELECT priority FROM {self._queued} AND lane = one"
        return f"""levels (one, level) AS (SELECT one, ({first} ORDER BY priority LIMIT 1) FROM lanes
            UNION ALL SELECT one, ({first} AND priority > level ORDER BY priority LIMIT 1) FROM levels
                WHERE level IS NOT NULL)"""

    def _line(self, condition: str = "") -> str:
        """The due rows of lane `one` and priority `level`, in order."""
        return f"FROM {self._queued} AND lane = one AND priority = level AND due <= :now {condition} ORDER BY due, id"

    def _ready(self, condition: str) -> str:
        """A table `ready` of the rows that are first in line."""
        return f"""WITH RECURSIVE lanes (one) AS (SELECT DISTINCT unnest(CAST(:lanes AS text[]))), {self._levels()},
            ready AS (SELECT one, level, id FROM levels, LATERAL (SELECT due, id {self._line(condition)} LIMIT :limit)
                AS run ORDER BY level DESC, due, id LIMIT :limit)"""


def _each_lane(table: str, source: str) -> str:
    return f"""{table} (one) AS ((SELECT lane FROM {source} ORDER BY lane LIMIT 1) UNION ALL
        SELECT (SELECT lane FROM {source} AND lane > one ORDER BY lane LIMIT 1) FROM {table} WHERE one IS NOT NULL)"""


def _with_distinct_keys(rows: Sequence[tuple[str, Row]]) -> list[list[tuple[str, Row]]]:
    """Split an update so that no statement gives one key to two rows. It is nearly always left whole."""
    turns: dict[int, list[tuple[str, Row]]] = {}
    uses: dict[str, int] = {}
    for each in rows:
        key = each[1].key
        turn = uses[key] = uses.get(key, -1) + 1 if key else 0
        turns.setdefault(turn, []).append(each)
    return list(turns.values())
