"""What callers do with runs, whichever keeper has them."""

import asyncio
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.deadlocks import Deadlocks, deadlock_error
from fastapi_cron._engine.runs.keeper import Keeper, not_found
from fastapi_cron._engine.runs.memory_keeper import MemoryKeeper
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.run_keys import needs_of
from fastapi_cron._engine.runs.stored_keeper import StoredKeeper
from fastapi_cron._engine.runs.tracker import Tracker
from fastapi_cron._jobs.execution import current_execution
from fastapi_cron.errors import NotRunningError, RunStateError, StoreError
from fastapi_cron.stores.base import FINISHED, Row

RUN_ID = re.compile(r"[0-9a-f]{32}")
FIRST_LOOK = 0.5
"""Seconds that the store gets to say that a run has finished, however short the caller's timeout."""

Finished = tuple[RunData, Ending | None]
"""A finished run, and its ending if that was made on this node."""
Follow = Callable[[str, "asyncio.Future[Finished]", float | None], Awaitable[Finished]]
"""Given a run's id, the future for its ending and a timeout, lets time pass until it has finished."""
AwaitChange = Callable[[str, "asyncio.Future[None]"], Awaitable[None]]
"""Given a run's id and the future for its next change, lets time pass until that future is done."""


@dataclass(eq=False, slots=True)
class _Watcher:
    changed: "asyncio.Future[None]"
    token: str = ""
    """The token of the row that it last read."""

    def wake(self) -> None:
        if not self.changed.done():
            self.changed.set_result(None)


class Runs:
    """Finds the keeper of a run, and lets callers wait for the run or watch it."""

    def __init__(
        self, env: Environment, stored: StoredKeeper, memory: MemoryKeeper, tracker: Tracker, deadlocks: Deadlocks
    ) -> None:
        self.follow: Follow = self._follow
        """Virtual time replaces this and `await_change`, because there time passes only when someone moves it."""
        self.await_change: AwaitChange = lambda _, changed: changed
        self._env = env
        self._stored = stored
        self._memory = memory
        self._tracker = tracker
        self._deadlocks = deadlocks
        self._waiters: dict[str, list[asyncio.Future[Finished]]] = {}
        self._watchers: dict[str, list[_Watcher]] = {}
        self._stopping = False
        self._closed = False
        for keeper in (stored, memory):
            keeper.on_ended.add(self._ended)
        memory.on_changed.add(self._changed_locally)
        tracker.on_read.add(self._read)

    def keeper_of(self, run_id: str) -> Keeper:
        """The keeper that has this run, if any has."""
        return self._memory if self._memory.has(run_id) else self._stored

    async def get(self, run_id: str) -> RunData:
        """A snapshot of a run. The id may be as someone typed it."""
        run_id = str(run_id).strip().lower()
        if not RUN_ID.fullmatch(run_id):
            raise not_found(run_id)
        return (await self.keeper_of(run_id).get(run_id)).snapshot()

    def is_awaited(self, run_id: str) -> bool:
        """Whether a caller on this node is waiting for the run, or watching it."""
        return run_id in self._waiters or run_id in self._watchers

    async def execute(self, run: RunData, keeper: Keeper) -> Finished:
        """Submit a run that needs no queue slot, and wait for it to finish."""
        run.bypass = run.bypass or "execute"
        if error := self._own_deadlock(run, keeper):
            raise error
        try:
            return await self._wait(run, keeper, None, submit=True)
        except RunStateError:
            await keeper.cancel(run.id)  # It would start once its callers had ended, and might repeat the deadlock.
            raise

    async def wait(self, run: RunData, seconds: float | None) -> Finished:
        """Wait for a run to finish, on any node."""
        keeper = self.keeper_of(run.id)
        if (error := self._own_deadlock(run, keeper)) and (await self.get(run.id)).state not in FINISHED:
            raise error
        return await self._wait(run, keeper, seconds, submit=False)

    async def watch(self, run_id: str) -> AsyncIterator[RunData]:
        """Snapshots of a run, now and after each change, until it has finished or the node is told to stop."""
        keeper = self.keeper_of(run_id)
        watcher = _Watcher(self._env.loop.create_future())
        self._watchers.setdefault(run_id, []).append(watcher)
        if keeper.shared:
            self._tracker.add(run_id)
        try:
            run = await keeper.get(run_id)
            shown = None
            while True:
                watcher.token = run.token.text
                snapshot = run.snapshot()
                if (visible := _visible_parts(snapshot)) != shown:
                    shown = visible
                    yield snapshot
                if snapshot.state in FINISHED or not await self._next_change(snapshot, keeper, watcher):
                    return
                if keeper.shared:  # A local run is changed in place.
                    with suppress(StoreError):  # The tracker wakes the watcher again once the store is back.
                        run = await keeper.get(run_id)
        finally:
            _unregister(self._watchers, run_id, watcher)
            if keeper.shared:
                self._tracker.remove(run_id)

    async def check(self, run_id: str, future: "asyncio.Future[Finished]") -> None:
        """Read a run now, and complete `future` if the run has finished."""
        if not self._memory.has(run_id):
            self._read(run_id, (await self._tracker.read([run_id])).get(run_id))
        elif (run := await self._memory.get(run_id)).state in FINISHED and not future.done():
            future.set_result((run.snapshot(), None))

    def written(self, rows: Sequence[Row]) -> None:
        """Take note of rows that this node has stored or claimed."""
        if self._waiters or self._watchers:
            for row in rows:
                self._wake_watchers(row.id)
                if row.state in FINISHED:
                    self._tracker.read_soon(row.id)

    def end_watches(self) -> None:
        """End every watch but those of jobs, now and from now on. An open stream would keep a server from stopping."""
        self._stopping = True
        for run_id in self._watchers:
            self._wake_watchers(run_id)

    def close(self) -> None:
        """Stop all waits for unfinished runs, now and from now on, because the node executes no more."""
        self._closed = True
        self.end_watches()
        for futures in self._waiters.values():
            for future in futures:
                if not future.done():
                    future.set_exception(_stopped())

    async def _wait(self, run: RunData, keeper: Keeper, seconds: float | None, *, submit: bool) -> Finished:
        future: asyncio.Future[Finished] = self._env.loop.create_future()
        self._waiters.setdefault(run.id, []).append(future)  # Before the run is submitted, so its end is not missed.
        try:
            with self._waiting(run, keeper, future):
                if submit:
                    await keeper.submit(run)
                return await self.follow(run.id, future, seconds)
        finally:
            future.cancel()
            _unregister(self._waiters, run.id, future)

    async def _follow(self, run_id: str, future: "asyncio.Future[Finished]", seconds: float | None) -> Finished:
        began = self._env.loop.time()
        if local := self._memory.has(run_id):
            await self.check(run_id, future)
        elif self._closed or (seconds is not None and seconds < FIRST_LOOK):
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(FIRST_LOOK):
                    await self.check(run_id, future)
        if future.done():
            return future.result()
        if self._closed:
            raise _stopped()
        if not local:
            self._tracker.add(run_id)
        try:
            if seconds is None:
                return await future
            await asyncio.wait([future], timeout=began + seconds - self._env.loop.time())
        finally:
            if not local:
                self._tracker.remove(run_id)
        if not future.done():
            raise TimeoutError(f"Run {run_id} has not finished after {seconds:g} s. It goes on.")
        return future.result()

    async def _next_change(self, run: RunData, keeper: Keeper, watcher: _Watcher) -> bool:
        """Wait until the run may have changed. Returns false if the watch has to end instead."""
        if self._stopping and not current_execution():
            return False
        if self._closed:  # A job must not take the end of its loop for the end of the run.
            raise _stopped()
        if not watcher.changed.done():
            if error := self._own_deadlock(run, keeper):
                raise error
            with self._waiting(run, keeper, watcher.changed):
                await self.await_change(run.id, watcher.changed)
        watcher.changed = self._env.loop.create_future()
        if self._closed:
            return await self._next_change(run, keeper, watcher)
        return True

    def _own_deadlock(self, run: RunData, keeper: Keeper) -> RunStateError | None:
        """The error to raise if the caller is a job, and itself holds what the run needs."""
        if not (caller := current_execution()):
            return None
        details = caller.describe()
        return deadlock_error(run, needs_of(run, keeper.local_to), {details.run_id: details.keys})

    @contextmanager
    def _waiting(self, run: RunData, keeper: Keeper, future: "asyncio.Future[Any]") -> Iterator[None]:
        """While a job waits, its slot is lent out, and its wait is checked for a deadlock."""
        if not (caller := current_execution()):
            yield
            return
        needs = needs_of(run, keeper.local_to)
        caller.set_waiting(run.id, True)
        try:
            with self._deadlocks.checking(caller.describe(), run, needs, future):
                yield
        finally:
            caller.set_waiting(run.id, False)

    def _ended(self, run: RunData, ending: Ending) -> None:
        if not (self._waiters or self._watchers):
            return
        self._wake_watchers(run.known_id)
        if run.state in FINISHED and not ending.lost:
            for future in self._pending(run.known_id):
                future.set_result((run, ending))
        else:
            self._tracker.read_soon(run.known_id)

    def _read(self, run_id: str, row: Row | None) -> None:
        for watcher in self._watchers.get(run_id, ()):
            if row is None or row.token != watcher.token:
                watcher.wake()
        # If this node holds the run, its ending is about to be announced, with more than the store knows.
        if self._stored.is_held(run_id):
            return
        for future in self._pending(run_id):
            if row is None or row.state == "skipped":
                future.set_exception(not_found(run_id))
            elif row.state in FINISHED:
                future.set_result((self._stored.load(row), None))

    def _changed_locally(self, run: RunData) -> None:
        """This may be called from any thread."""
        if any(not watcher.changed.done() for watcher in self._watchers.get(run.known_id, ())):
            self._env.call_soon(self._wake_watchers, run.known_id)

    def _wake_watchers(self, run_id: str) -> None:
        for watcher in self._watchers.get(run_id, ()):
            watcher.wake()

    def _pending(self, run_id: str) -> "list[asyncio.Future[Finished]]":
        return [future for future in self._waiters.get(run_id, ()) if not future.done()]


def _unregister(callers: dict[str, list[Any]], run_id: str, caller: object) -> None:
    callers[run_id].remove(caller)
    if not callers[run_id]:
        del callers[run_id]


def _stopped() -> NotRunningError:
    return NotRunningError("The scheduler stopped before the run finished.")


def _visible_parts(run: RunData) -> tuple[object, ...]:
    """What a snapshot shows. A run is also rewritten for reasons that it does not show, such as a wait for a key."""
    due = run.due if run.state == "queued" else None
    return run.state, due, run.args, run.log, run.progress, run.message, run.saved, run.waiting_for
