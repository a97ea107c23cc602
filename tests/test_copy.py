"""When a copy is refused, and what a repeated copy does. `tests/stored/test_copy.py` covers every kind of store."""

import asyncio
from itertools import count

import pytest

from fastapi_cron import ConfigurationError, ScheduleModule, SchedulerError, StoreError, task
from fastapi_cron.stores import MemoryStore
from fastapi_cron.stores.base import MAX_BATCH_TEXT
from tests.support import Switchboard


@task(name="echo")
async def echo(text: str = "") -> str:
    return text


def module(store):
    return ScheduleModule(services=[echo], store=store)


@pytest.fixture
def source():
    return Switchboard(MemoryStore())


@pytest.fixture
def destination():
    return Switchboard(MemoryStore())


async def enqueue(store, text="", **using):
    async with module(store).connect() as registry:
        return (await registry.using(**using).enqueue(echo, text)).id


async def execute(store, *run_ids):
    async with module(store).run() as registry:
        return [await (await registry.get_run(run_id)).result(20) for run_id in run_ids]


async def states(store):
    async with module(store).connect() as registry:
        return [run.state for run in await registry.runs(limit=10_000)]


async def purge(store):
    async with module(store).connect() as registry:
        assert await registry.purge()


async def add_controls(store):
    async with module(store).connect() as registry:
        await registry.pause_queue("mail")
        await registry.add_interval("hourly", "1h", echo)


async def remove_controls(store):
    async with module(store).connect() as registry:
        await registry.resume_queue("mail")
        await registry.remove("hourly")


async def controls(store):
    async with module(store).connect() as registry:
        paused = [queue.name for queue in await registry.queues() if queue.paused]
        return paused + [job.name for job in await registry.jobs() if job.added]


@pytest.mark.parametrize("busy", ["source", "destination"])
async def test_a_live_node_prevents_the_copy(source, destination, busy, request):
    await enqueue(source, delay="1h")
    async with module(request.getfixturevalue(busy)).run():
        with pytest.raises(SchedulerError, match="has live nodes"):
            await module(source).copy_to(destination)
    assert await states(destination) == []


async def test_a_node_that_starts_during_the_copy_is_reported(source, destination):
    async def start_node(operation, call):
        if operation == "count":
            source.mend()
            await node.__aenter__()
        return await call()

    node = module(source).run()
    source.intercept = start_node
    with pytest.raises(SchedulerError, match="has live nodes"):
        await module(source).copy_to(destination)
    await node.__aexit__(None, None, None)


async def test_a_store_is_not_copied_onto_itself_under_another_url(sqlite_url, tmp_path):
    await module(sqlite_url).migrate()
    (tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(SchedulerError, match="the app's own store"):
        await module(sqlite_url).copy_to(f"sqlite:///{tmp_path}/link/jobs.db")


async def test_a_copy_into_memory_is_refused(source):
    with pytest.raises(ConfigurationError, match="would be lost"):
        await module(source).copy_to("memory://")


async def test_a_repeat_writes_nothing(source, destination):
    await enqueue(source)
    await add_controls(source)
    first, second = [await module(source).copy_to(destination) for _ in range(2)]
    assert (first.runs, first.records, first.conflicts) == (1, 2, 0)
    assert (second.runs, second.records, second.conflicts) == (0, 0, 0)


@pytest.mark.parametrize("purged", [False, True])
async def test_a_repeat_does_not_queue_a_run_that_the_destination_has_executed(source, destination, purged):
    run_id = await enqueue(source)
    await module(source).copy_to(destination)
    await execute(destination, run_id)
    if purged:
        await purge(destination)
    await module(source).copy_to(destination)
    assert await states(destination) == ([] if purged else ["succeeded"])


@pytest.mark.parametrize("where", ["source", "destination"])
async def test_a_pause_and_a_schedule_that_were_removed_are_gone_after_a_repeat(source, destination, where, request):
    await add_controls(source)
    await module(source).copy_to(destination)
    assert await controls(destination) == ["mail", "hourly"]
    await remove_controls(request.getfixturevalue(where))
    await module(source).copy_to(destination)
    assert await controls(destination) == []


@pytest.mark.parametrize(("purged", "state"), [(False, "succeeded"), (True, "cancelled")])
async def test_a_repeat_carries_over_what_the_source_has_done_since(source, destination, purged, state):
    run_id = await enqueue(source)
    await module(source).copy_to(destination)
    await execute(source, run_id)
    if purged:
        await purge(source)
    await enqueue(source)
    await module(source).copy_to(destination)
    assert await states(destination) == ["queued", state]


async def test_a_run_that_both_stores_have_changed_keeps_the_destinations_version(source, destination):
    run_id = await enqueue(source)
    await module(source).copy_to(destination)
    await execute(destination, run_id)
    async with module(source).connect() as registry:
        await (await registry.get_run(run_id)).cancel()
    assert (await module(source).copy_to(destination)).conflicts == 1
    assert await states(destination) == ["succeeded"]


async def test_two_sources_can_be_copied_into_one_store(destination):
    for store in (MemoryStore(), MemoryStore()):
        await enqueue(store)
        await module(store).copy_to(destination)
    assert await states(destination) == ["queued", "queued"]


async def test_a_run_whose_unique_key_is_taken_in_the_destination_is_not_lost(source, destination):
    run_ids = [await enqueue(store, text, unique=7) for store, text in ((source, "copied"), (destination, "own"))]
    await module(source).copy_to(destination)
    assert await execute(destination, *run_ids) == ["copied", "own"]


async def test_a_copy_that_is_interrupted_at_any_write_can_be_repeated(source):
    await add_controls(source)
    await asyncio.gather(*(enqueue(source) for _ in range(25)))
    for failing in count():
        writes = count()

        async def lose_a_reply(operation, call, failing=failing, writes=writes):
            answer = await call()
            if operation == "swap" and next(writes) == failing:
                raise ConnectionError("the reply was lost")
            return answer

        destination = Switchboard(MemoryStore())
        destination.intercept = lose_a_reply
        try:
            await module(source).copy_to(destination)
        except StoreError:
            await module(source).copy_to(destination)
        else:
            break
        assert await states(destination) == ["queued"] * 25
        assert await controls(destination) == ["mail", "hourly"]
    assert failing >= 4


@pytest.mark.parametrize(("runs", "size"), [(1500, 1), (60, 200_000)])
async def test_runs_are_read_a_page_at_a_time(source, destination, runs, size):
    async def measure(operation, call):
        answer = await call()
        if operation == "find":
            assert len(answer) <= 250
            assert len(answer[1:]) * size <= MAX_BATCH_TEXT
        return answer

    async with module(source).connect() as registry:
        await registry.enqueue_many(echo, [{"text": "x" * size}] * runs)
    source.intercept = measure
    progress = []
    await module(source).copy_to(destination, progress=lambda *numbers: progress.append(numbers))
    assert len(await states(destination)) == runs
    assert progress[-1] == (runs, runs)
