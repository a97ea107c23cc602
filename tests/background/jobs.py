"""Background jobs for several test modules. A child imports this quickly, as it needs no test library."""

import asyncio
import builtins
import ctypes
import faulthandler
import logging
import multiprocessing
import os
import resource
import signal
import subprocess
import threading
import time
from pathlib import Path
from types import SimpleNamespace

from fastapi import Depends, Request
from pydantic import BaseModel

from fastapi_cron import INJECTED, ConfigurationError, JobContext, SchedulerRegistry, interval, singleton, task, timeout
from tests.background.signs import leave_pid, read_pid, spin_in_c

log = logging.getLogger("tests.background.jobs")
kept, models = [], {}


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"declined with {code}")
        self.code, self.lock = code, threading.Lock()


@task(background=True)
def pid():
    return os.getpid()


@task(background=True, retries=1, backoff=0, retry_on=Declined)
def decline():
    try:
        return 1 / 0
    except ZeroDivisionError as cause:
        raise Declined(code=51) from cause


@task(background=True)
def throw(name: str):
    raise getattr(builtins, name, asyncio.CancelledError)


@task(background=True)
def give_lock():
    return threading.Lock()


@task(background=True)
def give_object():
    return SimpleNamespace(code=7)


@task(background=True)
def give_local_model():
    class Local(BaseModel):
        total: int

    return Local(total=3)


@task(background=True)
def wait_for(folder: Path, name: str = "waiting"):
    leave_pid(folder, name)
    while not read_pid(folder, "go"):
        time.sleep(0.01)
    return os.getpid()


@task(background=True)
def crash(how: str):
    faulthandler.disable()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if how == "segfault":
        ctypes.string_at(0)
    elif how == "exit":
        os._exit(0)
    os.kill(os.getpid(), getattr(signal, how))
    time.sleep(60)


@task(background=True, retries=1, backoff=0)
def crash_once(ctx: JobContext = INJECTED):
    if ctx.attempt == 1:
        ctx.data["row"] = 40
        ctx.checkpoint()
        log.warning("last words")
        os._exit(1)
    return ctx.data["row"]


@task(background=True)
def hoard(megabytes: int):
    kept.append(b"x" * (megabytes * 1_000_000))
    return os.getpid()


@task(background=True)
def stubborn(folder: Path):
    """Neither it nor its own child heeds anything but SIGKILL."""
    # The signal module works only on the main thread.
    ctypes.CDLL(None).signal(signal.SIGTERM, ctypes.c_void_p(signal.SIG_IGN))
    kept.append(grandchild := subprocess.Popen(["sleep", "600"]))
    leave_pid(folder, "grandchild", grandchild.pid)
    leave_pid(folder, "child")
    spin_in_c()


@interval(0.1, background=True, time_limit=0.5)
def spin_the_first_time():
    if not read_pid(folder := os.environ["FOLDER"], "child"):
        leave_pid(folder, "child")
        spin_in_c()
    return os.getpid()


def get_session():
    try:
        yield
    except Exception as error:
        log.warning("teardown saw %s", type(error).__name__)
        raise


@task(background=True)
async def sleep_beside_a_grandchild(folder: Path, session: None = Depends(get_session)):
    leave_pid(folder, "grandchild", (await asyncio.create_subprocess_exec("sleep", "600")).pid)
    await asyncio.sleep(600)


@task(background=True)
def poll(folder: Path, ctx: JobContext = INJECTED):
    leave_pid(folder, "child")
    ctx.data["stopped"] = "in good order"
    while True:
        ctx.raise_if_cancelled()
        time.sleep(0.01)


async def slow_lifespan(app):
    await asyncio.sleep(1.1)
    yield


@singleton
class Slow:
    def __init__(self):
        time.sleep(1.1)


@task(background=True, time_limit=1)
def quick(slow: Slow = Depends()):
    return "in time"


async def fragile_lifespan(app):
    if not read_pid(os.environ["FOLDER"], "mended"):
        raise ConnectionError("no database")
    yield


async def misconfigured_lifespan(app):
    raise ConfigurationError("no such setting")
    yield


async def endless_lifespan(app):
    leave_pid(os.environ["FOLDER"], "child")
    await asyncio.sleep(600)
    yield


@task(background=True)
def fork_workers():
    with multiprocessing.get_context("fork").Pool(2) as workers:
        workers.map(log.info, ["x" * 100_000] * 20)
        return workers.map(abs, [-1, -2])


@task(background=True)
def use_state(request: Request, how: str):
    match how:
        case "request":
            return request.state.engine
        case "item":
            return request.state["engine"]
        case "app":
            return request.app.state.pool
        case "global":
            return models["fraud"]
    return request.state.typo


@task(background=True)
def large():
    return [str(number) for number in range(500_000)]


@task(background=True)
def flood(ctx: JobContext = INJECTED):
    for number in range(3000):
        log.warning("%d", number)
    for number in range(100_001):
        ctx.progress(number / 2000)


@task(background=True)
def echo(text: str):
    return len(text)


@task(background=True)
def start_a_scheduler():
    from fastapi_cron import ScheduleModule

    async def start():
        async with ScheduleModule(services=[pid], store="memory://").run():
            pass

    asyncio.run(start())


@task(background=True)
async def count_runs(registry: SchedulerRegistry = Depends()):
    return await registry.counts()


@interval("1h", distributed=False, background=True)
def work():
    log.info("working")
    return bytes(1000)


@task(background=True)
def outlast(folder: Path, looks: bool, ctx: JobContext = INJECTED):
    """Returns once it has been told to stop, which it learns through its context only if it `looks`."""
    leave_pid(folder, "child")
    while not (ctx.cancelled if looks else ctx._execution.cause):
        time.sleep(0.01)
    return "done"


@timeout(0, background=True)
def at_startup():
    return os.getpid()


@interval(0.05, background=True)
def often():
    return os.getpid()


def kill_this_process():
    os.kill(os.getpid(), signal.SIGKILL)


@task(background=True)
def killed(times: int, ctx: JobContext = INJECTED):
    if ctx.attempt <= times:
        kill_this_process()
    return ctx.attempt


@task(background=True, at_most_once=True)
def killed_at_most_once():
    kill_this_process()


@task(background=True, retries=1, backoff=0)
def keep_a_set(ctx: JobContext = INJECTED):
    if ctx.attempt == 1:
        ctx.data["seen"] = {1}
        raise OSError


@task(background=True)
def describe_app(request: Request):
    return request.app.title, request.app.version


@task(background=True)
def list_paths(request: Request):
    return list(request.app.openapi()["paths"])
