"""The app that the fleet tests run."""

import asyncio
from contextlib import suppress

from fastapi_cron import JobContext, interval, task
from tests.fleet.ledger import pen

PERIOD = 0.5
STARTS_A_SECOND = 4


async def wait_at(gate):
    while gate and not (pen.folder / gate).exists():  # noqa: ASYNC110
        await asyncio.sleep(0.02)


def job(decorator):
    """A job that takes `seconds`, then waits at `gate`, and returns its execution's name."""

    @decorator
    async def body(ctx: JobContext, seconds: float = 0, gate: str = "", key: str = "", ballast: str = "") -> str:
        with pen.execution(ctx, key=key) as name:
            await asyncio.sleep(seconds)
            await wait_at(gate)
            return name

    return body


@task(name="stubborn")
async def stubborn(ctx: JobContext, gate: str) -> str:
    with suppress(asyncio.CancelledError), pen.execution(ctx) as name:
        await wait_at(gate)
    return name


def services(version):
    """Version 0 has only tasks, and version 2 has one that the others lack."""
    decorators = [
        task(name="work"),
        task(name="alone", concurrency=1),
        task(name="per_key", concurrency=1, concurrency_key="key"),
        task(name="paced", rate_limit=f"{STARTS_A_SECOND}/second"),
    ]
    if version >= 1:
        decorators.append(interval(PERIOD, name="tick", overlap="allow"))
        decorators.append(interval(PERIOD, name="switch", disabled=True))
    if version >= 2:
        decorators.append(task(name="novelty"))
    return [stubborn, *map(job, decorators)]
