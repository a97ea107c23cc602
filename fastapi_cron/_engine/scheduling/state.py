"""A schedule as the store has it, and as a node holds it."""

from functools import lru_cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from pydantic_core import to_json

from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.fires import Cursor
from fastapi_cron._engine.storage.lanes import FLAGGED, added_lane
from fastapi_cron._jobs.job import Job, ScheduleDefinition
from fastapi_cron._jobs.rule import Rule, load_rule
from fastapi_cron._util.clock import NEVER
from fastapi_cron._util.text import digest
from fastapi_cron.schedules.calendars import Calendars
from fastapi_cron.stores.base import Record

PREFIX = "job/"
_UNREGISTERED = Cursor(0, NEVER)
_CURSOR = TypeAdapter(Cursor)


class StoredSchedule(NamedTuple):
    """The contents of a schedule's record."""

    rule: Rule
    cursor: Cursor

    @classmethod
    def parse(cls, value: str, calendars: Calendars) -> "StoredSchedule | None":
        """The schedule that has this `value`, unless that cannot be read."""
        cursor, _, rule = value.partition("\n")
        try:
            return cls(load_rule(rule, calendars), _load_cursor(cursor))
        except ValueError:
            return None

    @classmethod
    def begin(cls, rule: Rule, now: int, last: int = 0) -> "StoredSchedule":
        """A schedule that is registered at `now`."""
        rule = rule.registered(now)
        return cls(rule, fires.begin(rule, now, last))

    def redefined(self, rule: Rule, now: int) -> "StoredSchedule":
        """This schedule after a change of its rule."""
        rule = rule.registered(now, self.rule)
        return StoredSchedule(rule, fires.redefine(self.rule, self.cursor, rule, now))

    @property
    def value(self) -> str:
        """The record's text."""
        return f"{_dump_cursor(self.cursor)}\n{self.rule.json}"

    def record(self, name: str, version: str, use_jitter: bool) -> Record:
        """The record. It has a lane if nodes must learn from a poll when it is due, or that it is stopped."""
        rule, cursor = self
        if rule.added:
            lane = added_lane(rule)
        elif cursor.halt or cursor.moved or cursor.waiting:
            lane = FLAGGED + name
        else:
            return Record(PREFIX + name, version, "", 0, self.value)
        return Record(PREFIX + name, version, lane, fires.next_look(name, rule, cursor, use_jitter), self.value)


class ScheduleState:
    """The rule in force for a schedule, its cursor, and this node's code for it.

    Unless the schedule is local, the rule and the cursor are a copy of the record that has `version`.
    """

    __slots__ = (
        "_key", "coordinator", "cursor", "exclude", "job", "local", "missing", "name", "not_before", "rule", "version",
        "wake",
    )  # fmt: skip

    def __init__(
        self, name: str, job: Job | None, rule: Rule, cursor: Cursor = _UNREGISTERED, version: str = ""
    ) -> None:
        self.name = name
        self.job = job
        """The job that it runs, if this node has that job."""
        self.rule = rule
        self.cursor = cursor
        self.version = version
        self.exclude: fires.Exclude = None
        self.coordinator: Any = None
        self.local = False
        """Whether it fires from this process's timer, and keeps its runs in memory."""
        self.missing = False
        """Its record has gone or cannot be read, so it does not fire until it has been registered again."""
        self.not_before = 0
        """The end of this node's `initial_delay`."""
        self.wake = NEVER
        """When its agenda has it due."""
        self._key = ""

    @classmethod
    def of(cls, definition: ScheduleDefinition) -> "ScheduleState":
        """The state of a schedule that is defined on this node, before it is registered."""
        schedule = cls(definition.name, definition.job, definition.rule)
        schedule.exclude = definition.exclude
        schedule.coordinator = definition.coordinator
        schedule.local = definition.local
        return schedule

    @property
    def stored(self) -> StoredSchedule:
        """The rule and the cursor."""
        return StoredSchedule(self.rule, self.cursor)

    @property
    def key(self) -> str:
        """The key that keeps its runs from overlapping."""
        self._key = self._key or digest("overlap", self.name)
        return self._key

    def new_run(
        self, job: Job, fire: int | None, now: int, *, exclusive: bool, args: str = "", context: str = ""
    ) -> RunData:
        """A queued run: for a fire, or off schedule. It has the schedule's arguments, unless it is given others."""
        rule = self.rule
        run = RunData.new(self.name, job, now, args or rule.args, context)
        run.fire = fire
        run.zone = rule.timezone
        if exclusive:
            run.key = run.unique = self.key
        if self.local or not rule.added:
            # A run that a caller asked for is executed even on nodes where its kind of schedule is switched off.
            run.bypass = "execute" if fire is None else rule.kind
        if rule.tags:
            run.tags = rule.tags
        if rule.lease:
            run.lease = rule.lease
        if rule.follows_runs:
            run.follows = True
            run.brief = rule.added and not rule.schedule
        return run


@lru_cache(maxsize=16)
def _dump_cursor(cursor: Cursor) -> str:
    return to_json(cursor).decode()


@lru_cache(maxsize=16)
def _load_cursor(text: str) -> Cursor:
    return _CURSOR.validate_json(text)
