"""The store's operations in SQL.

Python releases the GIL for every row that it steps through, and can wait milliseconds to get it back from a busy event
loop. A batch therefore goes in as one `VALUES` list, and an answer comes out as one JSON array.
"""

import re
import sqlite3
from collections.abc import Collection, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any

from pydantic_core import from_json

from fastapi_cron._util.clock import NEVER, wall_time
from fastapi_cron.stores.base import STATES, Change, Connection, Query, Record, Row, State, Verdict, Wake, in_turn
from fastapi_cron.stores.common import CHANGEABLE, as_json, as_rows, index_for, sql_conditions
from fastapi_cron.stores.sqlite.database import Database
from fastapi_cron.stores.sqlite.schema import EXPIRING, ROW_COLUMNS

RUNS = "fastapi_cron_runs"
RECORDS = "fastapi_cron_records"
COLUMNS = ", ".join(ROW_COLUMNS)
RECORD_COLUMNS = ", ".join(Record._fields)
UPDATED_COLUMNS = ROW_COLUMNS[CHANGEABLE:]
INTEGER_COLUMNS = ("priority", "due", "since", "head", "total", "rowid")
INDEXES = {
    "state": ("state", "", "id DESC"),
    "job": ("job", "AND state <> 'running'", "id DESC"),
    "expiry": ("expiry", f"AND {EXPIRING}", "due"),
}
"""Each index's name, the condition that makes it usable, and its order."""
IN_LIST = "IN (SELECT value FROM json_each(?))"
FEW_ROWS = 500


class SQLiteConnection(Connection):
    """One namespace of an open SQLite file. `space` is the SQL for the namespace's number."""

    def __init__(self, database: Database, space: str) -> None:
        self._database = database
        self._space = space
        self._queued = f"{RUNS} INDEXED BY {RUNS}_lane WHERE space = {space} AND state = 'queued'"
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
        batch = [(row.id, expected, *row[CHANGEABLE:]) for expected, row in rows]
        table, arguments = _batch_table(("id", "expected", *UPDATED_COLUMNS), batch)
        sql = f"""UPDATE OR IGNORE {RUNS} AS run INDEXED BY {RUNS}_id SET {_assignments(UPDATED_COLUMNS, "batch")}
            FROM {table}
            WHERE space = {self._space} AND run.id = batch.id AND run.token IN (batch.expected, batch.token)"""
        return await self._update_rows(sql, arguments, [(row.id, row.token) for _, row in rows])

    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        table, arguments = _batch_table(("id", "token"), claims)
        sql = f"""UPDATE {RUNS} AS run INDEXED BY {RUNS}_id SET due = ?
            FROM {table} WHERE space = {self._space} AND run.id = batch.id AND run.token = batch.token"""
        return await self._update_rows(sql, [until, *arguments], claims)

    async def peek(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str] = ()) -> list[Row]:
        sql = f"{RUNS} WHERE rowid IN ({self._ready(bool(skip))})"
        arguments = [as_json(lanes), now, limit, *([as_json(skip)] if skip else [])]
        rows = await self._database.call(partial(_select, columns=COLUMNS, source=sql, arguments=arguments))
        return sorted(as_rows(rows), key=in_turn)

    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        def claim(db: sqlite3.Connection) -> list[Row]:
            source = f"{RUNS} WHERE rowid IN ({self._ready(False)})"
            if found := _select(db, f"{COLUMNS}, rowid", source, [as_json(lanes), now, limit]):
                sql = f"UPDATE {RUNS} SET state = 'running', due = ?, since = ?, token = ? WHERE rowid {IN_LIST}"
                db.execute(sql, (until, now, token, as_json([fields.pop() for fields in found])))
            return as_rows(found)

        rows = sorted(await self._database.call(claim, writes=True), key=in_turn)
        return [row._replace(state="running", due=until, since=now, token=token) for row in rows]

    async def heads(self) -> dict[str, int]:
        records = f"{RECORDS} INDEXED BY {RECORDS}_lane WHERE space = {self._space} AND lane <> ''"
        sql = f"""(WITH RECURSIVE {_each_lane("run_lanes", self._queued)}, {_each_lane("record_lanes", records)},
                {self._levels("run_lanes")}
            SELECT each_lane,
                min((SELECT min(due) FROM {self._queued} AND lane = each_lane AND priority = level)) AS head
                FROM levels WHERE level NOTNULL GROUP BY each_lane
            UNION ALL SELECT each_lane, (SELECT min(due) FROM {records} AND lane = each_lane) FROM record_lanes
                WHERE each_lane NOTNULL)"""
        return dict(await self._database.call(partial(_select, columns="each_lane, head", source=sql)))

    async def fetch(self, ids: Sequence[str]) -> list[Row]:
        return as_rows(await self._database.call(lambda db: _select(db, COLUMNS, self._by_ids, [as_json(ids)])))

    async def find(self, query: Query) -> list[Row]:
        def find(db: sqlite3.Connection) -> list[list[Any]]:
            sql, arguments = self._matching(db, query)
            return _select(db, COLUMNS, f"{RUNS} WHERE rowid IN ({sql})", arguments)

        return sorted(as_rows(await self._database.call(find)), reverse=True)

    async def delete(self, queries: Sequence[Query]) -> list[int]:
        def delete(db: sqlite3.Connection) -> list[int]:
            return [
                db.execute(f"DELETE FROM {RUNS} WHERE rowid IN ({sql})", arguments).rowcount
                for sql, arguments in (self._matching(db, query) for query in queries)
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
        versions = [(record.name, expected, record.version) for expected, record, _ in changes]
        table, arguments = _batch_table(("name", "expected", "version"), versions)
        stored = f"SELECT version FROM {RECORDS} WHERE space = {self._space} AND name = batch.name"
        source = f"{table} WHERE coalesce(({stored}), '') NOT IN (batch.expected, batch.version)"
        stale = {name for (name,) in _select(db, "name", source, arguments)}
        fresh = [change for change in changes if change.record.name not in stale]
        rows = [row for _, _, row in fresh if row]
        taken = self._holders(db, rows) if rows and self._insert(db, rows) < len(rows) else {}
        records = [record for _, record, row in fresh if not (row and row.id in taken)]
        if kept := [record for record in records if record.version]:
            table, arguments = _batch_table(Record._fields, kept)
            sql = f"""INSERT INTO {RECORDS} (space, {RECORD_COLUMNS}) SELECT {self._space}, * FROM {table} WHERE true
                ON CONFLICT (space, name) DO UPDATE SET {_assignments(Record._fields[1:], "excluded")}"""
            db.execute(sql, arguments)
        if dropped := [record.name for record in records if not record.version]:
            db.execute(f"DELETE FROM {RECORDS} WHERE space = {self._space} AND name {IN_LIST}", [as_json(dropped)])
        return [
            "stale" if record.name in stale else "taken" if row and row.id in taken else "applied"
            for _, record, row in changes
        ]

    def _insert(self, db: sqlite3.Connection, rows: Sequence[Row]) -> int:
        table, arguments = _batch_table(ROW_COLUMNS, rows)
        # OR IGNORE would also discard the rows in silence if the namespace had no number.
        sql = f"INSERT INTO {RUNS} (space, {COLUMNS}) SELECT {self._space}, * FROM {table} WHERE true"
        return db.execute(f"{sql} ON CONFLICT DO NOTHING", arguments).rowcount

    def _holders(self, db: sqlite3.Connection, rows: Sequence[Row]) -> dict[str, str]:
        """For each of `rows` that is not stored, the id of the row that holds its key."""
        table, arguments = _batch_table(("id", "key"), [(row.id, row.key) for row in rows])
        source = f"""{table} CROSS JOIN {RUNS} AS run ON space = {self._space} AND run.key <> '' AND run.key = batch.key
            WHERE NOT EXISTS (SELECT 1 FROM {RUNS} WHERE space = {self._space} AND id = batch.id)"""
        return dict(_select(db, "batch.id, run.id", source, arguments))

    async def _update_rows(self, sql: str, arguments: list[object], wanted: Sequence[tuple[str, str]]) -> list[bool]:
        """Run an update. For each `(id, token)` in `wanted`, say whether that row then has that token."""

        def update(db: sqlite3.Connection) -> list[bool]:
            if db.execute(sql, arguments).rowcount == len(wanted):
                return [True] * len(wanted)
            tokens = dict(_select(db, "id, token", self._by_ids, [as_json([run_id for run_id, _ in wanted])]))
            return [tokens.get(run_id) == token for run_id, token in wanted]

        return await self._database.call(update, writes=True)

    async def _records(self, where: str, *arguments: object) -> list[Record]:
        source = f"(SELECT * FROM {RECORDS} WHERE space = {self._space} AND {where})"
        records = await self._database.call(
            partial(_select, columns=RECORD_COLUMNS, source=source, arguments=arguments)
        )
        return list(map(Record._make, records))

    def _levels(self, lanes: str) -> str:
        """SQL for a table of the priorities in use in each lane. It costs one index lookup for each priority."""
        highest = f"SELECT max(priority) FROM {self._queued} AND lane = each_lane"
        return f"""levels (each_lane, level) AS (SELECT each_lane, ({highest}) FROM {lanes}
            UNION ALL SELECT each_lane, ({highest} AND priority < level) FROM levels WHERE level NOTNULL)"""

    def _ready(self, skipping: bool) -> str:
        """SQL for the rowids that `peek` returns. Its arguments are the lanes, now, the limit and the groups."""
        skip = "AND grp NOT IN (SELECT value FROM json_each(?4))" if skipping else ""
        return f"""WITH RECURSIVE lanes (each_lane) AS (SELECT value FROM json_each(?1)), {self._levels("lanes")}
            SELECT run.rowid FROM levels CROSS JOIN {RUNS} AS run ON run.rowid IN (
                SELECT rowid FROM {self._queued} AND lane = each_lane AND priority = level AND due <= ?2 {skip}
                ORDER BY due, id LIMIT ?3)
            ORDER BY level DESC, run.due, run.id LIMIT ?3"""

    def _matching(self, db: sqlite3.Connection, query: Query) -> tuple[str, dict[str, object]]:
        """SQL for the rowids that match a query, and its arguments. Each state is read from the index that suits it."""
        conditions, arguments = sql_conditions(query)
        few_in_range = self._few_in_range(db, query)
        parts = []
        for state in filter(query.states.__contains__, STATES):
            index = "expiry" if few_in_range and state not in ("queued", "running") else index_for(query, state)
            source, order = self._in_state(state, index)
            if query.spare:
                history, _ = self._in_state(state, index_for(query, state))
                newest = f"(SELECT id FROM {history} AND job = :job ORDER BY id DESC LIMIT 1 OFFSET :spare)"
                # SQLite starts its search from just one upper bound, so that has to be the lower of the two.
                source += f" AND id <= {newest if query.before is None else f'min({newest}, :before)'}"
            source = " AND ".join([source, *conditions])
            parts.append(f"SELECT * FROM (SELECT rowid AS place, id FROM {source} ORDER BY {order} LIMIT :limit)")
        return f"SELECT place FROM ({' UNION ALL '.join(parts)}) ORDER BY id DESC LIMIT :limit", arguments

    def _in_state(self, state: State, index: str) -> tuple[str, str]:
        """SQL for the rows in one state, read through `index`, and for the order of that index."""
        name, condition, order = INDEXES.get(index, INDEXES["state"])
        return f"{RUNS} INDEXED BY {RUNS}_{name} WHERE space = {self._space} AND state = '{state}' {condition}", order

    def _few_in_range(self, db: sqlite3.Connection, query: Query) -> bool:
        """Whether a query for one job is better served by reading its range of `due` than the job's history."""
        if query.job is None or query.due_from is None or query.due_by is None or query.due_by >= NEVER:
            return False
        sql = f"""SELECT 1 FROM {RUNS} INDEXED BY {RUNS}_expiry
            WHERE space = {self._space} AND due BETWEEN ? AND ? AND {EXPIRING} LIMIT 1 OFFSET {FEW_ROWS}"""
        return not db.execute(sql, (query.due_from, query.due_by)).fetchall()


def _each_lane(table: str, source: str) -> str:
    """SQL for a table of the distinct lanes in `source`. It costs one index lookup for each lane."""
    return f"""{table} (each_lane) AS (SELECT min(lane) FROM {source}
        UNION ALL SELECT (SELECT min(lane) FROM {source} AND lane > each_lane) FROM {table} WHERE each_lane NOTNULL)"""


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
    names = columns.split(", ")
    return ", ".join(f"CAST({name} AS {'INTEGER' if name in INTEGER_COLUMNS else 'TEXT'})" for name in names)


@cache
def _assignments(columns: tuple[str, ...], source: str) -> str:
    return ", ".join(f"{column} = {source}.{column}" for column in columns)


def _batch_table(columns: tuple[str, ...], rows: Sequence[Sequence[object]]) -> tuple[str, list[object]]:
    """SQL for a table named `batch` that holds `rows`, and its arguments.

    The table is padded with zeros to a power of two, so that there are few distinct statements to compile.
    """
    size = 1 << (len(rows) - 1).bit_length()
    return _batch_sql(columns, size), [*chain.from_iterable(rows), *[0] * (len(columns) * (size - len(rows)))]


@cache
def _batch_sql(columns: tuple[str, ...], size: int) -> str:
    names = ", ".join(f"column{number} AS {name}" for number, name in enumerate(columns, 1))
    row = f"({','.join('?' * len(columns))})"
    return f"(SELECT {names} FROM (VALUES {','.join([row] * size)}) WHERE {columns[0]} IS NOT 0) AS batch"
