"""One process's scheduler: its parts, and the order in which they start and stop."""

import asyncio
import itertools
import os
import re
import secrets
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from fastapi_cron._engine.fleet.heartbeat import Heartbeat
from fastapi_cron._engine.fleet.members import Fleet
from fastapi_cron._engine.fleet.poller import Poller
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.background import Background
from fastapi_cron._engine.runs.claims import Claims
from fastapi_cron._engine.runs.memory_keeper import LocalRuns
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.reporter import Reporter
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.runner import Runner
from fastapi_cron._engine.runs.runs import Runs
from fastapi_cron._engine.runs.worker import Worker
from fastapi_cron._engine.runs.writer import Outbox
from fastapi_cron._engine.scheduling.tickers import AddedTicker, DeclaredTicker, LocalTicker
from fastapi_cron._engine.scheduling.timetable import Timetable
from fastapi_cron._engine.service import wind_down
from fastapi_cron._engine.storage.availability import Reach
from fastapi_cron._engine.storage.client import Link
from fastapi_cron._engine.upkeep import coverage, pruner
from fastapi_cron._engine.upkeep.coverage import Coverage
from fastapi_cron._engine.upkeep.rescuer import Rescuer
from fastapi_cron._engine.upkeep.totals import Tally
from fastapi_cron._injection.resolver import Injector
from fastapi_cron._jobs.catalog import Catalog
from fastapi_cron._jobs.job import Policy
from fastapi_cron._jobs.propagation import Propagation
from fastapi_cron._settings import Settings
from fastapi_cron._util.clock import Clock
from fastapi_cron._util.log import logger
from fastapi_cron._util.text import printable
from fastapi_cron.errors import StoreError
from fastapi_cron.events import Emitter, Event, EventInfo
from fastapi_cron.stores.base import Store

UNWIND = 1.25
"""Seconds for interrupted attempts to end at shutdown."""
FAREWELL = 0.5


class Node:
    """The engine. A `client` only enqueues and inspects, and is never started."""

    def __init__(
        self, settings: Settings, catalog: Catalog, store: Store, injector: Injector, clock: Clock, *, client: bool
    ) -> None:
        host = re.sub(r"[^A-Za-z0-9.-]", "", socket.gethostname())[:24]
        self.id = f"{host}-{os.getpid()}-{secrets.token_hex(4)}"
        self.settings, self.catalog, self.store, self.injector = settings, catalog, store, injector
        self.clock, self.client = clock, client
        self.loop = asyncio.get_running_loop()
        self.background: Background | None = None
        """Without it, background jobs run like any other."""
        self.running = self.stopping = False
        self.shortest_lease = min(
            [settings.lease, *(each.rule.lease for each in catalog.schedules.values() if each.rule.lease)]
        )
        """Among the declared leases and those of the runs claimed so far. It sets the heartbeat's pace."""
        self._serial = itertools.count(1)
        self._announcing: asyncio.Task[None] | None = None
        self._unannounced = False

        self.propagation = Propagation(settings.propagate)
        self.events = Emitter()
        self.reporter = Reporter(self.events, self.propagation)
        self.reach = Reach(self)
        self.link = Link(store, clock, self.reach.observe)
        self.claims = Claims(self)
        self.runner = Runner(self)
        self.outbox = Outbox(self)
        self.local = LocalRuns(self)
        self.runs = Runs(self)
        self.timetable = Timetable(self)
        self.local_ticker = LocalTicker(self)
        self.declared_ticker = DeclaredTicker(self)
        self.added_ticker = AddedTicker(self)
        self.worker = Worker(self)
        self.link.on_queued = self.worker.hint
        self.poller = Poller(self)
        self.fleet = Fleet(self)
        self.coverage = Coverage(self)
        self.pruner = pruner.Pruner(self)
        self._rescuer = Rescuer(self)
        self.heartbeat = Heartbeat(self)
        self.tally = Tally(self)

    async def open(self, *, create: bool = False) -> None:
        """Connect to the store, and take up its clock. A client makes no missing file, unless told to `create` it."""
        link = self.link
        await link.open(self.settings.namespace, create=create or not self.client)
        try:
            await self.clock.follow(link.now())
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        """Disconnect from the store."""
        if self._announcing:
            await asyncio.wait([self._announcing], timeout=FAREWELL)
        with suppress(StoreError):
            await self.link.close()
        self.runs.abandon_waiters()

    async def start(self) -> None:
        """Join the fleet and begin to work. It does not wait for any run."""
        await self.fleet.join()
        if self.settings.work:  # Otherwise only a stop or a start concerns it, and a poll is soon enough for those.
            await self.link.listen(self.poller.hear)
        next_poll, now = await self.poller.step(), self.clock.now()
        self.timetable.start(now)
        self.running = True
        self.heartbeat.begin()
        self.loop.call_soon(self.events.emit, EventInfo(Event.SCHEDULER_STARTED))
        for duty in (
            self.local_ticker,
            self.declared_ticker,
            self.added_ticker,
            self.worker,
            self.claims,
            self._rescuer,
        ):
            duty.start()
        self.poller.start(next_poll)
        self.fleet.start(now + self.settings.lease // 4)
        self.pruner.start(now + pruner.INTERVAL)
        self.coverage.start(now + coverage.INTERVAL)

    async def stop(self, patience: float) -> None:
        """Stop firing, give runs `patience` seconds, and hand back the rest."""
        self.stopping = True
        deadline = self.loop.time() + patience
        tickers = self.local_ticker, self.declared_ticker, self.added_ticker
        duties = *tickers, self.worker, self.poller, self.fleet, self.coverage, self.pruner, self._rescuer
        self.local.cancel_waiting()
        try:
            await wind_down(duties, max(patience, FAREWELL))
            await self.local.close(FAREWELL)
            await self.runner.wait(max(deadline - self.loop.time(), 0))
        finally:
            await self._wind_up()

    async def _wind_up(self) -> None:
        self.runner.interrupt_all()
        await self.runner.wait(UNWIND)
        for attempt in self.runner.active:
            fate = "It ends with the process" if attempt.run.home else "Another node runs it again once its lease ends"
            logger.warning("%s: run %s did not stop when told to. %s.", printable(attempt.job), attempt.run_id, fate)
        if unwritten := await self.outbox.close(FAREWELL if self.reach.error else 5):
            logger.error(
                "%d outcomes could not be written. Another node runs each again once its lease ends.", unwritten
            )
        await self.local.close(FAREWELL)
        await self.heartbeat.end()
        await wind_down([self.claims], 0)
        self.running = False
        if not self.reach.error:
            with suppress(StoreError):
                await self.fleet.leave()
        self.events.emit(EventInfo(Event.SCHEDULER_STOPPED))
        await self.events.close(FAREWELL)

    def token(self) -> str:
        """Text that no other write in the fleet has used."""
        return f"{self.id}:{next(self._serial)}"

    def lease_of(self, run: RunData) -> int:
        """How long each renewal of this run's claim lasts."""
        return run.lease or self.settings.lease

    def policy_of(self, run: RunData) -> Policy:
        """The options of a run's job, or the defaults if this node does not have it."""
        job = self.catalog.jobs.get(run.target)
        return job.policy if job else Policy()

    def report_ending(self, run: RunData, ending: Ending, attempt: Attempt | None) -> None:
        """Tell whoever cares about an outcome, once it is kept: in the store, or in a local schedule's history."""
        if self.events.heard:
            self.reporter.ending(run, ending, attempt)
        if run.state == "queued":
            return
        if not run.home:
            self.pruner.watch(run)
            if attempt.pokes if attempt else run.follows:
                self.timetable.poke(run)
        if self.runs.waiters and run.known_id:  # Nobody waits for a local run that was never asked for its id.
            self.runs.tell(run, attempt)

    def announce(self) -> None:
        """Have every node look at the store again soon. Their polls make up for it if this fails."""
        self.poller.wake()
        self._unannounced = True
        self._announcing = self._announcing or self.clock.spawn(self._notify())

    async def _notify(self) -> None:
        try:
            with suppress(StoreError):
                while self._unannounced and not self.link.closed:
                    self._unannounced = False
                    await self.link.notify()
        finally:
            self._announcing = None

    def call_soon(self, callback: Callable[..., object], *args: Any) -> None:
        """Call back on the node's loop, from any thread."""
        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(callback, *args)

    def report_error(self, error: Exception, message: str) -> None:
        """Log and emit a fault that belongs to no run."""
        logger.error(message, exc_info=error)
        self.call_soon(self.events.emit, EventInfo(Event.SCHEDULER_ERROR, error=error, reason=message))
