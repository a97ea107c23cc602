"""An app with year-old dependencies adopts the package, by the changes that the manual shows.

`backend/` is that app before the changes. It is laid out like FastAPI's full-stack template.
"""

import json
import shutil
import uuid
from pathlib import Path

import psycopg
import pytest
from uv import find_uv_bin

from tests.docs.pages import DOCS, tokens
from tests.install.test_install import run
from tests.serving import ROOT, uvicorn
from tests.support import wait_until

pytestmark = pytest.mark.timeout(600)

CHANGES = "".join(token.content for token in tokens(DOCS / "existing-app.md") if token.info == "diff")
LOGIN = "/api/v1/login/access-token"


class Project:
    """A copy of the app, with its own environment."""

    def __init__(self, folder):
        self.folder = shutil.copytree(Path(__file__).with_name("backend"), folder / "backend")
        self.python = folder / "env" / "bin" / "python"
        self.sentry_file = folder / "sentry.jsonl"

    def run(self, *command, **options):
        return run(*command, cwd=self.folder, **options)

    def install(self, *arguments):
        self.run(find_uv_bin(), "pip", "install", "--python", self.python, *arguments)

    def sentry_events(self):
        return [json.loads(line) for line in self.sentry_file.read_text().split("\n")[:-1]]


@pytest.fixture(scope="module")
def project(tmp_path_factory, servers):
    folder = tmp_path_factory.mktemp("template")
    project = Project(folder)
    postgresql = servers("postgresql")
    database = f"app_{uuid.uuid4().hex}"
    with psycopg.connect(postgresql.url(), autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {database}")
    (folder / ".env").write_text(
        f"SECRET_KEY={uuid.uuid4().hex}\nSENTRY_TRANSPORT=sentry_support.FileTransport\n"
        f"POSTGRES_SERVER=127.0.0.1\nPOSTGRES_PORT={postgresql.port}\nPOSTGRES_USER=postgres\nPOSTGRES_DB={database}\n"
        "FASTAPI_CRON_TIMEZONE=Europe/Berlin\n"
    )
    shutil.copy(ROOT / "tests/telemetry/sentry_support.py", project.folder)
    project.sentry_file.touch()
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("PYTHONPATH", raising=False)
        patch.setenv("SENTRY_FILE", str(project.sentry_file))
        run(find_uv_bin(), "venv", "--python", "3.11", folder / "env")
        project.install("-r", "requirements.txt")
        project.run(project.python, "-m", "alembic", "upgrade", "head")
        project.run(project.python, "-m", "app.initial_data")

        # As constraints, the locked versions make this fail if the package needs any of them to change.
        project.install("-c", "requirements.txt", f"fastapi-cron[postgresql,sentry] @ {ROOT.resolve().as_uri()}")
        project.run("git", "apply", "-p0", input=CHANGES)
        yield project
    shutil.rmtree(folder / "env")


@pytest.fixture(scope="module")
def server(project):
    with uvicorn("app.main:app", project.folder, workers=2, env={"PYTHONPATH": ""}, python=project.python) as server:
        yield server


def signed_in(server, email):
    token = server.post(LOGIN, data={"username": email, "password": "changethis"}).json()["access_token"]
    return {"Authorization": f"Bearer {token}"}


@pytest.fixture(scope="module")
def admin(server):
    return signed_in(server, "admin@example.com")


def test_the_changes_are_about_twenty_lines():
    added = [line for line in CHANGES.splitlines() if line.startswith("+") and not line.startswith("+++")]
    assert len([line for line in added if line[1:].strip() and " import " not in line]) <= 20


def test_a_route_enqueues_a_task_that_uses_the_apps_session(server, admin):
    item = server.post("/api/v1/items/", params={"title": "Green Tea"}, headers=admin).json()
    assert wait_until(lambda: server.get(f"/api/v1/items/{item['id']}", headers=admin).json()["slug"]) == "green-tea"


def test_a_run_that_fails_for_good_reaches_sentry_once(server, admin, project):
    server.post("/api/v1/items/", params={"title": "Thé"}, headers=admin).raise_for_status()
    (event,) = wait_until(project.sentry_events)
    assert event["exception"]["values"][-1]["type"] == "UnicodeEncodeError"
    assert event["transaction"] == "set_slug"
    assert str(event["tags"]["fastapi_cron.attempt"]) == "3"


def test_the_dashboard_offers_the_apps_login(server):
    assert f'data-token-url="{LOGIN}"' in server.get("/jobs/").text


def test_only_a_superuser_reaches_the_dashboards_api(server, admin):
    visitors = {}, signed_in(server, "user@example.com"), admin
    assert [server.get("/jobs/api/jobs", headers=each).status_code for each in visitors] == [401, 403, 200]


def test_a_superuser_can_run_the_schedule_and_watch_it(server, admin):
    run_id = server.post("/jobs/api/job/run", params={"name": "clean_up"}, headers=admin).json()["id"]
    events = server.get(f"/jobs/api/runs/{run_id}/watch", headers=admin).text.split("\n\n")
    assert json.loads(events[-2].removeprefix("data:"))["state"] == "succeeded"


def test_the_command_line_sees_the_jobs_and_the_env_file(server, project):
    jobs = json.loads(project.run(project.python, "-m", "fastapi_cron", "jobs", "app.main:app", "--json"))
    assert {job["name"]: job["timezone"] for job in jobs} == {"clean_up": "Europe/Berlin", "set_slug": None}


def test_the_apps_schema_still_builds(server):
    assert {LOGIN, "/jobs/api/jobs"} <= server.get("/api/v1/openapi.json").json()["paths"].keys()


def test_alembic_finds_nothing_to_migrate(server, project):
    assert "No new upgrade operations" in project.run(project.python, "-m", "alembic", "check")
