"""Where Redis is, and whether it is fit to keep jobs."""

import re
from collections.abc import Mapping
from typing import Any

from redis.asyncio import RedisCluster, SentinelConnectionPool, SSLConnection

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.base import Connection, Store, check_schema_version
from fastapi_cron.stores.redis.connection import RedisConnection
from fastapi_cron.stores.redis.lines import Client, ClientLine, OwnLine
from fastapi_cron.stores.redis.script import Script
from fastapi_cron.stores.redis.urls import read_url
from fastapi_cron.stores.redis.wire import pack

SCHEMA_VERSION = 1


class RedisStore(Store):
    """A store at a `redis://`, `rediss://` or `unix://` URL, or behind your own `redis.asyncio` client.

    The client may be a `Redis`, a Sentinel's `master_for(...)` or a `RedisCluster`. It is never closed.
    """

    def __init__(self, url_or_client: str | Client, /) -> None:
        self._client: Client | None = None
        if isinstance(url_or_client, str):
            self._options = read_url(url_or_client)
            self._where = _address(self._options)
        elif isinstance(url_or_client, Client):
            self._client, self._where, self.thread_safe = url_or_client, _describe(url_or_client), False
        else:
            kind = type(url_or_client)
            raise ConfigurationError(
                f"RedisStore needs a URL or an async client, not a {kind.__module__}.{kind.__name__}. "
                "Use redis.asyncio.Redis, redis.asyncio.RedisCluster or redis.asyncio.Sentinel(...).master_for(...)."
            )

    async def connect(self, namespace: str, *, create: bool = True) -> Connection:
        script = Script(OwnLine(self._options) if self._client is None else ClientLine(self._client), namespace)
        connection = RedisConnection(script)
        try:
            version, memory = await script("open", pack([SCHEMA_VERSION]))
            check_schema_version(int(version), SCHEMA_VERSION)
            _check_eviction(memory.decode())
        except BaseException:
            await connection.close()
            raise
        return connection

    def __str__(self) -> str:
        return self._where


def _check_eviction(memory: str) -> None:
    # The volatile-* policies are safe: they take only keys that expire, and no key that holds a job does.
    policy = re.search(r"^maxmemory_policy:(allkeys\S+)", memory, re.MULTILINE)
    if policy and "maxmemory:0" not in memory.split():
        raise ConfigurationError(
            f"its maxmemory-policy is {policy[1]}, so it would delete jobs when it is full. "
            "Set the policy to noeviction or a volatile-* one, or use another server than the cache."
        )


def _describe(client: Client) -> str:
    if isinstance(client, RedisCluster):
        return f"Redis Cluster at {', '.join(client.nodes_manager.startup_nodes)}"
    pool = client.connection_pool
    if isinstance(pool, SentinelConnectionPool):
        return f"Redis Sentinel service {pool.service_name!r}"
    return _address({**pool.connection_kwargs, "connection_class": pool.connection_class})


def _address(options: Mapping[str, Any]) -> str:
    database = options.get("db", 0)
    if "path" in options:
        return f"unix://{options['path']}?db={database}"
    scheme = "rediss" if options.get("connection_class") is SSLConnection else "redis"
    host = options.get("host", "localhost")
    return f"{scheme}://{f'[{host}]' if ':' in host else host}:{options.get('port', 6379)}/{database}"
