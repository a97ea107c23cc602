"""The Redis store's configuration, and the checks of the server's settings."""

import re
from collections.abc import Mapping
from functools import partial

from redis.asyncio import RedisCluster, SentinelConnectionPool
from redis.exceptions import ResponseError

from fastapi_cron.errors import ConfigurationError
from fastapi_cron.stores.addresses import certificate_fault
from fastapi_cron.stores.base import Connection, Store, check_schema_version
from fastapi_cron.stores.damage import DamageLog
from fastapi_cron.stores.dsn import StoreURL, unwrap_url
from fastapi_cron.stores.redis.connection import RedisConnection
from fastapi_cron.stores.redis.driver import Client, ClientConnection, DirectConnection
from fastapi_cron.stores.redis.repair import Repairer
from fastapi_cron.stores.redis.script import SCHEMA_VERSION, Script
from fastapi_cron.stores.redis.urls import Address, read_url

SAFE_POLICIES = "noeviction", "volatile-lru", "volatile-lfu", "volatile-random", "volatile-ttl"
"""These evict nothing, or only keys that expire. No key that holds a job expires."""


class RedisStore(Store):
    """A store at the URL of a server, of its sentinels or of a Cluster, or behind your own `redis.asyncio` client.

    The client may be a `Redis`, a Sentinel's `master_for(...)` or a `RedisCluster`. It is never closed.
    """

    def __init__(self, url_or_client: StoreURL | Client, /) -> None:
        url_or_client = unwrap_url(url_or_client)
        self._client: Client | None = None
        self._damage = DamageLog()
        self._lacks_append_only_file = False
        if isinstance(url_or_client, str):
            self._address = read_url(url_or_client)
            self._where = str(self._address)
        elif isinstance(url_or_client, Client):
            self._client = url_or_client
            self._where = _describe(url_or_client)
            self.thread_safe = False
        else:
            kind = type(url_or_client)
            raise ConfigurationError(
                f"RedisStore needs a URL or an async client, not a {kind.__module__}.{kind.__name__}. "
                "Use redis.asyncio.Redis, redis.asyncio.RedisCluster or redis.asyncio.Sentinel(...).master_for(...)."
            )

    async def connect(self, namespace: str, *, create: bool = True) -> Connection:
        driver = DirectConnection(self._address) if self._client is None else ClientConnection(self._client)
        script = Script(driver, namespace)
        try:
            version, text = await script("open")
            check_schema_version(int(version), SCHEMA_VERSION)
            info = dict(re.findall(r"^(\w+):(\S*)", text.decode(), re.MULTILINE))
            _check_eviction(info)
            if info.get("cluster_enabled") == "1":
                await driver.use_cluster()
        except BaseException as error:
            await driver.close()
            if self._client is None and (fault := _explain(error)):
                raise ConfigurationError(fault) from error
            raise
        self._lacks_append_only_file = info.get("aof_enabled") == "0"
        damage = (
            f"The store {self} has lost keys of the namespace {namespace!r}. Its indexes are rebuilt automatically, "
            "but runs and schedules may be missing. Set maxmemory-policy to noeviction, and do not flush this "
            "database or delete its fastapi_cron:* keys."
        )
        return RedisConnection(script, Repairer(script, partial(self._damage.report, damage)))

    def problems(self) -> list[str]:
        problems = self._damage.problems()
        if self._lacks_append_only_file:
            problems.append(
                f"The store {self} has no append-only file, so a crash of Redis loses every run accepted since its "
                "last snapshot, or everything if it takes no snapshots. Set appendonly yes on the server."
            )
        return problems

    def __str__(self) -> str:
        return self._where


def _check_eviction(info: Mapping[str, str]) -> None:
    policy = info.get("maxmemory_policy")
    if policy is None or policy in SAFE_POLICIES:
        return
    # Without a memory limit, Redis's own policies never act. A hosted service's policy may have a limit of its own.
    if policy.startswith("allkeys-") and info.get("maxmemory") == "0":
        return
    raise ConfigurationError(
        f"its maxmemory-policy is {policy}, so it may delete jobs when it is full. Set the policy to noeviction, "
        "which a hosted service may call turning eviction off, or use another server than the cache."
    )


def _explain(error: BaseException) -> str | None:
    """Say what to change in the URL, if that would cure this failure to connect."""
    if fault := certificate_fault(error):
        return (
            f"{fault} Name its authority's file with ?ssl_ca_certs=/path/ca.pem. ssl_check_hostname=false accepts a "
            "certificate for another host. ssl_cert_reqs=none checks nothing, as Heroku's self-signed servers need."
        )
    if isinstance(error, ResponseError) and re.search("unknown command .EVALSHA", str(error)):
        return "the server runs no scripts. If it is a sentinel, write redis+sentinel://host:26379/mymaster/0."
    return None


def _describe(client: Client) -> str:
    if isinstance(client, RedisCluster):
        return f"Redis Cluster at {', '.join(client.nodes_manager.startup_nodes)}"
    pool = client.connection_pool
    if isinstance(pool, SentinelConnectionPool):
        return f"Redis Sentinel service {pool.service_name!r}"
    options = {**pool.connection_kwargs, "connection_class": pool.connection_class}
    return str(Address(options, [(options.get("host", "localhost"), options.get("port", 6379))]))
