"""What `GET /failures` says is wrong now."""

from fastapi_cron import interval, task
from tests.admin.workshop import SERVICES

broken = True


@task(retries=1, backoff="1h")
async def flaky():
    if broken:
        raise ConnectionError("no answer")


@interval("1h", distributed=False)
async def local():
    raise KeyError("cache")


async def groups(api):
    return [(each["job"], each["failed"], each["retrying"]) for each in (await api.get("/failures")).json()["groups"]]


async def test_errors_that_differ_only_in_numbers_and_addresses_form_one_group(api, world):
    for text in ("order 7 of ada@example.com is gone", "order 812 of bo@example.com is gone", "no ink"):
        await api.registry.enqueue("fail", text)
        await world.advance("1s")
    assert await groups(api) == [("fail", 1, 0), ("fail", 2, 0)]


async def test_an_old_run_that_fails_last_comes_first(api, world):
    old = await api.registry.using(delay="10m").enqueue("fail", "late")
    await api.registry.enqueue_many("fail", [{}] * 120)
    await world.advance("10m")
    failures = (await api.get("/failures")).json()
    assert failures["groups"][0]["run_id"] == old.id
    assert failures["sampled"]


async def test_a_run_is_listed_while_it_waits_for_a_retry_and_not_once_it_succeeds(serve, world, monkeypatch):
    api = await serve([flaky])
    await api.registry.enqueue(flaky)
    await api.registry.using(delay="7d").enqueue_many(flaky, [{}] * 300)
    await world.advance()
    assert await groups(api) == [("flaky", 0, 1)]
    monkeypatch.setitem(globals(), "broken", False)
    await world.advance("1h")
    assert await groups(api) == []


async def test_a_flood_of_one_job_does_not_hide_another(serve, world):
    api = await serve([*SERVICES, flaky])
    await api.registry.enqueue(flaky)
    await world.advance("1s")
    await api.registry.enqueue_many("fail", [{}] * 250)
    await world.advance()
    assert (await groups(api))[1] == ("flaky", 0, 1)


async def test_failures_of_a_local_job_are_listed(serve, world):
    api = await serve([local])
    await world.advance("1h")
    assert await groups(api) == [("local", 1, 0)]
