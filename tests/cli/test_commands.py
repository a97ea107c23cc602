import asyncio
import os
import pty
import shlex
import subprocess
import sys

import pytest

from tests.cli.apps import STEERING, make_module
from tests.cli.conftest import APP, APPS, COMMAND, cli, data, worker
from tests.serving import ROOT
from tests.support import free_port, wait_until

NO_RUN = "0" * 32


@pytest.fixture(scope="module")
def fleet_url(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    with worker(folder, url := f"sqlite:///{folder}/jobs.db"):
        yield url


@pytest.fixture
def fleet(fleet_url, monkeypatch):
    monkeypatch.setenv("FASTAPI_CRON_STORE", fleet_url)


def enqueue(*words):
    return cli("run", APP, *words).stdout.strip()


@pytest.mark.parametrize(
    "target", ["app", "installed", "composed", "by_middleware", "by_router", "wrapped", "factory --factory"]
)
def test_the_module_is_found_however_the_app_has_it(store, target):
    assert "greet" in [job["name"] for job in data("jobs", *f"{APPS}:{target}".split())]


def test_a_module_is_a_target_too(store):
    assert [job["name"] for job in data("jobs", f"{APPS}:scheduler", "--kind", "CRON")] == ["yearly"]


@pytest.mark.parametrize(
    ("words", "code", "message"),
    [
        ("jobs main", 2, "package.module:attribute"),
        ("jobs ./main.py:app", 2, "package.module:attribute"),
        ("jobs nowhere:app", 2, "--app-dir"),
        ("jobs nowhere.at.all:app", 2, "--app-dir"),
        (f"jobs {APPS}:nothing", 2, '"nothing" not found'),
        (f"jobs {APPS}:factory", 2, "add --factory"),
        (f"jobs {APP} --factory", 2, "Leave out --factory"),
        (f"jobs {APPS}:bare", 2, "Name the module itself"),
        (f"jobs {APPS}:misconfigured --factory", 3, "Mars/Olympus"),
        (f"migrate {APPS}:misconfigured --factory", 3, "Mars/Olympus"),
        (f"jobs {APP} yeerly", 4, "Did you mean 'yearly'"),
        (f"jobs {APP} --kind weekly", 2, "The kinds are"),
        (f"runs {APP} --job yeerly", 4, "Did you mean 'yearly'"),
        (f"runs {APP} --state faild", 2, "Did you mean 'failed'"),
        (f"runs {APP} 12", 4, "There is no run"),
        (f"run {APP} total", 2, "missing argument 'day'"),
        (f"run {APP} total day", 2, "NAME=TEXT"),
        (f"run {APP} total day=soon", 2, "valid date"),
        (f"run {APP} total day=2027-01-04 numbers=[1]", 2, "write numbers:="),
        (f"run {APP} total day:=[", 2, "is not JSON"),
        (f"run {APP} yearly --timeout soon", 2, "soon"),
        (f"stop {APP} total", 2, "is a task"),
        (f"cancel {APP} {NO_RUN}", 4, "There is no run"),
        (f"purge {APP} --older-than 30", 2, "has no unit"),
        (f"purge {APP} --state running -y", 2, "Cancel them first"),
        (f"migrate {APP} --sql", 2, "Leave out --sql"),
        (f"worker {APP} --queues ,", 2, "name a queue"),
        ("next 0 25 * * *", 2, "hour 25"),
        ("next @daily --timezone Berlin", 2, "Berlin"),
        ("next @yearly --after 9998-06-01", 2, "9999"),
    ],
)
def test_a_mistake_gets_its_remedy_and_its_exit_code(store, words, code, message):
    result = cli(*words.split(), code=code)
    assert message in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("command", ["jobs", "health", "migrate"])
def test_the_default_store_is_never_created(command, tmp_path):
    assert "Start the app once" in cli(command, APP, code=3).stderr
    assert list(tmp_path.iterdir()) == []


def test_a_store_that_cannot_be_reached_is_refused(monkeypatch):
    monkeypatch.setenv("FASTAPI_CRON_STORE", "memory://")
    assert "only its own process" in cli("run", APP, "yearly", code=3).stderr
    monkeypatch.setenv("FASTAPI_CRON_STORE", f"postgresql://app:secret@127.0.0.1:{free_port()}/app")
    for command in ("health", "migrate"):
        assert "secret" not in cli(command, APP, code=3).output


def test_migrate_prints_sql_without_connecting(monkeypatch):
    monkeypatch.setenv("FASTAPI_CRON_STORE", f"postgresql://127.0.0.1:{free_port()}/app")
    assert "CREATE TABLE" in cli("migrate", APP, "--sql").stdout


def test_migrate_reaches_a_store_that_a_dependency_gives(store):
    assert "jobs.db" in data("migrate", f"{APPS}:injected_store", "--factory")["store"]


def test_without_a_node_runs_wait_and_the_fleet_is_unhealthy(store):
    result = cli("run", APP, "yearly", "--timeout", "0.2", code=5)
    assert "No live node works on the queue default" in result.stderr
    assert [run["state"] for run in data("runs", APP)] == ["queued"]
    health = data("health", APP, code=1)
    assert not health["ok"]
    assert health["problems"][0] == "No node is running."


def test_the_hint_for_the_next_page_can_be_pasted_into_a_shell(store):
    words = "jobs", f"{APPS}:from_settings", "--factory", "--limit", 1
    hint = shlex.split(cli(*words).stderr.partition("add ")[2])
    assert hint == ["--after", "a b's *"]
    assert [job["name"] for job in data(*words, *hint)] == [STEERING]


def test_runs_are_paged_cancelled_and_retried(store):
    first, second = enqueue("yearly"), enqueue("total", "day=2027-01-04")
    assert f"--after {second}" in cli("runs", APP, "--limit", 1).stderr
    assert [run["id"] for run in data("runs", APP, "--after", second)] == [first]
    cli("cancel", APP, first, NO_RUN, code=4)
    assert data("runs", APP, "--state", "Canceled") == []
    assert [run["state"] for run in data("cancel", APP, first)] == ["cancelled"]
    assert [run["state"] for run in data("cancel", APP, first, second, code=1)] == ["cancelled"] * 2
    assert [run["state"] for run in data("retry", APP, first.upper())] == ["queued"]


def test_purge_asks_first(store):
    cli("cancel", APP, enqueue("yearly"))
    queued = enqueue("yearly")
    for answer in ("n\n", ""):
        assert "Delete all finished runs of every job?" in cli("purge", APP, input=answer, code=1).stderr
    assert data("purge", APP, "--older-than", "1h", "--yes") == {"deleted": 0}
    assert cli("purge", APP, "--job", "yearly", input="y\n").stdout.endswith("Deleted 1 run.\n")
    assert [run["id"] for run in data("runs", APP)] == [queued]


def test_arguments_are_converted_through_the_annotations(fleet):
    run = data("run", APP, "total", "day=2027-01-04", "numbers:=[1,2]", "label=007=x", "--wait")
    assert run["result"] == "007=x Monday 3"


@pytest.mark.parametrize(("job", "result"), [("yearly", "done"), ("local", "local"), ("greet", "hello")])
def test_any_job_can_be_run_on_the_fleet(fleet, job, result):
    assert data("run", APP, job, "--wait")["result"] == result


def test_watch_follows_a_run_to_its_result(fleet):
    assert data("watch", APP, data("run", APP, "yearly")["id"])["result"] == "done"


def test_watch_gives_up_at_its_timeout(store):
    assert data("watch", APP, data("run", APP, "yearly")["id"], "--timeout", "0.1", code=5)["state"] == "queued"


def test_watch_names_a_run_that_does_not_exist(store):
    assert "There is no run" in cli("watch", APP, NO_RUN, code=4).stderr


def test_a_failure_is_shown_with_its_traceback_and_cannot_steer_the_terminal(fleet):
    failed = cli("run", APP, STEERING, "--wait", code=1).stdout
    assert "Traceback" in failed
    for text in (failed, cli("runs", APP).stdout, cli("jobs", APP).stdout, cli("jobs", APP, STEERING).stdout):
        assert r"evil\x1b[2J\nname" in text
        assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize("job", ["yearly", "local"])
def test_stop_and_start_reach_the_fleet(fleet, job):
    cli("stop", APP, job)
    assert data("jobs", APP, job)["status"] == "stopped"
    (started,) = data("start", APP, job)
    assert started["status"] == "idle"
    assert started["next_run"]


def test_health_lists_nodes_and_queues(fleet):
    health = data("health", APP)
    assert (health["ok"], len(health["nodes"])) == (True, 1)
    assert [queue["name"] for queue in health["queues"]] == ["default", "slow"]
    assert health["nodes"][0]["id"] in cli("health", APP).stdout


def test_health_prints_a_problem_escaped(fleet):
    result = cli("health", f"{APPS}:troubled", "--factory")
    assert r"The job evil\x1b[2J\nname is stuck. Cancel it." in result.stdout.splitlines()


def test_health_gives_scripts_the_problems(fleet):
    health = data("health", f"{APPS}:troubled", "--factory")
    assert f"The job {STEERING} is stuck. Cancel it." in health["problems"]


def test_a_json_argument_that_is_nested_too_deep_is_refused(store):
    assert "is not JSON" in cli("run", APP, "total", "numbers:=" + "[" * 100_000, code=2).stderr


def test_a_terminal_gets_a_progress_bar(fleet, tmp_path):
    screen, terminal = pty.openpty()
    command = [*COMMAND, "run", APP, "hold", f"until={tmp_path}/go", "--wait", "--app-dir", ROOT]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=terminal) as process:
        os.close(terminal)
        shown = bytearray()
        try:
            wait_until(lambda: shown.extend(os.read(screen, 1024)) or b"40%  holding" in shown)
        finally:
            (tmp_path / "go").touch()
    os.close(screen)
    assert process.returncode == 0


def test_next_explains_a_schedule_across_daylight_saving():
    words = "next", "30 2 * * *", "--timezone", "Europe/Berlin", "--after", "2027-03-27", "-n", 3
    assert data(*words)["next_runs"] == [
        "2027-03-27T02:30:00+01:00",
        "2027-03-28T03:00:00+02:00",
        "2027-03-29T02:30:00+02:00",
    ]
    assert cli(*words).stdout.startswith("At 02:30 every day")


def test_help_next_and_the_pytest_plugin_do_not_import_fastapi():
    program = (
        "import sys, fastapi_cron.pytest_plugin; from fastapi_cron.cli import main\n"
        "try: main(['next', '@daily'])\n"
        "finally: print('loaded:', *sorted({'fastapi', 'pydantic', 'starlette'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True).endswith("loaded:\n")


async def test_a_node_that_works_on_no_queue_is_not_taken_to_work_on_all(store):
    module = make_module(queues=[])
    module.configure(work=True)
    async with module.run():
        queued = await asyncio.to_thread(cli, "run", APP, "yearly")
        health = await asyncio.to_thread(cli, "health", APP, code=1)
    assert "No live node works on the queue default" in queued.stderr
    assert "all" not in health.stdout.split()


def test_next_counts_a_rule_from_after_and_stops_at_its_end():
    found = data("next", "TZ=Asia/Tokyo FREQ=WEEKLY;INTERVAL=2;BYDAY=TU;BYHOUR=9;COUNT=2", "--after", "2027-01-04")
    assert found["next_runs"] == ["2027-01-05T09:00:00+09:00", "2027-01-19T09:00:00+09:00"]


def test_next_uses_an_apps_calendar_without_its_store():
    options = "--app", APP, "--calendar", "de", "--on-holiday", "before", "--after", "2027-12-01", "-n", 1
    assert data("next", "last working day of the month at 5pm", *options)["next_runs"] == ["2027-12-30T17:00:00Z"]


def test_next_says_where_calendars_come_from():
    assert "--app" in cli("next", "@daily", "--calendar", "de", code=2).stderr


def test_backfill_queues_the_past_fires_once(store):
    first = data("backfill", APP, "yearly", "2020-01-01", "2021-01-01")
    assert [run["scheduled_at"] for run in first] == ["2020-01-01T03:00:00+01:00", "2021-01-01T03:00:00+01:00"]
    assert data("backfill", APP, "yearly", "2020-01-01", "2021-01-01") == first


def test_backfill_refuses_an_end_in_the_future(store):
    assert "end is in the future" in cli("backfill", APP, "yearly", "1d", "in 1 day", code=2).stderr
