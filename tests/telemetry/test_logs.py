"""A job's own log records say which job and run made them, wherever the job executes."""

import io
import json
import logging

import pytest
import structlog

from fastapi_cron import task
from fastapi_cron.telemetry.logs import JobFilter, add_job_fields
from tests.support import running

log = logging.getLogger("shop")
structured = structlog.wrap_logger(
    log, [add_job_fields, structlog.stdlib.ProcessorFormatter.wrap_for_formatter], structlog.stdlib.BoundLogger
)


def write(style):
    if style == "plain":
        log.warning("hello")
        return
    try:
        raise KeyError("gone")
    except KeyError:
        structured.exception("hello", order=7)


@task
async def on_loop(style: str):
    write(style)


@task
def on_thread(style: str):
    write(style)


@task(background=True)
def in_child(style: str):
    write(style)


everywhere = pytest.mark.parametrize("job", [on_loop, on_thread, in_child])


@pytest.fixture
def handler():
    handler = logging.StreamHandler(io.StringIO())
    handler.addFilter(JobFilter("-"))
    handler.setFormatter(logging.Formatter("%(job)s %(run_id)s %(message)s"))
    log.addHandler(handler)
    yield handler
    log.removeHandler(handler)


async def run_of(job, style):
    async with running(job) as registry:
        run = await registry.enqueue(job, style)
        await run.result(60)
        return run


@everywhere
async def test_a_record_has_the_job_and_the_run(handler, job):
    run = await run_of(job, "plain")
    assert handler.stream.getvalue() == f"{job.__name__} {run.id} hello\n"


def test_outside_a_job_a_record_has_the_default(handler):
    log.warning("hello")
    assert handler.stream.getvalue() == "- - hello\n"


def test_a_records_own_attribute_is_kept(handler):
    log.warning("hello", extra={"job": "baker"})
    assert handler.stream.getvalue() == "baker - hello\n"


@everywhere
async def test_a_structlog_event_has_the_job_the_run_and_its_own_fields(handler, job):
    formatter = structlog.stdlib.ProcessorFormatter
    steps = [
        formatter.remove_processors_meta,
        structlog.processors.format_exc_info,
        structlog.processors.JSONRenderer(),
    ]
    handler.setFormatter(formatter(processors=steps))
    run = await run_of(job, "structured")
    event = json.loads(handler.stream.getvalue())
    assert event.pop("exception").endswith("KeyError: 'gone'")
    assert event == {"event": "hello", "order": 7, "job": job.__name__, "run_id": run.id}
