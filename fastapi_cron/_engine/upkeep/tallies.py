"""Records that every node adds to. A node gathers its additions in memory, and writes them from time to time."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from pydantic import BaseModel, Field, ValidationError

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron.stores.base import Change, Record

REMEMBERED_WRITES = 16


class Tally(BaseModel):
    """The contents of such a record, or an addition to them."""

    sums: defaultdict[str, float] = Field(default_factory=lambda: defaultdict(float))
    latest: dict[str, int] = {}
    """The instant at which each kind of thing last happened."""
    writes: list[str] = []
    """The ids of the latest additions, so that an addition whose reply was lost is not made twice."""

    @classmethod
    def of(cls, record: Record | None) -> "Tally":
        """The tally in a record. A damaged one starts again from zero."""
        try:
            return cls.model_validate_json(record.value if record else "{}")
        except ValidationError:
            return cls()

    def add(self, more: "Tally") -> None:
        """Take in an addition."""
        for name, value in more.sums.items():
            self.sums[name] += value
        self.latest = Counter(self.latest) | Counter(more.latest)


class TallyWriter(Service):
    """Adds what this node has counted to the store's tallies."""

    def __init__(self, env: Environment, store: StoreClient) -> None:
        super().__init__(env)
        self._store = store
        self._new: defaultdict[str, Tally] = defaultdict(Tally)
        """The additions that are waiting, by the name of their record."""
        self._sending: dict[str, Tally] = {}
        self._write = ""

    async def step(self) -> None:
        """Write what has been counted. What a store error leaves unsent goes first the next time."""
        await self._send()
        if self._new:
            self._sending, self._new = self._new, defaultdict(Tally)
            self._write = self._env.unique_id()
            await self._send()

    async def _read(self, names: Sequence[str]) -> list[Tally]:
        """The stored tallies with these names."""
        records = await self._store.records_by_name(names)
        return [Tally.of(records.get(name)) for name in names]

    def _record(self, name: str, tally: Tally) -> Record:
        """The record to write for a tally."""
        return Record(name, self._write, value=tally.model_dump_json())

    async def _send(self) -> None:
        while self._sending:
            records = await self._store.records_by_name(list(self._sending))
            changes = {}
            for name, more in self._sending.items():
                tally = Tally.of(record := records.get(name))
                if self._write not in tally.writes:
                    tally.add(more)
                    tally.writes = [*tally.writes, self._write][-REMEMBERED_WRITES:]
                    changes[name] = Change(record.version if record else "", self._record(name, tally))
            verdicts = zip(changes, await self._store.swap(list(changes.values())), strict=True)
            self._sending = {name: self._sending[name] for name, verdict in verdicts if verdict != "applied"}
