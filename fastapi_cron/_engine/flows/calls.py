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

BETWEEN_YIELDS = 250
"""How many calls are replayed, or encoded for a map, in one turn of the loop."""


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

    @abstractmethod
    def recall(self, entry: Entry, now: int) -> None:
        """Take the call's stored entry, and set `ended` if the entry is enough to tell."""

    @abstractmethod
    async def advance(self, launcher: Launcher, now: int) -> None:
        """Do whatever can be done for the call now, and set `ended` if it has ended."""

    async def commit(self, launcher: Launcher, now: int) -> None:
        """Store how the call has ended, as it is about to return. This may find that it has not ended after all."""
        return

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
    """`flow.wait`. It takes its signal only as it returns, because its branch may be given up before that."""

    kind = "wait"
    counted = True

    def __init__(self, signal: Signal[Any], began: int, deadline: int | None, key: str | None) -> None:
        super().__init__(signal.name, key)
        self._signal = signal
        self._began = began
        self._deadline = deadline

    def recall(self, entry: Entry, now: int) -> None:
        self.entry = entry
        self._began = entry.began
        self._deadline = entry.deadline
        if entry.result:
            self.ended = entry.result.ended

    async def advance(self, launcher: Launcher, now: int) -> None:
        await self._look(now)
        if self.ended is None and self.entry is None:
            await self.journal.write(self._new_entry())

    async def commit(self, launcher: Launcher, now: int) -> None:
        if self.entry and self.entry.result:
            return
        await launcher.confirm()
        arrival = await self._look(now)  # Another wait may have taken the signal that this one had seen.
        entry = self.entry or self._new_entry()
        if self.ended is not None:
            entry.result = Result(self.ended)
            entry.signal = self.journal.take_signal(self.name) if arrival else None
        await self.journal.write(entry)

    async def _look(self, now: int) -> bool:
        """Set `ended`, and say whether that is because of a signal."""
        sent_at = await self.journal.next_signal_at(self.name, self._deadline, now)
        if sent_at is not None and (self._deadline is None or sent_at <= self._deadline):
            self.ended = max(sent_at, self._began)
            return True
        self.ended = self._deadline if self._deadline is not None and self._deadline <= now else None
        return False

    def _new_entry(self) -> Entry:
        entry = self._add_entry()
        entry.began = self._began
        entry.deadline = self._deadline
        return entry

    def outcome(self) -> Any:
        assert self.entry
        if self.entry.signal is None:
            raise TimeoutError(f"The signal {printable(self.name)} did not arrive in time.")
        try:
            return decode_signal(self._signal, self.journal.signal_value(self.entry.signal))
        except ArgumentError as error:
            raise Misfit(f"the stored signal {printable(self.name)} does not fit its type: {error}") from None

    def describe(self) -> str:
        return describe_wait(self.name)


def describe_wait(signal: str) -> str:
    """What `waiting_for` says of a wait for this signal."""
    return f"signal {signal}"
