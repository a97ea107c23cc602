"""A node process. It answers commands over a pipe, and shuts down when it receives `None` or the pipe breaks."""

import asyncio
import os
import random
import sys
import time
from contextlib import asynccontextmanager
from importlib import import_module

from fastapi_cron import Event, ScheduleModule, StoreError, stores
from tests.fleet.ledger import pen
from tests.servers.redis import sentinel_client
from tests.support import Switchboard


class Commands:
    def __init__(self, registry, line):
        self._registry, self._line = registry, line

    async def enqueue(self, job, using=None, **kwargs):
        return (await self._registry.using(**using or {}).enqueue(job, **kwargs)).id

    async def enqueue_many(self, job, calls):
        return [run.id for run in await self._registry.enqueue_many(job, calls)]

    async def add_interval(self, name, seconds, job):
        await self._registry.add_interval(name, seconds, job)

    async def remove(self, name):
        await self._registry.remove(name)

    async def exists(self, name):
        return await self._registry.exists(name)

    async def job(self, name, method):
        return await getattr(await self._registry.get(name), method)()

    async def schedule(self, name):
        return (await self._registry.get(name)).schedule

    async def cancel(self, run_id):
        return await (await self._registry.get_run(run_id)).cancel()

    async def run(self, run_id):
        run = await self._registry.get_run(run_id)
        result = await run.result() if run.state == "succeeded" else None
        return {"state": run.state, "outcomes": [each.outcome for each in run.attempts], "result": result}

    async def errors(self):
        """The error, or `None`, of every stored run."""
        return {run.id: run.error for run in await self._registry.runs(limit=10_000)}

    async def run_ids(self, **filters):
        return {run.id for run in await self._registry.runs(limit=10_000, **filters)}

    async def trigger(self, name):
        return (await (await self._registry.get(name)).trigger()).id

    async def node_ids(self):
        return {node.id for node in await self._registry.nodes()}

    async def counts(self):
        return await self._registry.counts()

    async def health(self, field):
        return getattr(await self._registry.health(), field)

    async def block(self, seconds):
        time.sleep(seconds)  # noqa: ASYNC251

    async def cut(self):
        self._line.cut()

    async def lose_replies(self, share):
        async def intercept(operation, call):
            answer = await call()
            if random.random() < share:
                raise ConnectionError("the reply was lost")
            return answer

        self._line.intercept = intercept

    async def mend(self):
        self._line.mend()


@asynccontextmanager
async def open_store(address):
    """The store at a URL, or behind the Redis sentinel on a loopback port."""
    if isinstance(address, str):
        yield stores.store_from_url(address)
        return
    async with sentinel_client(address) as client:
        yield stores.RedisStore(client)


def skew_clock(seconds):
    real = time.time_ns
    time.time_ns = lambda: real() + int(seconds * 1e9)
    time.time = lambda: time.time_ns() / 1e9


def note_event(event):
    error = event.error and type(event.error).__name__
    pen.note(event.type, job=event.job, run=event.run_id, attempt=event.attempt, reason=event.reason, error=error)


def main(pipe, folder, name, skew=0, **config):
    with (folder / f"{name}.log").open("a") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    pen.open(folder, name)
    skew_clock(skew)
    random.seed(name)
    asyncio.run(live(pipe, **config))
    pipe.send(None)


async def live(pipe, app, store, options, version=1, switchboard=False):
    """`app` names a module that has `services(version)`, and may have a coroutine `beside(registry, version)`."""
    app = import_module(app)
    async with open_store(store) as opened:
        store = Switchboard(opened) if switchboard else opened
        module = ScheduleModule(services=app.services(version), store=store, **options)
        for event in set(Event) - {Event.EXECUTION_STARTED, Event.EXECUTION_PROGRESS}:
            module.on(event, note_event)
        async with module.run() as registry, asyncio.TaskGroup() as tasks:
            beside = tasks.create_task(app.beside(registry, version)) if hasattr(app, "beside") else None
            await obey(pipe, Commands(registry, store))
            if beside:
                beside.cancel()


async def obey(pipe, commands):
    pen.note("up", id=await commands.health("node"))
    pipe.send(None)
    while request := await asyncio.to_thread(pipe.recv):
        command, args, kwargs = request
        try:
            pipe.send(await getattr(commands, command)(*args, **kwargs))
        except StoreError as error:
            pipe.send(error)
