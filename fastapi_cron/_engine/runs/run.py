"""A run in memory, and its stored form."""

from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from fastapi_cron._engine.runs.body import Body, KnownBody, LogEntry, Origin, SavedEnding
from fastapi_cron._engine.runs.ids import created_at, late_id, new_id
from fastapi_cron._engine.runs.labels import parent_label, tag_labels, target_label
from fastapi_cron._engine.storage.lanes import ORDER_INTAKE, ORDER_LINE, Bypass, RunLane, read_run_lane, run_lane
from fastapi_cron._engine.storage.tokens import NEW, Token, read_token
from fastapi_cron._jobs.job import Job, Policy
from fastapi_cron._util.text import clip, digest
from fastapi_cron.schedules.milliseconds import in_zone
from fastapi_cron.stores.base import BRIEF, Row, State

DAMAGED = "the stored run is damaged, and cannot be read. Enqueue it again"

_BODY = TypeAdapter(Body)
_KNOWN_BODY = TypeAdapter(KnownBody)
_SUMMARY = frozenset(
    ("ready", "fire", "zone", "spent", "progress", "place", "tags", "guarded", "unique_until", "origin", "waiting_for")
)
_DEFAULT_POLICY = Policy()


class RunData:
    """Everything about one run. The slots are mostly a row's columns, and `__dict__` holds its body."""

    __slots__ = (
        "__dict__", "args", "bypass", "created", "due", "group", "index", "job", "key", "known_id", "name",
        "policy", "priority", "queue", "since", "state", "suspect", "target", "token",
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
    policy: Policy
    """That job's options, or else the defaults."""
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
    """The key that the run holds, if `holds_key`."""

    damaged = False
    """The stored body could not be read."""
    recovered = False
    """The answer to its claim was lost, so it starts later than its claim says."""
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
    """It is kept only as long as an enqueued run: it is backfilled, or its schedule fires once and is then deleted."""
    backfilled = False
    spent = 0
    """How many attempts have used up their number, by failing or being lost."""
    failures = 0
    losses = 0
    """How many attempts in a row have lost their node, or their child process."""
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
    guarded = False
    """It uses a feature of format 2, so nodes of format 1 must neither claim nor prune it."""
    waits_in = ""
    """The lane that its row is in while it waits for a key. It cannot be claimed from there."""
    turn: int | None = None
    """While it waits for its order key: when it joined the line. Its row has this as `due`, and no priority."""
    place: tuple[str, int, int] | None = None
    """The stored form of the lane, the priority and the due instant that a waiting run really has."""
    tags: dict[str, str] | None = None
    order = ""
    """Its order key, if its job has one."""
    expires: int | None = None
    """How long it may wait before it begins."""
    expires_at: int | None = None
    """When that time is up. It is cleared once the run has begun."""
    unique_until: int | None = None
    """If the run succeeds, it keeps its key until this instant."""
    debounce_until: int | None = None
    """The latest instant to which further calls may put it off."""
    new_args: str | None = None
    """The arguments of the latest call, if that replaced the first one's. A row's own `args` cannot change."""
    spent_schedule: str | None = None
    """The stored form of the timeout that was deleted when this run failed, so that a retry can bring it back."""
    ending: SavedEnding | None = None
    """It counts only while the token's `ending` flag is set."""
    taken_from = ""
    """The last claim whose saved ending was completed by a rescuer."""
    origin: Origin | None = None
    """Only a workflow's step has one."""
    error_type: str | None = None
    """The name of the type of the exception that made a step fail."""
    workflow = False
    waiting_for: str | None = None
    """What a suspended workflow waits for, in words."""
    woken = False
    """Since this executing workflow last read its journal, something has been added there."""
    entries = 0
    """How many entries this workflow's journal has, at least. With fewer, the store has lost some."""
    revivals = 0
    """How often this workflow has been retried by hand."""
    handled: str | None = None
    """The step whose failure ended this workflow, if the workflow acted on that failure first."""

    @classmethod
    def new(cls, name: str, job: Job, now: int, args: str, context: str = "") -> "RunData":
        """A queued run of `job`, due now. `args` and `context` are JSON."""
        run = cls()
        policy = run.policy = job.policy
        run.name = name
        run.target = job.name
        run.job = job
        run.queue = policy.queue
        run.priority = policy.priority
        run.group = job.key_value(args, policy.grouped_by) if policy.keyed else ""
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
        if job.workflow:
            run.workflow = run.guarded = True
        if policy.guarded:
            run.guarded = True
            if policy.expires:
                run.expire_after(policy.expires)
            if policy.order_key:
                run.order = digest("order", job.ledger, job.key_value(args, policy.order_key))
                run.join_order(now)
        return run

    @classmethod
    def load(cls, row: Row, jobs: Mapping[str, Job], *, brief: bool = False) -> "RunData":
        """The run in a row, with its job among `jobs`. If the body cannot be read, the run is marked as damaged.

        A run from a `brief` row has no arguments, and may lack its result, its data and its earlier attempts.
        It must never be written back.
        """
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
            run.created = created_at(row.id)
            if brief and len(row.body) >= BRIEF:
                run._read_summary(row.body)
            elif row.body != "{}":
                run._read_body(row.body)
        except ValueError:
            run.created = row.since
            run.damaged = True
            run.error = DAMAGED
        lane = row.lane
        if run.place and row.state == "queued" and not read_run_lane(lane):
            run.waits_in = lane
            if lane.startswith((ORDER_INTAKE, ORDER_LINE)):
                run.turn = row.due
            lane, run.priority, run.due = run.place
        parts = read_run_lane(lane) or RunLane(row.job, row.queue)
        run.target = parts.target
        run.bypass = parts.bypass
        run.suspect = parts.suspect
        run.job = jobs.get(run.target)
        run.policy = run.job.policy if run.job else _DEFAULT_POLICY
        if run.new_args is not None:
            run.args = run.new_args
        return run

    def _read_body(self, body: str) -> None:
        try:
            self.__dict__.update(_KNOWN_BODY.validator.validate_json(body))
        except ValidationError:
            known = _BODY.validator.validate_json(body)
            self.__dict__.update(known)
            self.foreign = {key: value for key, value in from_json(body).items() if key not in (*known, "summary")}

    def _read_summary(self, start_of_body: str) -> None:
        fields = from_json(start_of_body, allow_partial=True)
        with suppress(ValidationError):  # Format 1 has no summaries, and a field may be cut off anywhere.
            self.__dict__.update(_BODY.validate_python(fields.get("summary", fields)))

    def _summary(self) -> dict[str, Any]:
        """The fields that lists show. A long body begins with these, so that a brief read includes them."""
        summary = {name: value for name, value in self.__dict__.items() if name in _SUMMARY}
        summary |= {name: clip(text, 300) for name in ("error", "message") if (text := getattr(self, name))}
        summary["log"] = [entry._replace(error=None, traceback=None) for entry in self.log[-1:]]
        return summary

    def row(self, token: Token) -> Row:
        """The stored form, under `token`."""
        lane = self.lane
        priority = self.priority
        due = self.due
        if self.waits_in:
            self.place = lane, priority, due
            lane = self.waits_in
            if self.turn is not None:
                priority = 0
                due = self.turn
        elif self.place:
            self.place = None
        attributes: Any = self.__dict__
        body = _BODY.serializer.to_json(attributes, warnings=False).decode() if attributes else "{}"
        if self.foreign:
            body = to_json(self.foreign | from_json(body)).decode()
        if len(body) >= BRIEF:
            body = f'{{"summary":{to_json(self._summary()).decode()},{body[1:]}'
        key = self.key if self.key and self.holds_key else ""
        return Row(
            self.known_id or self.id, self.name, self.queue, priority, self.group, self.args,
            lane, self.state, due, self.since, token.text, key, body,
        )  # fmt: skip

    def new_row(self) -> Row:
        """The row to insert for a new run, with the labels by which it can be found."""
        row = self.row(NEW)
        return row._replace(labels=self.labels) if self.tags or self.origin or self.name != self.target else row

    def expire_after(self, milliseconds: int) -> None:
        """Have the run cancelled unless it begins this soon after it is due."""
        self.guarded = True
        self.expires = milliseconds
        self.expires_at = self.due + milliseconds

    def delay_until(self, instant: int) -> None:
        """Set when a run that has not begun is first due."""
        self.due = self.ready = instant
        if self.expires:
            self.expire_after(self.expires)

    def wait_in(self, lane: str, turn: int | None = None) -> None:
        """Move the run to a lane in which it waits for a key; or, given no lane, back to its own."""
        self.waits_in = lane
        self.turn = turn

    def join_order(self, now: int) -> None:
        """Put the run at the back of the line for its order key."""
        self.wait_in(ORDER_INTAKE + self.target, now)

    def snapshot(self) -> "RunData":
        """A copy that does not change as the run goes on."""
        self.known_id = self.id
        return copy(self)

    @property
    def id(self) -> str:
        """The run's id. It is made on first use, because nobody asks for the id of most local runs."""
        if not self.known_id:
            made = (new_id if self.index is None else late_id)(self.created)
            self.known_id = self.known_id or made  # A job's thread may have asked meanwhile.
            if self.index is not None:
                self.index[self.known_id] = self
        return self.known_id

    @property
    def lane(self) -> str:
        """The lane that the run can be claimed from while it is queued."""
        begun = self.workflow and bool(self.log)
        return run_lane(self.target, self.queue, self.bypass, self.suspect, self.guarded, begun)

    @property
    def labels(self) -> tuple[str, ...]:
        """What the store indexes the run under, besides its columns."""
        labels = tag_labels(self.tags) if self.tags else ()
        if self.origin:
            labels += (parent_label(self.origin.parent),)
        return labels if self.name == self.target else (*labels, target_label(self.target))

    @property
    def holds_key(self) -> bool:
        """Whether the run holds its `key` in its present state."""
        if self.state in ("queued", "running"):
            return True
        return self.unique_until is not None and self.state == "succeeded" and self.unique_until > self.since

    @property
    def has_expired(self) -> bool:
        """Whether this cancelled run was cancelled because it did not begin in time."""
        return self.expires_at is not None and self.expires_at < self.since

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
