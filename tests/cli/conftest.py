import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest
from click.testing import CliRunner

from fastapi_cron.cli import main
from tests.serving import ROOT
from tests.support import wait_until

APPS = "tests.cli.apps"
APP = f"{APPS}:app"
COMMAND = [sys.executable, "-m", "fastapi_cron"]


def cli(*words, code=0, input=None):
    """Run the command in this process. It must not end in an exception of its own."""
    result = CliRunner().invoke(main, list(map(str, words)), input=input, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def data(*words, code=0):
    return json.loads(cli(*words, "--json", code=code).stdout)


@contextmanager
def worker(folder, url, *words, app=APP):
    """A real worker, once its probe says that it is alive."""
    log, probe = folder / "worker.log", folder / "alive"
    command = [*COMMAND, "worker", app, "--app-dir", ROOT, "--probe-file", probe, *words]
    with log.open("w") as output:
        environment = {**os.environ, "FASTAPI_CRON_STORE": url}
        process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
    process.log, process.probe = log.read_text, probe
    try:
        wait_until(lambda: probe.exists() or process.poll() is not None, 60)
        assert process.poll() is None, process.log()
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture(autouse=True)
def _own_folder(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(monkeypatch, sqlite_url):
    """A store that exists, and that no node works on."""
    monkeypatch.setenv("FASTAPI_CRON_STORE", sqlite_url)
    cli("migrate", APP)
    return sqlite_url
