"""The tables, and the reads that both dialects share, in SQLAlchemy Core. Each is built and compiled once."""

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

from fastapi_cron.stores.base import STATES, Query, Record, State
from fastapi_cron.stores.common import Index, index_for, sql_conditions

FIELDS = "id", "job", "queue", "priority", "grp", "args", "lane", "state", "due", "since", "token", "run_key", "body"
"""The columns that make up a `Row`."""

runs = table("fastapi_cron_runs", column("space"), *map(column, FIELDS))
records = table("fastapi_cron_records", column("space"), *map(column, Record._fields))
versions = table("fastapi_cron_schema", column("version"))

ROW = [runs.c[field] for field in FIELDS]
LIMIT: ColumnElement[Any] = bindparam("limit")
ONE: ColumnElement[Any] = literal_column("1")
VERSION = select(func.max(versions.c.version))


def here(source: FromClause) -> ColumnElement[bool]:
    """The condition that keeps to the namespace in `:space`."""
    return source.c.space == bindparam("space")


def constant(word: str) -> ColumnElement[str]:
    """One of our own words, written into the SQL so that a prepared plan can match it to a partial index."""
    return literal_column(f"'{word}'")


def _records(*conditions: ColumnElement[bool]) -> Select[Any]:
    return select(*records.c[Record._fields]).where(here(records), *conditions)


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
    """The statements for one shape of `Query`."""

    ids: Select[Any]
    rows: Select[Any]
    still: str
    """A condition that the rows meet."""


class Reads(ABC):
    """A dialect says how to pass a list and how to reach an index. The rest is the same."""

    indexed_id = "id"
    """The id, as the indexes other than the primary key have it."""

    def __init__(self) -> None:
        self._match = lru_cache(256)(self._build_match)

    @abstractmethod
    def among(self, value: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
        """Whether a value is in a list."""

    @abstractmethod
    def through(self, index: Index, query: Select[Any]) -> Select[Any]:
        """Make a query of the runs use one index, whatever the statistics say."""

    @abstractmethod
    def rows_of(self, ids: Select[Any]) -> Select[Any]:
        """The runs with these ids, found by the primary key."""

    @abstractmethod
    def holders(self) -> Select[Any]:
        """The id and the key of each run that holds one of `:keys`."""

    @abstractmethod
    def tally(self, state: State) -> Select[Any]:
        """The queue, the state and the number of the runs in a state other than `running`."""

    @cached_property
    def fetch(self) -> Select[Any]:
        """The runs in `:ids`."""
        return select(*ROW).where(here(runs), self.among(runs.c.id, "ids"))

    @cached_property
    def read(self) -> Select[Any]:
        """The records in `:names`."""
        return _records(self.among(records.c.name, "names"))

    @cached_property
    def stored_and_holders(self) -> CompoundSelect[Any]:
        """`holders`, and each stored one of `:ids` with an empty key."""
        return union_all(self.fetch.with_only_columns(runs.c.id, constant("")), self.holders())

    @cached_property
    def count(self) -> CompoundSelect[Any]:
        """The number of runs by queue and state."""
        return union_all(
            self.counting("running", "running"), *(self.tally(state) for state in STATES if state != "running")
        )

    def counting(self, index: Index, state: State) -> Select[Any]:
        """Like `tally`, by reading every entry of an index."""
        return self._in_state(index, state, runs.c.queue, constant(state), func.count()).group_by(runs.c.queue)

    def matching(self, query: Query) -> tuple[Match, dict[str, Any]]:
        """The statements for a query that names at least one state, and their parameters."""
        given, values = sql_conditions(query, self.indexed_id)
        indexes = tuple((state, index_for(query, state)) for state in STATES if state in query.states)
        return self._match(indexes, tuple(given), query.spare > 0), values

    def _build_match(self, indexes: tuple[tuple[State, Index], ...], given: tuple[str, ...], spare: bool) -> Match:
        indexed_id: ColumnElement[str] = literal_column(self.indexed_id)
        parts = []
        for state, index in indexes:
            part = every = self._in_state(index, state, runs.c.id).correlate(None)
            if spare:
                newest = every.where(runs.c.job == bindparam("job")).order_by(indexed_id.desc())
                part = part.where(indexed_id <= newest.limit(ONE).offset(bindparam("spare")).scalar_subquery())
            order = runs.c.due if index == "expiry" else indexed_id.desc()
            parts.append(part.where(*map(text, given)).order_by(order).limit(LIMIT))
        matches = union_all(*parts).subquery("matches")
        ids = select(matches.c.id).order_by(matches.c.id.desc()).limit(LIMIT)
        still = and_(column("state").in_([constant(state) for state, _ in indexes]), *map(text, given))
        return Match(ids, self.rows_of(ids), str(still))

    def _in_state(self, index: Index, state: State, *columns: ColumnElement[Any]) -> Select[Any]:
        return self.through(index, select(*columns).where(here(runs), runs.c.state == constant(state)))
