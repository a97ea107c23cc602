"""A handle on one job."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import islice
from typing import Any, Literal

from typing_extensions import TypedDict

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling import fires
from fastapi_cron._engine.scheduling.backfills import past_fires
from fastapi_cron._engine.scheduling.state import ScheduleState
from fastapi_cron._jobs.arguments import json_object
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.rule import Kind
from fastapi_cron._util.clock import to_datetime
from fastapi_cron._util.text import printable
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.registry.base import Listening, Returnable
from fastapi_cron.registry.filters import check_limit
from fastapi_cron.registry.history import find_runs, is_running
from fastapi_cron.registry.run import Run, result_of
from fastapi_cron.schedules import Duration
from fastapi_cron.schedules.calendars import OnHoliday
from fastapi_cron.stores.base import FINISHED, Query

JobKind = Literal[Kind, "task"]
JobStatus = Literal["idle", "running", "stopped", "destroyed"]


@dataclass(frozen=True, slots=True)
class Skip:
    """Why a fire made no run, or made a late one."""

    scheduled_at: datetime
    event: str
    reason: str


class JobOutline(TypedDict):
    """What a route that returns a job shows."""

    name: str
    kind: JobKind
    schedule: str | None
    timezone: str | None
    next_run: datetime | None


class JobSnapshot(Listening, Returnable):
    """What can be said about a job without asking the store."""

    _shown = JobOutline

    def __init__(self, node: Node, name: str, state: ScheduleState | None) -> None:
        self._owner = node
        self._hears = name
        self._state = state
        self.name = name

    def __repr__(self) -> str:
        return f"<Job {self.name!r}, {self.schedule or self.kind}>"

    @property
    def kind(self) -> JobKind:
        """Which decorator or `add_` call made it."""
        return self._state.rule.kind if self._state else "task"

    @property
    def schedule(self) -> str | None:
        """The schedule in force, as text. A task has none."""
        return self._state.rule.expression if self._state else None

    @property
    def timezone(self) -> str | None:
        """The schedule's time zone."""
        return self._state.rule.timezone if self._state else None

    @property
    def jitter(self) -> timedelta:
        """The longest random delay between a fire and its run."""
        return timedelta(milliseconds=self._state.rule.jitter if self._state else 0)

    @property
    def description(self) -> str | None:
        """The schedule in words, with what happens on holidays. A task has none."""
        return self._state.rule.description if self._state else None

    @property
    def calendar(self) -> str | None:
        """The name of the schedule's calendar, if it has one."""
        return self._state.rule.calendar if self._state else None

    @property
    def on_holiday(self) -> OnHoliday | None:
        """What happens to a fire on a day of that calendar; `None` if there is no calendar."""
        return self._state.rule.on_holiday if self._state and self.calendar else None

    @property
    def distributed(self) -> bool:
        """Whether each fire runs once in the fleet, not once in every process."""
        return self._state is None or self._state.rule.distributed

    @property
    def added(self) -> bool:
        """Whether it was made at run time."""
        return self._state is not None and self._state.rule.added

    @property
    def target(self) -> str:
        """The job whose code it runs: itself, unless it was added or came from settings."""
        return (self._state and self._state.rule.target) or self.name

    @property
    def queue(self) -> str | None:
        """The queue of its runs; `None` if its target is not a job on this node."""
        job = self._state.job if self._state else self._owner.env.catalog.jobs[self.name]
        return job.policy.queue if job else None

    @property
    def kwargs(self) -> dict[str, Any]:
        """The arguments that the schedule passes, in their JSON form."""
        return (self._state and json_object(self._state.rule.args)) or {}

    def parse_kwargs(self, kwargs: Mapping[str, Any]) -> dict[str, Any]:
        """Lay arguments that came as text or JSON over the schedule's own, in the types that the job takes.

        Raises `ArgumentError`.
        """
        job = self._job()
        return job.arguments.decode(job.encode(self._laid_over(job, kwargs), coerce=True))

    def next_run(self) -> datetime | None:
        """The next fire, in the schedule's zone; `None` if it is stopped or has no fire left."""
        return next(iter(self.next_runs(1)), None)

    def next_runs(self, count: int) -> list[datetime]:
        """The next `count` fires, or as many as are left."""
        if (state := self._state) is None or count == 0:
            return []
        upcoming = fires.upcoming(state.rule, state.cursor, self._owner.env.clock.now(), state.exclude)
        return [to_datetime(fire, state.rule.zone) for fire in islice(upcoming, check_limit(count, "count"))]

    def _job(self) -> Job:
        return (self._state and self._state.job) or self._owner.env.catalog.find(self.target)

    def _laid_over(self, job: Job, kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._state and self.kwargs.keys() - kwargs.keys():
            return {**job.arguments.decode(self._state.rule.args), **kwargs}
        return kwargs


class JobHandle(JobSnapshot):
    """A job, and the calls that act on it across the fleet."""

    async def status(self) -> JobStatus:
        """`stopped` also covers a schedule that has no fire left. `destroyed` means that it has been removed."""
        state = self._state
        if state and not (state := await self._fresh()):
            return "destroyed"
        if state and state.cursor.halt:
            return "stopped"
        if await is_running(self._node, self.name):
            return "running"
        return "stopped" if state and state.cursor.spent else "idle"

    async def last_run(self) -> Run[Any] | None:
        """The newest run that has finished."""
        runs = await find_runs(self._node, [Query(FINISHED, self.name)], 1)
        return Run(self._owner, runs[0]) if runs else None

    async def skips(self, limit: int = 100) -> list[Skip]:
        """The latest fires that were skipped or missed, newest first. Local schedules only log and emit theirs."""
        notes = await self._node.stored.find(Query(["skipped"], self.name, brief=True), check_limit(limit))
        return [Skip(note.scheduled_at, note.message or "", note.error or "") for note in notes]

    async def runs_left(self) -> int | None:
        """How many scheduled runs remain; `None` if there is no cap."""
        if self._state is None:
            return None
        if (state := await self._fresh()) is None or state.cursor.spent:
            return 0
        if state.rule.max_executions:
            return state.rule.max_executions - state.cursor.runs
        return None if state.rule.schedule else 1

    async def stop(self) -> None:
        """Stop the schedule until `start`, across restarts. A run in progress goes on."""
        await self._node.control.set_stopped(await self._require_schedule(), True)

    async def start(self) -> None:
        """Start a stopped schedule. It catches nothing up."""
        await self._node.control.set_stopped(await self._require_schedule(), False)

    async def trigger(self, /, **kwargs: Any) -> Run[Any]:
        """Make a run that is due now, off schedule, without waiting for it. `kwargs` override the schedule's own.

        Unless the schedule has `overlap="allow"`, the run starts only when the job's earlier runs have finished.
        """
        node = self._node
        run = await self._new_run(kwargs)
        await node.control.keeper_for(self._state).submit(run)
        return Run(node, run.snapshot())

    async def execute(self) -> Any:
        """Like `trigger`, but wait for the run and return its result.

        Raises the job's own exception; or `RunFailedError`, if the last attempt was on another node.
        """
        node = self._node
        new = await self._new_run({})
        run, ending = await node.runs.execute(new, node.control.keeper_for(self._state))
        if ending and ending.error:
            raise ending.error
        return ending.result if ending and ending.result is not None else result_of(run)

    async def backfill(self, start: datetime | date | Duration, end: datetime | date | Duration) -> list[Run[Any]]:
        """Make a run for each fire from `start` to `end`, both included, and return them without waiting.

        They go oldest first and one at a time, unless the schedule has `overlap="allow"`. A fire whose backfilled run
        is unfinished gives that run. A date stands for its whole day, and a duration is counted back from now.
        """
        node = self._node
        if self._state:
            await self._require_schedule()
        state, past = self._past_fires(start, end)
        runs = await node.backfills.submit(state, self._job(), past, node.control.keeper_for(state))
        return [Run(node, run) for run in runs]

    def _past_fires(
        self, start: datetime | date | Duration, end: datetime | date | Duration
    ) -> tuple[ScheduleState, list[int]]:
        subject = printable(self.name)
        state = self._state
        if not (state and state.rule.schedule):
            raise ConfigurationError(f"{subject} has no repeating schedule, so it has no past fires. Use trigger().")
        try:
            return state, past_fires(state, start, end, self._owner.env.clock.now())
        except ValueError as error:
            raise ConfigurationError(f"{subject}: {error}") from None

    async def _fresh(self) -> ScheduleState | None:
        """Look the schedule up again. An added one that has gone is marked as removed, so it shows no next fire."""
        fresh = self._state and await self._node.timetable.lookup(self.name)
        if fresh:
            self._state = fresh
        elif self._state and self._state.rule.added:
            self._state.cursor = self._state.cursor._replace(halt="removed")
        return fresh

    async def _require_schedule(self) -> ScheduleState:
        if self._state is None:
            raise ConfigurationError(f"{printable(self.name)} is a task, with no schedule. Pause its queue instead.")
        if (state := await self._fresh()) is None:
            raise self._owner.env.catalog.removed(self.name)
        return state

    async def _new_run(self, kwargs: Mapping[str, Any]) -> RunData:
        env = self._node.env
        state = self._state and await self._require_schedule()
        job = self._job()
        now = env.clock.now()
        context = env.propagation.capture()
        if state is None:
            return RunData.new(self.name, job, now, job.encode(kwargs), context)
        args = job.encode(self._laid_over(job, kwargs)) if kwargs else ""
        return state.new_run(job, None, now, exclusive=state.rule.overlap != "allow", args=args, context=context)
