"""Workflows that run in real time, some of them in child processes, which import this module."""

import asyncio
import os
from datetime import date

from fastapi_cron import INJECTED, Flow, Signal, StepFailedError, task

Day = Signal("day", date)


@task
async def double(value: int) -> int:
    return 2 * value


@task(background=True)
def pid() -> int:
    return os.getpid()


@task
async def refuse():
    raise LookupError("no stock")


@task
async def everything(flow: Flow = INJECTED) -> tuple[int, list[int], date]:
    await flow.start(double, 0)
    first, mapped = await asyncio.gather(flow.step(double, 1), flow.map(double, [{"value": n} for n in range(30)]))
    await flow.sleep(0.01)
    return first, mapped, await flow.wait(Day)


@task
async def with_child_step(flow: Flow = INJECTED) -> int:
    return await flow.step(pid)


@task(background=True)
async def async_in_child(flow: Flow = INJECTED) -> tuple[int, date, int, bool]:
    doubled, day = await asyncio.gather(flow.step(double, 1), flow.wait(Day))
    return doubled, day, sum(await flow.map(double, [{"value": 2}])), await flow.step(pid) > 0


@task(background=True)
def def_in_child(flow: Flow = INJECTED) -> tuple[int, date, int, bool]:
    doubled = flow.sync.step(double, 1)
    try:
        day = flow.sync.wait(Day)
    except Exception:
        day = date.min
    return doubled, day, sum(flow.sync.map(double, [{"value": 2}])), flow.sync.step(pid) > 0


@task(background=True)
def refund_in_child(flow: Flow = INJECTED):
    try:
        flow.sync.step(refuse)
    except StepFailedError:
        flow.sync.step(double, 1)
        raise


@task(background=True)
def ambiguous_in_child(flow: Flow = INJECTED):
    try:
        for _ in range(2):
            flow.sync.sleep(0)
            flow.sync.start(double, 1)
    finally:
        raise RuntimeError("this must not hide the cause")


@task(queue="far")
async def far(value: int) -> int:
    return value


@task
async def long_row(count: int, flow: Flow = INJECTED) -> int:
    long_row.executions += 1
    return sum([await flow.using(key=n).step(far, n) for n in range(count)])
