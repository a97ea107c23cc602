"""The store's operations in SQL.

Python gives up the GIL for every row that it steps through, and waits milliseconds to get it back from a busy event
loop. So a batch goes in as one `VALUES` list, and an answer comes out as one JSON array.
"""

import re
import sqlite3
from collections.abc import Collection, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any

from pydantic_core import from_json

from fastapi_cron._util.clock import wall_time
from fastapi_cron.stores.base import STATES, Change, Connection, Query, Record, Row, State, Verdict, Wake, in_turn
from fastapi_cron.stores.common import CHANGEABLE, as_json, as_rows, index_for, sql_conditions
from fastapi_cron.stores.sqlite.database import Database
from fastapi_cron.stores.sqlite.schema import EXPIRING

RUNS, RECORDS = "fastapi_cron_runs", "fastapi_cron_records"
COLUMNS = "id, job, queue, priority, grp, args, lane, state, due, since, token, key, body"
RECORD = "name, version, lane, due, value"
NUMBERS = ("priority", "due", "since", "head", "total", "rowid")
INDEXES = {
    "state": ("state", "", "id DESC"),
    "job": ("job", "AND state <> 'running'", "id DESC"),
    "expiry": ("expiry", f"AND {EXPIRING}", "due"),
}
"""Each index's name, the condition that makes it usable, and its order."""
IN_LIST = "IN (SELECT value FROM json_each(?))"


class SQLiteConnection(Connection):
    """One namespace of an open SQLite file."""

    def __init__(self, database: Database, space: int) -> None:
        self._database = database
        self._space = space
        self._queued = f"{RUNS} INDEXED BY {RUNS}_lane WHERE space = {space} AND state = 'queued'"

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
        sql = f"""UPDATE OR IGNORE {RUNS} INDEXED BY {RUNS}_id
            SET (lane, state, due, since, token, key, body) = (column3, column4, column5, column6, column7, column8,
                column9)
            FROM {{values}} WHERE space = {self._space} AND id = column1 AND token IN (column2, column7)"""
        return await self._write_claims(sql, [(row.id, expected, *row[CHANGEABLE:]) for expected, row in rows], token=6)

    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        sql = f"""UPDATE {RUNS} INDEXED BY {RUNS}_id SET due = column3
            FROM {{values}} WHERE space = {self._space} AND id = column1 AND token = column2"""
        return await self._write_claims(sql, [(*claim, until) for claim in claims], token=1)

    async def peek(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str] = ()) -> list[Row]:
        sql = f"{RUNS} WHERE rowid IN ({self._ready(bool(skip))})"
        arguments = [as_json(lanes), now, limit, *([as_json(skip)] if skip else [])]
        rows = await self._database.call(partial(_select, columns=COLUMNS, source=sql, arguments=arguments))
        return sorted(as_rows(rows), key=in_turn)

    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        def claim(db: sqlite3.Connection) -> list[list[Any]]:
            source = f"{RUNS} WHERE rowid IN ({self._ready(False)})"
            rows = _select(db, f"{COLUMNS}, rowid", source, [as_json(lanes), now, limit])
            if rows:
                sql = f"UPDATE {RUNS} SET state = 'running', due = ?, since = ?, token = ? WHERE rowid {IN_LIST}"
                db.execute(sql, (until, now, token, as_json([row.pop() for row in rows])))
            return rows

        rows = await self._database.call(claim, writes=True)
        rows.sort(key=lambda row: (-row[3], row[8], row[0]))
        claimed = "running", until, now, token
        for row in rows:
            row[7:11] = claimed
        return as_rows(rows)

    async def heads(self) -> dict[str, int]:
        records = f"{RECORDS} INDEXED BY {RECORDS}_lane WHERE space = {self._space} AND lane <> ''"
        sql = f"""(WITH RECURSIVE {_each_lane("run_lanes", self._queued)}, {_each_lane("record_lanes", records)},
                {self._levels("run_lanes")}
            SELECT one, min((SELECT min(due) FROM {self._queued} AND lane = one AND priority = level)) AS head
                FROM levels WHERE level NOTNULL GROUP BY one
            UNION ALL SELECT one, (SELECT min(due) FROM {records} AND lane = one) FROM record_lanes
                WHERE one NOTNULL)"""
        return dict(await self._database.call(partial(_select, columns="one, head", source=sql)))

    async def fetch(self, ids: Sequence[str]) -> list[Row]:
        source = f"{RUNS} INDEXED BY {RUNS}_id WHERE space = {self._space} AND id {IN_LIST}"
        rows = await self._database.call(partial(_select, columns=COLUMNS, source=source, arguments=[as_json(ids)]))
        return as_rows(rows)

    async def find(self, query: Query) -> list[Row]:
        sql, arguments = self._matching(query)
        source = f"{RUNS} WHERE rowid IN ({sql})"
        rows = await self._database.call(partial(_select, columns=COLUMNS, source=source, arguments=arguments))
        return sorted(as_rows(rows), reverse=True)

    async def delete(self, queries: Sequence[Query]) -> list[int]:
        def delete(db: sqlite3.Connection) -> list[int]:
            return [
                db.execute(f"DELETE FROM {RUNS} WHERE rowid IN ({sql})", arguments).rowcount
                for sql, arguments in map(self._matching, queries)
            ]

        return await self._database.call(delete, writes=True)

    async def count(self) -> dict[tuple[str, State], int]:
        source = f"""(SELECT queue, state, total FROM fastapi_cron_counts WHERE space = {self._space} AND total > 0
            UNION ALL SELECT queue, state, count(*) FROM {RUNS} INDEXED BY {RUNS}_state
                WHERE space = {self._space} AND state = 'running' GROUP BY queue)"""
        counts = await self._database.call(partial(_select, columns="queue, state, total", source=source))
        return {(queue, state): total for queue, state, total in counts}

    async def read(self, names: Sequence[str]) -> list[Record]:
        return await self._records(f"name {IN_LIST}", as_json(names))

    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        # No UTF-8 text holds the byte FF, so the bound follows every name with this prefix. NUL precedes them all.
        where = "name >= ? AND name < ? || CAST(x'ff' AS TEXT) ORDER BY name LIMIT ?"
        return sorted(await self._records(where, max(prefix, after + "\0"), prefix, limit))

    async def due(self, lane: str, now: int, limit: int) -> list[Record]:
        records = await self._records("lane <> '' AND lane = ? AND due <= ? ORDER BY due LIMIT ?", lane, now, limit)
        return sorted(records, key=lambda record: record.due)

    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        return await self._database.call(partial(self._swap, changes), writes=True)

    async def listen(self, wake: Wake) -> None:
        self._database.on_change = partial(wake, None)
        await self._database.call(lambda db: None)

    async def notify(self) -> None:
        """Nothing to do: listeners notice every commit."""

    async def close(self) -> None:
        await self._database.close()

    def _swap(self, changes: Sequence[Change], db: sqlite3.Connection) -> list[Verdict]:
        values, arguments = _values([(record.name, expected, record.version) for expected, record, _ in changes])
        source = f"""{values} WHERE coalesce(
            (SELECT version FROM {RECORDS} WHERE space = {self._space} AND name = column1), ''
        ) NOT IN (column2, column3)"""
        stale = {name for (name,) in _select(db, "column1", source, arguments)}
        fresh = [change for change in changes if change.record.name not in stale]
        rows = [row for _, _, row in fresh if row]
        taken = self._holders(db, rows) if rows and self._insert(db, rows) < len(rows) else {}
        records = [record for _, record, row in fresh if not (row and row.id in taken)]
        if kept := [record for record in records if record.version]:
            values, arguments = _values(kept)
            db.execute(
                f"""INSERT INTO {RECORDS} SELECT {self._space}, * FROM {values} WHERE true ON CONFLICT (space, name)
                DO UPDATE SET (version, lane, due, value) = (excluded.version, excluded.lane, excluded.due,
                    excluded.value)""",
                arguments,
            )
        if dropped := [record.name for record in records if not record.version]:
            db.execute(f"DELETE FROM {RECORDS} WHERE space = {self._space} AND name {IN_LIST}", [as_json(dropped)])
        return [
            "stale" if record.name in stale else "taken" if row and row.id in taken else "applied"
            for _, record, row in changes
        ]

    def _insert(self, db: sqlite3.Connection, rows: Sequence[Row]) -> int:
        values, arguments = _values(rows)
        sql = f"INSERT OR IGNORE INTO {RUNS} (space, {COLUMNS}) SELECT {self._space}, * FROM {values}"
        return db.execute(sql, arguments).rowcount

    def _holders(self, db: sqlite3.Connection, rows: Sequence[Row]) -> dict[str, str]:
        """For each of `rows` that is not stored, the id of the row that holds its key."""
        values, arguments = _values([(row.id, row.key) for row in rows])
        source = f"""{values} CROSS JOIN {RUNS} ON space = {self._space} AND key <> '' AND key = column2
            WHERE NOT EXISTS (SELECT 1 FROM {RUNS} WHERE space = {self._space} AND id = column1)"""
        return dict(_select(db, "column1, id", source, arguments))

    async def _write_claims(self, sql: str, values: Sequence[Sequence[object]], token: int) -> list[bool]:
        """Run an update. Each of `values` begins with an id: say whether its row then has the token at that index."""

        def write(db: sqlite3.Connection) -> list[bool]:
            table, arguments = _values(values)
            if db.execute(sql.format(values=table), arguments).rowcount == len(values):
                return [True] * len(values)
            source = f"{RUNS} INDEXED BY {RUNS}_id WHERE space = {self._space} AND id {IN_LIST}"
            tokens = dict(_select(db, "id, token", source, [as_json([each[0] for each in values])]))
            return [tokens.get(each[0]) == each[token] for each in values]

        return await self._database.call(write, writes=True)

    async def _records(self, where: str, *arguments: object) -> list[Record]:
        source = f"(SELECT * FROM {RECORDS} WHERE space = {self._space} AND {where})"
        records = await self._database.call(partial(_select, columns=RECORD, source=source, arguments=arguments))
        return list(map(Record._make, records))

    def _levels(self, lanes: str) -> str:
        """A table of each priority in use in each lane, made by hopping along the index."""
        highest = f"SELECT max(priority) FROM {self._queued} AND lane = one"
        return f"""levels (one, level) AS (SELECT one, ({highest}) FROM {lanes}
            UNION ALL SELECT one, ({highest} AND priority < level) FROM levels WHERE level NOTNULL)"""

    def _ready(self, skipping: bool) -> str:
        """The rowids that `peek` wants. Its arguments are the lanes, now, the limit and the groups to skip."""
        skip = "AND grp NOT IN (SELECT value FROM json_each(?4))" if skipping else ""
        return f"""WITH RECURSIVE lanes (one) AS (SELECT value FROM json_each(?1)), {self._levels("lanes")}
            SELECT run.rowid FROM levels CROSS JOIN {RUNS} AS run ON run.rowid IN (
                SELECT rowid FROM {self._queued} AND lane = one AND priority = level AND due <= ?2 {skip}
                ORDER BY due, id LIMIT ?3)
            ORDER BY level DESC, run.due, run.id LIMIT ?3"""

    def _matching(self, query: Query) -> tuple[str, dict[str, object]]:
        """The rowids that a query means, taking each state from the index that suits it."""
        given, arguments = sql_conditions(query)
        parts = []
        for state in filter(query.states.__contains__, STATES):
            index, condition, order = INDEXES.get(index_for(query, state), INDEXES["state"])
            source = f"{RUNS} INDEXED BY {RUNS}_{index} WHERE space = {self._space} AND state = '{state}' {condition}"
            if query.spare:
                source += f" AND id <= (SELECT id FROM {source} AND job = :job ORDER BY id DESC LIMIT 1 OFFSET :spare)"
            source = " AND ".join([source, *given])
            parts.append(f"SELECT * FROM (SELECT rowid AS place, id FROM {source} ORDER BY {order} LIMIT :limit)")
        sql = f"SELECT place FROM ({' UNION ALL '.join(parts)}) ORDER BY id DESC LIMIT :limit"
        return sql, arguments


def _each_lane(table: str, source: str) -> str:
    return f"""{table} (one) AS (SELECT min(lane) FROM {source}
        UNION ALL SELECT (SELECT min(lane) FROM {source} AND lane > one) FROM {table} WHERE one NOTNULL)"""


def _select(db: sqlite3.Connection, columns: str, source: str, arguments: Any = ()) -> list[list[Any]]:
    ((answer,),) = db.execute(
        f"SELECT json_group_array(json_array({_cast(columns)})) FROM {source}", arguments
    ).fetchall()
    try:
        rows: list[list[Any]] = from_json(answer)
    except ValueError:
        # Bytes that are not UTF-8 become NULs, so that damaged arguments fail to parse rather than arrive altered.
        rows = from_json(re.sub("[\udc80-\udcff]", r"\\u0000", answer.decode(errors="surrogateescape")))
    return rows


@cache
def _cast(columns: str) -> str:
    """The columns as their declared types, so that one damaged row cannot spoil the answer for the others."""
    return ", ".join(f"CAST({name} AS {'INTEGER' if name in NUMBERS else 'TEXT'})" for name in columns.split(", "))


def _values(rows: Sequence[Sequence[object]]) -> tuple[str, list[object]]:
    """A table of `rows`, and its arguments. It is padded to one of a few sizes, so statements are compiled once."""
    width, size = len(rows[0]), 1 << (len(rows) - 1).bit_length()
    return _table(width, size), [*chain.from_iterable(rows), *[0] * (width * (size - len(rows)))]


@cache
def _table(width: int, size: int) -> str:
    row = f"({','.join('?' * width)})"
    return f"(SELECT * FROM (VALUES {','.join([row] * size)}) WHERE column1 IS NOT 0)"
