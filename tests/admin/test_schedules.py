"""Changing and previewing schedules."""

from datetime import date

import pytest

from fastapi_cron.registry import Inspector


async def test_spaces_around_a_name_make_no_second_schedule(api):
    body = {"job": "greet", "schedule": "@daily"}
    assert (await api.put("/schedule", params={"name": " mine "}, json=body)).json()["name"] == "mine"
    assert (await api.put("/schedule", params={"name": "mine "}, json=body)).status_code == 409


async def test_a_name_that_code_stored_with_spaces_is_still_reached(api):
    await api.registry.add_cron("mine ", "@daily", "greet")
    assert (await api.delete("/schedule", params={"name": "mine "})).status_code == 204


async def test_a_change_keeps_what_it_does_not_name(serve, world):
    api = await serve(node={"defaults": {"overlap": "queue", "exclude": lambda fire: True}})
    options = {"overlap": "skip", "jitter": "5s", "ends_at": "in 30 days", "tags": {"user": 7}, "exclude": None}
    job = await api.registry.add_interval("mine", "1h", "greet", kwargs={"name": "Ada"}, **options)
    before = Inspector(api.registry).options(job)
    await world.advance("1d")
    changed = (await api.patch("/schedule?name=mine", json={"schedule": "2h"})).json()
    job = await api.registry.get("mine")
    assert changed["next_run"] == "2027-01-05T02:00:00Z"
    assert job.kwargs == {"name": "Ada"}
    assert Inspector(api.registry).options(job) == before


async def test_a_change_sets_an_option_to_its_default_with_null(api):
    await api.registry.add_cron("mine", "@daily", "greet", max_executions=3)
    await api.patch("/schedule?name=mine", json={"schedule": "@daily", "max_executions": None})
    assert (await api.get("/job?name=mine")).json()["runs_left"] is None


async def test_a_change_leaves_a_stopped_schedule_stopped(api):
    await (await api.registry.add_cron("mine", "@daily", "greet")).stop()
    assert (await api.patch("/schedule?name=mine", json={"schedule": "@hourly"})).json()["status"] == "stopped"


async def test_only_an_added_schedule_that_exists_can_be_changed(api):
    assert (await api.patch("/schedule?name=gone", json={"schedule": "@daily"})).status_code == 404
    assert (await api.patch("/schedule?name=nightly", json={"schedule": "@daily"})).status_code == 422


async def test_preview_gives_the_words_and_the_fires_and_stores_nothing(serve):
    api = await serve(node={"calendars": {"shop": {date(2027, 1, 5)}}})
    body = {"schedule": "every tuesday at 9am", "timezone": "Asia/Tokyo", "calendar": "shop", "on_holiday": "after"}
    preview = (await api.post("/schedule/preview", json=body)).json()
    assert preview["next_runs"][:2] == ["2027-01-06T09:00:00+09:00", "2027-01-12T09:00:00+09:00"]
    assert "Tuesday" in preview["description"]
    assert await api.registry.jobs(added=True) == []


@pytest.mark.parametrize(("when", "at_once"), [("2020-01-01 09:00", True), ("1m", False)])
async def test_preview_says_if_a_one_off_would_run_at_once(api, when, at_once):
    assert (await api.post("/schedule/preview", json={"kind": "timeout", "schedule": when})).json()[
        "at_once"
    ] is at_once


async def test_preview_of_a_change_keeps_the_rhythm_as_the_change_does(api, world):
    await api.registry.add_cron("mine", "every other tuesday at 9am", "greet")
    await world.advance("7d")
    change = {"schedule": "every other tuesday at 10am"}
    preview = (await api.post("/schedule/preview?name=mine", json=change)).json()
    await api.patch("/schedule?name=mine", json=change)
    assert preview["next_runs"] == (await api.get("/job?name=mine")).json()["next_runs"]


async def test_a_change_drops_a_calendar_with_null(serve):
    api = await serve(node={"calendars": {"shop": set()}, "defaults": {"calendar": "shop"}})
    await api.put("/schedule?name=mine", json={"job": "greet", "schedule": "@daily", "on_holiday": "after"})
    assert (await api.get("/job?name=mine")).json()["on_holiday"] == "after"
    changed = await api.patch("/schedule?name=mine", json={"schedule": "@daily", "calendar": None})
    assert changed.json()["calendar"] is None


async def test_backfill_makes_the_runs_that_were_counted_and_is_safe_to_repeat(api):
    await api.post("/queue/pause?name=default")
    fires = (await api.get("/job/past-fires?name=nightly&start=3d")).json()
    period = {"start": fires["first"], "end": fires["last"]}
    first, again = [(await api.post("/job/backfill?name=nightly", json=period)).json()["ids"] for _ in range(2)]
    assert len(first) == fires["count"] == 3
    assert again == first
