"""Passing batches into and out of SQLite.

Python releases the GIL for every row that it steps through, and can wait milliseconds to get it back from a busy event
loop. A batch therefore goes in as one `VALUES` list, and an answer comes out as one JSON array.
"""

import re
import sqlite3
from collections.abc import Sequence
from functools import cache
from itertools import chain
from typing import Any

from pydantic_core import from_json

from fastapi_cron.stores.base import BRIEF

INTEGER_COLUMNS = ("priority", "due", "since", "head", "total", "rowid")
BRIEF_COLUMNS = {"args": "''", "body": f"substr(CAST(body AS TEXT), 1, {BRIEF})"}


def select(
    db: sqlite3.Connection, columns: str, source: str, arguments: Any = (), brief: bool = False
) -> list[list[Any]]:
    """Return the values of `columns` for each row of `source`. With `brief`, runs are in their brief form."""
    sql = f"SELECT json_group_array(json_array({_cast(columns, brief)})) FROM {source}"
    ((answer,),) = db.execute(sql, arguments).fetchall()
    try:
        rows: list[list[Any]] = from_json(answer)
    except ValueError:
        # Bytes that are not UTF-8 become NULs, so that damaged arguments fail to parse rather than arrive altered.
        rows = from_json(re.sub("[\udc80-\udcff]", r"\\u0000", answer.decode(errors="surrogateescape")))
    return rows


def batch_table(columns: tuple[str, ...], rows: Sequence[Sequence[object]]) -> tuple[str, list[object]]:
    """SQL for a table named `batch` that holds `rows`, and its arguments.

    The table is padded with zeros to a power of two, so that there are few distinct statements to compile.
    """
    size = 1 << (len(rows) - 1).bit_length()
    return _batch_sql(columns, size), [*chain.from_iterable(rows), *[0] * (len(columns) * (size - len(rows)))]


@cache
def _cast(columns: str, brief: bool) -> str:
    """The columns as their declared types, so that one damaged row cannot spoil the answer for the others."""
    sources = BRIEF_COLUMNS if brief else {}
    return ", ".join(
        f"CAST({sources.get(name, name)} AS {'INTEGER' if name in INTEGER_COLUMNS else 'TEXT'})"
        for name in columns.split(", ")
    )


@cache
def _batch_sql(columns: tuple[str, ...], size: int) -> str:
    names = ", ".join(f"column{number} AS {name}" for number, name in enumerate(columns, 1))
    row = f"({','.join('?' * len(columns))})"
    return f"(SELECT {names} FROM (VALUES {','.join([row] * size)}) WHERE {columns[0]} IS NOT 0) AS batch"
