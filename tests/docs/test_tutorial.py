"""The files that a reader has at the end of the tutorial do what the page says."""

import os
import re
import subprocess
import sys

import pytest

from tests.docs.blocks import blocks
from tests.docs.pages import DOCS, ROOT
from tests.serving import uvicorn
from tests.support import wait_until

PAGE = DOCS / "tutorial.md"
ENV = {"DASHBOARD_PASSWORD": "change-me", "PYTHONUNBUFFERED": "1"}


def write_files(folder):
    """Each block begins with a comment that names its file, and says whether it continues that file."""
    for block in blocks(PAGE, "python"):
        name, continued = re.match(r"# (\w+\.py)(, continued)?\n", block).groups()
        with (folder / name).open("a" if continued else "w", encoding="utf-8") as file:
            file.write(block)
    return folder


def curl(server, path):
    """Send the request that the page shows for this path, and check the answer that it shows."""
    session = "".join(blocks(PAGE, "console"))
    target, answer = re.search(rf"curl -X POST 'http://127.0.0.1:8000({path}(?:\?.*)?)'\n(.*)", session).groups()
    assert server.post(target).text == answer


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    with uvicorn("main:app", write_files(tmp_path_factory.mktemp("shop")), env=ENV) as server:
        yield server


def test_a_new_customer_is_welcomed(shop):
    curl(shop, "/customers")
    wait_until(lambda: "Mail to ada@example.com: Welcome!" in shop.log)


def test_the_dashboard_lists_five_jobs(shop):
    assert len(shop.get("/cron/api/jobs", auth=("anyone", "change-me")).json()["items"]) == 5


def test_the_dashboard_refuses_a_wrong_password(shop):
    assert shop.get("/cron/api/jobs", auth=("anyone", "guess")).status_code == 401


def test_an_order_survives_a_restart_and_is_charged_once(tmp_path):
    with uvicorn("main:app", write_files(tmp_path), env=ENV) as server:
        curl(server, "/orders/1")
        wait_until(lambda: "Charging order 1" in server.log)
        server.terminate()
    with uvicorn("main:app", tmp_path, env=ENV) as server:
        curl(server, "/orders/1/shipped")
        wait_until(lambda: "Mail to ada@example.com: Your order is on its way." in server.log)
        assert "Charging" not in server.log


def test_the_readers_tests_pass(tmp_path):
    command = [sys.executable, "-m", "pytest", "-q"]
    env = {**os.environ, "PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=write_files(tmp_path), env=env, capture_output=True, text=True)
    assert "2 passed" in result.stdout, result.stdout
