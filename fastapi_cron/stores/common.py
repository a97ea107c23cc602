"""What several stores need alike."""

from collections.abc import Collection, Iterable
from itertools import repeat
from typing import Any, Final, Literal

from pydantic_core import to_json

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import Query, Row, State

AFTER_ANY_NAME = "\U0010ffff" * 211
"""Sorts after the name of every record."""

CHANGEABLE: Final = 6
"""Where the fields of a row that `update` writes begin."""

Index = Literal["running", "state", "queue", "job", "expiry"]


def index_for(query: Query, state: State) -> Index:
    """The index that finds a query's rows in one state."""
    if state == "running":
        return "running"
    if query.job is not None:
        return "job"
    return "expiry" if state != "queued" and query.due_by is not None and query.due_by < NEVER else "state"


def sql_conditions(query: Query, id_column: str = "id") -> tuple[list[str], dict[str, Any]]:
    """A query's conditions other than its states, and its `:named` parameters."""
    conditions = {
        "job = :job": query.job,
        "token = :token": query.token,
        f"{id_column} < :before": query.before,
        "due >= :due_from": query.due_from,
        "due <= :due_by": query.due_by,
        "since <= :since_by": query.since_by,
    }
    given = {sql: value for sql, value in conditions.items() if value is not None}
    values = {sql.partition(":")[2]: value for sql, value in given.items()}
    return list(given), {**values, "limit": query.limit, "spare": query.spare}


def as_rows(values: Iterable[Iterable[Any]]) -> list[Row]:
    """Rows from their fields, without the Python call that `Row._make` makes for each."""
    return list(map(tuple.__new__, repeat(Row), values))


def as_json(value: Collection[object]) -> str:
    """A whole batch as one parameter."""
    return to_json(value).decode()
