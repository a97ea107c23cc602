"""Making runs for a schedule's past fires.

A backfilled run waits for the schedule's overlap key, behind every other run that wants it. While it waits, it holds a
key of its own fire, by which a repeated call finds it.
"""

import asyncio
import re
from collections.abc import Sequence
from datetime import date, datetime, timedelta
from functools import partial
from itertools import islice
from zoneinfo import ZoneInfo

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.intake import Intake
from fastapi_cron._engine.runs.keeper import Keeper
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.state import ScheduleState
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron._engine.storage.lanes import KEY_WAITERS, LEFTOVERS
from fastapi_cron._jobs.job import Job
from fastapi_cron._util.clock import DAY, MILLISECOND, NEVER, SECOND, to_datetime, to_instant
from fastapi_cron._util.text import digest
from fastapi_cron.schedules import Duration, ScheduleError, parse_when
from fastapi_cron.schedules.milliseconds import end_of_day
from fastapi_cron.stores.base import Change, Query, Record

_Bound = datetime | date | Duration

MAX_FIRES = 10_000
CLOCK_TOLERANCE = 5 * SECOND
"""An `end` that a caller took from its own clock may be this far ahead of the store's."""
MARKS = "backfill/"
"""Followed by a schedule's name: a record that spares the schedules without one a search for backfilled runs."""
MARK_LASTS = 365 * DAY
BEHIND = NEVER // 4
"""Added to a backfilled run's fire to give its turn, which is then later than that of any other run."""


class Backfills:
    """Submits the runs of a backfill, and lets live fires go between them."""

    def __init__(self, env: Environment, store: StoreClient, intake: Intake) -> None:
        self._env = env
        self._store = store
        self._intake = intake

    async def submit(self, schedule: ScheduleState, job: Job, past: Sequence[int], keeper: Keeper) -> list[RunData]:
        """A run for each fire: a new one, or the unfinished one that an earlier backfill made."""
        now = self._env.clock.now()
        context = self._env.propagation.capture()
        in_turn = schedule.rule.overlap != "allow"
        runs = [schedule.new_run(job, fire, now, exclusive=in_turn, context=context) for fire in past]
        for run in runs:
            # Each is kept for as long as an enqueued run, and takes a queue slot like one.
            run.backfilled = run.guarded = run.brief = True
            run.bypass = "" if keeper.shared else run.bypass
        if runs and keeper.shared:
            return await self._store_runs(schedule, runs, keeper)
        unfinished = await keeper.find(Query(["queued", "running"], schedule.name), NEVER) if runs else []
        made = {run.fire: run for run in unfinished if run.backfilled}
        for run in runs:
            if run.fire not in made:
                await keeper.submit(run)
                made[run.fire] = run.snapshot()
        return [made[fire] for fire in past]

    async def holding_up(self, schedules: Sequence[ScheduleState]) -> list[ScheduleState]:
        """Those of the schedules whose overlap key is taken by a backfill."""
        marks = await self._store.records_by_name([MARKS + schedule.name for schedule in schedules])
        marked = [schedule for schedule in schedules if MARKS + schedule.name in marks]
        holders = await asyncio.gather(*(self._intake.holder_of(schedule.key) for schedule in marked))
        # A key that has just been freed may go to the next backfilled run at any moment.
        return [schedule for schedule, holder in zip(marked, holders, strict=True) if not holder or holder.backfilled]

    async def _store_runs(self, schedule: ScheduleState, runs: list[RunData], keeper: Keeper) -> list[RunData]:
        turn = await self._intake.next_turn() if runs[0].order else 0
        in_turn = bool(runs[0].unique)
        for run in runs:
            run.key = digest("backfill", schedule.name, str(run.fire))
            if in_turn:
                run.wait_in(KEY_WAITERS + run.unique, BEHIND + run.first_due)
            else:
                run.unique = run.key
                if run.order:
                    run.join_order(turn)
        if not in_turn:
            return await self._insert(runs)
        mark = Record(MARKS + schedule.name, "mark", LEFTOVERS, self._env.clock.now() + MARK_LASTS)
        await self._store.swap([Change("", mark)])  # The version never changes, so this always applies.
        # The run whose turn has come has given up its fire's key for the overlap key.
        made = await self._in_progress(schedule)
        made |= {run.fire: run for run in await self._insert([run for run in runs if run.fire not in made])}
        # A run may have done so just before the insert, and must not be followed by a second one.
        for fire, holder in (await self._in_progress(schedule)).items():
            if fire in made and (second := made[fire]).id > holder.id and second.waits_in:
                await keeper.conclude(
                    [second], partial(outcomes.cancel, reason="its fire was being backfilled already")
                )
                made[fire] = holder
        return [made[run.fire] for run in runs]

    async def _in_progress(self, schedule: ScheduleState) -> dict[int | None, RunData]:
        holder = await self._intake.holder_of(schedule.key)
        return {holder.fire: holder} if holder and holder.backfilled else {}

    async def _insert(self, runs: Sequence[RunData]) -> list[RunData]:
        rows = await self._intake.insert([self._intake.row_for(run) for run in runs])
        return [RunData.load(row, self._env.catalog.jobs) for row in rows]


def past_fires(schedule: ScheduleState, start: _Bound, end: _Bound, now: int) -> list[int]:
    """The fires from `start` to `end`. Raises `ValueError` if they cannot be backfilled."""
    rule = schedule.rule
    if rule.lacks_calendar:
        raise ValueError(
            f"its calendar {rule.calendar!r} is not on this node. Add it to ScheduleModule(calendars=...)."
        )
    first = _read_bound("start", start, now, rule.zone, is_end=False)
    last = _read_bound("end", end, now, rule.zone, is_end=True)
    if last > now + CLOCK_TOLERANCE:
        raise ValueError('end is in the future, and only past fires can be backfilled. Pass "now", or an earlier time.')
    if first > last:
        raise ValueError("start is after end. Swap or correct them.")
    found = list(
        islice(fires.between(rule, schedule.cursor, max(first, 0), min(last, now), schedule.exclude), MAX_FIRES + 1)
    )
    if len(found) > MAX_FIRES:
        raise ValueError(
            f"this range has more than {MAX_FIRES:,} fires. Backfill it in parts; the first can end at "
            f"{to_datetime(found[-2], rule.zone).isoformat()}."
        )
    return found


def _read_bound(name: str, value: _Bound, now: int, zone: ZoneInfo, *, is_end: bool) -> int:
    """A date means its first instant, or as an end its last. Today ends now."""
    when = value.isoformat() if isinstance(value, date) and not isinstance(value, datetime) else value
    try:
        meant = parse_when(when, now=to_datetime(now), timezone=zone)
    except ScheduleError as error:
        raise ValueError(f"{name}: {error}") from None
    if isinstance(meant, timedelta):
        return now - meant // MILLISECOND
    instant = to_instant(meant)
    if is_end and instant <= now and isinstance(when, str) and re.fullmatch(r"\d+-\d+-\d+", when.strip()):
        return min(end_of_day(instant, zone), now)
    return instant


def go_next(run: RunData) -> None:
    """Have a live fire's run wait for the backfilled run in progress. Only one live fire can wait like this."""
    run.wait_in(KEY_WAITERS + run.unique, run.first_due)
    run.key = digest("next fire", run.name)
