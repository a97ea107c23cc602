"""FastAPI dependencies, unchanged, in jobs."""

import asyncio
import functools
import threading
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from importlib.metadata import version
from typing import Annotated

import pytest
from fastapi import BackgroundTasks, Depends, FastAPI, Header, Query, Request, Security, WebSocket
from fastapi.security import OAuth2PasswordBearer
from fastapi.testclient import TestClient
from packaging.version import Version

from fastapi_cron import (
    INJECTED,
    ConfigurationError,
    JobContext,
    NotRunningError,
    RunFailedError,
    ScheduleModule,
    SchedulerRegistry,
    current_job,
    singleton,
    task,
)
from tests.support import running

needs_newer_fastapi = pytest.mark.skipif(Version(version("fastapi")) < Version("0.166"), reason="FastAPI lacks it")


async def result_of(job, *services, **options):
    async with running(*(services or [job]), **options) as registry:
        return await (await registry.get(job)).execute()


async def startup_error(*services, **options):
    with pytest.raises(ConfigurationError) as caught:
        async with running(*services, **options):
            pass
    return str(caught.value)


@pytest.mark.parametrize("style", ["sync", "async", "contextmanager"])
async def test_each_run_has_its_own_session_and_teardown_sees_the_exception(style):
    story = []

    def session():
        story.append("open")
        try:
            yield len(story)
        except ValueError as error:
            story.append(f"rollback {error}")
            raise
        finally:
            story.append("close")

    async def async_session():
        with contextmanager(session)() as value:
            yield value

    get_session = {"sync": session, "async": async_session, "contextmanager": contextmanager(session)}[style]

    class Service:
        def __init__(self, db: Annotated[int, Depends(get_session)]):
            self.db = db

        @task
        async def work(self, fail: bool) -> int:
            if fail:
                raise ValueError("boom")
            return self.db

    async with running(Service) as registry:
        assert await (await registry.enqueue(Service.work, fail=False)).result() == 1
        with pytest.raises(RunFailedError, match="ValueError: boom"):
            await (await registry.enqueue(Service.work, fail=True)).result()
    assert story == ["open", "close", "open", "rollback boom", "close"]


async def test_teardown_cannot_swallow_a_failure_but_can_cause_one():
    async def swallow():
        try:  # noqa: SIM105
            yield
        except ValueError:
            pass

    def commit():
        yield
        raise OSError("commit failed")

    @task
    async def fails(_=Depends(swallow)):
        raise ValueError("boom")

    @task
    async def succeeds(_=Depends(commit)): ...

    with pytest.raises(ValueError, match="boom"):
        await result_of(fails)
    with pytest.raises(OSError, match="commit failed"):
        await result_of(succeeds)


@pytest.mark.parametrize("blocking", [True, False])
async def test_teardown_sees_the_time_limit_and_is_not_cut_short(blocking):
    seen = []

    async def session():
        try:
            yield
        except TimeoutError as error:
            await asyncio.sleep(0.01)
            seen.append(error)
            raise

    def on_a_thread(ctx: JobContext, _=Depends(session)):
        while not ctx.cancelled:
            threading.Event().wait(0.005)

    async def on_the_loop(_=Depends(session)):
        await asyncio.Event().wait()

    with pytest.raises(TimeoutError, match="time limit of 50 milliseconds") as caught:
        await result_of(task(time_limit="50ms")(on_a_thread if blocking else on_the_loop))
    assert seen == [caught.value]


async def test_a_dependency_is_built_once_per_run_unless_told_otherwise():
    numbers = iter(range(100))

    async def number():
        return next(numbers)

    def nested(value=Depends(number)):
        return value

    @task
    async def job(a=Depends(number), b=Depends(nested), c=Depends(number, use_cache=False)):
        return a, b, c

    assert [await result_of(job), await result_of(job)] == [(0, 0, 1), (2, 2, 3)]


async def test_every_form_of_dependency():
    class Callable:
        async def __call__(self, page: int = 3, token: str | None = Header(None), size: Annotated[int, Query()] = 9):
            return page, token, size

    @dataclass
    class Data:
        given: Annotated[tuple, Depends(Callable())]

    def add(a, b=2):
        return a + b

    @task
    def job(
        data: Annotated[Data, Depends()] = INJECTED,
        partial: int = Depends(functools.partial(add, a=1)),
        secured: int = Security(lambda: 7, scopes=["read"]),
        quoted: "Annotated[JobContext, Depends()]" = INJECTED,
        registry: SchedulerRegistry = INJECTED,
    ):
        return data.given, partial, secured, quoted is current_job(), registry.sync.exists("job")

    assert await result_of(job) == ((3, None, 9), 3, 7, True, True)


async def test_background_tasks_run_after_the_job():
    story = []

    @task
    async def job(tasks: BackgroundTasks):
        tasks.add_task(story.append, "task")
        story.append("job")

    await result_of(job)
    assert story == ["job", "task"]


@needs_newer_fastapi
async def test_max_concurrency_of_a_dependency_holds_between_runs():
    inside, most = set(), []

    async def scarce():
        inside.add(current_job())
        most.append(len(inside))
        yield
        inside.remove(current_job())

    @task
    async def job(_=Depends(scarce, max_concurrency=2)):
        await asyncio.sleep(0.01)

    async with running(job) as registry:
        for run in await registry.enqueue_many(job, [{}] * 8):
            await run.result()
    assert max(most) == 2


async def test_overrides_apply_whenever_they_are_set():
    def needs_header(token: str = Header()):
        return token

    @task
    async def job(token=Depends(needs_header)):
        return token

    app = FastAPI()
    app.dependency_overrides[needs_header] = lambda: "first"
    async with running(job, app=app) as registry:
        handle = await registry.get(job)
        assert await handle.execute() == "first"
        app.dependency_overrides[needs_header] = lambda: "second"
        assert await handle.execute() == "second"


@pytest.mark.parametrize("installed", [False, True])
def test_a_dependency_reads_what_the_lifespan_made(installed):
    @asynccontextmanager
    async def lifespan(app):
        app.state.engine = "engine"
        yield {"pool": "pool"}

    def get_db(request: Request):
        return [request.app.state.engine, request.state.pool]

    @task
    def job(db=Depends(get_db)):
        return db

    if installed:
        ScheduleModule(services=[job], store="memory://").install(app := FastAPI(lifespan=lifespan))
    else:
        app = FastAPI(lifespan=ScheduleModule(services=[job], store="memory://", lifespan=lifespan))

    @app.get("/")
    def route(db=Depends(get_db), registry: SchedulerRegistry = Depends()):
        return [db, registry.sync.enqueue(job).result()]

    with TestClient(app) as client:
        assert client.get("/").json() == [["engine", "pool"]] * 2


async def test_startup_names_the_chain_to_whatever_only_a_request_has():
    def get_user(authorization: str = Header()): ...

    class Reports:
        def __init__(self, user=Depends(get_user)): ...

        @task
        def sync(self): ...

    def paged(page: int): ...

    bearer = OAuth2PasswordBearer("token")

    @task
    def listing(a=Depends(paged), b=Depends(bearer)): ...

    @task
    def chat(socket: WebSocket): ...

    error = await startup_error(Reports, listing, chat)
    assert 'Reports.sync needs Reports -> get_user -> Header("authorization"), which only an HTTP request has' in error
    assert 'listing needs paged -> the parameter "page"' in error
    assert "listing needs OAuth2PasswordBearer -> credentials" in error
    assert "chat needs a WebSocket" in error


@pytest.mark.parametrize("blocking", [True, False])
async def test_module_dependencies_surround_every_run_and_set_its_context(blocking):
    tenant, story = ContextVar("tenant"), []

    def scope(ctx: JobContext):
        token = tenant.set(ctx.job)
        yield
        tenant.reset(token)
        story.append("left")

    async def async_scope(ctx: JobContext):
        with contextmanager(scope)(ctx):
            yield

    @task
    def on_thread():
        return tenant.get()

    @task
    async def on_loop():
        return tenant.get()

    around = [Depends(scope if blocking else async_scope)]
    assert [await result_of(job, dependencies=around) for job in (on_thread, on_loop)] == ["on_thread", "on_loop"]
    assert story == ["left", "left"]


async def test_a_class_is_built_for_each_run():
    class Counter:
        count = 0

        @task
        async def add(self):
            self.count += 1
            return self.count

    async with running(Counter) as registry:
        handle = await registry.get(Counter.add)
        assert [await handle.execute(), await handle.execute()] == [1, 1]


def test_a_singleton_is_shared_by_routes_and_jobs_and_torn_down_at_shutdown():
    story = []

    def connection():
        story.append("connect")
        yield "connection"
        story.append("disconnect")

    @singleton
    class Base:
        def __init__(self, link=Depends(connection)):
            self.link, self.hits = link, 0

        async def __aenter__(self):
            story.append("enter")

        async def __aexit__(self, *error):
            story.append("exit")

    class Cache(Base):
        def __init__(self, link=Depends(connection)):
            super().__init__(link)

        @task
        async def hit(self):
            self.hits += 1

    app = FastAPI(lifespan=ScheduleModule(store="memory://"))

    @app.get("/")
    def route(cache: Cache = Depends(), registry: SchedulerRegistry = Depends()):
        registry.sync.enqueue(cache.hit).result()
        return [cache.link, cache.hits]

    for _ in range(2):
        story.clear()
        with TestClient(app) as client:
            assert story == ["connect", "enter"]
            assert [client.get("/").json() for _ in range(2)] == [["connection", 1], ["connection", 2]]
        assert story == ["connect", "enter", "exit", "disconnect"]
    assert Cache("by hand").link == "by hand"
    assert "parameters" not in app.openapi()["paths"]["/"]["get"]


async def test_a_singleton_cannot_take_the_context_of_one_run():
    @singleton
    class Cache:
        def __init__(self, ctx: JobContext): ...

        @task
        def refresh(self): ...

    assert "Cache.refresh needs Cache -> JobContext, but outlives any run" in await startup_error(Cache)


def lifespan_scoped(installed, used_by_a_route):
    story = []

    async def get_pool():
        story.append("open")
        yield object()
        story.append("close")

    @task
    async def job(pool=Depends(get_pool, scope="lifespan")):
        return id(pool)

    module = ScheduleModule(services=[job], store="memory://")
    app = FastAPI() if installed else FastAPI(lifespan=module)
    if installed:
        module.install(app)

    @app.get("/job")
    def from_job(registry: SchedulerRegistry = Depends()):
        return registry.sync.enqueue(job).result()

    if used_by_a_route:
        app.get("/route")(lambda pool=Depends(get_pool, scope="lifespan"): id(pool))
    return app, story


@needs_newer_fastapi
def test_a_job_gets_the_lifespan_scoped_object_that_routes_get():
    app, story = lifespan_scoped(installed=True, used_by_a_route=True)
    for _ in range(2):
        with TestClient(app) as client:
            assert client.get("/job").json() == client.get("/route").json()
    assert (story, app.router.dependencies) == (["open", "close"] * 2, [])


@pytest.mark.parametrize("installed", [False, True])
def test_a_lifespan_scoped_dependency_of_jobs_alone_is_built_once(installed):
    app, story = lifespan_scoped(installed, used_by_a_route=False)
    with TestClient(app) as client:
        assert client.get("/job").json() == client.get("/job").json()
    assert story == ["open", "close"]


def test_startup_says_when_only_install_can_reach_a_lifespan_scoped_object():
    app, _ = lifespan_scoped(installed=False, used_by_a_route=True)
    with pytest.raises(ConfigurationError, match=r"job needs get_pool.*module\.install\(app\)"), TestClient(app):
        pass


async def test_no_context_variable_reaches_a_run_unless_it_is_propagated():
    request_id, secret = ContextVar("request_id", default=None), ContextVar("secret", default=None)
    seen = []

    @task(retries=1, backoff=0)
    def job(ctx: JobContext):
        seen.append((request_id.get(), secret.get()))
        secret.set("left behind")
        assert ctx.last_attempt

    secret.set("at startup")
    async with running(job, propagate=[request_id]) as registry:
        request_id.set("abc")
        await (await registry.enqueue(job)).result()
    assert seen == [("abc", None)] * 2


def test_current_job_outside_a_job():
    with pytest.raises(NotRunningError, match="outside a job"):
        current_job()


async def test_an_optional_context_is_injected_too():
    @task
    async def job(ctx: JobContext | None = None, registry: SchedulerRegistry | None = None):
        return ctx.job, await registry.exists(ctx.job)

    assert await result_of(job) == ("job", True)


@pytest.mark.parametrize("body_hangs", [False, True])
async def test_a_teardown_that_hangs_does_not_escape_the_time_limit(body_hangs, monkeypatch):
    async def session():
        try:
            yield
        finally:
            await asyncio.Event().wait()

    @task(time_limit="20ms")
    async def job(_=Depends(session)):
        if body_hangs:
            await asyncio.Event().wait()

    monkeypatch.setattr("fastapi_cron._util.cancellation.GRACE", 0.02)
    with pytest.raises(TimeoutError, match="time limit"):
        await result_of(job)
