"""Pagination that examines a bounded number of items, however few of them match the filter."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

MOST_EXAMINED = 1000


async def read_page(
    read: Callable[[int], Awaitable[list[T]]], key: Callable[[T], str], limit: int, keep: Callable[[T], bool] | None
) -> tuple[list[T], str | None]:
    """Return up to `limit` items that pass `keep`, and the next page's key. `read(n)` gives the first n candidates."""
    wanted = MOST_EXAMINED if keep else limit + 1
    found = await read(wanted)
    kept = list(filter(keep, found)) if keep else found
    if len(kept) > limit:
        return kept[:limit], key(kept[limit - 1])
    return kept, key(found[-1]) if len(found) == wanted else None
