"""Calling the Lua script that does all the work."""

import asyncio
import hashlib
import secrets
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from redis.asyncio import Redis, RedisCluster
from redis.exceptions import MaxConnectionsError, NoScriptError

Client = Redis | RedisCluster

PARTS = "common", "indexes", "rows", "lanes", "queries", "records"
SOURCE = b"".join(files(__package__).joinpath("lua", f"{part}.lua").read_bytes() for part in PARTS)
SOURCE += b"return operations[ARGV[1]]()"
DIGEST = hashlib.sha1(SOURCE, usedforsecurity=False).hexdigest().encode()

CALLS_AT_ONCE = 8
POOL_PAUSE = 0.005


class Script:
    """The script, for one namespace."""

    def __init__(self, client: Client, namespace: str) -> None:
        # The braces put every key in one Cluster slot. Quoting keeps the namespace's own braces out of it.
        prefix = f"fastapi_cron:{{{quote(namespace, safe='')}}}:"
        # Channels, unlike keys, are shared by a server's databases.
        self.channel = f"{prefix}wake:{client.get_connection_kwargs().get('db') or 0}".encode()
        self.sender = secrets.token_hex(8).encode()
        self.client = client
        # No key is named by the bare prefix. Cluster holds back a call with a missing key while its slot is being
        # moved, so the script never runs, and fails halfway, on a node that has only some of the keys.
        self._keys = b"2", f"{prefix}schema".encode(), prefix.encode()
        self._turns = asyncio.Semaphore(CALLS_AT_ONCE)

    async def __call__(self, operation: bytes, fields: bytes = b"") -> Any:
        """The reply of one of the script's operations, with text as bytes."""
        arguments = *self._keys, operation, self.channel, self.sender, fields
        async with self._turns:
            try:
                return await self._send("EVALSHA", DIGEST, *arguments)
            except NoScriptError:
                return await self._send("EVAL", SOURCE, *arguments)

    async def _send(self, *command: str | bytes) -> Any:
        client: Any = self.client
        while True:
            try:
                return await client.execute_command(*command, NEVER_DECODE=True)
            except MaxConnectionsError:
                # A full pool raises rather than waits, and the app may be using it too. Nothing was sent.
                await asyncio.sleep(POOL_PAUSE)
