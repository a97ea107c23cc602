"""Helpers that the tests share."""

import asyncio
import inspect
import re
import socket
import time
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import datetime

from fastapi import FastAPI

from fastapi_cron import Event, ScheduleModule
from fastapi_cron._app.blueprint import HARNESS, VIRTUAL_TIME, Harness
from fastapi_cron._util.clock import to_datetime, to_instant
from fastapi_cron.schedules.milliseconds import to_milliseconds
from fastapi_cron.stores import MemoryStore, Store
from fastapi_cron.stores.base import MAX_BATCH, MAX_BATCH_TEXT, STATES
from fastapi_cron.testing.clock import VirtualClock

BREACHES = []
"""How the engine has broken the store's contract during the current test."""


async def eventually(check, seconds=20):
    """Wait until `check`, sync or async, returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while True:
        answer = check()
        if answer := (await answer if inspect.isawaitable(answer) else answer):
            return answer
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        await asyncio.sleep(0.01)


def wait_until(check, seconds=20):
    """`eventually`, for sync tests."""
    deadline = time.monotonic() + seconds
    while not (answer := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.02)
    return answer


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def running(*services, app=None, **options):
    """A real-time node, on its own memory store unless one is given."""
    return ScheduleModule(services=services, **{"store": Switchboard(MemoryStore()), **options}).run(app)


def heard(source, *events):
    """A list that gathers these events, or all, from a registry or a job handle."""
    gathered = []
    for event in events or Event:
        source.on(event, gathered.append)
    return gathered


class Switchboard(Store):
    """One node's line to a shared store. `intercept(operation, call)` may fail or fake an operation."""

    def __init__(self, store):
        self.store, self.intercept = store, None
        self.thread_safe = store.thread_safe
        self.problems = store.problems

    def __str__(self):
        return str(self.store)

    async def connect(self, namespace, *, create=True):
        return _Line(self, await self.store.connect(namespace, create=create))

    def cut(self):
        async def refuse(operation, call):
            if operation != "close":
                raise ConnectionError("the line is cut")
            return await call()

        self.intercept = refuse

    def mend(self):
        self.intercept = None


def check_preconditions(operation, args):
    """Fail the test if the engine breaks a promise that the store's contract makes to stores."""
    try:
        _assert_preconditions(operation, args)
    except AssertionError as error:
        BREACHES.append(f"{operation}: {error}")  # The engine would take the exception for an outage, and retry.
        raise


def _assert_preconditions(operation, args):
    if operation in ("find", "delete"):
        for query in args[0] if operation == "delete" else args:
            assert operation == "find" or "running" not in query.states, "running rows are deleted"
            assert not query.spare or (query.job and len(query.states) == 1), query
    if operation not in ("insert", "insert_within", "update", "renew", "fetch", "read", "swap"):
        return
    items = args[operation == "insert_within"]
    assert 1 <= len(items) <= MAX_BATCH, f"a batch of {len(items)}"
    rows, records, distinct = [], [], []
    if operation in ("insert", "insert_within"):
        rows = items
    elif operation == "update":
        rows = [row for _, row in items]
        distinct = [row.id for row in rows]
        unfenced = [row for expected, row in items if expected == row.token and row.state in ("queued", "running")]
        assert not unfenced, "an unfinished run is written without a new token"
    elif operation == "renew":
        distinct = [run_id for run_id, _ in items]
    elif operation == "swap":
        rows = [change.row for change in items if change.row]
        records = [change.record for change in items]
        distinct = [record.name for record in records] + [row.key for row in rows if row.key]
    assert len(set(distinct)) == len(distinct), f"a batch names something twice: {distinct}"
    size = sum(len(row.body) + (0 if operation == "update" else len(row.args)) for row in rows)
    size += sum(len(record.value) for record in records)
    assert len(items) == 1 or size <= MAX_BATCH_TEXT, f"a batch of {size} characters"
    for row in rows:
        _assert_row(row)
    for record in records:
        _assert_text(record, name=210, version=64, lane=420, value=None)
        assert record.version.isascii(), record
        assert isinstance(record.due, int), record


def _assert_row(row):
    _assert_text(row, job=200, queue=200, group=32, lane=420, token=64, key=32, args=None, body=None)
    assert re.fullmatch("[0-9a-f]{32}", row.id), row
    assert row.token, row
    assert (row.group + row.token + row.key).isascii(), row
    assert row.state in STATES, row
    assert -(2**31) <= row.priority < 2**31, row
    assert all(isinstance(instant, int) and 0 <= instant <= 2**50 for instant in (row.due, row.since)), row
    assert row.state in ("queued", "running", "succeeded") or not row.key, f"a finished run holds a key: {row}"


def _assert_text(item, **longest):
    for field, limit in longest.items():
        text = getattr(item, field)
        assert "\0" not in text, f"{field} holds a NUL"
        assert limit is None or len(text) <= limit, f"{field} is too long: {text}"


class _Line:
    def __init__(self, board, connection):
        self._board, self._connection = board, connection
        self._loop = asyncio.get_running_loop()

    def __getattr__(self, operation):
        async def forward(*args):
            def call():
                return getattr(self._connection, operation)(*args)

            if asyncio.get_running_loop() is not self._loop:
                BREACHES.append(f"{operation}: called from another loop than the one that opened the connection")
            check_preconditions(operation, args)
            call.args = args
            return await (self._board.intercept(operation, call) if self._board.intercept else call())

        return forward


class World:
    """Any number of nodes on one memory store, in virtual time."""

    def __init__(self, now="2027-01-04T00:00:00+00:00"):
        self.tuning = VIRTUAL_TIME
        self.clock = VirtualClock(to_instant(datetime.fromisoformat(now)))
        self.store = MemoryStore(self.clock.now)
        self.started = self.clock.now()
        self._nodes = {}

    @property
    def now(self):
        return to_datetime(self.clock.now())

    @property
    def elapsed(self):
        """Seconds since the world began."""
        return (self.clock.now() - self.started) / 1000

    async def start(self, *services, app=None, **options):
        """Start a node, and return its registry."""
        app, line, stack = app or FastAPI(), Switchboard(self.store), AsyncExitStack()
        setattr(app.router, HARNESS, Harness(line, self.clock, tuning=self.tuning))
        module = ScheduleModule(services=services, **{"shutdown_timeout": 0, **options})
        registry = await stack.enter_async_context(module.run(app))
        self._nodes[registry] = stack, line
        return registry

    def line(self, registry):
        return self._nodes[registry][1]

    async def stop(self, registry):
        await self._nodes.pop(registry)[0].aclose()

    async def crash(self, registry):
        """End a node without another of its writes reaching the store."""

        async def swallow(operation, call):
            if operation in ("update", "renew", "swap"):
                return ["applied" if operation == "swap" else True] * len(call.args[0])
            return await call()

        self.line(registry).intercept = swallow
        await self.stop(registry)

    async def advance(self, duration=0, *, every_chore=False):
        """With `every_chore`, time stops for upkeep too, as it does while any task is asleep."""
        sleepers = {asyncio.current_task()} if every_chore else set()
        self.clock.asleep |= sleepers
        try:
            await self.clock.advance(to_milliseconds(duration))
        finally:
            self.clock.asleep -= sleepers

    def jump(self, duration):
        self.clock.jump(to_milliseconds(duration))

    async def sleep(self, duration):
        """For a job that takes virtual time."""
        await self.clock.sleep(to_milliseconds(duration))

    async def close(self):
        for registry in reversed(list(self._nodes)):
            self.line(registry).mend()
            await self.stop(registry)


@asynccontextmanager
async def a_world(**options):
    world = World(**options)
    try:
        yield world
    finally:
        await world.close()
