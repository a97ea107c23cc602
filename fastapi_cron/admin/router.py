"""Assembling the router."""

import re
from collections.abc import Sequence

from fastapi import APIRouter, Depends, params

from fastapi_cron._util.text import clip
from fastapi_cron.admin import charts, fleet, jobs, pages, runs, schedules, streams, workflows
from fastapi_cron.admin.guards import Gate, SignIn, refusals, refuse_other_origins
from fastapi_cron.errors import ConfigurationError

# Browsers read a backslash as a slash, and skip tabs and line breaks. Either could turn a path into another host.
_PATH = re.compile(r"(?!//|[^/?]*:)[^\\\s]+")


def build_router(
    *,
    dependencies: Sequence[params.Depends] | None = None,
    read_only: bool = False,
    public: bool = False,
    token_url: str | None = None,
) -> APIRouter:
    """The REST API under `/api`, and the dashboard at `/`.

    Every route is behind `dependencies`. With `token_url`, the dashboard's files are open, for its sign-in form.
    """
    guards = _check_guards(dependencies, public)
    sign_in = None if token_url is None else _check_sign_in(token_url, guards)
    gate = Gate(public=public, read_only=read_only or public, sign_in=sign_in)
    router = APIRouter(dependencies=[Depends(gate)], tags=["Scheduler"], responses=refusals(503))
    for part in (jobs.reads, runs.reads, streams.reads, workflows.reads, fleet.reads, charts.reads, schedules.reads):
        router.include_router(part, prefix="/api", dependencies=guards)
    for part in () if gate.read_only else (jobs.writes, schedules.writes, runs.writes, workflows.writes, fleet.writes):
        router.include_router(
            part, prefix="/api", dependencies=[*guards, Depends(refuse_other_origins)], responses=refusals(400, 403)
        )
    router.include_router(pages.router, dependencies=None if sign_in else guards)
    return router


def _check_guards(dependencies: Sequence[params.Depends] | None, public: bool) -> list[params.Depends]:
    guards = [dependencies] if callable(dependencies) or isinstance(dependencies, params.Depends) else dependencies
    guards = list(guards or ())
    if not guards and not public:
        raise ConfigurationError(
            "The router shows arguments and can start jobs, so it needs a guard. Pass "
            "dependencies=[Depends(your_check)], or public=True for a read-only view without arguments or errors."
        )
    if not all(isinstance(guard, params.Depends) and guard.dependency for guard in guards):
        raise ConfigurationError("dependencies: wrap each check in Depends, as in dependencies=[Depends(your_check)].")
    return guards


def _check_sign_in(token_url: object, guards: Sequence[params.Depends]) -> SignIn:
    if not isinstance(token_url, str) or not _PATH.fullmatch(token_url.strip()):
        raise ConfigurationError(
            f'token_url: expected the path of the app\'s own OAuth2 password route, such as "/login", '
            f"got {clip(repr(token_url), 80)}. The dashboard sends passwords to no other host."
        )
    if not guards:
        raise ConfigurationError("token_url needs a guard that checks the token. Pass dependencies=[Depends(...)].")
    scopes = [scope for guard in guards if isinstance(guard, params.Security) for scope in guard.scopes or ()]
    return SignIn(token_url.strip(), " ".join(dict.fromkeys(scopes)))
