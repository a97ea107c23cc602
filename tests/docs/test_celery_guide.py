"""The Celery guide's tasks behave as the page says."""

from datetime import UTC, datetime, timedelta

import anyio
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from fastapi_cron import ScheduleModule
from fastapi_cron.testing import FakeTime
from tests.docs.blocks import load_app
from tests.docs.pages import DOCS

MONDAY = datetime(2027, 1, 4, 4, tzinfo=UTC)


@pytest.fixture
def guide(tmp_path):
    """The page's app, running all of the page's tasks, with its `time` and `client`."""
    guide = load_app(tmp_path, DOCS / "celery.md")
    ScheduleModule.of(guide.app).configure(services=[guide])
    guide.shop.clean_up = lambda: None
    guide.alerts = []

    async def alert(text):
        guide.alerts.append(text)

    guide.shop.alert = alert
    with FakeTime(guide.app, now=MONDAY, raise_failures=False) as guide.time, TestClient(guide.app) as guide.client:
        yield guide


def test_a_run_is_followed_by_its_id(guide):
    run_id = guide.client.post("/orders/7/receipt").json()
    assert guide.client.get(f"/receipts/{run_id}").json() == "queued"
    guide.time.drain()
    assert guide.client.get(f"/receipts/{run_id}").json() == "succeeded"


def test_an_unknown_id_is_not_found(guide):
    assert guide.client.get("/receipts/d9078da5-9915-40a0-bfa1-392c7bde42ed").status_code == 404


def test_a_task_that_polls_fails_at_its_deadline(guide):
    guide.shop.is_paid = lambda order_id: False
    run = guide.time.registry.enqueue(guide.await_transfer, 7)
    guide.time.advance("2h")
    assert run.refresh().finished_at == MONDAY + timedelta(hours=1)
    assert guide.alerts == ["await_transfer failed: Fail: The transfer did not arrive within an hour."]


def test_an_import_stops_at_its_time_limit(guide):
    pages = []

    def import_page(page):
        pages.append(page)
        anyio.from_thread.run(guide.time.sleep, "4m")

    guide.shop.import_page = import_page
    run = guide.time.registry.enqueue(guide.import_catalogue, 100)
    guide.time.advance("20m")
    assert run.refresh().error.startswith("TimeoutError")
    assert pages == [0, 1, 2]


def test_the_beat_entries_fire(tmp_path):
    guide = load_app(tmp_path, DOCS / "celery.md")
    calls = []
    guide.shop.clean_up = lambda: calls.append("clean up")
    guide.shop.sync = calls.append
    app = FastAPI(lifespan=guide.module)
    with FakeTime(app, now=MONDAY) as time, TestClient(app):
        time.advance("32m")
    assert sorted(calls) == ["clean up"] + ["eu"] * 6


def test_the_chain_passes_each_result_on(guide):
    guide.shop.download = {"page": "three short words"}.get
    assert guide.time.registry.enqueue(guide.count_page, "page").result() == 3


def test_the_chord_saves_one_total(guide):
    totals = []
    guide.shop.save_total = totals.append
    guide.time.registry.enqueue(guide.count_texts, ["one", "two words"]).result()
    assert totals == [3]
