"""Fragments of MySQL's writes. A write reads its batch as JSON from the session variable `@batch`."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import lru_cache
from itertools import cycle, islice

from fastapi_cron.stores.base import Record, Row, journal_prefix
from fastapi_cron.stores.sql.connection import COLUMN_LIST, LABELS, RECORDS, RUNS
from fastapi_cron.stores.sql.mysql import counts
from fastapi_cron.stores.sql.mysql.reads import BY_ID, IN_SPACE, KEY_IS_HELD, exists, keys
from fastapi_cron.stores.sql.reads import ROW_COLUMNS

KEYS = keys.name
QUEUED = f"{RUNS} FORCE INDEX (by_lane) WHERE {IN_SPACE} AND state = 'queued'"
LOCK_RUNS = "FOR UPDATE /*!80001 OF r */"
"""MySQL refuses to lock the batch, and MariaDB has no `OF`. Only MySQL reads the comment."""
RECORD_COLUMNS = [f"record_{field}" for field in Record._fields]
"""The names of a record's fields in a batch that also holds a row."""

_TEXT = "CHARACTER SET utf8mb4"
TYPES = {
    **dict.fromkeys(
        ("id", "wanted", "grp", "state", "token", "run_key", "expected", "version"), f"VARCHAR(64) {_TEXT}"
    ),
    **dict.fromkeys(("job", "queue", "lane", "name"), f"VARCHAR(410) {_TEXT}"),
    **dict.fromkeys(("args", "body", "value"), f"LONGTEXT {_TEXT}"),
    **dict.fromkeys(("priority", "due", "since", "key_is_free"), "BIGINT"),
    "labels": "JSON",
}


BATCH = "$batch"
"""Stands for the batch in a statement, until `with_batch` defines it."""


def batch_table(*names: str, unused: Collection[str] = ()) -> str:
    """Define the table `b`, with a row for each JSON array in `@batch` and a column for each name that is used."""
    columns = [
        f"{name} {TYPES[name.removeprefix('record_')]} PATH '$[{index}]'"
        for index, name in enumerate(names)
        if name not in unused
    ]
    return f"JSON_TABLE(@batch, '$[*]' COLUMNS (ordinal FOR ORDINALITY, {', '.join(columns)})) AS b"


@lru_cache(256)
def with_batch(names: tuple[str, ...], statement: str) -> str:
    """Define `BATCH` with only the columns that the statement uses, because the server parses each column anew."""
    used = re.findall(r"\bb\.(\w+)", statement)
    return statement.replace(BATCH, batch_table(*names, unused=set(names).difference(used)))


def binary(name: str) -> str:
    """Read a column of the batch as bytes, so that it compares exactly and can use an index."""
    return f"CAST(b.{name} AS BINARY)"


def join(table: str, alias: str, column: str, batch_column: str = "") -> str:
    """Join the batch to a table through that table's primary key."""
    return f"""STRAIGHT_JOIN {table} AS {alias} {BY_ID}
        ON {alias}.{IN_SPACE} AND {alias}.{column} = {binary(batch_column or column)}"""


IS_STORED = exists(RUNS, f"x.id = {binary('id')}")
HAS_KEY = exists(KEYS, f"x.run_key = {binary('run_key')} AND x.id = {binary('id')}")
KEYS_OF_BATCH = f"{BATCH} STRAIGHT_JOIN {KEYS} AS k FORCE INDEX (by_run) ON k.{IN_SPACE} AND k.id = {binary('id')}"
HAS_LABELS = f"""((SELECT 1 FROM {LABELS} AS x WHERE x.{IN_SPACE} AND x.id = {binary("id")} LIMIT 1) IS NOT NULL)"""


def due_in_level(number: int, condition: str = "") -> str:
    """Select, in order, from the due rows of the lane and priority in the parameters with this number."""
    return f"""FROM {QUEUED} AND lane = :lane{number}
        AND priority = :priority{number} AND due <= :now {condition} ORDER BY due, id"""


def take_keys(source: str, condition: str) -> str:
    """Give each row of `source` that meets `condition` its key, unless another run holds that key."""
    key = binary("run_key")
    held = f"SELECT 1 FROM {KEYS} AS k {BY_ID} WHERE k.{IN_SPACE} AND k.run_key = {key} AND {KEY_IS_HELD}"
    return f"""INSERT INTO {KEYS} SELECT :space, b.run_key, b.id, 0 FROM {source}
        WHERE {key} <> '' AND b.key_is_free AND {condition} AND ({held}) IS NULL
        ORDER BY {key}, b.ordinal ON DUPLICATE KEY UPDATE space = :space"""


def insert(source: str, condition: str, rows: Sequence[Row], keeps_labels: str) -> Iterator[str]:
    """Yield the statements that store each row of `source` that meets `condition`, with its key, labels and count.

    A row that meets `keeps_labels` beforehand gains no labels. The statements take the parameters of `first_of`.
    """
    if not rows:
        return
    is_new = f"{condition} AND NOT {IS_STORED}"
    if any(row.key for row in rows):
        yield take_keys(source, is_new)
    if labelled := any(row.labels for row in rows):
        yield f"SELECT GROUP_CONCAT(b.ordinal) INTO @unlabelled FROM {source} WHERE {condition} AND NOT {keeps_labels}"
    may_be_stored = f"({binary('run_key')} = '' OR {HAS_KEY})"
    store = f"""INSERT INTO {RUNS} (space, {COLUMN_LIST}) SELECT :space, b.{", b.".join(ROW_COLUMNS)} FROM {source}
        WHERE {condition} AND {may_be_stored} ON DUPLICATE KEY UPDATE space = :space"""
    if labelled or not are_alike(rows):
        yield counts.record("b.queue", "''", "b.state", f"{source} WHERE {is_new} AND {may_be_stored}")
        yield store
    else:
        # This is much cheaper. On an engine's connection it also counts a repeated row, which a recount corrects.
        yield store
        yield counts.add("''", "ROW_COUNT()")
    if labelled:
        yield f"""INSERT INTO {LABELS} SELECT :space, l.label, b.id FROM {source}
            JOIN JSON_TABLE(b.labels, '$[*]' COLUMNS (label {TYPES["id"]} PATH '$')) AS l
            WHERE FIND_IN_SET(b.ordinal, @unlabelled) AND {IS_STORED} ON DUPLICATE KEY UPDATE space = :space"""


def are_alike(rows: Sequence[Row]) -> bool:
    """Whether the rows have one queue and one state, so that one statement can count them all."""
    return len({(row.queue, row.state) for row in rows}) == 1


def first_of(rows: Sequence[Row]) -> dict[str, str]:
    """Return the first row's queue and state as parameters."""
    return {"queue": rows[0].queue, "state": rows[0].state} if rows else {}


def delete(condition: str, ids: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Return the statements that delete the `wanted` runs that meet `condition`, and the statements' parameters.

    The last statement selects the number of runs deleted. The server itself deletes their labels.
    """
    runs = f"{BATCH} {join(RUNS, 'r', 'id', 'wanted')} WHERE ({condition}) IS TRUE"
    # Only literal patterns make the server read ranges of names. Padding them limits how many statements are compiled.
    size = 1 << (len(ids) - 1).bit_length()
    patterns = {f"journal{n}": f"{journal_prefix(run_id)}%" for n, run_id in enumerate(islice(cycle(ids), size))}
    in_journals = " OR ".join(f"c.name LIKE :{name}" for name in patterns)
    has_run = exists(RUNS, "x.id = SUBSTRING_INDEX(SUBSTRING_INDEX(c.name, '/', 2), '/', -1)")
    steps = [
        counts.record("r.queue", "r.state", "''", runs, LOCK_RUNS),
        f"DELETE r FROM {runs}",
        "SELECT ROW_COUNT()",
        f"DELETE c FROM {RECORDS} AS c {BY_ID} WHERE c.{IN_SPACE} AND ({in_journals}) AND NOT {has_run}",
    ]
    return steps, patterns
