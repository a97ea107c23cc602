"""Noticing that the store has lost its contents, and restoring what this node knows."""

import secrets

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.members import Members
from fastapi_cron._engine.fleet.pauses import Pauses
from fastapi_cron._engine.scheduling.control import Control
from fastapi_cron._engine.scheduling.fires import Halt
from fastapi_cron._engine.scheduling.registration import Registrar
from fastapi_cron._engine.scheduling.timetable import Timetable
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import IDENTITY, Heads
from fastapi_cron._util.clock import HOUR, NEVER, to_datetime
from fastapi_cron._util.text import listing
from fastapi_cron.errors import StoreError
from fastapi_cron.stores.base import Change, Record

NAME = "identity"


class StoreLoss:
    """Gives the namespace a random number, which every poll shows. If it is gone or different, so is all the rest.

    Without that number, an emptied store would look as if someone had started every schedule and resumed every queue.
    """

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        members: Members,
        pauses: Pauses,
        timetable: Timetable,
        registrar: Registrar,
        control: Control,
    ) -> None:
        self._env = env
        self._store = store
        self._members = members
        self._pauses = pauses
        self._timetable = timetable
        self._registrar = registrar
        self._control = control
        self._identity: int | None = None
        self._halts: dict[str, Halt] = {}
        """The halted schedules as of the last good poll. A node that starts after the loss registers them afresh."""

    def remember_halts(self) -> None:
        """Call this once the timetable has followed a poll."""
        self._halts = self._timetable.halts()

    async def repair(self, heads: Heads) -> bool:
        """Check a poll, and say whether the store had to be changed, which makes that poll out of date."""
        found = heads.get(IDENTITY)
        if found is not None and self._identity in (None, found):
            self._identity = found
            return False
        identity = await self._establish_identity()
        if self._identity is not None:
            await self._restore(lost=identity != self._identity)
        self._identity = identity
        return True

    async def _establish_identity(self) -> int:
        """An existing record is written again too, in case the store has only lost the index that polls read."""
        while True:
            record = await self._store.read_one(NAME)
            number = record.due if record else secrets.randbelow(NEVER)
            change = Change(record.version if record else "", Record(NAME, self._env.unique_id(), IDENTITY, number))
            if await self._store.swap_one(change) == "applied":
                return number

    async def _restore(self, *, lost: bool) -> None:
        halts = self._halts | self._timetable.halts()
        queues = list(self._pauses)
        for queue in queues:
            await self._pauses.set_paused(queue, True)
        for name, halt in halts.items():
            await self._control.restore_halt(name, halt)
        await self._members.announce(self._store, introduce=True)
        await self._registrar.register_again()
        if not lost:
            return
        when = to_datetime(self._env.clock.now()).isoformat(timespec="seconds")
        sentence = (
            f"The store {self._store} was found emptied at {when}. The runs and the added schedules that it held are "
            "lost: restore a backup, or enqueue and add them again."
        )
        if halts:
            sentence += f" These schedules were stopped again: {listing(halts)}."
        if queues:
            sentence += f" These queues were paused again: {listing(queues)}."
        self._env.problems.add_incident(f"{NAME}/{self._identity}", sentence, HOUR)
        self._env.emit_error(StoreError(sentence), sentence)
