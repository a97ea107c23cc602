import pytest
from fastapi import Depends, FastAPI
from fastapi.testclient import TestClient
from starlette.applications import Starlette
from starlette.routing import Mount

from fastapi_cron import ScheduleModule
from tests.admin.test_access import KEY, guard
from tests.admin.workshop import SERVICES


def client(prefix="/cron", root_path=""):
    app = FastAPI(redirect_slashes=False)
    app.include_router(ScheduleModule().router(public=True), prefix=prefix)
    return TestClient(app, root_path=root_path)


@pytest.mark.parametrize(("root_path", "prefix"), [("", ""), ("", "/cron"), ("/v1", ""), ("/v1", "/a/b:c")])
def test_page_is_found_under_any_prefix_with_or_without_the_slash(root_path, prefix):
    for slash in ("", "/"):
        response = client(prefix, root_path).get(f"{root_path}{prefix}{slash}")
        assert (response.status_code, response.url.path) == (200, f"{root_path}{prefix}/")
        assert client(prefix, root_path).get(response.url.join("assets/main.js")).status_code == 200


@pytest.mark.parametrize(("given", "used"), [("/login", "/login"), (" login ", "/v1/login"), ('/"a', "/&quot;a")])
def test_token_url_is_read_as_the_interactive_docs_read_it(given, used):
    app = FastAPI()
    app.mount("/ops", ScheduleModule().router([Depends(guard)], token_url=given))
    assert f'data-token-url="{used}"' in TestClient(app, root_path="/v1").get("/v1/ops/").text


@pytest.fixture(params=["router", "routes"])
def starlette(request):
    module = ScheduleModule(services=SERVICES, store="memory://")
    router = module.router([Depends(guard)])
    mount = Mount("/cron", router) if request.param == "router" else Mount("/cron", routes=router.routes)
    with TestClient(Starlette(routes=[mount], lifespan=module), headers=KEY) as client:
        yield client


def test_router_works_in_plain_starlette(starlette):
    run = starlette.post("/cron/api/job/run?name=greet", json={"kwargs": {"name": "Ada"}}).json()
    assert '"succeeded"' in starlette.get(f"/cron/api/runs/{run['id']}/watch").text
    assert starlette.get("/cron").status_code == 200


def test_refusals_in_plain_starlette_are_json(starlette):
    assert starlette.get("/cron/api/jobs?limit=0").json()["detail"][0]["loc"] == ["query", "limit"]
    assert starlette.get("/cron/api/jobs", headers={"x-key": ""}).json() == {"detail": "Unauthorized"}


def test_page_sends_a_strict_policy():
    policy = client().get("/cron/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "frame-ancestors 'none'" in policy
    assert "unsafe" not in policy


def test_unchanged_asset_is_not_sent_again():
    tag = client().get("/cron/assets/main.js").headers["etag"]
    assert client().get("/cron/assets/main.js", headers={"if-none-match": f"W/{tag}"}).status_code == 304


@pytest.mark.parametrize("name", ["none.js", "index.html", "..%2Fpages.py", "%00"])
def test_only_assets_are_served(name):
    assert client().get(f"/cron/assets/{name}").status_code == 404
