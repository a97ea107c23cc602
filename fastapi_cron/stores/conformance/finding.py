"""Finding rows by label, queue, key and time, and reading them in brief."""

import pytest

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import BRIEF, STATES, Change, Connection, Query, Record, in_brief, journal_prefix
from fastapi_cron.stores.conformance.base import Checks, Connect, creation, numbers, row, run_id


async def _labelled(db: Connection, *labels: str) -> list[int]:
    return numbers(await db.find(Query(STATES, labels=labels)))


class FindingChecks(Checks):
    """Covers labels, journals, brief reads, and the conditions that let users find their runs."""

    async def test_a_row_is_found_by_all_of_its_labels(self, db: Connection) -> None:
        await db.insert([row(1, labels=("a", "b")), row(2, labels=("a",)), row(3), row(4, labels=("A", "b"))])
        assert await _labelled(db, "a") == [2, 1]
        assert await _labelled(db, "b", "a") == [1]
        assert await _labelled(db, "c") == []

    async def test_labels_are_not_returned(self, db: Connection) -> None:
        await db.insert([row(1, labels=("a",))])
        assert await db.fetch([run_id(1)]) == [row(1)]

    async def test_labels_follow_a_row_through_its_states(self, db: Connection) -> None:
        await db.insert([row(1, labels=("a",))])
        await db.claim(["lane"], 100, 1, "claim", 200)
        assert numbers(await db.find(Query(["running"], labels=["a"]))) == [1]
        await db.update([("claim", row(1, state="failed", token="end"))])
        assert numbers(await db.find(Query(["failed"], labels=["a"]))) == [1]
        assert await db.find(Query(["queued", "running"], labels=["a"])) == []

    async def test_a_row_whose_key_is_held_leaves_no_labels(self, db: Connection) -> None:
        await db.insert([row(1, key="k"), row(2, key="k", labels=("a",))])
        await db.insert([row(2)])
        assert await _labelled(db, "a") == []

    async def test_a_swap_indexes_the_labels_of_its_row(self, db: Connection) -> None:
        await db.swap([Change("", Record("one", "v1"), row(1, labels=("a",)))])
        await db.swap([Change("wrong", Record("one", "v2"), row(2, labels=("a",)))])
        assert await _labelled(db, "a") == [1]

    async def test_a_stored_row_gains_labels_only_if_it_has_none(self, db: Connection) -> None:
        await db.insert([row(1, state="failed"), row(2, labels=("a",))])
        await db.insert([row(1, labels=("b",)), row(2, labels=("b",))])
        assert numbers(await db.find(Query(["failed"], labels=["b"]))) == [1]
        assert await _labelled(db, "b") == [1]

    async def test_labels_belong_to_one_namespace(self, connect: Connect) -> None:
        one = await connect("one")
        other = await connect("other")
        await one.insert([row(1, labels=("a",))])
        await other.insert([row(1)])
        assert await _labelled(other, "a") == []

    @pytest.mark.parametrize("fields", [{}, {"state": "succeeded", "due": NEVER + 5}])
    async def test_a_deleted_row_takes_its_labels_and_its_journal(self, db: Connection, fields: dict[str, str]) -> None:
        await db.insert([row(1, job="gone", labels=("a",), **fields), row(2, labels=("a",))])
        names = [journal_prefix(run_id(number)) + entry for number in (1, 2) for entry in ("first", "second")]
        await db.swap([creation(name) for name in names])
        assert await db.delete([Query(["queued", "succeeded"], job="gone")]) == [1]
        assert [record.name for record in await db.scan("", "", 10)] == names[2:]
        await db.insert([row(1)])
        assert await _labelled(db, "a") == [2]

    async def test_a_finished_row_may_hold_a_key_and_is_found_by_it(self, db: Connection) -> None:
        await db.insert([row(1, key="k"), row(2, key="other")])
        await db.update([("new", row(1, key="k", state="succeeded", token="end"))])
        assert await db.insert([row(3, key="k")]) == [run_id(1)]
        assert numbers(await db.find(Query(STATES, key="k"))) == [1]
        await db.delete([Query(["succeeded"])])
        assert await db.insert([row(3, key="k")]) == [run_id(3)]

    async def test_rows_are_found_by_queue_and_by_time(self, db: Connection) -> None:
        await db.insert([row(each, queue="pq"[each % 2], state="failed", since=10 - each) for each in range(1, 7)])
        assert numbers(await db.find(Query(["failed"], queue="p", limit=2))) == [6, 4]
        assert numbers(await db.find(Query(["failed"], since_from=5, since_by=8, limit=3))) == [5, 4, 3]
        assert numbers(await db.find(Query(["failed"], queue="q", since_from=6, before=run_id(3)))) == [1]

    async def test_rows_are_found_by_a_due_beyond_any_instant(self, db: Connection) -> None:
        await db.insert([row(each, state="succeeded", due=NEVER + each) for each in range(4)])
        assert await db.delete([Query(["succeeded"], due_from=NEVER + 1, due_by=NEVER + 2)]) == [2]
        assert numbers(await db.find(Query(STATES))) == [3, 0]

    @pytest.mark.parametrize("letter", ["a", "\xe9", "\U0001f600"])
    async def test_a_brief_read_has_no_arguments_and_the_start_of_the_body(self, db: Connection, letter: str) -> None:
        large = row(1, args="x" * 10_000, body="{" + letter * 3 * BRIEF)
        await db.insert([large])
        assert await db.fetch([large.id], True) == [in_brief(large)]
        assert await db.find(Query(STATES, brief=True)) == [in_brief(large)]
        assert await db.peek(["lane"], 100, 1, (), False, True) == [in_brief(large)]
