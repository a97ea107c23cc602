"""Calling the Lua scripts that do all the work."""

import asyncio
import hashlib
import secrets
from importlib.resources import files
from typing import Any
from urllib.parse import quote

from redis.exceptions import NoScriptError

from fastapi_cron.stores.redis.lines import Line

CALLS_AT_ONCE = 8

# Redis runs a script from the top at each call, so an operation gets only the files that it needs.
FILES = {
    ("open", "now", "notify", "heads", "count"): ("namespace",),
    ("insert", "update", "renew", "fetch"): ("batches", "indexes", "rows"),
    ("peek", "claim"): ("batches", "indexes", "rows", "lanes"),
    ("find_any", "find_newest", "delete"): ("batches", "indexes", "rows", "queries"),
    ("read", "scan", "due", "swap"): ("batches", "indexes", "rows", "records"),
}


def _script(names: tuple[str, ...]) -> tuple[bytes, bytes]:
    texts = [files(__package__).joinpath("lua", f"{name}.lua").read_bytes() for name in ("common", *names)]
    source = b"".join([*texts, b"return operations[ARGV[1]]()"])
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()


SCRIPTS = {operation: _script(names) for operations, names in FILES.items() for operation in operations}


class Script:
    """Runs operations on one namespace."""

    def __init__(self, line: Line, namespace: str) -> None:
        # The braces put every key in one Cluster slot. Quoting keeps the namespace's own braces out of it.
        prefix = f"fastapi_cron:{{{quote(namespace, safe='')}}}:"
        # Channels, unlike keys, are shared by a server's databases.
        self.channel = f"{prefix}wake:{line.database}".encode()
        self.sender = secrets.token_hex(8).encode()
        self.line = line
        # No key is named by the bare prefix. Cluster holds back a call with a missing key while its slot is being
        # moved, so a script never runs, and fails halfway, on a node that has only some of the keys.
        self._keys = b"2", f"{prefix}schema".encode(), prefix.encode()
        self._turns = asyncio.Semaphore(CALLS_AT_ONCE)

    async def __call__(self, operation: str, fields: bytes = b"") -> Any:
        """The operation's reply, with text as bytes."""
        source, digest = SCRIPTS[operation]
        arguments = *self._keys, operation.encode(), self.channel, self.sender, fields
        async with self._turns:
            try:
                return await self.line.send(b"EVALSHA", digest, *arguments)
            except NoScriptError:
                return await self.line.send(b"EVAL", source, *arguments)
