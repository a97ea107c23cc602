"""What the public API says that a store holds, as JSON data that is the same for every kind of store and on any day."""

from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from pydantic_core import to_jsonable_python

from tests.stored.jobs import NAMESPACE, NEIGHBOUR, make_app

RUN = "job state queue priority kwargs attempt progress message data error"
TIMES = "created_at scheduled_at due_at started_at finished_at"
ATTEMPT = "number outcome error started_at finished_at"
JOB = "kind schedule timezone queue added target kwargs"


def fields(value, names):
    return {name: getattr(value, name) for name in names.split()}


async def contents(store):
    """Each namespace's runs, jobs and queues. Reading them changes none."""
    found = {}
    for namespace in (NAMESPACE, NEIGHBOUR):
        async with make_app(store, namespace)[1].connect() as registry:
            found[namespace] = {
                "counts": await registry.counts(),
                "queues": await registry.queues(),
                "jobs": {job.name: await _job(registry, job) for job in await registry.jobs()},
                "runs": [await _run(await registry.get_run(run.id)) for run in await registry.runs()],
            }
    return to_jsonable_python(found)


async def _run(run):
    attempts = [
        fields(each, ATTEMPT) | {"host": each.node.partition("-")[0], "traceback": _last_line(each.traceback)}
        for each in run.attempts
    ]
    result = await run.result() if run.state == "succeeded" else None
    return fields(run, f"{RUN} {TIMES}") | {"result": result, "attempts": attempts}


def _last_line(text):
    return text and text.splitlines()[-1]


async def _job(registry, job):
    last = await job.last_run()
    return fields(job, JOB) | {
        "status": await job.status(),
        "runs_left": await job.runs_left(),
        "last_run": last and last.finished_at,
        "runs": " ".join(run.state for run in await registry.runs(job=job.name)),
        "skips": await job.skips(),
    }


def totals(store):
    """The jobs' metrics that are not zero. This starts a node, which prunes history but runs nothing."""
    with TestClient(make_app(store, work=False)[0]) as client:
        families = text_string_to_metric_families(client.get("/metrics").text)
    return {
        " ".join([sample.name.removeprefix("fastapi_cron_"), *sample.labels.values()]): sample.value
        for family in families
        for sample in family.samples
        if sample.value and "job_name" in sample.labels and not sample.name.endswith("_bucket")
    }
