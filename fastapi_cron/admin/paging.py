"""Pages whose cost has a bound, however rare the items that a filter wants."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")

MOST_EXAMINED = 1000


async def read_page(
    read: Callable[[int], Awaitable[list[T]]], key: Callable[[T], str], limit: int, keep: Callable[[T], bool] | None
) -> tuple[list[T], str | None]:
    """Up to `limit` items that pass `keep`, and the key to go on from. `read` gives the first so many candidates."""
    wanted = MOST_EXAMINED if keep else limit + 1
    found = await read(wanted)
    kept = list(filter(keep, found)) if keep else found
    if len(kept) > limit:
        return kept[:limit], key(kept[limit - 1])
    return kept, key(found[-1]) if len(found) == wanted else None
