"""The store's operations in MySQL and MariaDB.

A write that takes several statements goes as one message, from START TRANSACTION to COMMIT. Writes reach rows by
primary key or with SKIP LOCKED, since a scan would wait at any row that a user's transaction has yet to commit.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from fastapi_cron.stores.base import Change, Row, Verdict, in_turn
from fastapi_cron.stores.common import CHANGEABLE, as_json
from fastapi_cron.stores.sql.connection import COLUMNS, RECORDS, RUNS, SQLConnection
from fastapi_cron.stores.sql.mysql import reads, wires
from fastapi_cron.stores.sql.mysql.reads import HERE, IN_FORCE, exists
from fastapi_cron.stores.sql.mysql.schema import SCHEMA
from fastapi_cron.stores.sql.pool import Rows
from fastapi_cron.stores.sql.reads import FIELDS, VERSION
from fastapi_cron.stores.sql.sessions import Transaction

KEYS = reads.keys.name
QUEUED = f"{RUNS} FORCE INDEX (by_lane) WHERE {HERE} AND state = 'queued'"
NO_TABLE, DENIED = 1146, (1044, 1142)
MESSAGE = 3_000_000
"""Characters of JSON in a message. Encoded and escaped, they stay within the smallest default max_allowed_packet."""
LANES_AT_ONCE = 100
HOP = 100

TEXT = "CHARACTER SET utf8mb4"
TYPES = {
    **dict.fromkeys(("id", "grp", "state", "token", "run_key", "expected", "next"), f"VARCHAR(64) {TEXT}"),
    **dict.fromkeys(("job", "queue", "lane", "name", "record_lane"), f"VARCHAR(410) {TEXT}"),
    **dict.fromkeys(("args", "body", "value"), f"LONGTEXT {TEXT}"),
    **dict.fromkeys(("priority", "due", "since", "record_due", "free"), "BIGINT"),
}
NO_ROW = Row("", "", "", 0, "", "", "", "queued", 0, 0, "", "", "")


def _batch(*fields: str) -> str:
    """The table `b` of the JSON arrays in `@batch`."""
    columns = ", ".join(f"{field} {TYPES[field]} PATH '$[{index}]'" for index, field in enumerate(fields))
    return f"JSON_TABLE(@batch, '$[*]' COLUMNS (place FOR ORDINALITY, {columns})) AS b"


def _b(field: str) -> str:
    return f"CAST(b.{field} AS BINARY)"


class MySQLConnection(SQLConnection):
    """One namespace of a MySQL or MariaDB database."""

    names = ("mysql", "mariadb")
    poll_interval = 0.1
    schema = SCHEMA
    opener = staticmethod(wires.opener)
    _reads = reads.MySQLReads()
    _clock = "SELECT FLOOR(UNIX_TIMESTAMP(NOW(6)) * 1000)"
    # UUID_SHORT begins with the server's id and the second in which it started.
    _identity = "SELECT HEX(CONCAT_WS(' ', @@hostname, @@port, UUID_SHORT() >> 24)), HEX(DATABASE())"

    async def update(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        batch = _batch("expected", "id", *FIELDS[CHANGEABLE:], "free")
        runs, ours = f"{batch} {_join(RUNS, 'r', 'id')}", f"r.token IN ({_b('expected')}, {_b('token')})"
        busy = await self._free_keys([row.key for _, row in rows])
        done = await self._write(
            sorted(
                ((each, row.id, *row[CHANGEABLE:], int(row.key not in busy)) for each, row in rows), key=lambda v: v[1]
            ),
            _take_keys(runs, ours) if any(row.key for _, row in rows) else "DO 0",
            f"""UPDATE {runs} SET {", ".join(f"r.{field} = b.{field}" for field in FIELDS[CHANGEABLE:])} WHERE {ours}
                AND CASE WHEN {_b("run_key")} IN ('', r.run_key) THEN 1 WHEN b.free THEN {_has_key()} END""",
            f"SELECT r.id FROM {runs} WHERE r.token = {_b('token')} AND r.run_key = {_b('run_key')}",
        )
        await self._release("id", [row.id for _, row in rows])
        written = {run_id for (run_id,) in done}
        return [row.id in written for _, row in rows]

    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        runs = f"{_batch('id', 'token')} {_join(RUNS, 'r', 'id')}"
        ours = f"WHERE r.token = {_b('token')} AND r.state = 'running'"
        statements = f"UPDATE {runs} SET r.due = :until {ours}", f"SELECT r.id, r.token FROM {runs} {ours}"
        done = set(map(tuple, await self._write(sorted(claims), *statements, until=until)))
        return [claim in done for claim in claims]

    async def peek(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str] = ()) -> list[Row]:
        ready = await self._ready(lanes, now, limit, skip)
        rows = await self.fetch([run_id for _, _, run_id, _ in ready]) if ready else []
        return sorted((row for row in rows if row.state == "queued" and row.due <= now), key=in_turn)

    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        # Each lane locks only its share of the limit, so a concurrent claim gets the rows next in line.
        shares = Counter((lane, priority) for priority, _, _, lane in await self._ready(lanes, now, limit, ()))
        if not shares:
            return []
        values: dict[str, Any] = {"now": now, "token": token, "until": until}
        statements = ["SET @batch = '[]'"]
        for number, (line, share) in enumerate(shares.items()):
            values |= {f"lane{number}": line[0], f"level{number}": line[1], f"share{number}": share}
            statements.append(
                f"""SELECT JSON_MERGE_PRESERVE(@batch, COALESCE(JSON_ARRAYAGG(JSON_ARRAY(CAST(id AS CHAR), due)), '[]'))
                INTO @batch FROM (SELECT id, due {_line(number)}
                    LIMIT :share{number} FOR UPDATE SKIP LOCKED) AS t"""
            )
        runs = f"{_batch('id', 'due')} {_join(RUNS, 'r', 'id')}"
        statements.append(f"UPDATE {runs} SET r.state = 'running', r.due = :until, r.since = :now, r.token = :token")
        columns = ", ".join(f"r.{field}" for field in FIELDS)
        sql = f"""{_atomic(statements)};
            SELECT {columns}, b.due FROM {runs} WHERE r.token = :token"""
        found = await self._run(sql, repeatable=False, **values)
        return [Row._make(row[:-1]) for row in sorted(found, key=lambda row: (-row[3], row[-1], row[0]))]

    async def heads(self) -> dict[str, int]:
        heads: dict[str, int] = {}
        records = f"{RECORDS} FORCE INDEX (by_lane) WHERE {HERE} AND lane > ''"
        for lane, *_, due in [*await self._levels(), *await self._hop(records, ["lane"])]:
            heads[lane] = min(due, heads.get(lane, due))
        return heads

    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        batch = _batch(*FIELDS, "free", "expected", "name", "next", "record_lane", "record_due", "value")
        records = f"{batch} {_join(RECORDS, 'c', 'name')}"
        fresh, placed = f"c.version IN ({_b('expected')}, {_b('next')})", f"(b.id = '' OR {_stored()})"
        rows = [change.row for change in changes if change.row]
        busy = await self._free_keys([row.key for row in rows])
        values = [
            (*(row or NO_ROW), int(not row or row.key not in busy), expected, *record)
            for expected, record, row in sorted(changes, key=lambda change: change.record.name)
        ]
        verdicts = await self._write(
            values,
            # An empty record stands in for a missing one, so that there is something to lock.
            f"""INSERT INTO {RECORDS} SELECT :space, b.name, '', '', 0, '' FROM {batch}
                ON DUPLICATE KEY UPDATE space = :space""",
            *_inserting(records, f"b.id <> '' AND {fresh}", rows),
            f"""UPDATE {records} SET c.version = b.next, c.lane = b.record_lane, c.due = b.record_due, c.value = b.value
                WHERE {fresh} AND {placed}""",
            f"SELECT b.name, IF({fresh}, IF({placed}, 'applied', 'taken'), 'stale') FROM {records}",
            f"DELETE c FROM {records} WHERE c.version = ''",
        )
        by_name = dict(verdicts)
        return [by_name[change.record.name] for change in changes]

    async def notify(self) -> None:
        """Do nothing. MySQL has no notifications, so its nodes poll often instead."""

    async def _version(self) -> int:
        try:
            return (await self._run(VERSION))[0][0] or 0
        except Exception as error:
            if error.args[:1] != (NO_TABLE,):
                raise
            return 0

    def _denied(self, error: Exception) -> bool:
        return bool(error.args) and error.args[0] in DENIED

    async def _insert(self, rows: Sequence[Row]) -> None:
        keys = [row.key for row in rows if row.key]
        busy = {*await self._free_keys(keys), *await self._committed(keys)}
        values = [(*row, 1) for row in rows if row.key not in busy]
        await self._write(values, *_inserting(_batch(*FIELDS, "free"), "TRUE", rows))

    async def _prepare_for_sessions(self) -> None:
        # With MariaDB's snapshot isolation, a transaction is rolled back if it locks a row that changed after its
        # first read, as the row of a key that was freed meanwhile has. Only our own statements are exempted.
        supported = await self._run(wires.HAS_SNAPSHOT_ISOLATION)
        self._ignoring_snapshot = "SET STATEMENT innodb_snapshot_isolation = OFF FOR" if supported else ""

    async def _insert_within(self, transaction: Transaction, rows: Sequence[Row]) -> dict[str, str]:
        # Held keys are looked up outside the transaction, because an insert that met one would lock it until the end.
        keyed = [row for row in rows if row.key]
        answers = await self._answers(keyed) if keyed else {}
        new = [row for row in rows if row.id not in answers]
        answers |= {row.id: await self._take_key_within(transaction, row) for row in new if row.key}
        sql = f"""INSERT INTO {RUNS} (space, {COLUMNS}) VALUES (:space, :{", :".join(FIELDS)})
            ON DUPLICATE KEY UPDATE space = space"""
        # As bytes, since the session's character set may not hold all text.
        values = [
            {
                "space": self._space,
                **{f: v.encode() if isinstance(v, str) else v for f, v in zip(FIELDS, row, strict=True)},
            }
            for row in new
            if not row.key or answers[row.id] == row.id
        ]
        if values:
            await transaction.run(sql, values)
        return answers

    async def _take_key_within(self, transaction: Transaction, row: Row) -> str:
        """Give the row its key in the user's transaction. Return the key's holder, or "" if that is not yet known."""
        holders = transaction.enqueued.holders
        values = {"space": self._space, "key": row.key, "id": row.id, "lock": f"fastapi_cron {self._space:x} {row.key}"}
        try:
            # The lock covers the check and the insert. Without it, two transactions could both find the key free.
            # The second would then wait in the server, where a deadlock rolls back all of the user's work.
            if not (await transaction.run("SELECT GET_LOCK(:lock, 0)", values))[0][0]:
                return ""
            if holder := (await self._read_keys([row.key], "TRUE")).get(row.key):
                if holder == holders.get((self._space, row.key)):
                    return holder
                await self._release("run_key", [row.key])
                return ""
            insert = f"INSERT INTO {KEYS} VALUES (:space, :key, :id, 1) ON DUPLICATE KEY UPDATE space = space"
            await transaction.run(f"{self._ignoring_snapshot} {insert}", values)
            # An enqueue without a session may have taken the key just now.
            select = f"SELECT CAST(id AS CHAR) FROM {KEYS} WHERE {HERE} AND run_key = :key FOR UPDATE"
            ((holder,),) = await transaction.run(f"{self._ignoring_snapshot} {select}", values)
            if holder == row.id:
                holders[self._space, row.key] = row.id
            return str(holder)
        finally:
            with suppress(SQLAlchemyError):  # If the connection has been lost, so has the lock.
                await transaction.run("DO RELEASE_LOCK(:lock)", values)

    async def _delete(self, ids: Sequence[str], still: str, values: dict[str, Any]) -> int:
        wanted = f"JSON_TABLE(@batch, '$[*]' COLUMNS (wanted {TYPES['id']} PATH '$')) AS b"
        sql = f"""DELETE r FROM {wanted} STRAIGHT_JOIN {RUNS} AS r FORCE INDEX (PRIMARY)
            ON r.{HERE} AND r.id = {_b("wanted")} WHERE ({still}) IS TRUE"""
        counts = await self._write(ids, sql, "SELECT ROW_COUNT()", **values)
        await self._release("id", ids)
        return sum(count for (count,) in counts)

    async def _write(self, batch: Sequence[object], *statements: str, **values: Any) -> Rows:
        """Run the statements atomically on each part of `batch` that fits in a message, and gather what they select."""
        sql = f"SET @batch = :batch; {_atomic(statements)}"
        return [row for part in _parts(batch) for row in await self._run(sql, batch=part, **values)]

    async def _free_keys(self, keys: Sequence[str]) -> dict[str, str]:
        """Clear lapsed claims on keys, and name the runs that users' transactions gave them, committed or not."""
        if not (keys := [key for key in keys if key]):
            return {}
        await self._release("run_key", keys)
        return await self._read_keys(keys, "by_user")

    async def _read_keys(self, keys: Sequence[str], condition: str) -> dict[str, str]:
        """Map keys to run ids, from the rows of the keys table that meet `condition`, even uncommitted rows."""
        sql = f"""SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;
            SELECT run_key, id FROM {KEYS} WHERE {HERE} AND run_key IN :keys AND {condition}"""
        return dict(await self._run(sql, keys=keys))

    async def _committed(self, keys: Sequence[str]) -> set[str]:
        """The keys that have a committed claim. Even a lapsed one stays while a user's transaction has it locked."""
        sql = f"SELECT run_key FROM {KEYS} WHERE {HERE} AND run_key IN :keys"
        return {key for (key,) in await self._run(sql, keys=keys)} if keys else set()

    async def _release(self, column: str, among: Sequence[str]) -> None:
        """Delete the rows of the keys table that no longer count, but for any that are locked."""
        sql = f"SELECT run_key FROM {KEYS} AS k WHERE k.{HERE} AND k.{column} IN :among AND NOT {IN_FORCE}"
        if lapsed := [key for (key,) in await self._run(sql, among=list(among))]:
            lock = f"""SELECT COALESCE(JSON_ARRAYAGG(JSON_ARRAY(CAST(run_key AS CHAR))), '[]') INTO @batch
                FROM {KEYS} FORCE INDEX (PRIMARY) WHERE {HERE} AND run_key IN :keys FOR UPDATE SKIP LOCKED"""
            keys = f"{_batch('run_key')} {_join(KEYS, 'k', 'run_key')}"
            await self._run(_atomic([lock, f"DELETE k FROM {keys} WHERE NOT {IN_FORCE}"]), keys=lapsed)

    async def _ready(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str]) -> Rows:
        """The priority, due instant, id and lane of the rows that are first in line."""
        # As bytes: given text, the server does not see that one lane is already in order, and sorts it.
        found = await self._levels("AND lane IN :lanes", lanes=[lane.encode() for lane in lanes]) if lanes else []
        levels = sorted((-priority, head, lane) for lane, priority, head in found if head <= now)
        condition = "AND grp NOT IN :skip" if skip else ""
        ready: list[Sequence[Any]] = []
        for start in range(0, len(levels), LANES_AT_ONCE):
            if ready and len(ready) == limit and (-ready[-1][0], ready[-1][1]) < levels[start][:2]:
                break
            values: dict[str, Any] = {"now": now, "limit": limit, "skip": list(skip)}
            parts = []
            for number, (rank, _, lane) in enumerate(levels[start : start + LANES_AT_ONCE]):
                values |= {f"lane{number}": lane, f"level{number}": -rank}
                parts.append(f"(SELECT priority, due, id, lane {_line(number, condition)} LIMIT :limit)")
            sql = f"SELECT * FROM ({' UNION ALL '.join(parts)}) AS ready ORDER BY priority DESC, due, id LIMIT :limit"
            ready = sorted([*ready, *await self._run(sql, **values)], key=lambda row: (-row[0], *row[1:]))[:limit]
        return ready

    async def _levels(self, condition: str = "", **values: Any) -> Rows:
        """Each lane and priority that has queued rows, with their earliest due instant."""
        return await self._hop(f"{QUEUED} {condition}", ["lane", "priority"], **values)

    async def _hop(self, source: str, columns: Sequence[str], **values: Any) -> Rows:
        """The earliest `due` for each value of `columns`, read a short stretch of the index at a time.

        The server can hop along an index by itself, but will not when its statistics are from an emptier table.
        """
        group, after = ", ".join(columns), ""
        heads: list[Any] = []
        while True:
            stretch = f"SELECT {group}, due FROM {source} {after} ORDER BY {group}, due LIMIT {HOP}"
            sql = f"SELECT {group}, MIN(due), COUNT(*) FROM ({stretch}) AS stretch GROUP BY {group}"
            found = await self._run(sql, **values)
            heads += [row[:-1] for row in found]
            if sum(row[-1] for row in found) < HOP:
                return heads
            values.update(zip(columns, max(found), strict=False))
            same_lane = "OR lane = :lane AND priority > :priority" if "priority" in columns else ""
            after = f"AND (lane > :lane {same_lane})"


def _line(number: int, condition: str = "") -> str:
    """The due rows of one numbered lane and priority, in order."""
    return f"""FROM {QUEUED} AND lane = :lane{number}
        AND priority = :level{number} AND due <= :now {condition} ORDER BY due, id"""


def _join(table: str, alias: str, column: str) -> str:
    return f"""STRAIGHT_JOIN {table} AS {alias} FORCE INDEX (PRIMARY)
        ON {alias}.{HERE} AND {alias}.{column} = {_b(column)}"""


def _stored() -> str:
    return exists(RUNS, f"x.id = {_b('id')}")


def _has_key() -> str:
    return exists(KEYS, f"x.run_key = {_b('run_key')} AND x.id = {_b('id')}")


def _take_keys(source: str, condition: str) -> str:
    held = f"""SELECT 1 FROM {KEYS} AS k FORCE INDEX (PRIMARY)
        WHERE k.{HERE} AND k.run_key = {_b("run_key")} AND {IN_FORCE}"""
    return f"""INSERT INTO {KEYS} SELECT :space, b.run_key, b.id, 0 FROM {source}
        WHERE {_b("run_key")} <> '' AND b.free AND {condition} AND ({held}) IS NULL
        ORDER BY {_b("run_key")}, b.place ON DUPLICATE KEY UPDATE space = :space"""


def _inserting(source: str, condition: str, rows: Sequence[Row]) -> Iterator[str]:
    """Statements that add the rows of `source` that meet `condition`, and take their keys."""
    if any(row.key for row in rows):
        yield _take_keys(source, f"{condition} AND NOT {_stored()}")
    if rows:
        yield f"""INSERT INTO {RUNS} (space, {COLUMNS}) SELECT :space, b.{", b.".join(FIELDS)} FROM {source}
            WHERE {condition} AND ({_b("run_key")} = '' OR {_has_key()})
            ON DUPLICATE KEY UPDATE space = :space"""


def _atomic(statements: Sequence[str]) -> str:
    return "; ".join(["START TRANSACTION", *statements, "COMMIT"])


def _parts(batch: Sequence[object]) -> Iterator[str]:
    if len(text := as_json(batch)) > MESSAGE and len(batch) > 1:
        yield from _parts(batch[: len(batch) // 2])
        yield from _parts(batch[len(batch) // 2 :])
    elif batch:
        yield text
