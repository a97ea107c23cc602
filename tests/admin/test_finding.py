"""The API's filters and bulk actions, and what its lists cost."""

import httpx
import pytest
from fastapi import Depends, FastAPI

from fastapi_cron import ScheduleModule, task
from fastapi_cron.admin import runs
from fastapi_cron.stores import store_from_url
from fastapi_cron.stores.base import Row
from tests.admin.test_runs import ids
from tests.servers import STORES
from tests.support import Switchboard, eventually

LARGE = 200_000


@task
async def echo(text: str = "", size: int = 0):
    return "r" * size


async def test_runs_are_filtered_by_tag_target_and_time(api, world):
    old = await api.registry.using(tags={"order": 7, "note": "a=b"}).enqueue("greet")
    await world.advance("10m")
    await api.put("/schedule?name=daily", json={"job": "greet", "schedule": "@daily", "tags": {"order": 7}})
    new = (await api.post("/job/run?name=daily")).json()
    assert new["tags"] == {"order": "7"}
    assert await ids(api, tag="order=7") == ([new["id"], old.id], None)
    assert await ids(api, tag=["order = 7", "note=a=b"]) == ([old.id], None)
    assert await ids(api, target="greet", since="5m") == ([new["id"]], None)
    assert await ids(api, target="greet", until="2027-01-04T00:05Z") == ([old.id], None)
    assert await ids(api, parent=old.id) == ([], None)


@pytest.mark.parametrize("query", ["tag=order", "tag=a=1&tag=a=2", "tag=a=", "since=soon", "parent=12"])
async def test_a_bad_filter_is_refused(api, query):
    assert (await api.get(f"/runs?{query}")).status_code == 422


async def test_a_run_is_found_by_its_unique_key(api):
    run = await api.registry.using(unique=7, delay="1h").enqueue("greet")
    assert (await api.get("/runs/find?job=greet&unique=7")).json()["id"] == run.id
    assert (await api.get("/runs/find?job=greet&unique=8")).status_code == 404


async def test_matching_runs_are_cancelled_and_retried(api):
    for order in (7, 7, 8):
        await api.registry.using(tags={"order": order}, delay="1h").enqueue("greet")
    assert (await api.post("/runs/cancel-matching", json={"tags": {"order": 7}})).json() == {"count": 2}
    assert (await api.post("/runs/retry-matching", json={"job": "greet"})).json() == {"count": 0}
    assert (await api.post("/runs/retry-matching", json={"state": "cancelled"})).json() == {"count": 2}


@pytest.mark.parametrize("body", [{}, {"tags": {}}, {"job": None}, {"job": "greet", "tag": "order=7"}])
async def test_a_bulk_action_without_a_good_filter_changes_nothing(api, body):
    await api.registry.using(delay="1h").enqueue("greet")
    assert (await api.post("/runs/cancel-matching", json=body)).status_code == 422
    assert (await api.registry.counts())["queued"] == 1


async def test_a_public_view_neither_shows_nor_searches_tags_and_keys(serve):
    api = await serve(public=True)
    await api.registry.using(tags={"email": "ada"}, unique="ada", delay="1h").enqueue("greet")
    assert (await api.get("/runs")).json()["items"][0]["tags"] is None
    assert (await api.get("/runs?tag=email=ada")).status_code == 403
    assert (await api.get("/runs/find?job=greet&unique=ada")).status_code == 403
    assert (await api.get("/runs/count?tag=email=ada")).status_code == 403
    assert (await api.get("/runs/search?text=ada")).status_code == 403


@pytest.mark.parametrize("summarised", [True, False], ids=["format 2", "format 1"])
async def test_a_list_describes_a_run_with_a_long_history(api, world, summarised):
    run = await api.registry.enqueue("fail", text="x" * 3000)
    await world.advance()
    if not summarised:
        db = await world.store.connect("default")
        (row,) = await db.fetch([run.id])
        await db.update([(row.token, row._replace(body="{" + row.body.split("]]},", 1)[1]))])
    (listed,) = (await api.get("/runs")).json()["items"]
    assert listed["attempt"] == 2
    assert listed["error"].startswith("ValueError: xxx")


@pytest.mark.parametrize("kind", STORES)
async def test_the_dashboard_does_not_read_large_arguments_or_results(kind, url_of, namespace):
    """Only the quickest store gets 300 runs. The others must read less than the size of one argument."""
    count = 300 if kind == "memory" else 6
    line = Switchboard(store_from_url(url_of(kind)))
    module = ScheduleModule(services=[echo], store=line, namespace=namespace)
    app = FastAPI()
    app.include_router(module.router([Depends(lambda: None)]))
    client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://shop.test/api")
    read = []

    async def measure(operation, call):
        answer = await call()
        if isinstance(answer, list):
            read.extend(len(str(item)) for item in answer if isinstance(item, Row))
        return answer

    async def all_have_ended():
        return (await registry.counts())["succeeded"] == count

    async with module.run(app) as registry, client:
        await registry.enqueue_many(echo, [{"text": "a" * LARGE, "size": LARGE}] * count)
        await eventually(all_have_ended, 60)
        line.intercept = measure
        pages = [
            (await client.get(path)).json() for path in ("/runs", "/jobs", "/throughput", "/timeline", "/failures")
        ]
    assert pages[0]["items"][0]["attempt"] == 1
    assert sum(pages[2]["succeeded"]["counts"]) == count
    assert 0 < sum(read) <= (2_000_000 if count == 300 else LARGE)


async def test_a_run_is_found_by_its_id_or_the_start_of_it(api):
    _, run, _ = await api.registry.enqueue_many("greet", [{}] * 3)
    assert await ids(api, id=run.id) == ([run.id], None)
    assert await ids(api, id=run.id[:16].upper()) == ([run.id], None)
    assert await ids(api, id="f" * 32) == ([], None)


@pytest.mark.parametrize("text", ["order=A7", " Order : a7 ", "order #A7", "A7", "a7"])
async def test_search_finds_an_old_run_by_a_tag_as_people_type_it(api, world, text):
    run = await api.registry.using(tags={"order": "A7"}).enqueue("greet")
    await api.registry.enqueue_many("greet", [{}] * 30)
    await world.advance()
    assert [each["id"] for each in (await api.get("/runs/search", params={"text": text})).json()] == [run.id]


async def test_runs_that_match_are_counted_up_to_a_limit(api, monkeypatch):
    monkeypatch.setattr(runs, "MOST_COUNTED", 500)
    await api.registry.using(delay="1h").enqueue_many("greet", [{}] * 600)
    await api.registry.using(delay="1h").enqueue("fail")
    expected = {
        "job=fail": (1, False),
        "job=greet": (500, True),
        "queue=mail&state=queued&state=running": (600, False),
        "state=failed": (0, False),
    }
    answers = {query: (await api.get(f"/runs/count?{query}")).json() for query in expected}
    assert {query: (each["count"], each["more"]) for query, each in answers.items()} == expected
