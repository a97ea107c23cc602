"""Renewing this node's claims, from a thread where the store allows it."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.claims import renew_by_token
from fastapi_cron._engine.service import Duty, wind_down
from fastapi_cron._engine.storage.client import Link
from fastapi_cron._util.clock import SECOND
from fastapi_cron.errors import StoreError

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

LAST_BEAT = 0.5
LONGEST_BLOCK = 600
"""Seconds for which the node's loop may be blocked before the node counts as dead."""


class Heartbeat(Duty):
    """Follows the store's clock, renews claims, and says that the node is alive."""

    doing = "Renewing claims"
    chore = True

    def __init__(self, node: "Node") -> None:
        super().__init__(node)
        self._link: Link | None = node.link
        self._present = self.clock.now()
        self._loop_seen = time.monotonic()
        self._thread: threading.Thread | None = None
        self._quit = threading.Event()
        self._loop: asyncio.AbstractEventLoop | None = None
        self._ended = asyncio.Event()

    @property
    def _interval(self) -> int:
        return min(SECOND, self.node.shortest_lease // 4)

    def begin(self) -> None:
        """Start beating."""
        self._present = self.clock.now()
        self.node.reach.beat(self._present)
        if self.node.store.thread_safe and self.clock.real:
            self._link = None
            self._thread = threading.Thread(target=self._run_thread, name="fastapi_cron heartbeat", daemon=True)
            self._thread.start()
        else:
            self.start(self._present + self._interval)

    async def end(self) -> None:
        """Stop beating. A beat that is under way ends first, unless the store keeps it waiting."""
        if self._thread is None:
            await wind_down([self], LAST_BEAT)
            return
        self._quit.set()
        self._call_on_thread(self._ended.set)
        await self.node.injector.threads.run(partial(self._thread.join, 2 * LAST_BEAT), None)

    def hurry(self, lease: int) -> None:
        """Beat now, and from now on often enough for this lease."""
        self.node.shortest_lease = min(self.node.shortest_lease, lease)
        if self._thread:
            self._call_on_thread(self.wake)
        else:
            self.wake()

    async def step(self) -> int:
        node, clock = self.node, self.clock
        if self._thread:
            node.call_soon(self._see_loop)
            if time.monotonic() - self._loop_seen > LONGEST_BLOCK:
                return clock.now() + self._interval
        link = self._link or await self._connect()
        await clock.follow(link.now())
        now = clock.now()
        await self._renew(link, now)
        if node.reach.error or not 0 <= now - self._present < node.settings.lease // 4 - self._interval // 2:
            # After a long silence the others may have cleared this node's records away.
            await link.swap_many(node.fleet.presence(introduce=now - self._present > node.settings.lease))
            self._present = now
        node.reach.beat(clock.now())
        return now + self._interval

    async def _renew(self, link: Link, now: int) -> None:
        node = self.node
        by_lease: dict[int, list[Attempt]] = {}
        for attempt in node.claims.held.copy().values():
            by_lease.setdefault(node.lease_of(attempt.run), []).append(attempt)
        for lease, attempts in by_lease.items():
            kept = await link.renew_many([(attempt.run.id, attempt.run.token) for attempt in attempts], now + lease)
            if refused := [each for each, held in zip(attempts, kept, strict=True) if not held and not each.ending]:
                node.call_soon(node.claims.doubt, refused)
        # A blocked loop cannot read the answer to its last claim, yet will execute those runs.
        if slow := {token for token, sent in node.claims.in_flight.copy().items() if now - sent >= self._interval}:
            await renew_by_token(link, slow, now + node.settings.lease)

    def _call_on_thread(self, callback: Callable[[], object]) -> None:
        """Before the thread has its loop there is no need, as it then reads the latest state for itself."""
        if self._loop:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(callback)

    def _see_loop(self) -> None:
        self._loop_seen = time.monotonic()

    async def _connect(self) -> Link:
        node = self.node
        link = Link(node.store, self.clock, node.reach.observe)
        await link.open(node.settings.namespace, create=False)
        self._link = link
        return link

    def _run_thread(self) -> None:
        with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
            runner.run(self._serve())

    async def _serve(self) -> None:
        self._loop = asyncio.get_running_loop()
        self.start(self._present + self._interval)
        if not self._quit.is_set():
            await self._ended.wait()
        await wind_down([self], LAST_BEAT)
        if self._link:
            with suppress(StoreError):
                await self._link.close()
