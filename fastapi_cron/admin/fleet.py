"""Routes for queues, nodes and health."""

from fastapi import Response

from fastapi_cron.admin.guards import Inspection, Public, Refusal, Registry
from fastapi_cron.admin.jobs import Name
from fastapi_cron.admin.models import RunSummary, shown_health
from fastapi_cron.admin.routing import new_router
from fastapi_cron.registry import DeadNode, Health, NodeInfo, QueueInfo

reads = new_router()
writes = new_router()


@reads.get("/queues")
async def list_queues(registry: Registry) -> list[QueueInfo]:
    """The queues, with their counts."""
    return await registry.queues()


@writes.post("/queue/pause", status_code=204)
async def pause_queue(name: Name, registry: Registry) -> None:
    """Start no more of a queue's runs until it is resumed, across restarts. Enqueuing still works."""
    await registry.pause_queue(name)


@writes.post("/queue/resume", status_code=204)
async def resume_queue(name: Name, registry: Registry) -> None:
    """Undo a pause."""
    await registry.resume_queue(name)


@reads.get("/nodes")
async def list_nodes(registry: Registry) -> list[NodeInfo]:
    """The live nodes, most recently started first."""
    return await registry.nodes()


@reads.get("/nodes/dead")
async def list_dead_nodes(inspector: Inspection) -> list[DeadNode]:
    """The latest 20 nodes that fell silent in the last week without shutting down, the latest first."""
    return await inspector.dead_nodes()


@reads.get("/nodes/lost-runs")
async def list_lost_runs(node: str, inspector: Inspection, public: Public) -> list[RunSummary]:
    """Up to 200 of the runs that were taken from a silent node, as they are now."""
    return [RunSummary.of(run, public=public) for run in await inspector.lost_runs(node)]


@reads.get("/health", responses={503: {"model": Health | Refusal}})
async def get_health(registry: Registry, public: Public, response: Response) -> Health:
    """How the scheduler is doing. The status is 503 unless it is `ok`; `problems` do not change the status."""
    health = await registry.health()
    response.status_code = 200 if health.ok else 503
    return shown_health(health, public=public)
