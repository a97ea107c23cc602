"""Assembling the router."""

from collections.abc import Sequence

from fastapi import APIRouter, Depends, params

from fastapi_cron.admin import charts, fleet, jobs, pages, runs, streams
from fastapi_cron.admin.guards import Gate, refusals, refuse_other_origins
from fastapi_cron.errors import ConfigurationError


def build_router(
    *, dependencies: Sequence[params.Depends] | None = None, read_only: bool = False, public: bool = False
) -> APIRouter:
    """The REST API under `/api`, and the dashboard at `/`. Every route is behind `dependencies`."""
    guards = [dependencies] if callable(dependencies) or isinstance(dependencies, params.Depends) else dependencies
    guards = list(guards or ())
    if not guards and not public:
        raise ConfigurationError(
            "The router shows arguments and can start jobs, so it needs a guard. Pass "
            "dependencies=[Depends(your_check)], or public=True for a read-only view without arguments or errors."
        )
    if not all(isinstance(guard, params.Depends) and guard.dependency for guard in guards):
        raise ConfigurationError("dependencies: wrap each check in Depends, as in dependencies=[Depends(your_check)].")
    gate = Gate(public=public, read_only=read_only or public)
    router = APIRouter(dependencies=[Depends(gate), *guards], tags=["Scheduler"], responses=refusals(503))
    for part in (jobs.reads, runs.reads, streams.reads, fleet.reads, charts.reads):
        router.include_router(part, prefix="/api")
    for part in () if gate.read_only else (jobs.writes, runs.writes, fleet.writes):
        router.include_router(
            part, prefix="/api", dependencies=[Depends(refuse_other_origins)], responses=refusals(400, 403)
        )
    router.include_router(pages.router)
    return router
