"""Recovering from a store's clock that was far ahead, and has been corrected."""

import sys
from collections.abc import Sequence
from functools import partial

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.fleet.members import Member, Members
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.state import PREFIX, StoredSchedule
from fastapi_cron._engine.scheduling.timetable import Timetable
from fastapi_cron._engine.service import Service
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._util.clock import HOUR, NEVER
from fastapi_cron._util.hooks import Hook
from fastapi_cron._util.log import logger
from fastapi_cron.schedules import Interval
from fastapi_cron.stores.base import MAX_BATCH, Query

LARGE_STEP = 3 * HOUR
"""A smaller step back is waited out, so that no fire is repeated. A larger one is taken for a correction."""


class ClockRepair(Service):
    """Brings back to the present whatever was written while the clock was ahead: schedules, runs and members."""

    activity = "Recovering from a change of the clock"

    def __init__(self, env: Environment, store: StoreClient, members: Members, timetable: Timetable) -> None:
        super().__init__(env)
        self.on_repaired = Hook[()]()
        self._store = store
        self._members = members
        self._timetable = timetable

    def check_schedules(self) -> None:
        """At startup, see whether the clock was corrected while no node was running."""
        horizon = self._clock.now() + LARGE_STEP
        if any(max(schedule.cursor.last, schedule.cursor.origin) > horizon for schedule in self._timetable):
            self.wake()

    async def follow(self, members: Sequence[Member]) -> None:
        """See whether any node was last heard of in the future."""
        if any(member.seen > self._clock.now() + LARGE_STEP for member in members):
            self.wake()

    def clock_was_set_back(self, milliseconds: int) -> None:
        """Act on a step that this node has seen for itself."""
        if milliseconds > LARGE_STEP:
            self.wake()

    async def step(self) -> None:
        now = self._clock.now()
        self._members.clock_was_set_back()
        await self._repair_schedules(now)
        await self._repair_runs(now)
        # Last, because until then these records tell any node that the repair is needed.
        await self._members.delete([each.id for each in await self._members.read_all() if each.seen > now + LARGE_STEP])
        logger.warning(
            "The store's clock was set back by more than 3 hours. Schedules and queued runs go on from the present."
        )
        self.on_repaired()

    async def _repair_schedules(self, now: int) -> None:
        timetable = self._timetable
        for schedule in list(timetable):
            schedule.not_before = min(schedule.not_before, now + schedule.rule.initial_delay)
            if schedule.local and (repaired := _rewound(now, schedule.stored)):
                timetable.move_local(schedule, repaired.cursor)
        after = ""
        while records := await self._store.scan(PREFIX, after, MAX_BATCH):
            after = records[-1].name
            changes = {}
            for record in records:
                name = record.name.removeprefix(PREFIX)
                stored = timetable.read(record)
                if (repaired := _rewound(now, stored)) != stored:
                    changes[name] = timetable.change(name, record, repaired)
            for name, verdict in zip(changes, await self._store.swap(list(changes.values())), strict=True):
                if verdict != "applied":
                    await timetable.edit(name, partial(_rewound, now))
        await timetable.refresh([schedule for schedule in timetable if not schedule.local])

    async def _repair_runs(self, now: int) -> None:
        horizon = now + LARGE_STEP
        before = None
        while rows := await self._store.find_all(Query(["queued"], before=before, due_from=horizon), MAX_BATCH):
            before = rows[-1].id
            # A run that was queued in the future keeps its delay, unless it was given an earlier instant.
            await self._store.update(
                [
                    (
                        row.token,
                        row._replace(since=now, due=now + max(row.due - row.since, 0), token=self._env.unique_id()),
                    )
                    for row in rows
                    if row.since > horizon and row.due > row.since - LARGE_STEP
                ]
            )
        running = await self._store.find_all(Query(["running"], due_from=horizon), sys.maxsize)
        await self._store.renew([(row.id, row.token) for row in running], now + self._env.settings.lease)


def _rewound(now: int, stored: StoredSchedule | None) -> StoredSchedule | None:
    """A schedule that goes on from the present, if it was last moved in the future."""
    if stored is None:
        return None
    rule, cursor = stored
    fresh = fires.start_over(rule, cursor, now)
    # An interval keeps its own phase, so its next fire may be a whole period away even if a fresh one is sooner.
    latest = max(fresh.due, now + rule.schedule.period) if isinstance(rule.schedule, Interval) else fresh.due
    skipped_ahead = rule.schedule and not cursor.moved and latest + LARGE_STEP < cursor.due < NEVER
    if skipped_ahead or max(cursor.last, cursor.origin) > now + LARGE_STEP:
        return StoredSchedule(rule, fresh)
    return stored
