"""Cutting lists into pages."""

from collections.abc import Awaitable, Callable
from typing import Annotated, TypeVar

from fastapi import Query

T = TypeVar("T")

MOST_EXAMINED = 1000

Offset = Annotated[str, Query(pattern="^[0-9]{1,6}$")]
"""The `after` of a list that is worked out whole for each request."""


def page_at(items: list[T], after: Offset, limit: int) -> tuple[list[T], str | None]:
    """Return a page of such a list, and the next page's `after`."""
    stop = int(after) + limit
    return items[int(after) : stop], str(stop) if stop < len(items) else None


async def read_page(
    read: Callable[[int], Awaitable[list[T]]], key: Callable[[T], str], limit: int, keep: Callable[[T], bool] | None
) -> tuple[list[T], str | None]:
    """Return up to `limit` items that pass `keep`, and the next page's key. `read(n)` gives the first n candidates.

    It examines a bounded number of items, however few of them pass.
    """
    wanted = MOST_EXAMINED if keep else limit + 1
    found = await read(wanted)
    kept = list(filter(keep, found)) if keep else found
    if len(kept) > limit:
        return kept[:limit], key(kept[limit - 1])
    return kept, key(found[-1]) if len(found) == wanted else None
