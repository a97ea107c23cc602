"""Wake-ups, through a small capped collection that listeners tail. Change streams would need a replica set."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress

from bson import ObjectId, Timestamp
from pymongo import CursorType, WriteConcern
from pymongo.asynchronous.cursor import AsyncCursor
from pymongo.errors import PyMongoError

from fastapi_cron.stores.base import MAX_HINTS, Row, Wake, queued_heads
from fastapi_cron.stores.mongodb.driver import Document, guarded
from fastapi_cron.stores.mongodb.repair import Repairer
from fastapi_cron.stores.mongodb.schema import Space

SILENCE = 10
"""Seconds after which a connection is taken for dead. The server answers a waiting cursor every second."""


class Wakes:
    """Sends and receives the wake-ups of one connection."""

    def __init__(self, space: Space, repairer: Repairer) -> None:
        self._space = space.name
        self._repairer = repairer
        self._sender = ObjectId()
        self._collection = space.wakes.with_options(write_concern=WriteConcern(w=0))
        self._listeners: list[asyncio.Task[None]] = []

    async def announce(self, rows: Iterable[Row]) -> None:
        """Tell other connections about the queued rows among `rows`, which have just been stored."""
        if heads := queued_heads(rows):
            with suppress(PyMongoError):
                await self.send(heads)

    async def send(self, hints: Mapping[str, int] | None) -> None:
        """Send a wake-up, without waiting for the server. The server fills in the empty timestamp."""
        # A larger wake-up would push other wake-ups out of the capped collection, so it asks for a poll instead.
        heads = list(hints.items()) if hints and len(hints) <= MAX_HINTS else None
        await self._collection.insert_one(
            {"at": Timestamp(0, 0), "space": self._space, "from": self._sender, "heads": heads}
        )

    async def listen(self, wake: Wake) -> None:
        """Pass on every wake-up from now until `close`."""
        self._listeners.append(asyncio.create_task(self._follow(await self._tail(), wake)))

    async def close(self) -> None:
        """Stop listening."""
        for listener in self._listeners:
            listener.cancel()
        await asyncio.gather(*self._listeners, return_exceptions=True)

    @guarded
    async def _tail(self) -> AsyncCursor[Document]:
        last = await self._collection.find_one(sort=[("$natural", -1)]) or {"at": Timestamp(0, 0)}
        news = {"space": self._space, "from": {"$ne": self._sender}, "at": {"$gt": last["at"]}}
        return self._collection.find(news, cursor_type=CursorType.TAILABLE_AWAIT)

    async def _follow(self, cursor: AsyncCursor[Document], wake: Wake) -> None:
        async def receive() -> None:
            nonlocal cursor
            if not cursor.alive:
                async with asyncio.timeout(SILENCE):
                    cursor = await self._tail()
                wake(None)
            while cursor.alive:
                async with asyncio.timeout(SILENCE):
                    message = await _next(cursor)
                if message:
                    wake(message["heads"] and {lane: int(due) for lane, due in message["heads"]})

        while True:
            with suppress(PyMongoError, TimeoutError):
                await self._repairer.run(receive)
            await asyncio.sleep(1)


@guarded
async def _next(cursor: AsyncCursor[Document]) -> Document | None:
    """The next wake-up, if one comes within a second. A cursor that fails closes itself."""
    return await anext(cursor, None)
