"""Measuring the work that a store does.

`meter(connect, url, work)` gives a new connection, and appends figures to `work` for what is done through it. In each
meter's unit, reading one row or index entry costs about one or more.
"""

import sys
from contextlib import asynccontextmanager

from pymongo import AsyncMongoClient
from redis import Redis

from tests.stores.databases import execute
from tests.support import wait_until


@asynccontextmanager
async def python_lines(connect, url, work):
    def trace(frame, event, argument):
        work.append(1)
        return trace

    async with connect() as db:
        previous = sys.gettrace()
        sys.settrace(trace)
        try:
            yield db
        finally:
            sys.settrace(previous)


@asynccontextmanager
async def sqlite_steps(connect, url, work):
    """In groups of five instructions. Stepping along an index takes three, and testing a row about ten."""
    async with connect() as db:
        await db._database.call(lambda sqlite: sqlite.set_progress_handler(lambda: work.append(1), 5))
        yield db


@asynccontextmanager
async def redis_arguments(connect, url, work):
    """The words of every command that the scripts call. A row that is read is named in at least one of them."""
    async with connect() as db:
        with Redis.from_url(url, socket_timeout=20) as client, client.monitor() as monitor:
            yield db
            client.echo("measured")
            while (entry := monitor.next_command())["command"] != "ECHO measured":
                if entry["client_type"] == "lua":
                    work.append(len(entry["command"].split()) - 1)


@asynccontextmanager
async def postgresql_tuples_read(connect, url, work):
    others = """SELECT pid FROM pg_stat_activity
        WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()"""
    read = """SELECT (SELECT sum(seq_tup_read) FROM pg_stat_user_tables)
        + (SELECT sum(idx_tup_read) FROM pg_stat_user_indexes)"""

    def total():
        wait_until(lambda: not execute(url, others))  # A session reports its figures as it ends.
        return int(execute(url, read)[0][0])

    before = total()
    async with connect() as db:
        yield db
    work.append(total() - before)


@asynccontextmanager
async def mysql_rows_read(connect, url, work):
    def total():
        names = "'Handler_read_key', 'Handler_read_next', 'Handler_read_prev', 'Handler_read_rnd_next'"
        status = execute(url, f"SHOW GLOBAL STATUS WHERE Variable_name IN ({names}, 'Handler_icp_attempts')")
        return sum(int(value) for _, value in status)

    async with connect() as db:
        before = total()
        yield db
        work.append(total() - before)


@asynccontextmanager
async def mongodb_keys_examined(connect, url, work):
    async with connect() as db, AsyncMongoClient(url, serverMonitoringMode="poll") as client:
        await client.jobs.command("profile", 2)
        yield db
        await client.jobs.command("profile", 0)
        # The profiler may cut a command's text inside a character, so only the figures are read.
        async for each in client.jobs.system.profile.find({}, ["keysExamined", "docsExamined"]):
            work.append(max(each.get("keysExamined", 0), each.get("docsExamined", 0)))
        await client.jobs.system.profile.drop()


METERS = {
    "memory": python_lines,
    "sqlite": sqlite_steps,
    "redis": redis_arguments,
    "postgresql": postgresql_tuples_read,
    "mysql": mysql_rows_read,
    "mongodb": mongodb_keys_examined,
}
