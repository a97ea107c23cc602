"""The parent's connection to the store, as a child uses it. Every registry call in a child goes through here."""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from fastapi_cron._processes.pipe import Message
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Connection, Row, Store, Wake
from fastapi_cron.stores.urls import store_from_url


class ParentStore(Store):
    """Both the store and its one connection: an operation that is not defined here is made by the parent."""

    def __init__(self, send: Callable[[Message], None], description: str, url: str | None) -> None:
        self.wake: Wake = lambda _: None
        """Takes the wake-ups that the parent passes on while this child's job is waiting for a run."""
        self._send = send
        self._description = description
        self._url = url
        self._numbers = itertools.count()
        self._calls: dict[int, asyncio.Future[Any]] = {}
        self._own: Connection | None = None
        self._opening = asyncio.Lock()

    def __str__(self) -> str:
        return self._description

    def __getattr__(self, operation: str) -> Callable[..., Any]:
        if operation.startswith("_") or not hasattr(Connection, operation):
            raise AttributeError(operation)
        return partial(self._call, operation)

    async def connect(self, namespace: str, *, create: bool = True) -> Connection:
        self._namespace = namespace
        return cast(Connection, self)

    async def insert_within(self, session: object, rows: Sequence[Row]) -> list[str]:
        """A session cannot cross the pipe, so this one operation has a connection of the child's own."""
        if self._url is None:
            raise ConfigurationError(
                "session= needs the store to be a PostgreSQL or MySQL URL when it is used in a background job. "
                "Give the module one, or enqueue after the commit."
            )
        async with self._opening:
            self._own = self._own or await store_from_url(self._url).connect(self._namespace, create=False)
        return await self._own.insert_within(session, rows)

    async def listen(self, wake: Wake) -> None:
        """The parent is listening already."""
        self.wake = wake

    async def close(self) -> None:
        """Close what the child opened for itself."""
        if self._own:
            await self._own.close()

    def hear(self, number: int, result: Any, error: BaseException | None) -> None:
        """Take the parent's reply."""
        if (call := self._calls.get(number)) and not call.done():
            call.set_exception(error) if error else call.set_result(result)

    async def _call(self, operation: str, *args: Any) -> Any:
        number = next(self._numbers)
        self._calls[number] = asyncio.get_running_loop().create_future()
        try:
            self._send(("store", number, operation, args))
            return await self._calls[number]
        finally:
            del self._calls[number]
