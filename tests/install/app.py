"""A user's app. It is copied out of the checkout, and imports only what the installed package brought."""

import os

from fastapi import Depends, FastAPI, Request

from fastapi_cron import ScheduleModule, SchedulerRegistry, interval, task


@interval("1s")
async def tick() -> str:
    return "tock"


@task
async def double(number: int) -> int:
    return 2 * number


@task(background=True)
def process_id() -> int:
    return os.getpid()


@task
async def fail() -> None:
    raise ValueError


def anyone(request: Request) -> None: ...


module = ScheduleModule(services=[tick, double, process_id, fail])
app = FastAPI(lifespan=module)
app.include_router(module.router(dependencies=[Depends(anyone)]), prefix="/cron")
spans = []
events = []

if os.environ["EXTRA"] == "prometheus":
    from fastapi_cron.telemetry.prometheus import metrics_endpoint

    app.add_api_route("/metrics", metrics_endpoint(module))

if os.environ["EXTRA"] == "opentelemetry":
    from opentelemetry.trace import NoOpTracer, NoOpTracerProvider

    from fastapi_cron.telemetry.opentelemetry import trace_jobs

    class Tracer(NoOpTracer):
        """The extra brings the API, and no SDK."""

        def start_span(self, name, *args, **kwargs):
            spans.append(name)
            return super().start_span(name, *args, **kwargs)

    class Provider(NoOpTracerProvider):
        def get_tracer(self, *args, **kwargs):
            return Tracer()

    trace_jobs(module, Provider())

if os.environ["EXTRA"] == "sentry":
    from fastapi_cron.telemetry.sentry import report_jobs, sentry_sdk

    class Transport(sentry_sdk.Transport):
        def capture_envelope(self, envelope):
            if event := envelope.get_event():
                events.append(event["transaction"])

    sentry_sdk.init(dsn="", transport=Transport())
    report_jobs(module)


@app.post("/fail")
async def enqueue_failure(registry: SchedulerRegistry = Depends()) -> None:
    await registry.enqueue(fail)


@app.get("/events")
async def sentry_events() -> list[str]:
    return events


@app.post("/double")
async def enqueue(number: int, registry: SchedulerRegistry = Depends()) -> int:
    return await (await registry.enqueue(double, number)).result(50)


@app.post("/child")
async def child(registry: SchedulerRegistry = Depends()) -> bool:
    return await (await registry.enqueue(process_id)).result(50) != os.getpid()


@app.get("/ticks")
async def ticks(registry: SchedulerRegistry = Depends()) -> list[str]:
    return [await run.result() for run in await registry.runs(job="tick", state="succeeded")]


@app.get("/spans")
async def span_names() -> list[str]:
    return spans
