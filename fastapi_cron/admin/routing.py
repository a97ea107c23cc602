"""Routes that work in a plain Starlette app as well as in a FastAPI app."""

from functools import partial
from typing import Any

from fastapi import APIRouter, FastAPI, HTTPException
from fastapi.exception_handlers import http_exception_handler
from fastapi.middleware.asyncexitstack import AsyncExitStackMiddleware
from fastapi.routing import APIRoute
from starlette.middleware.exceptions import ExceptionMiddleware
from starlette.types import ASGIApp, Receive, Scope, Send

_JSON_ERRORS: dict[Any, Any] = {HTTPException: http_exception_handler}


class _Route(APIRoute):
    """Outside a FastAPI app, this route brings the two middlewares that FastAPI's routes rely on."""

    async def handle(self, scope: Scope, receive: Receive, send: Send) -> None:
        handle: ASGIApp = super().handle
        if not isinstance(scope.get("app"), FastAPI):
            handle = ExceptionMiddleware(AsyncExitStackMiddleware(handle), _JSON_ERRORS)
        await handle(scope, receive, send)


new_router = partial(APIRouter, route_class=_Route)
