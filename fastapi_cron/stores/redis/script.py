"""Calling the Lua scripts that do all the work."""

import asyncio
import hashlib
import secrets
from collections.abc import Sequence
from importlib.resources import files
from string import Template
from typing import Any
from urllib.parse import quote

from redis.exceptions import NoScriptError

from fastapi_cron.stores.base import BRIEF, CHANGEABLE, HIDDEN, STATES, Record, Row, journal_prefix
from fastapi_cron.stores.redis.driver import DriverConnection
from fastapi_cron.stores.redis.encoding import STORED_FIELDS

SCHEMA_VERSION = 2

BACKGROUND = (
    "catch_up",
    "start_repair",
    "index_rows",
    "index_records",
    "list_keys",
    "clean",
    "recount",
    "finish_repair",
)
"""The operations that a connection calls of its own accord, beside the calls that it is given."""
_INSPECTING = ("namespace", "batches", "indexes", "added", "deleting", "inspecting", "catch_up")

# Redis runs a script from the top at each call, so an operation gets only the files that it needs.
FILES = {
    ("open", "now", "notify", "heads", "count"): ("namespace",),
    ("insert", "update", "renew", "fetch"): ("batches", "indexes", "rows"),
    ("peek", "claim"): ("batches", "indexes", "rows", "lanes"),
    ("find_any", "find_newest", "find_by_since", "delete"): (
        "batches",
        "indexes",
        "rows",
        "added",
        "deleting",
        "queries",
    ),
    ("read", "scan", "scan_names", "due", "swap"): ("batches", "indexes", "rows", "records"),
    ("check",): (*_INSPECTING, "check"),
    BACKGROUND: (*_INSPECTING, "repair"),
}


def _layout(name: str, fields: Sequence[str]) -> dict[str, str]:
    """Lua variable names for `fields`, and the format with which `struct.unpack` reads them."""
    return {f"{name}_fields": ", ".join(fields), f"{name}_format": repr("s" * len(fields))}


PLACEHOLDERS = {
    "schema_version": SCHEMA_VERSION,
    "brief": BRIEF,
    "hidden": HIDDEN,
    "journal_format": journal_prefix("%s"),
    "journals": journal_prefix("%s").partition("%s")[0],
    "states": ", ".join(map(repr, STATES)),
    **_layout("row", Row._fields),
    **_layout("update", CHANGEABLE),
    **_layout("stored", STORED_FIELDS),
    **_layout("record", Record._fields),
}


def _script(names: tuple[str, ...]) -> tuple[bytes, bytes]:
    texts = [files(__package__).joinpath("lua", f"{name}.lua").read_text("utf-8") for name in ("common", *names)]
    source = Template("".join(texts)).substitute(PLACEHOLDERS).encode() + b"return operations[ARGV[1]]()"
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()


SCRIPTS = {name: script for names, parts in FILES.items() for script in [_script(parts)] for name in names}


class Script:
    """Runs operations on one namespace."""

    def __init__(self, driver: DriverConnection, namespace: str) -> None:
        # The braces put every key in one Cluster slot. Quoting keeps the namespace's own braces out of it.
        prefix = f"fastapi_cron:{{{quote(namespace, safe='')}}}:"
        # Channels, unlike keys, are shared by a server's databases.
        self.channel = f"{prefix}wake:{driver.database}".encode()
        self.sender = secrets.token_hex(8).encode()
        self.driver = driver
        # No key is named by the bare prefix. Cluster holds back a call with a missing key while its slot is being
        # moved, so a script never runs, and fails halfway, on a node that has only some of the keys.
        self._keys = b"2", f"{prefix}schema".encode(), prefix.encode()
        # Each slot is a connection. The second and last is added when two calls overlap, not counting BACKGROUND ones.
        self._slots = asyncio.Semaphore(1)
        self._has_second_slot = False
        self._calls = 0

    async def __call__(self, operation: str, fields: bytes = b"") -> Any:
        """Run an operation and return its reply, in which text is bytes."""
        if self._has_second_slot or operation in BACKGROUND:
            return await self._send(operation, fields)
        if self._calls:
            self._has_second_slot = True
            self._slots.release()
        self._calls += 1
        try:
            return await self._send(operation, fields)
        finally:
            self._calls -= 1

    async def _send(self, operation: str, fields: bytes) -> Any:
        source, digest = SCRIPTS[operation]
        arguments = *self._keys, operation.encode(), self.channel, self.sender, fields
        async with self._slots:
            try:
                return await self.driver.send(b"EVALSHA", digest, *arguments)
            except NoScriptError:
                return await self.driver.send(b"EVAL", source, *arguments)
