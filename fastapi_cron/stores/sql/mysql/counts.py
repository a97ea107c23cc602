"""Keeps the number of runs by queue and state, without triggers, which need an administrator under a binary log.

A row of the counts table says how many runs of a queue went from `old_state` to `new_state`. An empty state means
"not stored". Every write adds to these rows in its own transaction. Each server connection has its own `slot`, so
writes never wait for each other.

A running run is counted as queued, so that a claim writes nothing here. A read counts the running runs directly.

A periodic recount corrects for what was not recorded, such as the writes of an earlier release or of a person.
"""

from collections import Counter
from collections.abc import Awaitable, Callable

from fastapi_cron.stores.base import State
from fastapi_cron.stores.sql.connection import RUNS
from fastapi_cron.stores.sql.mysql.drivers import atomic
from fastapi_cron.stores.sql.mysql.reads import BY_ID, IN_SPACE
from fastapi_cron.stores.sql.pool import Rows

COUNTS = "fastapi_cron_counts"
RECOUNTS = "fastapi_cron_recounts"
FEW_RUNS = 2000
"""Up to this many runs are counted directly, which is as quick, and needs no recount to be exact."""
RECOUNT_INTERVAL = 30
"""The least number of seconds between a namespace's recounts."""
RECOUNT_REST = 200
"""The next recount waits at least this many times as long as the last recount took."""
OVERDUE = 60
"""If a recount is this many seconds late, no node is running, and a read does the recount itself."""
MERGE_BATCH = 500

_ADD = f"ON DUPLICATE KEY UPDATE total = {COUNTS}.total +"
_STORED = f"{RUNS} FORCE INDEX (by_queue) WHERE {IN_SPACE}"
_SCAN = f"SELECT queue, state, COUNT(*) AS n FROM {_STORED} GROUP BY state, queue"
_READ = f"""SELECT queue, old_state, new_state, total FROM {COUNTS} WHERE {IN_SPACE}
    UNION ALL SELECT queue, 'queued', 'running', COUNT(*) FROM {_STORED} AND state = 'running' GROUP BY queue
    UNION ALL SELECT NULL, '', '', 0 FROM {RECOUNTS} WHERE {IN_SPACE} AND due > UNIX_TIMESTAMP() - :overdue"""


def _counted_as(state: str) -> str:
    return f"IF({state} = 'running', 'queued', {state})"


def add(old_state: str, total: str) -> str:
    """Return the statement that counts `total` runs of `:queue` going to `:state`. The arguments are SQL."""
    return f"""INSERT INTO {COUNTS}
        VALUES (:space, CONNECTION_ID(), :queue, {old_state}, {_counted_as(":state")}, {total}) {_ADD} {total}"""


def record(queue: str, old_state: str, new_state: str, source: str, lock: str = "") -> str:
    """Return the statement that counts a change of state for each row of `source`, which ends in a WHERE clause."""
    old = _counted_as(old_state)
    new = _counted_as(new_state)
    return f"""INSERT INTO {COUNTS} SELECT :space, CONNECTION_ID(), {queue}, {old}, {new}, 1
        FROM {source} AND {old} <> CAST({new} AS BINARY) {lock} {_ADD} 1"""


def _add_balances(slot: str, changes: str, condition: str) -> str:
    """Return the statement that adds up `changes`, a query of queues, states and numbers, and adds them to a slot."""
    return f"""INSERT INTO {COUNTS} SELECT :space, {slot}, sums.queue, '', sums.counted, sums.n FROM (
        SELECT queue, {_counted_as("state")} AS counted, SUM(n) AS n FROM ({changes}) AS changes
        WHERE {condition} AND state <> '' GROUP BY queue, counted) AS sums WHERE sums.n <> 0 {_ADD} sums.n"""


_LOCK = "CONCAT('fastapi_cron_recount ', MD5(CONCAT(DATABASE(), ' ', :space)))"
# One statement reads the runs and the counts as of one moment, so their difference is exact while writes go on.
_ERRORS = f"""SELECT queue, state, COUNT(*) AS n FROM {_STORED} AND @recount GROUP BY state, queue
    UNION ALL SELECT queue, old_state, total FROM {COUNTS} WHERE {IN_SPACE}
    UNION ALL SELECT queue, new_state, -total FROM {COUNTS} WHERE {IN_SPACE}"""
_RECOUNT = f"""SET @recount = GET_LOCK({_LOCK}, 0), @started = UNIX_TIMESTAMP(NOW(6));
    SELECT @recount AND COUNT(*) = 0 INTO @recount FROM {RECOUNTS} WHERE {IN_SPACE} AND due > @started;
    {_add_balances("CONNECTION_ID()", _ERRORS, "@recount")};
    SET @due = UNIX_TIMESTAMP() + GREATEST(:interval, FLOOR(:rest * (UNIX_TIMESTAMP(NOW(6)) - @started)));
    INSERT INTO {RECOUNTS} SELECT :space, @due FROM DUAL WHERE @recount ON DUPLICATE KEY UPDATE due = @due;
    DO RELEASE_LOCK({_LOCK})"""

_LOCKED = f"""JSON_TABLE(@batch, '$[*]' COLUMNS (slot BIGINT PATH '$[0]', queue VARCHAR(1600) PATH '$[1]',
        old_state VARCHAR(18) PATH '$[2]', new_state VARCHAR(18) PATH '$[3]')) AS b
    STRAIGHT_JOIN {COUNTS} AS c {BY_ID} ON c.{IN_SPACE} AND c.slot = b.slot AND c.queue = UNHEX(b.queue)
        AND c.old_state = UNHEX(b.old_state) AND c.new_state = UNHEX(b.new_state)"""
_MOVED = f"""SELECT c.queue, c.new_state AS state, c.total AS n FROM {_LOCKED}
    UNION ALL SELECT c.queue, c.old_state, -c.total FROM {_LOCKED}"""
_MERGE = atomic(
    [
        # The rows of a user's open transaction are skipped.
        f"""SELECT COALESCE(JSON_ARRAYAGG(JSON_ARRAY(slot, HEX(queue), HEX(old_state), HEX(new_state))), '[]')
            INTO @batch FROM (SELECT slot, queue, old_state, new_state FROM {COUNTS} WHERE {IN_SPACE} AND slot > 0
                LIMIT {MERGE_BATCH} FOR UPDATE SKIP LOCKED) AS locked""",
        _add_balances("0", _MOVED, "TRUE"),
        f"DELETE c FROM {_LOCKED}",
        f"DELETE FROM {COUNTS} WHERE {IN_SPACE} AND slot = 0 AND total = 0",
        "SELECT JSON_LENGTH(@batch)",
    ]
)


class Counts:
    """Reads and maintains one namespace's counts."""

    def __init__(self, run: Callable[..., Awaitable[Rows]]) -> None:
        self._run = run

    async def read(self) -> dict[tuple[str, State], int]:
        """Return the number of runs for each queue and state that has any."""
        if (totals := await self._totals()) is None:
            await self.maintain()
            totals = await self._totals()
        if totals and sum(totals.values()) > FEW_RUNS:
            return totals
        return {(queue, state): total for queue, state, total in await self._run(_SCAN)}

    async def maintain(self) -> None:
        """Recount the runs if that is due, and merge the connections' slots into slot 0 so that reads stay short."""
        await self._run(_RECOUNT, interval=RECOUNT_INTERVAL, rest=RECOUNT_REST)
        while (await self._run(_MERGE))[0][0] == MERGE_BATCH:
            pass

    async def _totals(self) -> dict[tuple[str, State], int] | None:
        """Add up the counts table. Return `None` if the namespace has had no recent recount."""
        found = await self._run(_READ, overdue=OVERDUE)
        if all(queue is not None for queue, *_ in found):
            return None
        totals: Counter[tuple[str, State]] = Counter()
        for queue, old_state, new_state, total in found:
            totals[queue, old_state] -= total
            totals[queue, new_state] += total
        return {(queue, state): total for (queue, state), total in totals.items() if state and total > 0}
