"""Workflows in real time: on every store, across nodes, and in child processes."""

import asyncio
import os
from datetime import date

import pytest

from fastapi_cron import INJECTED, Flow, RunFailedError, RunStateError, task
from fastapi_cron._engine.flows import replay
from fastapi_cron.stores import MemoryStore
from tests.flows import jobs
from tests.flows.support import recorded
from tests.servers import SHARED_STORES
from tests.support import eventually, running

DAY = date(2027, 3, 4)
PLAIN = jobs.everything, jobs.double


async def waits_for(run, reason):
    async def is_waiting():
        return (await run.refresh()).waiting_for == reason

    await eventually(is_waiting, 60)


@pytest.mark.parametrize("kind", ["memory", *SHARED_STORES])
async def test_a_workflow_with_every_kind_of_call(kind, url_of, namespace):
    async with running(*PLAIN, store=url_of(kind), namespace=namespace) as registry:
        run = await registry.enqueue(jobs.everything)
        await waits_for(run, "signal day")
        await run.signal(jobs.Day, DAY)
        assert await run.result(60) == (2, list(range(0, 60, 2)), DAY)
        assert [step.state for step in await run.steps()] == ["succeeded"] * 5
        assert len(await registry.runs(parent=run, limit=100)) == 31
        assert await registry.purge(jobs.everything) == 1
        assert await registry._owner.store.scan_all("journal/") == []


@pytest.mark.parametrize("kind", SHARED_STORES)
async def test_another_node_signals_and_then_finishes_a_workflow(kind, url_of, namespace):
    options = {"store": url_of(kind), "namespace": namespace}
    async with running(*PLAIN, **options) as first:
        run = await first.enqueue(jobs.everything)
        await waits_for(run, "signal day")
    async with running(*PLAIN, **options) as second:
        run = await second.get_run(run.id)
        await run.signal("day", "2027-03-04")
        assert (await run.result(60))[2] == DAY


async def test_workflows_and_steps_in_child_processes(sqlite_url):
    async with running(jobs, store=sqlite_url, processes=1) as registry:
        assert await (await registry.enqueue(jobs.with_child_step)).result(60) != os.getpid()
        for workflow in (jobs.async_in_child, jobs.def_in_child):
            run = await registry.enqueue(workflow)
            await waits_for(run, "signal day")
            await run.signal(jobs.Day, DAY)
            assert await run.result(60) == (2, DAY, 4, True)
            assert (await run.refresh()).attempt == 1

        refunded = await registry.enqueue(jobs.refund_in_child)
        with pytest.raises(RunFailedError, match="LookupError: no stock"):
            await refunded.result(60)
        with pytest.raises(RunStateError, match="already acted"):
            await refunded.retry()

        with pytest.raises(RunFailedError, match="twice"):
            await (await registry.enqueue(jobs.ambiguous_in_child)).result(60)


async def test_a_long_workflow_is_not_replayed_for_each_quick_step_on_another_node(monkeypatch):
    monkeypatch.setattr(replay, "LONG_JOURNAL", 5)
    monkeypatch.setattr(replay, "MICROSECONDS_PER_ENTRY", 10**6)
    jobs.long_row.executions = 0
    services = jobs.long_row, jobs.far
    store = MemoryStore()
    async with (
        running(*services, queues=["default"], store=store) as near,
        running(*services, store=store, queues=["far"]),
    ):
        assert await (await near.enqueue(jobs.long_row, 20)).result(60) == 190
    assert jobs.long_row.executions <= 6


async def test_a_call_that_a_real_timer_cancels_fails_the_run_before_it_takes_another_course():
    fallback = recorded("fallback")

    @task
    async def stuck():
        await asyncio.Event().wait()

    @task
    async def workflow(flow: Flow = INJECTED):
        try:
            async with asyncio.timeout(None) as limit:
                registry.once("execution:started", lambda _: limit.reschedule(asyncio.get_running_loop().time() + 0.05))
                await flow.step(stuck)
        except TimeoutError:
            await flow.step(fallback)

    async with running(workflow, stuck, fallback, shutdown_timeout=0) as registry:
        with pytest.raises(RunFailedError, match=r"asyncio\.timeout"):
            await (await registry.enqueue(workflow)).result(60)
    assert fallback.calls == []
