"""The steps of a workflow, and its signals."""

import pytest


@pytest.fixture
async def api(serve, world):
    api = await serve()
    api.run = f"/runs/{(await api.registry.enqueue('poll')).id}"
    await world.advance()
    return api


async def test_run_says_what_it_waits_for(api):
    assert (await api.get(api.run)).json()["waiting_for"] == "signal vote"


async def test_steps_are_paged_from_the_latest(api):
    latest = (await api.get(f"{api.run}/steps?limit=1")).json()
    earlier = (await api.get(f"{api.run}/steps", params={"after": latest["next"]})).json()
    steps = [(step["name"], step["state"]) for step in latest["items"] + earlier["items"]]
    assert steps == [("vote", "waiting"), ("greet", "succeeded")]


async def test_a_public_view_hides_the_keys_of_steps(api, serve):
    public = await serve(public=True)
    assert "ada@" in (await api.get(f"{api.run}/steps")).text
    assert "ada@" not in (await public.get(f"{api.run}/steps")).raise_for_status().text


async def test_a_signal_with_a_repeated_id_is_taken_once(api, world):
    for value, signal_id in ((1, "a"), (1, "a"), ("2", "b")):
        sent = await api.post(f"{api.run}/signal", json={"name": "vote", "value": value, "id": signal_id})
        assert sent.json()["in_time"]
        await world.advance()
    assert (await api.get(api.run)).json()["result"] == [1, 2]


@pytest.mark.parametrize(("name", "value", "words"), [("vot", 1, "Did you mean 'vote'"), ("vote", "many", "integer")])
async def test_a_bad_signal_is_refused_with_its_cause(api, name, value, words):
    response = await api.post(f"{api.run}/signal", json={"name": name, "value": value})
    assert response.status_code == 422
    assert words in response.text


async def test_a_finished_workflow_refuses_a_signal(api):
    await api.post(f"{api.run}/cancel")
    assert (await api.post(f"{api.run}/signal", json={"name": "vote", "value": 1})).status_code == 409


async def test_a_waiting_workflow_is_no_failure(api):
    assert (await api.get("/failures")).json()["groups"] == []
