"""A run outlasts a child that cannot start, or that is killed from outside."""

import pytest

from fastapi_cron import RunFailedError
from fastapi_cron._engine.runs import outcomes
from tests.background import jobs
from tests.background.signs import leave_pid
from tests.background.support import result
from tests.support import eventually, heard, running


async def test_a_run_waits_for_a_child_that_can_start(folder):
    async with running(jobs.pid, child_lifespan=jobs.fragile_lifespan) as registry:
        endings = heard(registry, "execution:retrying", "execution:failed")
        run = await registry.enqueue(jobs.pid)
        await eventually(lambda: endings)
        assert "ConnectionError: no database" in (await run.refresh()).error
        leave_pid(folder, "mended")
        await run.result(30)
        assert [(each.number, each.outcome) for each in (await run.refresh()).attempts] == [(1, "succeeded")]


async def test_a_run_fails_once_no_child_has_started_for_too_long(folder, monkeypatch):
    monkeypatch.setattr(outcomes, "MISFIT_PATIENCE", 500)
    async with running(jobs.pid, child_lifespan=jobs.fragile_lifespan) as registry:
        with pytest.raises(RunFailedError, match="no database"):
            await result(registry, jobs.pid)


async def test_a_configuration_error_in_a_child_fails_the_run_at_once():
    async with running(jobs.pid, child_lifespan=jobs.misconfigured_lifespan) as registry:
        with pytest.raises(RunFailedError, match="no such setting"):
            await result(registry, jobs.pid)


async def test_the_run_of_a_killed_child_is_rescued():
    async with running(jobs.killed) as registry:
        run = await registry.enqueue(jobs.killed, 1)
        await run.result(30)
        assert [each.outcome for each in (await run.refresh()).attempts] == ["lost", "succeeded"]


async def test_a_run_whose_child_is_always_killed_fails_at_the_third_loss():
    async with running(jobs.killed) as registry:
        with pytest.raises(RunFailedError, match=r"three times in a row.*SIGKILL .*out-of-memory"):
            await result(registry, jobs.killed, times=9)


async def test_an_at_most_once_run_is_not_rescued_from_a_killed_child():
    async with running(jobs.killed_at_most_once) as registry:
        with pytest.raises(RunFailedError, match=r"SIGKILL.*at_most_once"):
            await result(registry, jobs.killed_at_most_once)
