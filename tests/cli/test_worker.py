import signal
import subprocess

import pytest

from tests.cli.conftest import APP, APPS, COMMAND, cli, data, worker
from tests.serving import ROOT
from tests.support import wait_until


def hold(until):
    run = data("run", APP, "hold", f"until={until}")["id"]
    wait_until(lambda: data("runs", APP, run)["progress"])
    return run


@pytest.mark.parametrize(("number", "app"), [(signal.SIGTERM, "installed"), (signal.SIGINT, "wrapped")])
def test_a_signal_drains_the_worker_before_the_apps_own_teardown(store, tmp_path, number, app):
    with worker(tmp_path, store, app=f"{APPS}:{app}") as process:
        run = hold(tmp_path / "go")
        process.send_signal(number)
        wait_until(lambda: "Runs have 8 s to end" in process.log())
        (tmp_path / "go").touch()
        assert process.wait(30) == 0
    assert data("runs", APP, run)["state"] == "succeeded"
    log = process.log()
    assert log.index("lifespan up") < log.index("started with") < log.index("succeeded in") < log.index("lifespan down")
    assert not process.probe.exists()


def test_a_second_signal_hands_runs_back_at_once(store, tmp_path, monkeypatch):
    monkeypatch.setenv("FASTAPI_CRON_SHUTDOWN_TIMEOUT", "1h")
    with worker(tmp_path, store) as process:
        run = hold(tmp_path / "never")
        process.terminate()
        wait_until(lambda: "Stopping" in process.log())
        process.terminate()
        assert process.wait(30) == 1
    assert [attempt["outcome"] for attempt in data("runs", APP, run)["attempts"]] == ["released"]
    assert "Traceback" not in process.log()


def test_it_works_on_the_named_queues_only_and_keeps_touching_its_probe(store, tmp_path):
    waiting = data("run", APP, "yearly")["id"]
    with worker(tmp_path, store, "--queues", "slow, slwo", app=f"{APPS}:scheduler") as process:
        process.probe.unlink()
        cli("run", APP, "hold", f"until={tmp_path}", "--wait")
        assert data("runs", APP, waiting)["state"] == "queued"
        assert "yearly" in data("health", APP, code=1)["problems"][-1]
        wait_until(process.probe.exists)
    assert "the queue 'slwo' so far. Did you mean 'slow'?" in process.log()


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ([f"{APPS}:misconfigured", "--factory"], 3, "Mars/Olympus"),
        ([APP, "--probe-file", "no/such/folder"], 2, "--probe-file cannot be written"),
    ],
)
def test_a_worker_that_cannot_start_says_why(store, words, code, message):
    done = subprocess.run([*COMMAND, "worker", *words, "--app-dir", ROOT], capture_output=True, text=True)
    assert done.returncode == code
    assert message in done.stderr
    assert "Traceback" not in done.stderr
