"""The product's main promise, under real uvicorn and with no configuration."""

import json
import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from tests.serving import uvicorn
from tests.support import wait_until


@pytest.fixture
def notes(tmp_path):
    shutil.copy(Path(__file__).with_name("app.py"), tmp_path)
    (tmp_path / "notes.jsonl").touch()

    def notes(*what):
        lines = (tmp_path / "notes.jsonl").read_text().split("\n")[:-1]
        return [note for note in map(json.loads, lines) if note["what"] in what]

    return notes


def pids(notes):
    return {note["pid"] for note in notes}


def test_four_workers(tmp_path, notes):
    with uvicorn("app:app", tmp_path, workers=4) as server:
        workers = pids(notes("pool opened"))
        assert len(workers) == 4
        assert server.log.count(f"started with 5 jobs on sqlite:///{tmp_path}/.fastapi_cron/jobs.db") == 4
        wait_until(lambda: pids(notes("refresh")) == workers)

        (child,) = pids(wait_until(lambda: notes("crunching"), 60))
        assert child not in workers
        # The job spins until the file exists, so these are all answered while it is spinning.
        assert {server.get("/").json() for _ in range(20)} <= workers
        (tmp_path / "enough").touch()

        server.post("/jobs/Jobs.refresh/stop").raise_for_status()

        def stays_quiet():
            before = len(notes("refresh"))
            time.sleep(1)
            return len(notes("refresh")) == before

        wait_until(stays_quiet)
        before = len(notes("refresh"))
        server.post("/jobs/Jobs.refresh/start").raise_for_status()
        wait_until(lambda: pids(notes("refresh")[before:]) == workers)

        wait_until(lambda: len(notes("second")) >= 8)
        fires = sorted(note["fire"] for note in notes("second"))
        assert fires == [fires[0] + second for second in range(len(fires))]

        server.post("/work?seconds=600")
        (victim,) = pids(wait_until(lambda: notes("working")))
        killed_at = time.time()
        os.kill(victim, signal.SIGKILL)
        wait_until(lambda: notes("worked"), 40)
        again = notes("working")[1]
        assert (again["attempt"], again["pid"] != victim) == (2, True)
        assert again["at"] - killed_at < 15

        wait_until(lambda: server.log.count("startup complete") == 5, 60)
        assert server.terminate() == 0
        assert pids(notes("pool closed")) == pids(notes("pool opened")) - {victim}
        assert "Traceback" not in server.log


def test_sigterm_lets_a_run_finish_before_the_pool_closes_and_a_stuck_thread_does_not_hold_the_process(tmp_path, notes):
    (tmp_path / "enough").touch()
    with uvicorn("app:app", tmp_path) as server:
        server.post("/stick")
        server.post("/work?seconds=3")
        wait_until(lambda: len(notes("working", "stuck")) == 2)
        time.sleep(1)
        assert server.terminate() in (0, -signal.SIGTERM)
    assert [note["what"] for note in notes("worked", "pool closed")] == ["worked", "pool closed"]
    assert "once its lease ends" in server.log


def test_reload_takes_up_new_code_and_repeats_no_fire(tmp_path, notes):
    (tmp_path / "enough").touch()
    with uvicorn("app:app", tmp_path, "--reload") as server:
        wait_until(lambda: notes("second") and notes("crunching"), 60)
        assert "Reloading" not in server.log
        source = tmp_path / "app.py"
        source.write_text(source.read_text().replace("VERSION = 1", "VERSION = 2"))
        wait_until(lambda: notes("second")[-1]["version"] == 2, 60)
        assert server.terminate() == 0
    fires = [note["fire"] for note in notes("second")]
    assert len(fires) == len(set(fires))
    assert (len(notes("crunching")), len(notes("pool closed")), server.log.count("Reloading")) == (1, 2, 1)
