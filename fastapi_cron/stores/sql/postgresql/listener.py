"""Wake-ups through LISTEN, on a connection that is replaced whenever it fails."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from fastapi_cron.stores.cancelling import end
from fastapi_cron.stores.sql.pool import Pool
from fastapi_cron.stores.sql.postgresql.wires import PostgreSQLWire

PATIENCE = 5
"""Seconds between checks of a quiet connection, and for the server to answer one."""
RETRY = 0.5


class Listener:
    """Gives `hear` each payload on a channel, and an empty one after a gap in which some may have been missed."""

    def __init__(self, pool: Pool, channel: str, hear: Callable[[str], None]) -> None:
        self._pool, self._channel, self._hear = pool, channel, hear
        self.tried = asyncio.Event()
        """Set once the first attempt to listen has succeeded or failed."""
        self._task = asyncio.create_task(self._keep_listening())

    async def close(self) -> None:
        """Stop, and hang up."""
        await end(self._task)

    async def _keep_listening(self) -> None:
        while True:
            # Polls go on meanwhile, and they report a store that is down.
            with suppress(Exception):
                await self._listen()
                return
            self.tried.set()
            await asyncio.sleep(RETRY)

    async def _listen(self) -> None:
        """Returns only behind a pooler, where LISTEN would stay on a session that others then use."""
        async with asyncio.timeout(PATIENCE):
            wire = cast(PostgreSQLWire, await self._pool.open())
        try:
            if wire.direct:
                async with asyncio.timeout(PATIENCE):
                    await wire.on_notice(self._channel, self._hear)
                if self.tried.is_set():
                    self._hear("")
            self.tried.set()
            while wire.direct:
                await wire.wait(PATIENCE)
                async with asyncio.timeout(PATIENCE):
                    await wire.run("SELECT 1", {})
        finally:
            wire.abort()
