"""Runs a node inside an existing app's lifespan. The node starts last and stops first."""

from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from typing import Any

from fastapi import params
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fastapi_cron._app.blueprint import Blueprint
from fastapi_cron._app.runtime import Runtime
from fastapi_cron._injection.resolver import injector_for
from fastapi_cron._util.log import logger
from fastapi_cron.errors import NotRunningError


class LifespanMiddleware:
    """What `module.install` adds to an app. It acts only on lifespan messages, and passes requests through."""

    def __init__(self, app: ASGIApp, prepare: Callable[[Any], tuple[Blueprint, Runtime]]) -> None:
        self._app = app
        self._prepare = prepare
        self._first_call = True

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if self._first_call:
            self._first_call = False
            if scope["type"] != "lifespan":
                _check_started(scope)
        if scope["type"] != "lifespan":
            await self._app(scope, receive, send)
            return
        blueprint, runtime = self._prepare(scope["app"])
        stack = AsyncExitStack()
        started = False
        # Jobs must get the same scope="lifespan" objects as routes, and FastAPI hands those only to dependencies. So
        # for the length of startup, the router has extra dependencies that record them.
        dependencies: list[object] = getattr(scope["app"].router, "dependencies", [])
        captures = [_capture(dependency, runtime.captured) for dependency in blueprint.discovery.route_scoped]

        def remove_captures() -> None:
            while captures:
                with suppress(ValueError):
                    dependencies.remove(captures.pop())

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

        dependencies += captures
        try:
            async with stack:
                await self._app(scope, receive_and_stop, send_once_started)
        finally:
            remove_captures()


def _check_started(scope: Scope) -> None:
    """Log an error if a request reaches an app whose lifespan has never run, because its jobs are not running."""
    try:
        injector_for(HTTPConnection(scope))
    except NotRunningError as error:
        logger.error("%s", error)


def _capture(dependency: Any, into: dict[object, Any]) -> params.Depends:
    marker = params.Depends(dependency, scope="lifespan")

    async def capture(value: Any = marker) -> None:
        into[dependency] = value

    return params.Depends(capture, scope="lifespan")
