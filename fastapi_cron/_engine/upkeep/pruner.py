"""Deleting finished runs that are no longer worth keeping."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.ids import first_id_at
from fastapi_cron._engine.runs.memory_keeper import MemoryKeeper
from fastapi_cron._engine.runs.retention import (
    GUARDED,
    HISTORY,
    HISTORY_WITH_RESULT,
    KEEP_SUCCESSES,
    TRIMMABLE,
    is_history,
)
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.availability import Availability
from fastapi_cron._engine.storage.batching import batches
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import LEFTOVERS, Heads
from fastapi_cron._util.clock import MINUTE, NEVER, SECOND
from fastapi_cron._util.tasks import await_all
from fastapi_cron.stores.base import FINISHED, MAX_BATCH, Query, Row

SCHEDULE_HISTORY = 100
"""How many successes, and how many skipped fires, a schedule keeps however old they are."""
JOB_HISTORY = 10_000
"""How many of a job's successes are kept, at least, when those without a result are trimmed."""
TRIM_AFTER = 10 * MINUTE
"""The age from which those may be trimmed."""
JOBS_AT_ONCE = 10
ROWS_AT_ONCE = 500

Trim = Callable[[str, int], Awaitable[int]]
"""Trims one kind of history, given its name and the present. Returns when to trim it again, or 0 for never."""


class Pruner(Service):
    """Deletes expired runs, and trims the histories that have grown. It works in small batches, to hold nothing up."""

    activity = "Pruning old runs"
    interval = 30 * SECOND

    def __init__(self, env: Environment, store: StoreClient, availability: Availability, memory: MemoryKeeper) -> None:
        super().__init__(env)
        self._store = store
        self._availability = availability
        self._memory = memory
        self._trim_at: dict[tuple[Trim, str], int] = {}
        """When each history that has grown is next trimmed."""
        self._last_success: dict[str, int] = {}
        self._leftovers_due = NEVER

    def hint(self, heads: Heads) -> None:
        """Take note of the latest poll."""
        self._leftovers_due = heads.get(LEFTOVERS, NEVER)

    def watch(self, run: RunData, _: object = None) -> None:
        """Record that a stored run has ended, or that a skipped fire has been stored."""
        if run.state == "skipped":
            self._trim_at[self._trim_skips, run.name] = 0
        elif run.state == "succeeded" and is_history(run.due):
            self._trim_at[self._trim_schedule, run.name] = 0
        elif run.state == "succeeded" and TRIMMABLE <= run.due < HISTORY:
            if run.name not in self._last_success:
                self._trim_at[self._trim_job, run.name] = run.since + TRIM_AFTER
            self._last_success[run.name] = run.since

    async def step(self) -> None:
        now = self._clock.now()
        if not self._availability.may_prune(now):
            return
        self._memory.expire()
        expired = [
            Query([*FINISHED, "skipped"], due_by=now),
            Query(["succeeded"], due_from=TRIMMABLE, due_by=TRIMMABLE + now),
            Query([*FINISHED, "skipped"], due_from=GUARDED, due_by=GUARDED + now),
        ]
        await self._delete(expired)
        while self._active and self._leftovers_due <= now:
            records = await self._store.due([LEFTOVERS], now, MAX_BATCH)
            await self._store.delete_records(records)
            if len(records) < MAX_BATCH:
                self._leftovers_due = NEVER
        due = [history for history, instant in self._trim_at.items() if instant <= now]
        for batch in batches(due, most=JOBS_AT_ONCE):
            if self._active:
                await await_all(*(self._trim(trim, name, now) for trim, name in batch))

    async def _trim(self, trim: Trim, name: str, now: int) -> None:
        del self._trim_at[trim, name]  # First, so that a run which ends during the trim is not forgotten.
        again = now  # If the trim fails, it is repeated.
        try:
            again = await trim(name, now)
        finally:
            if again:
                self._trim_at.setdefault((trim, name), again)

    async def _trim_skips(self, name: str, now: int) -> int:
        await self._delete([Query(["skipped"], name, spare=SCHEDULE_HISTORY)])
        return 0

    async def _trim_job(self, name: str, now: int) -> int:
        trimmable = Query(["succeeded"], name, due_from=TRIMMABLE, due_by=HISTORY - 1)
        await self._delete([replace(trimmable, since_by=now - TRIM_AFTER, spare=JOB_HISTORY)])
        if self._last_success[name] > now - TRIM_AFTER:
            return now
        del self._last_success[name]
        return 0

    async def _trim_schedule(self, name: str, now: int) -> int:
        successes = Query(["succeeded"], name, limit=1, brief=True)
        oldest_kept = await self._store.find(replace(successes, spare=SCHEDULE_HISTORY - 1))
        others = replace(successes, due_by=HISTORY - 1), replace(successes, due_from=GUARDED)
        if oldest_kept and (await self._store.find(others[0]) or await self._store.find(others[1])):
            # The job was also enqueued or triggered, and those runs must not count as its schedule's history.
            oldest_kept = await self._oldest_of_history(replace(successes, due_from=HISTORY, limit=SCHEDULE_HISTORY))
        if not oldest_kept:
            return 0
        boundary = oldest_kept[0]
        a_day_ago = now - KEEP_SUCCESSES
        without_result = replace(successes, before=boundary.id, due_from=HISTORY, due_by=HISTORY)
        before = min(boundary.id, first_id_at(a_day_ago + 1))
        with_result = replace(
            successes, before=before, due_from=HISTORY, due_by=HISTORY_WITH_RESULT, since_by=a_day_ago
        )
        await self._delete([without_result, with_result])
        may_be_left = boundary.due == HISTORY_WITH_RESULT and boundary.since > a_day_ago
        return boundary.since + KEEP_SUCCESSES if may_be_left else 0

    async def _oldest_of_history(self, query: Query) -> list[Row]:
        """The oldest of the runs that a schedule keeps, if it has so many. The query also matches guarded runs."""
        history: list[Row] = []
        while len(history) < SCHEDULE_HISTORY and (rows := await self._store.find(query)):
            history += [row for row in rows if is_history(row.due)]
            query = replace(query, before=rows[-1].id)
        return history[SCHEDULE_HISTORY - 1 : SCHEDULE_HISTORY]

    async def _delete(self, queries: Sequence[Query]) -> None:
        """Delete every matching row, unless the node stops first."""
        queries = [replace(query, limit=ROWS_AT_ONCE) for query in queries]
        while queries and self._active:
            counts = await self._store.delete(queries)
            queries = [query for query, count in zip(queries, counts, strict=True) if count == ROWS_AT_ONCE]
