"""The tables, and the queries that both dialects share, in SQLAlchemy Core. Each query is built only once."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Literal

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    FromClause,
    Select,
    TextClause,
    and_,
    bindparam,
    column,
    func,
    literal_column,
    select,
    table,
    text,
    union_all,
)

from fastapi_cron.stores.base import BRIEF, CHANGEABLE, COLUMNS, STATES, Query, Record, State
from fastapi_cron.stores.common import sql_conditions
from fastapi_cron.stores.sql.plans import RANGES, Index, Plan

ROW_COLUMNS = tuple({"group": "grp", "key": "run_key"}.get(field, field) for field in COLUMNS)
"""The column for each field of a `Row`, in order. Two fields are renamed, because they are reserved words in SQL."""
CHANGEABLE_COLUMNS = tuple(ROW_COLUMNS[COLUMNS.index(field)] for field in CHANGEABLE)

runs = table("fastapi_cron_runs", column("space"), *map(column, ROW_COLUMNS))
records = table("fastapi_cron_records", column("space"), *map(column, Record._fields))
labels = table("fastapi_cron_labels", column("space"), column("label"), column("id"))

ROW = [runs.c[field] for field in ROW_COLUMNS]
LIMIT: ColumnElement[Any] = bindparam("limit")
ONE: ColumnElement[Any] = literal_column("1")


def in_namespace(source: FromClause) -> ColumnElement[bool]:
    """Return the condition that a row is in the namespace whose number is `:space`."""
    return source.c.space == bindparam("space")


def constant(word: str) -> ColumnElement[str]:
    """Write a trusted word into the SQL as a literal, so that a prepared plan can match it to a partial index."""
    return literal_column(f"'{word}'")


def _records(*conditions: ColumnElement[bool]) -> Select[Any]:
    return select(*records.c[Record._fields]).where(in_namespace(records), *conditions)


SCAN = (
    _records(records.c.name.between(bindparam("first"), bindparam("last")), records.c.name > bindparam("after"))
    .order_by(records.c.name)
    .limit(LIMIT)
)
NAMES = SCAN.with_only_columns(records.c.name)

SERVED: dict[Index, tuple[str, ...]] = {
    "running": ("before",),
    "state": ("before",),
    "queue": ("before", "queue"),
    "job": ("before", "job"),
    "since": ("since_from", "since_by"),
    "expiry": ("due_from", "due_by"),
    "late_expiry": ("due_from", "due_by"),
}
"""The conditions of a `Query` that narrow the part of each index that is read."""


@dataclass(frozen=True)
class Shape:
    """A `Query` without its values. Queries with the same shape share their statements."""

    states: tuple[State, ...]
    conditions: tuple[str, ...]
    """SQL conditions on a run's columns. Each ends with the name of its parameter."""
    labels: int
    """The number of labels. Their parameters are `:label0`, `:label1` and so on."""
    spare: bool

    @cached_property
    def condition(self) -> str:
        """The states and the conditions as SQL, with which a delete checks that a row still matches."""
        return str(and_(column("state").in_(list(map(constant, self.states))), *map(text, self.conditions)))

    def only(self, *parameters: str) -> list[TextClause]:
        """Return the conditions that have these parameters."""
        return [text(sql) for sql in self.conditions if sql.partition(":")[2] in parameters]


class Reads(ABC):
    """Builds the shared queries. A subclass supplies its dialect's way to pass a list and to choose an index."""

    indexed_id = "id"
    """The SQL expression for the id in the secondary indexes."""
    brief_body: ColumnElement[Any] = literal_column(f"SUBSTR(body, 1, {BRIEF})")
    """The SQL expression for the first `BRIEF` characters of the body. Any further characters are cut off later."""

    def __init__(self) -> None:
        self.ids = lru_cache(256)(self._ids)
        self.rows = lru_cache(256)(self._rows)
        self.probe = lru_cache(256)(self._probe)

    @abstractmethod
    def is_in(self, value: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
        """Return the condition that `value` is in the list that `parameter` holds."""

    @abstractmethod
    def use_index(self, index: Index | Literal["primary"], query: Select[Any]) -> Select[Any]:
        """Make a query of the runs use one index, whatever the statistics say."""

    def read_in_order(self, index: Index, state: State, ids: Select[Any]) -> Select[Any]:
        """Adapt a sorted and limited query of one index. The result may have further ids, in any order."""
        return ids

    def use_label_index(self, source: FromClause, query: Select[Any]) -> Select[Any]:
        """Make a query of the labels table, or of an alias of it, use the primary key `(space, label, id)`."""
        return query

    @abstractmethod
    def rows_of(self, ids: Select[Any]) -> Select[Any]:
        """Select the runs with these ids, through the primary key."""

    @abstractmethod
    def holders(self) -> Select[Any]:
        """Select the id and the key of each run that holds one of `:keys`."""

    @cached_property
    def fetch(self) -> Select[Any]:
        """Selects the runs in `:ids`."""
        return select(*ROW).where(in_namespace(runs), self.is_in(runs.c.id, "ids"))

    @cached_property
    def fetch_brief(self) -> Select[Any]:
        """Selects the same as `fetch`, in brief."""
        return self.in_brief(self.fetch)

    @cached_property
    def read(self) -> Select[Any]:
        """Selects the records in `:names`."""
        return _records(self.is_in(records.c.name, "names"))

    @cached_property
    def stored_and_holders(self) -> CompoundSelect[Any]:
        """Selects the same as `holders`, plus each of `:ids` that is stored, paired with an empty key."""
        return union_all(self.fetch.with_only_columns(runs.c.id, constant("")), self.holders())

    def in_brief(self, rows: Select[Any]) -> Select[Any]:
        """Make a query of whole runs leave out the arguments and most of the body."""
        shortened = {"args": constant(""), "body": self.brief_body}
        columns = [shortened.get(each.name, each) for each in ROW]
        return rows.with_only_columns(*columns)

    def shape(self, query: Query) -> tuple[Shape, dict[str, Any]]:
        """Return the shape of a query that names at least one state, and its parameters."""
        conditions, values = sql_conditions(query, self.indexed_id, "run_key")
        values |= {f"label{position}": label for position, label in enumerate(query.labels)}
        states = tuple(state for state in STATES if state in query.states)
        return Shape(states, tuple(conditions), len(query.labels), query.spare > 0), values | {"keys": [query.key]}

    def _rows(self, shape: Shape, plan: Plan, windowed: bool, brief: bool) -> Select[Any]:
        """Select the runs whose ids `_ids` selects."""
        rows = self.rows_of(self.ids(shape, plan, windowed))
        return self.in_brief(rows) if brief else rows

    def _ids(self, shape: Shape, plan: Plan, windowed: bool) -> Select[Any]:
        """Select the ids of up to `:limit` matches. A `windowed` query reads no id that is less than `:oldest`."""
        indexed_id: ColumnElement[str] = literal_column(self.indexed_id)
        spared = []
        if shape.spare:
            history = self._ids_in_state("job", shape.states[0]).where(*shape.only("job")).correlate(None)
            newest = history.order_by(indexed_id.desc()).limit(ONE).offset(bindparam("spare"))
            spared.append(indexed_id <= newest.scalar_subquery())

        def further_conditions(run_id: ColumnElement[Any]) -> list[ColumnElement[bool]]:
            return [self._has_label(run_id, position) for position in range(shape.labels) if position != plan.label]

        if not plan.indexes:
            ids = self._labelled(shape, plan.label) if plan.label is not None else self._holder()
            run_id = ids.selected_columns.id
            # As a scalar subquery, the check is one lookup for each id. The server cannot turn it into a join.
            run = select(ONE).where(in_namespace(runs), runs.c.id == run_id).correlate_except(runs)
            run = self.use_index("primary", run.where(text(f"({shape.condition}) IS TRUE"), *spared))
            ids = ids.where(run.scalar_subquery().is_not(None), *further_conditions(run_id))
            return (ids.where(run_id >= bindparam("oldest")) if windowed else ids).limit(LIMIT)
        parts = []
        for state, index in plan.indexes:
            part = self._ids_in_state(index, state).correlate(None)
            part = part.where(*map(text, shape.conditions), *spared, *further_conditions(runs.c.id))
            if windowed:
                part = part.where(indexed_id >= bindparam("oldest"))
            any_will_do = RANGES.get(index) == "due" and shape.only("due_by")
            part = part.order_by(runs.c.due if any_will_do else indexed_id.desc()).limit(LIMIT)
            parts.append(self.read_in_order(index, state, part))
        return _newest(parts)

    def _probe(self, shape: Shape, plans: tuple[Plan, ...]) -> CompoundSelect[Any]:
        """Select each plan's position, how many entries it may read (up to `:limit`), and the least id among those."""
        probes: list[Select[Any, int, Any]] = []
        for position, plan in enumerate(plans):
            if plan.label is not None:
                entries = self._labelled(shape, plan.label).limit(LIMIT)
            else:
                entries = _newest([self._entries(shape, state, index) for state, index in plan.indexes])
            probes.append(select(literal_column(str(position)), func.count(), func.min(entries.subquery().c.id)))
        return union_all(*probes)

    def _entries(self, shape: Shape, state: State, index: Index) -> Select[Any]:
        order = runs.c[RANGES[index]] if index in RANGES else literal_column(self.indexed_id).desc()
        entries = self._ids_in_state(index, state).where(*shape.only(*SERVED[index]))
        return self.read_in_order(index, state, entries.order_by(order).limit(LIMIT))

    def _holder(self) -> Select[Any]:
        return select(self.holders().subquery("holder").c.id)

    def _labelled(self, shape: Shape, position: int) -> Select[Any]:
        ids = select(labels.c.id).where(in_namespace(labels), labels.c.label == bindparam(f"label{position}"))
        if shape.only("before"):
            ids = ids.where(labels.c.id < bindparam("before"))
        return self.use_label_index(labels, ids.order_by(labels.c.id.desc()).correlate(None))

    def _has_label(self, run_id: ColumnElement[Any], position: int) -> ColumnElement[bool]:
        other = labels.alias(f"other{position}")
        entry = select(ONE).where(in_namespace(other), other.c.label == bindparam(f"label{position}"))
        entry = self.use_label_index(other, entry.where(other.c.id == run_id))
        return entry.correlate_except(other).scalar_subquery().is_not(None)

    def _ids_in_state(self, index: Index, state: State) -> Select[Any]:
        return self.use_index(index, select(runs.c.id).where(in_namespace(runs), runs.c.state == constant(state)))


def _newest(parts: list[Select[Any]]) -> Select[Any]:
    matches = union_all(*parts).subquery("matches")
    return select(matches.c.id).order_by(matches.c.id.desc()).limit(LIMIT)
