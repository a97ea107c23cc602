"""Writing, claiming and counting rows."""

from fastapi_cron.stores.base import STATES, Connection, Query
from fastapi_cron.stores.conformance.base import Checks, all_rows, numbers, row, run_id


class RowChecks(Checks):
    """`insert`, `update`, `renew`, `peek`, `claim`, `heads`, `fetch` and `count`."""

    async def test_a_new_namespace_is_empty(self, db: Connection) -> None:
        assert await db.heads() == {}
        assert await db.count() == {}
        assert await db.fetch([run_id(1)]) == await all_rows(db) == []
        assert await db.peek(["lane"], 100, 10) == await db.claim(["lane"], 100, 10, "mine", 200) == []
        assert await db.read(["name"]) == await db.scan("", "", 10) == await db.due(["lane"], 100, 10) == []
        assert await db.delete([Query(["queued", "failed"])]) == [0]

    async def test_rows_in_every_state_come_back_as_they_went_in(self, db: Connection) -> None:
        rows = [row(n, state=state, priority=n, group=f"g{n}", key=f"k{n}") for n, state in enumerate(STATES)]
        rows.append(row(9, state="succeeded", args="", lane="", body=""))
        assert await db.insert(rows) == [each.id for each in rows]
        assert sorted(await db.fetch([run_id(99), *(each.id for each in rows)])) == rows

    async def test_a_repeated_insert_leaves_the_stored_row_alone(self, db: Connection) -> None:
        first = row(1, key="k")
        await db.insert([first])
        assert await db.insert([first]) == [first.id]
        done = first._replace(state="succeeded", token="done", key="")
        await db.update([("new", done)])
        assert await db.insert([first]) == [first.id]
        assert await db.insert([row(2, key="k")]) == [run_id(2)]
        assert await db.insert([first, row(3)]) == [first.id, run_id(3)]
        assert await all_rows(db) == [done, row(2, key="k"), row(3)]
        assert await db.count() == {("queue", "queued"): 2, ("queue", "succeeded"): 1}

    async def test_insert_names_the_holder_of_a_key(self, db: Connection) -> None:
        await db.insert([row(1, key="old", state="running")])
        rows = [row(5, key="k"), row(2, key="old"), row(3), row(4, key="k"), row(6), row(7, key="K")]
        for _ in range(2):
            assert await db.insert(rows) == [run_id(n) for n in (5, 1, 3, 5, 6, 7)]
        assert numbers(await all_rows(db)) == [1, 3, 5, 6, 7]

    async def test_update_needs_the_expected_token(self, db: Connection) -> None:
        await db.insert([row(1), row(2), row(3), row(4)])
        new = [row(n, lane="other", state="failed", due=7, since=8, token="end", body="why") for n in range(1, 6)]
        updates = list(zip(["wrong", "new", "NEW", "new ", "new"], new, strict=True))
        for _ in range(2):
            assert await db.update(updates) == [False, True, False, False, False]
        assert await all_rows(db) == [row(1), new[1], row(3), row(4)]
        assert await db.count() == {("queue", "queued"): 3, ("queue", "failed"): 1}

    async def test_update_may_keep_the_token(self, db: Connection) -> None:
        await db.insert([row(1, state="running")])
        for expected, body in ("new", "10%"), ("new", "10%"), ("older", "20%"):
            assert await db.update([(expected, row(1, state="running", body=body))]) == [True]
            assert await all_rows(db) == [row(1, state="running", body=body)]

    async def test_update_changes_only_the_changeable_fields(self, db: Connection) -> None:
        await db.insert([row(1, priority=1, group="g"), row(2, priority=2)])
        await db.update([("new", row(1, job="x", queue="x", priority=1, group="x", args="", token="next"))])
        assert await db.peek(["lane"], 100, 9, ["x"]) == [
            row(2, priority=2),
            row(1, priority=1, group="g", token="next"),
        ]
        assert numbers(await db.find(Query(["queued"], "job"))) == [2, 1]
        assert await db.count() == {("queue", "queued"): 2}

    async def test_update_frees_a_key_and_takes_only_a_free_one(self, db: Connection) -> None:
        await db.insert([row(1, key="k"), row(2, state="failed"), row(3)])
        again = row(2, token="again", key="k")
        assert await db.update([("new", again), ("new", row(3, token="next"))]) == [False, True]
        assert await db.fetch([again.id]) == [row(2, state="failed")]
        assert await db.update([("new", row(1, state="running", token="mine", key="k"))]) == [True]
        assert await db.update([("mine", row(1, state="succeeded", token="done"))]) == [True]
        assert await db.update([("new", again)]) == [True]
        assert await db.insert([row(4, key="k")]) == [again.id]

    async def test_one_update_gives_a_key_to_one_row(self, db: Connection) -> None:
        await db.insert([row(n, state="failed") for n in range(3)])
        done = await db.update([("new", row(n, token="again", key="k")) for n in range(3)])
        assert sorted(done) == [False, False, True]
        assert [each.key == "k" for each in await all_rows(db)] == done

    async def test_update_moves_a_row_between_lanes(self, db: Connection) -> None:
        await db.insert([row(1)])
        moved = row(1, lane="other", due=300, token="moved")
        await db.update([("new", moved)])
        assert await db.heads() == {"other": 300}
        assert await db.peek(["lane"], 300, 9) == await db.peek(["other"], 299, 9) == []
        assert await db.peek(["other"], 300, 9) == [moved]

    async def test_renew_extends_only_the_holders_lease(self, db: Connection) -> None:
        rows = [row(1, state="running", token="mine"), row(2, state="running", token="MINE"), row(3)]
        await db.insert(rows)
        for _ in range(2):
            assert await db.renew([(run_id(n), "mine") for n in (4, 1, 2, 3)], 900) == [False, True, False, False]
        assert await all_rows(db) == [rows[0]._replace(due=900), *rows[1:]]
        assert numbers(await db.find(Query(["running"], due_by=899))) == [2]

    async def test_renew_leaves_a_row_that_is_not_running(self, db: Connection) -> None:
        """A finished row's `due` is its expiry, so a lease would have it deleted within seconds."""
        rows = [row(n, state=state, token="mine") for n, state in enumerate(STATES)]
        await db.insert(rows)
        assert await db.renew([(each.id, "mine") for each in rows], 900) == [state == "running" for state in STATES]
        assert await all_rows(db) == [each._replace(due=900) if each.state == "running" else each for each in rows]

    async def test_peek_and_claim_go_by_priority_then_due_then_id_across_lanes(self, db: Connection) -> None:
        places = [(5, 100, 7), (1, 9, 8), (1, 10, 2), (0, 20, 9), (0, 99, 3), (0, 99, 4), (0, 99, 16), (-1, 1, 1)]
        rows = [row(n, priority=priority, due=due, lane="ab"[n % 2]) for priority, due, n in places]
        others = [row(20, lane="a", priority=9, due=101), row(21, lane="c", priority=9)]
        others += [row(30 + n, lane="a", priority=9, state=state) for n, state in enumerate(STATES[1:])]
        await db.insert(sorted(rows + others, reverse=True))
        for limit in 1, 5, 100:
            assert await db.peek({"a", "b", "unused"}, 100, limit) == rows[:limit]
        for start in 0, 3, 6, 9:
            claimed = await db.claim(["b", "a"], 100, 3, "mine", 500)
            assert numbers(claimed) == numbers(rows[start : start + 3])

    async def test_peek_passes_over_groups_to_fill_its_limit(self, db: Connection) -> None:
        await db.insert([row(n, group=group) for n, group in enumerate(["full"] * 150 + ["", "FULL", "too", "g", "g"])])
        assert numbers(await db.peek(["lane"], 100, 3, {"full", "too"})) == [150, 151, 153]

    async def test_claim_makes_rows_running_and_findable_by_token(self, db: Connection) -> None:
        rows = [row(n, key=f"k{n}", group="g") for n in range(3)]
        await db.insert(rows)
        mine = [each._replace(state="running", since=120, due=500, token="mine") for each in rows[:2]]
        assert await db.claim(["lane"], 120, 2, "mine", 500) == mine
        assert numbers(await db.claim(["lane"], 999, 2, "theirs", 1500)) == [2]
        assert await db.find(Query(["running"], token="mine")) == mine[::-1]
        assert await db.update([("new", row(0, state="cancelled", token="late"))]) == [False]
        assert await db.insert([row(9, key="k0")]) == [run_id(0)]
        assert await db.count() == {("queue", "running"): 3}

    async def test_heads_follow_the_earliest_queued_row_of_any_priority(self, db: Connection) -> None:
        await db.insert([row(1, due=30, priority=5), row(2, due=20), row(3, due=10, priority=-5)])
        await db.insert(
            [row(4, lane="later", due=900), row(5, lane="busy", state="running"), row(6, due=1, state="failed")]
        )
        assert await db.heads() == {"lane": 10, "later": 900}
        await db.claim(["lane"], 10, 1, "mine", 15)
        assert await db.heads() == {"lane": 20, "later": 900}
        await db.update([("new", row(2, state="cancelled", token="end"))])
        await db.delete([Query(["queued"], due_from=900)])
        assert await db.heads() == {"lane": 30}
        await db.claim(["lane"], 30, 1, "mine", 35)
        assert await db.heads() == {}

    async def test_count_is_by_queue_and_state_without_zeros(self, db: Connection) -> None:
        await db.insert([row(1), row(2, job="other"), row(3, queue="mail", state="failed"), row(4, state="skipped")])
        assert await db.count() == {("queue", "queued"): 2, ("mail", "failed"): 1, ("queue", "skipped"): 1}
        await db.delete([Query(["failed", "skipped"])])
        await db.claim(["lane"], 100, 2, "mine", 200)
        assert await db.count() == {("queue", "running"): 2}
