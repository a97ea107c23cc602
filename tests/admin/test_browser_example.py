"""Chromium drives the dashboard of the example shop, which two workers serve behind HTTP Basic."""

import sqlite3
from contextlib import closing

import pytest
from playwright.sync_api import expect

from tests.serving import uvicorn

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shop")
    with uvicorn("example_app:app", folder, workers=2, env={"SHOP_PASSWORD": "sesame"}) as shop:
        shop.database = folder / ".shop" / "shop.db"
        yield shop


@pytest.fixture
def page(shop, visit):
    return visit(f"{shop.url}/cron", http_credentials={"username": "admin", "password": "sesame"})


def state(page):
    return page.locator(".title .badge")


def test_dashboard_needs_the_password(shop):
    assert [shop.get(path).status_code for path in ("/cron", "/cron/", "/cron/api/jobs")] == [401] * 3


def test_job_is_stopped_started_and_run_now(shop, page):
    row = page.get_by_role("row").filter(has_text="Every 5 seconds")
    row.get_by_role("button", name="Stop").click()
    expect(row).to_contain_text("Stopped")
    assert shop.get("/").json()["next"]["expire-carts"] is None
    row.get_by_role("button", name="Start").click()
    expect(row).to_contain_text("Scheduled")
    row.get_by_role("button", name="Run now").click()
    expect(state(page)).to_have_text("Succeeded")


def test_failure_shows_its_traceback_and_is_retried(shop, page):
    item = {"email": "ada@example.com", "product": "tea"}
    future_order = shop.post("/orders", json=item).json()["order"] + 1
    page.get_by_role("row").filter(has_text="send-receipt").get_by_role("button", name="Run…").click()
    page.get_by_label("order_id").fill(str(future_order))
    page.get_by_role("dialog").get_by_role("button", name="Run now").click()
    expect(page.locator(".attempt pre")).to_contain_text("in send_receipt")
    expect(state(page)).to_have_text("Failed")
    shop.post("/orders", json=item)
    page.get_by_role("button", name="Retry").click()
    expect(state(page)).to_have_text("Succeeded")
    expect(page.locator(".attempt")).to_have_count(2)


def test_job_named_with_markup_is_shown_as_text(shop, page):
    body = {"job": "send-reminder", "schedule": "@daily", "timezone": "Asia/Tokyo", "kwargs": {"email": MARKUP}}
    name = {"name": f"reminder:{MARKUP}"}
    shop.request("PUT", "/cron/api/schedule", params=name, json=body, auth=("admin", "sesame")).raise_for_status()
    for section in ("Jobs", "Timeline"):
        page.get_by_role("navigation").get_by_role("link", name=section).click()
        expect(page.get_by_role("heading", level=1)).to_have_text(section)
        expect(page.get_by_role("link", name=f"reminder:{MARKUP}")).to_be_visible()
    page.get_by_role("link", name=f"reminder:{MARKUP}").click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"reminder:{MARKUP}")
    expect(page.locator("pre")).to_contain_text(MARKUP)
    expect(page.locator("main img")).to_have_count(0)


def test_progress_moves_until_the_run_is_cancelled(shop, page):
    page.get_by_role("link", name="sales-report").first.click()
    expect(page.get_by_role("heading", level=1)).to_have_text("sales-report")
    page.get_by_role("button", name="Stop").click()
    expect(state(page)).to_have_text("Stopped")
    with closing(sqlite3.connect(shop.database, timeout=30)) as db, db:
        # Enough orders for the report to take far longer than this test.
        db.execute("INSERT INTO orders (cents) SELECT orders.cents FROM orders, carts")
    page.get_by_role("button", name="Run now").click()
    expect(page.get_by_text("Resampling orders")).to_be_visible()
    bar = page.get_by_role("progressbar")
    expect(bar).not_to_have_attribute("value", bar.get_attribute("value"))
    page.get_by_role("button", name="Cancel").click()
    expect(state(page)).to_have_text("Cancelled")
