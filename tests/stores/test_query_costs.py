"""A store's work follows the size of its answer, and not the number of rows that it leaves alone."""

from contextlib import asynccontextmanager
from operator import methodcaller

import pytest

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores import HIDDEN, Query, journal_prefix, store_from_url
from fastapi_cron.stores.base import FINISHED, STATES
from fastapi_cron.stores.conformance.base import creation, row, run_id
from tests.stores.databases import KINDS, new_database
from tests.stores.meters import METERS

CROWD = range(100, 5100)
"""The numbers of the rows that no call should read. They are newer than the rows that are looked for."""
NEWEST = CROWD.stop
MANY = len(CROWD) // 4
"""Half of the rows that the crowd has at first, and half of those that join it later."""


def find(states, **conditions):
    return methodcaller("find", Query(states, **conditions))


def delete(states, **conditions):
    return methodcaller("delete", [Query(states, **conditions)])


@pytest.fixture(params=METERS)
def kind(request):
    return request.param


@pytest.fixture
def costly(kind, url_of, namespace):
    """`await costly(crowd, rows, calls)` returns the work of each call whose work grows with the crowd.

    The calls are measured beside half of the crowd. A store may probe a fixed number of rows before it chooses an
    index, so the expensive calls are measured again beside the whole crowd. For each name, `calls` has a function and
    the size of its answer. The `rows` are inserted again after each delete.
    """
    url = url_of(kind)
    if kind in KINDS:
        url = new_database(url).render_as_string()
    store = store_from_url(url)

    @asynccontextmanager
    async def connect():
        db = await store.connect(namespace)
        try:
            yield db
        finally:
            await db.close()

    async def fill(rows, changes=()):
        async with connect() as db:
            for write, items in (db.insert, rows), (db.swap, changes):
                for start in range(0, len(items), 1000):
                    await write(items[start : start + 1000])
            await db.count()  # A store may count its rows once, before it trusts its counters.

    async def measure(rows, name, call, size, *, again=False):
        async with METERS[kind](connect, url, work := []) as db:
            answer = await call(db)
        deleted = isinstance(size, list)
        assert again or (answer if deleted else len(answer)) == size, name  # A claim changes the later answers.
        if deleted:
            await fill(rows)
        return sum(work)

    async def costly(crowd, rows, calls, changes=()):
        await fill(rows + crowd[::2], changes[::2])
        first = {name: await measure(rows, name, *calls[name]) for name in calls}
        assert any(first.values()), "the meter measured nothing"
        if expensive := [name for name in calls if first[name] >= MANY]:
            await fill(crowd[1::2], changes[1::2])
        second = {name: await measure(rows, name, *calls[name], again=True) for name in expensive}
        return {name: (first[name], cost) for name, cost in second.items() if cost - first[name] >= MANY}

    return costly


async def test_pruning_does_not_read_the_rows_that_it_keeps(costly, kind):
    kept = [row(n, state="succeeded", due=n % 100) for n in CROWD]
    journals = [creation(journal_prefix(run_id(n)) + "step") for n in CROWD]
    targets = [row(NEWEST + n, state="succeeded", due=1000 + n, labels=("a",)) for n in range(8)]
    targets += [row(NEWEST + 10 + n, state="succeeded", due=50, job="small") for n in range(2)]
    surplus = {"job": "job", "before": run_id(NEWEST + 6), "spare": 3}
    short = {"job": "small", "before": run_id(NEWEST * 2), "spare": 1}
    calls = {
        "a range of due": (delete(["succeeded"], due_from=1000, due_by=2000), [8]),
        "a job's surplus": (delete(["succeeded"], due_from=1000, due_by=2000, **surplus), [5]),
        "a short history": (delete(["succeeded"], due_from=0, due_by=99, **short), [1]),
        "a part of what has expired": (delete([*FINISHED, "skipped"], due_by=99, limit=5), [5]),
    }
    if kind in KINDS:
        del calls["a job's surplus"]  # The contract lets this read the job's history, and the SQL store does.
    assert await costly(kept, targets, calls, journals) == {}


async def test_finding_finished_rows_does_not_read_the_others(costly):
    crowd = [row(n, state="succeeded", due=NEVER, since=n, labels=("common",)) for n in CROWD]
    rare = {"state": "succeeded", "job": "rare", "queue": "rare", "since": 7, "labels": ("common", "rare")}
    rows = [row(n, key=f"key {n}", due=NEVER + 1 + n, **rare) for n in range(3)]
    rows += [row(9, state="failed", since=8)]
    calls = {
        "the newest page": (find(STATES, limit=5), 5),
        "an old page": (find(STATES, before=run_id(CROWD.start + 1), limit=5), 5),
        "a rare state": (find(["failed"]), 1),
        "a rare job": (find(STATES, job="rare"), 3),
        "a rare queue": (find(STATES, queue="rare"), 3),
        "a common queue": (find(STATES, queue="queue", limit=5), 5),
        "a rare state in a common queue": (find(["failed"], queue="queue"), 1),
        "a rare queue of a common job": (find(STATES, job="job", queue="rare"), 0),
        "a key": (find(STATES, key="key 1"), 1),
        "a rare label": (find(STATES, labels=["rare"]), 3),
        "a common label": (find(STATES, labels=["common"], limit=5), 5),
        "an old page of a common label": (find(STATES, labels=["common"], before=run_id(CROWD.start), limit=5), 3),
        "a common and a rare label": (find(STATES, labels=["common", "rare"]), 3),
        "a rare label of a common job": (find(STATES, job="job", labels=["rare"]), 0),
        "a common label of a rare job": (find(STATES, job="rare", labels=["common"]), 3),
        "a common label in a rare state": (find(["failed"], labels=["common"]), 0),
        "a short time": (find(STATES, since_from=5, since_by=9), 4),
        "a short time of a common job": (find(STATES, job="job", since_by=9), 1),
        "a long time": (find(STATES, since_from=5, limit=5), 5),
        "a range of due beyond any instant": (find(["succeeded"], due_from=NEVER + 1, due_by=NEVER + 2), 2),
        "the counts": (methodcaller("count"), 3),
    }
    assert await costly(crowd, rows, calls) == {}


async def test_rows_in_hidden_lanes_slow_nothing_down(costly):
    crowd = [row(n, lane=f"{HIDDEN}{n}") for n in CROWD]
    rows = [row(1), row(2, lane="\xe9", queue="rare", labels=("rare",))]
    some = [f"{HIDDEN}{n}" for n in CROWD[:10:2]]
    calls = {
        "heads": (methodcaller("heads"), 2),
        "the counts": (methodcaller("count"), 2),
        "a rare queue": (find(["queued"], queue="rare"), 1),
        "a rare label": (find(["queued"], labels=["rare"]), 1),
        "a peek at each of some lanes": (methodcaller("peek", some, 100, 1, (), True, True), 5),
        "a claim": (methodcaller("claim", ["lane"], 100, 5, "mine", 200), 1),
    }
    assert await costly(crowd, rows, calls) == {}


async def test_a_limit_on_each_lane_does_not_read_the_rest_of_the_lane(costly):
    crowd = [row(n, lane=f"{HIDDEN}{n // 2 % 2}") for n in CROWD]
    records = [creation(f"record {n}", "xy"[n // 2 % 2], n) for n in CROWD]
    calls = {
        "peek": (methodcaller("peek", [f"{HIDDEN}0", f"{HIDDEN}1"], 100, 3, (), True, True), 6),
        "due": (methodcaller("due", ["x", "y"], NEWEST, 3), 6),
    }
    assert await costly(crowd, [], calls, records) == {}
