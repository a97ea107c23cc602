"""Storing new runs, and what happens when another run holds their unique key."""

import asyncio
import time
from collections.abc import Sequence

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.storage.batching import Batcher
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import KEY_WAITERS
from fastapi_cron._engine.storage.tokens import read_token
from fastapi_cron._util.clock import NEVER
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.text import digest
from fastapi_cron.errors import StoreError
from fastapi_cron.stores.base import RUN_STATES, Query, Row

KEY_TIMEOUT = 5
"""Seconds to wait for a user's open transaction that is taking the same unique key."""


class Intake:
    """Inserts rows. It applies `unique`, `unique_for` and `debounce`."""

    def __init__(self, env: Environment, store: StoreClient) -> None:
        self.on_expiring = Hook[RunData]()
        """Called with a run that is about to be stored with a new `expires_at`."""
        self._env = env
        self._store = store
        self._clock_readings = Batcher(self._read_clock, env.clock)
        self._first_waiters = Batcher(self._read_first_waiters, env.clock)

    def row_for(self, run: RunData) -> Row:
        """The row to insert for a new run."""
        if run.expires_at is not None:
            self.on_expiring(run)
        return run.new_row()

    async def next_turn(self) -> int:
        """A place in line for an order key. It is behind that of every run whose enqueue has returned, on any node."""
        return await self._clock_readings.submit(None)

    async def insert(self, rows: Sequence[Row], session: object = None) -> Sequence[Row]:
        """Store new rows. Where a row's key is held, the holder's row is returned in its place."""
        ids = [row.id for row in rows]
        deadline = time.monotonic() + KEY_TIMEOUT
        try:
            while (holders := await self._send(rows, session)) != ids:
                if all(holders):
                    found = await self._store.rows_by_id(list(set(holders).difference(ids)))
                    if not await self._free_lapsed_keys(list(found.values())):
                        # A holder that cannot be read is uncommitted, or has just been purged. Its id is enough.
                        return [
                            found.get(each) or row._replace(id=each) for row, each in zip(rows, holders, strict=True)
                        ]
                elif time.monotonic() > deadline:
                    break
                else:
                    await asyncio.sleep(0.02)
            else:
                return rows
        except StoreError as error:
            doubt = "The run may or may not have been stored: look up its run_id before enqueuing again."
            raise StoreError(f"{error}. {doubt}", ids) from error.__cause__
        raise StoreError(
            "An open transaction holds this unique key, so the run was not stored. Commit it or roll it back.", ids
        )

    async def debounce(self, run: RunData) -> RunData:
        """Store a run; or give its arguments and its due instant to the run with its key that has not begun.

        If the key's holder has begun, the run waits for that one to end. While it waits, it holds a second key, by
        which later calls find it.
        """
        successor_key = digest("successor", run.unique)
        while True:
            # A successor is looked for first. Its key may just have been freed, and it must not follow a later call.
            holder = await self._first_waiters.submit(run.unique)
            if holder and holder.key != successor_key:  # A copy from another store has put a run there.
                holder = await self.holder_of(successor_key)
            if holder is None:
                run.key = run.unique
                run.wait_in("")
                holder = await self._insert_one(run)
                if holder and (holder.state != "queued" or holder.log):
                    run.key = successor_key
                    run.wait_in(KEY_WAITERS + run.unique)
                    holder = await self._insert_one(run)
            if holder is None:
                return run
            if holder.state == "queued" and not holder.log and await self._replace_call(holder, run):
                return holder

    async def holder_of(self, key: str) -> RunData | None:
        """The run that holds a key."""
        rows = await self._store.find(Query(RUN_STATES, key=key, limit=1))
        holder = self._load(rows[0]) if rows else None
        return None if holder is None or self._has_lapsed(holder) else holder

    async def readmit(self, runs: Sequence[RunData]) -> None:
        """Prepare finished runs that are about to be queued again."""
        turn = await self.next_turn() if any(run.order for run in runs) else 0
        for run in runs:
            if run.order:
                run.join_order(turn)
            if run.expires_at is not None:
                self.on_expiring(run)

    async def free_if_lapsed(self, key: str) -> bool:
        """Free a key if its holder's `unique_for` has passed, and say whether it had."""
        return await self._free_lapsed_keys(await self._store.find(Query(["succeeded"], key=key, limit=1)))

    async def rewrite(self, run: RunData) -> bool:
        """Write a run that no node holds. Returns false if it has changed since it was read, or its key is taken."""
        return all(await self._store.update([(run.token.text, run.row(read_token(self._env.unique_id())))]))

    async def _insert_one(self, run: RunData) -> RunData | None:
        """Returns the holder of the run's key, unless that is now the run itself."""
        (row,) = await self.insert([self.row_for(run)])
        return None if row.id == run.id else self._load(row)

    async def _replace_call(self, holder: RunData, call: RunData) -> bool:
        deadlines = [instant for instant in (holder.debounce_until, call.debounce_until) if instant is not None]
        if deadlines:
            holder.debounce_until = min(deadlines)
        holder.guarded = True
        holder.args = holder.new_args = call.args
        holder.context = call.context
        holder.delay_until(min([call.due, *deadlines]))
        if holder.expires_at is not None:
            self.on_expiring(holder)
        return await self.rewrite(holder)

    async def _free_lapsed_keys(self, holders: Sequence[Row]) -> bool:
        """Take their keys from the runs whose `unique_for` has passed, and say whether there were any."""
        lapsed = [row for row in holders if row.state == "succeeded" and row.key and self._has_lapsed(self._load(row))]
        await self._store.update([(row.token, row._replace(key="")) for row in lapsed])
        return bool(lapsed)

    def _has_lapsed(self, holder: RunData) -> bool:
        return holder.state == "succeeded" and (holder.unique_until or 0) <= self._env.clock.now()

    def _load(self, row: Row) -> RunData:
        return RunData.load(row, self._env.catalog.jobs)

    async def _send(self, rows: Sequence[Row], session: object) -> list[str]:
        if session is not None:
            return await self._store.insert_within(session, rows)
        return [await self._store.insert_one(rows[0])] if len(rows) == 1 else await self._store.insert(rows)

    async def _read_first_waiters(self, keys: Sequence[str]) -> list[RunData | None]:
        """The first run that waits for each key."""
        lanes = [KEY_WAITERS + key for key in keys]
        rows = {row.lane: row for row in await self._store.peek(list(set(lanes)), NEVER, 1, (), True)}
        return [self._load(rows[lane]) if lane in rows else None for lane in lanes]

    async def _read_clock(self, callers: Sequence[None]) -> list[int]:
        """Nodes' own clocks may be a little apart, so a turn is a reading of the store's."""
        now = await self._store.now()
        if resolution := self._env.tuning.resolution:
            # Once the store's clock has moved on, no later call can get the same reading.
            await self._env.clock.sleep(resolution)
        return [now] * len(callers)
