"""Each REST route and the dashboard's first paint, under uvicorn, on a usual store and on one ten times as large."""

import asyncio
import itertools
import shutil
import statistics
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
from fastapi import Depends, FastAPI

from benchmarks.harness import Comparison, Figure
from benchmarks.schedules import fill_history
from fastapi_cron import INJECTED, Flow, ScheduleModule, Signal, task

TIMES = 21
BULK = 20
SCHEDULE = {"job": "remind", "kind": "cron", "schedule": "0 9 * * *"}
ROUTES = {
    "GET /jobs": {},
    "GET /job": {"params": {"name": "job-7"}},
    "POST /job/stop": {"params": {"name": "job-7"}},
    "POST /job/start": {"params": {"name": "job-7"}},
    "POST /job/run": {"params": {"name": "job-7"}},
    "PUT /schedule": {"json": SCHEDULE},
    "PATCH /schedule": {"json": {"schedule": "0 8 * * *"}},
    "DELETE /schedule": {},
    "POST /schedule/preview": {"json": {"schedule": "0 8 * * *"}},
    "GET /calendars": {},
    "GET /job/parameters": {"params": {"name": "remind"}},
    "GET /job/past-fires": {"params": {"name": "job-7", "start": "7d"}},
    "POST /job/backfill": {"params": {"name": "job-8"}, "json": {"start": "1d"}},
    "GET /runs": {},
    "GET /runs/count": {"params": {"job": "job-9"}},
    "GET /runs/search": {"params": {"text": "order=7"}},
    "GET /runs/find": {"params": {"job": "approve", "unique": "one"}},
    "GET /failures": {},
    "GET /counts": {},
    "GET /runs/{id}": {},
    "POST /runs/{id}/cancel": {},
    "GET /runs/{id}/watch": {},
    "POST /runs/{id}/retry": {},
    "GET /runs/{workflow}/steps": {},
    "GET /runs/{workflow}/signal": {"params": {"name": "approval"}},
    "POST /runs/{workflow}/signal": {"json": {"name": "approval"}},
    "POST /runs/cancel": {},
    "POST /runs/retry": {},
    "POST /runs/cancel-matching": {"json": {"job": "job-9"}},
    "POST /runs/retry-matching": {"json": {"job": "job-9"}},
    "GET /queues": {},
    "POST /queue/pause": {"params": {"name": "default"}},
    "POST /queue/resume": {"params": {"name": "default"}},
    "GET /nodes": {},
    "GET /nodes/dead": {},
    "GET /nodes/lost-runs": {"params": {"node": "gone"}},
    "GET /health": {},
    "GET /timeline": {},
    "GET /throughput": {},
}


@task
async def remind(): ...


Approval = Signal("approval")


@task(queue="idle")
async def approve(flow: Flow = INJECTED):
    await flow.wait(Approval)


module = ScheduleModule(services=[remind, approve], queues=["default"])
app = FastAPI(lifespan=module)
app.include_router(module.router(dependencies=[Depends(lambda: None)]), prefix="/cron")


async def fill(jobs):
    """Leave so many added schedules with 100 runs each. Returns the ids of runs that wait in a queue of their own."""
    await fill_history(jobs, 100)
    async with module.connect() as registry:
        await asyncio.gather(*(registry.add_cron(f"job-{n}", "0 9 * * *", remind) for n in range(jobs)))
        await registry.using(unique="one").enqueue(approve)
        return [run.id for run in await registry.using(queue="idle").enqueue_many(remind, [{}] * TIMES * (BULK + 1))]


@contextmanager
def served(jobs):
    from tests.serving import uvicorn

    ids = asyncio.run(fill(jobs))
    with uvicorn(f"{__name__}:app", Path()) as server:
        yield server.url + "/cron/", ids


def routes(jobs):
    with served(jobs) as (url, ids), httpx.Client(base_url=url + "api", trust_env=False) as client:
        documented = client.get(url.replace("cron/", "openapi.json")).json()["paths"]
        assert sum(map(len, documented.values())) == len(ROUTES), "a route is not timed"
        workflow = client.get("/runs/find", **ROUTES["GET /runs/find"]).json()["id"]
        spans = {route: [] for route in ROUTES}
        for n, route in itertools.product(range(TIMES), ROUTES):
            method, path = route.format(id=ids[n], workflow=workflow).split()
            options = dict(ROUTES[route])
            if path == "/schedule":
                options["params"] = {"name": f"new-{n}"}
            if path in ("/runs/cancel", "/runs/retry"):
                options["json"] = {"ids": ids[TIMES + n :: TIMES]}
            began = time.perf_counter()
            answer = client.request(method, path, **options)
            spans[route].append((time.perf_counter() - began) * 1e3)
            assert answer.is_success, (route, answer.text)
    return {route: statistics.median(each) for route, each in spans.items()}


def first_paint(jobs):
    """From the start of navigation, with an empty cache, until the overview shows its figures."""
    from playwright.sync_api import sync_playwright

    from tests.admin.conftest import QUIET

    watch = """new MutationObserver(() => { if (document.querySelector('.tile')) window.shown ??= performance.now() })
        .observe(document, {childList: true, subtree: true})"""
    spans = []
    with served(jobs) as (url, _), sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)
        for _ in range(5):
            with browser.new_context() as context:
                page = context.new_page()
                page.add_init_script(watch)
                page.goto(url)
                page.wait_for_selector(".tile")
                spans.append(page.evaluate("window.shown"))
    return {"first paint": statistics.median(spans)}


def comparisons():
    for title, side, names in (("REST routes", routes, ROUTES), ("Dashboard", first_paint, ["first paint"])):
        yield Comparison(
            title,
            [Figure(name, "ms", target=0.5) for name in names],
            {f"{jobs:,} schedules": partial(side, jobs) for jobs in (2_000, 200)},
            f"default store, 100 runs of each schedule, {BULK} runs to a bulk call",
        )
