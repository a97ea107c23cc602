"""A SQLite store whose files or tables are removed while it is in use."""

import asyncio
import os
import shutil
import sqlite3
import stat
import subprocess
import sys
import threading
from contextlib import AsyncExitStack, closing
from random import Random

import pytest

from fastapi_cron import task
from fastapi_cron.stores import Query, SQLiteStore
from fastapi_cron.stores.base import journal_prefix
from fastapi_cron.stores.conformance.base import all_rows, creation, numbers, row, run_id
from fastapi_cron.stores.sqlite import database, files
from tests.support import eventually, running

REMOVALS = ["folder", "jobs.db", "jobs.db-wal", "jobs.db-shm", "jobs.db-lock"]
TABLES = ["runs", "records", "labels", "counts", "spaces", "schema"]

WRITER = """
import asyncio, itertools, sqlite3, sys, threading
from fastapi_cron.stores import SQLiteStore
from fastapi_cron.stores.conformance.base import row

async def main():
    db = await SQLiteStore(sys.argv[1]).connect("default")
    told_to_stop = asyncio.create_task(asyncio.to_thread(sys.stdin.read))
    for number in itertools.count(int(sys.argv[2])):
        if told_to_stop.done():
            break
        try:
            await db.insert([row(number)])
            print(number, flush=True)
        except (sqlite3.Error, OSError):
            pass
        await asyncio.sleep(0.002)
    await db.close()

asyncio.run(main())
"""


@task
async def echo(text: str) -> str:
    return text


@pytest.fixture
def path(tmp_path):
    return tmp_path / ".fastapi_cron/jobs.db"


@pytest.fixture
def store(path):
    return SQLiteStore(path)


@pytest.fixture
async def connect(store):
    async with AsyncExitStack() as stack:

        async def connect(namespace="default"):
            connection = await store.connect(namespace)
            stack.push_async_callback(connection.close)
            return connection

        yield connect


@pytest.fixture
def no_idle_checks(monkeypatch):
    """A connection looks at its files only when it is called, so that the test decides which one notices first."""
    monkeypatch.setattr(database, "FILE_CHECK_INTERVAL", 600)


def remove(path, what):
    if what == "folder":
        shutil.rmtree(path.parent, ignore_errors=True)
    else:
        path.with_name(what).unlink(missing_ok=True)


def run_sql(path, script):
    with closing(sqlite3.connect(path, timeout=20)) as db:
        db.executescript(script)


def stored_numbers(path):
    """The rows in the file at `path`, as another process finds them."""
    script = """if True:
        import sqlite3, sys
        db = sqlite3.connect(sys.argv[1])
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        print(*(id for id, in db.execute("SELECT id FROM fastapi_cron_runs ORDER BY id")))"""
    output = subprocess.run([sys.executable, "-S", "-c", script, path], check=True, stdout=subprocess.PIPE).stdout
    return [int(each, 16) for each in output.split()]


async def another_file(path, *rows):
    """A closed store, in which the default namespace has a different number."""
    for namespace in "first", "default":
        connection = await SQLiteStore(path).connect(namespace)
        await connection.insert(rows if namespace == "default" else [row(99, state="failed")])
        await connection.close()
    return path


@pytest.mark.parametrize("what", REMOVALS)
async def test_a_removal_loses_no_row_of_any_connection(connect, path, what):
    first, second = await connect(), await connect()
    await first.insert([row(1, state="succeeded")])
    remove(path, what)
    await second.insert([row(2)])
    await first.insert([row(3)])
    assert stored_numbers(path) == [1, 2, 3]


@pytest.mark.parametrize("what", REMOVALS)
async def test_a_removal_is_noticed_in_a_folder_that_had_long_been_unchanged(connect, path, what, monkeypatch):
    monkeypatch.setattr(files, "TIMESTAMP_RESOLUTION", 0)
    db = await connect()
    os.utime(path.parent, (0.5, 0.5))
    for number in 1, 2:
        await db.insert([row(number)])
    remove(path, what)
    await db.insert([row(3)])
    assert {"jobs.db", "jobs.db-wal", "jobs.db-shm", "jobs.db-lock"} <= set(os.listdir(path.parent))


async def test_runs_accepted_around_the_deletion_of_the_folder_run_after_a_restart(path):
    async with running(echo, store=f"sqlite:///{path}", work=False) as registry:
        before = await registry.enqueue(echo, "before")
        remove(path, "folder")
        after = await registry.enqueue(echo, "after")
    async with running(echo, store=f"sqlite:///{path}") as registry:
        assert [await (await registry.get_run(run.id)).result(20) for run in (before, after)] == ["before", "after"]


async def test_an_idle_connection_restores_the_file(connect, path):
    await connect()
    remove(path, "folder")
    await eventually(path.exists)


async def test_a_connection_restores_the_file_as_it_closes(store, path, no_idle_checks):
    connection = await store.connect("default")
    await connection.insert([row(1)])
    remove(path, "folder")
    await connection.close()
    assert stored_numbers(path) == [1]


async def test_a_restored_file_keeps_its_permissions(connect, path):
    path.parent.mkdir()
    path.touch()
    path.chmod(0o660)
    db = await connect()
    remove(path, "folder")
    await db.heads()
    assert stat.S_IMODE(path.stat().st_mode) == 0o660


async def test_a_restoration_is_logged_once(connect, path, caplog):
    connections = [await connect(), await connect()]
    remove(path, "folder")
    for db in connections * 2:
        await db.heads()
    assert caplog.text.count("has been restored") == 1


async def test_nothing_is_accepted_until_the_file_can_be_restored(connect, path, no_idle_checks):
    db = await connect()
    await db.insert([row(1)])
    remove(path, "folder")
    path.parent.touch()
    with pytest.raises(FileExistsError):
        await db.insert([row(2)])
    path.parent.unlink()
    await db.insert([row(3)])
    assert stored_numbers(path) == [1, 3]


async def test_unfinished_runs_move_to_a_file_that_takes_the_stores_place(connect, path, tmp_path):
    db = await connect()
    await db.insert([row(1), row(2, state="running"), row(3, state="succeeded")])
    (await another_file(tmp_path / "other.db", row(4))).replace(path)
    await db.insert([row(5)])
    assert numbers(await all_rows(db)) == [1, 2, 4, 5]
    assert stored_numbers(path) == [1, 2, 4, 5, 99]


async def test_labels_and_journals_move_with_their_unfinished_runs(connect, path, tmp_path):
    db = await connect()
    await db.insert([row(1, labels=("a",)), row(2, state="failed", labels=("a",))])
    names = [journal_prefix(run_id(number)) + "step" for number in (1, 2)]
    await db.swap([creation(name) for name in names])
    (await another_file(tmp_path / "other.db", row(4))).replace(path)
    assert numbers(await db.find(Query(["queued", "failed"], labels=["a"]))) == [1]
    assert [record.name for record in await db.scan("", "", 9)] == names[:1]


async def test_a_replaced_file_is_named_as_a_problem(connect, store, path, tmp_path):
    db = await connect()
    (await another_file(tmp_path / "other.db", row(4))).replace(path)
    await db.heads()
    assert any("was replaced" in problem for problem in store.problems())


@pytest.mark.parametrize("what", ["folder", "jobs.db"])
async def test_unfinished_runs_move_to_the_file_that_a_new_process_made_first(connect, path, what, no_idle_checks):
    old = await connect()
    await old.insert([row(1)])
    remove(path, what)
    await (await connect()).insert([row(2)])
    await old.insert([row(3)])
    assert stored_numbers(path) == [1, 2, 3]


@pytest.mark.parametrize("what", ["jobs.db-wal", "jobs.db-shm"])
async def test_a_new_process_waits_for_a_file_that_is_in_use_to_be_whole_again(connect, path, what, no_idle_checks):
    old = await connect()
    await old.insert([row(1)])
    remove(path, what)
    joining = asyncio.create_task(connect())
    await asyncio.wait([joining], timeout=0.1)
    assert not joining.done()
    await old.heads()
    await (await joining).insert([row(2)])
    assert stored_numbers(path) == [1, 2]


@pytest.mark.parametrize("removals", [1, 2])
async def test_a_connection_that_notices_late_brings_no_finished_run_back(connect, path, removals, no_idle_checks):
    prompt, late = await connect(), await connect()
    await prompt.insert([row(1)])
    remove(path, "folder")
    await prompt.delete([Query(["queued"])])
    if removals == 2:
        remove(path, "folder")
    assert await all_rows(late) == []


def test_busy_processes_lose_no_accepted_row_to_a_series_of_removals(path):
    accepted, progress = [[], [], []], threading.Condition()

    def collect(writer, numbers):
        for line in writer.stdout:
            with progress:
                numbers.append(int(line))
                progress.notify()

    def wait_for_every_writer():
        with progress:
            goals = [len(numbers) + 3 for numbers in accepted]
            assert progress.wait_for(lambda: all(map(int.__ge__, map(len, accepted), goals)), 60)

    commands = [[sys.executable, "-c", WRITER, path, str(n * 10**6)] for n in range(len(accepted))]
    writers = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for command in commands]
    collectors = [threading.Thread(target=collect, args=pair) for pair in zip(writers, accepted, strict=True)]
    for collector in collectors:
        collector.start()
    try:
        for what in Random(7).sample(REMOVALS * 4, 20):
            wait_for_every_writer()
            remove(path, what)
        wait_for_every_writer()
    finally:
        for writer, collector in zip(writers, collectors, strict=True):
            with writer:
                writer.stdin.close()
                collector.join()
    assert {number for numbers in accepted for number in numbers} - set(stored_numbers(path)) == set()


@pytest.mark.parametrize("table", TABLES)
async def test_a_dropped_table_is_created_again(connect, path, table):
    await connect("first")
    db = await connect()
    await db.insert([row(1)])
    run_sql(path, f"DROP TABLE fastapi_cron_{table}")
    await db.insert([row(2, key="k", labels=("a",)), row(3, key="k")])
    await db.swap([creation("name")])
    survivors = [2] if table == "runs" else [1, 2]
    assert numbers(await all_rows(db)) == survivors
    assert await db.count() == {("queue", "queued"): len(survivors)}


async def test_dropped_runs_leave_no_labels_or_journals_behind(connect, path):
    db = await connect()
    await db.insert([row(1, labels=("a",))])
    await db.swap([creation(journal_prefix(run_id(1)) + "step"), creation("other")])
    run_sql(path, "DROP TABLE fastapi_cron_runs")
    await db.insert([row(1)])
    assert await db.find(Query(["queued"], labels=["a"])) == []
    assert [record.name for record in await db.scan("", "", 9)] == ["other"]


async def test_runs_keep_their_labels_and_journals_when_another_table_is_repaired(connect, path):
    db = await connect()
    await db.insert([row(1, labels=("a",))])
    await db.swap([creation(journal_prefix(run_id(1)) + "step")])
    run_sql(path, "DROP TABLE fastapi_cron_counts")
    await db.count()
    assert numbers(await db.find(Query(["queued"], labels=["a"]))) == [1]
    assert len(await db.scan("", "", 9)) == 1


async def test_a_dropped_table_is_named_as_a_problem(connect, store, path):
    db = await connect()
    run_sql(path, "DROP TABLE fastapi_cron_runs")
    await db.heads()
    assert any("tables were dropped" in problem for problem in store.problems())


async def test_namespaces_stay_apart_when_they_return_to_new_tables_in_another_order(connect, path):
    first, second = await connect("first"), await connect("second")
    run_sql(path, "".join(f"DROP TABLE fastapi_cron_{table};" for table in TABLES))
    await (await connect("third")).insert([row(3)])
    await second.insert([row(2)])
    await first.insert([row(1)])
    assert [numbers(await all_rows(db)) for db in (first, second)] == [[1], [2]]
