"""The package works as users get it: outside the checkout, in an environment that holds nothing else.

The wheel is built from the work tree. The git URL gives the last commit.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from zipfile import ZipFile

import pytest
from uv import find_uv_bin

from tests.serving import ROOT, uvicorn
from tests.support import wait_until

pytestmark = pytest.mark.timeout(600)

PACKAGE = ROOT / "fastapi_cron"
GIT_URL = f"git+{ROOT.resolve().as_uri()}"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = sorted(PROJECT["optional-dependencies"].keys() - {"dev", "bench"})
SERVERS = {"hiredis": "redis", "postgresql": "postgresql", "mysql": "mysql", "mongodb": "mongodb"}


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from the source distribution, so a file that either leaves out is missed."""
    folder = tmp_path_factory.mktemp("dist")
    run(find_uv_bin(), "build", "--python", sys.executable, "--out-dir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The `bin` of an empty environment. The working folder holds the app."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    monkeypatch.setenv("EXTRA", "")
    shutil.copy(Path(__file__).with_name("app.py"), "main.py")
    run(find_uv_bin(), "venv", "--python", sys.executable, "env")
    yield tmp_path / "env" / "bin"
    shutil.rmtree(tmp_path / "env")


def install(programs, *requirements):
    run(find_uv_bin(), "pip", "install", "--python", programs / "python", *requirements)


def serve(programs):
    return uvicorn("main:app", Path.cwd(), env={"PYTHONPATH": ""}, python=programs / "python")


def check_jobs(served):
    assert served.post("/double?number=21").json() == 42, served.log
    assert wait_until(lambda: served.get("/ticks").json())[0] == "tock"
    assert "Traceback" not in served.log


def test_the_wheel_holds_every_file_of_the_package_and_no_other(wheel):
    files = {str(file.relative_to(ROOT)) for file in PACKAGE.rglob("*") if file.is_file() and file.suffix != ".pyc"}
    with ZipFile(wheel) as archive:
        assert {name for name in archive.namelist() if ".dist-info/" not in name} == files


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_works_with_no_extra(source, programs, wheel, url_of, namespace, monkeypatch):
    pip = [sys.executable, "-m", "pip", "--python", programs / "python"]
    run(*pip, "install", "--no-compile", wheel if source == "wheel" else GIT_URL)
    with serve(programs) as served:
        check_jobs(served)
        assert served.post("/child").json() is True
        assert "assets/main.js" in served.get("/cron/").text
        assert served.get("/cron/assets/main.js").status_code == 200
        listed = json.loads(run(programs / "fastapi-cron", "jobs", "main:app", "--json"))
        assert [job["name"] for job in listed] == ["double", "fail", "process_id", "tick"]
    assert Path(".fastapi_cron/jobs.db").exists()

    monkeypatch.setenv("FASTAPI_CRON_STORE", url_of("redis"))
    monkeypatch.setenv("FASTAPI_CRON_NAMESPACE", namespace)
    with serve(programs) as served:
        check_jobs(served)


@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.parametrize("extra", EXTRAS)
def test_it_works_with_one_extra(extra, source, programs, wheel, url_of, namespace, monkeypatch):
    install(programs, f"fastapi-cron[{extra}] @ {wheel.as_uri() if source == 'wheel' else GIT_URL}")
    kind = SERVERS.get(extra, "sqlite")
    monkeypatch.setenv("EXTRA", extra)
    monkeypatch.setenv("FASTAPI_CRON_STORE", url_of(kind))
    monkeypatch.setenv("FASTAPI_CRON_NAMESPACE", namespace)
    with serve(programs) as served:
        check_jobs(served)
        assert kind in served.log.partition("jobs on ")[2].splitlines()[0].lower()
        if extra == "prometheus":
            count = 'fastapi_cron_runs_total{job_name="double",state="succeeded"} 1.0'
            wait_until(lambda: count in served.get("/metrics").text)
        if extra == "sentry":
            served.post("/fail")
            assert wait_until(lambda: served.get("/events").json()) == ["fail"]
        if extra == "opentelemetry":
            assert {"double", "tick"} <= set(served.get("/spans").json())
    if extra == "hiredis":
        run(programs / "python", "-c", "from redis.utils import HIREDIS_AVAILABLE; assert HIREDIS_AVAILABLE")


# Redis works without hiredis, and FastAPI itself brings OpenTelemetry's API.
@pytest.mark.parametrize("extra", sorted(set(EXTRAS) - {"hiredis", "opentelemetry"}))
def test_the_command_in_a_missing_extras_error_mends_it(extra, programs, wheel, url_of, namespace, monkeypatch):
    install(programs, wheel)
    monkeypatch.setenv("EXTRA", extra)
    monkeypatch.setenv("FASTAPI_CRON_STORE", url_of(SERVERS.get(extra, "sqlite")))
    monkeypatch.setenv("FASTAPI_CRON_NAMESPACE", namespace)
    migrate = [programs / "fastapi-cron", "migrate", "main:app"]
    error = subprocess.run(migrate, capture_output=True, text=True).stderr
    assert "is not installed" in error
    install(programs, *shlex.split(error.rpartition("run: pip install ")[2].splitlines()[0]))
    run(*migrate)
