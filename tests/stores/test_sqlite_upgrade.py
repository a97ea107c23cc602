"""Upgrading a SQLite file from format 1, beside the nodes that already have it open."""

import asyncio
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fastapi_cron.stores import Query, SQLiteStore, journal_prefix
from fastapi_cron.stores.common import READ_FORMAT
from fastapi_cron.stores.conformance.base import creation, numbers, row, run_id
from fastapi_cron.stores.sqlite import store as sqlite_store
from fastapi_cron.stores.sqlite.schema import VERSION_2
from tests.support import eventually

FORMAT_1 = Path(__file__).parents[1] / "stored/v1/sqlite.sql"


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "jobs.db")


@pytest.fixture
def old(store):
    """A plain connection to a format 1 file. Like a 0.1.0 node, it knows only the tables of that format."""
    with closing(sqlite3.connect(store.path, timeout=20, isolation_level=None)) as db:
        db.executescript(FORMAT_1.read_text(encoding="utf-8"))
        db.execute("PRAGMA journal_mode = WAL")
        db.execute("INSERT INTO fastapi_cron_spaces VALUES (77, 'mixed')")
        yield db


@pytest.fixture
async def db(store, old):
    connection = await store.connect("mixed")
    yield connection
    await connection.close()


def schema(db):
    return set(db.execute("SELECT name, sql FROM sqlite_master"))


def version(db):
    return db.execute(READ_FORMAT).fetchone()[0]


async def names_in_a_new_file(folder):
    await (await SQLiteStore(folder / "new.db").connect("mixed")).close()
    with closing(sqlite3.connect(folder / "new.db")) as db:
        return dict(schema(db)).keys()


async def test_the_upgrade_changes_nothing_that_format_1_has(store, old):
    before = schema(old)
    await (await store.connect("mixed")).close()
    assert before < schema(old)
    assert version(old) == 2


async def test_a_later_format_that_only_adds_is_accepted(store, db, old):
    old.execute("INSERT INTO fastapi_cron_schema VALUES (-3)")
    connection = await store.connect("mixed")
    assert await connection.insert([row(1)]) == [run_id(1)]
    await connection.close()


async def test_the_upgrade_is_not_taken_for_damage(store, db):
    assert [problem for problem in store.problems() if "lost data" in problem] == []


@pytest.mark.parametrize("done", range(len(VERSION_2) + 1))
async def test_nodes_that_start_together_finish_an_interrupted_upgrade(store, old, tmp_path, done):
    for statement in VERSION_2[:done]:
        old.execute(statement)
    for connection in await asyncio.gather(*(store.connect(f"node {number}") for number in range(3))):
        assert await connection.insert([row(1, labels=("a",))]) == [run_id(1)]
        await connection.close()
    assert dict(schema(old)).keys() == await names_in_a_new_file(tmp_path)


async def test_other_nodes_can_write_between_the_steps_of_the_upgrade(store, old, monkeypatch):
    monkeypatch.setattr(sqlite_store, "UPGRADE_PAUSE", 600)
    upgrading = asyncio.create_task(store.connect("mixed"))
    await eventually(lambda: "fastapi_cron_labels" in dict(schema(old)))
    assert old.execute("DELETE FROM fastapi_cron_runs").rowcount > 0
    assert version(old) == 1
    upgrading.cancel()
    await asyncio.wait([upgrading])


async def test_a_format_1_file_that_lacks_a_table_is_repaired(store, old, tmp_path):
    old.execute("DROP TABLE fastapi_cron_runs")
    await (await store.connect("mixed")).close()
    assert dict(schema(old)).keys() == await names_in_a_new_file(tmp_path)


async def test_rows_that_an_old_node_writes_are_found_through_the_new_indexes(db, old):
    values = run_id(1), "job", "mail", 0, "", "lane", "queued", 1, 1, "new", "", "{}", "[]"
    old.execute(f"INSERT INTO fastapi_cron_runs VALUES (77{', ?' * len(values)})", values)
    assert numbers(await db.find(Query(["queued"], queue="mail"))) == [1]
    old.execute("UPDATE fastapi_cron_runs SET state = 'failed', since = 7 WHERE space = 77")
    assert numbers(await db.find(Query(["failed"], since_from=7))) == [1]


async def test_a_row_that_an_old_node_deletes_takes_its_labels_and_its_journal(db, old):
    await db.insert([row(1, labels=("a",))])
    await db.swap([creation(journal_prefix(run_id(1)) + "step")])
    assert old.execute("DELETE FROM fastapi_cron_runs WHERE space = 77").rowcount == 1
    assert old.execute("SELECT * FROM fastapi_cron_labels").fetchall() == []
    assert await db.scan("", "", 9) == []
