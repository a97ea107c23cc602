"""The runs that format 1 stored gain the labels by which `runs(target=...)` finds them."""

import pytest

from fastapi_cron import ScheduleModule, task
from fastapi_cron._engine.upkeep import labeller
from fastapi_cron.stores import store_from_url
from fastapi_cron.stores.base import STATES, Query
from tests.engine.interference import announce_old_node, once
from tests.servers import STORES
from tests.support import Switchboard, eventually, running


@task
async def greet(name: str = "you"): ...


async def store_without_labels(registry, line, count=1):
    """Make queued runs of an added schedule, as a node of format 1 does."""

    async def strip(operation, call):
        if operation != "insert":
            return await call()
        line.mend()
        return await registry._node.store.insert([row._replace(labels=()) for row in call.args[0]])

    await registry.pause_queue("default")
    job = await registry.add_cron("greet:ada", "@yearly", greet, overlap="allow", replace=True)
    for _ in range(count):
        line.intercept = strip
        await job.trigger(name="Ada")


async def test_every_batch_is_labelled(world, monkeypatch):
    monkeypatch.setattr(labeller, "ROWS_AT_ONCE", 2)
    registry = await world.start(greet)
    await store_without_labels(registry, world.line(registry), 5)
    assert await registry.runs(target=greet) == []
    await world.advance("10s", every_chore=True)
    assert [run.kwargs for run in await registry.runs(target=greet)] == [{"name": "Ada"}] * 5


async def test_a_later_node_does_not_repeat_the_pass(world):
    first = await world.start(greet)
    await world.advance("10s", every_chore=True)
    await store_without_labels(first, world.line(first))
    await world.start(greet)
    await world.advance("2m", every_chore=True)
    assert await first.runs(target=greet) == []


async def test_the_pass_is_repeated_once_the_last_old_node_has_left(world):
    registry = await world.start(greet)
    await announce_old_node(world, lasts=60_000)
    await world.advance("10s", every_chore=True)
    await store_without_labels(registry, world.line(registry))
    await world.advance("40s", every_chore=True)
    assert await registry.runs(target=greet) == []
    await world.advance("20s", every_chore=True)
    assert len(await registry.runs(target=greet)) == 1


@pytest.mark.parametrize("kind", STORES)
async def test_a_run_that_is_deleted_during_the_pass_stays_deleted(kind, url_of, namespace):
    line = Switchboard(store_from_url(url_of(kind)))
    options = {"store": line, "namespace": namespace}
    module = ScheduleModule(services=[greet], **options)
    await module.migrate()
    async with module.connect() as client:
        await store_without_labels(client, line)
        inserted = []

        async def purge_first(call):
            assert await client.purge(state="queued") == 1
            inserted.append(await call())
            return inserted[0]

        once(line, "insert", purge_first)
        async with running(greet, lease="1s", **options):
            await eventually(lambda: inserted)
            assert await client.runs() == []
            assert await (await client.get("greet:ada")).skips() == []


async def test_nothing_is_left_of_a_run_that_was_deleted_during_the_pass(world):
    registry = await world.start(greet)
    await store_without_labels(registry, world.line(registry))

    async def purge_first(call):
        await registry.purge(state="queued")
        return await call()

    seen = once(world.line(registry), "insert", purge_first)
    await world.advance("3m", every_chore=True)
    assert seen
    assert await (await world.store.connect("default")).find(Query(STATES)) == []
