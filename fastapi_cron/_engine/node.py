"""One process's scheduler: how its parts are wired together, and the order in which they start and stop."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.heartbeat import Heartbeat, ThreadedHeartbeat
from fastapi_cron._engine.fleet.members import Members
from fastapi_cron._engine.fleet.pauses import Pauses
from fastapi_cron._engine.fleet.poller import Poller
from fastapi_cron._engine.flows.flows import Flows
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.background import Background
from fastapi_cron._engine.runs.capacity import Capacity
from fastapi_cron._engine.runs.change_hints import ChangeHints
from fastapi_cron._engine.runs.claims import Claims
from fastapi_cron._engine.runs.commit import Committer
from fastapi_cron._engine.runs.deadlocks import Deadlocks
from fastapi_cron._engine.runs.expiry import Expiry
from fastapi_cron._engine.runs.intake import Intake
from fastapi_cron._engine.runs.limits.gates import Doorbell
from fastapi_cron._engine.runs.limits.key_waiters import KeyWaiters
from fastapi_cron._engine.runs.limits.ledgers import Ledgers
from fastapi_cron._engine.runs.limits.order_keys import OrderKeys
from fastapi_cron._engine.runs.memory_keeper import MemoryKeeper
from fastapi_cron._engine.runs.reporter import Reporter
from fastapi_cron._engine.runs.runner import Runner
from fastapi_cron._engine.runs.runs import Runs
from fastapi_cron._engine.runs.stored_keeper import StoredKeeper
from fastapi_cron._engine.runs.tracker import Tracker
from fastapi_cron._engine.runs.waiting_lanes import WaitingLanes
from fastapi_cron._engine.runs.worker import Worker
from fastapi_cron._engine.runs.writer import Writer
from fastapi_cron._engine.scheduling.backfills import Backfills
from fastapi_cron._engine.scheduling.consequences import ScheduleConsequences
from fastapi_cron._engine.scheduling.control import Control
from fastapi_cron._engine.scheduling.coordination import Coordination
from fastapi_cron._engine.scheduling.firing import Firing
from fastapi_cron._engine.scheduling.notes import Notes
from fastapi_cron._engine.scheduling.registration import Registrar
from fastapi_cron._engine.scheduling.tickers import AddedTicker, DeclaredTicker, LocalTicker
from fastapi_cron._engine.scheduling.timetable import Timetable
from fastapi_cron._engine.service import Service, stop_services
from fastapi_cron._engine.storage.availability import Availability
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import Heads
from fastapi_cron._engine.upkeep.activity import Activity
from fastapi_cron._engine.upkeep.clock_repair import ClockRepair
from fastapi_cron._engine.upkeep.coverage import Coverage
from fastapi_cron._engine.upkeep.labeller import Labeller
from fastapi_cron._engine.upkeep.monitor import Monitor
from fastapi_cron._engine.upkeep.pruner import Pruner
from fastapi_cron._engine.upkeep.rescuer import Rescuer
from fastapi_cron._engine.upkeep.stalls import Stalls
from fastapi_cron._engine.upkeep.store_loss import StoreLoss
from fastapi_cron._engine.upkeep.totals import TotalsCounter
from fastapi_cron._injection.resolver import Injector
from fastapi_cron._util.log import logger
from fastapi_cron._util.tasks import SingleTask
from fastapi_cron.errors import StoreError
from fastapi_cron.events import Event, EventInfo
from fastapi_cron.schedules.milliseconds import to_milliseconds
from fastapi_cron.stores.base import Store

UNWIND = 1.25
"""Seconds for interrupted attempts to end at shutdown."""
LAST_WRITES = 5.0
"""Seconds for their endings to be written, if the store is up."""
BRIEFLY = 0.5
"""Seconds for each of the smaller things that are in progress at shutdown."""


class Node:
    """The engine. The registry uses the parts that are public here; no part refers to the node."""

    def __init__(self, env: Environment, store: Store, injector: Injector, background: Background | None) -> None:
        self.env = env
        self.injector = injector
        self.running = False
        self.stopping = False
        self.availability = Availability(env, str(store))
        self.store = StoreClient(store, env.clock, self.availability)
        self.pauses = Pauses(self.store)
        self._backend = store
        self._background = background
        self._services: list[Service] = []
        self._draining = SingleTask(self._drain_early, env.clock)
        self._hurried = asyncio.Event()
        self._handed_back = False
        self._wire_runs()
        self._wire_scheduling()
        self._wire_fleet()
        self._wire_waiting()
        self._wire_flows()
        self._wire_upkeep()

    def _wire_runs(self) -> None:
        env = self.env
        store = self.store
        reporter = Reporter(env)

        async def flush() -> None:
            await self._writer.flush()

        def confirm_step(attempt: Attempt) -> Awaitable[None]:
            return self.flows.confirm_step(attempt)

        self.claims = Claims(env)
        ledgers = Ledgers(env, store, self.claims, flush)
        self._capacity = capacity = Capacity(env.settings, self.pauses, has_children=self._background is not None)
        self.runner = runner = Runner(
            env, self.injector, capacity, ledgers.confirm_start, confirm_step, reporter, self._background
        )
        self._lanes = WaitingLanes(env)
        self._committer = Committer(store, env.clock)
        self._writer: Writer = Writer(env, store, self.claims, self._committer, runner)
        self.intake = Intake(env, store)
        self.stored = StoredKeeper(
            env, store, self.claims, self._committer, self._writer, runner, capacity, self._lanes, self.intake
        )
        self.memory = MemoryKeeper(env, runner)
        self.stored.on_ended.add(ledgers.ended, reporter.ended)
        self.memory.on_ended.add(reporter.ended)
        self._doorbell = Doorbell(env, store, flush)
        self._worker = Worker(env, store, self._lanes, capacity, ledgers, self.stored, self._doorbell)
        self.claims.on_doubt.add(self._worker.wake)
        self._writer.on_caught_up.add(self._worker.resume)
        self._key_waiters = KeyWaiters(env, store, self.intake)
        self._order_keys = OrderKeys(env, store, self._doorbell)
        self.stored.on_ended.add(self._key_waiters.ended, self._order_keys.ended)
        self._expiry = Expiry(env, store, self.stored)
        self.intake.on_expiring.add(self._expiry.remind)
        self._services += [self._worker, self._key_waiters, self._order_keys, self._expiry]

    def _wire_scheduling(self) -> None:
        env = self.env
        store = self.store
        self._notes = notes = Notes(env, store)
        self.timetable = timetable = Timetable(env, store, self.memory, notes)
        title = str(getattr(self.injector.app, "title", ""))
        self.members = Members(env, store, self.availability, lambda: len(self.runner.attempts), title)
        self.control = Control(env, store, timetable, self.members, notes, self.stored, self.memory)
        self._registrar = Registrar(env, store, self.members, timetable, notes)
        self.members.subscribe(self._registrar.follow)
        self._consequences = ScheduleConsequences(env, store, timetable)
        self._committer.subscribe(self._consequences.plan)
        self.stored.on_ended.add(self._consequences.ended)
        self.memory.on_ended.add(self._consequences.ended)
        self._coordination = Coordination(env, self.memory, notes)
        self.backfills = Backfills(env, store, self.intake)
        firing = Firing(env, store, self.stored, self._writer, timetable, notes, self.backfills)
        self._added_ticker = AddedTicker(env, store, timetable, firing)
        local_ticker = LocalTicker(env, timetable, self.memory, self._coordination, notes)
        self._stored_tickers = DeclaredTicker(env, timetable, firing), self._added_ticker
        for ticker in self._stored_tickers:
            ticker.on_backlog.add(self.members.set_busy)
        self._services[:0] = [local_ticker, *self._stored_tickers]

    def _wire_fleet(self) -> None:
        env = self.env
        loss = StoreLoss(env, self.store, self.members, self.pauses, self.timetable, self._registrar, self.control)

        async def follow(heads: Heads) -> None:
            await self.timetable.follow(heads)
            loss.remember_halts()

        interval = env.settings.poll_interval or to_milliseconds(self._backend.poll_interval)
        self.poller = poller = Poller(env, self.store, self.pauses, interval, repair=loss.repair, follow=follow)
        poller.on_queued.add(self._lanes.hint, self._key_waiters.hint, self._order_keys.hint)
        poller.on_polled.add(self._worker.polled, self._key_waiters.hint, self._order_keys.hint)
        poller.on_polled.add(self._expiry.hint, self._added_ticker.hint)
        self._doorbell.on_rung.add(poller.announce)
        self.members.on_format_1_joined.add(self._doorbell.ring_postponed)
        self._worker.on_emptied.add(poller.wake)
        self._added_ticker.on_emptied.add(poller.wake)
        self.timetable.on_edited.add(poller.announce)
        parts = env, self.store, self.availability, self.claims, self.members
        threaded = self._backend.thread_safe and env.tuning.heartbeat_thread
        self._heartbeat = ThreadedHeartbeat(*parts, self._connect_again) if threaded else Heartbeat(*parts)
        self._services += [poller, self.members]

    def _wire_waiting(self) -> None:
        env = self.env
        store = self.store
        poller = self.poller

        async def listen() -> None:
            if env.client or not env.settings.work:  # Any other node has been listening since it started.
                await store.listen(poller.on_heard)

        assert poller.interval
        self._tracker = Tracker(env, store, self.stored.is_held, poller.interval, listen)
        self._tracker.on_hints.add(poller.send)
        self._deadlocks = Deadlocks(env, store)
        self.runs = Runs(env, self.stored, self.memory, self._tracker, self._deadlocks)
        change_hints = ChangeHints(env)
        change_hints.on_hints.add(poller.announce)
        poller.on_heard.add(self._tracker.hear, change_hints.hear)
        for hook in (store.on_written, self.stored.on_started):
            hook.add(self.runs.written, change_hints.written)

    def _wire_flows(self) -> None:
        self.flows = flows = Flows(self.env, self.store, self.stored, self.intake)
        self.stored.on_ended.add(flows.ended)
        self._writer.on_woken.add(flows.woken)
        flows.waker.on_hints.add(self.poller.send)
        self.poller.on_heard.add(flows.hear)
        if flows.in_use:
            self._services.append(flows.sweeper)

    def _wire_upkeep(self) -> None:
        env = self.env
        store = self.store
        self._rescuer = Rescuer(env, store, self.availability, self.claims, self.stored)
        pruner = Pruner(env, store, self.availability, self.memory)
        self.stored.on_ended.add(pruner.watch)
        self._notes.on_stored.add(pruner.watch)
        self.poller.on_polled.add(pruner.hint)
        self._clock_repair = ClockRepair(env, store, self.members, self.timetable)
        self._heartbeat.on_set_back.add(self._clock_repair.clock_was_set_back)
        self.members.subscribe(self._clock_repair.follow)
        self._clock_repair.on_repaired.add(self.poller.announce, self._recheck_limits)
        labeller = Labeller(env, store)
        self.members.subscribe(labeller.follow)
        self.coverage = Coverage(env, store, self.members, self.timetable)
        self.poller.on_polled.add(self.coverage.hint)
        self.totals = TotalsCounter(env, store)
        self.activity = Activity(env, store)
        self.stored.on_ended.add(self.activity.ended)
        self._rescuer.on_taken.add(self.activity.lost)
        self._services.append(self.activity)
        stalls = Stalls(env, store, self.runner, self.runs, self._capacity, self._lanes, self.timetable)
        self.monitor = Monitor(env, stalls.check, self.coverage.missing_calendars, self._outside_problems)
        self._services += [self._rescuer, pruner, self._clock_repair, labeller, self.coverage, self.monitor]

    async def open(self, *, create: bool = False) -> None:
        """Connect to the store, and adopt its clock. A client creates no missing file, unless told to `create` it."""
        await self.store.open(self.env.settings.namespace, create=create or not self.env.client)
        try:
            await self.env.clock.follow(self.store.now())
        except BaseException:
            await self.close()
            raise
        self._tracker.start()
        self._deadlocks.start()
        self.flows.open()

    async def close(self) -> None:
        """Disconnect from the store."""
        await self._tracker.close()
        await self.flows.close(BRIEFLY)
        await stop_services([self._deadlocks], BRIEFLY)
        await self._expiry.close(BRIEFLY)
        await self._doorbell.close(BRIEFLY)
        await self.poller.close(BRIEFLY)
        with suppress(StoreError):
            await self.store.close()
        self.runs.close()

    async def start(self) -> None:
        """Join the fleet and begin to work. This does not wait for any run."""
        has_peers = await self.members.join()
        await self._registrar.register_at_boot()
        if self.env.settings.work:  # Otherwise only stops and starts concern it, and polls are soon enough for those.
            await self.store.listen(self.poller.hear)
        await self.poller.step()
        # Read again, because a backlog may have begun while this node was registering its schedules.
        members = await self.members.read_all() if has_peers else []
        await self._heartbeat.begin()
        self.running = True
        self.timetable.start()
        self.runner.open()
        self._capacity.set_open(True)
        self.env.loop.call_soon(self.env.events.emit, EventInfo(Event.SCHEDULER_STARTED))
        self._clock_repair.check_schedules()
        for ticker in self._stored_tickers:
            ticker.inherit_backlog(members)
        for service in self._services:
            service.start()
        for service in (self._rescuer, self.monitor):
            service.wake()

    def begin_shutdown(self) -> None:
        """Stop working, because the server has been told to stop. The registry stays usable until `close`."""
        if self.running and not self.stopping:
            self._stop_taking_runs()
            self._draining.start()
            self.runs.end_watches()
            # A request that waits for a run would otherwise keep the server from ever stopping.
            self.env.loop.call_later(self.env.settings.shutdown_timeout / 1000 + UNWIND, self.runs.close)

    def hurry_shutdown(self) -> None:
        """After `begin_shutdown`, hand runs back now instead of waiting for them to end."""
        self._hurried.set()
        self.env.loop.call_later(UNWIND, self.runs.close)

    async def stop(self, seconds: float) -> None:
        """Stop firing, give runs some seconds to end, hand back the rest, and leave the fleet."""
        began_early = self.stopping
        self._stop_taking_runs()
        try:
            await (self._draining.close(None if seconds else 0) if began_early else self._drain(seconds))
        finally:
            await self._hand_back()
            await self._leave()

    def _stop_taking_runs(self) -> None:
        self.stopping = True
        self.runner.expect_stop()
        self._capacity.set_open(False)
        self.memory.close()
        self._services += self._worker.claimers()
        for service in self._services:
            service.stop()

    async def _drain_early(self) -> None:
        spawn = self.env.clock.spawn
        waits = [spawn(self._drain(self.env.settings.shutdown_timeout / 1000)), spawn(self._hurried.wait())]
        try:
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in waits:
                task.cancel()
        await self._hand_back()

    async def _drain(self, seconds: float) -> None:
        deadline = self.env.loop.time() + seconds
        await stop_services(self._services, max(seconds, BRIEFLY))
        await self._coordination.close(BRIEFLY)
        await self.runner.wait(max(deadline - self.env.loop.time(), 0))

    async def _hand_back(self) -> None:
        if self._handed_back:
            return
        self.runner.interrupt_all()
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(BRIEFLY):
                await self.stored.recover()
        await self.runner.wait(UNWIND)
        await self.runner.close()
        self._handed_back = True

    async def _leave(self) -> None:
        if unwritten := await self._writer.close(BRIEFLY if self.availability.error else LAST_WRITES):
            logger.error(
                "%d outcomes could not be written. Another node runs each again once its lease ends.", unwritten
            )
        self._worker.hand_over()
        self._order_keys.hand_over()
        await self._consequences.close()
        await self._coordination.close(BRIEFLY)
        await self._heartbeat.end()
        self.running = False
        self.availability.stop_reporting()
        if not self.availability.error:
            with suppress(StoreError):
                await self.members.leave()
                await self.activity.step()
        self.env.events.emit(EventInfo(Event.SCHEDULER_STOPPED))
        await self.env.events.close(BRIEFLY)

    def _recheck_limits(self) -> None:
        """A lane that met its limit while the clock was ahead would otherwise wait for that distant instant."""
        for lane in self._lanes:
            if lane.blocked_until:
                self._lanes.unblock(lane.job)

    async def _connect_again(self) -> StoreClient:
        store = StoreClient(self._backend, self.env.clock, self.availability)
        await store.open(self.env.settings.namespace, create=False)
        return store

    async def _outside_problems(self) -> dict[str, str]:
        """The problems that the store and the child processes know of."""
        found = {sentence: sentence for sentence in self._backend.problems()}
        return {**found, **(self._background.problems() if self._background else {})}
