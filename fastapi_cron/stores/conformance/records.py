"""Reading and swapping records."""

from fastapi_cron.stores.base import Change, Connection, Record
from fastapi_cron.stores.conformance.base import Checks, all_rows, creation, numbers, row, run_id


class RecordChecks(Checks):
    """`swap`, `read`, `scan`, `scan_names` and `due`."""

    async def test_a_record_is_created_replaced_and_deleted_and_each_step_may_be_repeated(self, db: Connection) -> None:
        first, second = Record("name", "v1", "lane", 5, "one"), Record("name", "v2")
        for expected, record, stored in ("", first, [first]), ("v1", second, [second]), ("v2", Record("name", ""), []):
            for _ in range(2):
                assert await db.swap([Change(expected, record)]) == ["applied"]
                assert await db.read(["missing", "name"]) == await db.scan("", "", 9) == stored
        assert await db.swap([Change("", second)]) == ["applied"]

    async def test_a_stale_change_writes_neither_record_nor_row(self, db: Connection) -> None:
        await db.swap([creation(name) for name in "abcde"])
        changes = [
            Change("", Record("a", "v2"), row(1)),
            Change("V1", Record("b", "v2"), row(2, key="k")),
            Change("v0", Record("c", "")),
            Change("", Record("d", "")),
            Change("v1", Record("e", "v2"), row(3)),
            Change("v1", Record("missing", "v2"), row(4)),
        ]
        assert await db.swap(changes) == ["stale", "stale", "stale", "stale", "applied", "stale"]
        assert await db.scan("", "", 9) == [*(Record(name, "v1") for name in "abcd"), Record("e", "v2")]
        assert await all_rows(db) == [row(3)]
        assert await db.count() == {("queue", "queued"): 1}
        assert await db.insert([row(5, key="k")]) == [run_id(5)]

    async def test_a_taken_key_leaves_the_record_alone(self, db: Connection) -> None:
        await db.insert([row(n, key=f"k{n}") for n in range(4)])
        await db.swap([creation(name) for name in "abc"])
        changes = [
            Change("v1", Record("a", "v2"), row(10, key="k0")),
            Change("v1", Record("b", ""), row(11, key="k1")),
            Change("v0", Record("c", "v2"), row(12, key="k2")),
            Change("", Record("d", "v1"), row(13, key="k3")),
            Change("", Record("e", "v1"), row(14, key="free")),
        ]
        for _ in range(2):
            assert await db.swap(changes) == ["taken", "taken", "stale", "taken", "applied"]
        assert await db.scan("", "", 9) == [Record(name, "v1") for name in "abce"]
        assert numbers(await all_rows(db)) == [0, 1, 2, 3, 14]

    async def test_a_repeated_swap_leaves_its_row_as_it_has_become(self, db: Connection) -> None:
        change = Change("", Record("name", "v1"), row(1, key="k"))
        await db.swap([change])
        assert await db.peek(["lane"], 100, 9) == [change.row]
        done = row(1, state="succeeded", token="done")
        await db.update([("new", done)])
        await db.insert([row(2, key="k")])
        assert await db.swap([change]) == ["applied"]
        assert await db.swap([change._replace(expected="v0", record=Record("name", "v2"))]) == ["stale"]
        assert await all_rows(db) == [done, row(2, key="k")]

    async def test_a_swap_may_insert_a_claimed_row_or_a_note_as_it_deletes(self, db: Connection) -> None:
        await db.swap([creation("a"), creation("b")])
        claimed, note = row(1, state="running", token="mine", key="k"), row(2, state="skipped")
        changes = [Change("v1", Record("a", ""), claimed), Change("v1", Record("b", "v2"), note)]
        for _ in range(2):
            assert await db.swap(changes) == ["applied", "applied"]
        assert await db.read(["a", "b"]) == [Record("b", "v2")]
        assert await all_rows(db) == [claimed, note]
        assert await db.renew([(claimed.id, "mine")], 900) == [True]

    async def test_scan_pages_through_a_prefix(self, db: Connection) -> None:
        await db.swap([creation(name) for name in ("t:a", "s:c", "s:", "s:a", "s;", "s", "r:a", "s:b")])
        for prefix, after, limit, names in [
            ("s:", "", 9, ["s:", "s:a", "s:b", "s:c"]),
            ("s:", "a", 2, ["s:", "s:a"]),
            ("s:", "s:", 2, ["s:a", "s:b"]),
            ("s:", "s:aa", 9, ["s:b", "s:c"]),
            ("s:", "s:c", 9, []),
            ("s:", "t", 9, []),
            ("", "s:c", 9, ["s;", "t:a"]),
        ]:
            assert [record.name for record in await db.scan(prefix, after, limit)] == names
            assert await db.scan_names(prefix, after, limit) == names

    async def test_due_gives_a_lanes_records_earliest_first(self, db: Connection) -> None:
        changes = [creation("c", "x", 9), creation("a", "x", 10), creation("b", "x", 100), creation("d", "x", 101)]
        await db.swap([creation("e", "y", 1), creation("f", "", 1), *changes[::-1]])
        assert await db.due(["x"], 100, 9) == [change.record for change in changes[:3]]
        assert await db.due(["x"], 100, 2) == [change.record for change in changes[:2]]
        assert await db.due(["x"], 8, 9) == []

    async def test_heads_follow_records_beside_rows(self, db: Connection) -> None:
        await db.insert([row(1)])
        await db.swap([creation("a", "x", 10), creation("b", "x", 20), creation("c", "y", 0), creation("d", "", 1)])
        assert await db.heads() == {"lane": 100, "x": 10, "y": 0}
        await db.swap([Change("v1", Record("a", "v2", "x", 30)), Change("v1", Record("c", "v2", "z", 5))])
        assert await db.heads() == {"lane": 100, "x": 20, "z": 5}
        await db.swap([Change("v1", Record("b", "")), Change("v2", Record("c", "v3"))])
        assert await db.heads() == {"lane": 100, "x": 30}
        assert await db.due(["y"], 100, 9) == await db.due(["z"], 100, 9) == []
