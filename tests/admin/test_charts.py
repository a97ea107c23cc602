from dataclasses import replace

import pytest

from fastapi_cron import interval
from fastapi_cron.registry import timeline


async def lanes(api, **params):
    items = (await api.get("/timeline", params=params)).raise_for_status().json()["items"]
    return {lane["name"]: lane["fires"] for lane in items}


async def totals(api, **params):
    chart = (await api.get("/throughput", params=params)).json()
    return {name: chart[name]["total"] for name in ("succeeded", "retried", "failed")}


async def test_timeline_lists_the_schedules_that_fire_in_the_next_day_by_their_first_fire(api):
    await api.registry.add_interval("soon", "10m", "greet")
    await api.registry.add_cron("yearly", "@yearly", "greet")
    counts = [(name, len(fires)) for name, fires in (await lanes(api)).items()]
    assert counts == [("soon", 144), ("hourly", 24), ("nightly", 1)]


async def test_timeline_thins_dense_fires_but_invents_none(api):
    await api.registry.add_cron("office", "* 9-17 * * *", "greet")
    (lane,) = (await api.get("/timeline?contains=OFF")).json()["items"]
    assert lane["more"]
    assert {int(fire[11:13]) for fire in lane["fires"]} == set(range(9, 18))


async def test_timeline_window_respects_one_offs_and_limits(api):
    await api.registry.add_timeout("before", "1h", "greet")
    await api.registry.add_timeout("within", "25h", "greet")
    await api.registry.add_cron("capped", "@hourly", "greet", max_executions=25)
    found = await lanes(api, start="2027-01-05T00:00Z", end="2027-01-05T02:00Z", added=True)
    assert found == {"capped": ["2027-01-05T00:00:00Z", "2027-01-05T01:00:00Z"], "within": ["2027-01-05T01:00:00Z"]}


async def test_timeline_takes_the_soonest_of_many_schedules_and_says_so(api, monkeypatch):
    monkeypatch.setattr(timeline, "MAX_BATCH", 2)
    monkeypatch.setattr(timeline, "LEAST_OF_A_LANE", 2)
    for name, hour in {"a": 9, "b": 8, "c": 7}.items():
        await api.registry.add_cron(name, f"0 {hour} * * *", "greet")
    assert list(await lanes(api, added=True)) == ["c", "b"]
    assert (await api.get("/timeline")).json()["sampled"]


async def test_timeline_is_paged(api):
    first = (await api.get("/timeline?limit=1")).json()
    assert list(await lanes(api, limit=1, after=first["next"])) == ["nightly"]


@pytest.mark.parametrize("query", ["end=2020-01-01T00:00Z", "end=2029-01-01T00:00Z", "start=9999-12-31T23:00Z"])
async def test_timeline_refuses_a_bad_window(api, query):
    assert (await api.get(f"/timeline?{query}")).status_code == 422


async def test_throughput_counts_each_run_where_it_finished(api, world):
    await api.registry.enqueue_many("greet", [{}] * 3)
    await api.registry.using(delay="5m").enqueue("fail")
    await world.advance("5m")
    chart = (await api.get("/throughput")).json()
    assert (chart["start"], chart["bucket_seconds"]) == ("2027-01-03T23:06:00Z", 60)
    assert chart["succeeded"]["counts"] == [0] * 54 + [3] + [0] * 5
    assert chart["failed"]["counts"] == [0] * 59 + [1]
    assert await totals(api, job="fail") == {"succeeded": 0, "retried": 1, "failed": 1}


async def test_throughput_outlasts_retries_and_deleted_runs(api, world):
    await api.registry.enqueue("greet")
    run = await api.registry.enqueue("fail")
    await world.advance()
    await run.retry()
    await world.advance()
    await api.registry.purge()
    assert await totals(api) == {"succeeded": 1, "retried": 2, "failed": 2}


async def test_throughput_adds_up_live_and_stopped_nodes(serve, world):
    world.tuning = replace(world.tuning, activity_interval=5000)
    reader = await serve(node={"work": False})
    for stops in (True, False):
        worker = await serve()
        await worker.registry.enqueue("greet")
        await world.advance()
        await (world.stop(worker.registry) if stops else world.advance("5s"))
    assert (await totals(reader))["succeeded"] == 2


async def test_counts_are_deleted_once_no_window_shows_them(serve, world):
    @interval("1m", max_executions=3)
    async def thrice():
        pass

    world.tuning = replace(world.tuning, activity_interval=5000)
    await serve([thrice])
    db = await world.store.connect("default")
    await world.advance("5m")
    assert await db.scan("activity/", "", 100)
    await world.advance("31d")
    await world.advance("2m", every_chore=True)
    assert await db.scan("activity/", "", 100) == []


async def test_throughput_of_an_added_schedule_names_the_job_to_ask_for(api):
    await api.registry.add_cron("mine", "@daily", "greet")
    assert "the job that it runs: greet" in (await api.get("/throughput?job=mine")).text
