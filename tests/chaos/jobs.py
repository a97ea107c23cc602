"""The app that runs under chaos. Every node enqueues work for the whole fleet."""

import asyncio
import random
import uuid
from contextlib import suppress

from fastapi_cron import (
    INJECTED,
    Flow,
    JobContext,
    Retry,
    RunStateError,
    SchedulerRegistry,
    Signal,
    StoreError,
    cron,
    interval,
    task,
)
from tests.fleet.ledger import pen, true_time

PERIOD = 0.5
AT_ONCE = {"pair": 2, "per_key": 1, "exclusive": 1}
STARTS_A_SECOND = 3
BACKLOG = 15
STARTS_A_SECOND_BY_KEY = 1
DEBOUNCE = {"debounce": 0.3, "max_delay": 2}
LOAD = {
    "quick": 0,
    "slow": 2,
    "flaky": 0.1,
    "fragile": 1,
    "pair": 0.4,
    "per_key": 0.3,
    "paced": 0,
    "paced_by_key": 0,
    "ordered": 0.2,
    "workflow": 0.3,
}
"""The tasks that are enqueued in bursts, and the seconds that each takes at most."""
NUMBERS = [1, 2, 3]
Number = Signal("number", int)


def job(decorator, *, usual=0, fails_first=False):
    @decorator
    async def body(ctx: JobContext, seconds: float = usual, key: str = "", call: str = "") -> str:
        with pen.execution(ctx, key=key, seconds=seconds, call=call) as name:
            ctx.progress(50, name)
            await asyncio.sleep(seconds)
        if fails_first and ctx.attempt == 1:
            raise RuntimeError("the first attempt fails")
        return name

    return body


@task(name="signaller")
async def signaller(run_id: str, registry: SchedulerRegistry, ctx: JobContext) -> str:
    """Sends each number twice, and starts again from the first if it is interrupted."""
    with pen.execution(ctx, key="", seconds=0, call="") as name:
        ctx.progress(50, name)
        try:
            run = await registry.get_run(run_id)
            for number in sorted(NUMBERS * 2):
                await run.signal(Number, number, id=number)
        except StoreError:
            raise Retry(0.2) from None
        except RunStateError:
            pass  # One of its steps has lost its node too often.
    return name


@task(name="workflow")
async def workflow(seconds: float, key: str, ctx: JobContext = INJECTED, flow: Flow = INJECTED) -> list[int]:
    """Notes in the ledger, at every replay, which execution of each step it was given the result of."""

    async def steps():
        first = await flow.step("step", seconds)
        pen.note("given", run=ctx.run_id, results=[first])
        others = await flow.map("step", [{"seconds": seconds}] * 2)
        pen.note("given", run=ctx.run_id, results=[first, *others])

    async def numbers():
        return [await flow.wait(Number, timeout=120) for _ in NUMBERS]

    await flow.start(signaller, ctx.run_id)
    return (await asyncio.gather(steps(), numbers()))[1]


def report_schedule(version):
    return f"*/{1 + version % 2} * * * * *"


def services(version):
    """Each version changes the schedule of `report`, and adds a task."""
    return [
        job(interval(PERIOD, name="every", overlap="allow", missed="all")),
        job(interval(PERIOD, name="exclusive"), usual=1.4 * PERIOD),
        job(cron(report_schedule(version), name="report")),
        job(task(name="quick")),
        job(task(name="slow")),
        job(task(name="flaky", retries=1, backoff=0.2), fails_first=True),
        job(task(name="fragile", at_most_once=True)),
        job(task(name="pair", concurrency=AT_ONCE["pair"])),
        job(task(name="per_key", concurrency=AT_ONCE["per_key"], concurrency_key="key")),
        job(task(name="paced", rate_limit=f"{STARTS_A_SECOND}/second")),
        job(task(name="paced_by_key", rate_limit=f"{STARTS_A_SECOND_BY_KEY}/second", rate_limit_key="key")),
        job(task(name="ordered", order_key="key", retries=1, backoff=0.1), fails_first=True),
        job(task(name="debounced")),
        job(task(name="step")),
        signaller,
        workflow,
        *(job(task(name=f"since_{each}")) for each in range(1, version + 1)),
    ]


async def has_room(registry):
    """A slow machine is given less to do, or its backlog would take minutes to clear."""
    await asyncio.sleep(0.2)
    with suppress(StoreError):
        return (await registry.counts())["queued"] < BACKLOG
    return True


async def enqueue_burst(registry, name, seconds):
    """Returns whether the runs were accepted."""
    calls = [{"seconds": seconds * random.random(), "key": random.choice("ab")} for _ in range(random.randint(1, 3))]
    began = true_time()
    try:
        pen.note("accepted", runs=[run.id for run in await registry.enqueue_many(name, calls)], began=began)
    except StoreError as error:
        pen.note("in doubt", runs=error.run_ids)
        return False
    return True


async def call_debounced(registry):
    """Each call has a name. The nodes share a key, which changes often so that many calls are the last of their key."""
    while not (pen.folder / "quiet").exists():
        began = true_time()
        call = {"key": str(began // 2), "call": uuid.uuid4().hex}
        with suppress(StoreError):
            run = await registry.using(unique=call["key"], **DEBOUNCE).enqueue("debounced", seconds=0.4, **call)
            pen.note("accepted", runs=[run.id], began=began)
            pen.note("called", began=began, **call)
        await asyncio.sleep(random.random() * 2)


async def beside(registry, version):
    """Enqueue in bursts, so that the limits are met, until the gate named `quiet` opens."""
    load = LOAD | {f"since_{version}": 0}
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(call_debounced(registry))
        while not (pen.folder / "quiet").exists():
            for name, seconds in random.sample(list(load.items()), len(load)) if await has_room(registry) else ():
                await enqueue_burst(registry, name, seconds)
                await asyncio.sleep(random.random() * 0.8)
    # The test waits for a run of the newest job, and the dice may not have chosen it since the deploy.
    while not await enqueue_burst(registry, f"since_{version}", 0):  # noqa: ASYNC110
        await asyncio.sleep(0.2)
    pen.note("quiet")
