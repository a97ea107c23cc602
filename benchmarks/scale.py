"""What calls cost when the store is large, and what the scheduler costs the app's requests."""

import asyncio
import statistics
import time
from functools import partial
from pathlib import Path

from fastapi import Depends, FastAPI

from benchmarks.harness import Comparison, Figure, percentile
from benchmarks.queues import serving
from fastapi_cron import ScheduleModule, task
from fastapi_cron._engine.runs.ids import new_id
from fastapi_cron._engine.storage.lanes import run_lane
from fastapi_cron._util.clock import DAY, wall_time
from fastapi_cron.registry import Inspector
from fastapi_cron.stores import Row, store_from_url

CALLS = ("enqueue to result", "list runs", "list a job's runs", "count", "list jobs")
SEARCH = "search for a name"
"""This one reads every name, so it is not expected to cost the same on both stores."""


@task
async def noop(): ...


async def fill(url, namespace, rows):
    """Leave finished runs of 1,000 jobs, a tenth as many of a job that no node knows, and as many added schedules."""
    store, now = await store_from_url(url).connect(namespace), wall_time()

    def row(job, state, due):
        return Row(new_id(now), job, "default", 0, "", "{}", run_lane(job, "default"), state, due, now, "old", "", "{}")

    for _ in range(rows // 1000):
        finished = [row(f"job-{n}", "succeeded", now + DAY) for n in range(1000)]
        await store.insert(finished)
        await store.insert([row("unknown", "queued", now) for _ in range(100)])
    await store.close()
    async with ScheduleModule(services=[noop], store=url, namespace=namespace).connect() as registry:
        for start in range(0, rows // 10, 100):
            await asyncio.gather(*(registry.add_cron(f"s{start + n}", "0 9 29 2 *", noop) for n in range(100)))


async def timed(call, times=50):
    spans = []
    for _ in range(times):
        began = time.perf_counter()
        await call()
        spans.append((time.perf_counter() - began) * 1e3)
    return statistics.median(spans)


async def calls(url, rows):
    namespace = f"bench-{time.time()}"
    await fill(url, namespace, rows)
    async with ScheduleModule(services=[noop], store=url, namespace=namespace).run() as registry:

        async def run_one():
            await (await registry.enqueue(noop)).result()

        async def search_every_name():
            after = ""
            while after is not None:
                _, after = await Inspector(registry).search_jobs("nobody", 10, after)

        work = (
            run_one,
            registry.runs,
            partial(registry.runs, "job-7", limit=1),
            registry.counts,
            partial(registry.jobs, limit=100),
        )
        spans = {name: await timed(call) for name, call in zip(CALLS, work, strict=True)}
        return {**spans, SEARCH: await timed(search_every_name)}


@task
async def remind(user: int): ...


SCHEDULE_FORMS = {
    "rules and calendars": (
        "FREQ=WEEKLY;INTERVAL=2;BYDAY=MO,TU;BYHOUR={hour};BYMINUTE={minute}",
        {"calendar": "de", "on_holiday": "before"},
    ),
    "cron": ("{minute} {hour} * * MON,TUE", {}),
}


async def added_schedules(text, options, schedules=100_000):
    """Add schedules at 96 times of day in three zones, then fire each once, in virtual time on the memory store."""
    import holidays

    from tests.support import a_world

    zones = ("Europe/Berlin", "America/New_York", "UTC")

    def add(user):
        when = text.format(hour=user % 8 + 8, minute=user // 8 % 12 * 5)
        zone = zones[user // 96 % 3]
        return registry.add_cron(f"u{user}", when, remind, kwargs={"user": user}, timezone=zone, **options)

    async with a_world(now="2027-01-04T06:00:00+00:00") as world:
        registry = await world.start(remind, calendars={"de": holidays.Germany()}, concurrency=100)
        finished = []
        registry.on("execution:finished", lambda _: finished.append(None))
        began = time.process_time()
        for start in range(0, schedules, 1000):
            await asyncio.gather(*map(add, range(start, min(start + 1000, schedules))))
        added = time.process_time()
        await world.advance("20h")
        fired = time.process_time()
    assert len(finished) == schedules, f"{len(finished)} fires ran"
    return {"CPU to add": (added - began) / schedules * 1e6, "CPU per fire": (fired - added) / schedules * 1e6}


module = ScheduleModule(services=[noop])
bare_app, app = FastAPI(), FastAPI(lifespan=module)
app.include_router(module.router(dependencies=[Depends(lambda: None)]), prefix="/cron")


@bare_app.get("/")
@app.get("/")
async def trivial() -> None: ...


async def route_latency(target, backlog):
    """Times a trivial route over one connection, 500 times a second, for 5 s."""
    from tests.serving import uvicorn

    async with ScheduleModule(services=[noop], work=False).run() as registry:
        await registry.enqueue_many(noop, [{}] * backlog)
    with uvicorn(f"{__name__}:{target}", Path()) as server:
        reader, writer = await asyncio.open_connection(*server.url.removeprefix("http://").split(":"))
        spans, until = [], time.perf_counter() + 5
        while (began := time.perf_counter()) < until:
            writer.write(b"GET / HTTP/1.1\r\nHost: bench\r\n\r\n")
            await reader.readuntil(b"null")
            spans.append((time.perf_counter() - began) * 1e3)
            await asyncio.sleep(0.002)
        async with module.connect() as registry:
            counts = await registry.counts()
    assert not backlog or (counts["queued"] and counts["succeeded"]), f"it was not draining throughout: {counts}"
    return {"p99": percentile(spans, 99)}


def comparisons():
    yield Comparison(
        "A trivial route under uvicorn",
        [Figure("p99", "ms")],
        {
            "while 100,000 runs drain": partial(route_latency, "app", 100_000),
            "with an idle scheduler": partial(route_latency, "app", 0),
            "without the module": partial(route_latency, "bare_app", 0),
        },
        "every default",
    )
    yield Comparison(
        "100,000 added schedules",
        [Figure("CPU to add", "µs", target=0.5), Figure("CPU per fire", "µs", target=0.5)],
        {name: partial(added_schedules, *form) for name, form in SCHEDULE_FORMS.items()},
        "on the memory store, whose own cost is the smallest",
    )
    for kind in ("SQLite", "Redis", "PostgreSQL", "MySQL"):
        with serving(kind) as url:
            yield Comparison(
                f"{kind}: calls on a large store",
                [*(Figure(name, "ms", target=0.5) for name in CALLS), Figure(SEARCH, "ms")],
                {f"{rows:,} runs": partial(calls, url, rows) for rows in (1_000_000, 1_000)},
                "with a tenth as many queued runs of an unknown job, and as many added schedules",
            )
