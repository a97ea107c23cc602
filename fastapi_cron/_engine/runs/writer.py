"""Writing the progress and the endings of this node's runs, in batches, however long the store is away."""

import asyncio
from collections.abc import Sequence
from itertools import islice

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.claims import Claim, Claims
from fastapi_cron._engine.runs.commit import Committer
from fastapi_cron._engine.runs.outcomes import LOST, Ending
from fastapi_cron._engine.runs.reporter import log_ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.runner import Runner
from fastapi_cron._engine.service import RETRY_DELAY
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.tokens import read_token
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.tasks import SingleTask
from fastapi_cron.errors import StoreError
from fastapi_cron.events import Event
from fastapi_cron.stores.base import MAX_BATCH, Row

MAX_UNWRITTEN = 2 * MAX_BATCH
"""With so many endings unwritten the node claims no more, because a crash would repeat all those runs."""
PROGRESS_GAP = 200
CHECKPOINT_GAP = 20
"""The least milliseconds between two writes of progress, and before the write of a checkpoint."""


class Writer:
    """Holds the claims whose run has something to write, and finds out what happened when a write is refused."""

    def __init__(
        self, env: Environment, store: StoreClient, claims: Claims, committer: Committer, runner: Runner
    ) -> None:
        self.on_ended = Hook[RunData, Ending]()
        """Called when a claim ends: its ending has been stored, or it was lost."""
        self.on_caught_up = Hook[()]()
        """Called when the writer is no longer behind."""
        self.on_woken = Hook[RunData]()
        """Called when a workflow that is executing here has been woken."""
        self._env = env
        self._clock = env.clock
        self._store = store
        self._claims = claims
        self._committer = committer
        self._runner = runner
        self._unwritten: dict[Claim, None] = {}
        self._save_at: dict[Claim, int] = {}
        self._last_save = 0
        self._task = SingleTask(self._write_all, env.clock)
        self._batch_done = asyncio.Event()
        self._failing = False
        self._was_behind = False

    @property
    def is_behind(self) -> bool:
        """Whether so much is unwritten that the node should claim no more."""
        return len(self._unwritten) >= MAX_UNWRITTEN

    def write(self, claim: Claim) -> None:
        """Write a claim's ending as soon as possible; or its progress, if it has not ended."""
        self._unwritten[claim] = None
        if len(self._unwritten) >= MAX_UNWRITTEN:
            self._was_behind = True
        if not self._store.closed:
            self._task.start()

    def save_later(self, claim: Claim, *, urgent: bool) -> None:
        """Write a run's progress before long. This may be called from any thread."""
        now = self._clock.now()
        gap = CHECKPOINT_GAP if urgent else PROGRESS_GAP
        due = min(max(now, self._last_save + gap), now + gap)
        if claim not in self._save_at or due < self._save_at.get(claim, due):
            self._save_at[claim] = due
            self._env.call_soon(self._env.loop.call_later, (due - now) / 1000, self._save, claim)

    def reconcile(self, claim: Claim, row: Row | None) -> None:
        """Act on a row that was read because the store refused a write or a renewal under this claim."""
        if not self._claims.is_held(claim):
            return
        if not claim.still_holds(row):
            self.supersede(claim, RunData.load(row, {}) if row else None)
            return
        assert row
        run = claim.run
        earlier = run.token
        run.token = read_token(row.token)
        if run.token.wakes and run.token != earlier:
            run.woken = True
            if claim.ending is None:
                self.on_woken(run)
            elif claim.ending.event is Event.EXECUTION_WAITING:
                outcomes.make_due(run, self._clock.now())
        if not run.token.cancel:
            return
        if claim.ending is None:
            self._runner.cancel(run)
        elif run.state != "cancelled":
            claim.ending = outcomes.cancel_instead(run, self._clock.now(), claim.ending)
            log_ending(run, claim.ending)

    def supersede(self, claim: Claim, stored: RunData | None) -> None:
        """End a claim whose run has moved on. `stored` is the run as the store has it now."""
        if claim.ending is None:
            self._drop(claim)
            self._runner.revoke(claim.run)
        elif stored and _has_ending_of(stored, claim):
            self._end(claim, claim.ending)  # The write had succeeded, and only its answer was lost.
        else:
            log_ending(claim.run, LOST)
            self._end(claim, LOST._replace(attempt=claim.ending.attempt))

    async def flush(self) -> None:
        """Wait until the endings that are unwritten now have been written, unless the store is failing."""
        ended = [claim for claim in self._unwritten if claim.ending]
        while not self._failing and not self._unwritten.keys().isdisjoint(ended):
            await self._batch_done.wait()

    async def close(self, seconds: float) -> int:
        """Keep writing for at most `seconds`, and return how many runs were left unwritten."""
        await asyncio.sleep(0)  # If the loop has cancelled the writing task, this lets that task end.
        if self._unwritten:
            self._task.start()
        await self._task.close(seconds)
        return sum(bool(claim.ending or claim.if_abandoned) for claim in self._unwritten)

    def _save(self, claim: Claim) -> None:
        if claim in self._unwritten and claim in self._save_at and not claim.ending:
            self._env.loop.call_later(CHECKPOINT_GAP / 1000, self._save, claim)  # Its last write is in flight.
        elif self._save_at.pop(claim, None) is not None and self._claims.is_held(claim) and not claim.ending:
            self._last_save = self._clock.now()
            self.write(claim)

    async def _write_all(self) -> None:
        while self._unwritten:
            # The claim for the slots that these runs have freed goes first. Their successors then execute during this
            # write, and SQLite commits both together.
            await asyncio.sleep(0)
            try:
                await self._write(list(islice(self._unwritten, MAX_BATCH)))
                self._failing = False
            except Exception as error:
                if not isinstance(error, StoreError):
                    self._env.report_error(error, "Outcomes could not be written, and will be tried again.")
                self._failing = True
            self._batch_done.set()
            self._batch_done.clear()
            if self._failing:
                await self._clock.sleep(RETRY_DELAY)
            if self._was_behind and not self.is_behind:
                self._was_behind = False
                self.on_caught_up()

    async def _write(self, claims: Sequence[Claim]) -> None:
        if ended := [claim for claim in claims if claim.ending]:
            await self._write_endings(ended)
        if executing := [claim for claim in claims if not claim.ending and claim in self._unwritten]:
            abandoned = {claim for claim in executing if claim.if_abandoned}
            refused = set(await self._committer.write_progress(executing))
            for claim in executing:
                changed_meanwhile = claim.ending or (claim.if_abandoned and claim not in abandoned)
                if claim not in refused and not changed_meanwhile:
                    self._unwritten.pop(claim, None)
            await self._investigate(list(refused))

    async def _write_endings(self, claims: Sequence[Claim]) -> None:
        refused = set(await self._committer.write_endings(claims))
        for claim in claims:
            if claim.ending and claim not in refused and self._claims.is_held(claim):
                self._end(claim, claim.ending)
        await self._investigate(list(refused))

    async def _investigate(self, refused: Sequence[Claim]) -> None:
        """A claim that turns out to be still held stays unwritten, so its write is repeated with the right token."""
        if refused:
            rows = await self._store.rows_by_id([claim.run.id for claim in refused])
            for claim in refused:
                self.reconcile(claim, rows.get(claim.run.id))

    def _drop(self, claim: Claim) -> None:
        self._claims.drop(claim)
        self._unwritten.pop(claim, None)

    def _end(self, claim: Claim, ending: Ending) -> None:
        self._drop(claim)
        self.on_ended(claim.run, ending)


def _has_ending_of(stored: RunData, claim: Claim) -> bool:
    """Whether the store has the attempt that was made under this claim, and has it from the claim's own write."""
    log = claim.run.log
    if len(log) == 0 or log[-1].node != claim.token.node_id or stored.taken_from == claim.token.claim_id:
        return False
    return log[-1]._replace(traceback=None) in [entry._replace(traceback=None) for entry in stored.log]
