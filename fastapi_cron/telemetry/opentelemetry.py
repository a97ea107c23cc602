"""An OpenTelemetry span for each attempt, linked to whatever enqueued the run."""

from contextvars import ContextVar
from time import time_ns
from typing import Any
from weakref import WeakSet

from fastapi import Depends

from fastapi_cron._util.text import describe_error
from fastapi_cron.errors import needing_extra
from fastapi_cron.events import ATTEMPT_ENDINGS, Event, EventInfo
from fastapi_cron.module import Computed, ScheduleModule
from fastapi_cron.registry import SchedulerRegistry

with needing_extra("opentelemetry"):
    from opentelemetry import context, trace
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

# The app's propagators are not used. They may add baggage, which a client controls and can make too big to enqueue.
_W3C = TraceContextTextMapPropagator()
_traced = WeakSet[ScheduleModule]()


def trace_jobs(module: ScheduleModule, tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace every attempt on the module's nodes. Call it before the app starts."""
    if module in _traced:  # An app factory may run many times over one module.
        return
    _traced.add(module)
    tracer = trace.get_tracer("fastapi_cron", tracer_provider=tracer_provider)
    module.extend(dependencies=[Depends(_continue_in_child)], propagate=[_origin])
    module.on_start(lambda registry: _Spans(tracer).listen(registry))


class _Spans:
    """A node's open spans. Background attempts get theirs here too, so that a killed child does not lose its span."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer
        self._open: dict[tuple[str | None, int | None], tuple[trace.Span, int]] = {}

    def listen(self, registry: SchedulerRegistry) -> None:
        registry.on(Event.EXECUTION_STARTED, self._begin)
        registry.on(Event.SCHEDULER_STOPPED, self._abandon)
        for event in ATTEMPT_ENDINGS:
            registry.on(event, self._end)

    def _begin(self, event: EventInfo) -> None:
        origin = _saved_span().get_span_context()
        began = time_ns()
        attributes: dict[str, Any] = {
            "messaging.system": "fastapi_cron",
            "messaging.operation.name": "process",
            "messaging.operation.type": "process",
            "messaging.destination.name": event.queue,
            "messaging.message.id": event.run_id,
            "fastapi_cron.job": event.job,
            "fastapi_cron.attempt": event.attempt,
            "fastapi_cron.scheduled_at": event.scheduled_at and event.scheduled_at.isoformat(),
        }
        if event.parent_id:  # A step is part of its workflow's trace. Any other attempt begins a trace of its own.
            attributes["fastapi_cron.parent_id"] = event.parent_id
            parent, links = trace.set_span_in_context(_saved_span()), []
        else:
            parent, links = context.Context(), [trace.Link(origin)] if origin.is_valid else []
        span = self._tracer.start_span(str(event.target), parent, trace.SpanKind.CONSUMER, attributes, links, began)
        self._open[event.run_id, event.attempt] = span, began
        # This listener runs in the attempt's own task. The context ends with that task, so it need not be detached.
        context.attach(trace.set_span_in_context(span))

    def _end(self, event: EventInfo) -> None:
        if (opened := self._open.pop((event.run_id, event.attempt), None)) is None:
            return
        span, began = opened
        queued = "waiting" if event.type is Event.EXECUTION_WAITING else "retrying"
        span.set_attribute("fastapi_cron.outcome", queued if event.state == "queued" else event.state or "lost")
        if error := event.error:
            span.record_exception(error)
            kind = type(error)
            _fail(span, describe_error(error), f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins."))
        elif event.type is Event.EXECUTION_RESCUED:
            _fail(span, event.reason)
        # The event comes only once the store has the outcome, perhaps after an outage. So the span ends after the
        # attempt's duration, plus the millisecond that rounding may have dropped.
        latest = None if event.duration is None else began + int(event.duration * 1e9) + 1_000_000
        span.end(latest and min(latest, time_ns()))

    def _abandon(self, event: EventInfo) -> None:
        for span, _ in self._open.values():
            _fail(span, "The node stopped before it could record the outcome.")
            span.end()


def _fail(span: trace.Span, description: str | None, error_type: str = "_OTHER") -> None:
    """Mark a span as failed. The conventions ask for an `error.type` whenever the status is an error."""
    span.set_attribute("error.type", error_type)
    span.set_status(trace.StatusCode.ERROR, description)


def _current_span() -> dict[str, Any] | None:
    carrier: dict[str, str] = {}
    _W3C.inject(carrier)
    return carrier or None


_CURRENT_SPAN = Computed(_current_span)
_origin = ContextVar[Any]("fastapi_cron.trace", default=_CURRENT_SPAN)


def _saved_span() -> trace.Span:
    return trace.get_current_span(_W3C.extract(_origin.get({})))


async def _continue_in_child() -> None:
    """In a child process, make the attempt's span current, so that the job's own spans are nested under it."""
    if trace.get_current_span() is trace.INVALID_SPAN:
        context.attach(trace.set_span_in_context(_saved_span()))
