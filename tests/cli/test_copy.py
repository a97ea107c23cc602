import os
import subprocess

import pytest

from tests.cli.conftest import APP, COMMAND, cli, data
from tests.serving import ROOT

URL = "sqlite:///copy.db"


@pytest.fixture
def run_id(store):
    return data("run", APP, "total", "day=2027-01-04")["id"]


def test_the_runs_are_in_the_other_store(run_id, monkeypatch):
    result = cli("copy", APP, URL)
    assert result.stdout.startswith("Copied 1 run and ")
    assert result.stderr == ""
    monkeypatch.setenv("FASTAPI_CRON_STORE", URL)
    assert [run["id"] for run in data("runs", APP)] == [run_id]


def test_scripts_get_the_numbers(run_id):
    assert data("copy", APP, URL)["runs"] == 1


def test_a_terminal_shows_a_progress_bar(run_id):
    ours, theirs = pytest.importorskip("pty").openpty()
    with open(ours, "rb", buffering=0) as terminal, open(theirs, "wb") as stderr:
        subprocess.run([*COMMAND, "copy", APP, URL, "--app-dir", ROOT], stderr=stderr, check=True)
        assert b"100%" in terminal.read(4096)


def test_the_apps_own_store_is_refused(store):
    assert "the app's own store" in cli("copy", APP, store, code=1).stderr


def test_a_url_that_names_no_store_is_refused(store):
    assert "expected a URL" in cli("copy", APP, "jobs.db", code=3).stderr


def test_a_source_that_does_not_exist_is_refused():
    cli("copy", APP, URL, code=3)
    assert os.listdir() == []
