"""How much real time a test spends on a stretch of virtual time."""

import time
from functools import partial

from fastapi import FastAPI
from fastapi.testclient import TestClient

from benchmarks.harness import OURS, Comparison, Figure
from fastapi_cron import ScheduleModule, cron
from fastapi_cron.testing import FakeTime


def advance(schedule, duration, fires, threaded):
    def plain(): ...

    async def awaited(): ...

    job = cron(schedule, timezone="Europe/Berlin")(plain if threaded else awaited)
    began, cpu = time.perf_counter(), time.process_time()
    app = FastAPI(lifespan=ScheduleModule(services=[job]))
    with FakeTime(app, now="2027-03-15T00:00Z") as fake, TestClient(app):
        runs = fake.advance(duration)
    took, cpu = time.perf_counter() - began, time.process_time() - cpu
    assert [run.state for run in runs] == ["succeeded"] * fires
    return {"real time": took * 1e3, "CPU": cpu * 1e3}


def comparisons():
    for title, *case in (
        ("A virtual month of an hourly job, across a daylight-saving change", "0 * * * *", "31d", 744),
        ("A virtual day of a job every 10 seconds", "*/10 * * * * *", "1d", 8640),
    ):
        yield Comparison(
            title,
            [Figure("real time", "ms"), Figure("CPU", "ms")],
            {OURS: partial(advance, *case, False), f"{OURS}, plain def": partial(advance, *case, True)},
            "with the app's startup and shutdown",
        )
