"""The store's operations in SQL."""

import sqlite3
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from operator import attrgetter
from typing import Any

from fastapi_cron._util.clock import wall_time
from fastapi_cron.stores.base import (
    CHANGEABLE,
    HIDDEN,
    Change,
    Connection,
    Query,
    Record,
    Row,
    State,
    Verdict,
    Wake,
    in_turn,
)
from fastapi_cron.stores.common import as_json, as_rows
from fastapi_cron.stores.sqlite.batches import batch_table, select
from fastapi_cron.stores.sqlite.database import Database
from fastapi_cron.stores.sqlite.queries import matching
from fastapi_cron.stores.sqlite.schema import LABELS, RECORDS, ROW_COLUMNS, RUNS

COLUMNS = ", ".join(ROW_COLUMNS)
RECORD_COLUMNS = ", ".join(Record._fields)
IN_LIST = "IN (SELECT value FROM json_each(?))"
IS_RUNNING = "state = 'running'"
LAST_BYTE = "CAST(x'ff' AS TEXT)"
"""No UTF-8 text holds the byte FF, so a prefix followed by this byte sorts after every text with that prefix."""
_updated_fields = attrgetter("id", *CHANGEABLE)


class SQLiteConnection(Connection):
    """One namespace of an open SQLite file. `space` is the SQL for the namespace's number."""

    def __init__(self, database: Database, space: str) -> None:
        self._database = database
        self._space = space
        self._queued = f"{RUNS} INDEXED BY {RUNS}_lane WHERE space = {space} AND state = 'queued'"
        self._all_records = f"{RECORDS} WHERE space = {space}"
        self._by_ids = f"{RUNS} INDEXED BY {RUNS}_id WHERE space = {space} AND id {IN_LIST}"

    async def now(self) -> int:
        return wall_time()

    async def insert(self, rows: Sequence[Row]) -> list[str]:
        def insert(db: sqlite3.Connection) -> list[str]:
            if self._insert(db, rows) == len(rows):
                return [row.id for row in rows]
            holders = self._holders(db, rows)
            return [holders.get(row.id, row.id) for row in rows]

        return await self._database.call(insert, writes=True)

    async def update(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        batch = [(expected, *_updated_fields(row)) for expected, row in rows]
        table, arguments = batch_table(("expected", "id", *CHANGEABLE), batch)
        sql = f"""UPDATE OR IGNORE {RUNS} AS run INDEXED BY {RUNS}_id SET {_assignments(CHANGEABLE, "batch")}
            FROM {table}
            WHERE space = {self._space} AND run.id = batch.id AND run.token IN (batch.expected, batch.token)"""
        return await self._update_rows(sql, arguments, [(row.id, row.token) for _, row in rows])

    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        table, arguments = batch_table(("id", "token"), claims)
        sql = f"""UPDATE {RUNS} AS run INDEXED BY {RUNS}_id SET due = ?
            FROM {table}
            WHERE space = {self._space} AND run.id = batch.id AND run.token = batch.token AND {IS_RUNNING}"""
        return await self._update_rows(sql, [until, *arguments], claims, IS_RUNNING)

    async def peek(
        self,
        lanes: Collection[str],
        now: int,
        limit: int,
        skip: Collection[str] = (),
        each: bool = False,
        brief: bool = False,
    ) -> list[Row]:
        source = f"{RUNS} WHERE rowid IN ({self._ready(bool(skip), each)})"
        arguments = [as_json(lanes), now, limit, *([as_json(skip)] if skip else [])]
        rows = await self._database.call(lambda db: select(db, COLUMNS, source, arguments, brief))
        return sorted(as_rows(rows), key=in_turn)

    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        def claim(db: sqlite3.Connection) -> list[list[Any]]:
            source = f"{RUNS} WHERE rowid IN ({self._ready()})"
            columns = "priority, due, id, rowid, job, queue, grp, args, lane, key, body"
            if found := select(db, columns, source, [as_json(lanes), now, limit]):
                sql = f"UPDATE {RUNS} SET state = 'running', due = ?, since = ?, token = ? WHERE rowid {IN_LIST}"
                db.execute(sql, (until, now, token, as_json([fields[3] for fields in found])))
            return found

        found = await self._database.call(claim, writes=True)
        found.sort(key=lambda fields: (-fields[0], fields[1], fields[2]))
        return [
            Row(run_id, job, queue, priority, group, args, lane, "running", until, now, token, key, body)
            for priority, _, run_id, _, job, queue, group, args, lane, key, body in found
        ]

    async def heads(self) -> dict[str, int]:
        records = f"{RECORDS} INDEXED BY {RECORDS}_lane WHERE space = {self._space} AND lane <> ''"
        hidden = f"each_lane GLOB '{HIDDEN}*'"
        after_hidden = f"iif({hidden}, '{HIDDEN}' || {LAST_BYTE}, each_lane)"
        sql = f"""(WITH RECURSIVE {_each_lane("run_lanes", self._queued, after_hidden)},
                {_each_lane("record_lanes", records, "each_lane")}, {self._levels(f"run_lanes WHERE NOT {hidden}")}
            SELECT each_lane,
                min((SELECT min(due) FROM {self._queued} AND lane = each_lane AND priority = level)) AS head
                FROM levels WHERE level NOTNULL GROUP BY each_lane
            UNION ALL SELECT each_lane, (SELECT min(due) FROM {records} AND lane = each_lane) FROM record_lanes
                WHERE each_lane NOTNULL)"""
        return dict(await self._database.call(partial(select, columns="each_lane, head", source=sql)))

    async def fetch(self, ids: Sequence[str], brief: bool = False) -> list[Row]:
        return as_rows(await self._database.call(lambda db: select(db, COLUMNS, self._by_ids, [as_json(ids)], brief)))

    async def find(self, query: Query) -> list[Row]:
        def find(db: sqlite3.Connection) -> list[Row]:
            sql, arguments = matching(db, self._space, query)
            return as_rows(select(db, COLUMNS, f"{RUNS} WHERE rowid IN ({sql})", arguments, query.brief))

        return sorted(await self._database.call(find), reverse=True)

    async def delete(self, queries: Sequence[Query]) -> list[int]:
        def delete(db: sqlite3.Connection) -> list[int]:
            return [
                db.execute(f"DELETE FROM {RUNS} WHERE rowid IN ({sql})", arguments).rowcount
                for sql, arguments in (matching(db, self._space, query) for query in queries)
            ]

        return await self._database.call(delete, writes=True)

    async def count(self) -> dict[tuple[str, State], int]:
        source = f"""(SELECT queue, state, total FROM fastapi_cron_counts WHERE space = {self._space} AND total > 0
            UNION ALL SELECT queue, state, count(*) FROM {RUNS} INDEXED BY {RUNS}_state
                WHERE space = {self._space} AND state = 'running' GROUP BY queue)"""
        counts = await self._database.call(partial(select, columns="queue, state, total", source=source))
        return {(queue, state): total for queue, state, total in counts}

    async def read(self, names: Sequence[str]) -> list[Record]:
        return await self._records(f"{self._all_records} AND name {IN_LIST}", as_json(names))

    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        return sorted(map(Record._make, await self._scan(RECORD_COLUMNS, prefix, after, limit)))

    async def scan_names(self, prefix: str, after: str, limit: int) -> list[str]:
        return sorted(name for (name,) in await self._scan("name", prefix, after, limit))

    async def due(self, lanes: Collection[str], now: int, limit: int) -> list[Record]:
        source = f"""(SELECT record.* FROM json_each(?) AS lanes CROSS JOIN {RECORDS} AS record ON record.rowid IN (
            SELECT rowid FROM {self._all_records} AND lane <> '' AND lane = lanes.value AND due <= ?
            ORDER BY due LIMIT ?))"""
        records = await self._records(source, as_json(lanes), now, limit)
        return sorted(records, key=lambda record: record.due)

    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        return await self._database.call(partial(self._swap, changes), writes=True)

    async def listen(self, wake: Wake) -> None:
        self._database.on_change = partial(wake, None)
        await self._database.call(lambda db: None)

    async def notify(self, hints: Mapping[str, int] | None = None) -> None:
        """Nothing to do: listeners notice every commit."""

    async def close(self) -> None:
        await self._database.close()

    def _swap(self, changes: Sequence[Change], db: sqlite3.Connection) -> list[Verdict]:
        versions = [(record.name, expected, record.version) for expected, record, _ in changes]
        table, arguments = batch_table(("name", "expected", "version"), versions)
        stored = f"SELECT version FROM {self._all_records} AND name = batch.name"
        source = f"{table} WHERE coalesce(({stored}), '') NOT IN (batch.expected, batch.version)"
        stale = {name for (name,) in select(db, "name", source, arguments)}
        fresh = [change for change in changes if change.record.name not in stale]
        rows = [row for _, _, row in fresh if row]
        taken = self._holders(db, rows) if rows and self._insert(db, rows) < len(rows) else {}
        records = [record for _, record, row in fresh if not (row and row.id in taken)]
        if kept := [record for record in records if record.version]:
            table, arguments = batch_table(Record._fields, kept)
            sql = f"""INSERT INTO {RECORDS} (space, {RECORD_COLUMNS}) SELECT {self._space}, * FROM {table} WHERE true
                ON CONFLICT (space, name) DO UPDATE SET {_assignments(Record._fields[1:], "excluded")}"""
            db.execute(sql, arguments)
        if dropped := [record.name for record in records if not record.version]:
            db.execute(f"DELETE FROM {self._all_records} AND name {IN_LIST}", [as_json(dropped)])
        return [
            "stale" if record.name in stale else "taken" if row and row.id in taken else "applied"
            for _, record, row in changes
        ]

    def _insert(self, db: sqlite3.Connection, rows: Sequence[Row]) -> int:
        table, arguments = batch_table(ROW_COLUMNS, [row[:-1] for row in rows])
        # OR IGNORE would also discard the rows in silence if the namespace had no number.
        sql = f"INSERT INTO {RUNS} (space, {COLUMNS}) SELECT {self._space}, * FROM {table} WHERE true"
        inserted = db.execute(f"{sql} ON CONFLICT DO NOTHING", arguments).rowcount
        if labels := {row.id: row.labels for row in reversed(rows) if row.labels}:
            sql = f"""INSERT INTO {LABELS} (space, id, label) SELECT run.space, run.id, label.value
                FROM json_each(?) AS batch CROSS JOIN {RUNS} AS run ON run.space = {self._space} AND run.id = batch.key
                    CROSS JOIN json_each(batch.value) AS label
                WHERE NOT EXISTS (SELECT 1 FROM {LABELS} WHERE space = run.space AND id = run.id)
                ON CONFLICT DO NOTHING"""
            db.execute(sql, [as_json(labels)])
        return inserted

    def _holders(self, db: sqlite3.Connection, rows: Sequence[Row]) -> dict[str, str]:
        """For each of `rows` that is not stored, the id of the row that holds its key."""
        table, arguments = batch_table(("id", "key"), [(row.id, row.key) for row in rows])
        source = f"""{table} CROSS JOIN {RUNS} AS run ON space = {self._space} AND run.key <> '' AND run.key = batch.key
            WHERE NOT EXISTS (SELECT 1 FROM {RUNS} WHERE space = {self._space} AND id = batch.id)"""
        return dict(select(db, "batch.id, run.id", source, arguments))

    async def _update_rows(
        self, sql: str, arguments: list[object], wanted: Sequence[tuple[str, str]], condition: str = "true"
    ) -> list[bool]:
        """Run an update. For each `(id, token)`, say whether that row then has that token, and meets `condition`."""

        def update(db: sqlite3.Connection) -> list[bool]:
            if db.execute(sql, arguments).rowcount == len(wanted):
                return [True] * len(wanted)
            ids = as_json([run_id for run_id, _ in wanted])
            tokens = dict(select(db, "id, token", f"{self._by_ids} AND {condition}", [ids]))
            return [tokens.get(run_id) == token for run_id, token in wanted]

        return await self._database.call(update, writes=True)

    async def _records(self, source: str, *arguments: object) -> list[Record]:
        records = await self._database.call(lambda db: select(db, RECORD_COLUMNS, source, arguments))
        return list(map(Record._make, records))

    async def _scan(self, columns: str, prefix: str, after: str, limit: int) -> list[list[Any]]:
        source = f"""(SELECT {columns} FROM {self._all_records} AND name >= ? AND name < ? || {LAST_BYTE}
            ORDER BY name LIMIT ?)"""
        first = max(prefix, after + "\0")  # NUL sorts before every character of a name.
        return await self._database.call(lambda db: select(db, columns, source, (first, prefix, limit)))

    def _levels(self, lanes: str) -> str:
        """SQL for a table of the priorities in use in each lane. It costs one index lookup for each priority."""
        highest = f"SELECT max(priority) FROM {self._queued} AND lane = each_lane"
        return f"""levels (each_lane, level) AS (SELECT each_lane, ({highest}) FROM {lanes}
            UNION ALL SELECT each_lane, ({highest} AND priority < level) FROM levels WHERE level NOTNULL)"""

    def _ready(self, skipping: bool = False, each: bool = False) -> str:
        """SQL for the rowids that `peek` returns. Its arguments are the lanes, now, the limit and the groups."""
        skip = "AND grp NOT IN (SELECT value FROM json_each(?4))" if skipping else ""
        tables = f"WITH RECURSIVE lanes (each_lane) AS (SELECT value FROM json_each(?1)), {self._levels('lanes')}"
        candidates = f"""levels CROSS JOIN {RUNS} AS run ON run.rowid IN (
            SELECT rowid FROM {self._queued} AND lane = each_lane AND priority = level AND due <= ?2 {skip}
            ORDER BY due, id LIMIT ?3)"""
        order = "ORDER BY level DESC, run.due, run.id"
        if not each:
            return f"{tables} SELECT run.rowid FROM {candidates} {order} LIMIT ?3"
        turns = f"SELECT run.rowid AS place, row_number() OVER (PARTITION BY each_lane {order}) AS turn"
        return f"{tables} SELECT place FROM ({turns} FROM {candidates}) WHERE turn <= ?3"


def _each_lane(table: str, source: str, after: str) -> str:
    """SQL for a table of lanes in `source`, in which each next lane is the first beyond `after`.

    It costs one index lookup for each lane.
    """
    return f"""{table} (each_lane) AS (SELECT min(lane) FROM {source}
        UNION ALL SELECT (SELECT min(lane) FROM {source} AND lane > {after}) FROM {table} WHERE each_lane NOTNULL)"""


@cache
def _assignments(columns: tuple[str, ...], source: str) -> str:
    return ", ".join(f"{column} = {source}.{column}" for column in columns)
