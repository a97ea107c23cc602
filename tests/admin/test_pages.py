import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from fastapi_cron import ScheduleModule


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
