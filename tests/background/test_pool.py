"""Crashes, healing, recycling and leaks."""

import asyncio
import gc
import logging
import os
import random
import signal
from collections import Counter
from contextlib import suppress

import psutil
import pytest

from fastapi_cron import ConfigurationError, RunFailedError
from fastapi_cron._processes import executor as parent
from fastapi_cron._processes import pool
from fastapi_cron._settings import read_settings
from tests.background import jobs
from tests.background.signs import leave_pid
from tests.background.support import descendants, execute, is_dead, pid_in, result
from tests.support import eventually, heard, running

CRASHES = {
    "segfault": r"killed by SIGSEGV \(Segmentation fault",
    "exit": "exited with code 0",
    "SIGTERM": "killed by SIGTERM",
}


@pytest.mark.usefixtures("either_way")
async def test_a_crash_fails_that_attempt_alone_with_its_cause_in_words(folder):
    async with running(jobs.crash, jobs.wait_for, processes=2) as registry:
        bystander = await registry.enqueue(jobs.wait_for, folder)
        survivor = await pid_in(folder, "waiting")
        for how, words in CRASHES.items():
            with pytest.raises(RunFailedError, match=f"ChildProcessError: The background process .*{words}"):
                await result(registry, jobs.crash, how=how)
        leave_pid(folder, "go")
        assert await bystander.result(30) == survivor


async def test_a_crashed_attempt_is_retried_with_its_checkpoint_in_a_new_child(caplog):
    async with running(jobs.crash_once) as registry:
        events = heard(registry, "process:started", "process:exited")
        run = await registry.enqueue(jobs.crash_once)
        assert await run.result(60) == 40
    assert "last words" in caplog.text
    assert [(each.type, each.run_id) for each in events] == [
        ("process:started", None),
        ("process:exited", run.id),
        ("process:started", None),
        ("process:exited", None),
    ]
    assert events[0].result == events[1].result != events[2].result == events[3].result


async def test_the_pool_heals_when_an_idle_child_or_the_fork_server_is_killed(folder, caplog):
    async with running(jobs.pid, jobs.wait_for) as registry:
        exits = heard(registry, "process:exited")
        os.kill(first := await result(registry, jobs.pid), signal.SIGKILL)
        await eventually(lambda: exits)
        assert f"{first} was killed by SIGKILL" in caplog.text

        run = await registry.enqueue(jobs.wait_for, folder)
        second = await pid_in(folder, "waiting")
        psutil.Process(second).parent().kill()
        await eventually(lambda: is_dead(second))
        leave_pid(folder, "go")
        await run.result(30)
        assert "its fork server had died" in (await run.refresh()).attempts[0].error
        assert await result(registry, jobs.pid) not in (first, second)


async def test_the_pool_backs_off_while_children_cannot_start_and_recovers(folder, caplog, monkeypatch):
    monkeypatch.setattr(pool, "FIRST_PAUSE", 0.05)
    async with running(jobs.pid, child_lifespan=jobs.fragile_lifespan) as registry:
        for _ in range(3):
            with pytest.raises(ConnectionError, match="no database"):
                await execute(registry, jobs.pid)
        leave_pid(folder, "mended")
        assert await execute(registry, jobs.pid)
    assert [record.args[0] for record in caplog.records if "could not start" in record.msg] == [0.05, 0.1, 0.2]


async def test_a_child_that_never_becomes_ready_is_given_up(folder, monkeypatch):
    monkeypatch.setattr(parent, "START_LIMIT", 0.2)
    async with running(jobs.pid, child_lifespan=jobs.endless_lifespan) as registry:
        with pytest.raises(ChildProcessError, match="was not ready"):
            await execute(registry, jobs.pid)


async def test_children_start_on_need_up_to_the_limit_and_retire_when_idle(folder, monkeypatch):
    monkeypatch.setattr(pool, "IDLE", 0.1)
    before = descendants()
    async with running(jobs.wait_for, processes=2) as registry:
        assert descendants() <= before
        runs = await registry.enqueue_many(jobs.wait_for, [{"folder": folder, "name": name} for name in "abcde"])
        pids = {await pid_in(folder, name) for name in "ab"}
        leave_pid(folder, "go")
        assert {await run.result(30) for run in runs} == pids
        await eventually(lambda: descendants() <= before)
        assert await result(registry, jobs.wait_for, folder=folder) not in pids


async def test_a_child_is_recycled_after_so_many_runs_or_above_a_size():
    async with running(jobs.hoard, max_runs_per_process=3, max_process_memory="150MB") as registry:
        pids = [await result(registry, jobs.hoard, megabytes=size) for size in (0, 0, 0, 0, 150, 0)]
    assert [pids.index(pid) for pid in pids] == [0, 0, 0, 3, 3, 5]


@pytest.mark.parametrize(("text", "size"), [("500MB", 500_000_000), (" 1.5 gib ", 3 << 29), ("2000000", 2_000_000)])
def test_recycling_is_read_from_the_environment(monkeypatch, text, size):
    monkeypatch.setenv("FASTAPI_CRON_MAX_PROCESS_MEMORY", text)
    monkeypatch.setenv("FASTAPI_CRON_MAX_RUNS_PER_PROCESS", "7")
    settings = read_settings({}, [])
    assert (settings.max_process_memory, settings.max_runs_per_process) == (size, 7)


@pytest.mark.parametrize("size", [500, "lots", -1, True])
async def test_a_memory_size_that_cannot_be_meant_is_refused(size):
    with pytest.raises(ConfigurationError, match=r'max_process_memory: .*"500MB"'):
        async with running(max_process_memory=size):
            pass


async def test_a_job_may_have_a_process_pool_of_its_own(caplog):
    caplog.set_level(logging.INFO, jobs.log.name)
    async with running(jobs.fork_workers) as registry:
        assert await result(registry, jobs.fork_workers) == [1, 2]


async def test_descriptors_children_and_memory_stay_flat_under_random_kills(monkeypatch):
    """Set BACKGROUND_RUNS=10000 for the long form."""
    total, chance, process = int(os.environ.get("BACKGROUND_RUNS", 800)), random.Random(5), psutil.Process()
    monkeypatch.setattr(pool, "FIRST_PAUSE", 0.001)
    monkeypatch.setattr(logging.getLogger("fastapi_cron"), "disabled", True)  # pytest keeps every record.
    async with running(jobs.work, processes=2) as registry:
        job, live, outcomes = await registry.get(jobs.work), set(), Counter()
        rescues = heard(registry, "execution:rescued")
        registry.on("process:started", lambda event: live.add(event.result))
        registry.on("process:exited", lambda event: live.remove(event.result))

        async def churn(runs):
            for _ in range(runs // 4):
                batch = asyncio.gather(*(job.execute() for _ in range(4)), return_exceptions=True)
                if live and chance.random() < 0.03:
                    with suppress(ProcessLookupError):
                        os.kill(chance.choice(sorted(live)), signal.SIGKILL)
                for outcome in await batch:
                    outcomes[type(outcome)] += 1

        async def measure():
            await eventually(lambda: not node._background._starting)
            for pid in list(live):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            await eventually(lambda: not live)
            outcomes["rescued"] += len(rescues)
            rescues.clear()
            gc.collect()
            return process.num_fds(), len(descendants()), len(gc.get_objects()), process.memory_info().rss

        node = registry._owner
        await churn(400)
        before = await measure()
        await churn(total)
        after = await measure()
    assert outcomes["rescued"] > 0
    assert outcomes[bytes] > total * 0.9
    assert after[0] <= before[0]
    assert after[1] <= before[1]
    assert after[2] - before[2] < 500
    assert after[3] - before[3] < 5_000_000


@pytest.mark.parametrize(("cpus", "processes"), [(1, 1), (3, 3), (64, 4)])
def test_there_is_a_child_for_each_usable_cpu_up_to_four(monkeypatch, cpus, processes):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cpus), raising=False)
    assert read_settings({}, []).processes == processes


async def test_local_coordinated_and_added_schedules_run_in_a_child():
    class Always:
        async def should_run(self, key, lease):
            return True

        async def on_complete(self, key): ...

    schedules = [{"job": jobs.pid, "every": 0.05, "name": "local", "distributed": False, "coordinator": None}]
    async with running(
        jobs.at_startup, jobs.often, jobs.pid, coordinator=Always(), schedules=schedules, processes=1
    ) as registry:
        events = heard(registry, "execution:finished")
        await registry.add_timeout("added", 0, jobs.pid)
        await eventually(lambda: {each.job for each in events} == {"at_startup", "often", "local", "added"}, 60)
    assert {psutil.Process().pid, None}.isdisjoint(each.result for each in events)
