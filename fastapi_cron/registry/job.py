"""A handle on one job."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import islice
from typing import Any, Literal

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.scheduling import control, fires
from fastapi_cron._engine.scheduling.entry import Entry
from fastapi_cron._engine.scheduling.firing import make_run
from fastapi_cron._jobs.arguments import json_object
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.rule import Kind
from fastapi_cron._util.clock import to_datetime
from fastapi_cron._util.text import printable
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.registry.base import Listening
from fastapi_cron.registry.history import check_limit, find_runs
from fastapi_cron.registry.run import Run, result_of
from fastapi_cron.stores.base import FINISHED, Query

JobKind = Literal[Kind, "task"]
JobStatus = Literal["idle", "running", "stopped", "destroyed"]


@dataclass(frozen=True, slots=True)
class Skip:
    """Why a fire made no run, or made a late one."""

    scheduled_at: datetime
    event: str
    reason: str


class JobSnapshot(Listening):
    """What can be said about a job without asking the store."""

    def __init__(self, node: Node, name: str, entry: Entry | None) -> None:
        self._owner, self._hears, self._entry = node, name, entry
        self.name = name

    def __repr__(self) -> str:
        return f"<Job {self.name!r}, {self.schedule or self.kind}>"

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        """What a route that returns it shows."""
        yield from ((name, getattr(self, name)) for name in ("name", "kind", "schedule", "timezone"))
        yield "next_run", self.next_run()

    @property
    def kind(self) -> JobKind:
        """Which decorator or `add_` call made it."""
        return self._entry.rule.kind if self._entry else "task"

    @property
    def schedule(self) -> str | None:
        """The schedule in force, as text. A task has none."""
        return self._entry.rule.expression if self._entry else None

    @property
    def timezone(self) -> str | None:
        """The schedule's time zone."""
        return self._entry.rule.timezone if self._entry else None

    @property
    def distributed(self) -> bool:
        """Whether each fire runs once in the fleet, not once in every process."""
        return self._entry is None or self._entry.rule.distributed

    @property
    def added(self) -> bool:
        """Whether it was made at run time."""
        return self._entry is not None and self._entry.rule.added

    @property
    def target(self) -> str:
        """The job whose code it runs: itself, unless it was added or came from settings."""
        return (self._entry and self._entry.rule.target) or self.name

    @property
    def queue(self) -> str | None:
        """The queue of its runs; `None` if its target is not a job on this node."""
        job = self._entry.job if self._entry else self._owner.catalog.jobs[self.name]
        return job.policy.queue if job else None

    @property
    def kwargs(self) -> dict[str, Any]:
        """The arguments that the schedule passes, in their JSON form."""
        return (self._entry and json_object(self._entry.rule.args)) or {}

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
        if (entry := self._entry) is None or count == 0:
            return []
        upcoming = fires.upcoming(entry.rule, entry.cursor, self._owner.clock.now(), entry.exclude)
        return [to_datetime(fire, entry.rule.zone) for fire in islice(upcoming, check_limit(count, "count"))]

    def _job(self) -> Job:
        return (self._entry and self._entry.job) or self._owner.catalog.find(self.target)

    def _laid_over(self, job: Job, kwargs: Mapping[str, Any]) -> Mapping[str, Any]:
        if self._entry and self.kwargs.keys() - kwargs.keys():
            return {**job.arguments.decode(self._entry.rule.args), **kwargs}
        return kwargs


class JobHandle(JobSnapshot):
    """A job, and the calls that act on it across the fleet."""

    async def status(self) -> JobStatus:
        """`stopped` also covers a schedule that has no fire left. `destroyed` means that it has been removed."""
        entry = self._entry
        if entry and not (entry := await self._fresh()):
            return "destroyed"
        if entry and entry.cursor.halt:
            return "stopped"
        if await find_runs(self._node, self.name, ["running"], 1):
            return "running"
        return "stopped" if entry and entry.cursor.spent else "idle"

    async def last_run(self) -> Run[Any] | None:
        """The newest run that has finished."""
        return next(iter(await find_runs(self._node, self.name, FINISHED, 1)), None)

    async def skips(self, limit: int = 100) -> list[Skip]:
        """The latest fires that were skipped or missed, newest first. Local schedules only log and emit theirs."""
        rows = await self._node.link.find(Query(["skipped"], self.name), check_limit(limit))
        return [Skip(note.scheduled_at, note.message or "", note.error or "") for note in map(RunData.load, rows)]

    async def runs_left(self) -> int | None:
        """How many scheduled runs remain; `None` if there is no cap."""
        if self._entry is None:
            return None
        if (entry := await self._fresh()) is None or entry.cursor.spent:
            return 0
        if entry.rule.max_executions:
            return entry.rule.max_executions - entry.cursor.runs
        return None if entry.rule.schedule else 1

    async def stop(self) -> None:
        """Stop the schedule until `start`, across restarts. A run in progress goes on."""
        await control.set_stopped(self._node, await self._schedule(), True)

    async def start(self) -> None:
        """Start a stopped schedule. It catches nothing up."""
        await control.set_stopped(self._node, await self._schedule(), False)

    async def trigger(self, /, **kwargs: Any) -> Run[Any]:
        """Make a run that is due now, off schedule, without waiting for it. `kwargs` override the schedule's own."""
        node = self._node
        run, job = await self._new_run(kwargs)
        await node.runs.trigger(run, job, self._entry)
        return Run(node, run.snapshot())

    async def execute(self) -> Any:
        """Run the job now, off schedule, and return its result.

        Raises the job's own exception; or `RunFailedError`, if the last attempt was on another node.
        """
        node = self._node
        run, job = await self._new_run({})
        run.bypass = run.bypass or "execute"  # The caller may be a job that holds the last slot.
        run, attempt = await node.runs.wait(run.id, None, node.runs.trigger(run, job, self._entry))
        if attempt and run.state == "succeeded":
            return attempt.result
        if attempt and attempt.ending and attempt.ending.error:
            raise attempt.ending.error
        return result_of(node, run)

    async def _fresh(self) -> Entry | None:
        entry = self._entry and await self._node.timetable.recheck(self._entry)
        self._entry = entry or self._entry
        return entry

    async def _schedule(self) -> Entry:
        if self._entry is None:
            raise ConfigurationError(f"{printable(self.name)} is a task, with no schedule. Pause its queue instead.")
        if (entry := await self._fresh()) is None:
            raise self._owner.catalog.removed(self.name)
        return entry

    async def _new_run(self, kwargs: Mapping[str, Any]) -> tuple[RunData, Job]:
        node, entry = self._node, self._entry and await self._schedule()
        job, now, context = self._job(), node.clock.now(), node.propagation.capture()
        if entry is None:
            return RunData.new(self.name, job, now, job.encode(kwargs), context), job
        return make_run(entry, job, None, now, job.encode(self._laid_over(job, kwargs)) if kwargs else "", context), job
