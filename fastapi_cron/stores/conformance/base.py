"""Fixtures and sample data for the checks."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AsyncExitStack
from typing import Any
from uuid import uuid4

import pytest

from fastapi_cron.stores.base import STATES, Change, Connection, Query, Record, Row, Store

Connect = Callable[..., Awaitable[Connection]]

TEXTS = (
    *("a", "A", "a ", " a", "a\t", "a\n", "a\x01", "ab", "a.b", "a:b", "a/b", "a|b", "a,b", "a*", "a?", "a%", "a_"),
    *("a[b]", "a\\", "{a}", "$a", "^a", "'a'", '"a"', "<a>", "e", "\xe9", "e\u0301", "ss", "\xdf", "1", "01", "1.0"),
    *("null", "\x7f", "\u2028", "\ufffd", "\uffff", "\U0001f600", "\U0001f601", "a\U0010ffff", "a\U0010ffffz"),
)
"""Texts that a collation, a pattern, a separator or a conversion would confuse with one another."""


def run_id(number: int) -> str:
    """An id that sorts by `number`."""
    return f"{number:032x}"


def row(number: int, **fields: Any) -> Row:
    """A queued row, unless `fields` say otherwise."""
    usual = Row(run_id(number), "job", "queue", 0, "", f"[{number}]", "lane", "queued", 100, 50, "new", "", "{}")
    return usual._replace(**fields)


def numbers(rows: Iterable[Row]) -> list[int]:
    """The number from which `row` made each row's id."""
    return [int(each.id, 16) for each in rows]


def creation(name: str, lane: str = "", due: int = 0, value: str = "") -> Change:
    """The change that makes a record with version `v1`."""
    return Change("", Record(name, "v1", lane, due, value))


async def all_rows(connection: Connection) -> list[Row]:
    """Up to a batch of rows, lowest id first."""
    return (await connection.find(Query(STATES)))[::-1]


class Checks:
    """The fixtures that every group of checks uses."""

    pytestmark = pytest.mark.anyio

    @pytest.fixture
    def anyio_backend(self) -> str:
        """Stores run on asyncio."""
        return "asyncio"

    @pytest.fixture
    async def connect(self, store: Store) -> AsyncIterator[Connect]:
        """`await connect(suffix)` opens a namespace of this test's own, which has 32 characters before the suffix."""
        prefix = uuid4().hex
        async with AsyncExitStack() as stack:

            async def connect(suffix: str = "") -> Connection:
                connection = await store.connect(prefix + suffix)
                stack.push_async_callback(connection.close)
                return connection

            yield connect

    @pytest.fixture
    async def db(self, connect: Connect) -> Connection:
        """A connection to an empty namespace."""
        return await connect()
