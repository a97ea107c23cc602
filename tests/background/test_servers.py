"""Children under real servers, and what is left when those end."""

import os
import signal
import socket
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import httpx
import psutil
import pytest

from tests.background.signs import read_pid
from tests.background.support import is_dead
from tests.serving import ROOT, launched
from tests.support import wait_until

SOURCE = Path(__file__).with_name("served.py").read_text()
APP = "app = create_app()\n"
RUN = "import sys, uvicorn; uvicorn.run(app, port=int(sys.argv[1]))\n"
UVICORN = "-m uvicorn main:app --port {}"


def serving(folder, command, ending=APP, way="fork"):
    (folder / "main.py").write_text(SOURCE + ending)

    def answers(served):
        with suppress(httpx.TransportError):
            return served.get("/")

    return launched(lambda port: command.format(port).split(), folder, answers, {"WAY": way})


def start_stubborn(served, folder):
    """Returns every process under the worker that is executing it."""
    served.post("/stubborn", params={"folder": str(folder)})
    child = psutil.Process(wait_until(lambda: read_pid(folder, "child"), 60))
    worker = next(each for each in child.parents() if os.getsid(each.pid) == served.process.pid)
    return [each.pid for each in worker.children(recursive=True)]


def wait_for_the_end_of(pids):
    wait_until(lambda: all(map(is_dead, pids)))


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        (f"{UVICORN} --workers 2 --timeout-worker-healthcheck 60", APP),
        ("-m gunicorn main:app -b 127.0.0.1:{} -k uvicorn_worker.UvicornWorker --preload -t 90", APP),
        ("main.py {}", f"{APP}if __name__ == '__main__':\n    {RUN}"),
        ("-m uvicorn main:create_app --factory --loop asyncio --port {}", ""),
    ],
    ids=["workers", "gunicorn", "script", "factory"],
)
def test_jobs_run_in_a_child_and_sigterm_leaves_no_process(tmp_path, command, ending):
    with serving(tmp_path, command, ending) as served:
        answer = served.get("/whoami").json()
        assert answer["title"] == "Served"
        assert answer["worker"] in [each.pid for each in psutil.Process(answer["child"]).parents()]
        assert served.log.count(f"[{answer['child']}] in a child") == 1
        assert f"[{answer['child']}] fastapi_cron started" not in served.log
        assert served.get("/refuse").json() == "caught"
        family = psutil.Process(answer["worker"]).children(recursive=True)
        served.terminate()
        assert not any(each.is_running() for each in family)


def test_a_script_without_a_main_guard_fails_the_run_with_the_remedy_and_starts_nothing_more(tmp_path):
    with serving(tmp_path, "main.py {}", APP + RUN) as served:
        assert 'put that under `if __name__ == "__main__":`' in served.get("/whoami").json()["error"]
        assert served.log.count("fastapi_cron started") == 1
        wait_until(lambda: len(psutil.Process(served.process.pid).children(recursive=True)) == 1)


@pytest.mark.parametrize("way", ["fork", "spawn"])
def test_a_child_holds_nothing_of_its_parents_and_dies_with_it_on_kill_9(tmp_path, way):
    with serving(tmp_path, UVICORN, way=way) as served:
        address = "127.0.0.1", httpx.URL(served.url).port
        with socket.create_connection(address):
            family = start_stubborn(served, tmp_path)
            assert read_pid(tmp_path, "grandchild") in family
            for process in map(psutil.Process, family):
                assert process.net_connections("inet") == []
                assert {Path(file.path).name for file in process.open_files()} <= {"server.log"}
        served.process.kill()
        wait_for_the_end_of(family)


def test_the_server_answers_after_a_child_is_terminated_and_ctrl_c_leaves_no_process(tmp_path):
    with serving(tmp_path, UVICORN) as served:
        os.kill(first := served.get("/whoami").json()["child"], signal.SIGTERM)
        wait_until(lambda: f"{first} was killed by SIGTERM" in served.log)
        assert served.get("/whoami").json()["child"] != first

        family = start_stubborn(served, tmp_path)
        os.killpg(served.process.pid, signal.SIGINT)
        assert served.process.wait(30) == 0
        wait_for_the_end_of(family)
        assert "KeyboardInterrupt" not in served.log


def test_reload_ends_the_old_children_and_new_ones_have_the_new_code(tmp_path):
    with serving(tmp_path, f"{UVICORN} --reload --reload-delay 0.05") as served:
        family = start_stubborn(served, tmp_path)
        changed = SOURCE.replace('"Served"', '"Reloaded"').replace(", jobs.stubborn]", "]") + APP
        wait_until(lambda: "Reloading" in served.log or not (tmp_path / "main.py").write_text(changed))
        wait_for_the_end_of(family)
        wait_until(lambda: served.log.count("startup complete") >= 2, 60)
        assert served.get("/whoami").json()["title"] == "Reloaded"


def test_the_package_imports_without_what_only_posix_has():
    program = """
import asyncio, os, pkgutil, signal, socket, sys
from importlib import import_module
for name in ("fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty", "uvloop"):
    sys.modules[name] = None
import fastapi
del os.fork, os.killpg, os.setpgid, os.register_at_fork, os.WNOHANG, signal.SIGKILL, signal.SIGCHLD, socket.send_fds
from fastapi_cron import *
package = import_module("fastapi_cron._processes")
for _, name, _ in pkgutil.iter_modules(package.__path__):
    if name != "windows":
        import_module(f"{package.__name__}.{name}")
print(import_module("fastapi_cron._processes.pool").FORKS)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, text=True)
    assert done.stdout == "False\n", done.stderr
