"""The example's own tests, in virtual time. They are a pattern for testing your app."""

import json
import sqlite3
from datetime import UTC, datetime

import pytest
from fastapi.testclient import TestClient

from example_app import app
from example_app.database import get_db, transaction
from example_app.prices import PriceCache
from fastapi_cron.testing import FakeTime

ITEM = {"email": "customer1@example.com", "product": "tea"}


@pytest.fixture
def time(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_FOLDER", str(tmp_path))
    monkeypatch.setattr("example_app.reports.RESAMPLES", 5)
    with FakeTime(app) as time:
        yield time


@pytest.fixture
def client(time):
    with TestClient(app) as client:
        yield client


def subjects():
    with transaction() as db:
        return [mail["subject"] for mail in db.execute("SELECT subject FROM mail ORDER BY sent")]


def test_a_cart_expires_after_half_an_hour(time, client):
    time.registry.get("sales-report").stop()
    client.post("/carts", json=ITEM)
    time.advance("29m")
    assert client.get("/carts").json() == {"expired": 60, "open": 1}
    time.advance("2m")
    assert client.get("/carts").json() == {"expired": 61}


def test_a_new_price_reaches_the_cache(time, client):
    with transaction() as db:
        db.execute("UPDATE products SET cents = 1 WHERE name = 'tea'")
    assert client.get("/prices").json()["tea"] == 700
    time.advance("10s")
    assert client.get("/prices").json()["tea"] == 1


def test_a_receipt_is_retried_while_the_database_is_busy(time, client, monkeypatch):
    def busy():
        raise sqlite3.OperationalError("database is locked")

    time.registry.get("expire-carts").stop()
    time.registry.get("sales-report").stop()
    receipt = client.post("/orders", json=ITEM).json()["receipt"]
    with monkeypatch.context() as patch:
        patch.setitem(app.dependency_overrides, get_db, busy)
        time.advance("2s")
    time.advance("2s")
    assert (time.registry.get_run(receipt).attempt, subjects()) == (3, ["Your receipt for tea: 7.00"])


def test_an_unknown_product_is_refused(client):
    assert client.post("/orders", json={**ITEM, "product": "cake"}).status_code == 422


def test_an_export_is_watched_and_downloaded(time, client):
    path = f"/exports/{client.post('/exports').json()['id']}"
    assert (client.get(path).json()["state"], client.get(f"{path}/file").status_code) == ("queued", 409)
    time.drain()
    assert (client.get(path).json()["progress"], len(client.get(f"{path}/file").text.splitlines())) == (100, 5001)
    assert client.get("/exports/unknown").status_code == 404


def test_an_export_streams_its_progress(client):
    stream = client.get(f"/exports/{client.post('/exports').json()['id']}/progress")
    events = [json.loads(line.removeprefix("data:")) for line in stream.text.splitlines() if line]
    assert events[0]["state"] == "queued"
    assert events[-1]["progress"] == 100


def test_an_export_is_cancelled(time, client):
    path = f"/exports/{client.post('/exports').json()['id']}"
    client.delete(path)
    time.drain()
    assert client.get(path).json()["state"] == "cancelled"


def test_the_sales_report_is_made_every_minute(time, client):
    assert [run.job for run in time.advance("2m")].count("sales-report") == 2
    assert client.get("/sales").json()["orders"] == 5000


def test_a_reminder_follows_the_customers_zone_and_survives_a_restart(time, client):
    for job in time.registry.jobs(added=False):
        if job.schedule:
            job.stop()
    path = "/customers/1/reminder"
    fires = client.put(path, json={**ITEM, "when": "every monday at 9am", "timezone": "Asia/Tokyo"}).json()
    assert datetime.fromisoformat(fires[0]).astimezone(UTC).hour == 0
    time.restart()
    time.advance("7d")
    client.delete(path)
    time.advance("7d")
    assert subjects() == ["It is Monday, 09:00: time to restock?"]
    assert "Mars" in client.put(path, json={**ITEM, "when": "@daily", "timezone": "Mars"}).json()["detail"]


def payments():
    with transaction() as db:
        return [payment["cents"] for payment in db.execute("SELECT cents FROM payments ORDER BY rowid")]


@pytest.fixture
def order(time, client):
    for job in ("expire-carts", "sales-report", PriceCache.refresh):
        time.registry.get(job).stop()
    return client.post("/orders", json=ITEM).json()


def test_a_packed_order_gets_its_labels_after_a_crash(time, client, order):
    time.advance("1d")
    time.restart(crash=True)
    client.post(f"/orders/{order['order']}/packed", json={"boxes": 2})
    assert time.registry.get_run(order["fulfilment"]).result() == ["5001-1", "5001-2"]
    assert payments() == [700]


def test_an_order_that_is_not_packed_in_three_days_is_refunded(time, client, order):
    time.advance("3d")
    assert payments() == [700, -700]
    assert client.post(f"/orders/{order['order']}/packed", json={"boxes": 1}).status_code == 409
