"""Mending a namespace's indexes. The steps are in lua/check.lua, lua/repair.lua and lua/catch_up.lua."""

import asyncio
import time
from collections.abc import Callable
from itertools import count

from fastapi_cron._util.log import logger
from fastapi_cron._util.text import describe_error
from fastapi_cron.stores.base import STATES
from fastapi_cron.stores.cancelling import end
from fastapi_cron.stores.redis.encoding import pack
from fastapi_cron.stores.redis.script import Script

CHECK_INTERVAL = 5.0
REPAIR_WAIT = 1.0
"""Seconds for which a call waits for a repair. A longer repair goes on in the background."""
CATCH_UP_PAUSE = 0.002
"""Seconds between two pages of catching up, which leave the server to other work."""
KEYS_AT_ONCE = 200
SUMMARIES = ("levels:", "priorities:", "oldest:", "heads")
"""The indexes that are computed from other indexes."""


class Repairer:
    """Checks one namespace, and repairs it when it is damaged. `on_damage` is called as each repair begins."""

    def __init__(self, script: Script, on_damage: Callable[[], None]) -> None:
        self._script = script
        self._on_damage = on_damage
        self._rounds = count()
        self._next_check = 0.0
        self._task: asyncio.Task[None] | None = None
        self._catching_up: asyncio.Task[None] | None = None

    def check_is_due(self) -> bool:
        """Whether the next poll should call `check`."""
        return time.monotonic() >= self._next_check

    async def check(self) -> bytes:
        """Look for damage, and repair any. Returns the reply of the `heads` operation."""
        self._next_check = time.monotonic() + CHECK_INTERVAL
        finding, heads = await self._script("check", pack([next(self._rounds)]))
        if finding == b"behind" and (not self._catching_up or self._catching_up.done()):
            self._catching_up = asyncio.create_task(self._catch_up(), name="fastapi_cron Redis indexing")
        if finding == b"damaged":
            if not self._task or self._task.done():
                self._on_damage()
                self._task = asyncio.create_task(self._repair(), name="fastapi_cron Redis repair")
            await asyncio.wait([self._task], timeout=REPAIR_WAIT)
            heads = await self._script("heads")
        return bytes(heads)

    async def close(self) -> None:
        """Abandon a repair that is under way. Another node's check will find what is left of the damage."""
        for task in self._task, self._catching_up:
            if task:
                await end(task)

    async def _catch_up(self) -> None:
        try:
            while await self._script("catch_up"):  # noqa: ASYNC110
                await asyncio.sleep(CATCH_UP_PAUSE)
        except Exception as error:
            logger.warning("Indexing the Redis store failed, and will be tried again. %s", describe_error(error))

    async def _repair(self) -> None:
        try:
            await self._script("start_repair")
            await self._index("index_rows")
            await self._index("index_records")
            await self._clean(sorted(await self._list_keys(), key=lambda key: key.startswith(SUMMARIES)))
            for state in STATES:
                await self._script("recount", pack([state]))
            await self._script("finish_repair")
            await self._catch_up()
        except Exception as error:
            logger.warning("Repairing the Redis store failed, and will be tried again. %s", describe_error(error))

    async def _index(self, operation: str) -> None:
        cursor = 0
        while cursor := int(await self._script(operation, pack([cursor]))):
            pass

    async def _list_keys(self) -> set[str]:
        keys: set[str] = set()
        cursor = b"0"
        while True:
            cursor, page = await self._script("list_keys", pack([int(cursor)]))
            keys.update(key.decode() for key in page)
            if cursor == b"0":
                return keys

    async def _clean(self, keys: list[str]) -> None:
        cursor = b"0"
        while keys:
            finished, cursor = await self._script("clean", pack([int(cursor), *keys[:KEYS_AT_ONCE]]))
            del keys[:finished]
