"""Nodes beside an earlier or a later format. tests/fleet/test_upgrade.py runs the first release itself."""

import threading

import pytest

from fastapi_cron import ConfigurationError, interval, task
from fastapi_cron.stores import MemoryStore
from fastapi_cron.stores.base import check_schema_version
from tests.engine.interference import announce_old_node
from tests.support import eventually, running

DAY = 86_400_000


class UpgradedStore(MemoryStore):
    """A store whose version a later release can raise."""

    version = 1

    async def connect(self, namespace, *, create=True):
        check_schema_version(self.version, 2)
        return await super().connect(namespace, create=create)


async def test_a_started_node_goes_on_beating_when_the_version_is_raised():
    store = UpgradedStore()
    async with running(store=store, lease=2) as registry:
        store.version = 3
        (first,) = await registry.nodes()

        async def has_beaten():
            return any(node.seen_at > first.seen_at for node in await registry.nodes())

        await eventually(has_beaten)


async def test_a_node_refuses_to_start_if_the_version_is_raised_between_its_connections():
    class UpgradedAtOnce(UpgradedStore):
        async def connect(self, namespace, *, create=True):
            connection = await super().connect(namespace, create=create)
            self.version = 3
            return connection

    before = set(threading.enumerate())
    with pytest.raises(ConfigurationError, match="schema is version 3"):
        async with running(store=UpgradedAtOnce()):
            pass
    assert not [thread for thread in set(threading.enumerate()) - before if "heartbeat" in thread.name]


async def test_a_scheduled_jobs_unique_run_is_kept_until_its_key_lapses(world):
    registry = await world.start(job := interval("1000 days", name="job")(lambda: None))
    run = await registry.using(unique="key", unique_for="3 days").enqueue(job)
    await world.advance("71h")
    await world.advance("1m", every_chore=True)
    assert [each.id for each in await registry.runs(job)] == [run.id]
    await world.advance("1h")
    await world.advance("1m", every_chore=True)
    assert await registry.runs(job) == []


async def park_behind_a_silent_holder(world):
    """Make a run wait for a key. The function that is returned frees the key as format 1 does, and wakes no gate."""

    @task(concurrency=1, concurrency_key="key")
    async def job(key: str, seconds: int = 0):
        await world.sleep(seconds)

    holder = await world.start(job, lease="1h")
    run = await holder.enqueue(job, key="a", seconds=DAY)
    await world.advance(1)
    world.line(holder).cut()
    waiter = await (await world.start(job)).enqueue(job, key="a")

    async def free_key():
        db = await world.store.connect("default")
        (row,) = await db.fetch([run.id])
        assert await db.update([(row.token, row._replace(state="cancelled", token="old"))]) == [True]
        await db.close()

    return waiter, free_key


@pytest.mark.parametrize("old_node_joins", [0, 220])
async def test_a_key_that_an_old_node_frees_is_taken_soon(world, old_node_joins):
    waiter, free_key = await park_behind_a_silent_holder(world)
    await world.advance(old_node_joins, every_chore=True)
    await announce_old_node(world, DAY)
    await world.advance(60, every_chore=True)
    assert (await waiter.refresh()).state == "queued"
    await free_key()
    await world.advance(2, every_chore=True)
    assert (await waiter.refresh()).state == "succeeded"


async def test_checks_of_a_key_become_rare_once_the_old_node_has_gone(world):
    await park_behind_a_silent_holder(world)
    await announce_old_node(world, 30_000)
    await world.advance(120, every_chore=True)
    (gate,) = await (await world.store.connect("default")).scan("gate/", "", 10)
    assert gate.due > world.clock.now() + 10_000
