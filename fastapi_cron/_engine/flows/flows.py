"""The workflows on one node: what the rest of the engine, and the registry, ask of them."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import partial

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.flows.calls import describe_wait
from fastapi_cron._engine.flows.entries import Sent
from fastapi_cron._engine.flows.launcher import Parts
from fastapi_cron._engine.flows.relay import Canceller, Relay, Sweeper
from fastapi_cron._engine.flows.replay import Replay
from fastapi_cron._engine.flows.waker import Waker
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.change_hints import CHANGED
from fastapi_cron._engine.runs.ids import new_id
from fastapi_cron._engine.runs.intake import Intake
from fastapi_cron._engine.runs.keeper import not_found
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.retention import UNRELAYED
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.stored_keeper import StoredKeeper
from fastapi_cron._engine.service import RETRY_DELAY, stop_services
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import UNTIMED, Heads, with_prefix
from fastapi_cron._engine.storage.tokens import read_token
from fastapi_cron._jobs.execution import Execution
from fastapi_cron._util.tasks import SingleTask, await_all
from fastapi_cron._util.text import printable
from fastapi_cron.errors import RunStateError, StoreError
from fastapi_cron.stores.base import FINISHED, Change, Query, Row


class Flows:
    """Knows the workflows that are executing here, and passes endings, wakes and signals on to workflows anywhere."""

    def __init__(self, env: Environment, store: StoreClient, keeper: StoredKeeper, intake: Intake) -> None:
        self.waker = Waker(env, store)
        self.in_use = any(job.workflow for job in env.catalog.jobs.values())
        self._env = env
        self._store = store
        self._keeper = keeper
        self._parts = Parts(env, store, keeper, intake)
        self._relay = Relay(env, store, self.waker)
        self._canceller = Canceller(env, keeper, self._relay)
        self.sweeper = Sweeper(env, store, self._canceller, self._relay)
        self._replays: dict[str, Replay] = {}
        self._to_check: set[str] = set()
        self._checking = SingleTask(self._check_all, env.clock)

    def open(self) -> None:
        """Begin to pass endings on. A client does so too, since it may cancel runs."""
        self._relay.start()
        self._canceller.start()

    async def flush(self) -> None:
        """Pass on now the endings that this node has made."""
        await self._canceller.step()
        await self._relay.step()

    async def close(self, seconds: float) -> None:
        """Give the last endings some seconds to be passed on. Another node finds any that are left."""
        with suppress(StoreError, TimeoutError):
            async with asyncio.timeout(seconds):
                await self.flush()
        await stop_services([self._canceller, self._relay], 0)
        await self._checking.close(0)

    def replay_for(self, execution: Execution) -> Replay:
        """Begin to answer the calls of a workflow that is executing in this process."""
        run_id = execution.context.run_id
        replay = self._replays[run_id] = Replay(self._parts, execution)
        execution.stop_flow = partial(self._stop, run_id, replay)
        if execution.cause:
            execution.stop_flow()
        return replay

    def ended(self, run: RunData, ending: Ending) -> None:
        """Take any ending that this node has stored."""
        if not run.guarded:
            return
        replay = self._replays.get(run.origin.parent) if run.origin else None
        known_to = replay.step_ended(run, lost=ending.lost) if replay else None
        if run.due >= UNRELAYED and not ending.lost:
            self._canceller.add(run, known_to)

    def woken(self, run: RunData) -> None:
        """Take a wake for a workflow that this node has claimed."""
        if replay := self._replays.get(run.id):
            replay.wake()

    def hear(self, hints: Heads | None) -> None:
        """Take a wake-up from the store. It may mean that another node has woken a workflow that is executing here."""
        if self._replays:
            named = self._replays if hints is None else with_prefix(hints, CHANGED).keys() & self._replays.keys()
            self._to_check.update(run_id for run_id in named if self._replays[run_id].has_branches)
            if self._to_check:
                self._checking.start()

    async def confirm_step(self, attempt: Attempt) -> None:
        """Cancel a step that is about to begin, if its workflow was cancelled while the step was being stored."""
        step = attempt.run
        assert step.origin
        replay = self._replays.get(step.origin.parent)
        while not (attempt.cause or (replay and replay.has_started_here(step.id))):
            try:
                parent = await self._store.fetch_one(step.origin.parent, brief=True)
            except StoreError:
                await self._env.clock.sleep(RETRY_DELAY)
                continue
            if (
                not parent
                or parent.state == "cancelled"
                or (parent.state == "running" and read_token(parent.token).cancel)
            ):
                attempt.cancel()
            return

    async def signal(self, run_id: str, signal: str, value: str, given_id: str | None) -> bool:
        """Store a signal for a workflow, and wake it. Returns true if it was suspended for just that signal."""
        if (row := await self._store.fetch_one(run_id)) is None:
            raise not_found(run_id)
        run = self._keeper.load(row)
        subject = f"{printable(run.name)}: run {run_id}"
        if not (run.workflow or (run.job and run.job.workflow)):
            raise not_a_workflow(run)
        now = self._env.clock.now()
        change = Sent(new_id(now), value).creation(run_id, signal, given_id)
        if run.state not in FINISHED:
            # In a task of its own, because a caller that is cancelled must not leave the signal stored and unnoticed.
            if error := await asyncio.shield(self._env.clock.spawn(self._send(change, row))):
                raise error
        elif not await self._store.read_one(change.record.name):
            raise RunStateError(f"{subject} has finished ({run.state}), so it cannot take the signal {signal!r}.")
        is_waiting = run.state == "queued" and (run.waits_in == UNTIMED or now < run.due)
        return is_waiting and run.waiting_for == describe_wait(signal)

    async def cancel_linked(self, query: Query) -> int:
        """Cancel the matching steps and begun workflows, and return how many. Deleting them would strand others."""
        count = 0
        while rows := await self._store.find(replace(query, brief=True)):
            for run in (await self._parts.read_runs([row.id for row in rows if row.body != "{}"])).values():
                if run.origin or (run.workflow and run.log):
                    count += await self._keeper.cancel(run.id)
            query = replace(query, before=rows[-1].id)
        return count

    def _stop(self, run_id: str, replay: Replay) -> None:
        if self._replays.get(run_id) is replay:
            del self._replays[run_id]
        replay.stop()

    async def _send(self, change: Change, row: Row) -> StoreError | None:
        """A repeated signal wakes the workflow too, since its first sender may have died before doing so."""
        try:
            stored = asyncio.ensure_future(self._store.swap_one(change))
            resumed, _ = await await_all(self._keeper.resume(row, stored), stored)
            if not resumed:
                await self.waker.wake(row)
        except StoreError as error:
            return StoreError(f"{error}. The signal may or may not have been stored: send it again with the same id.")
        return None

    async def _check_all(self) -> None:
        with suppress(StoreError):  # The heartbeat notices the wakes too.
            while self._to_check:
                ids, self._to_check = list(self._to_check), set()
                self._keeper.notice(await self._store.fetch(ids, True))


def not_a_workflow(run: RunData) -> RunStateError:
    """The error for a signal to a run whose job takes no `Flow`."""
    return RunStateError(f"{printable(run.name)}: run {run.id} is not a workflow, as its job takes no Flow.")
