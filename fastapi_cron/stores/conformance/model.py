"""Random operations, compared with the memory store."""

from dataclasses import replace
from itertools import count
from random import Random
from typing import Any

from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import HIDDEN, STATES, Change, Connection, Query, Record, Row, State
from fastapi_cron.stores.conformance.base import Checks, all_rows, row, run_id
from fastapi_cron.stores.memory import MemoryStore

STEPS = 600
JOBS = "job", "Job"
LANES = "a", "b", f"{HIDDEN}c"
LABELS = "l1", "l2", "l3"
RECORD_LANES = "x", "y"
NAMES = "a", "a:1", "a:2", "b", "b:1"
KEYS = "k1", "k2", "k3", "k4", "k5", "k6"
READS = "peek", "find", "find", "scan", "scan_names", "due"
OPERATIONS = (*("insert", "update", "swap") * 3, "renew", "claim", "delete", *READS)


class ModelChecks(Checks):
    """Covers combinations of operations that the other checks do not."""

    async def test_random_operations_agree_with_the_memory_store(self, db: Connection) -> None:
        model = await MemoryStore().connect("model")
        calls = _CallMaker(2027)
        for step in range(STEPS):
            calls.rows = await all_rows(model)
            calls.records = await model.scan("", "", 99)
            name = calls.choice(OPERATIONS)
            arguments = calls.arguments(name)
            answer, expected = [await getattr(each, name)(*arguments) for each in (db, model)]
            assert answer == expected, (step, name, arguments)
            if step % 10 == 9:
                assert await all_rows(db) == await all_rows(model), step
                assert await db.heads() == await model.heads(), step
                assert await db.count() == await model.count(), step


class _CallMaker(Random):
    """Generates random calls, each of which has only one correct answer."""

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self.rows: list[Row] = []
        self.records: list[Record] = []
        self._serial = count(1)

    def arguments(self, operation: str) -> tuple[Any, ...]:
        now, limit, size = self.randrange(12), self.randint(1, 5), self.randint(1, 3)
        lanes, keys = self.sample(LANES, size), [self.choice([key, ""]) for key in self.sample(KEYS, size)]
        rows = self.sample(self.rows, min(size, len(self.rows))) or [row(0)]
        match operation:
            case "insert":
                return ([self._row(self.choice(keys)) for _ in keys] + [rows[0]._replace(labels=self._labels())],)
            case "update":
                # A key that one row gives up is not offered to another: a store may write them in any order.
                free = [key if key not in {each.key for each in rows} else "" for key in keys]
                return (
                    [(self._mostly(old.token), self._next(old, key)) for old, key in zip(rows, free, strict=False)],
                )
            case "renew":
                return [(each.id, each.token) for each in rows], now
            case "swap":
                return (list(map(self._change, self.sample(NAMES, size), keys)),)
            case "peek":
                return lanes, now, limit, self.sample(["g", "h"], size - 1), self._flip(), self._flip()
            case "claim":
                return lanes, now, limit, self._token(), now + 3
            case "find":
                return (replace(self._query(self.sample(STATES, size), limit), brief=self._flip()),)
            case "delete":
                return ([self._query(self.sample([state for state in STATES if state != "running"], size), 999)],)
            case "scan" | "scan_names":
                return self.choice(["", "a", "a:", "b"]), self.choice(["", *NAMES]), limit
            case _:
                return self.sample(RECORD_LANES, min(size, 2)), self.randrange(100), limit

    def _flip(self) -> bool:
        return self.random() < 0.5

    def _labels(self) -> tuple[str, ...]:
        return tuple(self.sample(LABELS, self.randrange(3)))

    def _token(self) -> str:
        return f"t{next(self._serial)}"

    def _mostly(self, right: str) -> str:
        return right if self.random() < 0.8 else "wrong"

    def _row(self, key: str) -> Row:
        fixed = {"job": self.choice(JOBS), "queue": self.choice("pq"), "group": self.choice(["", "g", "h"])}
        return self._next(row(self.getrandbits(128), labels=self._labels(), **fixed), key)

    def _next(self, old: Row, key: str) -> Row:
        state = self.choice(["queued", self.choice(STATES)])
        due = self.randrange(12)
        if state == "succeeded" and self._flip():
            due = self.choice([NEVER, NEVER + 1 + due])
        token = self._token()
        changed = old._replace(lane=self.choice(LANES), state=state, due=due, since=self.randrange(12))
        return changed._replace(priority=self.randint(-1, 1), token=token, key=key, body=f"body of {token}")

    def _change(self, name: str, key: str) -> Change:
        stored = next((record.version for record in self.records if record.name == name), "")
        due = 10 * self.randrange(10) + NAMES.index(name)
        record = Record(name, self._token(), self.choice(["", *RECORD_LANES]), due, self._token())
        if stored and self.random() < 0.2:
            record = Record(name, "")
        return Change(self._mostly(stored), record, self.choice([None, self._row(key)]))

    def _query(self, states: list[State], limit: int) -> Query:
        conditions: dict[str, Any] = {
            "job": self.choice(JOBS),
            "before": run_id(self.getrandbits(128)),
            "due_from": self.randrange(8),
            "due_by": self.randrange(12),
            "since_from": self.randrange(8),
            "since_by": self.randrange(12),
            "queue": self.choice("pq"),
            "key": self.choice(KEYS),
            "labels": self.sample(LABELS, self.randint(1, 2)),
        }
        given = dict(self.sample(list(conditions.items()), self.randint(0, 3)))
        if "due_by" in given and self.random() < 0.2:
            given |= {"due_from": NEVER + 1, "due_by": NEVER + 1 + given["due_by"]}
        if "job" in given and len(states) == 1:
            given["spare"] = self.randrange(3)
        return Query(states, limit=999 if "due_by" in given else limit, **given)
