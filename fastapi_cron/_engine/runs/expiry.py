"""Cancelling queued runs that have expired.

The runner refuses an expired run in any case. This service is what makes that happen on time, for a run that is far
back in its queue or behind a key.
"""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import TypeAdapter, ValidationError

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.stored_keeper import StoredKeeper
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.batching import batches
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import EXPIRIES, Heads
from fastapi_cron._util.clock import SECOND
from fastapi_cron._util.tasks import SingleTask
from fastapi_cron.errors import StoreError
from fastapi_cron.stores.base import Change, Record

RECORDS_AT_ONCE = 100
_IDS = TypeAdapter(list[str])


class Expiry(Service):
    """Writes reminders, which are records that list run ids and are due when those runs expire, and acts on them."""

    activity = "Cancelling expired runs"

    def __init__(self, env: Environment, store: StoreClient, keeper: StoredKeeper) -> None:
        super().__init__(env)
        self._store = store
        self._keeper = keeper
        self._unwritten: dict[int, list[tuple[int, str]]] = {}
        """The expiry and the id of runs, by the second in which they expire."""
        self._writer = SingleTask(self._write_reminders, env.clock)

    def remind(self, run: RunData) -> None:
        """Have a run checked when it expires."""
        assert run.expires_at is not None
        self._unwritten.setdefault(run.expires_at // SECOND, []).append((run.expires_at, run.id))
        self._writer.start()

    def hint(self, heads: Heads) -> None:
        """Take note of the latest poll."""
        if EXPIRIES in heads:
            self.wake(heads[EXPIRIES])

    async def close(self, seconds: float) -> None:
        """Give the last reminders some seconds to be written."""
        await self._writer.close(seconds)

    async def step(self) -> None:
        now = self._clock.now()
        records = await self._store.due([EXPIRIES], now, RECORDS_AT_ONCE)
        ids = []
        for record in records:
            with suppress(ValidationError):
                ids += _IDS.validate_json(record.value)
        for batch in batches(list(set(ids))):
            queued = [row.id for row in await self._store.fetch(batch, True) if row.state == "queued"]
            while runs := [
                run for row in await self._store.fetch(queued) if _has_expired(run := self._keeper.load(row), now)
            ]:
                if await self._keeper.conclude(runs, outcomes.expire) == len(runs):
                    break
        await self._store.delete_records(records)
        if len(records) == RECORDS_AT_ONCE:
            self.wake()

    async def _write_reminders(self) -> None:
        while self._unwritten and not self._store.closed:
            seconds, self._unwritten = self._unwritten, {}
            reminders = [self._reminder(batch) for runs in seconds.values() for batch in batches(runs)]
            with suppress(StoreError):
                await self._store.swap([Change("", record) for record in reminders])
                self.wake(min(record.due for record in reminders))

    def _reminder(self, runs: Sequence[tuple[int, str]]) -> Record:
        name = self._env.unique_id()
        ids = _IDS.dump_json([run_id for _, run_id in runs]).decode()
        return Record(f"expiry/{name}", name, EXPIRIES, max(runs)[0] + 1, ids)


def _has_expired(run: RunData, now: int) -> bool:
    return run.state == "queued" and run.expires_at is not None and run.expires_at < now
