"""Jobs that take their dependencies from dishka."""

from collections.abc import Iterator

import pytest
from dishka import FromDishka, Provider, Scope, make_async_container, make_container, provide
from dishka.integrations.fastapi import FastapiProvider, inject, inject_sync, setup_dishka
from fastapi import Depends, FastAPI, Request

from fastapi_cron import INJECTED, task
from tests.support import running


class Session(list):
    closed = False


class Sessions(Provider):
    def __init__(self):
        super().__init__()
        self.made = []

    @provide(scope=Scope.REQUEST)
    def session(self, request: Request) -> Iterator[Session]:
        self.made.append(session := Session())
        yield session
        session.closed = True


@task
@inject
async def task_above(item: int, session: FromDishka[Session] = INJECTED):
    session.append(item)


@inject
@task
async def task_below(item: int, session: FromDishka[Session]):
    session.append(item)


@task
@inject
def on_thread(item: int, session: FromDishka[Session]):
    session.append(item)


@task
@inject_sync
def with_sync_container(item: int, session: FromDishka[Session]):
    session.append(item)


@inject
async def get_session(session: FromDishka[Session]):
    return session


class Orders:
    @task
    @inject
    async def add(self, item: int, session: FromDishka[Session], same=Depends(get_session)):
        assert same is session
        session.append(item)


@pytest.mark.parametrize("job", [task_above, task_below, on_thread, with_sync_container, Orders.add])
async def test_each_run_has_its_own_request_scope(job):
    app = FastAPI()
    sessions = Sessions()
    make = make_container if job is with_sync_container else make_async_container
    setup_dishka(make(sessions, FastapiProvider()), app)
    async with running(__name__, app=app) as registry:
        for item in (1, 2):
            await (await registry.enqueue(job, item=item)).result(20)
    assert sessions.made == [[1], [2]]
    assert all(session.closed for session in sessions.made)
