"""The store's operations in MySQL and MariaDB.

A write that takes several statements is sent as one message, from START TRANSACTION to COMMIT. Writes reach rows by
primary key or with SKIP LOCKED, because a scan would wait at any row that a user's transaction has not yet committed.
"""

import asyncio
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter
from typing import Any

from sqlalchemy.exc import SQLAlchemyError

from fastapi_cron._util.log import logger
from fastapi_cron._util.text import describe_error
from fastapi_cron.stores.base import CHANGEABLE, FINISHED, Change, Record, Row, State, Verdict, Wake, in_turn
from fastapi_cron.stores.cancelling import end
from fastapi_cron.stores.common import READ_FORMAT, SQL_FORMAT, as_json
from fastapi_cron.stores.sql.connection import COLUMN_LIST, LABELS, RECORDS, RUNS, SQLConnection
from fastapi_cron.stores.sql.mysql import counts, drivers, statements
from fastapi_cron.stores.sql.mysql.drivers import atomic
from fastapi_cron.stores.sql.mysql.lanes import Lanes
from fastapi_cron.stores.sql.mysql.reads import IN_SPACE, KEY_IS_HELD, MySQLReads
from fastapi_cron.stores.sql.mysql.schema import FIND_PARTS, PARTS, SCHEMA
from fastapi_cron.stores.sql.mysql.statements import BATCH, KEYS, RECORD_COLUMNS, batch_table, binary, join, with_batch
from fastapi_cron.stores.sql.pool import Pool, Rows
from fastapi_cron.stores.sql.reads import CHANGEABLE_COLUMNS, ROW_COLUMNS
from fastapi_cron.stores.sql.sessions import Transaction

LOCK_TIMEOUT = 1205
NO_TABLE = 1146
DENIED = (1044, 1142)
MAX_MESSAGE = 3_000_000
"""The characters of JSON in one message. Once encoded and escaped, they fit the smallest default max_allowed_packet."""
UPGRADE_PAUSE = 2
"""The seconds for which an upgrade that could not lock a table leaves that table to the running nodes."""
MAINTENANCE_INTERVAL = 10
READ_UNCOMMITTED = "SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED"
NEW_ROW = (*ROW_COLUMNS, "labels", "key_is_free")
NO_ROW = [0 if statements.TYPES[name] == "BIGINT" else "" for name in NEW_ROW[:-1]]
COUNT_IN_SESSION = counts.add("''", ":total")
_changeable = attrgetter(*CHANGEABLE)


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

    def __init__(self, pool: Pool, namespace: str) -> None:
        super().__init__(pool, namespace)
        self._lanes = Lanes(self._run)
        self._counts = counts.Counts(self._run)
        self._maintenance: asyncio.Task[None] | None = None

    async def migrate(self) -> None:
        while True:
            try:
                return await super().migrate()
            except Exception as error:
                if error.args[:1] != (LOCK_TIMEOUT,):
                    raise
            logger.warning("The upgrade of the fastapi_cron_* tables is waiting for an open transaction to end.")
            await asyncio.sleep(UPGRADE_PAUSE)

    async def update(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        runs = f"{BATCH} {join(RUNS, 'r', 'id')}"
        token_matches = f"r.token IN ({binary('expected')}, {binary('token')})"
        write = f"UPDATE {runs} SET {', '.join(f'r.{name} = b.{name}' for name in CHANGEABLE_COLUMNS)}"
        new = [row for _, row in rows]
        keys = [row.key for row in new if row.key]
        busy = await self._keys_of_sessions(keys)
        batch = sorted((row.id, expected, *_changeable(row), int(row.key not in busy)) for expected, row in rows)
        send = partial(self._write, ("id", "expected", *CHANGEABLE_COLUMNS, "key_is_free"), batch)
        if not keys and new[0].state in FINISHED and statements.are_alike(new):
            # The usual batch ends runs of one queue, and is counted all at once. Any exception takes the general way.
            results = await send(
                f"{write} WHERE {token_matches} AND r.queue = :queue AND r.state IN ('queued', 'running')",
                "SET @written = ROW_COUNT()",
                counts.add("'queued'", "@written"),
                f"SELECT @written, COUNT(*) FROM {statements.KEYS_OF_BATCH}",
                **statements.first_of(new),
            )
            if sum(written for written, _ in results) == len(rows):
                if any(stale_keys for _, stale_keys in results):
                    await self._delete_stale_keys("id", [row.id for row in new])
                return [True] * len(rows)
        key = binary("run_key")
        writable = f"""{token_matches}
            AND CASE WHEN {key} IN ('', r.run_key) THEN 1 WHEN b.key_is_free THEN {statements.HAS_KEY} END"""
        done = await send(
            *([statements.take_keys(runs, token_matches)] if keys else []),
            counts.record("r.queue", "r.state", "b.state", f"{runs} WHERE {writable}", statements.LOCK_RUNS),
            f"{write} WHERE {writable}",
            f"SELECT r.id FROM {runs} WHERE r.token = {binary('token')} AND r.run_key = {key}",
        )
        await self._delete_stale_keys("id", [row.id for row in new])
        written = {run_id for (run_id,) in done}
        return [row.id in written for row in new]

    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        runs = f"{BATCH} {join(RUNS, 'r', 'id')}"
        claimed = f"WHERE r.token = {binary('token')} AND r.state = 'running'"
        steps = f"UPDATE {runs} SET r.due = :until {claimed}", f"SELECT r.id, r.token FROM {runs} {claimed}"
        done = set(map(tuple, await self._write(("id", "token"), sorted(claims), *steps, until=until)))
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
        ready = await (self._lanes.ready_in_each if each else self._lanes.ready)(lanes, now, limit, skip)
        lane_of = {candidate.id: candidate.lane for candidate in ready}
        rows = await self.fetch(list(lane_of), brief) if ready else []
        rows = [row for row in rows if row.lane == lane_of[row.id]]  # A row may have changed between the two reads.
        return sorted((row for row in rows if row.state == "queued" and row.due <= now), key=in_turn)

    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        # Each level locks only its share of the limit, so that a concurrent claim gets the rows that come next.
        ready = await self._lanes.ready(lanes, now, limit, ())
        shares = Counter((each.lane, -each.negated_priority) for each in ready)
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
        claimed = [(was_due, Row(*fields)) for was_due, *fields in found]
        return [row for _, _, row in sorted((-row.priority, was_due, row) for was_due, row in claimed)]

    async def heads(self) -> dict[str, int]:
        return await self._lanes.heads()

    async def count(self) -> dict[tuple[str, State], int]:
        return await self._counts.read()

    async def due(self, lanes: Collection[str], now: int, limit: int) -> list[Record]:
        return await self._lanes.due_records(lanes, now, limit)

    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        records = f"{BATCH} {join(RECORDS, 'c', 'name', 'record_name')}"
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
            (*NEW_ROW, "expected", *RECORD_COLUMNS),
            values,
            # An empty record stands in for a missing record, so that there is a row to lock.
            f"""INSERT INTO {RECORDS} (space, name, version, lane, due, value)
                SELECT :space, b.record_name, '', '', 0, '' FROM {BATCH} ON DUPLICATE KEY UPDATE space = :space""",
            *statements.insert(records, f"b.id <> '' AND {fresh}", rows, statements.IS_STORED),
            f"UPDATE {records} SET {assignments} WHERE {fresh} AND {row_is_stored}",
            f"SELECT b.record_name, IF({fresh}, IF({row_is_stored}, 'applied', 'taken'), 'stale') FROM {records}",
            f"DELETE c FROM {records} WHERE c.version = ''",
            **statements.first_of(rows),
        )
        by_name = dict(verdicts)
        return [by_name[change.record.name] for change in changes]

    async def listen(self, wake: Wake) -> None:
        await super().listen(wake)
        # Only a worker listens, so a short-lived client or a heartbeat does no maintenance.
        self._maintenance = self._maintenance or asyncio.create_task(self._maintain())

    async def notify(self, hints: Mapping[str, int] | None = None) -> None:
        """Do nothing. MySQL has no notifications, so its nodes poll often instead."""

    async def close(self) -> None:
        try:
            if self._maintenance:
                await end(self._maintenance)
        finally:
            await super().close()

    async def _maintain(self) -> None:
        """Periodically correct the counts, and restore what a failed migration of the app's has dropped."""
        while True:
            await asyncio.sleep(MAINTENANCE_INTERVAL)
            try:
                if await self._is_damaged():
                    await self.migrate()
                await self._counts.maintain()
            except Exception as error:
                logger.warning("The store's periodic maintenance failed: %s", describe_error(error))

    async def _version(self) -> int:
        try:
            version = int((await self._run(READ_FORMAT))[0][0])
        except Exception as error:
            if error.args[:1] != (NO_TABLE,):
                raise
            return 0
        # Applying the schema again repairs damage.
        return 0 if version == SQL_FORMAT and await self._is_damaged() else version

    async def _is_damaged(self) -> bool:
        return not PARTS.issubset(map(tuple, await self._run(FIND_PARTS)))

    def _is_denied(self, error: Exception) -> bool:
        return bool(error.args) and error.args[0] in DENIED

    async def _insert(self, rows: Sequence[Row]) -> None:
        keys = [row.key for row in rows if row.key]
        busy = {*await self._keys_of_sessions(keys), *await self._committed_keys(keys)}
        # A row whose key is busy may be stored already, and then gains its labels.
        values = [(*row, int(row.key not in busy)) for row in rows if row.labels or row.key not in busy]
        steps = statements.insert(BATCH, "TRUE", rows, statements.HAS_LABELS)
        await self._write(NEW_ROW, values, *steps, **statements.first_of(rows))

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
        new = [row for row in new if not row.key or answers[row.id] == row.id]
        if keyed and new and len(rows) > 1:  # The engine repeats the whole call while one of the keys is busy.
            sql = f"{READ_UNCOMMITTED}; SELECT id FROM {RUNS} WHERE {IN_SPACE} AND id IN :ids"
            stored = {run_id for (run_id,) in await self._run(sql, ids=[row.id for row in new])}
            new = [row for row in new if row.id not in stored]

        async def write(sql: str, names: Sequence[str], batch: Sequence[Sequence[object]]) -> None:
            # Text is sent as bytes, because the session's character set may not hold all text.
            encoded = [[value.encode() if isinstance(value, str) else value for value in each] for each in batch]
            if values := [dict(zip(names, each, strict=True), space=self._space) for each in encoded]:
                await transaction.run(sql, values)

        repeatable = "ON DUPLICATE KEY UPDATE space = space"
        sql = f"INSERT INTO {RUNS} (space, {COLUMN_LIST}) VALUES (:space, :{', :'.join(ROW_COLUMNS)}) {repeatable}"
        await write(sql, ROW_COLUMNS, [row[:-1] for row in new])
        sql = f"INSERT INTO {LABELS} VALUES (:space, :label, :id) {repeatable}"
        await write(sql, ["label", "id"], [(label, row.id) for row in new for label in row.labels])
        for (queue, state), total in Counter((row.queue, row.state) for row in new).items():
            sql = f"{self._ignoring_snapshot} {COUNT_IN_SESSION}"
            await write(sql, ["queue", "state", "total"], [(queue, state, total)])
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
        steps, journals = statements.delete(condition, ids)
        deleted = await self._write(("wanted",), [[run_id] for run_id in ids], *steps, **values, **journals)
        await self._delete_stale_keys("id", ids)
        return sum(count for (count,) in deleted)

    async def _write(self, columns: tuple[str, ...], batch: Sequence[object], *steps: str, **values: Any) -> Rows:
        """Run `steps` in a transaction for each part of `batch` that fits in a message. Return the selected rows."""
        sql = f"SET @batch = :batch; {atomic([with_batch(columns, step) for step in steps])}"
        return [row for part in _messages(batch) for row in await self._run(sql, batch=part, **values)]

    async def _keys_of_sessions(self, keys: Sequence[str]) -> dict[str, str]:
        """Delete the stale rows of these keys. Return the keys that users' transactions took, committed or not."""
        if not (keys := [key for key in keys if key]):
            return {}
        await self._delete_stale_keys("run_key", keys)
        return await self._read_keys(keys, "by_user")

    async def _read_keys(self, keys: Sequence[str], condition: str) -> dict[str, str]:
        """Map keys to run ids, from the rows of the keys table that meet `condition`, even uncommitted rows."""
        sql = f"""{READ_UNCOMMITTED};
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


def _messages(batch: Sequence[object]) -> Iterator[str]:
    """Encode a batch as JSON, in parts that each fit in a message."""
    if len(text := as_json(batch)) > MAX_MESSAGE and len(batch) > 1:
        yield from _messages(batch[: len(batch) // 2])
        yield from _messages(batch[len(batch) // 2 :])
    elif batch:
        yield text
