"""The keeper of the runs that are in the store."""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.capacity import Capacity, Demand
from fastapi_cron._engine.runs.claims import Claim, Claims
from fastapi_cron._engine.runs.commit import Committer
from fastapi_cron._engine.runs.intake import Intake
from fastapi_cron._engine.runs.keeper import Decide, Keeper, not_found
from fastapi_cron._engine.runs.outcomes import LOST, SUCCESS, Ending
from fastapi_cron._engine.runs.reporter import log_ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.runner import Runner
from fastapi_cron._engine.runs.waiting_lanes import WaitingLanes
from fastapi_cron._engine.runs.writer import Writer
from fastapi_cron._engine.storage.batching import batches
from fastapi_cron._engine.storage.client import FIRST_PAGE, StoreClient
from fastapi_cron._engine.storage.lanes import KEY_WAITERS, RunLane
from fastapi_cron._engine.storage.tokens import Token, read_token
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.hooks import Hook
from fastapi_cron.errors import StoreError
from fastapi_cron.stores.base import BRIEF, Change, Query, Record, Row

SUMMARY = '{"summary":'


class ClaimRequest:
    """One request to the store that claims runs, and the capacity that is set aside for them meanwhile."""

    def __init__(self, token: Token, capacity: Capacity) -> None:
        self.token = token
        self._capacity = capacity
        self._reserved: list[tuple[Demand, Job, int]] = []

    def reserve(self, demand: RunLane, job: Job, count: int) -> None:
        """Set capacity aside until the request is over."""
        if self._capacity.take(demand, job, count):
            self._reserved.append((demand, job, count))

    @property
    def has_capacity(self) -> bool:
        """Whether anything is set aside."""
        return bool(self._reserved)

    def release(self) -> None:
        """Give back what was set aside."""
        while self._reserved:
            self._capacity.give_back(*self._reserved.pop())


class StoredKeeper(Keeper):
    """Keeps runs in the store, and starts those that this node claims."""

    shared = True

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        claims: Claims,
        committer: Committer,
        writer: Writer,
        runner: Runner,
        capacity: Capacity,
        lanes: WaitingLanes,
        intake: Intake,
    ) -> None:
        super().__init__(env)
        self.on_leaving = Hook[RunData]()
        """Called when a run stops running. If this node has executed it, its ending may not be stored yet."""
        self.on_started = Hook[Sequence[Row]]()
        """Called with the rows that this node has claimed."""
        self._store = store
        self._claims = claims
        self._committer = committer
        self._writer = writer
        self._runner = runner
        self._capacity = capacity
        self._lanes = lanes
        self._intake = intake
        self._unanswered: set[ClaimRequest] = set()
        """The failed requests that keep their capacity, because they may turn out to have claimed runs."""
        self._enqueuing: set[asyncio.Task[Any]] = set()
        self.on_ended = writer.on_ended
        claims.on_refused.add(self._check_renewal)
        store.on_written.add(self.notice)

    @property
    def is_behind(self) -> bool:
        """Whether so many endings are unwritten that the node should claim no more."""
        return self._writer.is_behind

    def load(self, row: Row, *, brief: bool = False) -> RunData:
        """The run in a row."""
        return RunData.load(row, self._env.catalog.jobs, brief=brief)

    def is_held(self, run_id: str) -> bool:
        """Whether this node has a claim on the run, and so will announce its ending."""
        return self._claims.get(run_id) is not None

    def notice(self, rows: Sequence[Row]) -> None:
        """Act on any cancel or wake that these rows show for this node's runs, without waiting for a heartbeat."""
        for row in rows:
            if row.state == "running" and (claim := self._claims.get(row.id)):
                token = read_token(row.token)
                if token.cancel or token.wakes:
                    self._check_renewal(claim, row)

    @contextmanager
    def claiming(self) -> Iterator[ClaimRequest]:
        """Wrap a request that claims runs in this, together with the `start` of those runs."""
        with self._claims.requesting() as token:
            request = ClaimRequest(token, self._capacity)
            try:
                yield request
            except BaseException:
                if request.has_capacity:
                    self._unanswered.add(request)
                raise
            request.release()

    def first_row(self, run: RunData, request: ClaimRequest) -> Row:
        """The row to insert for a new run. It is already claimed if the run can begin here at once."""
        return self._claimed_if_possible(run, self._intake.row_for(run), request)

    def start(self, rows: Sequence[Row], *, recovered: bool = False, lender: RunData | None = None) -> None:
        """Execute runs that this node has just claimed."""
        for row in rows:
            run = self.load(row)
            if recovered:
                run.recovered = True
            if earlier := self._claims.get(row.id):
                self._writer.supersede(earlier, run)
            self._claims.hold(run)
            self._runner.start(run, self, lender=lender)
        self.on_started(rows)

    async def start_unanswered(self) -> None:
        """Start the runs that were claimed by requests whose answer never came."""
        requests = self._unanswered.copy()
        self.start(await self._claims.recover(self._store), recovered=True)
        self._unanswered -= requests
        for request in requests:
            request.release()

    async def recover(self) -> None:
        """Give the runner every run that this node has claimed and not started. At shutdown it hands them back."""
        if self._enqueuing:
            await asyncio.wait(self._enqueuing)
        await self.start_unanswered()

    async def submit(self, run: RunData) -> None:
        if (await self.enqueue(run)).id != run.id:
            run.wait_in(KEY_WAITERS + run.unique)
            run.key = ""
            await self._intake.insert([self._intake.row_for(run)])

    async def enqueue(self, run: RunData, session: object = None) -> Row:
        """Store a new run, and return its row. If its key is held, the holder's row is returned instead."""
        if run.order:
            run.join_order(await self._intake.next_turn())
        row = self._intake.row_for(run)
        if session is not None or not self._can_begin(run):
            return (await self._intake.insert([row], session))[0]
        # In a task of its own, because a caller that is cancelled must not leave the run claimed and never started.
        task = self._clock.spawn(self._enqueue_claimed(run, row))
        self._enqueuing.add(task)
        task.add_done_callback(self._enqueuing.discard)
        stored = await asyncio.shield(task)
        if isinstance(stored, StoreError):
            raise stored
        return row if stored.id == row.id else stored

    def can_borrow_slot(self, run: RunData) -> bool:
        """Whether a new run could begin now in the slot of another, which would be waiting for it."""
        job = run.job
        if job is None or job.policy.limited or run.waits_in or self._capacity.needs_process(job):
            return False
        return self._capacity.is_open_to(run.queue) and not self._writer.is_behind

    async def enqueue_with(self, record: Record, run: RunData, *, lender: RunData | None = None) -> Row | None:
        """Store a new record and a new run together, and return the run's row; or nothing, if the record exists.

        The run begins at once in the slot of any `lender`. The calling task must not be cancelled meanwhile, as the
        run may be stored already claimed.
        """
        with self._holding_up_shutdown(), self.claiming() as request:
            row = self._intake.row_for(run)
            row = self._claimed(run, row, request) if lender else self._claimed_if_possible(run, row, request)
            if await self._store.swap_one(Change("", record, row)) != "applied":
                return None
            if row.state == "running":
                self.start([row], lender=lender)
            return row

    async def resume(self, row: Row, news: "asyncio.Future[Any]") -> bool:
        """Claim a suspended workflow while its news is being stored, and then begin it here. Says whether it could.

        The calling task must not be cancelled meanwhile.
        """
        run = self.load(row)
        if not (run.state == "queued" and run.waiting_for and run.job and run.job.workflow):
            return False
        run.since = self._clock.now()
        outcomes.make_due(run, run.since)
        if not self._can_begin(run):
            return False
        with self._holding_up_shutdown(), self.claiming() as request:
            claimed = self._claimed_if_possible(run, run.row(run.token), request)
            try:
                (written,) = await self._store.update([(row.token, claimed)])
            finally:
                await asyncio.wait([news])  # Also if the claim is in doubt, as the run may be recovered and begin.
            if written:
                self.start([claimed])
            return written

    async def get(self, run_id: str) -> RunData:
        row = await self._store.fetch_one(run_id)
        if row is None or row.state == "skipped":
            raise not_found(run_id)
        return self.load(row)

    async def find(self, query: Query, limit: int) -> list[RunData]:
        rows = await self._store.find_all(query, limit)
        # A long body of format 1 does not begin with a summary, so its brief form lacks the fields that lists show.
        cut = [row.id for row in rows if query.brief and len(row.body) >= BRIEF and not row.body.startswith(SUMMARY)]
        whole: dict[str, Row] = {}
        for batch in batches(cut, most=FIRST_PAGE):
            whole |= await self._store.rows_by_id(batch)
        return [self.load(whole[row.id]) if row.id in whole else self.load(row, brief=query.brief) for row in rows]

    async def delete(self, query: Query) -> int:
        total = 0
        while True:
            (count,) = await self._store.delete([query])
            total += count
            if count < query.limit:
                return total

    def save(self, run: RunData, *, urgent: bool) -> None:
        if claim := self._claim_on(run):
            self._writer.save_later(claim, urgent=urgent)

    def finish(self, run: RunData, ending: Ending) -> None:
        if self._store.closed:  # The node has stopped, and has left this run to the rescuer.
            return
        claim = self._claim_on(run)
        if claim is None and not ending.lost:
            ending = LOST._replace(attempt=ending.attempt)
        if ending is not SUCCESS:
            log_ending(run, ending)
        if claim and not ending.lost:
            claim.ending = ending
            self._writer.write(claim)
            self.on_leaving(run)
            return
        if claim:
            self._writer.supersede(claim, None)
        self.on_ended(run, ending)

    def abandon(self, run: RunData, decide: Decide) -> None:
        if claim := self._claim_on(run):
            claim.if_abandoned = decide
            self._writer.write(claim)

    async def _find_ids(self, query: Query) -> list[str]:
        ids: list[str] = []
        while True:
            # Each page has older runs than the last, so runs that arrive meanwhile are never reached.
            rows = await self._store.find(replace(query, brief=True, before=ids[-1] if ids else query.before))
            ids += [row.id for row in rows]
            if len(rows) < query.limit:
                return ids

    async def _get_many(self, ids: Sequence[str]) -> list[RunData]:
        rows = await self._store.rows_by_id(ids)
        return [self.load(rows[run_id]) for run_id in ids if run_id in rows]

    async def _conclude(self, runs: Sequence[RunData], decide: Decide) -> list[RunData]:
        now = self._clock.now()
        token = read_token(self._env.unique_id())
        claims = [Claim(run, token, self._env.settings.lease) for run in runs]
        for claim in claims:
            claim.ending = decide(claim.run, now)
        refused = set(await self._committer.write_endings(claims))
        for claim in claims:
            if claim.ending and claim not in refused:
                log_ending(claim.run, claim.ending)
                self.on_ended(claim.run, claim.ending)
                self.on_leaving(claim.run)
        return [claim.run for claim in refused]

    async def _request_cancel(self, runs: Sequence[RunData]) -> list[RunData]:
        runs = [run for run in runs if not run.token.cancel]
        done = await self._store.update([(run.token.text, run.row(run.token.with_cancel())) for run in runs])
        return [run for run, written in zip(runs, done, strict=True) if not written]

    async def _requeue(self, runs: Sequence[RunData], *, revived: bool) -> int:
        # Of the runs that need the same key, only the first can have it.
        runs = list({run.key or run.id: run for run in reversed(runs)}.values())
        if revived:
            await self._intake.readmit(runs)
        token = read_token(self._env.unique_id())
        done = await self._store.update([(run.token.text, run.row(token)) for run in runs])
        count = sum(done)
        for run, written in zip(runs, done, strict=True):
            if not written and revived and run.key and await self._intake.free_if_lapsed(run.key):
                count += await self._intake.rewrite(run)
        return count

    @contextmanager
    def _holding_up_shutdown(self) -> Iterator[None]:
        """Make `recover` wait for the calling task, which may be about to start a run."""
        task = asyncio.current_task()
        assert task
        self._enqueuing.add(task)
        try:
            yield
        finally:
            self._enqueuing.discard(task)

    def _claim_on(self, run: RunData) -> Claim | None:
        """The claim that this very attempt was started under, if that is still held."""
        claim = self._claims.get(run.known_id)
        return claim if claim and claim.run is run else None

    def _can_begin(self, run: RunData) -> bool:
        """Whether a new run could begin on this node now, without going ahead of any run that is waiting."""
        job = run.job
        if not (run.bypass or (self._env.settings.work and self._env.tuning.start_on_enqueue)):
            return False
        if job is None or not self._capacity.room(run, job):
            return False
        if job.policy.limited or run.waits_in or run.due > run.since:
            return False
        if not self._lanes.takes(RunLane(run.target, run.queue, run.bypass)):
            return False
        if not run.bypass and self._writer.is_behind:
            return False
        return not self._lanes.has_due_ahead_of(run, needs_process=self._capacity.needs_process(job))

    def _claimed_if_possible(self, run: RunData, row: Row, request: ClaimRequest) -> Row:
        if not (run.job and self._can_begin(run)):
            return row
        request.reserve(RunLane(run.target, run.queue, run.bypass), run.job, 1)
        return self._claimed(run, row, request)

    def _claimed(self, run: RunData, row: Row, request: ClaimRequest) -> Row:
        return row._replace(state="running", due=run.since + self._claims.lease_of(run), token=request.token.text)

    async def _enqueue_claimed(self, run: RunData, queued: Row) -> Row | StoreError:
        """An error is returned, because asyncio would log a raised one as unhandled if the caller was cancelled."""
        try:
            with self.claiming() as request:
                row = self._claimed_if_possible(run, queued, request)
                (stored,) = await self._intake.insert([row])
                if stored.id == row.id and row.state == "running":
                    self.start([row])
        except StoreError as error:
            return error
        return stored

    def _check_renewal(self, claim: Claim, row: Row | None) -> None:
        if claim.ending is None:  # Otherwise the write of its ending finds out what has happened.
            self._writer.reconcile(claim, row)
