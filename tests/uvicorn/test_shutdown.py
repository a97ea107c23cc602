"""What becomes of runs when real uvicorn is stopped, politely or not."""

import asyncio
import signal
from contextlib import contextmanager

import httpx
import pytest

from fastapi_cron import ScheduleModule, interval, task
from tests.serving import uvicorn
from tests.support import eventually, running, wait_until

JOBS = ["on_loop", "on_thread", "in_child"]


@pytest.fixture
def serve(tmp_path):
    return lambda patience, *flags: uvicorn("tests.uvicorn.stopping:app", tmp_path, *flags, env={"PATIENCE": patience})


@pytest.fixture
def marks(tmp_path):
    return lambda what: len(list(tmp_path.glob(f"{what}.*")))


def begin_each_job(server, marks):
    ids = [server.post(f"/enqueue/{job}").json() for job in JOBS]
    wait_until(lambda: marks("began") == len(JOBS), 60)
    return ids


@contextmanager
def open_stream(server):
    with httpx.stream("GET", f"{server.url}/stream", trust_env=False):
        yield


async def once_not_running(registry, ids):
    async def settled():
        runs = [await registry.get_run(each) for each in ids]
        return all(run.state != "running" for run in runs) and runs

    return await eventually(settled)


async def after_rescue(url, ids):
    """The runs, once a node that lacks their jobs has taken back those that were left running."""
    async with running(store=url, lease="1s") as registry:
        return await once_not_running(registry, ids)


def states(runs):
    return {run.job: run.state for run in runs}


def outcomes(runs):
    return {run.job: [each.outcome for each in run.attempts] for run in runs}


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
async def test_a_second_ctrl_c_hands_runs_back(serve, marks, sqlite_url, loop):
    with serve("10m", "--loop", loop) as server:
        ids = begin_each_job(server, marks)
        with open_stream(server):
            server.process.send_signal(signal.SIGINT)
            wait_until(lambda: "Waiting for connections" in server.log)
            server.process.send_signal(signal.SIGINT)
        server.process.wait(30)  # On some loops, even a forced exit waits for the connection to close.
    runs = await after_rescue(sqlite_url, ids)
    assert states(runs) == dict.fromkeys(JOBS, "queued")
    assert outcomes(runs) == {job: ["released"] for job in JOBS}


async def test_a_second_ctrl_c_hands_runs_back_while_the_lifespan_waits_for_them(serve, marks, sqlite_url):
    with serve("10m") as server:
        ids = begin_each_job(server, marks)
        server.process.send_signal(signal.SIGINT)
        wait_until(lambda: "Waiting for application shutdown" in server.log)
        server.process.send_signal(signal.SIGINT)
        server.process.wait(30)
    assert outcomes(await after_rescue(sqlite_url, ids)) == {job: ["released"] for job in JOBS}


async def test_a_supervisors_sigterm_after_ctrl_c_leaves_runs_their_time(serve, marks, sqlite_url, tmp_path):
    with serve("10m") as server, open_stream(server):
        run_id = server.post("/enqueue/on_loop").json()
        wait_until(lambda: marks("began"))
        server.process.send_signal(signal.SIGINT)
        server.process.terminate()
        wait_until(lambda: "Waiting for connections" in server.log)
        (tmp_path / "finish").touch()
        async with ScheduleModule(store=sqlite_url).connect() as client:
            assert outcomes(await once_not_running(client, [run_id])) == {"on_loop": ["succeeded"]}


async def test_runs_are_rescued_when_another_job_exits_the_process(serve, marks, sqlite_url):
    with serve("10m") as server:
        ids = begin_each_job(server, marks)
        async with ScheduleModule(store=sqlite_url, services=[task(name="leave")(lambda: None)]).connect() as client:
            culprit = await client.enqueue("leave")
        server.process.wait(30)
    runs = await after_rescue(sqlite_url, [*ids, culprit.id])
    assert states(runs) == dict.fromkeys([*JOBS, "leave"], "queued")
    assert outcomes(runs)["leave"] == ["lost"], "a job that ends its process every time must be blamed in the end"


async def test_long_runs_survive_three_deploys(serve, marks, sqlite_url, tmp_path):
    ids = []
    for deploy in (1, 2, 3):
        with serve("0s") as server:
            ids = ids or begin_each_job(server, marks)
            wait_until(lambda deploy=deploy: marks("began") == deploy * len(JOBS), 60)
            server.terminate()
    runs = await after_rescue(sqlite_url, ids)
    assert states(runs) == dict.fromkeys(JOBS, "queued")
    assert outcomes(runs) == {job: ["released"] * 3 for job in JOBS}
    assert {run.attempt for run in runs} == {1}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=lambda number: number.name)
async def test_runs_are_handed_back_while_a_stream_keeps_the_server_waiting(serve, marks, sqlite_url, number):
    with serve("100ms") as server, open_stream(server):
        on_loop, on_thread, in_child = begin_each_job(server, marks)
        server.process.send_signal(number)
        async with ScheduleModule(store=sqlite_url).connect() as client:
            handed_back = await once_not_running(client, [on_loop, in_child])
        assert states(handed_back) == {"on_loop": "queued", "in_child": "queued"}
        wait_until(lambda: "did not stop when told to" in server.log)
        assert server.process.poll() is None
        # The thread is still executing, so its run must not start elsewhere yet.
        async with running(store=sqlite_url, lease="1s") as other:
            assert (await other.get_run(on_thread)).state == "running"
    assert outcomes(await after_rescue(sqlite_url, [on_thread])) == {"on_thread": ["released"]}


async def test_nothing_starts_while_a_stream_keeps_the_server_waiting(serve, marks, sqlite_url, tmp_path):
    with serve("10m") as server, open_stream(server):
        for job in ("stored_tick", "local_tick"):
            server.post(f"/start/{job}").raise_for_status()
            wait_until(lambda job=job: marks(job))
        late = asyncio.create_task(asyncio.to_thread(server.post, "/late"))
        await eventually(lambda: marks("request"))
        server.process.terminate()
        await eventually(lambda: "Waiting for connections" in server.log)
        (tmp_path / "proceed").touch()
        run_id = (await late).json()
        before = marks("stored_tick"), marks("local_tick")
        # Another node's timer measures the time in which the stopping node would have fired ten times.
        fires = []
        async with running(interval("50ms", name="clock")(lambda: fires.append(1)), store=sqlite_url) as other:
            await eventually(lambda: len(fires) >= 10)
            assert (await other.get_run(run_id)).state == "queued"
        assert (marks("stored_tick"), marks("local_tick")) == before
