"""Paging through a list that is in memory."""

from typing import Annotated, TypeVar

from fastapi import Query

T = TypeVar("T")

Offset = Annotated[str, Query(pattern="^[0-9]{1,6}$")]
"""The `after` of a list that is worked out whole for each request."""


def page_at(items: list[T], after: Offset, limit: int) -> tuple[list[T], str | None]:
    """Return a page of such a list, and the next page's `after`."""
    stop = int(after) + limit
    return items[int(after) : stop], str(stop) if stop < len(items) else None
