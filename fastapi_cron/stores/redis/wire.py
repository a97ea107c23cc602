"""Rows and records as the script reads and writes them: a few long texts, cut into fields by NUL.

One argument for each field would cost more, in the driver and in the server, than all the rest of a call.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from fastapi_cron.stores.base import Query, Record, Row
from fastapi_cron.stores.common import as_rows


def pack(fields: Sequence[object]) -> bytes:
    """The script's input."""
    packed = (("%s\0" * len(fields)) % tuple(fields)).encode()
    if packed.count(0) != len(fields):
        raise ValueError("text with a NUL cannot be stored or looked up.")
    return packed


def pack_query(query: Query, **changes: object) -> bytes:
    """A query, with only the conditions that it has."""
    fields = asdict(query) | {"states": list(dict.fromkeys(query.states))} | changes
    return pack([json.dumps({name: value for name, value in fields.items() if value is not None})])


def split(reply: bytes) -> list[str]:
    """The fields of a reply. An empty reply has one empty field."""
    return reply.decode().split("\0")


def read_numbers(reply: bytes) -> Iterator[tuple[str, int]]:
    """Pairs of a name and a number, which a server may write with an exponent."""
    fields = split(reply)
    return zip(fields[::2], map(int, map(float, fields[1::2])), strict=False)


def read_rows(reply: Sequence[bytes]) -> list[Row]:
    """Rows, from their ids, their short fields, their arguments and their bodies."""
    if not reply[0]:
        return []
    ids, short, args, bodies = map(split, reply)
    due, since, token, key, state, lane, group, job, queue, priority = (short[first:-1:10] for first in range(10))
    columns = ids, job, queue, map(int, priority), group, args, lane, state, map(int, due), map(int, since), token, key
    return as_rows(zip(*columns, bodies, strict=True))


def read_records(reply: bytes) -> list[Record]:
    """Records, from their fields."""
    fields = split(reply)
    name, version, lane, due, value = (fields[first:-1:5] for first in range(5))
    return list(map(Record, name, version, lane, map(int, due), value))
