"""Enqueuing within a session, which is the one registry call that cannot go over the pipe."""

from fastapi import Depends
from sqlalchemy import make_url
from sqlalchemy.ext.asyncio import create_async_engine

from fastapi_cron import SchedulerRegistry, task
from tests.background.support import result
from tests.support import running


@task
async def receipt(order: int) -> int:
    return order


@task(background=True)
async def place_orders(url: str, registry: SchedulerRegistry = Depends()) -> str:
    engine = create_async_engine(make_url(url).set(drivername="postgresql+asyncpg"))
    async with engine.connect() as connection:
        await registry.using(session=connection).enqueue(receipt, 1)
        await connection.rollback()
        run = await registry.using(session=connection).enqueue(receipt, 2)
        await connection.commit()
    await engine.dispose()
    return run.id


async def test_a_run_enqueued_in_a_child_commits_or_rolls_back_with_its_session(url_of, namespace):
    url = url_of("postgresql")
    async with running(receipt, place_orders, store=url, namespace=namespace) as registry:
        run_id = await result(registry, place_orders, url=url)
        (run,) = await registry.runs(receipt)
        assert (run.id, await run.result(30)) == (run_id, 2)
