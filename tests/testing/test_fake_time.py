import asyncio
import threading
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from fastapi import Depends, FastAPI, Request
from fastapi.testclient import TestClient
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from fastapi_cron import (
    ConfigurationError,
    JobContext,
    NotRunningError,
    Retry,
    RunFailedError,
    RunStateError,
    ScheduleModule,
    SchedulerRegistry,
    background_cron,
    cron,
    current_job,
    interval,
    task,
    timeout,
)
from fastapi_cron.testing import AsyncFakeTime, FakeTime

NOW = "2027-03-27T12:00Z"
START = datetime(2027, 3, 27, 12, tzinfo=UTC)


@cron("0 * * * *")
async def hourly(): ...


@task
async def double(number: int) -> int:
    return number * 2


@task(retries=2, backoff="10m")
async def flaky() -> int:
    if not current_job().last_attempt:
        raise OSError("not yet")
    return current_job().attempt


@cron("30 * * * *")
def broken():
    raise KeyError("lost")


def make(*services, **options):
    return FastAPI(lifespan=ScheduleModule(services=services, **options))


def installed(*services):
    app = FastAPI()
    ScheduleModule(services=services).install(app)
    return app


def plain(*services):
    return Starlette(lifespan=ScheduleModule(services=services))


def test_a_day_of_an_hourly_job_is_24_finished_runs():
    app = make(hourly)
    with FakeTime(app, now=NOW) as time, TestClient(app):
        runs = time.advance("24h")
    assert [run.scheduled_at for run in runs] == [START + timedelta(hours=hour) for hour in range(1, 25)]
    assert {run.state for run in runs} == {"succeeded"}
    assert time.now == START + timedelta(days=1)


def test_a_month_across_daylight_saving_returns_every_run_though_history_is_pruned():
    @cron("30 2 * * *", timezone="Europe/Berlin")
    async def nightly(): ...

    app = make(hourly, nightly)
    with FakeTime(app, now=NOW) as time, TestClient(app):
        runs = time.advance("30d")
        assert len(time.registry.runs(job="hourly", limit=1000)) < 720
    assert sum(run.job == "hourly" for run in runs) == 720
    assert [f"{run.scheduled_at:%H:%M}" for run in runs if run.job == "nightly"] == ["03:00"] + ["02:30"] * 29
    assert [run.finished_at for run in runs] == sorted(run.finished_at for run in runs)


def test_nothing_runs_until_asked_and_the_configured_store_is_not_touched(tmp_path):
    app = make(double, store=f"sqlite:///{tmp_path}/jobs.db")
    with FakeTime(app, now=NOW) as time, TestClient(app):
        run = time.registry.enqueue(double, number=2)
        later = time.registry.using(delay="5m").enqueue(double, number=3)
        assert run.refresh().state == "queued"
        assert [(each.id, each.result()) for each in time.drain()] == [(run.id, 4)]
        assert time.now == START
        assert time.advance("4m59s") == []
        assert [each.id for each in time.advance("1s")] == [later.id]
    assert list(tmp_path.iterdir()) == []


def test_local_jittered_and_background_jobs_run_on_time_and_see_overrides():
    def flavour():
        return "real"

    @interval("10m", distributed=False, jitter="5m")
    def local(): ...

    @background_cron("15 * * * *")
    def heavy(value: str = Depends(flavour)) -> str:
        return value

    app = make(local, heavy)
    app.dependency_overrides[flavour] = lambda: "fake"
    with FakeTime(app, now=NOW) as time, TestClient(app):
        runs = time.advance("20m")
        assert [(run.job, run.started_at.minute) for run in runs] == [("local", 10), ("heavy", 15), ("local", 20)]
        assert runs[1].result() == "fake"


@pytest.mark.parametrize("build", [make, installed, plain])
@pytest.mark.parametrize("crash", [False, True])
def test_routes_keep_working_after_a_restart_and_missed_fires_are_made_once(build, crash):
    async def enqueue(request):
        return JSONResponse((await SchedulerRegistry(request).enqueue(double, number=1)).id)

    app = build(hourly, double)
    app.router.routes.append(Route("/", enqueue))
    with FakeTime(app, now=NOW) as time, TestClient(app) as client:
        assert len(time.advance("1h")) == 1
        before = client.get("/").json()
        time.restart(down="5h30m", crash=crash)
        after = client.get("/").json()
        runs = time.drain()
    assert {run.id for run in runs if run.job == "double"} == {before, after}
    assert [run.scheduled_at.hour for run in runs if run.job == "hourly"] == [18]


def test_a_restart_goes_through_the_apps_own_lifespan():
    seen = []

    @asynccontextmanager
    async def lifespan(app):
        seen.append("up")
        yield {"boots": seen.count("up")}
        seen.append("down")

    @timeout("1s")
    async def warm(): ...

    app = make(warm, lifespan=lifespan)

    @app.get("/")
    async def boots(request: Request):
        return request.state.boots

    with FakeTime(app) as time, TestClient(app) as client:
        assert len(time.advance("1m")) == 1
        time.restart()
        assert client.get("/").json() == 2
        assert len(time.advance("1m")) == 1
    assert seen == ["up", "down", "up", "down"]


@pytest.mark.parametrize(("crash", "outcome", "delay"), [(False, "released", 0), (True, "lost", 10)])
def test_a_run_cut_short_by_a_restart_resumes_from_its_checkpoint(crash, outcome, delay):
    @task
    async def slow() -> int:
        ctx = current_job()
        ctx.data["tries"] = ctx.data.get("tries", 0) + 1
        ctx.checkpoint()
        await time.sleep("1m")
        return ctx.data["tries"]

    app = make(slow)
    with FakeTime(app, now=NOW) as time, TestClient(app):
        time.registry.enqueue(slow)
        assert time.advance("30s") == []
        time.restart(crash=crash)
        (run,) = time.advance("1h")
        assert run.result() == 2
    assert [attempt.outcome for attempt in run.attempts] == [outcome, "succeeded"]
    assert 30 <= (run.started_at - START).seconds <= 30 + delay


def test_a_final_failure_is_raised_at_its_instant_and_a_retried_one_is_not():
    app = make(broken, flaky)
    with FakeTime(app, now=NOW) as time, TestClient(app):
        time.registry.enqueue(flaky)
        assert [run.attempt for run in time.advance("20m")] == [3]
        with pytest.raises(KeyError, match="lost") as raised:
            time.advance("1d")
        assert time.now == START + timedelta(minutes=30)
        assert time.drain() == []
    assert raised.value.__notes__ == ["The job broken failed at 2027-03-27T12:30:00+00:00, on attempt 1."]


def test_failures_are_returned_when_raising_is_off():
    app = make(broken)
    with FakeTime(app, now=NOW, raise_failures=False) as time, TestClient(app):
        assert [run.error for run in time.advance("2h")] == ["KeyError: 'lost'"] * 2


def test_a_job_that_exits_fails_the_test_without_ending_pytest():
    @interval(1)
    async def quits():
        raise SystemExit(3)

    app = make(quits)
    with FakeTime(app) as time, TestClient(app), pytest.raises(RunFailedError, match="SystemExit"):
        time.advance(1)


def test_a_failure_that_no_call_raised_is_raised_at_the_end():
    app = make(broken)
    with pytest.raises(KeyError), FakeTime(app, now=NOW) as time, TestClient(app):
        time.registry.get("broken").trigger()


def test_a_route_that_awaits_a_run_moves_time_as_far_as_it_needs():
    app = make(flaky, double, broken)

    @app.get("/execute")
    async def execute(registry: SchedulerRegistry = Depends()):
        return await (await registry.get(flaky)).execute()

    @app.get("/result")
    def result(registry: SchedulerRegistry = Depends()):
        return registry.sync.enqueue(double, number=4).result()

    with FakeTime(app, now=NOW) as time, TestClient(app) as client:
        assert client.get("/result").json() == 8
        assert time.now == START
        assert client.get("/execute").json() == 3
        assert time.now == START + timedelta(minutes=20)
        with pytest.raises(KeyError):
            time.registry.get("broken").execute()
        assert time.drain() == []


def test_a_run_may_be_awaited_during_startup():
    module = ScheduleModule(services=[double])

    @asynccontextmanager
    async def lifespan(app):
        async with module.run(app) as registry:
            yield {"answer": await (await registry.enqueue(double, number=21)).result()}

    app = FastAPI(lifespan=lifespan)
    with FakeTime(app), TestClient(app) as client:
        assert client.app_state["answer"] == 42


def test_waiting_for_a_run_that_cannot_end_is_an_error_or_a_virtual_timeout():
    @task
    async def never():
        raise Retry(after="1d")

    app = make(double, never)
    with FakeTime(app, now=NOW) as time, TestClient(app):
        with pytest.raises(TimeoutError):
            time.registry.using(delay="1d").enqueue(double, number=1).result(timeout="10m")
        assert time.now == START + timedelta(minutes=10)
        with pytest.raises(RunStateError, match="does not come to an end"):
            time.registry.enqueue(never).result()
        time.registry.pause_queue("default")
        with pytest.raises(RunStateError, match="not paused"):
            time.registry.enqueue(double, number=1).result()


def test_jobs_may_wait_for_other_jobs():
    @task
    async def on_loop(registry: SchedulerRegistry = Depends()) -> int:
        return await (await registry.enqueue(flaky)).result()

    @task
    def on_thread(registry: SchedulerRegistry = Depends()) -> int:
        return registry.sync.enqueue(on_loop).result() + 1

    app = make(flaky, on_loop, on_thread)
    with FakeTime(app, now=NOW) as time, TestClient(app):
        time.registry.enqueue(on_thread)
        runs = time.advance("20m")
        assert [(run.job, run.result()) for run in runs] == [("flaky", 3), ("on_loop", 3), ("on_thread", 4)]


def test_jobs_that_really_block_are_held_to_their_time_limit():
    release = threading.Event()

    @interval("1h", time_limit=0.05)
    async def on_loop():
        await asyncio.Event().wait()

    @interval("1h", time_limit=0.05)
    def on_thread():
        release.wait()

    app = make(on_loop, on_thread)
    with FakeTime(app, raise_failures=False) as time, TestClient(app):
        runs = time.advance("1h")
    release.set()
    assert ["past its time limit" in run.error for run in runs] == [True, True]


def test_a_job_with_no_time_limit_is_held_to_the_patience():
    @interval("1h")
    async def stuck():
        await asyncio.Event().wait()

    app = make(stuck)
    with FakeTime(app, patience=0.05) as time, TestClient(app), pytest.raises(TimeoutError, match="patience of 50"):
        time.advance("1d")


def test_work_that_never_ends_at_one_instant_is_an_error():
    @task
    async def again():
        raise Retry(after=0)

    app = make(again)
    with FakeTime(app, patience=0.05, raise_failures=False) as time, TestClient(app):
        time.registry.enqueue(again)
        with pytest.raises(TimeoutError, match="with no delay"):
            time.drain()


def test_misuse_names_the_remedy():
    app = make(hourly)
    with FakeTime(app) as time:
        with pytest.raises(NotRunningError, match="start it inside FakeTime"):
            time.advance("1h")
        with TestClient(app):
            time.drain()
        with pytest.raises(NotRunningError, match="start it inside FakeTime"):
            time.drain()
    app = make(hourly, store="memory://")
    with TestClient(app), pytest.raises(ConfigurationError, match="Enter FakeTime first"), FakeTime(app):
        pass
    with pytest.raises(TypeError, match="not a ScheduleModule"):
        FakeTime(ScheduleModule())


def test_a_startup_fault_comes_through_and_the_app_is_left_as_it_was():
    app = make(hourly, timezone="Mars/Olympus")
    with pytest.raises(ConfigurationError, match="Mars/Olympus"), FakeTime(app), TestClient(app):
        pass
    assert app.middleware_stack is None


@pytest.mark.parametrize("build", [make, installed, plain])
async def test_the_async_twin_runs_the_lifespan_and_restarts(build):
    async with AsyncFakeTime(build(hourly, double), now=NOW) as time:
        assert len(await time.advance("3h")) == 3
        await time.restart(down="30m", crash=True)
        assert await (await time.registry.enqueue(double, number=2)).result() == 4
        assert [run.scheduled_at.hour for run in await time.advance("30m")] == [16]


async def test_requests_through_httpx_see_the_lifespans_state():
    @asynccontextmanager
    async def lifespan(app):
        yield {"number": 5}

    @task
    async def note(number: int, ctx: JobContext = Depends()) -> str:
        return f"{number} at {ctx.now():%H:%M}"

    app = make(note, lifespan=lifespan)

    @app.post("/")
    async def enqueue(request: Request, registry: SchedulerRegistry = Depends()):
        await registry.using(delay="1h").enqueue(note, number=request.state.number)

    async with AsyncFakeTime(app, now=NOW) as time, httpx.AsyncClient(transport=httpx.ASGITransport(app)) as client:
        await client.post("http://app/")
        (run,) = await time.advance("2h")
        assert await run.result() == "5 at 13:00"
