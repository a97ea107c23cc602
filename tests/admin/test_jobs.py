import asyncio

import pytest

from fastapi_cron import interval, task, timeout
from fastapi_cron.registry import search


async def names(api, **params):
    page = (await api.get("/jobs", params=params)).json()
    return [job["name"] for job in page["items"]], page["next"]


async def test_job_shows_its_schedule_in_words_and_how_it_went(api, world):
    await world.advance("1d")
    job = (await api.get("/job?name=nightly")).json()
    assert (job["description"], job["timezone"], job["status"]) == ("At 03:00 every day", "Europe/Berlin", "idle")
    assert job["next_run"] == job["next_runs"][0] == "2027-01-05T03:00:00+01:00"
    assert [(run["state"], run["finished_at"]) for run in job["recent"]] == [("succeeded", "2027-01-04T02:00:00Z")]


async def test_timeouts_and_tasks_are_described(serve):
    @timeout("90s")
    async def warm():
        pass

    job = (await (await serve([warm])).get("/job?name=warm")).json()
    assert job["description"] == "Once, after 1 minute 30 seconds"
    assert (await (await serve()).get("/job?name=greet")).json()["description"] is None


async def test_backlog_does_not_hide_recent_outcomes(api, world):
    await api.registry.enqueue("greet")
    await world.advance()
    await api.registry.using(delay="1h").enqueue_many("greet", [{}] * 30)
    assert [run["state"] for run in (await api.get("/job?name=greet")).json()["recent"]] == ["succeeded"]


async def test_job_says_why_a_fire_made_no_run(serve, world):
    @interval("1m")
    async def slow():
        await world.sleep("90s")

    api = await serve([slow])
    await world.advance("2m")
    (skip,) = (await api.get("/job?name=slow")).json()["skips"]
    assert (skip["event"], skip["scheduled_at"]) == ("execution:overlap", "2027-01-04T00:02:00Z")
    assert "previous run has not finished" in skip["reason"]


async def test_stop_through_one_node_shows_at_once_on_another(serve):
    one, other = await serve(), await serve()
    assert (await one.post("/job/stop?name=hourly")).json()["status"] == "stopped"
    (job,) = (await other.get("/jobs?prefix=hourly")).json()["items"]
    assert (job["status"], job["next_run"]) == ("stopped", None)
    assert (await other.post("/job/start?name=hourly")).json()["status"] == "idle"
    assert len((await one.get("/timeline?prefix=hourly")).json()["items"][0]["fires"]) == 24


async def test_run_now_takes_arguments_in_their_json_form(api, world):
    plain = await api.post("/job/run?name=nightly")
    given = await api.post("/job/run?name=greet", json={"kwargs": {"name": "Ada", "day": "2027-01-04"}})
    await world.advance()
    results = [(await api.get(f"/runs/{each.json()['id']}")).json()["result"] for each in (plain, given)]
    assert (plain.status_code, results) == (202, ["swept", "Ada, Monday"])


@pytest.mark.parametrize("name", ["a/b", "..", "/", "a.b/stop", "50% ?#&+=", "é\n é", "<b>"])
async def test_schedule_with_any_name_is_added_steered_and_removed(api, name):
    params, body = {"name": name}, {"job": "greet", "schedule": "every monday at 9am", "kwargs": {"day": "2027-01-04"}}
    assert (await api.put("/schedule", params=params, json=body)).json()["description"] == "At 09:00 on Monday"
    assert (await api.post("/job/stop", params=params)).json()["status"] == "stopped"
    job = (await api.get("/job", params=params)).json()
    assert (job["name"], job["queue"], job["kwargs"]) == (name, "mail", {"day": "2027-01-04"})
    assert (await api.delete("/schedule", params=params)).status_code == 204
    assert (await api.get("/job", params=params)).status_code == 404


async def test_taken_name_needs_replace(api):
    body = {"job": "greet", "kind": "interval", "schedule": "5m", "max_executions": 3}
    await api.put("/schedule?name=mine", json=body)
    assert (await api.put("/schedule?name=mine", json=body)).status_code == 409
    await api.put("/schedule?name=mine", json={**body, "schedule": "10m", "replace": True})
    job = (await api.get("/job?name=mine")).json()
    assert (job["schedule"], job["runs_left"]) == ("every 10 minutes", 3)


@pytest.mark.parametrize(
    ("route", "body", "code", "words"),
    [
        ("GET /job?name=nighty", "", 404, "Did you mean 'nightly'"),
        ("POST /job/stop?name=greet", "", 422, "Pause its queue"),
        ("DELETE /schedule?name=nightly", "", 422, "Stop it instead"),
        ("POST /job/run?name=greet", '{"kwargs": {"day": "soon"}}', 422, "day"),
        ("POST /job/run?name=greet", '{"kwargs": {"\\ud800": 1}}', 422, "ud800"),
        ("POST /job/run?name=greet", '{"kwargs": NaN}', 422, "kwargs"),
        ("PUT /schedule?name=a", '{"job": "greet", "schedule": "0 25 * * *"}', 422, "hour 25 is outside"),
        ("PUT /schedule?name=a", '{"job": "greet", "schedule": "@daily", "distributed": false}', 422, "distributed"),
        ("PUT /schedule?name=a", '{"job": "greet", "schedule": "@daily", "grace": Infinity}', 422, "grace"),
        ("PUT /schedule?name=a", '{"job": "\\ud800", "schedule": "@daily"}', 404, "no job named"),
        ("POST /runs/retry", '{"ids": ["\\ud800"]}', 422, "ids"),
        ("POST /queue/pause?name=%00", "", 422, "name"),
    ],
)
async def test_bad_request_names_its_cause(api, route, body, code, words):
    response = await api.request(*route.split(), content=body, headers={"content-type": "application/json"})
    assert response.status_code == code
    assert words in response.text


async def test_jobs_are_paged_and_filtered(api):
    await api.registry.add_cron("added", "@daily", "greet")
    assert await names(api, limit=4) == (["added", "fail", "greet", "hourly"], "hourly")
    assert await names(api, limit=3, after="hourly") == (["linger", "nightly", "poll"], None)
    assert await names(api, kind="cron") == (["added", "nightly"], None)
    assert await names(api, kind="cron", added=False) == (["nightly"], None)
    assert await names(api, added=True) == (["added"], None)


async def test_rare_kind_is_found_in_bounded_steps(api, monkeypatch):
    monkeypatch.setattr("fastapi_cron.admin.jobs.MOST_EXAMINED", 3)
    assert await names(api, kind="cron") == ([], "hourly")
    assert await names(api, kind="cron", after="hourly") == (["nightly"], "poll")


async def test_run_now_lays_its_arguments_over_the_schedules_own(api, world):
    await api.registry.add_cron("x", "@yearly", "greet", kwargs={"name": "Ada", "number": 5})
    run = (await api.post("/job/run?name=x", json={"kwargs": {"number": "2"}})).json()
    assert (run["job"], (await api.get(f"/runs/{run['id']}")).json()["kwargs"]) == ("x", {"name": "Ada", "number": 2})


async def test_jobs_are_found_by_any_part_of_their_names_in_bounded_steps(api, monkeypatch):
    monkeypatch.setattr(search, "NAME_PAGES", (2,))
    for name in ("a", "b", "for:NIGel", "x", "y:nig"):
        await api.registry.add_cron(name, "@daily", "greet")
    pages = [await names(api, contains="Nig")]
    while after := pages[-1][1]:
        pages.append(await names(api, contains="Nig", after=after))
    assert [found for found, _ in pages] == [[], ["for:NIGel"], ["nightly"], ["y:nig"]]


async def test_a_name_search_reads_only_names_and_many_at_a_time(api, world):
    await asyncio.gather(*(api.registry.add_cron(f"user:{n}", "@yearly", "greet") for n in range(3500)))
    calls = []

    async def note(operation, call):
        calls.append(operation)
        return await call()

    world.line(api.registry).intercept = note
    assert await names(api, contains="nobody") == ([], None)
    assert calls == ["scan_names", "scan_names"]


async def test_a_task_shows_the_runs_of_the_schedules_added_for_it(api, world):
    await api.registry.add_timeout("once", "1m", "greet")
    await world.advance("1m")
    assert [run["state"] for run in (await api.get("/job?name=greet")).json()["recent"]] == ["succeeded"]


async def test_parameters_leave_out_what_is_injected(api):
    text = {"name": "text", "required": False, "default": "broken", "json_schema": {"type": "string"}}
    assert (await api.get("/job/parameters?name=fail")).json() == [text]


@pytest.mark.parametrize(("backlog", "reads_per_job"), [(1, 1), (150, 1), (1100, 2)])
async def test_a_list_of_jobs_leaves_the_store_to_the_nodes_own_work(serve, world, backlog, reads_per_job):
    @task
    async def slow():
        await world.sleep("1h")

    async def count(operation, call):
        if operation != "find":
            return await call()
        in_flight.append(operation)
        crowds.append(len(in_flight))
        await asyncio.sleep(0)
        in_flight.pop()
        return await call()

    in_flight = []
    crowds = []
    api = await serve([slow], node={"concurrency": 2000})
    for n in range(30):
        await api.registry.add_cron(f"report-{n}", "0 9 * * *", slow)
    await (await api.registry.get("report-7")).trigger()
    await world.advance("1s")
    await api.registry.enqueue_many(slow, [{}] * backlog)
    await world.advance("1s")
    world.line(api.registry).intercept = count
    jobs = (await api.get("/jobs")).json()["items"]
    assert [job["name"] for job in jobs if job["status"] == "running"] == ["report-7", "slow"]
    assert max(crowds) <= 3
    assert len(crowds) <= reads_per_job * len(jobs) + 4
