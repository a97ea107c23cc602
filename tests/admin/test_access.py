import pytest
from fastapi import Depends, Header, HTTPException

from fastapi_cron import ConfigurationError, ScheduleModule, cron
from tests.admin.workshop import SERVICES

SECRET = "hunter2"
KEY = {"x-key": "open"}
NOT_PUBLIC = [
    "/runs/find?job=greet&unique=key",
    "/runs/search?text=key",
    "/job/parameters?name=greet",
    "/runs/{run_id}/signal?name=vote",
]
READS = [
    "/jobs", "/job?name=mine", "/runs", "/counts", "/runs/{run_id}", "/queues", "/nodes", "/health", "/timeline",
    "/throughput", "/runs/{run_id}/watch", "/runs/count", "/failures", "/nodes/dead", "/nodes/lost-runs?node=n",
    "/calendars", "/job/past-fires?name=nightly&start=1d", "/runs/{run_id}/steps", *NOT_PUBLIC,
]  # fmt: skip
WRITES = {
    "POST /job/stop?name=nightly": None,
    "POST /job/start?name=nightly": None,
    "POST /job/run?name=nightly": None,
    "PUT /schedule?name=new": {"job": "greet", "schedule": "@daily"},
    "PATCH /schedule?name=mine": {"schedule": "@hourly"},
    "POST /schedule/preview": {"schedule": "@hourly"},
    "DELETE /schedule?name=mine": None,
    "POST /job/backfill?name=nightly": {"start": "1d"},
    "POST /runs/{run_id}/signal": {"name": "vote", "value": 1},
    "POST /runs/{run_id}/cancel": None,
    "POST /runs/{run_id}/retry": None,
    "POST /runs/cancel": {"ids": ["0" * 32]},
    "POST /runs/retry": {"ids": ["0" * 32]},
    "POST /runs/cancel-matching": {"job": "fail"},
    "POST /runs/retry-matching": {"job": "fail"},
    "POST /queue/pause?name=mail": None,
    "POST /queue/resume?name=mail": None,
}
API = [*(f"GET {path}" for path in READS), *WRITES]
WITHOUT_STORE = ["GET /calendars", "POST /schedule/preview"]
PAGES = ["GET http://shop.test/cron/", "GET http://shop.test/cron/assets/main.js"]


def guard(x_key: str = Header("")):
    if x_key != "open":
        raise HTTPException(401)


async def ask(api, route, headers=KEY):
    """Call a route, with a schedule and a queued run there for it to act on."""
    if not hasattr(api, "run"):
        await api.registry.add_cron("mine", "@daily", "greet")
        api.run = await api.registry.using(delay="1h").enqueue("poll")
        await api.registry.using(delay="1h", unique="key").enqueue("greet")
        api.ended = await api.registry.enqueue("greet")
        await api.ended.cancel()
    run = api.ended if route.endswith("/watch") else api.run  # A watch ends only with its run.
    method, path = route.format(run_id=run.id).split()
    return await api.request(method, path, json=WRITES.get(route), headers=headers)


def operations(api):
    paths = api.app.openapi()["paths"]
    return {f"{method.upper()} {path.removeprefix('/cron/api')}" for path in paths for method in paths[path]}


async def test_these_tests_name_every_route(api):
    assert operations(api) == {route.partition("?")[0] for route in API}


@pytest.mark.parametrize("options", [{}, {"dependencies": []}, {"dependencies": iter(())}, {"read_only": True}])
def test_router_without_a_guard_refuses_to_build(options):
    with pytest.raises(ConfigurationError, match=r"dependencies=\[Depends.*public=True"):
        ScheduleModule().router(**options)


@pytest.mark.parametrize("dependencies", [[guard], guard, [None], [Depends()]])
def test_guard_that_would_not_run_is_refused(dependencies):
    with pytest.raises(ConfigurationError, match="wrap each check in Depends"):
        ScheduleModule().router(dependencies)


async def test_every_route_is_behind_the_guard(serve):
    api = await serve(dependencies=[Depends(guard)])
    for route in API + PAGES:
        assert (await ask(api, route, headers={})).status_code == 401, route
    for route in API + PAGES:
        assert (await ask(api, route)).is_success, route


async def test_token_url_opens_only_the_static_files(serve):
    api = await serve(dependencies=[Depends(guard)], token_url="/login")
    for route in API + PAGES:
        assert (await ask(api, route, headers={})).status_code == (200 if route in PAGES else 401), route


@pytest.mark.parametrize("url", ["", "https://id.test/token", "//id.test/token", "/\\id.test", "/\t/id.test", 7])
def test_token_url_must_be_a_path_of_the_app(url):
    with pytest.raises(ConfigurationError, match="token_url: expected the path"):
        ScheduleModule().router([Depends(guard)], token_url=url)


def test_token_url_needs_a_guard():
    with pytest.raises(ConfigurationError, match="token_url needs a guard"):
        ScheduleModule().router(public=True, token_url="/login")


@pytest.mark.parametrize("options", [{"read_only": True, "dependencies": [Depends(guard)]}, {"public": True}])
async def test_read_only_router_has_no_writes(serve, options):
    api = await serve(**options)
    assert all(route.startswith("GET") for route in operations(api))
    for route in API + PAGES:
        read = 403 if route.split()[1] in NOT_PUBLIC and "public" in options else 200
        assert (await ask(api, route)).status_code in ((404, 405) if route in WRITES else (read,)), route


async def test_public_router_still_applies_a_guard_that_it_is_given(serve):
    api = await serve(public=True, dependencies=[Depends(guard)])
    assert (await api.get("/jobs")).status_code == 401


async def test_public_router_quotes_no_argument_result_or_error(serve, world):
    def leak(fire):
        if fire.hour == 1:
            raise ValueError(SECRET)

    @cron("@hourly", exclude=leak)
    async def picky():
        pass

    private, public = await serve([*SERVICES, picky]), await serve([*SERVICES, picky], public=True)
    await private.registry.add_cron("mine", "@daily", "greet", kwargs={"name": SECRET})
    runs = [await private.registry.enqueue(job, SECRET) for job in ("greet", "fail")]
    await world.advance("1h")
    for path in ["/runs", "/failures", "/job?name=mine", "/job?name=picky", *(f"/runs/{run.id}" for run in runs)]:
        assert SECRET in (await private.get(path)).text, path
        assert SECRET not in (await public.get(path)).raise_for_status().text, path
    for path in ["/jobs", "/timeline", "/job?name=fail"]:
        assert SECRET not in (await public.get(path)).raise_for_status().text, path


@pytest.mark.parametrize(
    ("headers", "allowed"),
    [
        ({}, True),
        ({"origin": "http://shop.test"}, True),
        ({"origin": "https://outside.test", "sec-fetch-site": "same-origin"}, True),
        ({"origin": "http://outside.test", "x-fastapi-cron-proof": "1", "cookie": "fastapi_cron_proof=1"}, False),
        ({"origin": "http://evil.test"}, False),
        ({"origin": "http://shop.test:81"}, False),
        ({"origin": "null"}, False),
        ({"origin": "http://evil.test", "x-forwarded-host": "evil.test"}, False),
        ({"origin": "http://shop.test", "host": "Shop.test"}, True),
        ({"origin": "http://shop.test", "sec-fetch-site": "cross-site"}, False),
        ({"sec-fetch-site": "same-site"}, False),
    ],
)
async def test_writes_are_refused_to_other_origins(api, headers, allowed):
    for route in WRITES:
        response = await ask(api, route, headers)
        assert response.is_success if allowed else response.status_code == 403, route


async def test_the_owner_of_a_proxy_that_rewrites_host_is_told_to_pass_it_on(api):
    response = await ask(api, "POST /queue/pause?name=mail", {"origin": "http://shop.test", "host": "upstream"})
    assert "pass the Host header on" in response.json()["detail"]


@pytest.mark.parametrize("public", [False, True])
async def test_store_down_is_503_and_its_address_is_not_public(serve, world, public):
    api = await serve(public=public, dependencies=[Depends(guard)])
    await ask(api, "GET /jobs")
    world.line(api.registry).cut()
    for route in API:
        if not (public and (route in WRITES or route.split()[1] in NOT_PUBLIC)) and route not in WITHOUT_STORE:
            response = await ask(api, route)
            assert (response.status_code, str(world.store) in response.text) == (503, not public), route
    assert (await ask(api, PAGES[0])).status_code == 200


async def test_scheduler_that_is_not_running_is_503(api, world):
    await world.stop(api.registry)
    response = await api.get("/jobs")
    assert response.status_code == 503
    assert "No ScheduleModule has started" in response.json()["detail"]


async def test_answers_are_not_cached(api):
    for path in ("/runs", "/runs/none"):
        assert (await api.get(path)).headers["cache-control"] == "no-store"
