"""Calling a job in this process: on the loop if it is async, or else on a thread."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from fastapi_cron._injection.code import Code
from fastapi_cron._injection.plan import Need
from fastapi_cron._injection.resolver import Injector, Scope
from fastapi_cron._jobs.execution import Execution


def call(code: Code, injector: Injector, execution: Execution, kwargs: dict[str, Any]) -> Awaitable[Any]:
    """Call a job with its dependencies, which are added to `kwargs`. An interruption may raise `CancelledError`."""
    plan = code.plan
    if injector.around or not (code.bare and plan.coroutine):
        return _call_in_scope(code, injector, execution, kwargs)
    for name, _ in plan.given:
        kwargs[name] = execution.context
    awaitable: Awaitable[Any] = code.function(**kwargs)
    return awaitable


async def _call_in_scope(code: Code, injector: Injector, execution: Execution, kwargs: dict[str, Any]) -> Any:
    failure: BaseException | None = None
    async with AsyncExitStack() as stack:
        try:
            scope = Scope(injector, stack, execution, execution.context)
            result = await _resolve_and_call(code, injector, scope, execution, kwargs)
            execution.accept_return()
        except BaseException as error:
            # Teardown sees why the job was stopped, and cannot turn a failure into a success.
            cause = execution.cause if isinstance(error, asyncio.CancelledError) else None
            failure = cause or error
            if cause and execution.task:
                execution.task.uncancel()
                raise cause from error
            raise
        finally:
            execution.begin_cleanup()
    if failure:
        raise failure
    return result


async def _resolve_and_call(
    code: Code, injector: Injector, scope: Scope, execution: Execution, kwargs: dict[str, Any]
) -> Any:
    for need in injector.around:
        await injector.provide(need, scope)
    function: Callable[..., Any] = code.function
    if code.provider:
        function = getattr(await injector.provide(Need(code.provider), scope), code.attribute)
    kwargs.update(await injector.solve(code.plan, scope))
    execution.raise_if_interrupted()
    if code.plan.style == "async":
        result = function(**kwargs)
    else:
        result = await injector.threads.run(partial(function, **kwargs), execution)
    if inspect.isawaitable(result):
        result = await result
    if "tasks" in vars(scope):
        await scope.tasks()
    return result
