"""A store that is emptied under running nodes."""

import pytest

from fastapi_cron import Event, ScheduleModule, interval, task
from fastapi_cron.stores import RedisStore
from tests.health import only_problem, problems_of
from tests.servers.redis import Main
from tests.support import Switchboard, eventually, heard, running


@pytest.fixture(scope="module")
def server():
    with Main() as server:
        yield server


def make_jobs(calls):
    def note(name):
        async def job():
            calls.append(name)

        return job

    return [
        interval("20ms", name="stored")(note("stored")),
        interval("20ms", name="local", distributed=False)(note("local")),
        interval("20ms", name="removed")(note("removed")),
        interval("20ms", name="ticking")(note("ticking")),
        task(name="mail", queue="mail")(note("mail")),
    ]


async def halt_things(registry):
    for name in ("stored", "local"):
        await (await registry.get(name)).stop()
    await registry.remove("removed")
    await registry.pause_queue("mail")


async def halts_are_stored(url, jobs):
    async with ScheduleModule(services=jobs, store=url).connect() as client:
        stopped = [await (await client.get(name)).status() == "stopped" for name in ("stored", "local")]
        return all(stopped) and [queue.name for queue in await client.queues() if queue.paused] == ["mail"]


async def only_ticking_runs(calls):
    """Wait for ten fires of the one schedule that should go on, and say whether nothing else ran meanwhile."""
    calls.clear()
    await eventually(lambda: calls.count("ticking") >= 10)
    return set(calls) == {"ticking"}


@pytest.mark.parametrize("halted_by", ["this node", "a client"])
async def test_a_running_node_reports_a_flush_and_restores_the_stops_and_pauses(server, caplog, halted_by):
    server.ask("FLUSHALL")
    jobs = make_jobs(calls := [])
    async with running(*jobs, store=server.url(), poll_interval="50ms", lease="1s") as registry:
        errors = heard(registry, Event.SCHEDULER_ERROR)
        async with ScheduleModule(services=jobs, store=server.url()).connect() as client:
            await halt_things(registry if halted_by == "this node" else client)
        await eventually(lambda: only_ticking_runs(calls))
        server.ask("FLUSHALL")
        await eventually(lambda: "found emptied" in caplog.text, 10)
        await registry.enqueue("mail")
        await eventually(lambda: calls.count("ticking") >= 40)
        assert set(calls) == {"ticking"}
        assert await halts_are_stored(server.url(), jobs)
        assert not await registry.exists("removed")
        # If a write came before the poll, Redis reports its lost keys too.
        (problem,) = [each for each in await problems_of(registry) if "emptied" in each]
        assert all(word in problem for word in ("stored", "local", "mail"))
        assert problem in [each.reason for each in errors]
    assert caplog.text.count("found emptied") == 1


@pytest.mark.parametrize("looks_first", [False, True], ids=["polls first", "reads the schedule first"])
async def test_stops_and_pauses_come_back_when_a_new_node_starts_before_the_old_one_notices(server, looks_first):
    server.ask("FLUSHALL")
    jobs = make_jobs(calls := [])
    line = Switchboard(RedisStore(server.url()))

    async def without_polls(operation, call):
        if operation == "heads":
            await eventually(lambda: line.intercept is None)
        return await call()

    async with running(*jobs, store=line, poll_interval="50ms", lease="1s") as old:
        await halt_things(old)
        await eventually(lambda: only_ticking_runs(calls))
        line.intercept = without_polls
        server.ask("FLUSHALL")
        async with running(*jobs, store=server.url(), poll_interval="50ms", lease="1s") as new:
            if looks_first:
                await old.get("stored")
            line.mend()
            await eventually(lambda: halts_are_stored(server.url(), jobs), 10)
            assert "emptied" in await only_problem(new)
            await eventually(lambda: only_ticking_runs(calls))


async def test_a_start_or_a_resumption_by_another_node_is_not_taken_for_a_loss(world):
    jobs = [interval("1h", name="stored")(lambda: None), task(name="mail", queue="mail")(lambda: None)]
    first, second = await world.start(*jobs), await world.start(*jobs)
    await (await first.get("stored")).stop()
    await first.pause_queue("mail")
    await world.advance(2, every_chore=True)
    await (await second.get("stored")).start()
    await second.resume_queue("mail")
    await world.advance(2, every_chore=True)
    assert await (await first.get("stored")).status() == "idle"
    assert not any(queue.paused for queue in await first.queues())
    assert await problems_of(first) == []
