"""The recipes that run in virtual time. Their requests go to a real HTTP server on loopback."""

import hmac
import json
import threading
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest
from fastapi.testclient import TestClient

from fastapi_cron.testing import FakeTime
from tests.docs.blocks import load_app
from tests.docs.pages import DOCS
from tests.support import wait_until

START = datetime(2027, 3, 26, 12, tzinfo=UTC)  # Berlin's clocks go forward two days later.
SECRET = b"shared secret"


@pytest.fixture
def recipe(request, tmp_path):
    """The recipe that the test's class names, running, with its `time` and `client`."""
    recipe = load_app(tmp_path, DOCS / "recipes.md", request.cls.section)
    with FakeTime(recipe.app, now=START, raise_failures=False) as recipe.time, TestClient(recipe.app) as recipe.client:
        yield recipe


@pytest.fixture
def receiver(monkeypatch):
    """A server that keeps the `requests` to each path. It answers with that path's `statuses`, and then with 200."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    requests = defaultdict(list)
    statuses = defaultdict(list)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            requests[self.path].append(SimpleNamespace(body=body, headers=self.headers))
            self.send_response(statuses[self.path].pop(0) if statuses[self.path] else 200)
            self.end_headers()

        def log_message(self, *_): ...

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{server.server_port}", requests=requests, statuses=statuses)
        server.shutdown()


def record(recipe, name):
    """Give the recipe's `shop` a function of this name, and return the list of its calls."""
    calls = []

    async def function(*args):
        calls.append(args)

    setattr(recipe.shop, name, function)
    return calls


def sign(body):
    return hmac.new(SECRET, body, "sha256").hexdigest()


async def break_down(*_):
    raise OSError("disk full")


class TestDebounce:
    section = "Debounce"

    @pytest.fixture
    def indexed(self, recipe):
        return record(recipe, "index_document")

    def save_every_20_seconds(self, recipe, times):
        for revision in range(1, times + 1):
            recipe.client.put(f"/documents/7?revision={revision}")
            recipe.time.advance("20s")

    def test_a_burst_is_indexed_once_with_its_last_revision(self, recipe, indexed):
        self.save_every_20_seconds(recipe, 3)
        assert indexed == []
        recipe.time.advance("10s")
        assert indexed == [(7, 3)]

    def test_saves_that_never_pause_are_indexed_after_five_minutes(self, recipe, indexed):
        self.save_every_20_seconds(recipe, 15)
        assert indexed == [(7, 15)]

    def test_each_document_has_its_own_timer(self, recipe, indexed):
        recipe.client.put("/documents/8?revision=1")
        self.save_every_20_seconds(recipe, 3)
        assert indexed == [(8, 1)]

    def test_a_save_during_the_run_is_indexed_too(self, recipe):
        recipe.shop.index_document = lambda *_: recipe.time.sleep("1m")
        recipe.client.put("/documents/7?revision=1")
        recipe.time.advance("40s")
        recipe.client.put("/documents/7?revision=2")
        assert [run.kwargs["revision"] for run in recipe.time.advance("1h")] == [1, 2]


class TestIncomingWebhooks:
    section = "Incoming webhooks"

    @pytest.fixture
    def paid(self, recipe):
        return record(recipe, "mark_paid")

    def post(self, recipe, signature=None):
        recipe.settings.webhook_secret = SECRET
        body = b'{"event_id": "evt_1", "order_id": 7}'
        headers = {"Content-Type": "application/json", "X-Signature": signature or sign(body)}
        return recipe.client.post("/webhooks/payments", content=body, headers=headers).status_code

    def test_an_event_that_is_resent_is_handled_once(self, recipe, paid):
        for pause in [0, "1m", "2d", "1m"]:
            assert self.post(recipe) == 202
            if pause:
                recipe.time.advance(pause)
        assert paid == [(7,)]

    def test_a_wrong_signature_stores_nothing(self, recipe):
        assert self.post(recipe, sign(b"another body")) == 401
        assert recipe.time.registry.runs() == []

    def test_an_accepted_event_survives_a_crash(self, recipe, paid):
        self.post(recipe)
        recipe.time.restart(crash=True)
        recipe.time.advance("1m")
        assert paid == [(7,)]

    def test_an_event_that_failed_for_good_can_be_resent(self, recipe):
        recipe.shop.mark_paid = break_down
        self.post(recipe)
        recipe.time.advance("1h")
        paid = record(recipe, "mark_paid")
        self.post(recipe)
        recipe.time.drain()
        assert paid == [(7,)]


class TestOutgoingWebhooks:
    section = "Outgoing webhooks"

    @pytest.fixture(autouse=True)
    def _two_orders_for_two_endpoints(self, recipe, receiver):
        async def endpoint_ids():
            return [1, 2]

        async def get_endpoint(number):
            return SimpleNamespace(url=f"{receiver.url}/{number}", secret=SECRET)

        recipe.shop.endpoint_ids = endpoint_ids
        recipe.shop.get_endpoint = get_endpoint
        recipe.client.post("/orders/10/shipped")
        recipe.client.post("/orders/11/shipped")

    def orders(self, receiver, path):
        return [json.loads(request.body)["order_id"] for request in receiver.requests[path]]

    def test_an_event_is_signed(self, recipe, receiver):
        recipe.time.drain()
        request = receiver.requests["/1"][0]
        assert request.headers["X-Signature"] == sign(request.body)

    def test_events_stay_in_order_through_retries(self, recipe, receiver):
        receiver.statuses["/1"] = [503, 503]
        recipe.time.advance("1m")
        assert self.orders(receiver, "/1") == [10, 10, 10, 11]

    def test_a_retry_has_the_same_event_id(self, recipe, receiver):
        receiver.statuses["/1"] = [503]
        recipe.time.advance("1m")
        first, retry, second = [request.headers["X-Event-Id"] for request in receiver.requests["/1"]]
        assert first == retry != second

    def test_an_endpoint_that_is_down_does_not_hold_up_another(self, recipe, receiver):
        receiver.statuses["/1"] = [503]
        recipe.time.drain()
        assert self.orders(receiver, "/2") == [10, 11]

    def test_an_event_is_given_up_after_a_little_over_an_hour(self, recipe, receiver):
        receiver.statuses["/1"] = [503] * 13
        recipe.time.advance("1h")
        assert 11 not in self.orders(receiver, "/1")
        recipe.time.advance("10m")
        assert self.orders(receiver, "/1") == [10] * 13 + [11]

    def test_an_endpoint_that_is_gone_gets_no_retry(self, recipe, receiver):
        receiver.statuses["/1"] = [410]
        recipe.time.advance("1m")
        assert self.orders(receiver, "/1") == [10, 11]


class TestScheduleForEachUser:
    section = "A schedule for each user"

    @pytest.fixture(autouse=True)
    def mailed(self, recipe):
        return record(recipe, "mail_digest")

    def subscribe(self, recipe, user, at="08:30", timezone="Europe/Berlin"):
        return recipe.client.put(f"/users/{user}/digest", json={"at": at, "timezone": timezone})

    def utc_times(self, runs):
        return [f"{run.scheduled_at.astimezone(UTC):%H:%M}" for run in runs]

    def test_the_route_answers_with_the_next_digest(self, recipe):
        assert self.subscribe(recipe, 1).json() == "2027-03-27T08:30:00+01:00"

    def test_each_user_is_mailed_in_their_own_zone(self, recipe, mailed):
        self.subscribe(recipe, 1)
        self.subscribe(recipe, 2, timezone="Asia/Tokyo")
        recipe.time.advance("1d")
        assert mailed == [(2,), (1,)]

    def test_the_digest_follows_daylight_saving_after_a_restart(self, recipe):
        self.subscribe(recipe, 1)
        recipe.time.restart()
        assert self.utc_times(recipe.time.advance("2d")) == ["07:30", "06:30"]

    def test_a_new_time_replaces_the_old_one(self, recipe):
        self.subscribe(recipe, 1)
        self.subscribe(recipe, 1, at="10:00")
        assert self.utc_times(recipe.time.advance("1d")) == ["09:00"]

    def test_a_user_who_unsubscribes_gets_nothing(self, recipe):
        self.subscribe(recipe, 1)
        recipe.client.delete("/users/1/digest")
        assert recipe.time.advance("2d") == []

    @pytest.mark.parametrize("timezone", ["Mars/Olympus", ""])
    def test_an_unknown_zone_is_refused(self, recipe, timezone):
        assert self.subscribe(recipe, 1, timezone=timezone).status_code == 422


class TestFanIn:
    section = "Fan-in"

    @pytest.fixture(autouse=True)
    def ordered(self, recipe):
        async def ask_price(supplier, product):
            await recipe.time.sleep("10s")
            return {"dear": 9, "cheap": 4}[supplier]

        recipe.shop.ask_price = ask_price
        return record(recipe, "order_from")

    def restock(self, recipe, *suppliers):
        run = recipe.time.registry.enqueue(recipe.restock, "tea", list(suppliers))
        recipe.time.advance("5m")
        return run.refresh()

    def test_the_suppliers_are_asked_at_the_same_time(self, recipe):
        assert self.restock(recipe, "dear", "cheap").finished_at - START < timedelta(seconds=20)

    def test_the_cheapest_supplier_that_answers_gets_one_order(self, recipe, ordered):
        self.restock(recipe, "dear", "broken", "cheap")
        assert ordered == [("cheap", "tea")]

    def test_the_workflow_fails_if_no_supplier_answers(self, recipe):
        assert "No supplier gave a price for tea." in self.restock(recipe, "broken").error


class TestAlerts:
    section = "Alerts"

    @pytest.fixture(autouse=True)
    def _addresses(self, recipe, receiver):
        recipe.settings.chat_url = f"{receiver.url}/chat"
        recipe.settings.heartbeat_url = f"{receiver.url}/heartbeat"
        record(recipe, "back_up")

    def only_alert(self, receiver):
        (request,) = wait_until(lambda: receiver.requests["/chat"])
        return json.loads(request.body)["text"]

    def test_each_success_sends_a_heartbeat(self, recipe, receiver):
        recipe.time.advance("2d")
        wait_until(lambda: len(receiver.requests["/heartbeat"]) == 2)
        assert receiver.requests["/chat"] == []

    def test_a_failure_is_reported_once_after_its_retries(self, recipe, receiver):
        recipe.shop.back_up = break_down
        (run,) = recipe.time.advance("1d")
        assert self.only_alert(receiver) == f"backup failed: OSError: disk full (run {run.id})"
        assert receiver.requests["/heartbeat"] == []

    def test_a_job_that_hangs_is_reported(self, recipe, receiver):
        recipe.shop.back_up = lambda: recipe.time.sleep("30d")
        recipe.time.advance("1d")
        assert "TimeoutError" in self.only_alert(receiver)

    def test_a_stopped_schedule_sends_no_heartbeat(self, recipe, receiver):
        recipe.time.registry.get("backup").stop()
        recipe.time.advance("2d")
        recipe.time.registry.get("backup").start()
        recipe.shop.back_up = break_down
        recipe.time.advance("1d")
        self.only_alert(receiver)  # A heartbeat from the earlier days would have come before this alert.
        assert receiver.requests["/heartbeat"] == []
