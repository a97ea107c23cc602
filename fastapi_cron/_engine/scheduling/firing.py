"""Firing stored schedules. Each fire's run is stored in one atomic step with the schedule's new cursor."""

from collections.abc import Sequence

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs.stored_keeper import StoredKeeper
from fastapi_cron._engine.runs.writer import Writer
from fastapi_cron._engine.scheduling.backfills import Backfills, go_next
from fastapi_cron._engine.scheduling.decider import Backlog, Decider
from fastapi_cron._engine.scheduling.fires import Note
from fastapi_cron._engine.scheduling.notes import Notes
from fastapi_cron._engine.scheduling.state import ScheduleState, StoredSchedule
from fastapi_cron._engine.scheduling.timetable import Timetable
from fastapi_cron._engine.storage.client import StoreClient
from fastapi_cron.stores.base import Change, Verdict


class Firing:
    """Every node tries to fire a due schedule, and the store's compare-and-swap lets one of them through."""

    def __init__(
        self,
        env: Environment,
        store: StoreClient,
        keeper: StoredKeeper,
        writer: Writer,
        timetable: Timetable,
        notes: Notes,
        backfills: Backfills,
    ) -> None:
        self._env = env
        self._store = store
        self._keeper = keeper
        self._writer = writer
        self._timetable = timetable
        self._notes = notes
        self._backfills = backfills

    async def fire(self, schedules: Sequence[ScheduleState], backlog: Backlog) -> list[ScheduleState]:
        """Move due schedules on. Returns those that another node had moved first."""
        # Assume that no earlier run is unfinished. Where the store says that its key is taken, decide again.
        refused = await self._try(schedules, backlog, busy=False)
        stale = refused["stale"]
        if refused["taken"]:
            await self._writer.flush()  # The earlier run may have ended on this node, and not be written yet.
            refused = await self._try(refused["taken"], backlog, busy=False)
            stale += refused["stale"]
        busy = refused["taken"]
        if busy and (held_up := await self._backfills.holding_up(busy)):
            refused = await self._try(held_up, backlog, busy=False, after_backfill=True)
            stale += refused["stale"]
            busy = [*refused["taken"], *set(busy).difference(held_up)]
        if busy:
            stale += (await self._try(busy, backlog, busy=True))["stale"]
        return stale

    async def _try(
        self, schedules: Sequence[ScheduleState], backlog: Backlog, *, busy: bool, after_backfill: bool = False
    ) -> dict[Verdict, list[ScheduleState]]:
        """Returns the schedules whose change was refused, by verdict."""
        now = self._env.clock.now()
        use_jitter = self._env.tuning.jitter
        decider = Decider(now, backlog, use_jitter)
        refused: dict[Verdict, list[ScheduleState]] = {"stale": [], "taken": []}
        notes: list[tuple[ScheduleState, Note]] = []
        with self._keeper.claiming() as request:
            steps = []
            for schedule in schedules:
                if schedule.cursor.halt or schedule.job is None or schedule.rule.lacks_calendar:
                    continue
                decision = decider.decide(schedule, busy)
                row = None
                if decision.fire is not None:
                    run = schedule.new_run(schedule.job, decision.fire, now, exclusive=decision.exclusive)
                    run.due = min(decision.fire, now)
                    if after_backfill and run.unique:
                        go_next(run)
                    row = self._keeper.first_row(run, request)
                after = StoredSchedule(schedule.rule, decision.cursor)
                change = Change(schedule.version, after.record(schedule.name, request.token.text, use_jitter), row)
                steps.append((schedule, after, decision.notes, change))
            verdicts = await self._store.swap([step[-1] for step in steps])
            claimed = []
            for (schedule, after, its_notes, change), verdict in zip(steps, verdicts, strict=True):
                if verdict != "applied":
                    refused[verdict].append(schedule)
                    continue
                if schedule.version == change.expected:  # Otherwise this node has since read something newer.
                    self._timetable.hold(schedule, after, change.record)
                if change.row and change.row.state == "running":
                    claimed.append(change.row)
                notes += [(schedule, note) for note in its_notes]
            self._keeper.start(claimed)
        await self._notes.report_and_store(notes)
        return refused
