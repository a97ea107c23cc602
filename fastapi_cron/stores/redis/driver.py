"""Two ways to reach the server: connections of our own, or the user's client."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from redis.asyncio import ConnectionPool, Redis, RedisCluster
from redis.exceptions import (
    AskError,
    ConnectionError,
    MaxConnectionsError,
    MovedError,
    NoScriptError,
    OutOfMemoryError,
    ResponseError,
    TryAgainError,
)

from fastapi_cron.stores.addresses import show_hosts
from fastapi_cron.stores.cancelling import cancellable
from fastapi_cron.stores.redis.closing import disconnect
from fastapi_cron.stores.redis.discovery import ClusterDiscovery, Discovery, SentinelDiscovery
from fastapi_cron.stores.redis.urls import Address

Client = Redis | RedisCluster

POOL_PAUSE = 0.005
REDIRECTIONS = {MovedError: "MOVED", AskError: "ASK", TryAgainError: "TRYAGAIN"}
"""A Cluster's replies to a command that it has not run. redis-py 5 has plain `ResponseError`s with these codes."""
REDIRECTION_PAUSE = 0.1
MOST_REDIRECTIONS = 30
"""A Cluster goes on redirecting while it moves a slot, and until it has replaced a dead master."""


class DriverConnection(ABC):
    """Sends commands to the server. Any number may be in flight at once."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.database = options.get("db") or 0

    @abstractmethod
    async def send(self, *command: bytes) -> Any:
        """Send a command and return its reply, in which text is bytes."""

    @abstractmethod
    def new_connection(self) -> Any:
        """Make an unopened redis-py connection outside any pool. The caller must close it."""

    async def use_cluster(self) -> None:  # noqa: B027
        """Take note that the server is a node of a Cluster."""

    @abstractmethod
    async def close(self) -> None:
        """Close the connections that this object opened."""


class DirectConnection(DriverConnection):
    """Uses redis-py's connections without its client, which is slower and may send a command twice."""

    def __init__(self, address: Address) -> None:
        super().__init__(address.options)
        self._address = address
        self._discovery: Discovery | None = None
        if address.kind:
            self._discovery = SentinelDiscovery(address) if address.kind == "sentinel" else ClusterDiscovery(address)
        self._pool = self._discovery.pool() if self._discovery else ConnectionPool(**address.options)
        self._idle: list[Any] = []
        self._closed = False

    async def send(self, *command: bytes) -> Any:
        for attempt in range(MOST_REDIRECTIONS):
            # The longest idle connection goes first, so that polls keep them all from timing out.
            connection = self._idle.pop(0) if self._idle else self.new_connection()
            try:
                # This replaces a connection that the server has closed, before anything is sent.
                await self._pool.ensure_connection(connection)
                await connection.send_command(*command)
                reply = await connection.read_response(disable_decoding=True)
            except (NoScriptError, OutOfMemoryError):
                await self._release(connection)
                raise
            except BaseException as error:
                if not (code := _redirection(error)):
                    await self._abandon(connection)
                    raise
                if code == "MOVED":
                    obstacle = f"keeps the store on {await self._follow(connection, str(error))}, which does not answer"
                else:
                    obstacle = "is still moving the store to another node"
                    await self._release(connection)
                await asyncio.sleep(REDIRECTION_PAUSE if attempt else 0)
            else:
                await self._release(connection)
                return reply
        raise ConnectionError(f"the Cluster {obstacle}.")

    def new_connection(self) -> Any:
        return _connection_like(self._pool)

    async def use_cluster(self) -> None:
        if self._discovery is None and self._address.hosts:
            self._discovery = ClusterDiscovery(self._address)
            self._pool = self._discovery.pool()
            await self._disconnect()

    async def close(self) -> None:
        self._closed = True
        await self._disconnect()

    async def _follow(self, connection: Any, reply: str) -> str:
        """Send later commands to the node that a MOVED reply names, and return that node's address."""
        await self._disconnect(connection)
        await self.use_cluster()
        host, _, port = reply.rpartition(" ")[2].rpartition(":")
        owner = host or connection.host, int(port)  # A reply leaves the host out if it is the sender's own.
        if self._discovery:
            self._discovery.ask_first(owner)
        return show_hosts([owner])

    async def _abandon(self, connection: Any) -> None:
        """Close the idle connections too. They may be dead or lead to a former master, and each would fail a call."""
        if self._discovery:
            self._discovery.ask_last()
        await self._disconnect(connection)

    async def _release(self, connection: Any) -> None:
        self._idle.append(connection)
        if self._closed:
            await self._disconnect()

    async def _disconnect(self, *others: Any) -> None:
        connections = [*others, *self._idle]
        self._idle = []
        for connection in connections:
            await disconnect(connection)


class ClientConnection(DriverConnection):
    """Leaves routing, failover and retries to the user's client."""

    def __init__(self, client: Client) -> None:
        super().__init__(client.get_connection_kwargs())
        self._client: Any = client

    async def send(self, *command: bytes) -> Any:
        while True:
            try:
                call = self._client.execute_command(command[0].decode(), *command[1:], NEVER_DECODE=True)
                return await cancellable(call)
            except ConnectionError as error:
                # Older releases of redis-py have no class for a full pool.
                if not isinstance(error, MaxConnectionsError) and str(error) != "Too many connections":
                    raise
                # A full pool raises rather than waits, and the app may be using it too. Nothing was sent.
                await asyncio.sleep(POOL_PAUSE)

    def new_connection(self) -> Any:
        client = self._client
        return _connection_like(
            client.get_random_node() if isinstance(client, RedisCluster) else client.connection_pool
        )

    async def close(self) -> None:
        pass


def _redirection(error: BaseException) -> str | None:
    """Return the error's code if it is one of the `REDIRECTIONS`."""
    if not isinstance(error, ResponseError):
        return None
    code = REDIRECTIONS.get(type(error)) or str(error).partition(" ")[0]
    return code if code in REDIRECTIONS.values() else None


def _connection_like(pool: Any) -> Any:
    # A subscriber would take the answer to the driver's health check for a fault.
    return pool.connection_class(**pool.connection_kwargs | {"health_check_interval": 0})
