"""A store in this process's memory."""

import asyncio
import threading
from bisect import bisect_left, bisect_right, insort
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from heapq import merge
from itertools import islice, takewhile
from typing import Any, Generic, TypeVar

from fastapi_cron._util.clock import wall_time
from fastapi_cron.stores.base import (
    CHANGEABLE,
    HIDDEN,
    Change,
    Connection,
    Query,
    Record,
    Row,
    State,
    Store,
    Verdict,
    Wake,
    in_brief,
    in_turn,
    journal_prefix,
    queued_heads,
)

K = TypeVar("K", bound=Hashable)


class MemoryStore(Store):
    """Keeps nothing across restarts. Nodes in one process form a fleet if they are given the same object."""

    def __init__(self, now: Callable[[], int] = wall_time) -> None:
        self._now = now
        self._spaces: dict[str, _Space] = {}

    async def connect(self, namespace: str, *, create: bool = True) -> Connection:
        return MemoryConnection(self, namespace)

    def __str__(self) -> str:
        return "memory:// (this process only, nothing is kept)"


class _Index(dict[K, list[Any]], Generic[K]):
    """A sorted list for each key. A key is removed when its list becomes empty."""

    def add(self, key: K, item: Any) -> None:
        insort(self.setdefault(key, []), item)

    def remove(self, key: K, item: Any) -> None:
        items = self[key]
        del items[bisect_left(items, item)]
        if not items:
            del self[key]


class _Space:
    """One namespace's rows and records, with their indexes. Hold `lock` while reading or changing them."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.rows: dict[str, Row] = {}
        self.keys: dict[str, str] = {}
        self.ids: _Index[tuple[State, str, str]] = _Index()
        """Ids by state, and by a field's name and value. With an empty name, it has every row of the state."""
        self.labels: dict[str, tuple[str, ...]] = {}
        """Labels by id."""
        self.times: _Index[State] = _Index()
        """The `(since, id)` of rows, by state."""
        self.expiries: _Index[State] = _Index()
        """The `(due, id)` of rows that are neither queued nor running, by state."""
        self.queued: dict[str, _Index[int]] = {}
        """The `(due, id)` of queued rows, by lane and then by priority."""
        self.visible: set[str] = set()
        """The lanes of `queued` that are not hidden."""
        self.counts: Counter[tuple[str, State]] = Counter()
        self.records: dict[str, Record] = {}
        self.names: list[str] = []
        self.lanes: _Index[str] = _Index()
        self.listeners: dict[object, tuple[asyncio.AbstractEventLoop, Wake]] = {}

    def holder(self, row: Row) -> str:
        """The id of the row that holds this row's key, or the row's own id if the key is free."""
        return self.keys.get(row.key, row.id)

    def insert(self, row: Row) -> None:
        """Store a row unless its key is held. If it is stored already, it only gains its labels, if it has none."""
        stored = self.rows.get(row.id)
        if stored is None and self.holder(row) != row.id:
            return
        if stored:
            self.remove(stored)
        if row.labels:
            self.labels.setdefault(row.id, row.labels)
        self.add(stored or (row._replace(labels=()) if row.labels else row))

    def delete(self, row: Row) -> None:
        """Remove a row for good, with its labels and its journal."""
        self.remove(row)
        self.labels.pop(row.id, None)
        for record in self.scan(journal_prefix(row.id), "", len(self.names)):
            self.put(Record(record.name, ""))

    def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        start = max(bisect_left(self.names, prefix), bisect_right(self.names, after))
        names = map(self.names.__getitem__, range(start, min(start + limit, len(self.names))))
        return [self.records[name] for name in takewhile(lambda name: name.startswith(prefix), names)]

    def filed_under(self, row: Row) -> list[tuple[State, str, str]]:
        """The lists of `ids` that have this row."""
        labels = (("label", label) for label in self.labels.get(row.id, ()))
        return [(row.state, *each) for each in (("", ""), ("job", row.job), ("queue", row.queue), *labels)]

    def add(self, row: Row) -> None:
        self.rows[row.id] = row
        self.counts[row.queue, row.state] += 1
        self.times.add(row.state, (row.since, row.id))
        for name in self.filed_under(row):
            self.ids.add(name, row.id)
        if row.key:
            self.keys[row.key] = row.id
        if row.state == "queued":
            self.queued.setdefault(row.lane, _Index()).add(row.priority, (row.due, row.id))
            if not row.lane.startswith(HIDDEN):
                self.visible.add(row.lane)
        elif row.state != "running":
            self.expiries.add(row.state, (row.due, row.id))

    def remove(self, row: Row) -> None:
        del self.rows[row.id]
        self.counts[row.queue, row.state] -= 1
        self.times.remove(row.state, (row.since, row.id))
        for name in self.filed_under(row):
            self.ids.remove(name, row.id)
        self.keys.pop(row.key, None)
        if row.state == "queued":
            self.queued[row.lane].remove(row.priority, (row.due, row.id))
            if not self.queued[row.lane]:
                del self.queued[row.lane]
                self.visible.discard(row.lane)
        elif row.state != "running":
            self.expiries.remove(row.state, (row.due, row.id))

    def put(self, record: Record) -> None:
        old = self.records.pop(record.name, None)
        if old and old.lane:
            self.lanes.remove(old.lane, (old.due, old.name))
        if record.version:
            self.records[record.name] = record
            if record.lane:
                self.lanes.add(record.lane, (record.due, record.name))
            if not old:
                insort(self.names, record.name)
        elif old:
            del self.names[bisect_left(self.names, record.name)]

    def ready(self, lanes: Collection[str], now: int, limit: int, skip: Collection[str]) -> list[Row]:
        levels = (
            (self.rows[run_id] for _, run_id in takewhile(lambda item: item[0] <= now, items))
            for lane in lanes
            for items in self.queued.get(lane, _Index()).values()
        )
        rows = merge(*levels, key=in_turn)
        return list(islice((row for row in rows if row.group not in skip), limit))

    def candidates(self, query: Query, state: State) -> Iterable[str]:
        """Ids that may match, from the shortest index. They are newest first unless the query has `due_by`."""
        if query.key is not None:
            return [run_id] if (run_id := self.keys.get(query.key)) and self.rows[run_id].state == state else []
        names = [("", ""), ("job", query.job), ("queue", query.queue), *(("label", each) for each in query.labels)]
        ids = min((self.ids.get((state, name, value), []) for name, value in names if value is not None), key=len)
        end = len(ids) if query.before is None else bisect_left(ids, query.before)
        if query.due_by is not None and state in self.expiries:
            in_range = _between(self.expiries[state], query.due_from, query.due_by)
            if len(in_range) < end:
                return (self.expiries[state][index][1] for index in in_range)
        times = self.times.get(state, [])
        if len(in_range := _between(times, query.since_from, query.since_by)) < end // 10:
            return sorted((times[index][1] for index in in_range), reverse=True)
        return (ids[index] for index in reversed(range(end)))

    def matching(self, query: Query) -> list[Row]:
        before = query.before
        if query.spare:
            history = self.ids.get((query.states[0], "job", query.job or ""), [])
            oldest_spared = history[-query.spare] if len(history) >= query.spare else ""
            before = oldest_spared if before is None else min(before, oldest_spared)
            query = replace(query, before=before)
        ids = merge(*(self.candidates(query, state) for state in query.states), reverse=True)
        rows = (
            row
            for row in map(self.rows.__getitem__, ids)
            if (before is None or row.id < before)
            and (query.job is None or row.job == query.job)
            and (query.queue is None or row.queue == query.queue)
            and (query.token is None or row.token == query.token)
            and (query.due_from is None or row.due >= query.due_from)
            and (query.due_by is None or row.due <= query.due_by)
            and (query.since_from is None or row.since >= query.since_from)
            and (query.since_by is None or row.since <= query.since_by)
            and all(label in self.labels.get(row.id, ()) for label in query.labels)
        )
        return sorted(islice(rows, query.limit), reverse=True)


def _between(entries: list[tuple[int, str]], first: int | None, last: int | None) -> range:
    """The positions of the sorted entries whose instant lies between these two, which are both included."""
    start = 0 if first is None else bisect_left(entries, (first,))
    return range(start, len(entries) if last is None else bisect_left(entries, (last + 1,)))


def _in_form(rows: list[Row], brief: bool) -> list[Row]:
    return list(map(in_brief, rows)) if brief else rows


class MemoryConnection(Connection):
    """One namespace of a `MemoryStore`."""

    def __init__(self, store: MemoryStore, namespace: str) -> None:
        self._space = store._spaces.setdefault(namespace, _Space())
        self._now = store._now

    async def now(self) -> int:
        return self._now()

    async def insert(self, rows: Sequence[Row]) -> list[str]:
        return self.put(rows)

    def put(self, rows: Sequence[Row]) -> list[str]:
        """A synchronous `insert`, which any thread may call."""
        space = self._space
        holders = []
        with space.lock:
            for row in rows:
                space.insert(row)
                holders.append(row.id if row.id in space.rows else space.holder(row))
        self._announce(rows)
        return holders

    async def update(self, rows: Sequence[tuple[str, Row]]) -> list[bool]:
        space = self._space
        done = []
        with space.lock:
            for expected, row in rows:
                old = space.rows.get(row.id)
                done.append(old is not None and old.token in (expected, row.token) and space.holder(row) == row.id)
                if old and done[-1]:
                    space.remove(old)
                    space.add(old._replace(**{name: getattr(row, name) for name in CHANGEABLE}))
        self._announce(row for _, row in rows)
        return done

    async def renew(self, claims: Sequence[tuple[str, str]], until: int) -> list[bool]:
        rows = self._space.rows
        with self._space.lock:
            found = [(rows.get(run_id), token) for run_id, token in claims]
            held = [row is not None and row.state == "running" and row.token == token for row, token in found]
            for (run_id, _), kept in zip(claims, held, strict=True):
                if kept:
                    rows[run_id] = rows[run_id]._replace(due=until)
        return held

    async def peek(
        self,
        lanes: Collection[str],
        now: int,
        limit: int,
        skip: Collection[str] = (),
        each: bool = False,
        brief: bool = False,
    ) -> list[Row]:
        skipped = set(skip)
        with self._space.lock:
            parts = [[lane] for lane in lanes] if each else [lanes]
            rows = [row for part in parts for row in self._space.ready(part, now, limit, skipped)]
        return _in_form(sorted(rows, key=in_turn), brief)

    async def claim(self, lanes: Collection[str], now: int, limit: int, token: str, until: int) -> list[Row]:
        space = self._space
        claimed = []
        with space.lock:
            for row in space.ready(lanes, now, limit, ()):
                space.remove(row)
                claimed.append(row._replace(state="running", due=until, since=now, token=token))
                space.add(claimed[-1])
        return claimed

    async def heads(self) -> dict[str, int]:
        space = self._space
        with space.lock:
            heads = {lane: min(items[0][0] for items in space.queued[lane].values()) for lane in space.visible}
            return heads | {lane: items[0][0] for lane, items in space.lanes.items()}

    async def fetch(self, ids: Sequence[str], brief: bool = False) -> list[Row]:
        with self._space.lock:
            return _in_form([self._space.rows[run_id] for run_id in set(ids) if run_id in self._space.rows], brief)

    async def find(self, query: Query) -> list[Row]:
        with self._space.lock:
            return _in_form(self._space.matching(query), query.brief)

    async def delete(self, queries: Sequence[Query]) -> list[int]:
        counts = []
        with self._space.lock:
            for query in queries:
                rows = self._space.matching(query)
                counts.append(len(rows))
                for row in rows:
                    self._space.delete(row)
        return counts

    async def count(self) -> dict[tuple[str, State], int]:
        with self._space.lock:
            return dict(+self._space.counts)

    async def read(self, names: Sequence[str]) -> list[Record]:
        with self._space.lock:
            return [self._space.records[name] for name in set(names) if name in self._space.records]

    async def scan(self, prefix: str, after: str, limit: int) -> list[Record]:
        with self._space.lock:
            return self._space.scan(prefix, after, limit)

    async def due(self, lanes: Collection[str], now: int, limit: int) -> list[Record]:
        with self._space.lock:
            entries = sorted(entry for lane in lanes for entry in self._space.lanes.get(lane, [])[:limit])
            return [self._space.records[name] for due, name in entries if due <= now]

    async def swap(self, changes: Sequence[Change]) -> list[Verdict]:
        space = self._space
        verdicts: list[Verdict] = []
        with space.lock:
            for expected, record, row in changes:
                old = space.records.get(record.name)
                if (old.version if old else "") not in (expected, record.version):
                    verdicts.append("stale")
                elif row and row.id not in space.rows and space.holder(row) != row.id:
                    verdicts.append("taken")
                else:
                    verdicts.append("applied")
                    space.put(record)
                    if row and row.id not in space.rows:
                        space.insert(row)
        self._announce(change.row for change in changes if change.row)
        return verdicts

    async def listen(self, wake: Wake) -> None:
        self._space.listeners[self] = asyncio.get_running_loop(), wake

    async def notify(self, hints: Mapping[str, int] | None = None) -> None:
        self._wake_others(hints)

    async def close(self) -> None:
        self._space.listeners.pop(self, None)

    def _announce(self, rows: Iterable[Row]) -> None:
        if heads := queued_heads(rows):
            self._wake_others(heads)

    def _wake_others(self, heads: Mapping[str, int] | None) -> None:
        for connection, (loop, wake) in list(self._space.listeners.items()):
            if connection is not self:
                with suppress(RuntimeError):  # Its loop has closed.
                    loop.call_soon_threadsafe(wake, heads)
