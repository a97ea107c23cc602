"""A run in memory, and its stored form."""

import os
from collections.abc import Mapping
from copy import copy
from datetime import datetime
from typing import Any, Literal, NamedTuple

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic_core import from_json, to_json
from typing_extensions import TypedDict

from fastapi_cron._engine.storage.lanes import KEY_WAITERS, Bypass, RunLane, read_run_lane, run_lane
from fastapi_cron._engine.storage.tokens import NEW, Token, read_token
from fastapi_cron._jobs.job import Job, Policy
from fastapi_cron._util.clock import NEVER
from fastapi_cron.events import Event
from fastapi_cron.schedules.milliseconds import in_zone
from fastapi_cron.stores.base import Row, State

DAMAGED = "the stored run is damaged, and cannot be read. Enqueue it again"

Outcome = Literal["succeeded", "failed", "deferred", "cancelled", "released", "lost"]


class LogEntry(NamedTuple):
    """An attempt that has ended. It is stored as a list: never add a field, as earlier releases would refuse it."""

    number: int
    node: str
    started: int
    ended: int
    outcome: Outcome
    error: str | None
    traceback: str | None


class SavedEnding(TypedDict):
    """An ending that has been decided while the row is still `running`. Any node can complete it from this."""

    state: State
    due: int
    event: Event
    reason: str | None
    next_fire: int | None


class _Body(TypedDict, total=False):
    """The attributes of `RunData` that make up a row's body. An attribute that was never set is left out."""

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
    log: tuple[LogEntry, ...]
    progress: float | None
    message: str | None
    saved: str
    result: str | None
    result_error: str | None
    error: str | None
    misfit: int | None
    next_lane: str | None
    caller_keys: tuple[str, ...]
    spent_schedule: str | None
    ending: SavedEnding | None
    taken_from: str


@with_config(ConfigDict(extra="forbid"))
class _KnownBody(_Body, total=False):
    """A body in which this release knows every key."""


_BODY = TypeAdapter(_Body)
_KNOWN_BODY = TypeAdapter(_KnownBody)
_DEFAULT_POLICY = Policy()


def first_id_at(instant: int) -> str:
    """The lowest id that a run created at `instant` can have."""
    return f"{instant * 1000:014x}".ljust(32, "0")


class _Ids:
    """Makes ids that sort by age, to the microsecond, and end in 72 random bits."""

    def __init__(self) -> None:
        self._last = 0

    def at(self, instant: int) -> str:
        """The id of a run created at `instant`."""
        first = instant * 1000
        self._last = self._last + 1 if first <= self._last < first + 1_000_000 else first
        return f"{self._last:014x}{os.urandom(9).hex()}"


new_id = _Ids().at
_late_id = _Ids().at  # For ids that are made long after their runs, and must not disturb the order of the others.


class RunData:
    """Everything about one run. The slots are mostly a row's columns, and `__dict__` holds its body."""

    __slots__ = (
        "__dict__", "args", "bypass", "created", "due", "group", "index", "job", "key", "known_id", "name",
        "priority", "queue", "since", "state", "suspect", "target", "token",
    )  # fmt: skip

    known_id: str
    """Empty until `id` is first read."""
    index: "dict[str, RunData] | None"
    """Where to register the run once it has an id."""
    name: str
    """The name that the run is listed under: its schedule's, or else its job's. Users know it as `run.job`."""
    target: str
    """The name of the job whose code runs."""
    job: Job | None
    """That job, if this node has it."""
    created: int
    queue: str
    priority: int
    group: str
    args: str
    bypass: Bypass
    suspect: bool
    state: State
    due: int
    since: int
    token: Token
    key: str
    """The key that the run holds until it finishes."""

    damaged = False
    """The stored body could not be read."""
    foreign: dict[str, Any] | None = None
    """The keys of the body that come from a later release. They are written back as they are."""
    ready: int | None = None
    """When an enqueued run was first due, if it was delayed."""
    fire: int | None = None
    zone: str | None = None
    """Its schedule's time zone. Only a schedule's run has one."""
    lease: int | None = None
    unique = ""
    """The key that the run needs. Unlike `key`, this outlasts the run's end, so that a retry can take it again."""
    context = ""
    at_most_once = False
    follows = False
    """Its schedule has to react when it ends."""
    brief = False
    """Its schedule fires once and is then deleted, so the run is kept only as long as an enqueued one."""
    spent = 0
    """How many attempts have used up their number, by failing or being lost."""
    failures = 0
    losses = 0
    """How many attempts in a row have lost their node."""
    log: tuple[LogEntry, ...] = ()
    progress: float | None = None
    message: str | None = None
    saved = ""
    """`ctx.data` as JSON."""
    result: str | None = None
    result_error: str | None = None
    """Why the result was not kept."""
    error: str | None = None
    misfit: int | None = None
    """Since when every node that tried has found that the arguments do not fit its code."""
    next_lane: str | None = None
    """Set while the run waits for its key: the lane that it moves to once it has the key."""
    caller_keys: tuple[str, ...] = ()
    """The keys held by the runs that are waiting for this one in `execute()`."""
    spent_schedule: str | None = None
    """The stored form of the timeout that was deleted when this run failed, so that a retry can bring it back."""
    ending: SavedEnding | None = None
    """It counts only while the token's `ending` flag is set."""
    taken_from = ""
    """The last claim whose saved ending was completed by a rescuer."""

    @classmethod
    def new(cls, name: str, job: Job, now: int, args: str, context: str = "") -> "RunData":
        """A queued run of `job`, due now. `args` and `context` are JSON."""
        run = cls()
        policy = job.policy
        run.name = name
        run.target = job.name
        run.job = job
        run.queue = policy.queue
        run.priority = policy.priority
        run.group = job.group(args) if policy.concurrency_key else ""
        run.args = args
        run.state = "queued"
        run.token = NEW
        run.created = run.due = run.since = now
        run.known_id = run.key = run.bypass = ""
        run.index = None
        run.suspect = False
        if context:
            run.context = context
        if policy.at_most_once:
            run.at_most_once = True
        return run

    @classmethod
    def load(cls, row: Row, jobs: Mapping[str, Job]) -> "RunData":
        """The run in a row, with its job among `jobs`. If the body cannot be read, the run is marked as damaged."""
        run = cls()
        run.known_id = row.id
        run.name = row.job
        run.queue = row.queue
        run.priority = row.priority
        run.group = row.group
        run.args = row.args
        run.state = row.state
        run.due = row.due
        run.since = row.since
        run.token = read_token(row.token)
        run.key = row.key
        run.index = None
        try:
            run.created = min(int(row.id[:14], 16) // 1000, NEVER)
            if row.body != "{}":
                run._read_body(row.body)
        except ValueError:
            run.created = row.since
            run.damaged = True
            run.error = DAMAGED
        lane = read_run_lane(run.next_lane or row.lane) or RunLane(row.job, row.queue)
        run.target, _, run.bypass, run.suspect = lane
        run.job = jobs.get(run.target)
        return run

    def _read_body(self, body: str) -> None:
        try:
            self.__dict__.update(_KNOWN_BODY.validator.validate_json(body))
        except ValidationError:
            known = _BODY.validator.validate_json(body)
            self.__dict__.update(known)
            self.foreign = {key: value for key, value in from_json(body).items() if key not in known}

    def row(self, token: Token) -> Row:
        """The stored form, under `token`."""
        attributes: Any = self.__dict__
        body = _BODY.serializer.to_json(attributes, warnings=False).decode()
        if self.foreign:
            body = to_json(self.foreign | from_json(body)).decode()
        lane = KEY_WAITERS + self.unique if self.next_lane else self.lane
        key = self.key if self.state in ("queued", "running") else ""
        return Row(
            self.id, self.name, self.queue, self.priority, self.group, self.args,
            lane, self.state, self.due, self.since, token.text, key, body,
        )  # fmt: skip

    def snapshot(self) -> "RunData":
        """A copy that does not change as the run goes on."""
        self.known_id = self.id
        return copy(self)

    @property
    def id(self) -> str:
        """The run's id. It is made on first use, because nobody asks for the id of most local runs."""
        if not self.known_id:
            made = (new_id if self.index is None else _late_id)(self.created)
            self.known_id = self.known_id or made  # A job's thread may have asked meanwhile.
            if self.index is not None:
                self.index[self.known_id] = self
        return self.known_id

    @property
    def policy(self) -> Policy:
        """The options of the run's job, or the defaults if this node does not have the job."""
        return self.job.policy if self.job else _DEFAULT_POLICY

    @property
    def lane(self) -> str:
        """The lane that the run can be claimed from while it is queued."""
        return run_lane(self.target, self.queue, self.bypass, self.suspect)

    @property
    def executing(self) -> bool:
        """Whether an attempt is in progress. A `running` run has none while its ending is being completed."""
        return self.state == "running" and not self.token.ending

    @property
    def first_due(self) -> int:
        """The fire that made the run, or else when it could first start."""
        if self.ready is not None:
            return self.ready
        return self.created if self.fire is None else self.fire

    @property
    def scheduled_at(self) -> datetime:
        """`first_due`, in the schedule's zone."""
        return in_zone(self.first_due, self.zone)
