"""A fire that waits behind this node's other fires is late, but not missed."""

import asyncio
from datetime import timedelta

import pytest

from fastapi_cron import Event, task, timeout
from tests.support import heard


@task(queue="held")
async def crowd(): ...


@task(queue="held")
async def other(): ...


def put_far_away(world, registry):
    async def slow(operation, call):
        if operation in ("due", "swap", "read"):
            world.jump("200ms")
        return await call()

    world.line(registry).intercept = slow


@pytest.mark.parametrize("target", [crowd, other], ids=["same job", "another job"])
async def test_added_schedules_are_not_missed_behind_a_crowd(world, target):
    registry = await world.start(crowd, other)
    await registry.pause_queue("held")
    missed, start = heard(registry, Event.EXECUTION_MISSED), world.now + timedelta(minutes=1)
    for number in range(2500):
        await registry.add_timeout(f"crowd/{number}", start, crowd)
    for number in range(100):
        await registry.add_timeout(f"strict/{number}", start + timedelta(seconds=1), target, missed="skip")
    put_far_away(world, registry)
    await world.advance("2m")
    assert (await registry.counts())["queued"] == 2600
    assert missed == []


async def test_declared_schedules_are_not_missed_behind_a_crowd(world):
    jobs = [timeout(60, name=f"crowd/{number}", queue="held")(lambda: None) for number in range(1500)]
    registry = await world.start(*jobs, timeout(61, name="strict", missed="skip", queue="held")(lambda: None))
    await registry.pause_queue("held")

    async def slow(operation, call):
        if operation == "swap":
            world.jump(2)
        return await call()

    world.line(registry).intercept = slow
    await world.advance("2m")
    assert len(await registry.runs("strict")) == 1


@pytest.mark.parametrize("cause", ["outage", "suspend"])
async def test_a_fire_is_still_missed_when_the_node_was_not_busy_firing(world, cause):
    registry = await world.start(crowd)
    await registry.add_timeout("strict", 10, crowd, missed="skip")
    await world.advance(1)
    if cause == "outage":
        world.line(registry).cut()
        await world.advance(60)
        world.line(registry).mend()
    else:
        world.jump(60)
    await world.advance(5)
    assert await registry.runs("strict") == []


async def start_on_a_backlog(world, kind, seconds=3):
    """A node that is these seconds into 2,500 fires, each of which is skipped if it is missed. A batch takes 2 s."""
    names = [f"crowd/{number}" for number in range(2500)]
    declared = [timeout(at="in 1 minute", name=name, missed="skip", queue="held")(lambda: None) for name in names]
    jobs = declared if kind == "declared" else [crowd]
    registry = await world.start(*jobs)
    await registry.pause_queue("held")
    for name in names if kind == "added" else ():
        await registry.add_timeout(name, 60, crowd, missed="skip")

    async def slow(operation, call):
        if operation == "swap" and len(call.args[0]) > 100:
            await world.sleep(2)
        return await call()

    world.line(registry).intercept = slow
    await world.advance(60 + seconds)
    return registry, jobs


@pytest.mark.parametrize("kind", ["added", "declared"])
@pytest.mark.parametrize("first_node", ["stays", "goes"])
async def test_a_node_that_joins_during_a_backlog_misses_none_of_it(world, kind, first_node):
    first, jobs = await start_on_a_backlog(world, kind, seconds=1.5)
    second = await world.start(*jobs)
    if first_node == "goes":
        world.line(first).cut()
    await world.advance(60)
    assert (await second.counts())["queued"] == 2500


@pytest.mark.parametrize(("gap", "is_missed"), [(0, False), (5, True)])
async def test_a_backlog_that_a_node_leaves_is_missed_only_if_no_node_follows_in_time(world, gap, is_missed):
    first, jobs = await start_on_a_backlog(world, "added")
    stopping = asyncio.create_task(world.stop(first))
    await world.advance(1)
    await stopping
    await world.advance(gap)
    second = await world.start(*jobs)
    await world.advance(5)
    assert (await second.counts())["queued"] == (500 if is_missed else 2500)


async def test_the_backlog_of_a_node_that_died_is_missed(world):
    first, jobs = await start_on_a_backlog(world, "added")
    world.line(first).cut()
    await world.advance(30)
    second = await world.start(*jobs)
    await world.advance(5)
    assert (await second.counts())["queued"] <= 500
