"""Reading, retrying, cancelling and deleting the runs that queries select, whether they are stored or in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import datetime

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.keeper import Keeper
from fastapi_cron._engine.runs.retention import UNRELAYED
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.registry.records import documented
from fastapi_cron.registry.run import RunSnapshot
from fastapi_cron.stores.base import Query, RunState


@documented
@dataclass(frozen=True, slots=True)
class RunInfo:
    """A run without its arguments, result, data and attempts. The fields mean what they do on a `Run`."""

    id: str
    job: str
    queue: str
    priority: int
    state: RunState
    cancel_requested: bool
    tags: dict[str, str]
    parent_id: str | None
    waiting_for: str | None
    attempt: int
    node: str | None
    progress: float | None
    message: str | None
    """This and `error` may be cut to 300 characters."""
    error: str | None
    created_at: datetime
    scheduled_at: datetime
    due_at: datetime | None
    started_at: datetime | None
    finished_at: datetime | None


_INFO_FIELDS = [field.name for field in fields(RunInfo)]


async def find_runs(node: Node, queries: Sequence[Query], limit: int) -> list[RunData]:
    """Runs, newest first. This process's local runs are among them when a query names their schedule."""
    runs: list[RunData] = []
    for query in queries:
        for keeper in _keepers(node, query.job):
            runs += await keeper.find(query, limit)
    return sorted(runs, key=lambda run: run.id, reverse=True)[:limit]


async def is_running(node: Node, job: str) -> bool:
    """Whether a run that is listed under this name is running. Calls made at the same time share their reads."""
    if await node.memory.find(Query(["running"], job), 1):
        return True
    return node.stored in _keepers(node, job) and await node.store.one_running(job) is not None


async def find_summaries(node: Node, queries: Sequence[Query], limit: int) -> list[RunInfo]:
    """Like `find_runs`, without reading arguments or results."""
    return summarise(node, await find_runs(node, [replace(query, brief=True) for query in queries], limit))


def summarise(node: Node, runs: Sequence[RunData]) -> list[RunInfo]:
    """The summaries of runs, which may come from brief rows."""
    snapshots = (RunSnapshot(node, run) for run in runs)
    return [RunInfo(*[getattr(snapshot, name) for name in _INFO_FIELDS]) for snapshot in snapshots]


async def retry_runs(node: Node, queries: Sequence[Query]) -> int:
    """Queue failed or cancelled runs again, and return how many."""
    return await node.stored.retry_matching(queries) + await node.memory.retry_matching(queries)


async def cancel_runs(node: Node, queries: Sequence[Query]) -> int:
    """Cancel unfinished runs, and return how many."""
    return await node.stored.cancel_matching(queries) + await node.memory.cancel_matching(queries)


async def purge(node: Node, queries: Sequence[Query]) -> int:
    """Delete runs, and return how many."""
    if any("running" in query.states for query in queries):
        raise ConfigurationError("Running runs cannot be purged. Cancel them first.")
    count = sum([await node.memory.delete(query) for query in queries])
    if node.flows.in_use:
        count += sum([await node.flows.cancel_linked(query) for query in queries if "queued" in query.states])
        await node.flows.flush()
        queries = [query if "queued" in query.states else replace(query, due_by=UNRELAYED - 1) for query in queries]
    return count + sum([await node.stored.delete(query) for query in queries])


def _keepers(node: Node, job: str | None) -> list[Keeper]:
    # A local schedule's job may also be enqueued, but reading its history should not depend on the store being up.
    schedule = node.timetable.get(job or "")
    return [node.memory] if schedule and schedule.local and node.availability.error else [node.memory, node.stored]
