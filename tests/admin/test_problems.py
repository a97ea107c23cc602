"""`health().problems` reaches the REST API, the dashboard and Prometheus."""

import pytest
from playwright.sync_api import expect

from tests.serving import uvicorn
from tests.support import wait_until

PROBLEMS = [
    "The store /srv/shop/jobs.db is on the container's own disk. Put it on a volume.",
    "The job <img src=x onerror=alert(1)> has run for 3 days. Cancel it, or set time_limit.",
]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with uvicorn("tests.admin.workshop:troubled", folder, "--factory", env={"PROBLEMS": "\n".join(PROBLEMS)}) as site:
        wait_until(lambda: site.get("/cron/api/health").json()["problems"])
        yield site


def test_the_api_lists_them(site):
    assert sorted(site.get("/cron/api/health").raise_for_status().json()["problems"]) == sorted(PROBLEMS)


def test_a_public_router_counts_them_but_hides_their_text(site):
    response = site.get("/status/api/health")
    assert len(response.json()["problems"]) == 2
    assert "/srv/shop" not in response.text


def test_a_gauge_counts_them(site):
    assert "fastapi_cron_problems 2.0" in site.get("/metrics").text.splitlines()


def test_the_overview_shows_them_as_text(site, visit):
    alert = visit(f"{site.url}/cron/").get_by_role("alert")
    for problem in PROBLEMS:
        expect(alert).to_contain_text(problem)
