"""The tables, and the queries that both dialects share, in SQLAlchemy Core. Each query is built only once."""

from abc import ABC, abstractmethod
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

from sqlalchemy import (
    ColumnElement,
    CompoundSelect,
    FromClause,
    Select,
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

from fastapi_cron.stores.base import COLUMNS, STATES, Query, Record, State
from fastapi_cron.stores.common import Index, index_for, sql_conditions

ROW_COLUMNS = tuple({"group": "grp", "key": "run_key"}.get(field, field) for field in COLUMNS)
"""The column for each field of a `Row`, in order. Two fields are renamed, because they are reserved words in SQL."""

runs = table("fastapi_cron_runs", column("space"), *map(column, ROW_COLUMNS))
records = table("fastapi_cron_records", column("space"), *map(column, Record._fields))
versions = table("fastapi_cron_schema", column("version"))

ROW = [runs.c[field] for field in ROW_COLUMNS]
LIMIT: ColumnElement[Any] = bindparam("limit")
ONE: ColumnElement[Any] = literal_column("1")
VERSION = select(func.max(versions.c.version))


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
DUE = (
    _records(records.c.lane != constant(""), records.c.lane == bindparam("lane"), records.c.due <= bindparam("now"))
    .order_by(records.c.due)
    .limit(LIMIT)
)


class Match(NamedTuple):
    """The statements for every `Query` that has the same states and the same kinds of condition."""

    ids: Select[Any]
    rows: Select[Any]
    condition: str
    """The query as an SQL condition, with which a delete checks that a row still matches."""


class Reads(ABC):
    """Builds the shared queries. A subclass supplies its dialect's way to pass a list and to choose an index."""

    indexed_id = "id"
    """The SQL expression for the id in the secondary indexes."""

    def __init__(self) -> None:
        self._match = lru_cache(256)(self._build_match)

    @abstractmethod
    def is_in(self, value: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
        """Return the condition that `value` is in the list that `parameter` holds."""

    @abstractmethod
    def use_index(self, index: Index, query: Select[Any]) -> Select[Any]:
        """Make a query of the runs use one index, whatever the statistics say."""

    @abstractmethod
    def rows_of(self, ids: Select[Any]) -> Select[Any]:
        """Select the runs with these ids, through the primary key."""

    @abstractmethod
    def holders(self) -> Select[Any]:
        """Select the id and the key of each run that holds one of `:keys`."""

    @abstractmethod
    def count_state(self, state: State) -> Select[Any]:
        """Select the queue, the state and the number of runs, for a state other than `running`."""

    @cached_property
    def fetch(self) -> Select[Any]:
        """Selects the runs in `:ids`."""
        return select(*ROW).where(in_namespace(runs), self.is_in(runs.c.id, "ids"))

    @cached_property
    def read(self) -> Select[Any]:
        """Selects the records in `:names`."""
        return _records(self.is_in(records.c.name, "names"))

    @cached_property
    def stored_and_holders(self) -> CompoundSelect[Any]:
        """Selects the same as `holders`, plus each of `:ids` that is stored, paired with an empty key."""
        return union_all(self.fetch.with_only_columns(runs.c.id, constant("")), self.holders())

    @cached_property
    def count(self) -> CompoundSelect[Any]:
        """Selects the number of runs by queue and state."""
        return union_all(
            self.count_index("running", "running"), *(self.count_state(state) for state in STATES if state != "running")
        )

    def count_index(self, index: Index, state: State) -> Select[Any]:
        """Select the same as `count_state`, by reading each of the state's entries in an index."""
        return self._in_state(index, state, runs.c.queue, constant(state), func.count()).group_by(runs.c.queue)

    def matching(self, query: Query) -> tuple[Match, dict[str, Any]]:
        """Return the statements for a query that names at least one state, and their parameters."""
        given, values = sql_conditions(query, self.indexed_id)
        indexes = tuple((state, index_for(query, state)) for state in STATES if state in query.states)
        return self._match(indexes, tuple(given), query.spare > 0), values

    def _build_match(self, indexes: tuple[tuple[State, Index], ...], given: tuple[str, ...], spare: bool) -> Match:
        indexed_id: ColumnElement[str] = literal_column(self.indexed_id)
        parts = []
        for state, index in indexes:
            part = self._in_state(index, state, runs.c.id).correlate(None)
            if spare:
                newest = part.where(runs.c.job == bindparam("job")).order_by(indexed_id.desc())
                part = part.where(indexed_id <= newest.limit(ONE).offset(bindparam("spare")).scalar_subquery())
            order = runs.c.due if index == "expiry" else indexed_id.desc()
            parts.append(part.where(*map(text, given)).order_by(order).limit(LIMIT))
        matches = union_all(*parts).subquery("matches")
        ids = select(matches.c.id).order_by(matches.c.id.desc()).limit(LIMIT)
        condition = and_(column("state").in_([constant(state) for state, _ in indexes]), *map(text, given))
        return Match(ids, self.rows_of(ids), str(condition))

    def _in_state(self, index: Index, state: State, *columns: ColumnElement[Any]) -> Select[Any]:
        return self.use_index(index, select(*columns).where(in_namespace(runs), runs.c.state == constant(state)))
