"""What cannot work in a child says so, with the remedy."""

from contextvars import ContextVar

import pytest
from fastapi import Depends, FastAPI
from starlette.datastructures import State

from fastapi_cron import ConfigurationError, RunFailedError, StoreError, task
from fastapi_cron.stores import MemoryStore
from tests.background import jobs
from tests.background.support import execute, result
from tests.support import Switchboard, running

late = None


class Service:
    @task(background=True)
    def work(self, session=Depends(jobs.get_session)):
        pass


async def faults(*services, **options):
    with pytest.raises(ConfigurationError) as caught:
        async with running(*services, **options):
            pass
    return caught.value.faults


async def test_jobs_that_a_child_cannot_import_are_all_refused_at_startup():
    @task(background=True)
    def closure():
        pass

    class Local:
        @task(background=True)
        def work(self):
            pass

    first, second, third = await faults(closure, Local, Service())
    assert first.startswith("closure: a background process cannot import ")
    assert second.startswith("Local.work: a background process cannot import ")
    assert all("top level of a module" in fault for fault in (first, second))
    assert "an instance of Service. List the class in services" in third


async def test_so_is_whatever_else_a_child_would_need():
    async def lifespan(app):
        yield

    app = FastAPI()
    app.dependency_overrides[jobs.get_session] = lambda: None
    options = {"dependencies": [Depends(lambda: None)], "propagate": [ContextVar("id")], "child_lifespan": lifespan}
    found = await faults(Service, app=app, **options)
    assert [fault.partition(": a background process cannot import ")[0] for fault in found] == [
        "dependencies",
        "propagate",
        "child_lifespan",
        "Service.work: dependency_overrides",
    ]


async def test_a_job_that_is_global_only_in_the_parent_fails_alone(monkeypatch):
    @task(background=True)
    def closure():
        pass

    monkeypatch.setitem(globals(), "late", closure)
    async with running(closure, jobs.pid) as registry:
        with pytest.raises(ConfigurationError, match="did not find the same late"):
            await execute(registry, closure)
        assert await execute(registry, jobs.pid)


async def test_state_that_only_the_parents_lifespan_made_points_to_child_lifespan():
    async def lifespan(app):
        app.state.pool = object()
        yield {"engine": object()}

    async with running(jobs.use_state, lifespan=lifespan) as registry:
        by_item = [("item", "engine")] if hasattr(State, "__getitem__") else []  # The oldest Starlette has no items.
        for how, name in (("request", "engine"), ("app", "pool"), *by_item):
            with pytest.raises(RunFailedError, match=f"'{name}' was made in the parent .*child_lifespan"):
                await result(registry, jobs.use_state, how=how)
        with pytest.raises(RunFailedError, match=r"AttributeError: .*typo"):
            await result(registry, jobs.use_state, how="typo")
        with pytest.raises(RunFailedError, match="KeyError"):
            await result(registry, jobs.use_state, how="global")
        (run,) = await registry.runs(limit=1)
        assert "Use child_lifespan" in run.attempts[0].traceback


async def test_no_scheduler_starts_in_a_child():
    async with running(jobs.start_a_scheduler) as registry:
        with pytest.raises(ConfigurationError, match="cannot start in a background process"):
            await execute(registry, jobs.start_a_scheduler)


async def test_a_child_starts_while_the_store_is_down_and_its_registry_says_so():
    line = Switchboard(MemoryStore())
    async with running(jobs.count_runs, store=line) as registry:
        job = await registry.add_interval("count", "1h", jobs.count_runs, distributed=False)
        line.cut()
        with pytest.raises(StoreError, match=r"^The store memory://[^:]* failed: ConnectionError: the line is cut"):
            await job.execute()
        line.mend()
        assert (await job.execute())["failed"] == 0


async def test_an_app_that_a_child_cannot_import_keeps_its_plain_settings():
    async with running(jobs.describe_app, app=FastAPI(title="Shop", version="2.1")) as registry:
        assert await execute(registry, jobs.describe_app) == ("Shop", "2.1")


async def test_the_routes_of_an_app_that_a_child_cannot_import_are_refused():
    async with running(jobs.list_paths, app=FastAPI()) as registry:
        with pytest.raises(ConfigurationError, match=r"has no routes.*top level of a module"):
            await execute(registry, jobs.list_paths)
