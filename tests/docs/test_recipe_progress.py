"""The progress recipe, in Chromium, with one process serving the page and another running the export."""

import pytest
from playwright.sync_api import expect

from tests.admin.conftest import browser, visit  # noqa: F401
from tests.docs.blocks import blocks, write_app
from tests.docs.pages import DOCS
from tests.serving import uvicorn

PAGE = DOCS / "recipes.md"
SECTION = "Progress in the browser"

# The export waits in July until the test writes its outcome to a file.
SHOP = """
from pathlib import Path
from tests.support import eventually

async def export_month(month):
    if month == 7:
        outcome = await eventually(lambda: Path("july").exists() and Path("july").read_text(), 100)
        Path("july").unlink()
        assert outcome == "succeed"

shop.export_month = export_month
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    web_folder = tmp_path_factory.mktemp("web")
    worker_folder = tmp_path_factory.mktemp("worker")
    write_app(web_folder, PAGE, SECTION)
    write_app(worker_folder, PAGE, SECTION, SHOP)
    (web_folder / "index.html").write_text(*blocks(PAGE, "html", SECTION))
    env = {"FASTAPI_CRON_STORE": f"sqlite:///{web_folder}/jobs.db"}
    with (
        uvicorn("main:app", worker_folder, env=env),
        uvicorn("main:app", web_folder, env={**env, "FASTAPI_CRON_WORK": "false"}) as site,
    ):
        site.july = worker_folder / "july"
        yield site


@pytest.fixture
def halfway(site, visit):  # noqa: F811
    """A page whose export has done six months."""
    page = visit(site.url)
    page.get_by_role("button", name="Export").click()
    expect(page.locator("output")).to_have_text("6 of 12 months")
    return page


def test_the_bar_follows_the_export_through_a_reload(site, halfway):
    halfway.reload()
    expect(halfway.locator("progress")).to_have_js_property("value", 50)
    site.july.write_text("succeed")
    expect(halfway.locator("output")).to_have_text("The export has finished.")
    expect(halfway.locator("progress")).to_have_js_property("value", 100)


def test_a_failure_is_shown_and_ends_the_stream(site, halfway):
    site.july.write_text("fail")
    expect(halfway.locator("output")).to_have_text("The export has stopped.")
    assert halfway.evaluate("source.readyState === EventSource.CLOSED")


def test_an_unknown_export_is_reported(site, visit):  # noqa: F811
    page = visit(f"{site.url}/#unknown", refusals=True)
    expect(page.locator("output")).to_contain_text("Lost track of the export.")
