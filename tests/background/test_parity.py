"""A job behaves in a child as it does in the parent."""

import asyncio
import logging
import os
import threading
from contextlib import asynccontextmanager
from contextvars import ContextVar
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID, uuid4

import pytest
from anyio import from_thread
from fastapi import Depends, FastAPI, Request
from pydantic import BaseModel

from fastapi_cron import (
    INJECTED,
    ConfigurationError,
    JobContext,
    NotRunningError,
    Retry,
    SchedulerRegistry,
    cron,
    current_job,
    interval,
    singleton,
    task,
)
from tests.background.support import execute, result
from tests.support import eventually, heard, running

log = logging.getLogger("shop.reports")
request_id = ContextVar("request_id", default="none")
tenant = ContextVar("tenant", default="none")


class Tracing:
    span = ContextVar("span", default="none")


def note(line):
    with Path(os.environ["NOTES"]).open("a") as file:
        file.write(f"{line}\n")


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTES", str(path := tmp_path / "notes"))
    path.touch()
    return lambda: path.read_text().splitlines()


class Order(BaseModel):
    id: UUID
    placed: datetime


def get_session():
    note("open")
    try:
        yield os.getpid()
    except Exception as error:
        note(f"saw {error!r}")
        raise
    finally:
        note("close")


class Reports:
    def __init__(self, session=Depends(get_session)):
        self.session = session

    @task(background=True)
    def build(self, order: Order) -> tuple[int, Order]:
        return self.session, order

    @task(background=True)
    async def fail(self):
        raise KeyError("sku")

    @task(background=True)
    @staticmethod
    def static():
        return os.getpid()

    @task(background=True)
    @classmethod
    def of_class(cls):
        return cls.__name__


@pytest.mark.usefixtures("either_way")
async def test_dependencies_are_built_and_torn_down_in_one_reused_child(notes):
    order = Order(id=uuid4(), placed=datetime.now(UTC))
    async with running(Reports) as registry:
        pid, arrived = await result(registry, Reports.build, order=order)
        with pytest.raises(KeyError):
            await execute(registry, Reports.fail)
        assert await result(registry, Reports.static) == pid != os.getpid()
        assert await result(registry, Reports.of_class) == "Reports"
    assert arrived == order
    assert notes() == ["open", "close", "open", "saw KeyError('sku')", "close"]


@singleton
class Model:
    def __init__(self, request: Request):
        self.weights, self.uses = request.state.weights, 0

    def __enter__(self):
        note("model in")

    def __exit__(self, *_):
        note("model out")


@asynccontextmanager
async def load_weights(app):
    note("lifespan in")
    app.state.device = "cpu"
    app.dependency_overrides[get_session] = lambda: "the child's own"
    yield {"weights": os.getpid()}
    note("lifespan out")


@task(background=True)
def predict(request: Request, model: Model = Depends(), session=Depends(get_session)):
    assert session == "the child's own"
    model.uses += 1
    return model.weights == os.getpid(), model.uses, request.app.state.device


@pytest.mark.usefixtures("patient")
async def test_a_child_has_its_own_lifespan_and_singletons_which_the_parent_does_not_build(notes):
    async with running(predict, child_lifespan=load_weights) as registry:
        assert notes() == []
        assert [await execute(registry, predict) for _ in range(2)] == [(True, 1, "cpu"), (True, 2, "cpu")]
    assert notes() == ["lifespan in", "model in", "model out", "lifespan out"]


async def enter_tenant():
    tenant.set(f"tenant of {current_job().job}")
    yield


@task(background=True)
def read_variables():
    return request_id.get(), Tracing.span.get(), tenant.get()


async def test_module_dependencies_and_propagated_variables_reach_the_job():
    options = {"dependencies": [Depends(enter_tenant)], "propagate": [request_id, Tracing.span]}
    async with running(read_variables, **options) as registry:

        async def in_a_request():
            request_id.set("r1")
            Tracing.span.set("s1")
            return await execute(registry, read_variables)

        assert await asyncio.create_task(in_a_request()) == ("r1", "s1", "tenant of read_variables")
        assert await execute(registry, read_variables) == ("none", "none", "tenant of read_variables")


def hide(function):
    def wrapper():
        return function()

    return wrapper


@task(background=True)
def plain():
    seen = request_id.get(), tenant.get(), from_thread.run(asyncio.sleep, 0, "loop"), asyncio.run(asyncio.sleep(0, 1))
    tenant.set("left behind")
    return seen


@task(background=True, name="hidden")
@hide
async def hidden():
    await asyncio.sleep(0)
    return current_job().job


async def test_a_plain_function_runs_on_a_worker_thread_with_a_fresh_context():
    async with running(plain, hidden, propagate=[request_id]) as registry:
        token = request_id.set("r2")
        assert await execute(registry, plain) == ("r2", "none", "loop", 1)
        request_id.reset(token)
        assert await execute(registry, plain) == ("none", "none", "loop", 1)
        assert await execute(registry, hidden) == "hidden"


@task(background=True, retries=1, backoff=0, retry_on=KeyError)
def resume(ctx: JobContext):
    ctx.data.setdefault("seen", []).append([ctx.attempt, ctx.last_attempt])
    ctx.progress(25 * len(ctx.data["seen"]), "working")
    ctx.data["after progress"] = len(ctx.data["seen"])
    if len(ctx.data["seen"]) == 1:
        raise Retry(after=0.001)
    if ctx.attempt == 1:
        raise KeyError
    return ctx.job, ctx.run_id, ctx.cancelled, current_job() is ctx


@cron("0 0 1 1 *", timezone="Asia/Tokyo", background=True)
async def yearly(ctx: JobContext):
    ctx.reschedule(ctx.now().replace(microsecond=0) + timedelta(minutes=5))
    return ctx.scheduled_at, ctx.now()


async def test_all_of_the_job_context_works():
    async with running(resume, yearly) as registry:
        reports = heard(registry, "execution:progress")
        run = await registry.enqueue(resume)
        assert await run.result(60) == ["resume", run.id, False, True]
        run = await run.refresh()
        assert run.data == {"seen": [[1, False], [1, False], [2, True]], "after progress": 3}
        assert [each.outcome for each in run.attempts] == ["deferred", "failed", "succeeded"]
        assert [(each.progress, each.message) for each in reports] == [(n, "working") for n in (25, 50, 75)]

        scheduled_at, now = await execute(registry, yearly)
        job = await registry.get(yearly)
        assert scheduled_at == (await job.last_run()).scheduled_at <= now
        assert str(scheduled_at.tzinfo) == str(now.tzinfo) == "Asia/Tokyo"
        assert abs(job.next_run() - now - timedelta(minutes=5)) < timedelta(minutes=1)


@task
def receipt(order: Order) -> int:
    return os.getpid()


@task(background=True)
async def fan_out(registry: SchedulerRegistry = Depends()):
    run = await registry.enqueue(receipt, Order(id=uuid4(), placed=datetime.now(UTC)))
    local = await registry.enqueue("local", 2)
    await registry.add_interval("added", 0.01, "local", kwargs={"number": 3}, max_executions=1)
    await (await registry.get(yearly)).stop()
    with pytest.raises(NotRunningError, match="this process's timer"):
        await registry.add_interval("mine", 1, receipt, kwargs=run.kwargs, distributed=False)
    with pytest.raises(ConfigurationError, match="session="):
        await registry.using(session=object()).enqueue("local", 1)
    return await run.result(30), await local.result(30), [job.name for job in await registry.jobs()]


@task(background=True)
def cancel_itself(ctx: JobContext = INJECTED, registry: SchedulerRegistry = Depends()):
    registry.sync.get_run(ctx.run_id).cancel()
    while not ctx.cancelled:
        threading.Event().wait(0.01)


async def test_registry_calls_go_over_the_pipe_and_the_parent_acts_on_them_without_polling():
    numbers = []

    @task(name="local")
    def local(number: int):
        numbers.append(number)
        return number * 2

    async with running(fan_out, receipt, local, yearly, cancel_itself, poll_interval="1h") as registry:
        stops = heard(registry, "job:stopped")
        pid, doubled, names = await execute(registry, fan_out)
        assert (pid, doubled) == (os.getpid(), 4)
        assert names == ["added", "cancel_itself", "fan_out", "local", "receipt", "yearly"]
        assert [each.job for each in stops] == ["yearly"]
        assert await (await registry.get(yearly)).status() == "stopped"
        await eventually(lambda: numbers == [2, 3])

        cancellations = heard(registry, "execution:cancelled")
        await registry.enqueue(cancel_itself)
        await eventually(lambda: cancellations)


@interval("1h", distributed=False, background=True)
def chatty():
    log.debug("too fine")
    log.info("%d orders", 3, extra={"shop": "north", "lock": threading.Lock()})
    thread = threading.Thread(target=log.warning, args=["from a thread"])
    thread.start()
    thread.join()
    try:
        raise ValueError("bad row")
    except ValueError:
        log.exception("skipped")
    return current_job().run_id


async def test_log_records_reach_the_parents_handlers_with_the_job_and_run_id(caplog):
    caplog.set_level(logging.INFO, log.name)
    caplog.handler.addFilter(stamp := lambda record: setattr(record, "request", request_id.get()) or True)
    async with running(chatty, propagate=[request_id]) as registry:
        token = request_id.set("r3")
        run_id = await execute(registry, chatty)
        request_id.reset(token)
    caplog.handler.removeFilter(stamp)
    records = [record for record in caplog.records if record.name == log.name]
    assert [record.getMessage() for record in records] == ["3 orders", "from a thread", "skipped"]
    assert {(record.job, record.run_id, record.request) for record in records} == {("chatty", run_id, "r3")}
    assert (records[0].shop, records[0].funcName) == ("north", "chatty")
    assert "ValueError: bad row" in caplog.text


def get_mailer():
    return "real"


def get_fake_mailer():
    return "fake"


app = FastAPI(title="Shop")
app.dependency_overrides[get_mailer] = lambda: "set at import"


@task(background=True)
def mail(request: Request, mailer=Depends(get_mailer)):
    return request.app.title, mailer


async def test_a_child_has_the_app_and_follows_its_overrides(monkeypatch):
    async with running(mail, app=app) as registry:
        assert await execute(registry, mail) == ("Shop", "set at import")
        monkeypatch.setitem(app.dependency_overrides, get_mailer, get_fake_mailer)
        assert await execute(registry, mail) == ("Shop", "fake")
        monkeypatch.delitem(app.dependency_overrides, get_mailer)
        assert await execute(registry, mail) == ("Shop", "real")
        monkeypatch.setitem(app.dependency_overrides, get_mailer, lambda: "not the one set at import")
        with pytest.raises(ConfigurationError, match="cannot import the override of get_mailer"):
            await execute(registry, mail)


async def test_an_app_from_a_factory_works_and_no_override_is_silently_dropped():
    made = FastAPI()
    made.dependency_overrides[get_mailer] = get_fake_mailer
    async with running(mail, app=made) as registry:
        assert await execute(registry, mail) == ("FastAPI", "fake")
        made.dependency_overrides[get_mailer] = lambda: "local"
        with pytest.raises(ConfigurationError, match="cannot import the override of get_mailer"):
            await execute(registry, mail)
