"""Coordinators let a fleet use its own lock, rather than the store, to decide which node runs each fire."""

import inspect
import secrets
from datetime import timedelta
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from fastapi_cron.errors import ConfigurationError

if TYPE_CHECKING:
    from redis.asyncio import Redis, RedisCluster

MARKER_PREFIX = "fastapi_cron:fire:"
MARKER_LIFE = timedelta(hours=1)


@runtime_checkable
class RunCoordinator(Protocol):
    """Decides which node runs a fire. Every node asks with the same key."""

    async def should_run(self, key: str, lease: timedelta, /) -> bool:
        """Whether this node runs the fire. An exception means no."""

    async def on_complete(self, key: str, /) -> None:
        """Called on the node that ran the fire, once its run has ended."""


class RedisLockCoordinator:
    """Gives each fire to the first node that marks it in Redis. The `redis.asyncio` client is never closed.

    The marker stays for an hour after the run, so a node that comes late to a short run does not repeat it.
    """

    def __init__(self, client: "Redis | RedisCluster") -> None:
        if not inspect.iscoroutinefunction(getattr(client, "execute_command", None)):
            kind = type(client)
            raise ConfigurationError(
                f"RedisLockCoordinator needs an async client, not a {kind.__module__}.{kind.__name__}. "
                "Use redis.asyncio.Redis.from_url(...), or another client from redis.asyncio."
            )
        self._client = client

    async def should_run(self, key: str, lease: timedelta, /) -> bool:
        """Whether this call was the first to mark the fire."""
        marker = MARKER_PREFIX + key
        token = secrets.token_hex(16)
        if await self._client.set(marker, token, nx=True, px=lease + MARKER_LIFE):
            return True
        # If the reply was lost, the client has sent SET again, and the marker that refused it is this call's own.
        return await self._client.get(marker) in (token, token.encode())

    async def on_complete(self, key: str, /) -> None:
        """Keep the marker for an hour from now, however long the run took."""
        await self._client.set(MARKER_PREFIX + key, "done", px=MARKER_LIFE)
