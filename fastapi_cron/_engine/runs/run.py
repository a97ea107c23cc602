"""A run in memory, and its stored form."""

import os
from copy import copy
from datetime import datetime
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple
from weakref import WeakValueDictionary

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from fastapi_cron._engine.storage.lanes import Bypass, Lane, lane_name, read_lane
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.clock import NEVER
from fastapi_cron.schedules.milliseconds import in_zone
from fastapi_cron.stores.base import Row, State

if TYPE_CHECKING:
    from fastapi_cron._engine.scheduling.entry import Entry

CANCEL = "!"
"""Appended to a running row's token to ask its node to cancel it. The node's next write is then refused."""

Outcome = Literal["succeeded", "failed", "deferred", "cancelled", "released", "lost"]


class Logged(NamedTuple):
    """An attempt that has ended. It is stored as a list: never add a field, as earlier releases would refuse it."""

    number: int
    node: str
    started: int
    ended: int
    outcome: Outcome
    error: str | None
    traceback: str | None


class _Journal(TypedDict, total=False):
    """The attributes of `RunData` that make up a row's body. One that was never set is left out."""

    ready: int
    fire: int | None
    zone: str | None
    lease: int | None
    unique: str
    context: str
    at_most_once: bool
    follows: bool
    brief: bool
    spent: int
    failures: int
    losses: int
    log: tuple[Logged, ...]
    progress: float | None
    message: str | None
    saved: str
    result: str | None
    result_error: str | None
    error: str | None
    misfit: int | None


@with_config(ConfigDict(extra="forbid"))
class _WholeJournal(_Journal, total=False):
    """A body in which this release knows every key."""


_JOURNAL, _WHOLE_JOURNAL = TypeAdapter(_Journal), TypeAdapter(_WholeJournal)
DAMAGED = "the stored run is damaged, and cannot be read. Enqueue it again"


class _Ids:
    """Ids that sort by age, to the microsecond, and end in 72 random bits."""

    def __init__(self) -> None:
        self._last = 0

    def at(self, instant: int) -> str:
        """The id of a run made at `instant`."""
        first = instant * 1000
        self._last = self._last + 1 if first <= self._last < first + 1_000_000 else first
        return f"{self._last:014x}{os.urandom(9).hex()}"


new_id, _new_local_id = _Ids().at, _Ids().at
local_runs: "WeakValueDictionary[str, RunData]" = WeakValueDictionary()
"""The local runs whose id someone may know."""


class RunData:
    """Everything about one run. What a row has columns for is in slots; the body's fields are set only on need."""

    __slots__ = (
        "__dict__", "__weakref__", "args", "bypass", "created", "damaged", "due", "group", "home", "job", "key",
        "known_id", "priority", "queue", "since", "state", "suspect", "target", "token",
    )  # fmt: skip

    known_id: str
    """Empty until someone asks for `id`."""
    created: int
    job: str
    """The name that it is listed under."""
    target: str
    """The job whose code it runs. It differs from `job` under a schedule that was added or came from settings."""
    queue: str
    priority: int
    group: str
    args: str
    bypass: Bypass
    suspect: bool
    state: State
    due: int
    since: int
    token: str
    key: str
    home: "Entry | None"
    """The schedule that keeps it, if it is not in the store."""
    damaged: bool
    """Its stored body could not be read."""

    foreign: dict[str, Any] | None = None
    """The keys of its body that come from a later release. They are written back as they are."""
    fire: int | None = None
    zone: str | None = None
    lease: int | None = None
    unique = ""
    """The key that it holds while unfinished, kept for `retry`."""
    context = ""
    at_most_once = False
    follows = False
    """Its schedule must hear when it ends."""
    brief = False
    """Its schedule fires once and goes, so it is kept only as long as an enqueued run."""
    spent = 0
    """Attempts that used up their number: those that failed or were lost."""
    failures = 0
    losses = 0
    log: tuple[Logged, ...] = ()
    progress: float | None = None
    message: str | None = None
    saved = ""
    result: str | None = None
    result_error: str | None = None
    """Why its result was not kept."""
    error: str | None = None
    misfit: int | None = None
    """When a node first found that its arguments do not fit."""

    @classmethod
    def new(cls, name: str, job: Job, now: int, args: str, context: str = "") -> "RunData":
        """A queued run of `job`, due now. `args` and `context` are JSON."""
        run = cls()
        run.job, run.target, run.queue, run.priority = name, job.name, job.policy.queue, job.policy.priority
        run.created = run.due = run.since = now
        run.state, run.token, run.args = "queued", "new", args
        run.known_id = run.key = run.bypass = ""
        run.home, run.suspect, run.damaged = None, False, False
        run.group = job.group(args) if job.policy.concurrency_key else ""
        if context:
            run.context = context
        if job.policy.at_most_once:
            run.at_most_once = True
        return run

    @classmethod
    def load(cls, row: Row) -> "RunData":
        """The run in a row. A damaged row gives a run that says so."""
        run = cls()
        run.known_id, run.job, run.queue, run.priority, run.group, run.args, lane = row[:7]
        run.state, run.due, run.since, run.token, run.key, body = row[7:]
        run.target, _, run.bypass, run.suspect = read_lane(lane) or Lane(row.job, row.queue)
        run.home, run.damaged = None, False
        try:
            run.created = min(int(row.id[:14], 16) // 1000, NEVER)
            if body != "{}":
                try:
                    run.__dict__.update(_WHOLE_JOURNAL.validator.validate_json(body))
                except ValidationError:
                    run.__dict__.update(known := _JOURNAL.validator.validate_json(body))
                    run.foreign = {key: value for key, value in from_json(body).items() if key not in known}
        except ValueError:
            run.created, run.damaged, run.error = row.since, True, DAMAGED
        return run

    def snapshot(self) -> "RunData":
        """A copy that does not change as the run goes on."""
        self.known_id = self.id
        return copy(self)

    @property
    def id(self) -> str:
        """Made on need: most local runs are never asked for theirs."""
        if not self.known_id:
            made = (_new_local_id if self.home else new_id)(self.created)
            self.known_id = self.known_id or made  # A job's thread may have asked meanwhile.
            if self.home:
                local_runs[self.known_id] = self
        return self.known_id

    @cached_property
    def ready(self) -> int:
        """When it was first due."""
        return self.created if self.fire is None else self.fire

    @property
    def scheduled_at(self) -> datetime:
        """The fire, or else when it was first due, in the schedule's zone."""
        return in_zone(self.ready, self.zone)

    @property
    def node(self) -> str:
        """While it is running, the node that claimed it."""
        return self.token.rpartition(":")[0]

    @property
    def lane(self) -> str:
        """Where it waits while queued."""
        return lane_name(self.target, self.queue, self.bypass, self.suspect)

    def row(self, token: str) -> Row:
        """The stored form, under a new token or the same one."""
        attributes: Any = self.__dict__
        body = _JOURNAL.serializer.to_json(attributes, warnings=False).decode()
        if self.foreign:
            body = to_json(self.foreign | from_json(body)).decode()
        fixed = self.id, self.job, self.queue, self.priority, self.group, self.args
        changeable = self.lane, self.state, self.due, self.since, token, self.key, body
        return tuple.__new__(Row, fixed + changeable)
