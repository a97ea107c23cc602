"""Writing outcomes and progress to the store, in groups, however long the store is away."""

import asyncio
from contextlib import suppress
from itertools import islice
from typing import TYPE_CHECKING

from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.outcomes import LOST
from fastapi_cron._engine.runs.run import CANCEL, RunData
from fastapi_cron._engine.service import RETRY
from fastapi_cron._util.clock import NEVER
from fastapi_cron._util.tasks import finish_within
from fastapi_cron.errors import StoreError
from fastapi_cron.stores.base import MAX_BATCH, Row

if TYPE_CHECKING:
    from fastapi_cron._engine.node import Node

MOST_WAITING = 2 * MAX_BATCH
"""With so many outcomes unwritten the node claims no more, as a crash would repeat them all."""
PROGRESS_DELAY = 200
CHECKPOINT_GAP = 20
ENDED = "."
"""Appended to a claim's token when its outcome is written, so that a repeat of the write is recognised."""


class Outbox:
    """Attempts whose run must be written."""

    def __init__(self, node: "Node") -> None:
        self._node = node
        self._waiting: dict[Attempt, None] = {}
        self._task: asyncio.Task[None] | None = None
        self._saved_at = 0
        self._marks: list[tuple[set[Attempt], asyncio.Future[None]]] = []

    @property
    def full(self) -> bool:
        """Whether the store has fallen behind."""
        return len(self._waiting) >= MOST_WAITING

    def record(self, attempt: Attempt) -> None:
        """Write an attempt's outcome; or its progress, if it has not ended."""
        if self._node.claims.held.get(attempt.run.id) is attempt:
            self._waiting[attempt] = None
            self._begin()
        elif attempt.ending:
            self._refused(attempt)

    def save(self, attempt: Attempt, *, soon: bool) -> None:
        """Write an attempt's progress before long. Call it from any thread."""
        node = self._node
        now = node.clock.now()
        due = max(now, self._saved_at + (CHECKPOINT_GAP if soon else PROGRESS_DELAY))
        if due < attempt.save_by:
            attempt.save_by = due
            node.call_soon(node.loop.call_later, (due - now) / 1000, self._save, attempt)

    async def flush(self) -> None:
        """Wait until the outcomes that are waiting now have been written."""
        if ended := {attempt for attempt in self._waiting if attempt.ending}:
            future = self._node.loop.create_future()
            self._marks.append((ended, future))
            await future

    async def close(self, seconds: float) -> int:
        """Keep writing for at most `seconds`, and return how many outcomes were left unwritten."""
        await finish_within([self._task] if self._task else [], seconds)
        return sum(attempt.ending is not None for attempt in self._waiting)

    def _save(self, attempt: Attempt) -> None:
        if attempt.save_by != NEVER and not attempt.ending and not self._node.link.closed:
            self._saved_at = self._node.clock.now()
            self.record(attempt)

    def _begin(self) -> None:
        if not self._task and not self._node.link.closed:
            self._task = self._node.clock.spawn(self._drain())

    async def _drain(self) -> None:
        try:
            while self._waiting:
                try:
                    await self._write(list(islice(self._waiting, MAX_BATCH)))
                except Exception as error:
                    if not isinstance(error, StoreError):
                        self._node.report_error(error, "Outcomes could not be written, and will be tried again.")
                    self._release_marks(failed=True)
                    await self._node.clock.sleep(RETRY)
                self._release_marks(failed=False)
                self._node.worker.resume()
        finally:
            self._task = None

    def _release_marks(self, *, failed: bool) -> None:
        for mark in list(self._marks):
            ended, future = mark
            if failed or self._waiting.keys().isdisjoint(ended):
                self._marks.remove(mark)
                with suppress(asyncio.InvalidStateError):
                    future.set_result(None)

    async def _write(self, attempts: list[Attempt]) -> None:
        node = self._node
        # A schedule is moved while its run still holds the overlap key, so that it cannot fire in between.
        endings = [attempt.ending for attempt in attempts]
        if moving := [each for each in attempts if each.ending and each.concerns_schedule]:
            await node.timetable.settle(moving)
        # One that ended during those waits goes with the next batch, unless its claim was lost.
        attempts = [each for each, ending in zip(attempts, endings, strict=True) if each.ending is ending]
        attempts = [attempt for attempt in attempts if attempt in self._waiting]
        writes = [(attempt.run.token, self._row(attempt)) for attempt in attempts]
        done = await node.link.update_many(writes)
        refused = [row.id for (_, row), ok in zip(writes, done, strict=True) if not ok and row.state != "running"]
        found = await node.link.fetch_many(refused)
        for attempt, (_, row), ok in zip(attempts, writes, done, strict=True):
            if attempt not in self._waiting:
                continue
            if row.state != "running":
                self._resolve(attempt, ok, found.get(row.id))
            elif not attempt.ending:
                if not ok:
                    node.claims.doubt([attempt])
                del self._waiting[attempt]
                if attempt.save_by != NEVER:  # More was reported during the write.
                    node.loop.call_later(CHECKPOINT_GAP / 1000, self._save, attempt)

    def _row(self, attempt: Attempt) -> Row:
        run = attempt.run
        if attempt.ending:
            return run.row(run.token + ENDED)
        attempt.save_by = NEVER
        run.due = self._node.clock.now() + self._node.lease_of(run)
        return run.row(run.token)

    def _resolve(self, attempt: Attempt, ok: bool, stored: Row | None) -> None:
        node, run = self._node, attempt.run
        if not ok and stored and stored.token == run.token + CANCEL:
            run.token = stored.token
            attempt.ending = outcomes.cancel(run, attempt.target_job.policy, node.clock.now())
            node.reporter.log(run, attempt.ending)
            return
        node.claims.drop(attempt)
        # If the reply to this write was lost, another node may have claimed the run again before it was repeated.
        if attempt.ending and (ok or (stored and run.log and run.log[-1] in RunData.load(stored).log)):
            del self._waiting[attempt]
            node.worker.recorded(attempt)
            node.report_ending(run, attempt.ending, attempt)
        else:
            node.reporter.log(run, LOST)
            self._refused(attempt)

    def _refused(self, attempt: Attempt) -> None:
        self._waiting.pop(attempt, None)
        self._node.worker.recorded(attempt)
        self._node.reporter.ending(attempt.run, LOST, attempt)
