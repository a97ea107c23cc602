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
from fastapi_cron._jobs.execution import BaseAttempt


def call(code: Code, injector: Injector, attempt: BaseAttempt, kwargs: dict[str, Any]) -> Awaitable[Any]:
    """The job's result. `kwargs` is consumed. An interruption may surface as `CancelledError`."""
    plan = code.plan
    if injector.around or not (code.bare and plan.coroutine):
        return _call_in_scope(code, injector, attempt, kwargs)
    for name, _ in plan.given:
        kwargs[name] = attempt
    awaitable: Awaitable[Any] = code.function(**kwargs)
    return awaitable


async def _call_in_scope(code: Code, injector: Injector, attempt: BaseAttempt, kwargs: dict[str, Any]) -> Any:
    failure: BaseException | None = None
    async with AsyncExitStack() as stack:
        try:
            result = await _resolve_and_call(code, injector, Scope(injector, stack, attempt), attempt, kwargs)
            attempt.accept_return()
        except BaseException as error:
            # Teardown sees why the job was stopped, and cannot turn a failure into a success.
            stopped = attempt.interruption if isinstance(error, asyncio.CancelledError) else None
            failure = stopped or error
            if stopped and attempt.task:
                attempt.task.uncancel()
                raise stopped from error
            raise
        finally:
            attempt.tear_down()
    if failure:
        raise failure
    return result


async def _resolve_and_call(
    code: Code, injector: Injector, scope: Scope, attempt: BaseAttempt, kwargs: dict[str, Any]
) -> Any:
    for need in injector.around:
        await injector.provide(need, scope)
    function: Callable[..., Any] = code.function
    if code.provider:
        function = getattr(await injector.provide(Need(code.provider), scope), code.attribute)
    kwargs.update(await injector.solve(code.plan, scope))
    attempt.raise_if_cancelled()
    if code.plan.style == "async":
        result = function(**kwargs)
    else:
        result = await injector.threads.run(partial(function, **kwargs), attempt)
    if inspect.isawaitable(result):
        result = await result
    if "tasks" in vars(scope):
        await scope.tasks()
    return result
