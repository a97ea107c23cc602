"""The state of the fleet: its health, nodes and queues."""

from dataclasses import dataclass
from datetime import datetime
from typing import cast

from typing_extensions import TypedDict

from fastapi_cron._engine.fleet.members import Member
from fastapi_cron._engine.node import Node
from fastapi_cron._engine.storage.lanes import PAUSED, queue_heads, with_prefix
from fastapi_cron._engine.upkeep.coverage import describe_unknown
from fastapi_cron._settings import Workplace
from fastapi_cron._util.clock import to_datetime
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


@documented
@dataclass(frozen=True, slots=True)
class DeadNode(NodeInfo):
    """A node that died, froze or was cut off, as of its last heartbeat."""

    lost_runs: int
    """How many runs other nodes have taken from it. The count stops at 200."""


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
    """Probe the store, and gather the problems of every live node. This does not raise when the store is down."""
    env = node.env
    closed = node.store.closed
    members: list[Member] = []
    unknown: list[str] = []
    error = None
    if not closed:
        try:
            await node.monitor.step()
            members = await node.members.live()
            unknown = await node.coverage.unknown_jobs(members)
            # A locked or full store can still be read. A node's heartbeat finds out whether it can be written.
            error = node.availability.error if node.running else None
        except StoreError as failure:
            error = failure
    problems = env.problems.current() + [
        each for member in members if member.id != env.node_id for each in member.problems
    ]
    if unknown:
        problems.append(describe_unknown(unknown))
    if error:
        problems.insert(0, f"{str(error).removesuffix('.')}. Nothing is fired or enqueued until it is back.")
    alive = not closed and not node.stopping
    reachable = not closed and not error
    return Health(
        ok=alive and reachable,
        alive=alive,
        store_reachable=reachable,
        now=to_datetime(env.clock.now()),
        clock_skew=env.clock.skew() / 1000,
        node=env.node_id,
        running=len(node.runner.attempts),
        unknown_jobs=unknown,
        error=str(error) if error else None,
        problems=list(dict.fromkeys(problems)),
    )


async def nodes(node: Node) -> list[NodeInfo]:
    """The live nodes, most recently started first."""
    return [NodeInfo(*_node_fields(member)) for member in await node.members.live()]


async def dead_nodes(node: Node) -> list[DeadNode]:
    """The nodes that fell silent without shutting down, the latest first."""
    members = await node.members.dead()
    lost = await node.activity.lost_by([member.id for member in members])
    return [DeadNode(*_node_fields(member), len(ids)) for member, ids in zip(members, lost, strict=True)]


def _node_fields(m: Member) -> tuple[str, str, int, datetime, datetime, bool, list[str] | None, int]:
    return m.id, m.host, m.pid, to_datetime(m.started), to_datetime(m.seen), m.work, m.queues, m.running


async def queues(node: Node) -> list[QueueInfo]:
    """The queues, by name."""
    counts = await node.store.count()
    heads = await node.store.heads()
    paused = set(with_prefix(heads, PAUSED))
    due = queue_heads(heads)
    names = {job.policy.queue for job in node.env.catalog.jobs.values()} | {queue for queue, _ in counts} | paused
    return [
        QueueInfo(
            name,
            name in paused,
            cast(RunCounts, {state: counts.get((name, state), 0) for state in RUN_STATES}),
            to_datetime(due[name]) if name in due else None,
        )
        for name in sorted(names)
    ]
