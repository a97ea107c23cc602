"""Ways to interfere with chosen calls between a node and its store, and a job to watch the effect on."""

import asyncio
import json

from fastapi_cron import JobContext, task
from fastapi_cron.stores.base import Change, Record


def once(line, operation, action, when=lambda *args: True):
    """Have `action(call)` stand in for the first matching call. Other calls go on as they did."""
    earlier = line.intercept
    seen = []

    async def intercept(name, call):
        if name == operation and not seen and when(*call.args):
            seen.append(call.args)
            return await action(call)
        return await (earlier(name, call) if earlier else call())

    line.intercept = intercept
    return seen


def refuse(line, *operations):
    """Fail these operations until the line is mended."""

    async def intercept(name, call):
        if name in operations:
            raise ConnectionError("refused")
        return await call()

    line.intercept = intercept


async def lose_reply(call):
    await call()
    raise ConnectionError("no reply")


def late_request(world, seconds):
    async def action(call):
        await world.sleep(seconds)
        return await call()

    return action


def late_reply(world, seconds):
    async def action(call):
        answer = await call()
        await world.sleep(seconds)
        return answer

    return action


def lasting(world, seconds, **options):
    """A task that takes virtual time. It lists its `starts`, and in `ends` whether each attempt was told to stop."""

    async def job(ctx: JobContext):
        job.starts.append((world.elapsed, ctx.attempt))
        try:
            await world.sleep(seconds)
        finally:
            job.ends.append(ctx.cancelled)

    job.starts = []
    job.ends = []
    return task(**options)(job)


async def real_timers():
    """Checkpoints are written on real timers, even in virtual time. This waits for those that are due."""
    await asyncio.sleep(0)
    await asyncio.sleep(0.001)


async def outcomes(run):
    return [attempt.outcome for attempt in (await run.refresh()).attempts]


async def announce_old_node(world, lasts):
    db = await world.store.connect("default")
    member = json.loads((await db.scan("node/", "", 1))[0].value)
    member.pop("format", None)
    member |= {"id": "old", "expires": world.clock.now() + lasts}
    await db.swap([Change("", Record("node/old", "old", value=json.dumps(member)))])
    await db.close()
