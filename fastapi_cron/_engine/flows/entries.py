"""The stored form of a workflow's journal.

A journal is a set of records that are deleted with the workflow's row. Below the prefix of that row, they are named:

- `log/call/ID`: an `Entry` for each call that the workflow has made.
- `log/signal/NAME/ID`: a `Sent` for each signal.
- `item/ID/INDEX/REVIVALS`: the `Result` of each step of a map. These are read only when the map has ended.
"""

import zlib
from base64 import b64decode, b64encode
from dataclasses import dataclass
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, TypeAdapter
from pydantic_core import to_json

from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._util.text import digest
from fastapi_cron.errors import ResultError, RunCancelledError, RunFailedError
from fastapi_cron.stores.base import Change, Record, State, journal_prefix

Kind = Literal["step", "map", "start", "sleep", "wait"]

ONLY_VERSION = "1"
"""The version of the records that never change. Writing one again is therefore harmless."""


@dataclass(slots=True)
class Result:
    """How a step's run ended."""

    ended: int
    started: int | None = None
    state: State = "succeeded"
    value: str | None = None
    """What the task returned, as JSON."""
    error_type: str | None = None
    """The workflow sees a failure if this is set."""
    error: str = ""
    revivals: int = 0
    """See `Origin.revivals`."""
    handled: bool = False
    """The step is a workflow that acted on a failure before it failed, so it cannot be retried."""

    @classmethod
    def of(cls, run: RunData) -> Self:
        """The result of a finished step."""
        assert run.origin
        result = cls(run.since, run.log[0].started if run.log else None, run.state, revivals=run.origin.revivals)
        if run.state == "cancelled":
            result.error_type = RunCancelledError.__name__
            result.error = run.error if run.has_expired and run.error else "it was cancelled"
        elif run.state == "failed":
            result.error_type = run.error_type or RunFailedError.__name__
            result.error = (run.error or "").removeprefix(result.error_type).removeprefix(": ")
            result.handled = run.handled is not None
        elif run.result_error is not None:
            result.error_type = ResultError.__name__
            result.error = f"its result was not stored: {run.result_error}"
        else:
            result.value = run.result
        return result

    @classmethod
    def read(cls, record: Record) -> "Result":
        """The result in the record of a map's step."""
        result: Result = _RESULT.validator.validate_json(record.value)
        return result

    def creation(self, run_id: str, call: str, item: int) -> Change:
        """The change that stores this as the result of a map's step."""
        name = f"{items_prefix(run_id, call)}{item:06}/{self.revivals:06}"
        value = _RESULT.serializer.to_json(self, exclude_defaults=True).decode()
        return Change("", Record(name, ONLY_VERSION, value=value))

    @property
    def ok(self) -> bool:
        """Whether the workflow gets a value."""
        return self.error_type is None

    def is_reopened(self, revivals: int) -> bool:
        """Whether the workflow's latest retry by hand came after this failure, and so asks for the step again."""
        return self.state != "succeeded" and not self.handled and self.revivals < revivals


@dataclass(slots=True)
class Entry:
    """A call that a workflow has made."""

    kind: Kind
    name: str
    """The task's name, or the signal's."""
    number: int
    """How many entries were made before this one."""
    began: int
    key: str | None = None
    after: tuple[str, ...] = ()
    """The calls that returned to the workflow between the previous entry and this one, in that order."""
    run_id: str = ""
    """The run that the call made. The ids of a map's steps are derived from this: see `item_id`."""
    deadline: int | None = None
    result: Result | None = None
    """A step has one once the relay has brought it here. A wait has one once it has a signal, or has timed out."""
    signal: str | None = None
    """The name of the record of the signal that a wait took."""
    size: int = 0
    """How many steps a map has."""
    started: bool = False
    """Whether all of those are stored."""
    ended: str = ""
    """Which of those have a result: see `ended_items`."""
    failed: bool = False
    """Whether any of those results is a failure."""
    last_ended: int = 0
    """When the latest of those steps ended."""
    revivals: int = 0
    """How often the workflow had been retried by hand when the map last started its steps."""
    id: Annotated[str, Field(exclude=True)] = ""
    version: Annotated[str, Field(exclude=True)] = ""

    @classmethod
    def read(cls, record: Record) -> "Entry":
        """The entry in a record."""
        entry: Entry = _ENTRY.validator.validate_json(record.value)
        entry.id = record.name.rpartition("/")[2]
        entry.version = record.version
        return entry

    def change(self, run_id: str, version: str) -> Change:
        """The change that stores the entry as it is now, and gives it a new version."""
        value = _ENTRY.serializer.to_json(self, exclude_defaults=True).decode()
        change = Change(self.version, Record(entry_name(run_id, self.id), version, value=value))
        self.version = version
        return change

    def item_id(self, index: int) -> str:
        """The id of the run of one of a map's steps."""
        return f"{self.run_id[:-5]}{index:05x}"

    @property
    def ended_items(self) -> int:
        """A bit for each of a map's steps that has a result. Unlike a count, it is safe to update twice."""
        return int.from_bytes(zlib.decompress(b64decode(self.ended)), "little") if self.ended else 0

    @ended_items.setter
    def ended_items(self, bits: int) -> None:
        self.ended = b64encode(zlib.compress(bits.to_bytes(self.size // 8 + 1, "little"), 1)).decode()

    @property
    def has_ended(self) -> bool:
        """Whether every one of a map's steps has a result."""
        return self.ended_items.bit_count() == self.size

    @property
    def progress(self) -> tuple[float, str]:
        """How far a map is, as a percentage and in words."""
        done = self.ended_items.bit_count()
        return 100 * done / self.size, f"{self.name}: {done:,} of {self.size:,}"


class Sent(NamedTuple):
    """A signal that was sent to a workflow."""

    id: str
    """Like a run's id, it sorts by age and says when the signal was sent."""
    value: str

    @classmethod
    def read(cls, record: Record) -> "Sent":
        """The signal in a record."""
        return _SENT.validate_json(record.value)

    def creation(self, run_id: str, signal: str, given_id: str | None) -> Change:
        """The change that stores the signal. It is refused if the sender has given the same id before."""
        name = signals_prefix(run_id, signal) + (self.id if given_id is None else digest(given_id))
        return Change("", Record(name, self.id, value=to_json(self).decode()))


_RESULT = TypeAdapter(Result)
_ENTRY = TypeAdapter(Entry)
_SENT = TypeAdapter(Sent)


def log_prefix(run_id: str) -> str:
    """What the names of a workflow's entries and signals start with."""
    return f"{journal_prefix(run_id)}log/"


def entry_name(run_id: str, call: str = "") -> str:
    """The name of a call's record; or, given no call, what all such names start with."""
    return f"{log_prefix(run_id)}call/{call}"


def signals_prefix(run_id: str, signal: str | None = None) -> str:
    """What the names of the records of one signal start with, or those of all signals."""
    return f"{log_prefix(run_id)}signal/{'' if signal is None else digest(signal) + '/'}"


def items_prefix(run_id: str, call: str) -> str:
    """What the names of the results of a map's steps start with."""
    return f"{journal_prefix(run_id)}item/{call}/"
