from contextvars import ContextVar

import pytest
from fastapi import Depends, FastAPI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import SpanKind, StatusCode

from fastapi_cron import Retry, ScheduleModule, SchedulerRegistry, cron, current_job, task
from fastapi_cron.telemetry.opentelemetry import trace_jobs
from fastapi_cron.testing import AsyncFakeTime


class Traced:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.span = self.provider.get_tracer("test").start_as_current_span

    def time(self, *services, **options):
        module = ScheduleModule(services=services, **options)
        for _ in ("twice", "traces once"):
            trace_jobs(module, self.provider)
        return AsyncFakeTime(FastAPI(lifespan=module), now="2027-01-04T00:00Z", raise_failures=False)

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]


@pytest.fixture
def traced():
    return Traced()


def linked(span):
    return [link.context.span_id for link in span.links]


async def test_each_attempt_is_a_trace_of_its_own_linked_to_the_request(traced):
    @task(retries=1)
    def flaky():
        with traced.span("query"):
            pass
        if current_job().attempt == 1:
            raise KeyError("first")

    async with traced.time(flaky) as time:
        with traced.span("request"):
            run = await time.registry.enqueue(flaky)
        await time.advance("1m")
    (request,), (first, second) = traced.named("request"), traced.named("flaky")
    assert linked(first) == linked(second) == [request.context.span_id]
    assert (first.parent, first.kind) == (None, SpanKind.CONSUMER)
    assert [span.parent.span_id for span in traced.named("query")] == [first.context.span_id, second.context.span_id]
    assert (first.status.description, first.attributes["fastapi_cron.outcome"]) == ("KeyError: 'first'", "retrying")
    assert "in flaky" in first.events[0].attributes["exception.stacktrace"]
    assert second.status.status_code is StatusCode.UNSET
    assert (second.attributes["messaging.message.id"], second.attributes["fastapi_cron.attempt"]) == (run.id, 2)


class Refused(Exception):
    pass


@pytest.mark.parametrize(("kind", "name"), [(KeyError, "KeyError"), (Refused, f"{__name__}.Refused")])
async def test_a_span_has_the_attributes_of_the_messaging_conventions(traced, kind, name):
    @task(queue="mail")
    async def send():
        raise kind

    async with traced.time(send) as time:
        run = await time.registry.enqueue(send)
        await time.drain()
    (span,) = traced.named("send")
    assert {key: value for key, value in span.attributes.items() if not key.startswith("fastapi_cron.")} == {
        "messaging.system": "fastapi_cron",
        "messaging.operation.name": "process",
        "messaging.operation.type": "process",
        "messaging.destination.name": "mail",
        "messaging.message.id": run.id,
        "error.type": name,
    }


async def test_a_fire_has_no_link_and_what_it_enqueues_links_to_it(traced):
    @task
    async def child(): ...

    @cron("0 * * * *", distributed=False)
    async def parent(registry: SchedulerRegistry = Depends()):
        await registry.enqueue(child)

    async with traced.time(parent, child) as time:
        with traced.span("unrelated"):
            await time.advance("1h")
    (fire,), (enqueued,) = traced.named("parent"), traced.named("child")
    assert (linked(fire), fire.parent, linked(enqueued)) == ([], None, [fire.context.span_id])


async def test_added_schedules_share_a_span_name_and_asking_to_retry_is_no_error(traced):
    @task
    async def digest():
        raise Retry(after="1d")

    async with traced.time(digest) as time:
        await time.registry.add_timeout("digest:42", "1s", digest)
        await time.advance("1m")
    (span,) = traced.named("digest")
    assert (span.attributes["fastapi_cron.job"], span.status.status_code) == ("digest:42", StatusCode.UNSET)


async def test_the_apps_own_dependencies_run_inside_the_span_and_its_variables_still_travel(traced):
    tenant = ContextVar("tenant")

    async def scope():
        with traced.span(tenant.get()):
            yield

    @task
    async def job(): ...

    async with traced.time(job, dependencies=[Depends(scope)], propagate=[tenant]) as time:
        tenant.set("acme")
        await time.registry.enqueue(job)
        await time.drain()
    assert traced.named("acme")[0].parent.span_id == traced.named("job")[0].context.span_id
