"""Where jobs are found, and what they are called."""

import functools
import sys
from abc import ABC, abstractmethod
from typing import Annotated

import pytest
from fastapi import APIRouter, Depends, FastAPI, WebSocket

from fastapi_cron import ConfigurationError, JobNotFoundError, cron, interval, task
from tests.support import running


async def names(*services, **options):
    async with running(*services, **options) as registry:
        return [job.name for job in await registry.jobs()]


def service(name):
    return type(name, (), {"work": task(lambda self: None)})


async def test_classes_that_routes_depend_on_are_scanned():
    direct, nested, routed, mounted, socket, made = map(service, "ABCDEF")
    app, router, inner, sub = FastAPI(), APIRouter(dependencies=[Depends(routed)]), APIRouter(), FastAPI()

    def between(_=Depends(nested)): ...

    def factory():
        return made()

    @app.get("/")
    def home(a: Annotated[direct, Depends()], f: Annotated[made, Depends(factory)]): ...

    @inner.get("/inner")
    def deep(_=Depends(between)): ...

    @inner.websocket("/socket")
    async def talk(websocket: WebSocket, _=Depends(socket)): ...

    sub.get("/")(lambda _=Depends(mounted): None)
    router.include_router(inner)
    app.include_router(router)
    app.mount("/sub", sub)
    assert await names(direct, app=app) == [f"{letter}.work" for letter in "ABCDEF"]


async def test_a_listed_instance_serves_every_run_and_wins_over_its_class():
    class Counter:
        count = 0

        @task
        async def add(self):
            self.count += 1

    app, counter = FastAPI(), Counter()
    app.get("/")(lambda _=Depends(Counter): None)
    async with running(counter, app=app) as registry:
        for job in (Counter.add, counter.add):
            await (await registry.enqueue(job)).result()
    assert counter.count == 2


async def test_a_package_is_walked(tmp_path, monkeypatch):
    files = {
        "walked/__init__.py": "from walked.deep.jobs import Reports",
        "walked/__main__.py": "raise SystemExit",
        "walked/deep/__init__.py": "",
        "walked/deep/jobs.py": (
            "from __future__ import annotations\n"
            "from fastapi_cron import JobContext, task\n"
            "class Reports:\n"
            "    @task\n"
            "    def send(self, ctx: JobContext) -> str: return ctx.job\n"
            "@task\n"
            "def tidy(): ...\n"
        ),
        "walked/loose/more.py": "from fastapi_cron import task\n@(lambda f: lambda *a: f(*a))\n@task\ndef wrapped(): 1",
        "walked/loose/script.py": "raise SystemExit",
        "broken.py": "import no_such_package",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.syspath_prepend(tmp_path)
    assert await names("walked") == ["Reports.send", "tidy", "wrapped"]
    assert await names(sys.modules["walked.deep.jobs"], "walked.deep") == ["Reports.send", "tidy"]
    async with running("walked") as registry:
        assert await (await registry.enqueue("Reports.send")).result() == "Reports.send"
    with pytest.raises(ConfigurationError, match=r"'broken' cannot be imported.*no_such_package"):
        await names("broken")


async def test_subclasses_inherit_jobs_even_through_an_override():
    class Base(ABC):
        @task
        @abstractmethod
        def sync(self): ...

        @task
        def ping(self):
            return type(self).__name__

    class Shop(Base):
        def sync(self):
            return "shop"

    class Quiet(Shop):
        sync = None

    async with running(Shop, Quiet) as registry:
        assert [job.name for job in await registry.jobs()] == ["Quiet.ping", "Shop.ping", "Shop.sync"]
        assert await (await registry.enqueue(Shop.sync)).result() == "shop"
        assert await (await registry.enqueue(Quiet().ping)).result() == "Quiet"
        with pytest.raises(JobNotFoundError, match=r"several jobs.*'Shop.ping', 'Quiet.ping'"):
            await registry.enqueue(Shop.ping)


async def test_decorators_go_above_or_below_others():
    def wrapped(function):
        @functools.wraps(function)
        def wrapper(*args, **kwargs):
            return function(*args, **kwargs)

        return wrapper

    def careless(function):
        return lambda *args, **kwargs: function(*args, **kwargs)

    class Jobs:
        @task
        @wrapped
        async def above(self, n: int):
            return n

        @wrapped
        @task
        async def below(self, n: int):
            return n

        @careless
        @task
        async def hidden(self, n: int):
            return n

        @task
        @staticmethod
        def static(n: int):
            return n

        @classmethod
        @task
        def on_class(cls, n: int):
            return n

    async with running(Jobs) as registry:
        for job in (Jobs.above, Jobs.below, Jobs.hidden, Jobs.static, Jobs.on_class):
            assert await (await registry.enqueue(job, 4)).result() == 4


def test_a_decorator_returns_its_function():
    def function(): ...

    assert cron("@daily")(function) is interval(5)(function) is task(function) is function


async def test_a_task_lends_its_options_to_the_schedules_beside_it(world):
    attempts = []

    @interval(10)
    @task(name="sync", retries=1, backoff=1)
    async def job():
        attempts.append(world.elapsed)
        raise ValueError

    registry = await world.start(job)
    await world.advance(15)
    assert ([each.name for each in await registry.jobs()], attempts) == (["sync"], [10, 11])


async def test_closures_of_one_function_keep_their_own_dependencies():
    def make(name):
        @task(name=name)
        async def job(value=Depends(lambda: name)):
            return value

        return job

    async with running(make("a"), make("b")) as registry:
        assert [await (await registry.enqueue(name)).result() for name in "ab"] == ["a", "b"]
