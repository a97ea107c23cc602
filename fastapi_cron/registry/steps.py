"""Listing a workflow's calls."""

from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from fastapi_cron._engine.flows.entries import Entry, Kind, Result
from fastapi_cron._engine.flows.journal import Journal
from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._util.clock import NEVER, to_datetime
from fastapi_cron.registry.records import documented
from fastapi_cron.stores.base import FINISHED, RunState

StepState = Literal[RunState, "waiting", "timed_out"]


@documented
@dataclass(frozen=True, slots=True)
class StepInfo:
    """One call that a workflow has made."""

    kind: Kind
    """`step`, `map`, `start`, `sleep` or `wait`."""
    name: str
    """The name of the task or of the signal; or `sleep`."""
    key: str | None
    state: StepState
    """A step has its run's state. A sleep or a wait is `waiting`, `succeeded`, `timed_out` or `cancelled`."""
    run_id: str | None
    """The run that a `step` or a `start` made. For a map's runs, use the `parent` filter."""
    created_at: datetime
    """When the workflow made the call."""
    started_at: datetime | None
    finished_at: datetime | None
    due_at: datetime | None
    """When a sleep ends, or a wait times out."""
    error: str | None
    total: int | None
    """How many steps a map has."""
    done: int | None
    """How many of those have ended."""


async def list_steps(node: Node, workflow: RunData) -> list[StepInfo]:
    """The calls in a run's journal, in the order in which they were made."""
    if not workflow.workflow:
        return []
    now = node.env.clock.now()
    journal = Journal(node.env, node.store, workflow)
    await journal.load()
    entries = journal.entries.values()
    unrelayed = [each.run_id for each in entries if each.kind == "step" and not (each.result and each.result.ok)]
    runs = {row.id: node.stored.load(row) for row in (await node.store.bodies_by_id(unrelayed)).values()}
    return [_info(entry, *_status(entry, runs.get(entry.run_id), journal, now)) for entry in entries]


def _status(
    entry: Entry, run: RunData | None, journal: Journal, now: int
) -> tuple[StepState, int | None, int | None, str | None]:
    """A call's state, the instants at which it started and finished, and its error."""
    began = entry.began
    workflow = journal.run
    if entry.kind == "step":
        if run and run.state not in FINISHED:
            started = run.log[0].started if run.log else run.since if run.state == "running" else None
            return "running" if run.state == "running" else "queued", started, None, run.error
        if (result := Result.of(run) if run else entry.result) is None:
            # A success is not copied into the journal of a workflow that has succeeded, and its run has been pruned.
            return "succeeded" if workflow.state == "succeeded" else "cancelled", None, None, None
        state: StepState = "cancelled" if result.state == "cancelled" else "succeeded" if result.ok else "failed"
        return state, result.started, result.ended, None if result.ok else f"{result.error_type}: {result.error}"
    if entry.kind == "start":
        return "succeeded", began, began, None
    if entry.kind == "map":
        stopped = workflow.state == "cancelled" and (entry.failed or not entry.has_ended)
        if stopped or not entry.has_ended:
            return "cancelled" if stopped else "running", began, workflow.since if stopped else None, None
        return "failed" if entry.failed else "succeeded", began, entry.last_ended or began, None
    if entry.result:
        return "succeeded" if entry.signal else "timed_out", began, entry.result.ended, None
    over = workflow.state in FINISHED
    if entry.deadline is not None and entry.deadline <= (workflow.since if over else now):
        # It is decided, even if the workflow has yet to be replayed.
        if entry.kind == "sleep":
            return "succeeded", began, max(entry.deadline, began), None
        if (journal.oldest_untaken(entry.name) or NEVER) > entry.deadline:
            return "timed_out", began, entry.deadline, None
    return ("cancelled", began, workflow.since, None) if over else ("waiting", began, None, None)


def _info(entry: Entry, state: StepState, started: int | None, finished: int | None, error: str | None) -> StepInfo:
    is_map = entry.kind == "map"
    return StepInfo(
        kind=entry.kind,
        name=entry.name,
        key=entry.key,
        state=state,
        run_id=None if is_map else entry.run_id or None,
        created_at=to_datetime(entry.began),
        started_at=_moment(started),
        finished_at=_moment(finished),
        due_at=_moment(entry.deadline),
        error=error,
        total=entry.size if is_map else None,
        done=entry.ended_items.bit_count() if is_map else None,
    )


def _moment(instant: int | None) -> datetime | None:
    return None if instant is None else to_datetime(instant)
