"""Fills a store of each kind, in virtual time, and dumps it. `scripts/keep-stores` runs this on a release's code."""

import asyncio
import json
import socket
import sys
import tempfile
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from pathlib import Path

from sqlalchemy.ext.asyncio import create_async_engine

from fastapi_cron._app.blueprint import HARNESS, Harness
from fastapi_cron._util.clock import to_instant
from fastapi_cron.schedules.milliseconds import to_milliseconds
from fastapi_cron.stores import store_from_url
from fastapi_cron.testing.clock import VirtualClock
from tests.servers import shared_servers
from tests.stored import features, jobs
from tests.stored.contents import contents, totals
from tests.stored.dumps import DATABASES
from tests.stores.databases import ASYNC_DRIVERS, KINDS, with_driver

START = datetime(2026, 6, 1, 0, 0, 30, tzinfo=UTC)


@asynccontextmanager
async def node(url, namespace, make_app=jobs.make_app):
    """A registry, and the function that moves its clock."""
    clock = VirtualClock(to_instant(START))
    app, module = make_app(url, namespace, shutdown_timeout=0)
    setattr(app.router, HARNESS, Harness(store_from_url(url), clock))
    app.state.sleep = lambda duration: clock.sleep(to_milliseconds(duration))
    async with module.run(app) as registry:
        yield registry, lambda duration: clock.advance(to_milliseconds(duration))


@asynccontextmanager
async def transaction(url):
    """One of the user's own, if the store can join it."""
    if not url.startswith(KINDS):
        yield None
        return
    engine = create_async_engine(with_driver(url, ASYNC_DRIVERS))
    async with engine.begin() as connection:
        yield connection
    await engine.dispose()


async def fill(url, registry, advance):
    await registry.add_cron("digest:Zoë", "0 9 * * mon", jobs.greet, kwargs={"name": "Zoë"}, timezone="Asia/Tokyo")
    await registry.add_interval("poll", "2h", jobs.bill, kwargs={"order": jobs.ORDER}, max_executions=3)
    await (await registry.add_interval("muted", "1h", jobs.greet, kwargs={"name": "muted"})).stop()
    await registry.add_timeout("soon", "1d", jobs.greet, kwargs={"name": "soon"})
    await registry.add_timeout("distant", jobs.CENTURY, jobs.greet, kwargs={"name": "distant"})
    for job in (jobs.broken, jobs.second_try, jobs.scarce):
        await registry.enqueue(job)
    await registry.enqueue(jobs.bill, order=jobs.ORDER)
    await (await registry.using(delay="1h").enqueue(jobs.greet, name="cancelled")).cancel()
    await advance("90m")
    await (await registry.get("halted")).stop()
    await advance("2h")

    await registry.pause_queue("held ✋")
    for name, priority in (("low", -1), ("high", 5), ("plain", 0)):
        await registry.using(queue="held ✋", priority=priority).enqueue(jobs.greet, name=name)
    await registry.using(delay=jobs.CENTURY, unique=jobs.AWKWARD).enqueue(jobs.greet, name="unique")
    async with transaction(url) as session:
        await registry.using(delay=jobs.CENTURY, unique=7, session=session).enqueue(jobs.greet, name="committed")
    token = jobs.request_id.set("req-ü")
    await registry.using(delay="1h").enqueue(jobs.greet, name=jobs.AWKWARD)
    jobs.request_id.reset(token)
    await registry.enqueue(jobs.export, tenant="Ünï")
    await advance("1s")
    await advance("2s")


async def write(database):
    """The dump is taken while a node is executing a run, so to whoever loads it that node has died."""
    async with node(database.url, jobs.NEIGHBOUR) as (registry, _):
        await registry.using(delay=jobs.CENTURY, unique=7).enqueue(jobs.greet, name="neighbour")
    async with node(database.url, features.NAMESPACE, features.make_app) as (registry, advance):
        await features.fill(registry, advance)
    async with node(database.url, jobs.NAMESPACE) as (registry, advance):
        await fill(database.url, registry, advance)
        text = database.dump().replace(str(Path.cwd()), "/app")
        expected = {"contents": await contents(database.url), "totals": await asyncio.to_thread(totals, database.url)}
    return text, expected


def main(folder):
    socket.gethostname = lambda: "writer"
    files = {}
    with shared_servers() as server, tempfile.TemporaryDirectory() as scratch:
        for kind, make in DATABASES.items():
            database = make(f"sqlite:///{scratch}/jobs.db" if kind == "sqlite" else server(kind).url())
            files[database.file], expected = asyncio.run(write(database))
            text = json.dumps(expected, indent=1, ensure_ascii=False) + "\n"
            assert files.setdefault("expected.json", text) == text, f"{kind} reads back differently:\n{text}"
    folder.mkdir()
    for name, text in files.items():
        (folder / name).write_text(text, encoding="utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
