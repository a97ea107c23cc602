"""Choosing the indexes that answer a `Query`.

SQLite's planner cannot tell a rare label or job from a common one. When several indexes could serve a query, each is
therefore tried on a growing number of entries, and the first that gives the whole answer is used.
"""

import sqlite3
from dataclasses import replace
from typing import NamedTuple

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import STATES, Query, State
from fastapi_cron.stores.common import sql_conditions
from fastapi_cron.stores.sqlite.batches import select
from fastapi_cron.stores.sqlite.schema import ENDED, EXPIRING, LABELS, LASTING, RUNS

FIRST_TRIAL = 64
"""The number of entries on which an index is tried first."""
TRIAL_GROWTH = 4
NEWEST_FIRST = "id DESC"


class _Scan(NamedTuple):
    """A range of one index. A plan is a list of scans that hold every match between them, each match once."""

    source: str
    """The tables, of which the runs are named `run`, and the conditions that bound the range."""
    order: str = NEWEST_FIRST
    stops_early: bool = True
    """Whether the first matches are the ones to return. Otherwise, the whole range has to be read and sorted."""


def matching(db: sqlite3.Connection, space: str, query: Query) -> tuple[str, dict[str, object]]:
    """SQL for the rowids that match a query, and its arguments."""
    if query.spare:
        query = replace(query, before=_oldest_spared(db, space, query))
    planner = _Planner(space, query)
    parts = [
        f"""SELECT * FROM (SELECT run.rowid AS place, id FROM {scan.source} AND {planner.conditions}
            ORDER BY {scan.order} LIMIT :limit)"""
        for scan in planner.choose(db)
    ]
    return f"SELECT place FROM ({' UNION ALL '.join(parts)}) ORDER BY id DESC LIMIT :limit", planner.arguments


def _oldest_spared(db: sqlite3.Connection, space: str, query: Query) -> str:
    """The id that the query's rows must precede, given its `spare` and its `before`."""
    history = _Planner(space, Query(query.states, query.job, spare=query.spare))
    source = f"{history.newest(query.states[0]).source} AND job = :job ORDER BY id DESC LIMIT 1 OFFSET :spare - 1"
    found = select(db, "id", f"(SELECT id FROM {source})", history.arguments)
    oldest: str = found[0][0] if found else ""
    return oldest if query.before is None else min(oldest, query.before)


class _Planner:
    """Lists the plans for a query, and chooses among them. `space` is the SQL for the namespace's number."""

    def __init__(self, space: str, query: Query) -> None:
        self._space = space
        self._query = query
        self._states = [state for state in STATES if state in query.states]
        self._ended = [state for state in self._states if state not in ("queued", "running")]
        self._given, self.arguments = sql_conditions(query)
        self._labels = {f"label{number}": label for number, label in enumerate(query.labels)}
        self.arguments |= self._labels
        labelled = f"SELECT 1 FROM {LABELS} WHERE space = run.space AND id = run.id AND label = "
        has_labels = [f"EXISTS ({labelled}:{name})" for name in self._labels]
        self.conditions = " AND ".join([_in_states(self._states), *self._given, *has_labels])
        """All of the query's conditions, as SQL."""

    def choose(self, db: sqlite3.Connection) -> list[_Scan]:
        """Return a plan whose cost is within a small factor of the best plan's."""
        plans = self._plans()
        if len(plans) == 1:
            return plans[0]
        entries = FIRST_TRIAL
        while True:
            for plan in plans:
                if all(self._suffices(db, scan, entries) for scan in plan):
                    return plan
            entries *= TRIAL_GROWTH

    def newest(self, state: State, field: str | None = None) -> _Scan:
        """A scan of one state's rows, newest first. It reads the index of `field`, by default the best one known."""
        field = field or self._fields()[0]
        if state == "running" or field == "state":
            return _Scan(self._source("state", f"state = '{state}'", "id"))
        return _Scan(self._source(field, f"state = '{state}' AND state <> 'running'", field, "id"))

    def _fields(self) -> list[str]:
        """The fields that the query fixes, among those whose indexes are in order of id."""
        return [field for field in ("job", "queue") if getattr(self._query, field) is not None] or ["state"]

    def _plans(self) -> list[list[_Scan]]:
        query = self._query
        if query.key is not None:
            return [[_Scan(self._source("key", "key <> ''", "key"))]]
        plans = []
        unfinished = [self.newest(state) for state in self._states if state not in self._ended]
        if self._ended and query.due_by is not None:
            plans.append([_Scan(self._source(*index, "due"), "due") for index in self._due_indexes()] + unfinished)
        plans += [[self._labelled(name)] for name in self._labels]
        if self._ended and (query.since_from is not None or query.since_by is not None):
            sources = [self._source("since", f"state = '{state}' AND {ENDED}", "since") for state in self._ended]
            plans.append([_Scan(source, stops_early=False) for source in sources] + unfinished)
        return plans + [[self.newest(state, field) for state in self._states] for field in self._fields()]

    def _due_indexes(self) -> list[tuple[str, str]]:
        """The indexes that the query's range of `due` reaches, each with the condition that makes it usable."""
        if (self._query.due_by or 0) < NEVER:
            return [("expiry", EXPIRING)]
        if (self._query.due_from or 0) >= NEVER:
            return [("lasting", LASTING)]
        return [("expiry", EXPIRING), ("lasting", LASTING)]

    def _labelled(self, name: str) -> _Scan:
        tables = f"{LABELS} CROSS JOIN {RUNS} AS run INDEXED BY {RUNS}_id USING (space, id)"
        return _Scan(" AND ".join([f"{tables} WHERE space = {self._space} AND label = :{name}", *self._on("id")]))

    def _source(self, index: str, condition: str, *columns: str) -> str:
        """SQL for the entries of an index that meet `condition`, and the query's conditions on `columns`."""
        table = f"{RUNS} AS run INDEXED BY {RUNS}_{index} WHERE space = {self._space}"
        # SQLite bounds its search by the first suitable condition, so the query's own come before the index's.
        return " AND ".join([table, *self._on(*columns), condition])

    def _on(self, *columns: str) -> list[str]:
        return [condition for condition in self._given if condition.partition(" ")[0] in columns]

    def _suffices(self, db: sqlite3.Connection, scan: _Scan, entries: int) -> bool:
        """Whether a scan's part of the answer lies within its first `entries`."""
        arguments = {**self.arguments, "entries": entries}
        if not db.execute(f"SELECT 1 FROM {scan.source} LIMIT 1 OFFSET :entries", arguments).fetchall():
            return True
        if not scan.stops_early or entries < self._query.limit:
            return False
        first = f"SELECT {self.conditions} AS matches FROM {scan.source} ORDER BY {scan.order} LIMIT :entries"
        return bool(
            db.execute(f"SELECT 1 FROM ({first}) WHERE matches LIMIT 1 OFFSET :limit - 1", arguments).fetchall()
        )


def _in_states(states: list[State]) -> str:
    # The plus sign keeps SQLite from searching by this condition, rather than by the scan's own.
    return f"+state IN ({', '.join(map(repr, states))})"
