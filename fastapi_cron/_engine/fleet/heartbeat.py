"""Renewing this node's claims and its presence, from a thread where the store allows that."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.members import Members
from fastapi_cron._engine.runs.claims import Claims
from fastapi_cron._engine.service import Service, stop_services
from fastapi_cron._engine.storage.availability import Availability
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._util.clock import SECOND
from fastapi_cron._util.hooks import Hook
from fastapi_cron.errors import ConfigurationError, StoreError

LAST_BEAT = 0.5
"""Seconds for a beat that is in progress at shutdown."""
LONGEST_BLOCK = 600
"""Seconds for which the node's loop may be blocked before the node counts as dead."""
SKEW_CHANGE = 50
"""Milliseconds by which the host's clock must move against the node's before the store's clock is read again."""


class Heartbeat(Service):
    """Follows the store's clock, renews the claims, and says that the node is alive. It runs on the node's loop."""

    activity = "Renewing claims"

    def __init__(
        self, env: Environment, store: StoreClient, availability: Availability, claims: Claims, members: Members
    ) -> None:
        super().__init__(env)
        self.on_set_back = Hook[int]()
        """Called on the node's loop when the store's clock has been set back, with the milliseconds."""
        self._store = store
        self._availability = availability
        self._claims = claims
        self._members = members
        self._announced = 0
        self._clock_read = 0
        self._skew = 0
        claims.on_odd_lease.add(self.hurry)
        members.on_news.add(self.hurry)

    async def begin(self) -> None:
        """Start beating."""
        self._announced = self._clock_read = self._clock.now()
        self._skew = self._clock.skew()
        self._availability.record_beat(self._announced)
        self._start_beating()

    async def end(self) -> None:
        """Stop beating."""
        await stop_services([self], LAST_BEAT)

    def hurry(self) -> None:
        """Beat now."""
        self.wake()

    async def step(self) -> None:
        pace = self._set_pace()
        lease = self._env.settings.lease
        if self._claims.in_use or self._availability.error or self._doubts_clock():
            await self._follow_clock()
        now = self._clock.now()
        await self._claims.renew(self._store, slow_after=pace)
        silence = abs(now - self._announced)
        if self._availability.error or self._members.has_news or silence >= lease // 3 - pace // 2:
            # After a long silence, the other nodes may have deleted this node's records.
            await self._members.announce(self._store, introduce=silence > lease)
            self._announced = now
        self._availability.record_beat(self._clock.now())

    def _doubts_clock(self) -> bool:
        """Whether a lease has passed since the store's clock was read, or this host has slept or had its clock set."""
        is_old = self._clock.now() - self._clock_read >= self._env.settings.lease
        return is_old or abs(self._clock.skew() - self._skew) > SKEW_CHANGE

    async def _follow_clock(self) -> None:
        before = self._clock.now()
        await self._clock.follow(self._store.now())
        self._clock_read = now = self._clock.now()
        self._skew = self._clock.skew()
        if now < before - SECOND:
            self._env.call_soon(self.on_set_back, before - now)

    def _start_beating(self) -> None:
        self._set_pace()
        self.start()

    def _set_pace(self) -> int:
        self.interval = min(SECOND, self._claims.shortest_lease // 4)
        return self.interval


class ThreadedHeartbeat(Heartbeat):
    """A heartbeat with its own thread, loop and connection. It goes on while a job blocks the node's loop."""

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        availability: Availability,
        claims: Claims,
        members: Members,
        connect: Callable[[], Awaitable[StoreClient]],
    ) -> None:
        super().__init__(env, store, availability, claims, members)
        self._connect = connect
        self._connected = False
        self._thread = threading.Thread(target=self._run_thread, name="fastapi_cron heartbeat", daemon=True)
        self._thread_loop: asyncio.AbstractEventLoop | None = None
        self._ended = asyncio.Event()
        self._ending = False
        self._tried_to_connect = asyncio.Event()
        self._refusal: ConfigurationError | None = None
        self._node_loop_seen = time.monotonic()

    async def begin(self) -> None:
        """Connect before the node claims anything. Later, an upgraded store could refuse, and no claim be renewed."""
        await super().begin()
        try:
            await self._tried_to_connect.wait()
            if self._refusal:
                raise self._refusal
        except BaseException:
            await self.end()
            raise

    async def end(self) -> None:
        self._ending = True
        self._call_on_thread(self._ended.set)
        await anyio.to_thread.run_sync(self._thread.join, 2 * LAST_BEAT, limiter=anyio.CapacityLimiter(1))

    def hurry(self) -> None:
        self._call_on_thread(self.wake)

    async def step(self) -> None:
        self._env.call_soon(self._see_node_loop)
        if time.monotonic() - self._node_loop_seen > LONGEST_BLOCK:
            return
        await self._ensure_connected()
        await super().step()

    async def _ensure_connected(self) -> None:
        if not self._connected:
            self._store = await self._connect()
            self._connected = True

    def _start_beating(self) -> None:
        self._see_node_loop()
        self._thread.start()

    def _see_node_loop(self) -> None:
        self._node_loop_seen = time.monotonic()

    def _call_on_thread(self, callback: Callable[[], object]) -> None:
        """Before the thread has its loop there is no need to call it, because it then reads the latest state itself."""
        if self._thread_loop:
            with suppress(RuntimeError):  # The loop has closed.
                self._thread_loop.call_soon_threadsafe(callback)

    def _run_thread(self) -> None:
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        self._thread_loop = asyncio.get_running_loop()
        try:
            with suppress(StoreError):  # The outage has been reported, and each beat tries again.
                await self._ensure_connected()
        except ConfigurationError as error:
            self._refusal = error
        finally:
            self._env.call_soon(self._tried_to_connect.set)
        super()._start_beating()
        if not self._ending:
            await self._ended.wait()
        await super().end()
        if self._connected:
            with suppress(StoreError):
                await self._store.close()
