"""Steps and signals that the workflow tests share."""

import asyncio
from contextlib import asynccontextmanager

from pydantic import BaseModel

from fastapi_cron import JobContext, Signal, task
from tests.engine.interference import once


class Decision(BaseModel):
    approved: bool
    boxes: list[int] = []


Approval = Signal("approval", Decision)
Number = Signal("number", int)
Go = Signal("go")


def recorded(name, world=None, seconds=0, **options):
    """A task that returns its argument. It lists its `calls`, and raises while `broken` holds that argument."""

    async def step(ctx: JobContext, value: int = 0) -> int:
        step.calls.append(value)
        step.run_ids.append(ctx.run_id)
        if seconds:
            await world.sleep(seconds)
        if value in step.broken:
            raise ValueError(f"{name} is broken")
        return value

    step.calls = []
    step.run_ids = []
    step.broken = set()
    return task(name=name, **options)(step)


async def started(world, registry, workflow, *args):
    """Enqueue a workflow, and let it get as far as it can at this instant."""
    run = await registry.enqueue(workflow, *args)
    await world.advance()
    return await run.refresh()


async def result_of(run):
    """The result of a run that should have finished by now."""
    run = await run.refresh()
    assert run.state == "succeeded", (run.state, run.waiting_for, run.error)
    return await run.result()


async def state_of(run):
    return (await run.refresh()).state


async def listed(run):
    return [(step.name, step.state) for step in await run.steps()]


@asynccontextmanager
async def held_up(world, registry, operation, when, *, in_reply=False):
    """Run what is due until a node makes a matching call, and hold that call's request or reply during the block."""
    reached = asyncio.Event()
    released = asyncio.Event()

    async def hold(call):
        answer = await call() if in_reply else None
        reached.set()
        await released.wait()
        return answer if in_reply else await call()

    once(world.line(registry), operation, hold, when)
    advancing = asyncio.create_task(world.advance())
    await reached.wait()
    yield
    released.set()
    await advancing
