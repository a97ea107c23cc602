import asyncio
from contextlib import suppress

import pytest

from fastapi_cron import interval, task


async def ids(api, **params):
    page = (await api.get("/runs", params=params)).json()
    return [run["id"] for run in page["items"]], page["next"]


async def test_runs_are_filtered_and_paged_newest_first(api, world):
    first, failed, last = [(await api.registry.enqueue(job)).id for job in ("greet", "fail", "greet")]
    await world.advance()
    assert await ids(api, limit=2) == ([last, failed], failed)
    assert await ids(api, limit=2, after=failed) == ([first], None)
    assert await ids(api, state="failed") == ([failed], None)
    assert await ids(api, job="greet") == ([last, first], None)
    assert await ids(api, queue="mail", limit=1) == ([last], last)
    assert await ids(api, queue="mail", after=last) == ([first], None)
    counts = {"queued": 0, "running": 0, "succeeded": 2, "failed": 1, "cancelled": 0}
    assert (await api.get("/counts")).json() == counts


async def test_run_shows_arguments_progress_and_every_attempt(serve, world):
    worker, other = await serve(), await serve(node={"work": False})
    run = await worker.registry.enqueue("fail", text="no ink")
    await world.advance()
    detail = (await other.get(f"/runs/{run.id}")).json()
    assert (detail["kwargs"], detail["data"], detail["progress"]) == ({"text": "no ink"}, {"seen": "no ink"}, 40)
    assert (detail["state"], detail["error"]) == ("failed", "ValueError: no ink")
    assert [attempt["number"] for attempt in detail["attempts"]] == [1, 2]
    assert "raise ValueError(text)" in detail["attempts"][0]["traceback"]


@pytest.mark.parametrize("result", [object(), b"\xff", float("nan"), "\ud800", {(1, 2): {3}}], ids=type)
async def test_run_with_a_result_that_is_not_json_can_be_read(serve, world, result):
    @interval("1h", distributed=False)
    async def odd():
        return result

    api = await serve([odd])
    run = (await api.post("/job/run?name=odd")).json()
    await world.advance()
    assert (await api.get(f"/runs/{run['id']}")).json()["state"] == "succeeded"


async def test_run_is_cancelled_and_retried_only_in_a_state_that_allows_it(api, world):
    path = f"/runs/{(await api.registry.using(delay='1h').enqueue('greet')).id}"
    assert (await api.post(f"{path}/cancel")).json()["state"] == "cancelled"
    assert (await api.post(f"{path}/cancel")).status_code == 409
    await api.post(f"{path}/retry")
    await world.advance()
    assert (await api.get(path)).json()["state"] == "succeeded"
    assert (await api.post(f"{path}/retry")).status_code == 409
    assert (await api.post("/runs/unknown/retry")).status_code == 404


async def test_bulk_action_reports_on_each_run(api, world):
    done = await api.registry.enqueue("greet")
    await world.advance()
    waiting = [run.id for run in await api.registry.using(delay="1h").enqueue_many("greet", [{}] * 25)]
    for action, state, total in (("cancel", "cancelled", 25), ("retry", "succeeded", 26)):
        outcome = (await api.post(f"/runs/{action}", json={"ids": [done.id, "unknown", *waiting, *waiting]})).json()
        await world.advance()
        assert (outcome["done"], set(outcome["refused"])) == (waiting, {done.id, "unknown"})
        assert (await api.registry.counts())[state] == total


async def test_bulk_retry_leaves_a_delayed_run_alone(api):
    run = await api.registry.using(delay="7d").enqueue("greet")
    assert list((await api.post("/runs/retry", json={"ids": [run.id]})).json()["refused"]) == [run.id]
    assert (await run.refresh()).due_at == run.due_at


@pytest.mark.parametrize("distributed", [True, False])
async def test_a_run_that_ignores_a_cancel_says_that_it_was_told_to_stop(serve, world, distributed):
    @interval("1d", distributed=distributed)
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await world.sleep("1s")
        await world.sleep("1s")

    api = await serve([stubborn])
    run = (await api.post("/job/run?name=stubborn")).json()
    await world.advance()
    await api.post(f"/runs/{run['id']}/cancel")
    assert (await api.get("/runs?job=stubborn")).json()["items"][0]["cancel_requested"]
    await world.advance("3s")
    assert not (await api.get("/runs?job=stubborn")).json()["items"][0]["cancel_requested"]


@pytest.mark.parametrize("public", [False, True])
async def test_a_run_says_why_its_result_was_not_kept(serve, world, public):
    api = await serve([task(name="odd")(lambda: object())], **{"public": True} if public else {})
    run = await api.registry.enqueue("odd")
    await world.advance()
    detail = (await api.get(f"/runs/{run.id}")).json()
    assert (detail["state"], detail["result"]) == ("succeeded", None)
    assert detail["result_error"] is None if public else "cannot travel as JSON" in detail["result_error"]
