"""Finding the jobs that wait for a run which cannot finish before they have.

A job that has waited for a second lists itself, with the keys that it holds, in the record of the awaited run and in
those of the keys which that run needs. It then reads the records of its own run and keys, those of the jobs listed
there, and so on. That gives every job that is waiting for it, on any node. If they hold what the awaited run needs,
the wait can never end.
"""

import asyncio
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.run_keys import Need
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import LEFTOVERS
from fastapi_cron._jobs.execution import Details
from fastapi_cron._util.clock import NEVER, SECOND
from fastapi_cron._util.tasks import await_all
from fastapi_cron._util.text import printable
from fastapi_cron.errors import RunStateError
from fastapi_cron.stores.base import Change, Record

PREFIX = "waiters/"
FIRST_CHECK = SECOND
LONGEST_PAUSE = 10 * SECOND
LISTED_FOR = 2 * LONGEST_PAUSE
"""How long an entry counts unless it is renewed. A node that dies cannot remove its entries."""

Holders = Mapping[str, Sequence[str]]
"""The keys that some runs hold, by run id."""


class _Entry(NamedTuple):
    run_id: str
    keys: tuple[str, ...]
    until: int


_ENTRIES = TypeAdapter(dict[str, _Entry])


@dataclass(eq=False, slots=True)
class _Wait:
    caller: Details
    run: RunData
    needs: Sequence[Need]
    future: "asyncio.Future[Any]"
    check_at: int
    pause: int = FIRST_CHECK
    entry_id: str = ""
    """Empty until the wait is first listed."""

    @property
    def record_names(self) -> list[str]:
        """A key that several runs can hold is left out, because no single holder keeps the run from starting."""
        return [PREFIX + each for each in (self.run.id, *(need.key for need in self.needs if need.holders == 1))]


def deadlock_error(run: RunData, needs: Sequence[Need], waiters: Holders) -> RunStateError | None:
    """The error to raise if an unfinished run cannot finish while these runs wait for it."""
    if run.id in waiters:
        return RunStateError(f"{printable(run.name)}: a run cannot wait for its own result, even through other runs.")
    for need in needs:
        if sum(need.key in keys for keys in waiters.values()) >= need.holders:
            return RunStateError(
                f"{printable(run.name)}: this run cannot start until a run that is waiting for it has ended, "
                f"because {need.explanation}"
            )
    return None


class Deadlocks(Service):
    """Checks the long waits of this node's jobs, and fails those that can never end."""

    activity = "Checking for deadlocks"

    def __init__(self, env: Environment, store: StoreClient) -> None:
        super().__init__(env)
        self._store = store
        self._waits: set[_Wait] = set()
        self._to_unlist: set[_Wait] = set()

    @contextmanager
    def checking(
        self, caller: Details, run: RunData, needs: Sequence[Need], future: "asyncio.Future[Any]"
    ) -> Iterator[None]:
        """Wrap a job's wait for a run in this. If it turns out to be a deadlock, `future` gets the error."""
        wait = _Wait(caller, run, needs, future, self._clock.now() + FIRST_CHECK)
        self._waits.add(wait)
        self.wake(wait.check_at)
        try:
            yield
        finally:
            self._waits.remove(wait)
            if wait.entry_id:
                self._to_unlist.add(wait)
                self.wake()

    async def step(self) -> None:
        now = self._clock.now()
        due = [wait for wait in self._waits if wait.check_at <= now]
        ended = self._to_unlist.copy()
        edits: dict[str, dict[str, _Entry]] = {}
        for wait in (*due, *ended):
            wait.entry_id = wait.entry_id or self._env.unique_id()
            entry = _Entry(wait.caller.run_id, wait.caller.keys, 0 if wait in ended else now + LISTED_FOR)
            for name in wait.record_names:
                edits.setdefault(name, {})[wait.entry_id] = entry
        await await_all(*(self._edit(name, entries) for name, entries in edits.items()))
        self._to_unlist -= ended
        await await_all(*map(self._check, due))
        for wait in due:
            wait.check_at = now + wait.pause
            wait.pause = min(2 * wait.pause, LONGEST_PAUSE)
        self.wake(min((wait.check_at for wait in self._waits), default=NEVER))

    async def _check(self, wait: _Wait) -> None:
        waiters = await self._waiters_of(wait.caller, through_keys=True)
        if wait.run.id in waiters:
            # If this circle passes through a key, only the job whose awaited run needs that key is to get the error.
            error = deadlock_error(wait.run, (), await self._waiters_of(wait.caller, through_keys=False))
        else:
            error = deadlock_error(wait.run, wait.needs, waiters)
        if error and not wait.future.done():
            wait.future.set_exception(error)

    async def _edit(self, name: str, edits: dict[str, _Entry]) -> None:
        """Put entries in a record, and drop those that have expired. The record is deleted with its last entry."""
        while True:
            old = await self._store.read_one(name)
            new = Record(name, "")
            if entries := self._unexpired(_entries_of(old) | edits):
                until = max(entry.until for entry in entries.values())
                new = Record(name, self._env.unique_id(), LEFTOVERS, until, _ENTRIES.dump_json(entries).decode())
            if not (old or entries) or await self._store.swap_one(Change(old.version if old else "", new)) != "stale":
                return

    async def _waiters_of(self, caller: Details, *, through_keys: bool) -> Holders:
        """The caller, and every run that is waiting for it, directly or through others."""
        found = {caller.run_id: caller.keys}
        latest = found.copy()
        while latest:
            keys = {key for held in latest.values() for key in held} if through_keys else ()
            records = await await_all(*(self._store.read_one(PREFIX + each) for each in (*latest, *keys)))
            entries = [entry for record in records for entry in self._unexpired(_entries_of(record)).values()]
            latest = {entry.run_id: entry.keys for entry in entries if entry.run_id not in found}
            found |= latest
        return found

    def _unexpired(self, entries: Mapping[str, _Entry]) -> dict[str, _Entry]:
        now = self._clock.now()
        return {entry_id: entry for entry_id, entry in entries.items() if entry.until > now}


def _entries_of(record: Record | None) -> dict[str, _Entry]:
    with suppress(ValidationError):  # A damaged record is replaced at the next write.
        if record:
            return _ENTRIES.validate_json(record.value)
    return {}
