"""The MongoDB store's configuration: a URL, or the user's client."""

import re
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

import pymongo
from bson import CodecOptions, DatetimeConversion
from pymongo import AsyncMongoClient, ReadPreference, WriteConcern
from pymongo.asynchronous.database import AsyncDatabase
from pymongo.errors import PyMongoError
from pymongo.read_concern import ReadConcern
from pymongo.uri_parser import parse_uri

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Connection, Store
from fastapi_cron.stores.damage import DamageLog
from fastapi_cron.stores.dsn import StoreURL, unwrap_url
from fastapi_cron.stores.mongodb.connection import MongoConnection
from fastapi_cron.stores.mongodb.driver import Database
from fastapi_cron.stores.mongodb.migration import migrate
from fastapi_cron.stores.mongodb.repair import Repairer

DEFAULT_DATABASE = "fastapi_cron"
DEFAULTS = {
    "serverselectiontimeoutms": 3000,
    "connecttimeoutms": 3000,
    "sockettimeoutms": 30_000,
    # A streaming monitor takes a second connection to each server, and may leak a socket when the client closes.
    "servermonitoringmode": "poll",
    # One for the listener and one for calls. The driver's monitor makes three.
    "maxpoolsize": 2,
}
MALFORMED = (
    "the MongoDB URL cannot be read. Write mongodb://user:password@host:27017/database?option=value, "
    "and percent-encode any of @ : / ? % in the user and the password."
)


class MongoStore(Store):
    """A store at a `mongodb://` or `mongodb+srv://` URL, or on your own `AsyncMongoClient` or `AsyncDatabase`.

    The database is the one given or named in the URL, or else `fastapi_cron`. Your own client is never closed.
    """

    def __init__(self, source: StoreURL | AsyncMongoClient[Any] | AsyncDatabase[Any]) -> None:
        source = unwrap_url(source)
        self._source: _Address | Database
        if isinstance(source, str):
            self._source = _Address(source)
        elif isinstance(source, AsyncMongoClient):
            self._source = source.get_default_database(DEFAULT_DATABASE)
        elif isinstance(source, AsyncDatabase):
            self._source = source
        else:
            raise ConfigurationError(
                "MongoStore takes a URL, or pymongo's AsyncMongoClient or AsyncDatabase, "
                f"not {type(source).__name__}. If your client is synchronous or Motor's, pass its URL."
            )
        self.thread_safe = isinstance(source, str)
        self._damage = DamageLog()

    async def connect(self, namespace: str, *, create: bool = True) -> Connection:
        async with AsyncExitStack() as opened:
            if isinstance(source := self._source, _Address):
                client: AsyncMongoClient[Any] = AsyncMongoClient(source.url, **source.defaults)
                opened.push_async_callback(_close, client)
                source = client[source.database]
            database = _with_our_options(source)
            await migrate(database)
            damage = (
                f"The store {self} has lost data, because a collection was dropped while in use. A node whose user "
                "has the readWrite role creates it again. Stop every node before you drop a fastapi_cron_* collection."
            )
            repairer = Repairer(database, partial(self._damage.report, damage))
            return MongoConnection(database, namespace, repairer, opened.pop_all())

    def problems(self) -> list[str]:
        return self._damage.problems()

    def __str__(self) -> str:
        source = self._source
        return source.label if isinstance(source, _Address) else f"MongoDB database {source.name} (your own client)"


class _Address:
    """A URL that has been checked. The driver's errors may quote the password, so they are never passed on."""

    def __init__(self, url: str) -> None:
        parts = re.fullmatch(r"(mongodb(?:\+srv)?)://([^/?]+)(/[^@?]*)?(?:\?(.*))?", url.strip(), re.IGNORECASE)
        if not parts:
            raise ConfigurationError(MALFORMED)
        scheme, authority, path, query = parts[1].lower(), parts[2], parts[3] or "/", parts[4] or ""
        if not (parsed := _parse(f"{authority}{path}")):
            raise ConfigurationError(MALFORMED)
        options = [option for option in re.split("[&;]", query) if option]
        # Checked here, as the client would only warn and go on without, say, a misspelt tls=true.
        for option in options:
            if not option.lower().startswith("srv") and not _parse(f"host/?{option}"):
                name = option.partition("=")[0]
                fault = f"the MongoDB URL's option {name!r} is unknown or has a wrong value. Correct or remove it."
                raise ConfigurationError(MALFORMED if "@" in query else fault)
        given = {option.partition("=")[0].lower() for option in options}
        self.url = f"{scheme}://{authority}{path}?{'&'.join(options)}"
        self.defaults: dict[str, Any] = {name: value for name, value in DEFAULTS.items() if name not in given}
        self.database: str = parsed["database"] or DEFAULT_DATABASE
        self.label = f"{scheme}://{authority.rpartition('@')[2]}/{self.database}"


def _parse(rest: str) -> dict[str, Any] | None:
    try:
        return parse_uri(f"mongodb://{rest}")  # Never as mongodb+srv, which would block on DNS.
    except (PyMongoError, ValueError, TypeError, OSError):
        return None


def _with_our_options(database: Database) -> Database:
    if not database.write_concern.acknowledged:
        raise ConfigurationError("with w=0, MongoDB would not say whether a write was made. Remove that setting.")
    return database.with_options(
        codec_options=CodecOptions(datetime_conversion=DatetimeConversion.DATETIME_MS),
        read_preference=ReadPreference.PRIMARY,
        read_concern=ReadConcern("local"),
        write_concern=WriteConcern(**{"w": "majority", "j": True, "wtimeout": 5000, **database.write_concern.document}),
    )


async def _close(client: AsyncMongoClient[Any]) -> None:
    # The client ends its sessions on the server before it closes its sockets, and the server may be unreachable.
    with pymongo.timeout(0.5):
        try:
            await client.close()
        except BaseException:
            await client.close()
            raise
