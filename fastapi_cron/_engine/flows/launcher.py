"""Making and storing the runs that one execution of a workflow asks for."""

from collections.abc import Sequence
from typing import NamedTuple

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.flows.entries import Entry
from fastapi_cron._engine.flows.journal import Journal, Outdated
from fastapi_cron._engine.runs.body import Origin
from fastapi_cron._engine.runs.intake import Intake
from fastapi_cron._engine.runs.retention import UNRELAYED
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.stored_keeper import StoredKeeper
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.tokens import read_token
from fastapi_cron._jobs.execution import Execution
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.text import printable
from fastapi_cron.errors import RunStateError

CONFIRMATION_LASTS = 20
"""Milliseconds for which a workflow goes on making calls before it checks its claim with the store again."""


class Parts(NamedTuple):
    """The parts of a node that workflows use."""

    env: Environment
    store: StoreClient
    keeper: StoredKeeper
    intake: Intake

    async def read_runs(self, ids: Sequence[str]) -> dict[str, RunData]:
        """The runs that exist among these, perhaps without their arguments."""
        return {row.id: self.keeper.load(row) for row in (await self.store.bodies_by_id(ids)).values()}


class Launcher:
    """Starts a workflow's steps. The first that can begin on this node does so in the workflow's own slot."""

    def __init__(self, parts: Parts, execution: Execution, journal: Journal) -> None:
        self.execution = execution
        self.here: set[str] = set()
        """The ids of the steps that this execution has stored already claimed, and that are still executing."""
        self.steps: dict[str, object] = {}
        """The calls that are waiting for steps, by the ids of those steps."""
        self._parts = parts
        self._clock = parts.env.clock
        self._journal = journal
        self._workflow = workflow = journal.run
        self._held = (
            *filter(None, (workflow.unique, workflow.order)),
            *(workflow.origin.held if workflow.origin else ()),
        )
        self._borrower = ""
        self._confirmed_at = workflow.since

    async def confirm(self) -> None:
        """Call this before an effect. Raises `Outdated` if the workflow has been cancelled, or has lost its claim."""
        if self._clock.now() - self._confirmed_at >= CONFIRMATION_LASTS * self._parts.env.tuning.resolution:
            row = await self._parts.store.fetch_one(self._workflow.id, brief=True)
            token = read_token(row.token) if row and row.state == "running" else None
            if token is None or token.cancel or token.claim_id != self._workflow.token.claim_id:
                raise Outdated
            self._confirmed_at = self._clock.now()
        if self.execution.cause or self.execution.finished:
            raise Outdated

    def new_step(self, job: Job, args: str, context: str, call: str, item: int | None = None) -> RunData:
        """The run for a step. Raises `RunStateError` if it could never start."""
        workflow = self._workflow
        run = RunData.new(job.name, job, self._clock.now(), args, context)
        run.guarded = True
        run.origin = Origin(workflow.id, call, item, workflow.revivals, self._held)
        if workflow.tags:
            run.tags = workflow.tags
        if run.order and run.order in self._held:
            raise RunStateError(
                f"The step {printable(job.name)} has the same order_key as a workflow that would wait for it, so it "
                "could never start. Use flow.start, which does not wait."
            )
        return run

    async def launch(self, entry: Entry, run: RunData) -> None:
        """Store a new entry together with its run."""
        keeper = self._parts.keeper
        workflow = self._workflow
        entry.run_id = run.id
        await self._join_order([run])
        has_slot = not (workflow.bypass or self._parts.env.client) and self._borrower not in self.here
        borrows = bool(run.origin) and has_slot and run.queue == workflow.queue and keeper.can_borrow_slot(run)
        if borrows:
            self._borrower = run.id
        if run.origin:
            self.here.add(run.id)  # Before the run starts, which is before the keeper's call returns.
        row = await keeper.enqueue_with(self._journal.change(entry).record, run, lender=workflow if borrows else None)
        if row is None:
            raise Outdated
        if row.state != "running":
            self.here.discard(run.id)

    async def insert(self, runs: Sequence[RunData]) -> None:
        """Store steps whose entry is stored already. Any that exist are left as they are."""
        await self._join_order(runs)
        await self._parts.intake.insert([self._parts.intake.row_for(run) for run in runs])

    async def reopen(self, runs: Sequence[RunData], revivals: int) -> None:
        """Queue failed or cancelled steps again. They keep their ids, and any journals of their own."""
        for run in runs:
            assert run.origin
            run.origin = run.origin._replace(revivals=revivals)
        if not await self._parts.keeper.reopen(runs):
            raise Outdated

    async def read(self, run_id: str) -> RunData | None:
        """A step's run, perhaps without its arguments."""
        row = await self._parts.store.fetch_body(run_id)
        return self._parts.keeper.load(row) if row else None

    async def read_many(self, ids: Sequence[str]) -> dict[str, RunData]:
        """Like `read`, for the runs that exist among these."""
        return await self._parts.read_runs(ids)

    async def mark(self, runs: Sequence[RunData]) -> None:
        """Have the results of finished steps relayed, if that is not under way. Release 0.1.0 ends runs unmarked."""
        rows = [run.row(run.token)._replace(due=run.due + UNRELAYED) for run in runs if run.due < UNRELAYED]
        await self._parts.store.update([(row.token, row) for row in rows])

    async def _join_order(self, runs: Sequence[RunData]) -> None:
        if runs and runs[0].order:
            turn = await self._parts.intake.next_turn()
            for run in runs:
                run.join_order(turn)
