"""A workflow's calls. This file has what they share, and those that wait for time or for a signal."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from fastapi_cron._engine.flows.entries import Entry, Kind, Result
from fastapi_cron._engine.flows.journal import Journal
from fastapi_cron._engine.flows.launcher import Launcher
from fastapi_cron._jobs.execution import Misfit
from fastapi_cron._jobs.signal import Signal, decode_signal
from fastapi_cron._util.clock import to_datetime
from fastapi_cron._util.text import printable
from fastapi_cron.errors import ArgumentError


class Call(ABC):
    """One call of a `Flow`'s method. It has *ended* once it is known what the call returns or raises."""

    kind: ClassVar[Kind]
    counted: ClassVar[bool] = False
    """Whether equal calls are told apart by counting them. Otherwise only a key tells them apart."""
    id: str
    position: int
    """How many calls this execution had made, counting this one."""
    journal: Journal
    entry: Entry | None = None
    ended: int | None = None

    def __init__(self, name: str, key: str | None) -> None:
        self.name = name
        self.key = key

    @property
    def deadline(self) -> int | None:
        """When the call ends at the latest."""
        return self.entry.deadline if self.entry else None

    @property
    def is_routine(self) -> bool:
        """Whether the call has ended in a way that cannot make the workflow give up another branch."""
        return False

    @abstractmethod
    def recall(self, entry: Entry, now: int) -> None:
        """Take the call's stored entry, and set `ended` if the entry is enough to tell."""

    @abstractmethod
    async def advance(self, launcher: Launcher, now: int) -> None:
        """Do whatever can be done for the call now, and set `ended` if it has ended."""

    @abstractmethod
    def outcome(self) -> Any:
        """Return or raise what the call does, once it has ended. Raises `Misfit` if the stored value cannot be read."""

    @abstractmethod
    def describe(self) -> str:
        """What the workflow waits for in this call."""

    def _add_entry(self) -> Entry:
        self.entry = self.journal.add(self.id, self.kind, self.name, self.key)
        return self.entry


class Sleep(Call):
    """`flow.sleep`."""

    kind = "sleep"
    counted = True

    def __init__(self, until: int, key: str | None) -> None:
        super().__init__("sleep", key)
        self._until = until

    def recall(self, entry: Entry, now: int) -> None:
        self.entry = entry
        assert entry.deadline is not None
        if entry.deadline <= now or self.id in self.journal.ranks:
            self.ended = max(entry.deadline, entry.began)

    async def advance(self, launcher: Launcher, now: int) -> None:
        if (entry := self.entry) is None:
            entry = self._add_entry()
            entry.deadline = self._until
            await self.journal.write(entry)
        self.recall(entry, now)

    def outcome(self) -> None:
        return None

    def describe(self) -> str:
        return f"sleep until {to_datetime(self.deadline or 0).isoformat(timespec='seconds')}"


class Wait(Call):
    """`flow.wait`."""

    kind = "wait"
    counted = True

    def __init__(self, signal: Signal[Any], deadline: int | None, key: str | None) -> None:
        super().__init__(signal.name, key)
        self._signal = signal
        self._deadline = deadline

    def recall(self, entry: Entry, now: int) -> None:
        self.entry = entry
        if entry.result:
            self.ended = entry.result.ended

    async def advance(self, launcher: Launcher, now: int) -> None:
        if (entry := self.entry) is None:
            entry = self._add_entry()
            entry.deadline = self._deadline
        if arrival := await self.journal.take_signal(self.name, entry.deadline, now):
            entry.signal = arrival.record
            entry.result = Result(max(arrival.at, entry.began))
        elif entry.deadline is not None and entry.deadline <= now:
            entry.result = Result(entry.deadline)
        if entry.result or not entry.version:
            await self.journal.write(entry)
        self.recall(entry, now)

    def outcome(self) -> Any:
        assert self.entry
        if self.entry.signal is None:
            raise TimeoutError(f"The signal {printable(self.name)} did not arrive in time.")
        try:
            return decode_signal(self._signal, self.journal.signal_value(self.entry.signal))
        except ArgumentError as error:
            raise Misfit(f"the stored signal {printable(self.name)} does not fit its type: {error}") from None

    def describe(self) -> str:
        return f"signal {self.name}"
