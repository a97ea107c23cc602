"""The commands of the recipe that moves an app from the default store to PostgreSQL."""

import os
import shlex
import subprocess
import sys

from tests.docs.blocks import blocks
from tests.docs.pages import DOCS, ROOT
from tests.docs.test_tutorial import write_files
from tests.serving import uvicorn
from tests.support import wait_until

EXAMPLE_URL = "postgresql://app:secret@db.example.com/shop"


def test_a_waiting_workflow_goes_on_in_postgresql(tmp_path, url_of, namespace):
    script = "".join(blocks(DOCS / "recipes.md", "sh", "From SQLite to PostgreSQL"))
    assert script.count("://") == script.count(EXAMPLE_URL)
    copy, export, serve, health = map(shlex.split, script.replace(EXAMPLE_URL, url_of("postgresql")).splitlines())
    env = {"FASTAPI_CRON_NAMESPACE": namespace, "PYTHONUNBUFFERED": "1", "PYTHONPATH": str(ROOT)}

    def run(command):
        command = [sys.executable, "-m", command[0].replace("-", "_"), *command[1:]]
        result = subprocess.run(command, cwd=tmp_path, env={**os.environ, **env}, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    with uvicorn(serve[1], write_files(tmp_path), env=env) as shop:
        shop.post("/orders/1?email=ada@example.com")
        wait_until(lambda: "Charging order 1" in shop.log)
        shop.terminate()

    run(copy)
    name, value = export[1].split("=", 1)
    env[name] = value

    with uvicorn(serve[1], tmp_path, env=env) as shop:
        assert "on postgresql://" in shop.log
        run(health)
        shop.post("/orders/1/shipped")
        wait_until(lambda: "Your order is on its way." in shop.log)
        assert "Charging" not in shop.log
