"""Calling a job in this process: on the loop if it is async, or else on a thread."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from functools import partial
from typing import Any

from fastapi_cron.context import Execution
from fastapi_cron.injection.plan import Need
from fastapi_cron.injection.resolver import Injector, Scope
from fastapi_cron.jobs.job import Target


def call(target: Target, injector: Injector, execution: Execution, kwargs: dict[str, Any]) -> Awaitable[Any]:
    """The job's result. `kwargs` is consumed. An interruption may surface as `CancelledError`."""
    plan = target.plan
    if target.provider or injector.around or not plan.direct:
        return _call_in_scope(target, injector, execution, kwargs)
    for name, _ in plan.given:
        kwargs[name] = execution
    awaitable: Awaitable[Any] = target.function(**kwargs)
    return awaitable


async def _call_in_scope(target: Target, injector: Injector, execution: Execution, kwargs: dict[str, Any]) -> Any:
    failure: BaseException | None = None
    async with AsyncExitStack() as stack:
        try:
            result = await _resolve_and_call(target, injector, Scope(injector, stack, execution), execution, kwargs)
            execution.raise_if_cancelled()
        except BaseException as error:
            # Teardown sees why the job was stopped, and cannot turn a failure into a success.
            stopped = execution.interruption if isinstance(error, asyncio.CancelledError) else None
            failure = stopped or error
            if stopped and execution.task:
                execution.task.uncancel()
                raise stopped from error
            raise
        finally:
            execution.tear_down()
    if failure:
        raise failure
    return result


async def _resolve_and_call(
    target: Target, injector: Injector, scope: Scope, execution: Execution, kwargs: dict[str, Any]
) -> Any:
    for need in injector.around:
        await injector.provide(need, scope)
    function: Callable[..., Any] = target.function
    if target.provider:
        function = getattr(await injector.provide(Need(target.provider), scope), target.attribute)
    kwargs.update(await injector.solve(target.plan, scope))
    execution.raise_if_cancelled()
    if target.plan.style == "async":
        result = function(**kwargs)
    else:
        result = await injector.threads.run(partial(function, **kwargs), execution)
    if inspect.isawaitable(result):
        result = await result
    if "tasks" in vars(scope):
        await scope.tasks()
    return result
