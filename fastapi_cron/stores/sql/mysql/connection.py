"""The store's operations in MySQL and MariaDB.

A write that takes several statements is sent as one message, from START TRANSACTION to COMMIT. Writes reach rows by
primary key or with SKIP LOCKED, because a scan would wait at any row that a user's transaction has not yet committed.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy.exc import SQLAlchemyError

from fastapi_cron.stores.base import Change, Record, Row, Verdict, in_turn
from fastapi_cron.stores.common import CHANGEABLE, as_json
from fastapi_cron.stores.sql.connection import COLUMN_LIST, RECORDS, RUNS, SQLConnection
from fastapi_cron.stores.sql.mysql import drivers, statements
from fastapi_cron.stores.sql.mysql.reads import IN_SPACE, KEY_IS_HELD, MySQLReads
from fastapi_cron.stores.sql.mysql.schema import SCHEMA
from fastapi_cron.stores.sql.mysql.statements import KEYS, RECORD_COLUMNS, atomic, batch_table, binary, join
from fastapi_cron.stores.sql.pool import Rows
from fastapi_cron.stores.sql.reads import ROW_COLUMNS, VERSION
from fastapi_cron.stores.sql.sessions import Transaction

NO_TABLE = 1146
DENIED = (1044, 1142)
MAX_MESSAGE = 3_000_000
"""The characters of JSON in one message. Once encoded and escaped, they fit the smallest default max_allowed_packet."""
LEVELS_PER_QUERY = 100
"""A level is a priority that has queued rows in a lane."""
INDEX_PAGE = 100
NO_ROW = [0 if statements.TYPES[name] == "BIGINT" else "" for name in ROW_COLUMNS]


class Candidate(NamedTuple):
    """A due row. Candidates sort in the order in which they should start."""

    negated_priority: int
    due: int
    id: str
    lane: str


class MySQLConnection(SQLConnection):
    """One namespace of a MySQL or MariaDB database."""

    names = ("mysql", "mariadb")
    poll_interval = 0.1
    schema = SCHEMA
    opener = staticmethod(drivers.opener)
    _reads = MySQLReads()
    _now_sql = "SELECT FLOOR(UNIX_TIMESTAMP(NOW(6)) * 1000)"
    # UUID_SHORT begins with the server's id and the second in which it started.
    _identity_sql = "SELECT HEX(CONCAT_WS(' ', @@hostname, @@port, UUID_SHORT() >> 24)), HEX(DATABASE())"

    async def update(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        columns = ROW_COLUMNS[CHANGEABLE:]
        runs = f"{batch_table('id', 'expected', *columns, 'key_is_free')} {join(RUNS, 'r', 'id')}"
        token_matches = f"r.token IN ({binary('expected')}, {binary('token')})"
        key = binary("run_key")
        busy = await self._keys_of_sessions([row.key for _, row in rows])
        done = await self._write(
            sorted((row.id, expected, *row[CHANGEABLE:], int(row.key not in busy)) for expected, row in rows),
            statements.take_keys(runs, token_matches) if any(row.key for _, row in rows) else "DO 0",
            f"""UPDATE {runs} SET {", ".join(f"r.{name} = b.{name}" for name in columns)} WHERE {token_matches}
                AND CASE WHEN {key} IN ('', r.run_key) THEN 1 WHEN b.key_is_free THEN {statements.HAS_KEY} END""",
            f"SELECT r.id FROM {runs} WHERE r.token = {binary('token')} AND r.run_key = {key}",
        )
        await self._delete_stale_keys("id", [row.id for _, row in rows])
        written = {run_id for (run_id,) in done}
        return [row.id in written for _, row in rows]

    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        runs = f"{batch_table('id', 'token')} {join(RUNS, 'r', 'id')}"
        claimed = f"WHERE r.token = {binary('token')} AND r.state = 'running'"
        steps = f"UPDATE {runs} SET r.due = :until {claimed}", f"SELECT r.id, r.token FROM {runs} {claimed}"
        done = set(map(tuple, await self._write(sorted(claims), *steps, until=until)))
        return [claim in done for claim in claims]

    async def peek(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str] = ()) -> list[Row]:
        ready = await self._ready(lanes, now, limit, skip)
        rows = await self.fetch([each.id for each in ready]) if ready else []
        return sorted((row for row in rows if row.state == "queued" and row.due <= now), key=in_turn)

    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        # Each level locks only its share of the limit, so that a concurrent claim gets the rows that come next.
        shares = Counter((each.lane, -each.negated_priority) for each in await self._ready(lanes, now, limit, ()))
        if not shares:
            return []
        values: dict[str, Any] = {"now": now, "token": token, "until": until}
        steps = ["SET @batch = '[]'"]
        for number, ((lane, priority), share) in enumerate(shares.items()):
            values |= {f"lane{number}": lane, f"priority{number}": priority, f"share{number}": share}
            steps.append(
                f"""SELECT JSON_MERGE_PRESERVE(@batch, COALESCE(JSON_ARRAYAGG(JSON_ARRAY(CAST(id AS CHAR), due)), '[]'))
                INTO @batch FROM (SELECT id, due {statements.due_in_level(number)}
                    LIMIT :share{number} FOR UPDATE SKIP LOCKED) AS t"""
            )
        runs = f"{batch_table('id', 'due')} {join(RUNS, 'r', 'id')}"
        steps.append(f"UPDATE {runs} SET r.state = 'running', r.due = :until, r.since = :now, r.token = :token")
        sql = f"{atomic(steps)}; SELECT b.due, r.{', r.'.join(ROW_COLUMNS)} FROM {runs} WHERE r.token = :token"
        found = await self._run(sql, repeatable=False, **values)
        claimed = [(was_due, Row._make(fields)) for was_due, *fields in found]
        return [row for _, _, row in sorted((-row.priority, was_due, row) for was_due, row in claimed)]

    async def heads(self) -> dict[str, int]:
        heads: dict[str, int] = {}
        records = f"{RECORDS} FORCE INDEX (by_lane) WHERE {IN_SPACE} AND lane > ''"
        for lane, *_, due in [*await self._levels(), *await self._earliest_due(records, ["lane"])]:
            heads[lane] = min(due, heads.get(lane, due))
        return heads

    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        batch = batch_table(*ROW_COLUMNS, "key_is_free", "expected", *RECORD_COLUMNS)
        records = f"{batch} {join(RECORDS, 'c', 'name', 'record_name')}"
        fresh = f"c.version IN ({binary('expected')}, {binary('record_version')})"
        row_is_stored = f"(b.id = '' OR {statements.IS_STORED})"
        assignments = ", ".join(f"c.{name} = b.record_{name}" for name in Record._fields if name != "name")
        rows = [change.row for change in changes if change.row]
        busy = await self._keys_of_sessions([row.key for row in rows])
        values = [
            (*(row or NO_ROW), int(not row or row.key not in busy), expected, *record)
            for expected, record, row in sorted(changes, key=lambda change: change.record.name)
        ]
        verdicts = await self._write(
            values,
            # An empty record stands in for a missing record, so that there is a row to lock.
            f"""INSERT INTO {RECORDS} (space, name, version, lane, due, value)
                SELECT :space, b.record_name, '', '', 0, '' FROM {batch} ON DUPLICATE KEY UPDATE space = :space""",
            *statements.insert(records, f"b.id <> '' AND {fresh}", rows),
            f"UPDATE {records} SET {assignments} WHERE {fresh} AND {row_is_stored}",
            f"SELECT b.record_name, IF({fresh}, IF({row_is_stored}, 'applied', 'taken'), 'stale') FROM {records}",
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

    def _is_denied(self, error: Exception) -> bool:
        return bool(error.args) and error.args[0] in DENIED

    async def _insert(self, rows: Sequence[Row]) -> None:
        keys = [row.key for row in rows if row.key]
        busy = {*await self._keys_of_sessions(keys), *await self._committed_keys(keys)}
        values = [(*row, 1) for row in rows if row.key not in busy]
        await self._write(values, *statements.insert(batch_table(*ROW_COLUMNS, "key_is_free"), "TRUE", rows))

    async def _prepare_for_sessions(self) -> None:
        # With MariaDB's snapshot isolation, a transaction is rolled back if it locks a row that changed after its
        # first read, as the row of a key that was freed meanwhile has. Only our own statements are exempted.
        supported = await self._run(drivers.HAS_SNAPSHOT_ISOLATION)
        self._ignoring_snapshot = "SET STATEMENT innodb_snapshot_isolation = OFF FOR" if supported else ""

    async def _insert_within(self, transaction: Transaction, rows: Sequence[Row]) -> dict[str, str]:
        # Held keys are looked up outside the transaction, because an insert that met one would lock it until the end.
        keyed = [row for row in rows if row.key]
        answers = await self._find_holders(keyed) if keyed else {}
        new = [row for row in rows if row.id not in answers]
        answers |= {row.id: await self._take_key_within(transaction, row) for row in new if row.key}
        sql = f"""INSERT INTO {RUNS} (space, {COLUMN_LIST}) VALUES (:space, :{", :".join(ROW_COLUMNS)})
            ON DUPLICATE KEY UPDATE space = space"""
        # Text is sent as bytes, because the session's character set may not hold all text.
        encoded = [
            [value.encode() if isinstance(value, str) else value for value in row]
            for row in new
            if not row.key or answers[row.id] == row.id
        ]
        if values := [dict(zip(ROW_COLUMNS, row, strict=True), space=self._space) for row in encoded]:
            await transaction.run(sql, values)
        return answers

    async def _take_key_within(self, transaction: Transaction, row: Row) -> str:
        """Give the row its key in the user's transaction. Return the key's holder, or "" if that is not yet known."""
        holders = transaction.enqueued.holders
        values = {"space": self._space, "key": row.key, "id": row.id, "lock": f"fastapi_cron {self._space:x} {row.key}"}
        released = False
        try:
            # The lock covers the check and the insert. Without it, two transactions could both find the key free.
            # The second would then wait in the server, where a deadlock rolls back all of the user's work.
            if not (await transaction.run("SELECT GET_LOCK(:lock, 0)", values))[0][0]:
                return ""
            if holder := (await self._read_keys([row.key], "TRUE")).get(row.key):
                if holder == holders.get((self._space, row.key)):
                    return holder
                await self._delete_stale_keys("run_key", [row.key])
                return ""
            insert = f"INSERT INTO {KEYS} VALUES (:space, :key, :id, 1) ON DUPLICATE KEY UPDATE space = space"
            await transaction.run(f"{self._ignoring_snapshot} {insert}", values)
            # An enqueue without a session may have taken the key just now.
            select = f"""SELECT CAST(id AS CHAR), RELEASE_LOCK(:lock) FROM {KEYS}
                WHERE {IN_SPACE} AND run_key = :key FOR UPDATE"""
            ((holder, released),) = await transaction.run(f"{self._ignoring_snapshot} {select}", values)
            if holder == row.id:
                holders[self._space, row.key] = row.id
            return str(holder)
        finally:
            if not released:
                with suppress(SQLAlchemyError):  # If the connection has been lost, so has the lock.
                    await transaction.run("DO RELEASE_LOCK(:lock)", values)

    async def _delete(self, ids: Sequence[str], condition: str, values: dict[str, Any]) -> int:
        wanted = f"JSON_TABLE(@batch, '$[*]' COLUMNS (wanted {statements.TYPES['id']} PATH '$')) AS b"
        sql = f"""DELETE r FROM {wanted} STRAIGHT_JOIN {RUNS} AS r FORCE INDEX (PRIMARY)
            ON r.{IN_SPACE} AND r.id = {binary("wanted")} WHERE ({condition}) IS TRUE"""
        counts = await self._write(ids, sql, "SELECT ROW_COUNT()", **values)
        await self._delete_stale_keys("id", ids)
        return sum(count for (count,) in counts)

    async def _write(self, batch: Sequence[object], *steps: str, **values: Any) -> Rows:
        """Run `steps` in a transaction for each part of `batch` that fits in a message. Return the selected rows."""
        sql = f"SET @batch = :batch; {atomic(steps)}"
        return [row for part in _messages(batch) for row in await self._run(sql, batch=part, **values)]

    async def _keys_of_sessions(self, keys: Sequence[str]) -> dict[str, str]:
        """Delete the stale rows of these keys. Return the keys that users' transactions took, committed or not."""
        if not (keys := [key for key in keys if key]):
            return {}
        await self._delete_stale_keys("run_key", keys)
        return await self._read_keys(keys, "by_user")

    async def _read_keys(self, keys: Sequence[str], condition: str) -> dict[str, str]:
        """Map keys to run ids, from the rows of the keys table that meet `condition`, even uncommitted rows."""
        sql = f"""SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED;
            SELECT run_key, id FROM {KEYS} WHERE {IN_SPACE} AND run_key IN :keys AND {condition}"""
        return dict(await self._run(sql, keys=keys))

    async def _committed_keys(self, keys: Sequence[str]) -> set[str]:
        """Return the keys that have a committed row. Even a stale row stays while a user's transaction locks it."""
        sql = f"SELECT run_key FROM {KEYS} WHERE {IN_SPACE} AND run_key IN :keys"
        return {key for (key,) in await self._run(sql, keys=keys)} if keys else set()

    async def _delete_stale_keys(self, column: str, wanted: Sequence[str]) -> None:
        """Delete the stale rows of the keys table whose `column` is in `wanted`. Locked rows are skipped."""
        sql = f"SELECT run_key FROM {KEYS} AS k WHERE k.{IN_SPACE} AND k.{column} IN :wanted AND NOT {KEY_IS_HELD}"
        if stale := [key for (key,) in await self._run(sql, wanted=list(wanted))]:
            lock = f"""SELECT COALESCE(JSON_ARRAYAGG(JSON_ARRAY(CAST(run_key AS CHAR))), '[]') INTO @batch
                FROM {KEYS} FORCE INDEX (PRIMARY) WHERE {IN_SPACE} AND run_key IN :keys FOR UPDATE SKIP LOCKED"""
            keys = f"{batch_table('run_key')} {join(KEYS, 'k', 'run_key')}"
            await self._run(atomic([lock, f"DELETE k FROM {keys} WHERE NOT {KEY_IS_HELD}"]), keys=stale)

    async def _ready(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str]) -> list[Candidate]:
        """Return the due rows in `lanes` that should start first."""
        # The lanes are sent as bytes. Given text, the server sorts even a single lane, which is already in order.
        found = await self._levels("AND lane IN :lanes", lanes=[lane.encode() for lane in lanes]) if lanes else []
        levels = sorted(Candidate(-priority, due, "", lane) for lane, priority, due in found if due <= now)
        condition = "AND grp NOT IN :skip" if skip else ""
        ready: list[Candidate] = []
        for start in range(0, len(levels), LEVELS_PER_QUERY):
            if ready and len(ready) == limit and ready[-1] < levels[start]:
                break
            values: dict[str, Any] = {"now": now, "limit": limit, "skip": list(skip)}
            parts = []
            for number, level in enumerate(levels[start : start + LEVELS_PER_QUERY]):
                values |= {f"lane{number}": level.lane, f"priority{number}": -level.negated_priority}
                source = statements.due_in_level(number, condition)
                parts.append(f"(SELECT priority, due, id, lane {source} LIMIT :limit)")
            sql = f"""SELECT -priority, due, id, lane FROM ({" UNION ALL ".join(parts)}) AS ready
                ORDER BY priority DESC, due, id LIMIT :limit"""
            ready = sorted([*ready, *map(Candidate._make, await self._run(sql, **values))])[:limit]
        return ready

    async def _levels(self, condition: str = "", **values: Any) -> Rows:
        """Return the lane, the priority and the earliest due time of each level."""
        return await self._earliest_due(f"{statements.QUEUED} {condition}", ["lane", "priority"], **values)

    async def _earliest_due(self, source: str, columns: Sequence[str], **values: Any) -> Rows:
        """Return each distinct value of `columns` with its earliest `due`.

        This reads a page of the index, then skips to the next distinct value. The server can skip through an index by
        itself, but does not when its statistics date from an emptier table.
        """
        group = ", ".join(columns)
        after = ""
        heads: list[Any] = []
        while True:
            page = f"SELECT {group}, due FROM {source} {after} ORDER BY {group}, due LIMIT {INDEX_PAGE}"
            sql = f"SELECT {group}, MIN(due), COUNT(*) FROM ({page}) AS index_page GROUP BY {group}"
            found = await self._run(sql, **values)
            heads += [head for *head, _ in found]
            if sum(count for *_, count in found) < INDEX_PAGE:
                return heads
            values.update(zip(columns, max(found), strict=False))
            same_lane = "OR lane = :lane AND priority > :priority" if "priority" in columns else ""
            after = f"AND (lane > :lane {same_lane})"


def _messages(batch: Sequence[object]) -> Iterator[str]:
    """Encode a batch as JSON, in parts that each fit in a message."""
    if len(text := as_json(batch)) > MAX_MESSAGE and len(batch) > 1:
        yield from _messages(batch[: len(batch) // 2])
        yield from _messages(batch[len(batch) // 2 :])
    elif batch:
        yield text
