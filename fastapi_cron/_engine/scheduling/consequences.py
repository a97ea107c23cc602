"""What the ending of a run does to its schedule."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.claims import Claim
from fastapi_cron._engine.runs.commit import Consequence
from fastapi_cron._engine.runs.outcomes import Ending
from fastapi_cron._engine.runs.reporter import log_ending
from fastapi_cron._engine.runs.retention import KEEP_LEFTOVERS, is_history
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.state import PREFIX, StoredSchedule
from fastapi_cron._engine.scheduling.timetable import REMOVED, Timetable
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._util.tasks import SingleTask
from fastapi_cron.errors import StoreError
from fastapi_cron.schedules import Interval
from fastapi_cron.stores.base import FINISHED, Record


class ScheduleConsequences:
    """Moves a schedule when its run ends, deletes a timeout that is over, and starts a fire that was waiting."""

    def __init__(self, env: Environment, store: StoreClient, timetable: Timetable) -> None:
        self._env = env
        self._store = store
        self._timetable = timetable
        self._may_be_waiting: set[str] = set()
        """The schedules that may have a fire waiting for a run whose ending is being written."""
        self._to_hurry: set[str] = set()
        self._hurrying = SingleTask(self._hurry_all, env.clock)

    async def plan(self, claims: Sequence[Claim]) -> list[Consequence]:
        """The changes to stored schedules that go with these endings. See `commit.Planner`."""
        claims = [claim for claim in claims if claim.ending and _concerns_schedule(claim.run, claim.ending)]
        if not claims:
            return []
        records = await self._store.records_by_name(list({PREFIX + claim.run.name for claim in claims}))
        return [each for claim in claims if (each := self._plan(claim, records.get(PREFIX + claim.run.name)))]

    def ended(self, run: RunData, ending: Ending) -> None:
        """Act on an ending that has been kept: move a local schedule, or start a stored schedule's waiting fire."""
        if ending.lost:
            return
        schedule = self._timetable.get(run.name) or (run.brief and self._timetable.restore(run))
        if schedule and schedule.local:
            if run.follows or ending.next_fire is not None:
                if after := _after_ending(schedule.stored, run, ending.next_fire):
                    self._timetable.move_local(schedule, after.cursor)
                else:
                    self._timetable.discard(schedule, None if run.state == "succeeded" else run)
            if schedule.cursor.waiting and run.state in FINISHED:
                self._timetable.move_local(schedule, schedule.cursor._replace(look=self._env.clock.now()))
        elif run.name in self._may_be_waiting and run.state in FINISHED:
            self._may_be_waiting.remove(run.name)
            self._to_hurry.add(run.name)
            self._hurrying.start()

    async def close(self) -> None:
        """Stop starting waiting fires. Other nodes find them within a second."""
        await self._hurrying.close(0)

    def _plan(self, claim: Claim, record: Record | None) -> Consequence | None:
        run = claim.run
        assert claim.ending
        next_fire = claim.ending.next_fire
        before = self._timetable.read(record)
        if record is None and run.spent_schedule:
            if next_fire is None:
                return None
            # A retry has rescheduled the timeout that its run ended.
            base = StoredSchedule.parse(run.spent_schedule, self._env.catalog.calendars)
        else:
            base = before
            self._end_if_removed(claim, before)
        own = self._timetable.get(run.name)
        if base is None or (own and own.local):
            return None
        after = _after_ending(base, run, next_fire)
        if after and next_fire is not None and base.rule.overlap == "allow":
            after = self._keep_latest_choice(base, after, run)
        if after is None and run.state != "succeeded":
            run.spent_schedule = base.value
        elif run.spent_schedule and record:
            run.spent_schedule = None
        if after and (after.cursor.waiting or next_fire is not None):
            self._may_be_waiting.add(run.name)
        if (after and after.value) == (before and before.value):
            return None
        change = self._timetable.change(run.name, record, after)
        return Consequence(claim, change, partial(self._timetable.changed, run.name, change))

    def _keep_latest_choice(self, before: StoredSchedule, after: StoredSchedule, run: RunData) -> StoredSchedule:
        """Of overlapping runs that reschedule, the last to end wins, in whatever order their endings are written."""
        this = run.since, run.id
        latest = before.rule.chosen_by
        # An end that lies in the future was recorded before the clock was set back, and does not count.
        if latest and this < latest and latest[0] <= self._env.clock.now():
            return before
        return after._replace(rule=after.rule.with_chosen_by(this))

    def _end_if_removed(self, claim: Claim, stored: StoredSchedule | None) -> None:
        """If the schedule was removed during the attempt, the run is not retried, and not kept as its history."""
        run = claim.run
        assert claim.ending
        was_added = run.name != run.target and run.name not in self._env.catalog.schedules
        if run.zone is None or not (stored.cursor.halt == "removed" if stored else was_added):
            return
        now = self._env.clock.now()
        if run.state == "queued":
            claim.ending = outcomes.cancel(run, now, REMOVED)._replace(attempt=claim.ending.attempt)
            log_ending(run, claim.ending)
        elif is_history(run.due):
            run.due = now + KEEP_LEFTOVERS

    async def _hurry_all(self) -> None:
        """Make waiting fires due now. If this fails, they start at their next check, within a second."""

        def hurry(stored: StoredSchedule | None) -> StoredSchedule | None:
            if stored and stored.cursor.waiting:
                return stored._replace(cursor=stored.cursor._replace(look=self._env.clock.now()))
            return stored

        async def edit(name: str) -> None:
            with suppress(StoreError):
                await self._timetable.edit(name, hurry)

        while self._to_hurry:
            names, self._to_hurry = self._to_hurry, set()
            await asyncio.gather(*map(edit, names))  # Together, so that they share their round trips.


def _concerns_schedule(run: RunData, ending: Ending) -> bool:
    """Whether the ending may move the run's schedule, or depends on that schedule still being there."""
    return run.follows or ending.next_fire is not None or (run.state == "queued" and run.zone is not None)


def _after_ending(stored: StoredSchedule, run: RunData, next_fire: int | None) -> StoredSchedule | None:
    """What a schedule becomes when an attempt at its run has ended. Applying this twice changes nothing more."""
    rule, cursor = stored
    if next_fire is not None:
        chosen = max(next_fire, run.since)
        if cursor.last >= chosen and cursor.last != run.fire:  # The chosen fire, or a later one, has been made.
            return stored
        return StoredSchedule(rule, fires.move(rule, cursor, chosen, chosen=True))
    if run.state == "queued":
        return stored
    if rule.after_finish and isinstance(rule.schedule, Interval) and not (cursor.moved or cursor.spent):
        return StoredSchedule(rule, fires.move(rule, cursor, run.since + rule.schedule.period, chosen=False))
    was_last_of_timeout = run.brief and not rule.schedule and cursor.spent and run.fire == cursor.last
    return None if was_last_of_timeout else stored
