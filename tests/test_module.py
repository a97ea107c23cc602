"""Starting, configuring and stopping the module."""

import asyncio
import logging
import signal
import threading
from contextlib import asynccontextmanager

import pytest
from fastapi import APIRouter, Depends, FastAPI, Header, Request, WebSocket
from fastapi.testclient import TestClient
from httpx import ASGITransport, AsyncClient
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from fastapi_cron import (
    ConfigurationError,
    Event,
    JobContext,
    NotRunningError,
    ScheduleModule,
    SchedulerRegistry,
    StoreError,
    cron,
    interval,
    task,
    timeout,
)
from fastapi_cron.stores import MemoryStore
from tests.support import eventually, free_port, running, wait_until


@task
async def double(n: int) -> int:
    return 2 * n


def test_jobs_fire_under_two_test_clients_in_turn(sqlite_url):
    loops = set()

    @interval("20ms")
    async def tick():
        loops.add(asyncio.get_running_loop())

    app = FastAPI(lifespan=ScheduleModule(services=[tick], store=sqlite_url))
    for count in (1, 2):
        with TestClient(app):
            wait_until(lambda count=count: len(loops) == count)


@pytest.mark.parametrize("installed", [False, True])
def test_plain_starlette(installed):
    async def route(request):
        return JSONResponse(await (await SchedulerRegistry(request).enqueue(double, 4)).result())

    module = ScheduleModule(services=[double], store="memory://")
    app = Starlette(routes=[Route("/", route)], lifespan=None if installed else module)
    if installed:
        module.install(app)
    with TestClient(app) as client:
        assert client.get("/").json() == 8


def test_the_registry_reaches_websockets_and_mounted_apps():
    app, sub = FastAPI(lifespan=ScheduleModule(services=[double], store="memory://")), FastAPI()
    app.mount("/sub", sub)

    @sub.websocket("/")
    async def socket(websocket: WebSocket, registry: SchedulerRegistry = Depends()):
        await websocket.accept()
        await websocket.send_json(await registry.exists("double"))

    with TestClient(app) as client, client.websocket_connect("/sub/") as connection:
        assert connection.receive_json() is True


def test_a_module_on_a_mounted_app_says_why_it_has_not_started():
    app, sub = FastAPI(), FastAPI(lifespan=ScheduleModule(store="memory://"))
    sub.get("/")(lambda registry=Depends(SchedulerRegistry): None)
    app.mount("/sub", sub)
    with TestClient(app) as client, pytest.raises(NotRunningError, match="lifespan of the outermost app"):
        client.get("/sub/")


async def test_run_serves_an_app_whose_lifespan_never_runs():
    app = FastAPI()

    @app.get("/")
    async def route(registry: SchedulerRegistry = Depends()):
        return await registry.exists("double")

    async with AsyncClient(transport=ASGITransport(app), base_url="http://test") as client:
        async with running(double, app=app) as registry:
            assert (await client.get("/")).json() is True
        with pytest.raises(NotRunningError):
            await client.get("/")
    with pytest.raises(NotRunningError, match="has stopped"):
        await registry.enqueue(double, 1)
    assert not (await registry.health()).alive


@pytest.mark.parametrize("installed", [False, True])
def test_jobs_start_after_the_lifespan_and_finish_before_its_teardown(installed):
    story, began = [], threading.Event()

    @asynccontextmanager
    async def lifespan(app):
        story.append("open")
        yield
        story.append("close")

    @timeout(0)
    async def job():
        began.set()
        await asyncio.sleep(0.2)
        story.append("job")

    if installed:
        ScheduleModule(services=[job], store="memory://").install(app := FastAPI())
        app.include_router(APIRouter(lifespan=lifespan))
    else:
        app = FastAPI(lifespan=ScheduleModule(services=[job], store="memory://", lifespan=lifespan))
    with TestClient(app):
        assert began.wait(20)
    assert story == ["open", "job", "close"]


def test_a_fault_under_install_stops_startup_and_unwinds_the_lifespan():
    story = []

    @asynccontextmanager
    async def lifespan(app):
        try:
            yield
        finally:
            story.append("close")

    module, app = ScheduleModule(store="memory://", timezone="Mars/Base"), FastAPI(lifespan=lifespan)
    module.install(app)
    with pytest.raises(ConfigurationError, match="Mars/Base"), TestClient(app):
        pass
    assert story == ["close"]
    with pytest.raises(ConfigurationError, match="already has"):
        module.install(app)


async def test_one_error_lists_every_fault(tmp_path):
    (tmp_path / "file").touch()

    @cron("@daily", timezone="Europe/Berlim", name="same")
    def first(): ...

    @cron("@daily", name="same", overlap="never")
    def second(user_id: int): ...

    def plain(): ...

    options = {"lease": "soon", "schedules": [{"job": "nobody", "every": "5m"}, {"job": "same"}]}
    with pytest.raises(ConfigurationError) as caught:
        async with running(first, second, plain, store=f"sqlite:///{tmp_path}/file/jobs.db", **options):
            pass
    expected = [
        "lease: ",
        "plain is not a job",
        "Europe/Berlin",
        "same: two jobs have this name",
        "same: overlap: expected 'skip' or 'queue' or 'allow', got 'never'",
        "same: a schedule has no value for 'user_id'",
        "schedules[0]: There is no job named 'nobody'",
        "exactly one of cron, every and at",
        "Check the store option, or FASTAPI_CRON_STORE",
    ]
    assert len(caught.value.faults) == len(expected)
    assert [words for words in expected if words not in str(caught.value)] == []


def test_an_unknown_module_option_is_refused_with_its_near_spelling():
    with pytest.raises(ConfigurationError, match=r"unknown option 'service'\. Did you mean 'services'"):
        ScheduleModule(service=[])


async def test_the_environment_sets_what_arguments_do_not(monkeypatch, sqlite_url, caplog):
    for name, value in {
        "STORE": sqlite_url,
        "WORK": " False ",
        "TIMEZONE": "asia/tokyo",
        "LEASE": "30",
        "X": "1",
    }.items():
        monkeypatch.setenv(f"FASTAPI_CRON_{name}", value)
    monkeypatch.setenv("FASTAPI_CRON_QUEUES", "mail, default")
    monkeypatch.setenv("FASTAPI_CRON_PROCESSES", "")
    job = cron("@daily", name="job")(lambda: None)
    async with ScheduleModule(services=[job]).run() as first, ScheduleModule(work=True, queues="mail").run():
        assert (await first.get("job")).timezone == "Asia/Tokyo"
        assert [(node.work, node.queues) for node in await first.nodes()] == [
            (True, ["mail"]),
            (False, ["default", "mail"]),
        ]
    assert "FASTAPI_CRON_X is not a setting" in caplog.text
    monkeypatch.setenv("FASTAPI_CRON_CONCURRENCY", "many")
    with pytest.raises(ConfigurationError, match="FASTAPI_CRON_CONCURRENCY: expected a whole number"):
        async with running():
            pass


async def test_namespaces_keep_fleets_apart(sqlite_url):
    async with running(double, store=sqlite_url, namespace="a", work=False) as a:
        await a.enqueue(double, 1)
        async with running(double, store=sqlite_url, namespace="A") as b:
            assert await b.runs() == []
            assert [run.state for run in await a.runs()] == ["queued"]


async def test_the_store_can_be_a_dependency_on_the_lifespan():
    story, store = [], MemoryStore()

    @asynccontextmanager
    async def lifespan(app):
        yield {"store": store}

    async def get_store(request: Request):
        yield request.state.store
        story.append("closed")

    module = ScheduleModule(services=[double], lifespan=lifespan, store=Depends(get_store))
    async with module.connect() as client:
        run = await client.enqueue(double, 2)
        assert (await run.refresh()).state == "queued"
        async with module.run():
            assert await run.result() == 4
    assert story == ["closed"] * 2


async def test_defaults_apply_where_a_job_is_silent(world):
    attempts = []

    def failing(name, decorator):
        async def job():
            attempts.append(name)
            raise ValueError

        return decorator(job)

    jobs = failing("a", cron("@daily", name="a")), failing("b", cron("@daily", name="b", retries=0))
    await world.start(*jobs, double, defaults={"retries": 2, "immediately": True, "jitter": "2 days"})
    await world.advance("25h")
    assert sorted(attempts) == ["a", "a", "a", "b"]


async def test_startup_logs_the_store_and_what_will_not_fire(sqlite_url, tmp_path, caplog):
    jobs = (
        interval(1, name="off", disabled=True)(lambda: None),
        interval(1, name="over", ends_at="2020-01-01 00:00")(lambda: None),
    )
    with caplog.at_level(logging.INFO):
        async with running(*jobs, double, store=sqlite_url):
            pass
    assert f"started with 3 jobs on sqlite:///{tmp_path}/jobs.db (this host only)" in caplog.text
    assert "stopped until start(): off" in caplog.text
    assert "exhausted, with no fire left: over" in caplog.text


async def test_a_module_listener_hears_the_start_and_the_stop():
    module, events = ScheduleModule(store="memory://"), []
    for event in (Event.SCHEDULER_STARTED, "Scheduler:Stopped"):
        module.on(event, lambda info: events.append(info.type))
    async with module.run():
        await eventually(lambda: events)
    assert events == ["scheduler:started", "scheduler:stopped"]


@pytest.mark.parametrize("at_most_once", [False, True])
async def test_shutdown_hands_an_unfinished_run_back_without_spending_an_attempt(at_most_once):
    store, attempts = MemoryStore(), []

    @task(at_most_once=at_most_once)
    async def job(ctx: JobContext):
        attempts.append((ctx.attempt, dict(ctx.data)))
        ctx.data["step"] = 1
        if len(attempts) == 1:
            await asyncio.Event().wait()

    async with running(job, store=store, shutdown_timeout="20ms") as registry:
        run = await registry.enqueue(job)
        await eventually(lambda: attempts)
    async with running(job, store=store) as registry:
        await eventually(lambda: registry.runs(state="failed" if at_most_once else "succeeded"))
        outcomes = [attempt.outcome for attempt in (await registry.get_run(run.id)).attempts]
    assert outcomes == (["released"] if at_most_once else ["released", "succeeded"])
    assert attempts == [(1, {}), (1, {"step": 1})][: len(outcomes)]


async def test_a_run_whose_thread_is_stuck_is_left_to_its_lease(caplog):
    store, began, release = MemoryStore(), threading.Event(), threading.Event()

    @task
    def job():
        began.set()
        release.wait(60)

    async with running(job, store=store, shutdown_timeout=0) as registry:
        await registry.enqueue(job)
        await eventually(began.is_set)
    release.set()
    async with ScheduleModule(store=store).connect() as registry:
        assert [run.state for run in await registry.runs()] == ["running"]
    assert "once its lease ends" in caplog.text


async def test_a_cancelled_lifespan_does_not_wait_for_runs():
    store, began = MemoryStore(), asyncio.Event()

    @task
    async def job():
        began.set()
        await asyncio.Event().wait()

    async def serve():
        async with running(job, store=store, shutdown_timeout="1h") as registry:
            await registry.enqueue(job)
            await asyncio.Event().wait()

    server = asyncio.create_task(serve())
    await began.wait()
    server.cancel()
    await asyncio.wait([server])
    async with ScheduleModule(store=store).connect() as registry:
        assert [run.state for run in await registry.runs()] == ["queued"]


def test_a_route_may_return_a_run_or_a_job_and_shows_no_argument():
    app = FastAPI(lifespan=ScheduleModule(services=[double], store="memory://", work=False))

    @app.get("/")
    async def route(registry: SchedulerRegistry = Depends()):
        return [await registry.using(unique=7).enqueue(double, 1), await registry.get(double)]

    with TestClient(app) as client:
        run, job = client.get("/").json()
    assert (run["state"], "kwargs" in run, job["name"], job["next_run"]) == ("queued", False, "double", None)


async def test_startup_waits_for_no_run_and_installs_no_signal_handler():
    began, release = asyncio.Event(), asyncio.Event()

    @interval("1h", immediately=True)
    async def job():
        began.set()
        await release.wait()

    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    async with running(job) as registry:
        await began.wait()
        assert await (await registry.get(job)).status() == "running"
        assert {number: signal.getsignal(number) for number in handlers} == handlers
        release.set()


def test_def_jobs_leave_the_threads_of_def_routes_free():
    many, began, release = 45, [], threading.Event()

    @task
    def job():
        began.append(1)
        release.wait(60)

    app = FastAPI(lifespan=ScheduleModule(services=[job], store="memory://", concurrency=many))

    @app.post("/")
    def start(registry: SchedulerRegistry = Depends()):
        registry.sync.enqueue_many(job, [{}] * many)

    @app.get("/")
    def count(registry: SchedulerRegistry = Depends()):
        return registry.sync.counts()["running"]

    with TestClient(app) as client:
        client.post("/")
        wait_until(lambda: len(began) == many)
        assert client.get("/").json() == many
        release.set()


def test_install_keeps_on_event_handlers_around_the_jobs():
    story = []
    app = FastAPI(on_startup=[lambda: story.append("startup")], on_shutdown=[lambda: story.append("shutdown")])
    ScheduleModule(services=[timeout(0, name="job")(lambda: story.append("job"))], store="memory://").install(app)
    with TestClient(app):
        wait_until(lambda: "job" in story)
    assert story == ["startup", "job", "shutdown"]


def test_a_module_that_is_the_lifespan_and_is_installed_too_is_refused():
    app = FastAPI(lifespan=(module := ScheduleModule(services=[double], store="memory://")))
    module.install(app)
    with pytest.raises(ConfigurationError, match="already has a ScheduleModule"), TestClient(app):
        pass


def test_an_installed_module_starts_again_under_the_same_test_client():
    app, started = FastAPI(), []
    (module := ScheduleModule(services=[double], store="memory://")).install(app)
    module.on_start(started.append)
    client = TestClient(app)
    for _ in range(2):
        with client:
            pass
    assert len(started) == 2


@asynccontextmanager
async def idle_lifespan(app):
    yield


@pytest.mark.parametrize("own", [None, idle_lifespan], ids=["alone", "with a lifespan"])
def test_on_event_handlers_run_once_each_unless_the_app_has_a_lifespan_of_its_own(own):
    story = []

    def handlers(name):
        return {
            "on_startup": [lambda: story.append(f"{name} up")],
            "on_shutdown": [lambda: story.append(f"{name} down")],
        }

    async def later():
        story.append("async up")

    module = ScheduleModule(services=[double], store="memory://", lifespan=own)
    module.on_start(lambda _: story.append("jobs up"))
    module.on("scheduler:stopped", lambda _: story.append("jobs down"))
    app = FastAPI(lifespan=module, **handlers("app"))
    app.router.add_event_handler("startup", later)
    app.include_router(APIRouter(**handlers("plain")))
    app.include_router(APIRouter(lifespan=idle_lifespan, **handlers("other")))
    with TestClient(app):
        pass
    inner = ["jobs up", "plain up", "plain down", "jobs down"]
    assert story == (inner if own else ["app up", "async up", "other up", *inner, "app down", "other down"])


@pytest.mark.parametrize("installed", [False, True])
def test_a_module_on_a_mounted_app_stops_the_outer_one_from_starting(installed):
    module = ScheduleModule(services=[double])
    inner, app = FastAPI(lifespan=None if installed else module), FastAPI(lifespan=ScheduleModule(store="memory://"))
    if installed:
        module.install(inner)
    app.mount("/shop", inner)
    with pytest.raises(ConfigurationError, match="mounted at '/shop' has a ScheduleModule"), TestClient(app):
        pass


def test_an_installed_module_that_never_started_says_so_at_the_first_request(caplog):
    served, app = FastAPI(), FastAPI()
    ScheduleModule(services=[double], store="memory://").install(served)
    with TestClient(served) as client:
        client.get("/")
    assert "No ScheduleModule has started" not in caplog.text
    ScheduleModule(services=[double]).install(other := FastAPI())
    app.mount("/other", other)
    with TestClient(app) as client:
        client.get("/other/")
        client.get("/other/")
    assert caplog.text.count("No ScheduleModule has started") == 1


@pytest.mark.parametrize(
    ("variable", "value"),
    [("STORE", " "), ("NAMESPACE", ""), ("STORE_URL", "redis://:secret@cache"), ("DB", "sqlite:////data/jobs.db")],
)
async def test_a_blank_or_misspelt_store_variable_stops_startup(monkeypatch, tmp_path, variable, value):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv(f"FASTAPI_CRON_{variable}", value)
    with pytest.raises(ConfigurationError, match=f"^FASTAPI_CRON_{variable}") as caught:
        async with ScheduleModule(services=[double]).run():
            pass
    assert "secret" not in str(caught.value)
    async with running(double, namespace="given") as registry:
        assert (await registry.health()).ok


async def test_faults_outside_any_job_have_a_remedy_that_fits_and_a_failed_import_has_its_line(tmp_path, monkeypatch):
    def tenant(name: str = Header()): ...

    (tmp_path / "unimportable.py").write_text("\n1 / 0\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(ConfigurationError) as caught:
        async with running("unimportable", dependencies=[Depends(tenant)]):
            pass
    assert caught.value.faults[0].endswith("unimportable.py, line 2.")
    assert caught.value.faults[1].endswith("use a dependency that needs no request.")


def test_a_lifespan_may_start_a_mounted_apps_module_after_its_own():
    outer, inner = (ScheduleModule(services=[double], store="memory://") for _ in range(2))
    shop, started = FastAPI(lifespan=inner), []
    inner.on_start(started.append)

    @asynccontextmanager
    async def both(app):
        async with outer(app), shop.router.lifespan_context(shop):
            yield

    app = FastAPI(lifespan=both)
    app.mount("/shop", shop)
    with TestClient(app):
        assert len(started) == 1


def test_one_module_may_be_installed_on_an_app_and_on_one_that_is_mounted_in_it():
    module, shop, app, started = ScheduleModule(services=[double], store="memory://"), FastAPI(), FastAPI(), []
    module.on_start(started.append)
    module.install(shop)
    module.install(app)
    app.mount("/shop", shop)
    with TestClient(app):
        assert len(started) == 1


def test_a_lifespan_that_enters_the_module_is_left_to_call_on_event_handlers():
    module, story = ScheduleModule(services=[double], store="memory://"), []

    @asynccontextmanager
    async def own(app):
        app.router.on_startup[0]()
        async with module(app):
            yield

    with TestClient(FastAPI(lifespan=own, on_startup=[lambda: story.append("up")])):
        assert story == ["up"]


async def test_connecting_to_a_store_that_is_down_raises_a_store_error():
    with pytest.raises(StoreError, match="Check the store option") as raised:
        async with ScheduleModule(store=f"redis://127.0.0.1:{free_port()}").connect():
            pass
    assert isinstance(raised.value, ConfigurationError)
