"""A workflow's journal, as one execution of the workflow reads it and adds to it."""

import asyncio
from collections.abc import Callable, Iterable

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.flows.entries import (
    Entry,
    Kind,
    Result,
    Sent,
    entry_name,
    items_prefix,
    log_prefix,
    signals_prefix,
)
from fastapi_cron._engine.runs.ids import created_at
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron.errors import Fail
from fastapi_cron.stores.base import Change, Record

DAMAGED = "its journal is damaged or incomplete, so a replay might repeat finished steps. Enqueue a new run."


class Outdated(Exception):
    """Someone else has written what this execution was about to write. The workflow is replayed, and reads it."""


class Journal:
    """Holds the entries and the signals of one run.

    A call's *rank* is the order in which it returned to the workflow. It is stored with the next entry that is made, so
    a call has a rank exactly if the workflow went on to act after seeing what the call returned.
    """

    def __init__(self, env: Environment, store: StoreClient, run: RunData) -> None:
        self.run = run
        self.entries: dict[str, Entry] = {}
        self.ranks: dict[str, int] = {}
        self.has_grown = False
        """Whether this execution has written anything."""
        self._env = env
        self._store = store
        self._returned: list[str] = []
        """The calls that have returned and have no rank yet."""
        self._signals: dict[str, Sent] = {}
        """Every signal, by the name of its record."""
        self._untaken: dict[str, list[str]] = {}
        """The names of the records that no wait has taken, newest first, by their `signals_prefix`."""
        self._signals_as_of: int | None = None
        self._reading = asyncio.Lock()

    async def load(self) -> None:
        """Read what earlier executions have stored."""
        now = self._env.clock.now()
        records = await self._store.scan_all(log_prefix(self.run.id))
        calls = entry_name(self.run.id)
        entries = [Entry.read(record) for record in records if record.name.startswith(calls)]
        for entry in sorted(entries, key=lambda entry: entry.number):
            self.entries[entry.id] = entry
            self._rank(entry.after)
        self._adopt_signals(records[len(entries) :], now)

    def returned(self, call: str) -> None:
        """Record that a call has returned to the workflow."""
        if call not in self.ranks:
            self._returned.append(call)

    def add(self, call: str, kind: Kind, name: str, key: str | None) -> Entry:
        """A new entry, which the caller must then store."""
        after = tuple(self._returned)
        self._returned.clear()
        self._rank(after)
        entry = self.entries[call] = Entry(kind, name, len(self.entries), self._env.clock.now(), key, after, id=call)
        return entry

    def change(self, entry: Entry) -> Change:
        """The change that stores an entry."""
        self.has_grown = True
        return entry.change(self.run.id, self._env.unique_id())

    async def write(self, entry: Entry) -> None:
        """Store an entry. Raises `Outdated` if it has changed since it was read."""
        if await self._store.swap_one(self.change(entry)) != "applied":
            raise Outdated

    async def reread(self, entry: Entry) -> Entry:
        """An entry as it is now."""
        if (record := await self._store.read_one(entry_name(self.run.id, entry.id))) is None:
            raise Outdated
        self.entries[entry.id] = Entry.read(record)
        return self.entries[entry.id]

    async def edit(self, entry: Entry, edit: Callable[[Entry], None]) -> Entry:
        """Change an entry that relays may be changing too, and return it."""
        while True:
            edit(entry)
            if await self._store.swap_one(self.change(entry)) == "applied":
                return entry
            entry = await self.reread(entry)

    async def results_of(self, entry: Entry) -> list[Result]:
        """The results of a map that has ended, in order. Of a step that was reopened, the latest counts."""
        records = await self._store.scan_all(items_prefix(self.run.id, entry.id))
        latest = {record.name.rpartition("/")[0]: record for record in records}
        if len(latest) != entry.size:
            raise Fail(DAMAGED)
        return list(map(Result.read, latest.values()))

    def expect_signals(self) -> None:
        """Record that signals may have been sent since they were last read."""
        self._signals_as_of = None

    async def next_signal_at(self, signal: str, deadline: int | None, now: int) -> int | None:
        """When the oldest signal of this name was sent that no wait has taken."""
        async with self._reading:
            as_of = self._signals_as_of
            # A wait times out only on the strength of a read that began after its deadline.
            if as_of is None or (deadline is not None and as_of < deadline <= now):
                self._adopt_signals(await self._store.scan_all(signals_prefix(self.run.id)), now)
        return self.oldest_untaken(signal)

    def oldest_untaken(self, signal: str) -> int | None:
        """Like `next_signal_at`, from what has been read already."""
        names = self._untaken.get(signals_prefix(self.run.id, signal))
        return created_at(self._signals[names[-1]].id) if names else None

    def take_signal(self, signal: str) -> str:
        """Take that signal, and return the name of its record."""
        return self._untaken[signals_prefix(self.run.id, signal)].pop()

    def signal_value(self, record: str) -> str:
        """The value of a signal that a wait has taken, as JSON."""
        return self._signals[record].value

    def _rank(self, calls: Iterable[str]) -> None:
        for call in calls:
            self.ranks.setdefault(call, len(self.ranks))

    def _adopt_signals(self, records: list[Record], as_of: int) -> None:
        self._signals_as_of = as_of
        if not (new := {record.name: Sent.read(record) for record in records if record.name not in self._signals}):
            return
        self._signals |= new
        taken = {entry.signal for entry in self.entries.values()}
        for name in new.keys() - taken:
            self._untaken.setdefault(name[: name.rindex("/") + 1], []).append(name)
        for names in self._untaken.values():
            names.sort(key=self._signals.__getitem__, reverse=True)
