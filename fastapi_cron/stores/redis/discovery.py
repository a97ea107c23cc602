"""Finding the server that holds the store, through Sentinel or in a Cluster.

A namespace lives on one server at a time, so the store needs no client that routes each command. redis-py's own
clients for Sentinel and Cluster may also send a command twice, and some versions quote the password in their errors.
"""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from redis.asyncio import Connection, SentinelConnectionPool
from redis.asyncio.sentinel import MasterNotFoundError, SentinelManagedConnection, SentinelManagedSSLConnection
from redis.exceptions import AuthenticationError, RedisError, ResponseError

from fastapi_cron._util.text import describe_error
from fastapi_cron.stores.addresses import Host, show_hosts
from fastapi_cron.stores.redis.closing import disconnect
from fastapi_cron.stores.redis.urls import LOGIN, Address

HOST_TIMEOUT = 1.5
"""Seconds that one host may take to answer, so that a silent host leaves time to ask the next."""


class Discovery(ABC):
    """Asks a list of hosts in turn where the store is."""

    def __init__(self, address: Address, options: Mapping[str, Any]) -> None:
        self._address = address
        self._hosts = list(address.hosts)
        self._options = {**options, "decode_responses": True}
        self._connection_class = self._options.pop("connection_class", Connection)

    def pool(self) -> SentinelConnectionPool:
        """Make a pool whose connections call `discover_master` each time that they connect."""
        kind = SentinelManagedSSLConnection if self._address.tls else SentinelManagedConnection
        options = {**self._address.options, "connection_class": kind}
        return SentinelConnectionPool(self._address.service, self, **options)  # type: ignore[no-untyped-call]

    async def discover_master(self, _service: str) -> Host:
        """Return the first answer that any host gives."""
        failures: dict[Host, Exception] = {}
        for host in list(self._hosts):
            connection = self._connection_class(**self._options | {"host": host[0], "port": host[1]})
            try:
                async with asyncio.timeout(HOST_TIMEOUT if len(self._hosts) > 1 else None):
                    return await self._ask(connection)
            except (RedisError, OSError) as error:
                failures[host] = error
                self.ask_last(host)
            finally:
                await disconnect(connection)
        reasons = "; ".join(f"{show_hosts([host])}: {describe_error(error)}" for host, error in failures.items())
        raise MasterNotFoundError(f"no host could say where the store is. {reasons}") from failures[host]

    def ask_first(self, host: Host) -> None:
        """Put a host at the start of the list."""
        self._hosts = list(dict.fromkeys([host, *self._hosts]))

    def ask_last(self, host: Host | None = None) -> None:
        """Move a host to the end of the list. By default it is the first host, whose answer may be out of date."""
        self._hosts.sort(key=(host or self._hosts[0]).__eq__)

    @abstractmethod
    async def _ask(self, connection: Any) -> Host: ...


class SentinelDiscovery(Discovery):
    """Asks the sentinels for the service's master."""

    def __init__(self, address: Address) -> None:
        # The master's login is never sent to a sentinel, which refuses a password that it does not need.
        shared = {name: value for name, value in address.options.items() if name not in (*LOGIN, "db")}
        super().__init__(address, {**shared, **address.sentinel_login})

    async def _ask(self, connection: Any) -> Host:
        try:
            await connection.send_command("SENTINEL", "GET-MASTER-ADDR-BY-NAME", self._address.service)
            master = await connection.read_response()
        except AuthenticationError as error:
            remedy = "Give the sentinels' own login as ?sentinel_username=...&sentinel_password=..."
            raise AuthenticationError(f"{error} {remedy}") from None
        if not master:
            raise MasterNotFoundError("it watches no service of this name. Write the master's name after the hosts.")
        return master[0], int(master[1])


class ClusterDiscovery(Discovery):
    """Finds a node that is up. If that node does not hold the store, its replies redirect to the node that does."""

    def __init__(self, address: Address) -> None:
        super().__init__(address, address.options)

    async def _ask(self, connection: Any) -> Host:
        host = connection.host, connection.port
        await connection.send_command("CLUSTER", "SLOTS")
        # Learning the other nodes lets the store outlive those in its URL. An ACL may forbid it.
        with suppress(ResponseError):
            nodes = [node for _, _, *shard in await connection.read_response() for node in shard]
            peers = [(name or connection.host, port) for name, port, *_ in nodes]
            self._hosts = list(dict.fromkeys([host, *peers, *self._address.hosts]))
        return host
