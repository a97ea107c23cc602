import os
import re
import resource
import sqlite3
import stat
import subprocess
import sys
import time
from contextlib import ExitStack, closing

import pytest

from fastapi_cron import ConfigurationError, RunFailedError, ScheduleModule, StoreError, task
from fastapi_cron._app.store_choice import default_store
from fastapi_cron.stores import store_from_url
from fastapi_cron.stores.sqlite import mounts
from tests.fleet.harness import PATIENCE, Fleet
from tests.support import running, wait_until


@task
async def echo(text: str) -> str:
    return text


@pytest.fixture
def default(tmp_path, monkeypatch):
    """A module on the default store, in an empty working folder."""
    monkeypatch.chdir(tmp_path)
    return ScheduleModule(services=[echo], store=default_store())


def outsider(tmp_path):
    return closing(sqlite3.connect(tmp_path / "jobs.db", timeout=PATIENCE, isolation_level=None))


async def test_the_default_folder_is_private_and_git_ignores_it(default, tmp_path):
    async with default.run():
        assert (tmp_path / ".fastapi_cron/jobs.db").is_file()
    assert stat.S_IMODE((tmp_path / ".fastapi_cron").stat().st_mode) == 0o700
    assert (tmp_path / ".fastapi_cron/.gitignore").read_text() == "*\n"


async def test_a_folder_that_the_user_named_gets_no_gitignore(tmp_path):
    async with running(store=f"sqlite:///{tmp_path}/data/deep/jobs.db"):
        assert list(tmp_path.rglob(".gitignore")) == []


@pytest.mark.parametrize("obstacle", ["a file", "no permission"])
async def test_a_default_folder_that_cannot_be_written_stops_startup_and_names_the_setting(default, tmp_path, obstacle):
    if obstacle == "a file":
        (tmp_path / ".fastapi_cron").touch()
    elif os.geteuid() == 0:
        (tmp_path / ".fastapi_cron/jobs.db").mkdir(parents=True)  # No mode keeps root out.
    else:
        (tmp_path / ".fastapi_cron").mkdir(mode=0o500)
    with pytest.raises(ConfigurationError, match=rf"{re.escape(str(tmp_path))}.*FASTAPI_CRON_STORE"):
        async with default.run():
            pass


async def test_connect_never_creates_the_default_store(default, tmp_path):
    with pytest.raises(ConfigurationError, match="does not exist"):
        async with default.connect():
            pass
    assert os.listdir(tmp_path) == []
    async with default.run() as node, default.connect() as client:
        run = await client.enqueue(echo, "hello")
        assert await (await node.get_run(run.id)).result() == "hello"


@pytest.mark.parametrize(
    ("url", "path"),
    [
        ("sqlite:///jobs.db", "jobs.db"),
        ("sqlite:///./data/../jobs.db", "jobs.db"),
        ("sqlite:///{folder}/data/jobs.db", "data/jobs.db"),
        (" SQLite:///Jobs.db\n", "Jobs.db"),
        ("sqlite+aiosqlite:///jobs.db", "jobs.db"),
        ("sqlite:///my%20jobs%3F.db", "my jobs?.db"),
        ("sqlite:///my jobs é.db", "my jobs é.db"),
        ("sqlite:///~/jobs.db", "home/jobs.db"),
    ],
)
async def test_a_url_names_its_file(url, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    store = store_from_url(url.format(folder=tmp_path))
    await (await store.connect("default")).close()
    assert (tmp_path / path).is_file()
    assert str(store) == f"sqlite:///{tmp_path / path} (this host only)"


@pytest.mark.parametrize(
    ("url", "remedy"),
    [
        ("sqlite://", "memory://"),
        ("sqlite:///:memory:", "memory://"),
        ("sqlite://jobs.db", "sqlite:///relative"),
        ("sqlite:///jobs.db?mode=ro", "no query"),
        ("jobs.db", "starts with sqlite:///"),
    ],
)
def test_a_url_that_names_no_file_is_refused(url, remedy):
    with pytest.raises(ConfigurationError, match=remedy):
        store_from_url(url)


async def test_the_apps_own_tables_and_version_are_left_alone(sqlite_url, tmp_path):
    with outsider(tmp_path) as db:
        db.executescript("CREATE TABLE runs (x); INSERT INTO runs VALUES (1); PRAGMA user_version = 7")
        async with running(echo, store=sqlite_url) as registry:
            assert await (await registry.enqueue(echo, "hello")).result() == "hello"
        assert db.execute("SELECT * FROM runs, pragma_user_version").fetchall() == [(1, 7)]
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'fastapi_cron_*'")
        assert tables.fetchall() == [("runs",)]


async def test_a_newer_schema_is_refused_and_left_as_it_is(sqlite_url, tmp_path):
    await (await store_from_url(sqlite_url).connect("default")).close()
    with outsider(tmp_path) as db:
        db.execute("INSERT INTO fastapi_cron_schema VALUES (999)")
        before = list(db.iterdump())
        with pytest.raises(ConfigurationError, match=r"schema is version 999.*Upgrade fastapi_cron"):
            async with running(echo, store=sqlite_url, namespace="new"):
                pass
        assert list(db.iterdump()) == before


async def test_a_file_that_is_no_database_is_refused_and_left_as_it_is(sqlite_url, tmp_path):
    (tmp_path / "jobs.db").write_text("a shopping list\n" * 100)
    with pytest.raises(ConfigurationError, match="not a database"):
        async with running(store=sqlite_url):
            pass
    assert (tmp_path / "jobs.db").read_text() == "a shopping list\n" * 100


async def test_a_locked_database_gives_a_store_error_in_time_and_loses_nothing(sqlite_url, tmp_path):
    async with running(echo, store=sqlite_url) as registry:
        accepted = await registry.using(delay=0.5).enqueue(echo, "before")
        with outsider(tmp_path) as db:
            db.execute("BEGIN IMMEDIATE")
            began = time.monotonic()
            with pytest.raises(StoreError, match=r"locked|no answer") as failure:
                await registry.enqueue(echo, "during")
            assert time.monotonic() - began < 10
            assert failure.value.run_id
        assert await accepted.result(PATIENCE) == "before"
        assert await (await registry.enqueue(echo, "after")).result(PATIENCE) == "after"


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux, to limit another process's file size")
def test_a_full_disk_gives_a_store_error_in_time_and_loses_nothing(sqlite_url, tmp_path):
    with Fleet(tmp_path, sqlite_url) as fleet:
        (node,) = fleet.start({"version": 0})
        limits = resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, (2_000_000, limits[1]))
        accepted, asked = [], []

        def fill():
            while len(accepted) < 1000:
                asked.append(time.monotonic())
                accepted.append(node.call("enqueue", "work", gate="gate", ballast="x" * 50_000))

        with pytest.raises(StoreError, match="disk"):
            fill()
        assert time.monotonic() - asked[-1] < 10
        fleet.open_gate("gate")
        fleet.wait_for("end")
        resource.prlimit(node.process.pid, resource.RLIMIT_FSIZE, limits)
        accepted.append(node.call("enqueue", "work"))
        wait_until(lambda: node.call("counts")["succeeded"] == len(accepted), PATIENCE)
        assert sorted(each.run for each in fleet.ledger.find("start")) == sorted(accepted)
    with outsider(tmp_path) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


DAMAGE = ["'{not json'", "'[1]'", "CAST(x'7b22ff' AS TEXT)", "x'00ff00'", "''", "12"]


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("column", ["args", "body"])
async def test_a_run_with_damaged_contents_fails_alone(column, damage, sqlite_url, tmp_path):
    runs = await damage_one_of_three(sqlite_url, tmp_path, column, damage)
    async with running(echo, store=sqlite_url) as registry:
        first, damaged, last = [await registry.get_run(run) for run in runs]
        assert [await first.result(PATIENCE), await last.result(PATIENCE)] == ["a", "c"]
        with pytest.raises(RunFailedError, match="cannot be read"):
            await damaged.result(PATIENCE)
        assert [run.state for run in await registry.runs()] == ["succeeded", "failed", "succeeded"]


async def test_a_stray_byte_in_an_argument_is_not_passed_off_as_another_character(sqlite_url, tmp_path):
    runs = await damage_one_of_three(sqlite_url, tmp_path, "args", """'{"text":"' || CAST(x'ff' AS TEXT) || '"}'""")
    async with running(echo, store=sqlite_url) as registry:
        with pytest.raises(RunFailedError, match="cannot be read"):
            await (await registry.get_run(runs[1])).result(PATIENCE)


@pytest.mark.parametrize("damage", ["'text'", "CAST(x'ff' AS TEXT)", "x'00ff00'"])
@pytest.mark.parametrize("column", ["id", "job", "queue", "priority", "grp", "lane", "due", "since", "token", "key"])
async def test_damage_to_any_other_column_leaves_the_other_runs_alone(column, damage, sqlite_url, tmp_path):
    runs = await damage_one_of_three(sqlite_url, tmp_path, column, damage)
    async with running(echo, store=sqlite_url, shutdown_timeout=0) as registry:
        assert [await (await registry.get_run(run)).result(10) for run in runs[::2]] == ["a", "c"]
        assert await (await registry.enqueue(echo, "d")).result(10) == "d"
        assert len(await registry.runs()) == 4
        assert (await registry.health()).ok


async def damage_one_of_three(url, tmp_path, column, damage):
    async with running(echo, store=url, work=False) as registry:
        runs = await registry.enqueue_many(echo, [{"text": text} for text in "abc"])
    with outsider(tmp_path) as db:
        db.execute(f"UPDATE fastapi_cron_runs SET {column} = {damage} WHERE id = ?", [runs[1].id])
    return [run.id for run in runs]


OPENER = """
import asyncio, sys
from fastapi_cron.stores import SQLiteStore

async def main():
    print(flush=True)
    for line in sys.stdin:
        await (await SQLiteStore(line.strip()).connect(sys.argv[1])).close()
        print("opened", flush=True)

asyncio.run(main())
"""


def test_many_processes_create_one_file_at_once(tmp_path):
    with ExitStack() as stack:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        openers = [
            stack.enter_context(subprocess.Popen([sys.executable, "-c", OPENER, str(n)], **pipes)) for n in range(6)
        ]
        for opener in openers:
            opener.stdout.readline()
        for turn in range(20):
            folder = tmp_path / str(turn) / ".fastapi_cron"
            for opener in openers:
                print(folder / "jobs.db", file=opener.stdin, flush=True)
            assert [opener.stdout.readline() for opener in openers] == ["opened\n"] * len(openers)
            with outsider(folder) as db:
                assert db.execute("SELECT count(DISTINCT space) FROM fastapi_cron_spaces").fetchone() == (len(openers),)


async def test_a_new_file_in_a_shared_folder_is_private(tmp_path):
    tmp_path.chmod(0o755)
    db = await store_from_url(f"sqlite:///{tmp_path}/jobs.db").connect("default")
    modes = {name: stat.S_IMODE((tmp_path / name).stat().st_mode) for name in ("jobs.db", "jobs.db-wal", "jobs.db-shm")}
    await db.close()
    assert set(modes.values()) == {0o600}


IMAGE = "700 600 0:50 / / rw,relatime master:1 - overlay overlay rw,lowerdir=/a:/b,upperdir=/c,workdir=/d"
DISK = "30 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"
HOSTS = "710 700 8:1 /var/lib/docker/containers/1/hosts /etc/hosts rw - ext4 /dev/sda1 rw"


def mount(point, kind):
    return f"720 700 8:1 /source {point} rw,relatime - {kind} source rw"


@pytest.fixture
def mountinfo(tmp_path, monkeypatch):
    monkeypatch.setattr(mounts, "MOUNTINFO", tmp_path / "mountinfo")
    return mounts.MOUNTINFO


@pytest.mark.parametrize(
    ("table", "at_risk"),
    [
        pytest.param([IMAGE], True, id="a container's own disk"),
        pytest.param([IMAGE, mount("/my", "ext4")], True, id="a volume whose name is only a prefix"),
        pytest.param([IMAGE, mount(r"/my\040app", "tmpfs")], True, id="tmpfs in a container"),
        pytest.param([DISK, HOSTS, mount(r"/my\040app", "tmpfs")], True, id="tmpfs in a container without overlay"),
        pytest.param([IMAGE, mount(r"/my\040app", "ext4")], False, id="a volume above the folder"),
        pytest.param([IMAGE, mount(r"/my\040app", "tmpfs"), mount(r"/my\040app/data", "xfs")], False, id="nested"),
        pytest.param([IMAGE, mount(r"/my\040app", "tmpfs"), mount(r"/my\040app", "xfs")], False, id="mounted over"),
        pytest.param([DISK], False, id="a host's disk"),
        pytest.param([DISK, mount(r"/my\040app", "tmpfs")], False, id="a host's tmpfs"),
        pytest.param(None, False, id="not Linux"),
    ],
)
def test_a_store_that_would_vanish_with_its_container_is_a_problem(mountinfo, table, at_risk):
    if table:
        mountinfo.write_text("\n".join(table))
    assert bool(store_from_url("sqlite:////my app/data/jobs.db").problems()) == at_risk


async def test_health_says_where_to_mount_a_volume(mountinfo, sqlite_url, tmp_path):
    mountinfo.write_text(IMAGE)
    async with running(store=sqlite_url) as registry:
        (problem,) = (await registry.health()).problems
    assert f"Mount a volume at {tmp_path}" in problem
