"""Finding and deleting rows."""

from dataclasses import replace

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import FINISHED, STATES, Connection, Query
from fastapi_cron.stores.conformance.base import Checks, all_rows, numbers, row, run_id

HISTORY = [
    row(1, state="succeeded", due=NEVER, since=10),
    row(2, state="succeeded", due=300, since=20),
    row(3, state="failed", due=200, since=30),
    row(4, state="succeeded", due=100, since=40, job="other"),
    row(5, state="succeeded", due=NEVER, since=50, token="odd"),
    row(6, state="running", due=150, since=60, token="odd"),
    row(7, state="queued", due=50, since=70),
    row(8, state="cancelled", due=250, since=80, job="other"),
    row(9, state="skipped", due=100, since=90),
    row(10, state="succeeded", due=200, since=15),
    row(11, state="running", due=400, since=5, job="other"),
]
ANSWERS = [
    (Query(STATES), [11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1]),
    (Query(["failed", "queued", "succeeded"], limit=3), [10, 7, 5]),
    (Query(STATES, "other"), [11, 8, 4]),
    (Query(STATES, "unknown"), []),
    (Query(["running"], "job"), [6]),
    (Query(["running"], token="odd"), [6]),
    (Query(FINISHED, token="odd", limit=1), [5]),
    (Query(STATES, before=run_id(8), limit=3), [7, 6, 5]),
    (Query(FINISHED, "job", before=run_id(5)), [3, 2, 1]),
    (Query(STATES, before=run_id(1)), []),
    (Query(FINISHED, due_from=250), [8, 5, 2, 1]),
    (Query(["succeeded"], "job", due_from=NEVER, limit=1), [5]),
    (Query([*FINISHED, "skipped"], due_by=200), [10, 9, 4, 3]),
    (Query(["succeeded"], due_by=NEVER), [10, 5, 4, 2, 1]),
    (Query(["succeeded"], "job", due_by=NEVER - 1), [10, 2]),
    (Query(["running"], due_by=150), [6]),
    (Query(["queued"], due_by=50), [7]),
    (Query(STATES, due_by=0), []),
    (Query(FINISHED, due_from=200, due_by=250, before=run_id(10)), [8, 3]),
    (Query(FINISHED, since_by=20), [10, 2, 1]),
    (Query(FINISHED, since_by=10, limit=1), [1]),
    (Query(STATES, since_by=0), []),
    (Query(["succeeded"], "job", spare=1), [5, 2, 1]),
    (Query(["succeeded"], "job", spare=2, limit=1), [2]),
    (Query(["succeeded"], "job", spare=4), []),
    (Query(["succeeded"], "job", spare=9), []),
    (Query(["succeeded"], "job", spare=1, due_from=NEVER), [5, 1]),
    (Query(["succeeded"], "job", spare=1, before=run_id(5)), [2, 1]),
    (Query(["succeeded"], "job", spare=2, due_by=NEVER - 1, since_by=20), [2]),
    (Query(["succeeded"], due_from=200, due_by=300), [10, 2]),
    (Query(["succeeded"], due_from=101, due_by=299), [10]),
    (Query(["succeeded"], due_from=301, due_by=NEVER - 1), []),
    (Query(["succeeded"], due_from=300, due_by=200), []),
    (Query(["succeeded"], due_from=300, due_by=NEVER), [5, 2, 1]),
    (Query(["succeeded"], "job", before=run_id(11), due_from=100, due_by=300), [10, 2]),
    (Query(["succeeded"], "job", before=run_id(11), due_from=100, due_by=300, spare=1), [2]),
    (Query(["succeeded"], "job", before=run_id(11), due_from=100, due_by=300, spare=2), [2]),
    (Query(["succeeded"], "job", before=run_id(11), due_from=100, due_by=300, spare=3), []),
    (Query(["succeeded"], "job", before=run_id(2), due_from=100, due_by=300, spare=1), []),
    (Query(["succeeded"], "job", before=run_id(5), due_from=100, due_by=NEVER, spare=1), [2, 1]),
    (Query(["succeeded"], "job", before=run_id(11), due_from=100, due_by=NEVER, spare=9), []),
]


class QueryChecks(Checks):
    """`find` and `delete`, with every condition of a `Query`."""

    async def test_find_meets_every_condition(self, db: Connection) -> None:
        await db.insert(HISTORY)
        for query, answer in ANSWERS:
            assert await db.find(query) == [HISTORY[n - 1] for n in answer], query

    async def test_delete_meets_every_condition(self, db: Connection) -> None:
        for query, answer in ANSWERS:
            if "running" not in query.states and query.limit > len(answer):
                await db.insert(HISTORY)
                assert await db.delete([query]) == [len(answer)], query
                assert await all_rows(db) == [each for each in HISTORY if int(each.id, 16) not in answer], query

    async def test_find_looks_past_many_rows_that_do_not_match(self, db: Connection) -> None:
        await db.insert([row(n, state="failed", since=n, due=NEVER - n) for n in range(300)])
        assert numbers(await db.find(Query(["failed"], "job", since_by=2, limit=2))) == [2, 1]
        assert numbers(await db.find(Query(["failed"], due_from=NEVER, limit=1))) == [0]

    async def test_delete_takes_a_range_of_due_from_among_many_rows_outside_it(self, db: Connection) -> None:
        await db.insert([row(n, state="succeeded", due=n % 100) for n in range(900)])
        await db.insert([row(1000 + n, state="succeeded", due=200 + n, job=("job", "other")[n % 2]) for n in range(12)])
        surplus = Query(["succeeded"], "job", before=run_id(1007), due_from=202, due_by=210, spare=1)
        assert numbers(await db.find(surplus)) == [1006, 1004, 1002]
        assert await db.delete([surplus, Query(["succeeded"], due_from=201, due_by=209)]) == [3, 6]
        assert numbers(await db.find(Query(["succeeded"], limit=4))) == [1011, 1010, 1000, 899]

    async def test_the_store_chooses_which_expired_rows_fill_a_limit(self, db: Connection) -> None:
        await db.insert(HISTORY)
        found = numbers(await db.find(Query(FINISHED, due_by=250, limit=2)))
        assert len(found) == 2
        assert found == [n for n in (10, 8, 4, 3) if n in found]

    async def test_delete_keeps_to_each_querys_limit(self, db: Connection) -> None:
        await db.insert(HISTORY)
        mine = Query(FINISHED, "job", limit=3)
        assert await db.delete([mine, Query(["failed"], "unknown"), replace(mine, job="other")]) == [3, 0, 2]
        assert [await db.delete([mine]) for _ in range(2)] == [[2], [0]]
        assert numbers(await all_rows(db)) == [6, 7, 9, 11]

    async def test_a_deleted_row_leaves_no_trace(self, db: Connection) -> None:
        await db.insert([row(1, key="k")])
        assert await db.delete([Query(["queued"])]) == [1]
        assert await db.update([("new", row(1, token="next"))]) == [False]
        assert await db.fetch([run_id(1)]) == await db.peek(["lane"], 100, 9) == []
        assert await db.find(Query(["queued"], "job")) == []
        assert await db.insert([row(2, key="k")]) == [run_id(2)]
