"""Each feature through each interface, at a usual size and at ten times that, near the store and 5 ms away from it.

There is no peer. A lookup's time should not grow with the size, and neither should the time for each item of a batch.
The command line is called in this process, so its times include connecting, but not starting Python.
"""

import asyncio
import logging
import os
import statistics
import time
from contextlib import AsyncExitStack
from functools import partial
from uuid import uuid4

import httpx
from click.testing import CliRunner
from fastapi import Depends, FastAPI

from benchmarks.costs import far_away
from benchmarks.harness import Comparison, Figure, until
from benchmarks.queues import serving
from fastapi_cron import INJECTED, Flow, ScheduleModule, Signal, cron, task
from fastapi_cron.cli import main

APP = f"{__name__}:make_app"
RULE = "FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9"
ROUND_TRIP = 0.005
Go = Signal("go")


@task(queue="idle")
async def idle(n: int = 0): ...


@task
async def echo(n: int) -> int:
    return n


@task(order_key="endpoint", fairness_key="tenant", rate_limit="100000/second", rate_limit_key="tenant")
async def deliver(tenant: int, endpoint: int): ...


@task
async def workflow(count: int, flow: Flow = INJECTED):
    await flow.map(echo, [{"n": n} for n in range(count)])
    await flow.wait(Signal("never"))


@cron("0 * * * *", name="hourly", queue="idle")
async def hourly(): ...


def make_app():
    """The store and the namespace come from the environment."""
    module = ScheduleModule(services=[idle, echo, deliver, workflow, hourly], queues=["default"], concurrency=100)
    app = FastAPI(lifespan=module)
    app.include_router(module.router(dependencies=[Depends(lambda: None)]))
    return app


class Interfaces:
    """Times one action through whichever interfaces have it."""

    def __init__(self, registry, http):
        self.registry = registry
        self.figures = {}
        self._http = http

    async def time(self, name, *, call=None, rest=None, words=None, times=5, items=1, before=None):
        """`call` takes the registry or its blocking twin, `rest` is a request, and `words` are a command."""
        ways = {
            "registry": call and partial(call, self.registry),
            "registry.sync": call and partial(asyncio.to_thread, call, self.registry.sync),
            "REST": rest and partial(self._request, *rest),
            "command": words and partial(asyncio.to_thread, self._command, *words),
        }
        for interface, way in ways.items():
            if way:
                spans = []
                for _ in range(times):
                    if before:
                        await before()
                    began = time.perf_counter()
                    await way()
                    spans.append(time.perf_counter() - began)
                self.figures[f"{name}, {interface}"] = statistics.median(spans) / items * 1e3

    async def _request(self, method, path, options=None):
        response = await self._http.request(method, f"/api{path}", **options or {})
        assert response.is_success, response.text

    def _command(self, command, *words):
        result = CliRunner().invoke(main, [command, APP, "--factory", *map(str, words)], catch_exceptions=False)
        assert result.exit_code == 0, result.output


async def tags_and_filters(timer, size):
    registry = timer.registry
    await asyncio.gather(*(registry.using(tags={"order": n, "tenant": n % 10}).enqueue(idle) for n in range(size)))
    await timer.time(
        "find one run by its tag",
        call=lambda each: each.runs(tags={"order": 7}),
        rest=("GET", "/runs", {"params": {"tag": "order=7"}}),
        words=("runs", "--tag", "order=7"),
    )
    await timer.time(
        "cancel by a tag, for each run",
        call=lambda each: each.cancel_runs(tags={"tenant": 1}),
        rest=("POST", "/runs/cancel-matching", {"json": {"tags": {"tenant": 1}}}),
        words=("cancel", "--tag", "tenant=1", "--yes"),
        before=lambda: registry.retry_runs(state="cancelled"),
        items=size // 10,
    )


async def debounce(timer, size):
    registry = timer.registry
    await asyncio.gather(*(registry.using(unique=n, debounce="1h").enqueue(idle) for n in range(size)))
    await timer.time("a debounced call", call=lambda each: each.using(unique=7, debounce="1h").enqueue(idle, 1))


async def keys(timer, size):
    began = time.perf_counter()
    calls = [{"tenant": n % (size // 50), "endpoint": n % (size // 10)} for n in range(size)]
    finished = []
    timer.registry.on("execution:finished", finished.append)
    await timer.registry.enqueue_many(deliver, calls)
    await until(lambda: len(finished) == size)
    timer.figures["drain with three keys, for each run"] = (time.perf_counter() - began) / size * 1e3


async def watching(timer, size):
    runs = await timer.registry.enqueue_many(idle, [{}] * (size // 10))

    async def watch(run):
        async for snapshot in run.watch():
            if snapshot.state == "queued":
                watched.append(run)

    watched = []
    watchers = asyncio.gather(*map(watch, runs))
    await until(lambda: len(watched) == len(runs))
    began = time.perf_counter()
    await timer.registry.cancel_runs(idle)
    await watchers
    timer.figures["end a watched run, for each watcher"] = (time.perf_counter() - began) / len(runs) * 1e3
    done = await timer.registry.enqueue(echo, 1)
    await timer.time("watch a run", rest=("GET", f"/runs/{done.id}/watch"), words=("watch", done.id))


async def workflows(timer, size):
    began = time.perf_counter()
    run = await timer.registry.enqueue(workflow, size)
    async for snapshot in run.watch():
        if snapshot.waiting_for == "signal never":
            break
    timer.figures["a map, for each step"] = (time.perf_counter() - began) / size * 1e3
    blocking = await asyncio.to_thread(timer.registry.sync.get_run, run.id)
    await timer.time(
        "list a workflow's steps",
        call=lambda each: (run if each is timer.registry else blocking).steps(),
        rest=("GET", f"/runs/{run.id}/steps"),
        words=("steps", run.id),
    )
    await timer.registry.pause_queue("default")
    await timer.time(
        "send a signal",
        call=lambda each: (run if each is timer.registry else blocking).signal(Go),
        rest=("POST", f"/runs/{run.id}/signal", {"json": {"name": "go"}}),
        words=("signal", run.id, "go"),
    )


async def rules(timer, size):
    registry = timer.registry
    await asyncio.gather(*(registry.add_cron(f"rule-{n}", RULE, idle) for n in range(size)))
    await timer.time(
        "add a rule",
        call=lambda each: each.add_cron(uuid4().hex, RULE, idle),
        rest=("PATCH", "/schedule", {"params": {"name": "rule-7"}, "json": {"schedule": RULE}}),
    )
    await timer.time(
        "list 50 rules", call=lambda each: each.jobs(limit=50), rest=("GET", "/jobs"), words=("jobs", "--limit", 50)
    )
    start = f"{size // 10}h"
    job = await registry.get("hourly")
    blocking = await asyncio.to_thread(registry.sync.get, "hourly")
    await timer.time(
        "backfill, for each fire",
        call=lambda each: (job if each is registry else blocking).backfill(start, "now"),
        rest=("POST", "/job/backfill", {"params": {"name": "hourly"}, "json": {"start": start, "end": "now"}}),
        words=("backfill", "hourly", start),
        before=lambda: registry.cancel_runs("hourly"),
        items=size // 10,
    )


async def copying(timer, size):
    await timer.registry.enqueue_many(idle, [{}] * size)
    await timer.stop()
    began = time.perf_counter()
    await ScheduleModule.of(make_app()).copy_to("sqlite:///copy.db")
    timer.figures["copy to SQLite, for each run"] = (time.perf_counter() - began) / size * 1e3


FEATURES = tags_and_filters, debounce, keys, watching, workflows, rules, copying


async def measure(url, far, size):
    logging.disable(logging.WARNING)
    figures = {}
    async with AsyncExitStack() as distance:
        os.environ["FASTAPI_CRON_STORE"] = await distance.enter_async_context(far_away(url, ROUND_TRIP)) if far else url
        for feature in FEATURES:
            os.environ["FASTAPI_CRON_NAMESPACE"] = uuid4().hex
            app = make_app()
            async with AsyncExitStack() as stack:
                registry = await stack.enter_async_context(ScheduleModule.of(app).run(app))
                transport = httpx.ASGITransport(app)
                http = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")
                timer = Interfaces(registry, await stack.enter_async_context(http))
                timer.stop = stack.aclose
                await feature(timer, size)
                figures |= timer.figures
    return figures


def comparisons():
    for kind, far in (
        ("SQLite", False),
        ("Redis", False),
        ("PostgreSQL", False),
        ("Redis", True),
        ("PostgreSQL", True),
    ):
        with serving(kind) as url:
            sides = {f"{size:,} runs or schedules": partial(measure, url, far, size) for size in (20_000, 2_000)}
            yield Comparison(f"Features: {kind}{', 5 ms away' if far else ''}", Figure("", "ms", target=0.5), sides)
