"""Adding labels to the runs that were stored in format 1, so that a search by target finds them."""

from collections.abc import Sequence
from contextlib import suppress

from pydantic import BaseModel, ValidationError

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.members import Member
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._util.clock import MINUTE
from fastapi_cron.stores.base import RUN_STATES, Change, Query, Record, Row

NAME = "labeller"
ROWS_AT_ONCE = 200
PAUSE = 50
"""Milliseconds between two batches, which leave the store to other work."""


class Progress(BaseModel):
    """How far the fleet has got with a pass over the runs, which goes from the newest to the oldest."""

    departure: int = 0
    """When the last node of format 1 left, if that is the reason for this pass."""
    before: str | None = None
    done: bool = False


class Labeller(Service):
    """Makes one pass for each namespace, and another whenever its last node of format 1 has left."""

    activity = "Labelling the runs of an earlier release"

    def __init__(self, env: Environment, store: StoreClient) -> None:
        super().__init__(env)
        self._store = store
        self._departure: int | None = None

    async def follow(self, members: Sequence[Member]) -> None:
        """Begin a pass if one is needed. That is stored at once, as a departed node's record is soon deleted."""
        departure = max((member.expires for member in members if member.format < 2), default=0)
        if departure > self._clock.now():
            departure = 0
        if departure == self._departure:
            return
        version, progress = await self._read()
        if departure not in (0, progress.departure):
            if not await self._write(version, Progress(departure=departure)):
                return
            self.wake()
        elif not progress.done:
            self.wake()
        self._departure = departure

    async def step(self) -> None:
        version, progress = await self._read()
        if progress.done:
            return
        rows = await self._store.find(Query(RUN_STATES, before=progress.before, limit=ROWS_AT_ONCE, brief=True))
        runs = [RunData.load(row, {}, brief=True) for row in rows]
        await self._store.insert([_carrier(run) for run in runs if run.labels])
        progress.done = len(rows) < ROWS_AT_ONCE
        progress.before = None if progress.done else rows[-1].id
        written = await self._write(version, progress)
        if not progress.done or not written:
            # If the write was refused, another node is making the pass. This node takes over if that one stops.
            self.wake(self._clock.now() + (PAUSE if written else MINUTE))

    async def _read(self) -> tuple[str, Progress]:
        record = await self._store.read_one(NAME) or Record(NAME, "")
        with suppress(ValidationError):
            return record.version, Progress.model_validate_json(record.value)
        return record.version, Progress()

    async def _write(self, version: str, progress: Progress) -> bool:
        record = Record(NAME, self._env.unique_id(), value=progress.model_dump_json())
        return await self._store.swap_one(Change(version, record)) == "applied"


def _carrier(run: RunData) -> Row:
    """A row whose insertion gives a stored run its labels, and changes nothing else about that run.

    If the run has been deleted since it was read, this row is really inserted. So it is not a copy of the run. It is a
    skipped fire of no job, which nothing lists or executes, and which the pruner deletes at its next step.
    """
    return Row(
        id=run.id, job="", queue=run.queue, priority=0, group="", args="", lane="", state="skipped", due=0, since=0,
        token=NAME, key="", body="{}", labels=run.labels,
    )  # fmt: skip
