"""What callers do with runs: make them, read them, wait for them, cancel them and retry them."""

import asyncio
import math
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.run import CANCEL, RunData
from fastapi_cron._engine.scheduling.entry import Entry
from fastapi_cron._engine.scheduling.firing import overlap_key
from fastapi_cron._jobs.job import Job, Policy
from fastapi_cron._util.clock import NEVER
from fastapi_cron._util.text import clip
from fastapi_cron.errors import NotRunningError, RunNotFoundError, RunStateError, StoreError
from fastapi_cron.stores.base import FINISHED, MAX_BATCH, Query, Row, State

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

RUN_ID = re.compile(r"[0-9a-f]{32}")
KEY_PATIENCE = 5
FIRST_LOOK = 0.5
"""Seconds that the store has to say that a run is finished, however short the caller's timeout."""
Ended = tuple[RunData, Attempt | None]
"""A finished run, and its last attempt if that was made on this node."""


class Runs:
    """Acts on runs wherever they are kept."""

    def __init__(self, node: "Node") -> None:
        self.waiters: dict[str, list[asyncio.Future[Ended]]] = {}
        self._node = node

    async def enqueue(self, rows: Sequence[Row], session: object = None) -> Sequence[Row]:
        """Store new runs. Where one's key is held, the run that holds it is returned in its place."""
        link, ids, deadline = self._node.link, [row.id for row in rows], 0.0
        while True:
            try:
                if session is not None:
                    holders = await link.insert_within(session, rows)
                else:
                    holders = [await link.insert(rows[0])] if len(rows) == 1 else await link.insert_many(rows)
                if holders == ids:
                    return rows
                if all(holders):
                    found = await link.fetch_many(list(set(holders).difference(ids)))
                    break
            except StoreError as error:
                doubt = "The run may or may not have been stored: look up its run_id before enqueuing again."
                raise StoreError(f"{error}. {doubt}", ids) from error.__cause__
            deadline = deadline or time.monotonic() + KEY_PATIENCE
            if time.monotonic() > deadline:
                raise StoreError(
                    "An open transaction holds this unique key, so the run was not stored. Commit it or roll it back.",
                    ids,
                )
            await asyncio.sleep(0.02)
        # A holder that cannot be read is uncommitted, or was purged this instant. Its id is what matters.
        return [found.get(holder) or row._replace(id=holder) for row, holder in zip(rows, holders, strict=True)]

    async def trigger(self, run: RunData, job: Job, entry: Entry | None) -> None:
        """Make a run due now, off the schedule that `entry` may be. One that needs no slot starts here if it can."""
        node = self._node
        if entry and entry.local and not node.client:
            node.local.launch(entry, job, run)
            return
        # In a task of its own, or a caller's timeout could leave the run claimed and never started.
        await asyncio.shield(node.clock.spawn(self._trigger_stored(run, job, entry)))

    async def _trigger_stored(self, run: RunData, job: Job, entry: Entry | None) -> None:
        # Holding the overlap key makes fires wait for this run. If another run has it, this one goes ahead anyway.
        run.key = overlap_key(entry.name) if entry and entry.rule.overlap != "allow" else ""
        while not await self._start(run, job):
            run.key = ""

    async def _start(self, run: RunData, job: Job) -> bool:
        """Store a run, claimed if this node can start it at once. Says whether its key was free."""
        node = self._node
        with node.claims.claiming() as token:
            if run.bypass:
                node.claims.preclaim(run, job, token)
            row = run.row(run.token)
            if await node.link.insert(row) != run.id:
                return False
            if run.state == "running":
                node.claims.take(RunData.load(row))
        return True

    async def get(self, run_id: str) -> RunData:
        """A run as it is now."""
        run_id = str(run_id).strip().lower()
        if RUN_ID.fullmatch(run_id):
            if local := self._node.local.find(run_id):
                return local[1].snapshot()
            if (row := await self._node.link.fetch(run_id)) and row.state != "skipped":
                return RunData.load(row)
        raise RunNotFoundError(
            f"There is no run {clip(run_id, 80)!r}. Old runs are pruned, and one with session= exists once it commits."
        )

    async def wait(self, run_id: str, seconds: float | None, first: Awaitable[None] | None = None) -> Ended:
        """Wait for a run to finish, here or on another node. `first` is awaited once no ending can be missed."""
        future: asyncio.Future[Ended] = self._node.loop.create_future()
        self.waiters.setdefault(run_id, []).append(future)
        try:
            if first:
                await first
            return await self._see_to_end(run_id, future, seconds)
        finally:
            future.cancel()
            if others := [each for each in self.waiters.pop(run_id, ()) if each is not future]:
                self.waiters[run_id] = others

    async def _see_to_end(self, run_id: str, future: "asyncio.Future[Ended]", seconds: float | None) -> Ended:
        """Let time pass until `future` has the ending, or the store has."""
        if seconds is None and (local := self._node.local.find(run_id)) and local[1].state not in FINISHED:
            return await future  # It can end only here, so there is nothing to poll.
        loop = self._node.loop
        pause, deadline = 0.005, loop.time() + (math.inf if seconds is None else seconds)
        while not future.done():
            self._node.link.check()
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(None if seconds is None else max(deadline - loop.time(), FIRST_LOOK)):
                    run = await self.get(run_id)
                if self._ended_unheard(run, future):
                    return run, None
            if loop.time() >= deadline and not future.done():
                raise TimeoutError(f"Run {run_id} has not finished after {seconds:g} s. It goes on.")
            pause = min(pause * 1.5, 0.25)
            await asyncio.wait([future], timeout=min(pause, deadline - loop.time()))
        return future.result()

    def _ended_unheard(self, run: RunData, future: "asyncio.Future[Ended]") -> bool:
        # A run that is held here is about to be told of, with more than the store knows.
        return run.state in FINISHED and run.id not in self._node.claims.held and not future.done()

    def tell(self, run: RunData, attempt: Attempt | None) -> None:
        """Wake those who are waiting for a run that has finished."""
        for future in self.waiters.pop(run.id, ()):
            if not future.done():
                future.set_result((run, attempt))

    def abandon_waiters(self) -> None:
        """Release those who are still waiting when the node has stopped."""
        for future in [future for futures in self.waiters.values() for future in futures if not future.done()]:
            future.set_exception(NotRunningError("The scheduler stopped before the run finished."))

    async def cancel(self, run_id: str) -> bool:
        """Cancel a run, and say whether it was unfinished."""
        node = self._node
        if local := node.local.find(run_id):
            return node.local.cancel(local[1])
        while (run := await self.get(run_id)).state not in FINISHED:
            if run.state == "queued":
                if await self.conclude([run], outcomes.cancel):
                    return True
            elif run.token.endswith(CANCEL) or all(
                await node.link.update_many([(run.token, run.row(run.token + CANCEL))])
            ):
                if attempt := node.claims.held.get(run_id):
                    await node.claims.verify([attempt])
                return True
        return False

    async def cancel_queued(self, job: str) -> None:
        """Cancel every queued run that is listed under this name."""
        link = self._node.link
        while rows := await link.find(Query(["queued"], job=job), MAX_BATCH):
            await self.conclude([RunData.load(row) for row in rows], outcomes.cancel)

    async def retry(self, run_id: str) -> None:
        """Queue a failed or cancelled run again, or end a queued one's wait."""
        node = self._node
        while True:
            local = node.local.find(run_id)
            run, now = local[1] if local else await self.get(run_id), node.clock.now()
            if run.state not in ("queued", "failed", "cancelled") or run.damaged:
                condition = "is damaged" if run.damaged else "is running" if run.state == "running" else "has succeeded"
                raise RunStateError(f"Run {run.id} {condition}, so it cannot be retried. Enqueue a new one.")
            if run.state == "queued":
                run.due = min(run.due, now)
            else:
                outcomes.revive(run, now)
            if local and local[0].job:
                node.local.retry(local[0], local[0].job, run)
                return
            row = run.row(node.token())
            if all(await node.link.update_many([(run.token, row)])):
                return
            if (await self.get(run_id)).token == run.token:
                raise RunStateError(
                    f"Run {run.id} would share a unique key, or overlap, with an unfinished run. "
                    "Retry it when that run has finished."
                )

    async def purge(self, job: str | None, states: Sequence[State], since_by: int | None) -> int:
        """Delete runs, and return how many. Finished local ones are among them if `job` names their schedule."""
        count = await self.delete([Query(states, job, since_by=since_by)])
        if entry := self._node.timetable.entries.get(job or ""):
            latest = NEVER if since_by is None else since_by
            count += self._node.local.forget(entry, lambda run: run.state in states and run.since <= latest)
        return count

    async def delete(self, queries: Sequence[Query], *, chore: bool = False) -> int:
        """Delete every matching row, a query's limit at a time, and return how many. A `chore` yields to shutdown."""
        total = 0
        while queries and not (chore and self._node.stopping):
            counts = await self._node.link.delete(queries)
            total += sum(counts)
            queries = [query for query, count in zip(queries, counts, strict=True) if count == query.limit]
        return total

    async def conclude(self, runs: Sequence[RunData], outcome: Callable[[RunData, Policy, int], Ending]) -> int:
        """Apply an outcome to stored runs that this node does not hold. Returns how many had not changed meanwhile."""
        node, now, token = self._node, self._node.clock.now(), self._node.token()
        endings = [outcome(run, node.policy_of(run), now) for run in runs]
        writes = [(run.token, run.row(token)) for run in runs]
        done = await node.link.update_many(writes)
        for run, ending, written in zip(runs, endings, done, strict=True):
            if written:
                node.reporter.log(run, ending)
                node.report_ending(run, ending, None)
        return sum(done)
