"""Dependencies of the API's routes: they turn errors into responses, and refuse writes from other origins."""

from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, HTTPException, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel

from fastapi_cron import errors
from fastapi_cron._util.text import clip
from fastapi_cron.admin.models import STORE_DOWN
from fastapi_cron.registry import Inspector, SchedulerRegistry
from fastapi_cron.schedules import ScheduleError

PRIVATE = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


class Refusal(BaseModel):
    """Why a request was refused."""

    detail: str


def refusals(*codes: int) -> dict[int | str, dict[str, Any]]:
    """The `responses` of routes that may answer with these codes."""
    return {code: {"model": Refusal} for code in codes}


@dataclass(frozen=True)
class SignIn:
    """Where the dashboard asks for a bearer token, and with which OAuth2 scopes."""

    url: str
    scope: str


class Gate:
    """The first dependency of every route. It records the router's access level, and turns errors into responses."""

    def __init__(self, *, public: bool, read_only: bool, sign_in: SignIn | None) -> None:
        self.public = public
        self.read_only = read_only
        self.sign_in = sign_in

    async def __call__(self, request: Request, response: Response) -> AsyncIterator[None]:
        request.state.fastapi_cron_gate = self
        response.headers.update(PRIVATE)
        try:
            yield
        except (errors.JobNotFoundError, errors.RunNotFoundError) as error:
            raise _refusal(404, error) from None
        except (errors.DuplicateJobError, errors.RunStateError) as error:
            raise _refusal(409, error) from None
        except (errors.StoreError, errors.NotRunningError) as error:
            hide = self.public and isinstance(error, errors.StoreError)
            raise _refusal(503, STORE_DOWN if hide else error) from None
        except (errors.ConfigurationError, errors.ArgumentError, ScheduleError) as error:
            raise _invalid([{"type": "value_error", "loc": (), "msg": error}]) from None
        except RequestValidationError as error:
            # FastAPI's own response quotes the input, and fails if the input holds NaN or a lone surrogate.
            raise _invalid(error.errors()) from None


def gate_of(request: Request) -> Gate:
    """The `Gate` of the router that is handling this request."""
    gate: Gate = request.state.fastapi_cron_gate
    return gate


async def _is_public(request: Request) -> bool:
    return gate_of(request).public


Public = Annotated[bool, Depends(_is_public)]
Registry = Annotated[SchedulerRegistry, Depends()]


async def _inspector(registry: Registry) -> Inspector:
    return Inspector(registry)


Inspection = Annotated[Inspector, Depends(_inspector)]


def refuse_if_public(public: bool, what: str) -> None:
    """Answer 403 on a public router. Even a search by a hidden value would reveal which values exist."""
    if public:
        raise _refusal(403, f"A public view hides {what}, and cannot search by them.")


async def refuse_other_origins(request: Request) -> None:
    """Refuse a write that a browser sent for a page on another origin, whatever CORS allows."""
    reason = "A page on another origin may not change the scheduler."
    if site := request.headers.get("sec-fetch-site"):
        if site != "same-origin":
            raise _refusal(403, f"{reason} Use the dashboard, or a script.")
    elif origin := request.headers.get("origin"):  # Over plain HTTP, browsers send no Sec-Fetch-Site.
        host = request.headers.get("host", "")
        if origin.partition("://")[2].lower() != host.lower():
            raise _refusal(
                403,
                f"{reason} The request came from {origin}, but its Host header is {host}. If this is the dashboard "
                "behind a proxy, have the proxy pass the Host header on, with its port, or use HTTPS.",
            )


def _refusal(code: int, reason: object) -> HTTPException:
    return HTTPException(code, clip(str(reason), 2000), PRIVATE)


def _invalid(problems: Any) -> HTTPException:
    detail = [
        {
            "type": problem["type"],
            "loc": [part if isinstance(part, int) else clip(part, 200) for part in problem["loc"]],
            "msg": clip(str(problem["msg"]), 2000),
        }
        for problem in problems
    ]
    return HTTPException(422, detail, PRIVATE)
