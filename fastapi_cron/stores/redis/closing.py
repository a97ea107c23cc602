"""Closing a redis-py connection."""

import asyncio
from contextlib import suppress
from typing import Any

PATIENCE = 0.1


async def disconnect(connection: Any) -> None:
    """Close a connection. TLS needs an answer from the server to close cleanly, but the server may be gone."""
    with suppress(TimeoutError):
        async with asyncio.timeout(PATIENCE):
            await connection.disconnect()
