"""Constants and helpers that several stores share."""

from collections.abc import Collection, Iterable
from itertools import starmap
from typing import Any

from pydantic_core import to_json

from fastapi_cron.stores.base import Query, Row

SQL_FORMAT = 2
READ_FORMAT = f"SELECT coalesce(max(abs(version)), 0) FROM fastapi_cron_schema WHERE version >= -{SQL_FORMAT}"
"""Reads the format of SQL tables, ignoring later formats that only add to them.

A node refuses a store whose highest version it does not know. So a format that only adds is recorded as a negative
number, which the nodes of earlier releases overlook.
"""
FORMAT_ROWS = f"(1), (-{SQL_FORMAT})"
"""The rows of `fastapi_cron_schema` when the tables are up to date."""

AFTER_ANY_NAME = "\U0010ffff" * 211
"""Text that sorts after the name of every record."""


def sql_conditions(query: Query, id_column: str = "id", key_column: str = "key") -> tuple[list[str], dict[str, Any]]:
    """Return the query's conditions as SQL, all but states and labels, and the values of the `:named` parameters."""
    conditions = {
        "job = :job": query.job,
        "queue = :queue": query.queue,
        f"{key_column} = :key": query.key,
        "token = :token": query.token,
        f"{id_column} < :before": query.before,
        "due >= :due_from": query.due_from,
        "due <= :due_by": query.due_by,
        "since >= :since_from": query.since_from,
        "since <= :since_by": query.since_by,
    }
    given = {sql: value for sql, value in conditions.items() if value is not None}
    values = {sql.partition(":")[2]: value for sql, value in given.items()}
    return list(given), {**values, "limit": query.limit, "spare": query.spare}


def as_rows(values: Iterable[Iterable[Any]]) -> list[Row]:
    """Make a `Row` from each sequence of values of its `COLUMNS`."""
    return list(starmap(Row, values))


def as_json(value: Collection[object]) -> str:
    """Encode a batch as JSON, so that a statement can take the whole batch as one parameter."""
    return to_json(value).decode()
