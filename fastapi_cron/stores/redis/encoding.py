"""Encoding the scripts' input and decoding their replies. Both are a few long texts, cut into fields by NUL.

Sending each field as an argument of its own would cost more, in the driver and in the server, than the rest of a call.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import chain, repeat
from typing import Any

from fastapi_cron.stores.base import Query, Record, Row

STORED_FIELDS = "due", "since", "token", "key", "state", "lane", "group", "job", "queue", "priority"
"""The fields of a value in the `rows` hash. A row's other fields, which may be long, are kept apart."""
NUMBERS = "priority", "due", "since"


def pack(fields: Sequence[object]) -> bytes:
    """Encode a script's input."""
    packed = (("%s\0" * len(fields)) % tuple(fields)).encode()
    if packed.count(0) != len(fields):
        raise ValueError("text with a NUL cannot be stored or looked up.")
    return packed


def row_fields(rows: Sequence[Row]) -> list[object]:
    """The fields of rows that are to be inserted. A row's labels, which come last, are JSON or empty text."""
    fields: list[object] = list(chain.from_iterable(rows))
    width = len(Row._fields)
    fields[width - 1 :: width] = [json.dumps(row.labels, separators=(",", ":")) if row.labels else "" for row in rows]
    return fields


def pack_query(query: Query, **changes: object) -> bytes:
    """Encode a query as JSON, leaving out the conditions that it does not have."""
    fields = asdict(query) | {"states": list(dict.fromkeys(query.states))} | changes
    return pack([json.dumps({name: value for name, value in fields.items() if value is not None})])


def pack_range(prefix: str, after: str, limit: int) -> bytes:
    """Encode a range of names. Its start is in the form that ZRANGEBYLEX takes."""
    return pack([prefix, f"[{prefix}" if prefix > after else f"({after}", limit])


def split(reply: bytes) -> list[str]:
    """The fields of a reply. An empty reply has one empty field."""
    return reply.decode().split("\0")


def read_numbers(reply: bytes) -> Iterator[tuple[str, int]]:
    """Decode pairs of a name and a number. A server may write the number with an exponent."""
    fields = split(reply)
    return zip(fields[::2], map(int, map(float, fields[1::2])), strict=False)


def read_rows(reply: Sequence[bytes]) -> list[Row]:
    """Decode rows from four texts: their ids, their `STORED_FIELDS`, their arguments and their bodies."""
    if not reply[0]:
        return []
    ids, stored, args, bodies = map(split, reply)
    columns = _columns(STORED_FIELDS, stored) | {"id": ids, "args": args, "body": bodies}
    columns["labels"] = repeat((), len(ids))
    return list(map(Row._make, zip(*map(columns.__getitem__, Row._fields), strict=True)))


def read_records(reply: bytes) -> list[Record]:
    """Decode records."""
    return list(map(Record, *_columns(Record._fields, split(reply)).values()))


def _columns(names: Sequence[str], fields: list[str]) -> dict[str, Any]:
    """Sort the fields of several items, which follow one another, into a column for each name."""
    columns = {name: fields[first : -1 : len(names)] for first, name in enumerate(names)}
    return {name: map(int, column) if name in NUMBERS else column for name, column in columns.items()}
