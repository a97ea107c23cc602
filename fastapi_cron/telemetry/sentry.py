"""A Sentry event for each run that fails for good, and a Sentry scope for each attempt."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from typing import Any
from weakref import WeakSet

from fastapi import Depends
from pydantic_core import to_jsonable_python

from fastapi_cron._util.log import ABOUT_A_RUN, logger
from fastapi_cron.context import JobContext
from fastapi_cron.errors import needing_extra
from fastapi_cron.events import ATTEMPT_ENDINGS, Event, EventInfo
from fastapi_cron.module import ScheduleModule
from fastapi_cron.registry import SchedulerRegistry

with needing_extra("sentry"):
    import sentry_sdk
    from sentry_sdk.scope import Scope, use_isolation_scope
    from sentry_sdk.utils import exc_info_from_error, exceptions_from_error_tuple

from fastapi_cron.telemetry._sentry_crons import CheckIns

_FROM_CHILD = "_fastapi_cron_sentry_event"
"""The attribute in which an exception carries its event from a child to the parent."""
_SEEN_BY = "_fastapi_cron_sentry_pid"
"""The attribute in which a log record names the child whose own SDK has handled it."""
_SCOPE_FIELDS = ("breadcrumbs", "contexts", "extra", "fingerprint", "tags", "user")
_FRAME_LOCATION = ("abs_path", "filename", "function", "lineno", "module")

_reported = WeakSet[ScheduleModule]()
_has_scope = ContextVar("fastapi_cron.sentry", default=False)


def report_jobs(module: ScheduleModule, monitors: bool = False) -> None:
    """Send Sentry an event for each run that fails for good. Call it before the app starts.

    With `monitors`, each declared schedule also checks in to Sentry Crons.
    """
    if module in _reported:  # An app factory may run many times over one module.
        return
    _reported.add(module)
    _app_scope()
    module.extend(dependencies=[Depends(_watch_child)])
    module.on_start(lambda registry: _Failures().listen(registry))
    if monitors:
        module.on_start(lambda registry: CheckIns(registry).listen())


@cache
def _app_scope() -> Scope:
    """The scope on which the app sets its own tags at import. The first call also installs the filter of duplicates."""
    # Error processors run before the SDK remembers an exception as sent, but they only see events with an exception.
    sentry_sdk.get_global_scope().add_error_processor(_drop_logged_failure)
    sentry_sdk.get_global_scope().add_event_processor(_drop_logged_duplicate)
    return sentry_sdk.get_isolation_scope()


class _Failures:
    """Keeps the scope of each attempt on a node until the attempt's outcome is known, and reports failures in it."""

    def __init__(self) -> None:
        self._scopes: dict[tuple[str | None, int | None], Scope] = {}

    def listen(self, registry: SchedulerRegistry) -> None:
        registry.on(Event.EXECUTION_STARTED, self._begin)
        # A server that ends its process with the signal that stopped it skips the SDK's own flush at exit.
        registry.on(Event.SCHEDULER_STOPPED, lambda _: sentry_sdk.flush())
        for event in ATTEMPT_ENDINGS:
            registry.on(event, self._end)

    def _begin(self, event: EventInfo) -> None:
        # This listener runs in the attempt's own task. The context ends with that task, so it need not be restored.
        scope = self._scopes[event.run_id, event.attempt] = _scope_for(event)
        Scope.set_isolation_scope(scope)
        _has_scope.set(True)

    def _end(self, event: EventInfo) -> None:
        scope = self._scopes.pop((event.run_id, event.attempt), None)
        if event.type is not Event.EXECUTION_FAILED or (error := event.error) is None:
            return
        scope = scope or _scope_for(event)  # The run has failed without an attempt here, as when its node has died.
        report: Any = vars(error).get(_FROM_CHILD) or {"exception": _describe(error)}
        if "breadcrumbs" in report:  # Those of the parent are copies of the child's log records.
            scope.clear_breadcrumbs()
        # An error without a traceback would be grouped by its text, which may name a node.
        grouping = "{{ default }}" if error.__traceback__ else type(error).__name__
        scope.add_event_processor(lambda sent, _: {"fingerprint": [grouping, str(event.target)], **sent})
        with use_isolation_scope(scope):
            sentry_sdk.capture_event(report | {"level": "error"}, {"exc_info": exc_info_from_error(error)})


def _scope_for(event: EventInfo) -> Scope:
    scope = _new_scope(event.job, event.run_id, event.attempt)
    scope.set_transaction_name(str(event.target), "task")
    scope.set_tag("fastapi_cron.queue", event.queue)
    return scope


def _new_scope(job: str | None, run_id: str | None, attempt: int | None) -> Scope:
    scope = _app_scope().fork()
    scope.clear_breadcrumbs()
    scope.set_new_propagation_context()
    scope.set_tags({"fastapi_cron.job": job, "fastapi_cron.run_id": run_id, "fastapi_cron.attempt": attempt})
    return scope


def _describe(error: BaseException) -> dict[str, Any]:
    """The `exception` part of an event."""
    mechanism = {"type": "fastapi_cron", "handled": False}
    options = sentry_sdk.get_client().options
    return {"values": exceptions_from_error_tuple(exc_info_from_error(error), options, mechanism)}


async def _watch_child(ctx: JobContext) -> AsyncIterator[None]:
    """In a child process, give the attempt a scope, and attach to its exception what only the child knows."""
    if _has_scope.get():
        yield
        return
    scope = _new_scope(ctx.job, ctx.run_id, ctx.attempt)
    Scope.set_isolation_scope(scope)
    for handler in logging.root.handlers if sentry_sdk.is_initialized() else ():
        handler.addFilter(_mark_as_seen)
    try:
        yield
    except Exception as error:
        # The scope may hold anything, such as a circular value. Without this report, the parent makes its own.
        with suppress(Exception):
            vars(error)[_FROM_CHILD] = to_jsonable_python(_child_report(error, scope), fallback=repr)
        raise


def _child_report(error: BaseException, scope: Scope) -> dict[str, Any]:
    exception = _describe(error)
    applied: dict[str, Any] = dict(scope.apply_to_event({}, {}) or {})
    if not sentry_sdk.is_initialized():
        applied.pop("breadcrumbs", None)  # Only the parent has recorded any.
        # The app's options are unknown here, and they may forbid sending variables and source code.
        for each in exception["values"]:
            frames = each.get("stacktrace", {}).get("frames", [])
            frames[:] = [{name: frame.get(name) for name in _FRAME_LOCATION} for frame in frames]
    return {"exception": exception, **{name: applied[name] for name in _SCOPE_FIELDS if name in applied}}


def _mark_as_seen(record: logging.LogRecord) -> bool:
    setattr(record, _SEEN_BY, os.getpid())
    return True


def _drop_logged_failure(event: Any, _: object) -> Any:
    """The SDK can make events of logged errors. A run's failure is logged too, and must not be reported twice."""
    is_about_a_run = event.get("logger") == logger.name and event.get("logentry", {}).get("message") == ABOUT_A_RUN
    return None if is_about_a_run and event.get("level") == "error" else event


def _drop_logged_duplicate(event: Any, hint: Any) -> Any:
    """Also drop the parent's copy of a child's log record, if the child has made an event of the original."""
    if getattr(hint.get("log_record"), _SEEN_BY, os.getpid()) != os.getpid():
        return None
    return _drop_logged_failure(event, hint)
