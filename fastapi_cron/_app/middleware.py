"""Running a node inside an existing app's lifespan: it starts after all of that, and stops before any of it."""

from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

from fastapi import params
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fastapi_cron._app.runtime import Blueprint, Runtime
from fastapi_cron._injection.resolver import injector_for
from fastapi_cron._util.log import logger
from fastapi_cron.errors import NotRunningError


class LifespanMiddleware:
    """Passes requests straight through."""

    def __init__(self, app: ASGIApp, prepare: Callable[[Any], tuple[Blueprint, Runtime]]) -> None:
        self._app, self._prepare = app, prepare
        self._fresh = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._fresh:
            self._fresh = False
            if scope["type"] != "lifespan":
                _check_started(scope)
        if scope["type"] != "lifespan":
            await self._app(scope, receive, send)
            return
        blueprint, runtime = self._prepare(scope["app"])
        stack, started = AsyncExitStack(), False
        # FastAPI builds the router's lifespan dependencies at startup, and these ask it for the routes' objects.
        roots: list[object] = getattr(scope["app"].router, "dependencies", [])
        captures = [_capture(dependency, runtime.captured) for dependency in blueprint.discovery.route_scoped]

        def remove_captures() -> None:
            while captures:
                with suppress(ValueError):
                    roots.remove(captures.pop())

        # The router calls both of these inside its own `async with`, so an error here unwinds the app's lifespan.
        async def send_once_started(message: Message) -> None:
            nonlocal started
            remove_captures()
            if message["type"] == "lifespan.startup.complete":
                await stack.enter_async_context(runtime.node(scope.setdefault("state", {})))
                started = True
            await send(message)

        async def receive_and_stop() -> Message:
            if not started:
                return await receive()
            async with stack:
                return await receive()

        roots += captures
        try:
            async with stack:
                await self._app(scope, receive_and_stop, send_once_started)
        finally:
            remove_captures()


def _check_started(scope: Scope) -> None:
    """Say so if a request comes to an app whose lifespan has never run, and so whose jobs do not either."""
    try:
        injector_for(HTTPConnection(scope))
    except NotRunningError as error:
        logger.error("%s", error)


def _capture(dependency: Any, into: dict[object, Any]) -> params.Depends:
    marker = params.Depends(dependency, scope="lifespan")

    async def capture(value: Any = marker) -> None:
        into[dependency] = value

    return params.Depends(capture, scope="lifespan")
