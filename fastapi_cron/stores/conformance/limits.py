"""Exact comparison of text, and the largest values and batches."""

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import MAX_BATCH, MAX_BATCH_TEXT, MAX_NAMES, Change, Connection, Query, Record
from fastapi_cron.stores.conformance.base import TEXTS, Checks, all_rows, creation, numbers, row

WIDE = "\U0001f600"


class LimitChecks(Checks):
    """The extreme inputs that the interface allows."""

    async def test_the_text_of_rows_is_compared_exactly(self, db: Connection) -> None:
        rows = [row(n, job=text, queue=text, lane=text, args=text, body=text, due=n) for n, text in enumerate(TEXTS)]
        await db.insert(rows)
        assert await db.heads() == {each.lane: each.due for each in rows}
        assert await db.count() == {(text, "queued"): 1 for text in TEXTS}
        for each in rows:
            assert await db.find(Query(["queued"], each.job)) == [each]
            assert await db.peek([each.lane], 100, 9) == [each]
        assert numbers(await db.claim(TEXTS[::2], 100, 99, "mine", 200)) == numbers(rows[::2])

    async def test_keys_groups_and_tokens_are_compared_exactly(self, db: Connection) -> None:
        texts = [text for text in TEXTS if text.isascii()]
        rows = [row(n, key=text, group=text, token=text) for n, text in enumerate(texts)]
        assert await db.insert(rows) == [each.id for each in rows]
        assert await db.peek(["lane"], 100, 99, texts[::2]) == rows[1::2]
        assert await db.find(Query(["queued"], token="a")) == rows[:1]
        assert await db.update([("1", each._replace(token="end")) for each in rows]) == [text == "1" for text in texts]

    async def test_names_are_compared_exactly_and_scanned_in_code_point_order(self, db: Connection) -> None:
        changes = [creation(text, lane=text, due=n, value=text) for n, text in enumerate(TEXTS)]
        assert await db.swap(changes) == ["applied"] * len(TEXTS)
        records = sorted(change.record for change in changes)
        assert await db.scan("", "", 99) == records
        assert await db.scan_names("", "", 99) == [record.name for record in records]
        assert await db.heads() == {record.lane: record.due for record in records}
        assert sorted(await db.read([record.name for record in records[::2]])) == records[::2]
        for place, record in enumerate(records):
            assert await db.scan(record.name, "", 99) == [r for r in records if r.name.startswith(record.name)]
            assert await db.scan("", record.name, 1) == records[place + 1 : place + 2]
            assert await db.due([record.lane], 100, 9) == [record]

    async def test_the_longest_texts_are_kept_whole(self, db: Connection) -> None:
        # Varied characters, as an index may fit a long text only by compressing it.
        def wide(length: int, last: str) -> str:
            return "".join(chr(0x10000 + n * n * 7919 % 0xF0000) for n in range(length - 1)) + last

        for n, last in enumerate((WIDE, "\U0001f601")):
            job, lane, short, token = wide(200, last), wide(410, last), f"{n:032}", f"{n:064}"
            long = row(n, job=job, queue=job, lane=lane, group=short, key=short, token=token)
            record = Record(wide(210, last), token, lane[::-1], 5)
            assert await db.swap([Change("", record, long)]) == ["applied"]
            assert await db.find(Query(["queued"], job)) == await db.peek([lane], 100, 9) == [long]
            assert await db.read([record.name]) == await db.due([record.lane], 5, 9) == [record]
            assert await db.scan(record.name, "", 9) == [record]
            assert (await db.heads())[lane] == 100
            assert (await db.count())[job, "queued"] == 1

    async def test_values_may_be_megabytes(self, db: Connection) -> None:
        text = f'{WIDE}"\\\n\xe9 filler ..' * (MAX_BATCH_TEXT // 32)
        await db.insert([row(1, args=text)])
        (claimed,) = await db.claim(["lane"], 100, 1, "mine", 200)
        done = claimed._replace(state="succeeded", token="done", body=text[::-1])
        assert await db.update([("mine", done)]) == [True]
        await db.swap([creation("name", value=text)])
        (stored,), (record,) = await db.fetch([done.id]), await db.read(["name"])
        intact = [stored.args == text, stored == done, record.value == text]  # A diff of these would take minutes.
        assert all(intact)

    async def test_extreme_priorities_and_instants_keep_their_order(self, db: Connection) -> None:
        priorities, instants = (
            (2**31 - 1, 2**31 - 2, 10, 9, 0, -1, -10, -(2**31)),
            (-1000, -1, 0, 2**32, NEVER - 1, NEVER),
        )
        places = [(priority, due) for priority in priorities for due in instants]
        rows = [row(2**128 - 1 - n, priority=priority, due=due, since=due) for n, (priority, due) in enumerate(places)]
        await db.insert(rows)
        await db.swap([creation("name", "records", NEVER)])
        assert await db.heads() == {"lane": -1000, "records": NEVER}
        assert await db.peek(["lane"], NEVER, 99) == rows
        assert await db.due(["records"], NEVER - 1, 9) == []
        assert await db.claim(["lane"], NEVER - 1, 99, "mine", NEVER) == [
            each._replace(state="running", since=NEVER - 1, due=NEVER, token="mine")
            for each in rows
            if each.due < NEVER
        ]

    async def test_a_full_batch_of_rows_goes_through_its_whole_life(self, db: Connection) -> None:
        rows = [row(n, key=f"k{n}", args="x" * (MAX_BATCH_TEXT // MAX_BATCH - 100)) for n in range(MAX_BATCH)]
        ids = [each.id for each in rows]
        assert await db.insert(rows) == ids
        assert numbers(await db.claim(["lane"], 100, MAX_BATCH, "mine", 200)) == numbers(rows)
        assert await db.renew([(each, "mine") for each in ids], 300) == [True] * MAX_BATCH
        done = [each._replace(state="succeeded", token="done", key="") for each in rows]
        assert await db.update([("mine", each) for each in done]) == [True] * MAX_BATCH
        assert sorted(await db.fetch(ids)) == done
        assert await db.delete([Query(["succeeded"])]) == [MAX_BATCH]

    async def test_a_full_batch_of_changes_fills_thousands_of_lanes(self, db: Connection) -> None:
        rows = [row(n, lane=f"rows{n}", key=f"k{n}") for n in range(MAX_BATCH)]
        records = [Record(f"{n:04}", "v1", f"records{n}", 100) for n in range(MAX_BATCH)]
        changes = [Change("", record, each) for record, each in zip(records, rows, strict=True)]
        assert await db.swap(changes) == ["applied"] * MAX_BATCH
        assert sorted(await db.read([record.name for record in records])) == records
        assert await db.scan("", "", MAX_BATCH) == records
        await db.swap([creation("last")])
        assert await db.scan_names("", "", MAX_NAMES) == [*(record.name for record in records), "last"]
        assert await all_rows(db) == rows
        assert await db.heads() == {f"{kind}{n}": 100 for kind in ("rows", "records") for n in range(MAX_BATCH)}
        lanes = [f"rows{n}" for n in range(5, 3 * MAX_BATCH)]
        assert await db.peek(lanes, 100, 3) == rows[5:8]
        assert numbers(await db.claim(lanes, 100, 3, "mine", 200)) == [5, 6, 7]
