"""A registry to hand to a job that a test calls directly."""

import pytest
from sqlalchemy import create_engine
from sqlalchemy.orm import Session

from fastapi_cron import INJECTED, ArgumentError, SchedulerRegistry, task
from fastapi_cron.testing import FakeRegistry


@task
def send(user_id: int):
    raise AssertionError("nothing runs")


@task
async def invite(user_id: int, registry: SchedulerRegistry = INJECTED):
    await registry.using(delay="1h").enqueue(send, user_id)


@task
def invite_on_thread(user_id: int, registry: SchedulerRegistry = INJECTED):
    registry.sync.enqueue(send, user_id)


async def test_it_keeps_what_an_async_job_enqueues():
    async with FakeRegistry(services=[send]) as registry:
        await invite(7, registry)
        (run,) = await registry.runs()
    assert (run.job, run.kwargs, run.state) == ("send", {"user_id": 7}, "queued")


def test_it_keeps_what_a_def_job_enqueues():
    with FakeRegistry(services=[send]) as registry:
        invite_on_thread(7, registry)
        (run,) = registry.sync.runs()
    assert (run.job, run.kwargs, run.state) == ("send", {"user_id": 7}, "queued")


def test_it_refuses_the_arguments_that_a_real_registry_refuses():
    with pytest.raises(ArgumentError, match="user_id"), FakeRegistry(services=[send]) as registry:
        invite_on_thread("seven", registry)


def test_it_leaves_the_configured_store_alone(monkeypatch, tmp_path, sqlite_url):
    monkeypatch.setenv("FASTAPI_CRON_STORE", sqlite_url)
    with FakeRegistry(services=[send]) as registry:
        invite_on_thread(7, registry)
    assert list(tmp_path.iterdir()) == []


def test_it_follows_a_session():
    engine = create_engine("sqlite://", connect_args={"check_same_thread": False})
    with FakeRegistry(services=[send]) as registry, Session(engine) as session:
        for user_id, end in ((1, session.rollback), (2, session.commit)):
            registry.sync.using(session=session).enqueue(send, user_id)
            end()
        assert [run.kwargs for run in registry.sync.runs()] == [{"user_id": 2}]
    engine.dispose()
