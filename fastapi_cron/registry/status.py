"""The state of the fleet: its health, nodes and queues."""

from dataclasses import dataclass
from datetime import datetime
from typing import cast

from typing_extensions import TypedDict

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.storage.lanes import paused_queues, queue_heads
from fastapi_cron._settings import Workplace
from fastapi_cron._util.clock import to_datetime, wall_time
from fastapi_cron.errors import StoreError
from fastapi_cron.registry.records import documented
from fastapi_cron.stores.base import RUN_STATES


@documented
@dataclass(frozen=True, slots=True)
class Health:
    """How the scheduler is doing, as the node that answered sees it."""

    ok: bool
    """`alive` and `store_reachable`."""
    alive: bool
    """The scheduler is running in this process. Use this one for a liveness probe."""
    store_reachable: bool
    now: datetime
    """The time by the store's clock."""
    clock_skew: float
    """Seconds by which this host's clock is ahead of the store's."""
    node: str
    running: int
    """Attempts that this node is executing."""
    unknown_jobs: list[str]
    """Jobs with queued runs, added schedules or an overdue declared schedule that no live node can take."""
    error: str | None
    problems: list[str]
    """A sentence for each thing that keeps work from being done, on any live node, with its remedy."""


@documented
@dataclass(frozen=True, slots=True)
class NodeInfo(Workplace):
    """A live node, as of its last heartbeat."""

    id: str
    host: str
    pid: int
    started_at: datetime
    seen_at: datetime
    work: bool
    queues: list[str] | None
    """Null means all."""
    running: int


class RunCounts(TypedDict):
    """The number of stored runs in each state."""

    queued: int
    running: int
    succeeded: int
    failed: int
    cancelled: int


@documented
@dataclass(frozen=True, slots=True)
class QueueInfo:
    """A queue that has jobs or runs, or is paused."""

    name: str
    paused: bool
    counts: RunCounts
    next_due_at: datetime | None
    """When its earliest queued run is, or was, due."""


async def health(node: Node) -> Health:
    """Probe the store. This does not raise when the store is down."""
    link, unknown, error = node.link, list[str](), None
    alive = not link.closed and not node.stopping
    if not link.closed:
        try:
            unknown = await node.coverage.unknown_jobs()
            # A locked or full store can still be read. A node's heartbeat finds out whether it can be written.
            error = node.reach.error if node.running else None
        except StoreError as failure:
            error = failure
    reachable, skew = not link.closed and not error, (wall_time() - node.clock.now()) / 1000 * node.clock.real
    now, running, cause = to_datetime(node.clock.now()), len(node.runner.active), str(error) if error else None
    return Health(
        alive and reachable, alive, reachable, now, skew, node.id, running, unknown, cause, node.store.problems()
    )


async def nodes(node: Node) -> list[NodeInfo]:
    """The live nodes, most recently started first."""
    return [
        NodeInfo(m.id, m.host, m.pid, to_datetime(m.started), to_datetime(m.seen), m.work, m.queues, m.running)
        for m in await node.fleet.live()
    ]


async def queues(node: Node) -> list[QueueInfo]:
    """The queues, by name."""
    link = node.link
    counts, heads = await link.count(), await link.heads()
    paused, due = paused_queues(heads), queue_heads(heads)
    names = {job.policy.queue for job in node.catalog.jobs.values()} | {queue for queue, _ in counts} | paused
    return [
        QueueInfo(
            name,
            name in paused,
            cast(RunCounts, {state: counts.get((name, state), 0) for state in RUN_STATES}),
            to_datetime(due[name]) if name in due else None,
        )
        for name in sorted(names)
    ]
