"""Gates: the records behind which runs wait for a key, at no cost while they wait.

A waiting run is in a hidden lane of its gate's own, where no claim or poll meets it. The gate is due when its line is
worth looking at. Whoever frees the key has the gate looked at, and if that node dies first, the gate's own due instant
makes up for it.

A gate must exist whenever its line is not empty. So a node first writes the gate, noting that it is about to move runs
behind it, then moves them, and later removes its note. A gate is deleted only if it has no recent note, and its line
was found empty after the gate had been read.
"""

from collections.abc import Awaitable, Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

from pydantic import TypeAdapter, ValidationError

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._util.clock import MINUTE, SECOND
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.tasks import SingleTask
from fastapi_cron.errors import StoreError
from fastapi_cron.stores.base import Change, Record

PREFIX = "gate/"
NOTE_LASTS = MINUTE
CHECKS = (SECOND, 10 * SECOND, 40 * SECOND, 160 * SECOND, 10 * MINUTE)
"""The pauses between checks of a key that stays taken. They matter only if its holder's node dies at the very end."""


@dataclass
class GateContents:
    """What is stored in a gate."""

    key: str
    notes: dict[str, int] = field(default_factory=dict)
    """When each node said that it was about to move runs behind this gate."""
    checks: int = 0
    """How many times in a row the key was found taken."""
    holder: tuple[str, str] | None = None
    """For an order key: the run that has it, and that run's token when it was chosen."""


_CONTENTS = TypeAdapter(GateContents)


@dataclass(eq=False)
class Gate:
    """A gate as it was read, or a new one."""

    id: str
    contents: GateContents
    record: Record | None = None

    @classmethod
    def read(cls, gate_id: str, key: str, record: Record | None) -> Self:
        """The gate in a record. If there is none, or it is damaged, the gate is blank."""
        contents = GateContents(key)
        if record:
            with suppress(ValidationError):
                contents = _CONTENTS.validate_json(record.value)
        return cls(gate_id, contents, record)

    def update_notes(self, node_id: str, now: int, *, parking: bool) -> None:
        """Drop the notes that are old, and add or remove this node's."""
        notes = self.contents.notes
        self.contents.notes = {node: at for node, at in notes.items() if node != node_id and abs(now - at) < NOTE_LASTS}
        if parking:
            self.contents.notes[node_id] = now

    def next_check(self, now: int, first: int = 0) -> int:
        """When to check a key that is still taken. The pause grows with each call, from `CHECKS[first]`."""
        pause = CHECKS[min(first + self.contents.checks, len(CHECKS) - 1)]
        self.contents.checks += 1
        return now + pause

    def rewrite(self, version: str, lane: str, due: int) -> Change:
        """The write that stores the gate."""
        value = _CONTENTS.dump_json(self.contents).decode()
        return Change(self.record.version if self.record else "", Record(PREFIX + self.id, version, lane, due, value))

    def deletion(self) -> Change | None:
        """The write that deletes the gate, if it is stored."""
        return self.record and Change(self.record.version, Record(self.record.name, ""))


class Doorbell:
    """Makes gates due now, for other nodes to look at, when this node has freed a key that it cannot hand on itself."""

    def __init__(self, env: Environment, store: StoreClient, flush: Callable[[], Awaitable[None]]) -> None:
        """`flush` waits until the endings that this node has decided are in the store."""
        self._flush = flush
        self.on_rung = Hook[dict[str, int]]()
        """Called with the lanes of the gates that are now due."""
        self._env = env
        self._store = store
        self._unrung: set[str] = set()
        self._seeks_postponed = False
        self._task = SingleTask(self._ring_all, env.clock)

    def ring(self, gate_ids: Iterable[str]) -> None:
        """Make these gates due soon, if they exist."""
        self._unrung.update(gate_ids)
        if self._unrung:
            self._task.start()

    def ring_postponed(self) -> None:
        """Make every gate due soon whose next check is far off."""
        self._seeks_postponed = True
        self._task.start()

    async def close(self, seconds: float) -> None:
        """Give the last rings some seconds to be written."""
        await self._task.close(seconds)

    async def _ring_all(self) -> None:
        with suppress(StoreError):  # The gates' own checks make up for it.
            while (self._unrung or self._seeks_postponed) and not self._store.closed:
                if self._seeks_postponed:
                    await self._find_postponed()
                ids, self._unrung = self._unrung, set()
                await self._flush()
                await self._ring(ids)

    async def _find_postponed(self) -> None:
        records = await self._store.scan_all(PREFIX)
        self._seeks_postponed = False
        now = self._env.clock.now()
        # A gate that waits for its turn has a `due` far beyond this range, and must keep its place.
        postponed = [each for each in records if CHECKS[0] < each.due - now <= CHECKS[-1]]
        self._unrung.update(each.name.removeprefix(PREFIX) for each in postponed)

    async def _ring(self, gate_ids: Collection[str]) -> None:
        records = await self._store.read([PREFIX + each for each in gate_ids])
        now = self._env.clock.now()
        version = self._env.unique_id()
        # Even a gate that is due gets a new version, in case a node is about to put it off because its key was taken.
        changes = [Change(each.version, each._replace(version=version, due=min(each.due, now))) for each in records]
        for record, verdict in zip(records, await self._store.swap(changes), strict=True):
            if verdict != "applied":
                self._unrung.add(record.name.removeprefix(PREFIX))
        if records:
            self.on_rung({record.lane: now for record in records})
