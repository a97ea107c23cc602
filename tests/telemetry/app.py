"""An app with both kinds of telemetry, for real uvicorn. Each process appends its spans to one file."""

import os
import signal
from pathlib import Path

from fastapi import Depends, FastAPI
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor, SpanExporter

from fastapi_cron import ScheduleModule, SchedulerRegistry, task
from fastapi_cron.telemetry.opentelemetry import trace_jobs
from fastapi_cron.telemetry.prometheus import metrics_endpoint


class FileExporter(SpanExporter):
    def export(self, spans):
        with Path("spans.jsonl").open("a") as file:
            file.writelines(span.to_json(indent=None) + "\n" for span in spans)


provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(FileExporter()))
tracer = provider.get_tracer("app")


@task
async def work(fail: bool):
    if fail:
        raise ValueError("asked to")


@task(background=True)
def crunch(ending: str):
    with tracer.start_as_current_span("query", attributes={"pid": os.getpid()}):
        pass
    if ending == "killed":
        os.kill(os.getpid(), signal.SIGKILL)
    if ending == "raises":
        raise ValueError("asked to")


scheduler = ScheduleModule(services=[work, crunch])
trace_jobs(scheduler, provider)
app = FastAPI(lifespan=scheduler)
app.add_api_route("/metrics", metrics_endpoint(scheduler))


@app.middleware("http")
async def name_the_worker(request, call_next):
    response = await call_next(request)
    response.headers["pid"] = str(os.getpid())
    return response


@app.post("/work")
async def enqueue_work(fail: bool, registry: SchedulerRegistry = Depends()):
    await registry.enqueue(work, fail=fail)


@app.post("/crunch")
async def enqueue_crunch(ending: str, registry: SchedulerRegistry = Depends()):
    with tracer.start_as_current_span("request") as span:
        await registry.enqueue(crunch, ending=ending)
        return f"0x{span.get_span_context().span_id:016x}"
