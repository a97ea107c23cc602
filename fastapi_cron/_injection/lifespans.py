"""Finds the lifespans and `on_event` handlers of an app and its routers.

FastAPI has no public way to list the lifespans that `include_router` has merged. This module relies on two of its
private details: the `merged_lifespan` closure, and the `_router` attribute of the default lifespan. Tests pin both.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager
from typing import Any


def as_context(lifespan: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """A lifespan as a context manager, whether or not it was decorated as one."""
    return asynccontextmanager(lifespan) if inspect.isasyncgenfunction(lifespan) else lifespan


def lifespans_of(app: Any) -> list[object]:
    """The app's own lifespan and those of its routers."""
    return list(_unmerged(app.router.lifespan_context))


@asynccontextmanager
async def event_handlers(app: Any) -> AsyncIterator[None]:
    """Call the `on_event` handlers that FastAPI leaves out once an app has a lifespan."""
    await _call_handlers(app, "on_startup")
    try:
        yield
    finally:
        await _call_handlers(app, "on_shutdown")


async def _call_handlers(app: Any, event: str) -> None:
    # include_router copies a router's handlers to the app. A router with the default lifespan calls them by itself.
    called = [handler for each in lifespans_of(app) for handler in getattr(getattr(each, "_router", None), event, ())]
    for handler in getattr(app.router, event, ()):
        if handler not in called and inspect.isawaitable(answer := handler()):
            await answer


def _unmerged(lifespan: Any) -> Iterator[object]:
    if getattr(lifespan, "__name__", "") != "merged_lifespan":
        yield lifespan
        return
    for part in inspect.getclosurevars(inspect.unwrap(lifespan)).nonlocals.values():
        yield from _unmerged(part)
