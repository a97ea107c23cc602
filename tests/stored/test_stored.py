"""What a release has stored opens whole, and goes on working. Each folder here holds one version of the format."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import pytest

from fastapi_cron import Event
from tests.stored import jobs
from tests.stored.contents import contents, totals
from tests.stored.dumps import DATABASES
from tests.support import eventually, heard

VERSIONS = sorted(file.parent for file in Path(__file__).parent.glob("*/expected.json"))
june = partial(datetime, 2026, 6, tzinfo=UTC)


@pytest.fixture(params=VERSIONS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def expected(folder):
    """What the release read back from the store that it had written."""
    return json.loads((folder / "expected.json").read_text(encoding="utf-8"))


@pytest.fixture(params=DATABASES)
def store(request, folder, url_of):
    database = DATABASES[request.param](url_of(request.param))
    database.load((folder / database.file).read_text(encoding="utf-8"))
    return database.url


async def test_everything_reads_back_as_it_was_written(store, expected):
    assert await contents(store) == expected["contents"]
    assert await contents(store) == expected["contents"], "the first opening changed it"


def test_the_metrics_keep_their_totals(store, expected):
    found = totals(store)
    assert {name: found.get(name) for name in expected["totals"]} == expected["totals"]


async def test_the_runs_go_on(store):
    app, module = jobs.make_app(store, concurrency={"held ✋": 1}, lease="2s")
    app.state.sleep = lambda _: asyncio.sleep(0)
    async with module.connect() as client:
        greetings = {run.kwargs["name"]: run.id for run in await client.runs(job="greet")}
        (orphan,), (waiting,), (failed,) = [await client.runs(job=job) for job in ("export", "second_try", "broken")]
        assert f"ValueError: {jobs.AWKWARD}" in failed.attempts[0].traceback
        await failed.retry()  # Before a node prunes it.
        behind = await client.enqueue(jobs.export, tenant="Ünï")
        for name, key in (("unique", jobs.AWKWARD), ("committed", 7)):
            assert (await client.using(unique=key).enqueue(jobs.greet, name="again")).id == greetings[name]

    async with module.run(app) as registry:

        async def result(run_id):
            return await (await registry.get_run(run_id)).result(60)

        assert await result(greetings[jobs.AWKWARD]) == f"Hello, {jobs.AWKWARD} (req-ü)"

        assert await result(orphan.id) == {"row": [500, "é"]}
        lost, second = (await registry.get_run(orphan.id)).attempts
        assert (lost.outcome, second.outcome) == ("lost", "succeeded")
        await result(behind.id)
        assert (await registry.get_run(behind.id)).started_at >= lost.finished_at

        await (await registry.get_run(waiting.id)).retry()
        assert await result(waiting.id) == {"page": 7}
        assert (await registry.get_run(failed.id)).attempts[0].started_at == june(1, 0, 0, 30)

        allowed, refused = await registry.enqueue_many(jobs.scarce, [{}, {}])
        await allowed.result(60)
        assert (await refused.refresh()).state == "queued"

        held = [greetings[name] for name in ("high", "plain", "low")]
        assert {(await registry.get_run(each)).state for each in held} == {"queued"}
        started = heard(registry, Event.EXECUTION_STARTED)
        await registry.resume_queue("held ✋")
        assert [await result(each) for each in held] == ["Hello, high (-)", "Hello, plain (-)", "Hello, low (-)"]
        assert [event.run_id for event in started if event.run_id in held] == held

        await (await registry.get_run(greetings["committed"])).retry()
        await result(greetings["committed"])
        assert (await registry.using(unique=7).enqueue(jobs.greet, name="free")).id != greetings["committed"]


async def test_the_schedules_go_on(store):
    module, finished = jobs.make_app(store, lease="2s")[1], []
    module.on(Event.EXECUTION_FINISHED, finished.append)
    owed = {"nightly", "configured", "capped", "digest:Zoë", "poll", "soon"}

    def runs_of(job):
        return [event for event in finished if event.job == job]

    async with module.run() as registry:
        await eventually(lambda: all(map(runs_of, owed)) and len(runs_of("capped")) == 2, 60)
        assert runs_of("digest:Zoë")[0].result == "Hello, Zoë (-)"
        assert runs_of("poll")[0].result == jobs.ORDER
        assert runs_of("soon")[0].scheduled_at == june(2, 0, 0, 30)
        assert await (await registry.get("capped")).runs_left() == 0

        first_missed = {"nightly": june(2, 1), "configured": june(2, 2), "digest:Zoë": june(8)}
        for name, fire in (first_missed | {"poll": june(1, 4, 0, 30)}).items():
            job = await registry.get(name)
            assert (await eventually(job.skips))[-1].scheduled_at == fire

        assert (await registry.get("distant")).next_run() == june(1, 0, 0, 30) + timedelta(days=36_500)
        assert len(await registry.runs(job="stuck")) == 1
        for name in ("halted", "muted", "launch"):
            assert (await (await registry.get(name)).status(), runs_of(name)) == ("stopped", [])
        await (await registry.get("halted")).start()
        resumed = (await registry.get("halted")).next_run()
        assert (resumed.minute, resumed.second) == (0, 30)


async def test_the_counts_follow_the_runs(store, expected):
    async with jobs.make_app(store)[1].connect() as registry:
        await registry.enqueue(jobs.greet, name="new")
        await (await registry.runs(job="second_try"))[0].cancel()
        assert await registry.purge(job="capped") == 3
        assert await registry.counts() == {"queued": 8, "running": 1, "succeeded": 7, "failed": 1, "cancelled": 2}
        assert {queue.name: queue.counts["queued"] for queue in await registry.queues()} == {
            "default": 1,
            "held ✋": 3,
            "mail": 4,
        }
    assert (await contents(store))[jobs.NEIGHBOUR] == expected["contents"][jobs.NEIGHBOUR]


async def test_the_runs_of_schedules_are_found_by_their_target(store):
    module = jobs.make_app(store, work=False, lease="1s")[1]
    async with module.run() as registry:
        names = [job.name for job in await registry.jobs() if job.target == "greet"]

        async def all_are_found():
            found = await registry.runs(target="greet")
            expected = [run for run in await registry.runs() if run.job in names]
            assert {run.job for run in expected} > {"greet"}
            return [(run.id, run.kwargs) for run in found] == [(run.id, run.kwargs) for run in expected]

        await eventually(all_are_found)
