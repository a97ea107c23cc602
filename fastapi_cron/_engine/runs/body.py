"""The stored form of a run's body: everything about the run that a store does not search by."""

from typing import Literal, NamedTuple

from pydantic import ConfigDict, with_config
from typing_extensions import TypedDict

from fastapi_cron.events import Event
from fastapi_cron.stores.base import State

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


class Origin(NamedTuple):
    """The workflow's call that a step belongs to. It is stored as a list, like `LogEntry`."""

    parent: str
    """The id of the workflow's run."""
    call: str
    item: int | None
    """The step's index, if the call is a map."""
    revivals: int
    """How often the workflow had been retried by hand when it last started this step."""
    held: tuple[str, ...]
    """The keys that the workflow and its ancestors hold until the step has ended."""


class Body(TypedDict, total=False):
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
    backfilled: bool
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
    guarded: bool
    place: tuple[str, int, int] | None
    tags: dict[str, str]
    order: str
    expires: int
    expires_at: int | None
    unique_until: int
    debounce_until: int
    new_args: str
    spent_schedule: str | None
    ending: SavedEnding | None
    taken_from: str
    origin: Origin
    error_type: str | None
    workflow: bool
    waiting_for: str | None
    entries: int
    revivals: int
    handled: str | None


@with_config(ConfigDict(extra="forbid"))
class KnownBody(Body, total=False):
    """A body in which this release knows every key."""
