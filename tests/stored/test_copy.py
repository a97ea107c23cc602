"""A namespace is copied whole from each kind of store to the next, and its work goes on there."""

import json
from pathlib import Path

import pytest

from fastapi_cron import ScheduleModule, task
from fastapi_cron._engine.runs.labels import tag_labels, target_label
from fastapi_cron.stores import store_from_url
from fastapi_cron.stores.base import HIDDEN, STATES, Change, Query, Record, journal_prefix
from tests.stored import jobs, test_stored
from tests.stored.contents import contents, totals
from tests.stored.dumps import DATABASES
from tests.support import eventually

V1 = Path(__file__).parent / "v1"
KINDS = list(DATABASES)
RING = list(zip(KINDS, KINDS[1:] + KINDS[:1], strict=True))

pytestmark = pytest.mark.parametrize(("source_kind", "destination_kind"), RING)


@pytest.fixture
def source(source_kind, url_of):
    database = DATABASES[source_kind](url_of(source_kind))
    database.load((V1 / database.file).read_text(encoding="utf-8"))
    return database.url


@pytest.fixture
def destination(destination_kind, url_of):
    return DATABASES[destination_kind](url_of(destination_kind)).url


@pytest.fixture
async def stores(source, destination):
    """A connection to each of the two."""
    connections = [await store_from_url(url).connect(jobs.NAMESPACE) for url in (source, destination)]
    yield connections
    for connection in connections:
        await connection.close()


async def test_what_the_first_release_stored_arrives_whole(source, destination):
    for namespace in (jobs.NAMESPACE, jobs.NEIGHBOUR):
        await jobs.make_app(source, namespace)[1].copy_to(destination)
    expected = json.loads((V1 / "expected.json").read_text(encoding="utf-8"))
    assert await contents(destination) == expected["contents"]
    assert expected["totals"].items() <= totals(destination).items()


async def test_the_first_releases_runs_go_on_in_the_copy(source, destination):
    await jobs.make_app(source)[1].copy_to(destination)
    await test_stored.test_the_runs_go_on(destination)


async def test_runs_that_wait_behind_keys_go_on_in_the_copy(source, destination, stores):
    started = []

    def waiting_job(name, **options):
        @task(name=name, queue="keyed", **options)
        async def job(key: str, number: int) -> None:
            started.append((name, number))
            await eventually(lambda: released, 60)

        return job

    def module(store):
        return ScheduleModule(
            services=services, store=store, namespace=jobs.NAMESPACE, queues=["keyed"], shutdown_timeout=0
        )

    async def hidden_runs():
        return sum(row.lane.startswith(HIDDEN) for row in await stores[0].find(Query(["queued"])))

    async def all_wait():
        return len(started) == 3 and await hidden_runs() == 6

    released = False
    services = [
        waiting_job("ordered", order_key="key"),
        waiting_job("limited", concurrency=1, concurrency_key="key"),
        waiting_job("debounced"),
    ]
    async with module(source).run() as registry:
        runs = [await registry.enqueue(job, "a", number) for job in services[:2] for number in range(4)]
        debouncing = registry.using(unique="a", debounce="1ms", tags={"order": 7})
        await debouncing.enqueue("debounced", "a", 0)
        await eventually(all_wait)
        runs.append(successor := await debouncing.enqueue("debounced", "a", 1))
    entry = Record(journal_prefix(successor.id) + "step", "1", value="result")
    await stores[0].swap([Change("", entry)])

    await module(source).copy_to(destination)

    assert await stores[1].read([entry.name]) == [entry]
    assert len(await stores[1].find(Query(STATES, labels=tag_labels({"order": "7"})))) == 2
    assert {row.job for row in await stores[1].find(Query(STATES, labels=[target_label("bill")]))} == {"poll"}
    assert await stores[1].read(["identity"]) == []
    assert await stores[1].scan("node/", "", 1) + await stores[1].scan("inventory/", "", 1) == []
    started.clear()
    released = True
    async with module(destination).run() as registry:
        for run in runs:
            await (await registry.get_run(run.id)).result(60)
    assert [number for name, number in started if name == "ordered"] == [0, 1, 2, 3]
    assert sorted(number for name, number in started if name == "limited") == [0, 1, 2, 3]
    assert [number for name, number in started if name == "debounced"] == [0, 1]
