"""A schedule as a node holds it, and as the store does."""

from functools import lru_cache
from typing import Any

from pydantic import TypeAdapter
from pydantic_core import to_json

from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.fires import Cursor
from fastapi_cron._engine.storage.lanes import FLAGGED, added_lane
from fastapi_cron._jobs.job import Definition, Job
from fastapi_cron._jobs.rule import Rule, load_rule
from fastapi_cron._util.clock import NEVER
from fastapi_cron.stores.base import Record

PREFIX = "job/"
UNREGISTERED = Cursor(0, NEVER)
_CURSOR = TypeAdapter(Cursor)


class Entry:
    """A schedule's rule in force, and its cursor. Unless it is `local`, they are a copy of record `version`."""

    __slots__ = (
        "active", "coordinator", "cursor", "exclude", "flag", "history", "job", "local", "name", "not_before",
        "rule", "version", "wake",
    )  # fmt: skip

    def __init__(
        self, name: str, job: Job | None, rule: Rule, cursor: Cursor = UNREGISTERED, version: str = ""
    ) -> None:
        self.name, self.rule, self.cursor, self.version = name, rule, cursor, version
        self.job = job
        """The code to run, if this node has it."""
        self.exclude: fires.Exclude = None
        self.coordinator: Any = None
        self.local = False
        self.not_before = 0
        """The end of this node's `initial_delay`."""
        self.wake = NEVER
        """When an agenda is to look at it."""
        self.flag: int | None = None
        """The due instant of the record's lane, if it has one."""
        self.active = 0
        """Local runs that have not finished."""
        self.history: list[RunData] = []
        """Local runs, oldest first."""

    @classmethod
    def of(cls, definition: Definition) -> "Entry":
        """The entry for a schedule whose code is on this node."""
        entry = cls(definition.name, definition.job, definition.rule)
        entry.exclude, entry.coordinator, entry.local = definition.exclude, definition.coordinator, definition.local
        return entry


def next_look(name: str, rule: Rule, cursor: Cursor, jitter: bool) -> int:
    """When a schedule next needs a decision."""
    if cursor.halt:
        return NEVER
    due, look = cursor.due, cursor.look
    if rule.jitter and jitter:
        due += fires.jitter(name, rule, due)
    return due if due < look else look


def to_record(name: str, rule: Rule, cursor: Cursor, version: str, jitter: bool) -> Record:
    """The stored form of a schedule."""
    value = f"{_dump_cursor(cursor)}\n{rule.json}"
    if rule.added:
        lane = added_lane(rule.kind, rule.target)
    elif cursor.halt or cursor.moved or cursor.waiting:
        lane = FLAGGED + name
    else:
        return Record(PREFIX + name, version, "", 0, value)
    return Record(PREFIX + name, version, lane, next_look(name, rule, cursor, jitter), value)


def from_record(record: Record | None) -> tuple[Rule, Cursor] | None:
    """The schedule in a record, unless there is none or it cannot be read."""
    if record is None:
        return None
    cursor, _, rule = record.value.partition("\n")
    try:
        return load_rule(rule), _load_cursor(cursor)
    except ValueError:
        return None


@lru_cache(maxsize=16)
def _dump_cursor(cursor: Cursor) -> str:
    return to_json(cursor).decode()


@lru_cache(maxsize=16)
def _load_cursor(text: str) -> Cursor:
    return _CURSOR.validate_json(text)
