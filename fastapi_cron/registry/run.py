"""A handle on one run."""

from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from typing import Any, Generic, Literal, TypeVar, cast, overload
from uuid import UUID

from pydantic import ValidationError
from typing_extensions import TypedDict

from fastapi_cron._engine.flows.flows import not_a_workflow
from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.body import Outcome
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.storage.lanes import UNTIMED
from fastapi_cron._jobs.arguments import json_object
from fastapi_cron._jobs.execution import refuse_in_workflow
from fastapi_cron._jobs.keys import check_key
from fastapi_cron._jobs.signal import Signal, encode_signal
from fastapi_cron._util.clock import to_datetime
from fastapi_cron._util.text import printable
from fastapi_cron.errors import ArgumentError, ResultError, RunCancelledError, RunFailedError
from fastapi_cron.registry.base import Bound, Returnable
from fastapi_cron.registry.records import documented
from fastapi_cron.registry.steps import StepInfo, list_steps
from fastapi_cron.schedules import Duration, parse_duration
from fastapi_cron.stores.base import FINISHED, Row, RunState

R = TypeVar("R", covariant=True)
T = TypeVar("T")
SignalId = str | int | UUID | None


@documented
@dataclass(frozen=True, slots=True)
class AttemptInfo:
    """One attempt at a run."""

    number: int
    node: str
    started_at: datetime
    finished_at: datetime | None
    outcome: Literal["running", Outcome]
    """`running`, `succeeded`, `failed`, `cancelled`, `released` (at shutdown), `lost`, or `deferred` (by `Retry` or a
    workflow's wait)."""
    error: str | None
    traceback: str | None


class RunStatus(TypedDict):
    """What a route that returns a run shows: how far it is, but no argument, result or error."""

    id: str
    job: str
    state: RunState
    attempt: int
    progress: float | None
    message: str | None
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class RunSnapshot(Bound, Returnable):
    """A run as it was when it was read."""

    _shown = RunStatus

    def __init__(self, node: Node, run: RunData | Row) -> None:
        self._owner = node
        self._source = run
        self.id: str = run.id
        self.job: str = run.job if isinstance(run, Row) else run.name
        self.queue: str = run.queue
        self.state = cast(RunState, run.state)

    def __repr__(self) -> str:
        return f"<Run {self.id} of {self.job!r}, {self.state}>"

    @cached_property
    def _run(self) -> RunData:
        return self._owner.stored.load(self._source) if isinstance(self._source, Row) else self._source

    @property
    def priority(self) -> int:
        """Among a queue's due runs, the highest priority starts first."""
        return self._run.priority

    @property
    def cancel_requested(self) -> bool:
        """Whether it is still running, although it has been told to stop."""
        return self.state == "running" and self._run.token.cancel

    @property
    def tags(self) -> dict[str, str]:
        """The tags that it was enqueued or scheduled with, as text."""
        return dict(self._run.tags or {})

    @property
    def is_workflow(self) -> bool:
        """Whether its job takes a `Flow`, so that it has steps and accepts signals."""
        run = self._run
        return bool(run.workflow or (run.job and run.job.workflow))

    @property
    def parent_id(self) -> str | None:
        """The id of the workflow's run, if this run is one of its steps."""
        return origin.parent if (origin := self._run.origin) else None

    @property
    def waiting_for(self) -> str | None:
        """What a queued workflow is waiting for, such as `signal approval` or `step Billing.charge`."""
        return self._run.waiting_for if self.state == "queued" else None

    @property
    def kwargs(self) -> dict[str, Any]:
        """The arguments. Where this node cannot rebuild them, they are in their JSON form."""
        run = self._run
        with suppress(ArgumentError):
            if run.job:
                return run.job.arguments.decode(run.args)
        return json_object(run.args) or {}

    @property
    def attempt(self) -> int:
        """The number of the current or the last attempt; 0 before the first."""
        return self._run.spent + 1 if self._run.executing else self._run.log[-1].number if self._run.log else 0

    @property
    def attempts(self) -> list[AttemptInfo]:
        """The latest 100 attempts, oldest first. The latest 10 keep their tracebacks."""
        run = self._run
        attempts = [
            AttemptInfo(number, node, to_datetime(started), to_datetime(ended), *rest)
            for number, node, started, ended, *rest in cast(Any, run.log)
        ]
        if run.executing:
            started = to_datetime(run.since)
            attempts.append(AttemptInfo(self.attempt, run.token.node_id, started, None, "running", None, None))
        return attempts

    @property
    def node(self) -> str | None:
        """The node of the current or the last attempt."""
        run = self._run
        return run.token.node_id if run.executing else run.log[-1].node if run.log else None

    @property
    def progress(self) -> float | None:
        """The percentage last given to `ctx.progress`."""
        return self._run.progress

    @property
    def message(self) -> str | None:
        """The message last given to `ctx.progress`."""
        return self._run.message

    @property
    def data(self) -> dict[str, Any]:
        """`ctx.data`, as last saved."""
        return json_object(self._run.saved) or {}

    @property
    def error(self) -> str | None:
        """Why the run, or its latest attempt, failed."""
        return self._run.error

    @property
    def result_error(self) -> str | None:
        """Why the result of a run that succeeded could not be stored."""
        return self._run.result_error

    @property
    def created_at(self) -> datetime:
        """When it was enqueued or fired."""
        return to_datetime(self._run.created)

    @property
    def scheduled_at(self) -> datetime:
        """The fire that made it; or else when it was first due."""
        return self._run.scheduled_at

    @property
    def due_at(self) -> datetime | None:
        """While it is queued, when it may start. A workflow may be woken sooner; one with no deadline has none."""
        return to_datetime(self._run.due) if self.state == "queued" and self._run.waits_in != UNTIMED else None

    @property
    def started_at(self) -> datetime | None:
        """When the current or the last attempt began."""
        if self._run.executing:
            return to_datetime(self._source.since)
        return to_datetime(log[-1].started) if (log := self._run.log) else None

    @property
    def finished_at(self) -> datetime | None:
        """When it succeeded, failed or was cancelled."""
        return to_datetime(self._source.since) if self.state in FINISHED else None


class Run(RunSnapshot, Generic[R]):
    """A snapshot of a run, and the calls that act on it from any node."""

    async def refresh(self) -> "Run[R]":
        """A new snapshot."""
        return Run(self._owner, await self._node.runs.get(self.id))

    async def result(self, timeout: Duration | None = None) -> R:
        """Wait for the run, and return what the job returned.

        Raises `RunFailedError`, `RunCancelledError`, `ResultError` if the result was not stored, or `TimeoutError`,
        after which the run goes on.
        """
        run = self._run
        if self.state != "succeeded":  # That is the one state which `retry` cannot change.
            seconds = None if timeout is None else parse_duration(timeout).total_seconds()
            run, _ = await self._node.runs.wait(run, seconds)
        return cast(R, result_of(run))

    async def watch(self) -> "AsyncIterator[Run[R]]":
        """Yield a snapshot now and after each change, until the run has finished. Quick changes may be merged.

        If the server is told to stop, the iteration ends early, so that an open stream does not hold up the shutdown.
        In a job it goes on, as `result` does.
        """
        async for run in self._node.runs.watch(self.id):
            yield Run(self._owner, run)

    async def cancel(self) -> bool:
        """Cancel the run, and say whether it was unfinished. A running one is `cancelled` once its attempt ends."""
        return await self._node.runs.keeper_of(self.id).cancel(self.id)

    async def retry(self) -> "Run[R]":
        """Queue a failed or cancelled run again, or make a queued one due now. Returns a new snapshot."""
        await self._node.runs.keeper_of(self.id).retry(self.id)
        return await self.refresh()

    @overload
    async def signal(self, signal: Signal[None] | str, /, *, id: SignalId = None) -> bool: ...
    @overload
    async def signal(self, signal: Signal[T], value: T, /, *, id: SignalId = None) -> bool: ...
    @overload
    async def signal(self, signal: str, value: object, /, *, id: SignalId = None) -> bool: ...
    async def signal(self, signal: Signal[Any] | str, value: object = None, /, *, id: SignalId = None) -> bool:
        """Send a signal to a workflow. It is kept until the workflow waits for it. A repeated `id` is ignored.

        Returns false if it is late: the workflow's latest wait for this signal has timed out. Raises `RunStateError`
        if the run has finished. Given a signal's name, the value may be in its JSON form.
        """
        node = self._node
        refuse_in_workflow("A signal")
        try:
            given_id = None if id is None else check_key(id)
        except ValueError as error:
            raise ArgumentError(f"id: {error}") from None
        if not node.runs.keeper_of(self.id).shared:
            raise not_a_workflow(self._run)
        name, text = encode_signal(signal, value, self._run.job)
        if await node.flows.signal(self.id, name, text, given_id):
            return True
        waits = [step for step in await self.steps() if step.kind == "wait" and step.name == name]
        return not waits or waits[-1].state != "timed_out" or any(wait.state == "waiting" for wait in waits)

    async def steps(self) -> list[StepInfo]:
        """The calls that a workflow has made so far, in order. Any other run has none."""
        return await list_steps(self._node, await self._node.runs.get(self.id))


def result_of(run: RunData) -> Any:
    """The stored result of a finished run. If it has none, this raises the reason."""
    subject = f"{printable(run.name)}: run {run.id}"
    if run.state == "failed":
        raise RunFailedError(f"{subject} failed: {run.error}")
    if run.state == "cancelled":
        raise RunCancelledError(
            f"{subject} was cancelled: {run.error}." if run.has_expired else f"{subject} was cancelled."
        )
    if run.result_error is not None:
        raise ResultError(f"{subject} succeeded, but its result was not stored: {run.result_error}")
    if run.result is None and not run.damaged:
        return None
    with suppress(ValidationError, ArgumentError):
        if run.job and run.result:
            return run.job.arguments.decode_result(run.result)
    # This node lacks the job, or has another return annotation, so the result is given in its JSON form.
    if (stored := json_object(run.result or "")) is None:
        raise ResultError(f"{subject} succeeded, but its stored result cannot be read. Enqueue it again.")
    return stored.get("result")
