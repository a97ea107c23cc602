"""Time limits, cancellation and shutdown."""

import os
import signal

import psutil
import pytest

from fastapi_cron import RunCancelledError, ScheduleModule
from fastapi_cron._processes.handle import HURRY, INTERRUPT, RETIRE
from fastapi_cron.stores import MemoryStore
from tests.background import jobs
from tests.background.signs import leave_pid
from tests.background.support import is_dead, pid_in, result
from tests.support import eventually, heard, running


def test_every_staged_stop_fits_in_five_seconds():
    assert all(0 < stages.terminate < stages.kill < 5 for stages in (HURRY, INTERRUPT, RETIRE))


async def test_a_job_that_spins_past_its_time_limit_is_killed_and_the_next_fire_runs(folder):
    async with running(jobs.spin_the_first_time) as registry:
        failures, successes = heard(registry, "execution:failed"), heard(registry, "execution:finished")
        await eventually(lambda: successes, 60)
        run = await registry.get_run(failures[0].run_id)
    spinner = await pid_in(folder, "child")
    assert isinstance(failures[0].error, TimeoutError)
    assert "time limit" in run.error
    assert "killed by SIGTERM" in run.attempts[0].traceback
    assert not psutil.pid_exists(spinner)
    assert successes[0].result not in (None, spinner)


async def test_the_time_limit_leaves_out_the_start_of_the_child_and_its_singletons():
    async with running(jobs.quick, child_lifespan=jobs.slow_lifespan) as registry:
        assert await result(registry, jobs.quick) == "in time"


async def test_cancel_kills_a_child_that_ignores_everything_and_its_grandchild(folder):
    async with running(jobs.stubborn) as registry:
        exits = heard(registry, "process:exited")
        run = await registry.enqueue(jobs.stubborn, folder)
        child, grandchild = await pid_in(folder, "child"), await pid_in(folder, "grandchild")
        await run.cancel()
        with pytest.raises(RunCancelledError):
            await run.result(30)
        assert not psutil.pid_exists(child)
        await eventually(lambda: not psutil.pid_exists(grandchild))
    assert [(each.result, each.run_id) for each in exits] == [(child, run.id)]
    assert signal.SIGKILL.name in exits[0].reason


@pytest.mark.usefixtures("either_way")
async def test_shutdown_kills_and_reaps_a_child_that_ignores_everything_and_hands_its_run_back(folder, monkeypatch):
    monkeypatch.setattr("fastapi_cron._engine.node.UNWIND", 30)
    module = ScheduleModule(services=[jobs.stubborn], store=MemoryStore(), shutdown_timeout=0)
    async with module.run() as registry:
        run = await registry.enqueue(jobs.stubborn, folder)
        child, grandchild = await pid_in(folder, "child"), await pid_in(folder, "grandchild")
    assert not psutil.pid_exists(child)
    await eventually(lambda: is_dead(grandchild))
    async with module.connect() as registry:
        run = await registry.get_run(run.id)
    assert (run.state, [each.outcome for each in run.attempts]) == ("queued", ["released"])


@pytest.mark.usefixtures("patient")
async def test_a_job_that_heeds_the_message_unwinds_and_still_leaves_no_grandchild(folder, caplog):
    async with running(jobs.sleep_beside_a_grandchild, jobs.poll) as registry:
        exits = heard(registry, "process:exited")
        runs = [await registry.enqueue(job, folder) for job in (jobs.sleep_beside_a_grandchild, jobs.poll)]
        for run, sign in zip(runs, ("grandchild", "child"), strict=True):
            pid = await pid_in(folder, sign)
            await run.cancel()
            with pytest.raises(RunCancelledError):
                await run.result(30)
            await eventually(lambda pid=pid: not psutil.pid_exists(pid))
        assert (await runs[1].refresh()).data == {"stopped": "in good order"}
    assert "teardown saw RunCancelledError" in caplog.text
    assert all(each.reason.endswith("exited with code 0.") for each in exits)


async def test_a_run_that_is_waiting_for_a_child_is_cancelled_without_harming_any(folder):
    async with running(jobs.wait_for, jobs.pid, processes=1) as registry:
        first = await registry.enqueue(jobs.wait_for, folder)
        child, second = await pid_in(folder, "waiting"), await registry.enqueue(jobs.pid)
        await second.cancel()
        with pytest.raises(RunCancelledError):
            await second.result(30)
        leave_pid(folder, "go")
        assert await first.result(30) == await result(registry, jobs.pid) == child


@pytest.mark.parametrize("stage", ["fork server", "lifespan"])
async def test_shutdown_does_not_wait_for_a_child_that_is_starting(folder, stage):
    async with running(jobs.pid, child_lifespan=jobs.endless_lifespan, shutdown_timeout=0) as registry:
        events = heard(registry, "execution:started", "execution:retrying")
        await registry.enqueue(jobs.pid)
        await (pid_in(folder, "child") if stage == "lifespan" else eventually(lambda: events))
    assert "handed back" in events[-1].reason


async def test_sigterm_to_the_whole_tree_of_processes_hands_a_run_back(folder):
    async with running(jobs.wait_for) as registry:
        run = await registry.enqueue(jobs.wait_for, folder)
        events, child = heard(registry, "process:exited"), await pid_in(folder, "waiting")
        server = psutil.Process(child).ppid()
        os.kill(child, signal.SIGTERM)
        os.kill(server, signal.SIGTERM)
        await eventually(lambda: events)
        leave_pid(folder, "go")
        assert await run.result(60) != child
        assert [(each.number, each.outcome) for each in (await run.refresh()).attempts] == [
            (1, "released"),
            (1, "succeeded"),
        ]


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize(("looks", "outcome"), [(False, "succeeded"), (True, "released")])
async def test_a_child_that_returns_during_shutdown_has_succeeded_unless_it_saw_that(
    folder, monkeypatch, looks, outcome
):
    monkeypatch.setattr("fastapi_cron._engine.node.UNWIND", 30)
    module = ScheduleModule(services=[jobs.outlast], store=MemoryStore(), shutdown_timeout=0)
    async with module.run() as registry:
        run = await registry.enqueue(jobs.outlast, folder, looks)
        await pid_in(folder, "child")
    async with module.connect() as registry:
        run = await registry.get_run(run.id)
        assert [each.outcome for each in run.attempts] == [outcome]
        assert looks or await run.result() == "done"
