"""Receives wake-ups through LISTEN, on a connection that is replaced whenever it fails."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from fastapi_cron.stores.cancelling import end
from fastapi_cron.stores.sql.pool import Pool
from fastapi_cron.stores.sql.postgresql.drivers import PostgreSQLDriverConnection

PING_INTERVAL = 5
TIMEOUT = 5
RETRY_DELAY = 0.5


class Listener:
    """Passes each payload on a channel to `callback`. After a reconnection, it passes "" for any missed payloads."""

    def __init__(self, pool: Pool, channel: str, callback: Callable[[str], None]) -> None:
        self._pool = pool
        self._channel = channel
        self._callback = callback
        self.tried = asyncio.Event()
        """Set once the first attempt to listen has succeeded or failed."""
        self._task = asyncio.create_task(self._keep_listening())

    async def close(self) -> None:
        """Stop listening, and disconnect."""
        await end(self._task)

    async def _keep_listening(self) -> None:
        while True:
            # Errors are ignored here, because the node's polls report a store that is down.
            with suppress(Exception):
                await self._listen()
                return
            self.tried.set()
            await asyncio.sleep(RETRY_DELAY)

    async def _listen(self) -> None:
        """Listen until the connection fails. Behind a transaction pooler, return without listening."""
        async with asyncio.timeout(TIMEOUT):
            connection = cast(PostgreSQLDriverConnection, await self._pool.open())
        try:
            if connection.owns_session:
                async with asyncio.timeout(TIMEOUT):
                    await connection.listen(self._channel, self._callback)
                if self.tried.is_set():
                    self._callback("")
            self.tried.set()
            while connection.owns_session:
                await connection.wait(PING_INTERVAL)
                async with asyncio.timeout(TIMEOUT):
                    await connection.run("SELECT 1", {})
        finally:
            connection.abort()
