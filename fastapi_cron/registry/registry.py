"""The scheduler, as routes and jobs see it."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any, Self, TypedDict, Unpack
from uuid import UUID

from starlette.requests import HTTPConnection

from fastapi_cron._engine.node import Node
from fastapi_cron._injection.audit import Audit
from fastapi_cron._injection.plan import Ambient
from fastapi_cron._injection.resolver import injector_for
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.keys import check_key
from fastapi_cron._jobs.options import SCHEDULE_OPTIONS, ScheduleOptions, Tags, refuse_unknown
from fastapi_cron._jobs.rule import Kind, write_added_expression
from fastapi_cron._util.text import check_name, clip, label, printable, suggest
from fastapi_cron.errors import ConfigurationError, JobNotFoundError
from fastapi_cron.registry import history, status
from fastapi_cron.registry.base import Listening
from fastapi_cron.registry.calls import JobRef
from fastapi_cron.registry.enqueuer import Enqueuer, unique_key
from fastapi_cron.registry.filters import MAX_LIMIT, check_limit, check_states, checked, queries_for
from fastapi_cron.registry.history import RunInfo
from fastapi_cron.registry.job import JobHandle, JobKind, JobSnapshot
from fastapi_cron.registry.listing import find_job, list_jobs
from fastapi_cron.registry.preview import PreviewOptions, SchedulePreview, preview
from fastapi_cron.registry.run import Run, RunSnapshot
from fastapi_cron.registry.totals import JobTotals, read_totals
from fastapi_cron.schedules import Duration, ScheduleError
from fastapi_cron.schedules.milliseconds import to_milliseconds
from fastapi_cron.stores.base import FINISHED, RUN_STATES, Query, RunState, State

if TYPE_CHECKING:
    from fastapi_cron.registry.sync import SyncRegistry

Named = JobRef | JobSnapshot
States = RunState | Sequence[RunState] | None

UNFINISHED: Sequence[State] = ("queued", "running")


class AddOptions(ScheduleOptions, total=False):
    """The options of `add_cron`, `add_interval` and `add_timeout`."""

    kwargs: Mapping[str, Any] | None
    replace: bool


class RunFilters(TypedDict, total=False):
    """The filters that select runs, besides `job` and `state`. A run must pass all that are given."""

    queue: str | None
    target: Named | None
    """The job whose code runs. Unlike `job`, this also matches the runs of the schedules that were added for it."""
    parent: str | RunSnapshot | RunInfo | None
    tags: Tags | None
    since: datetime | Duration | None
    """The run entered its state at this instant or later. A duration is counted back from now."""
    until: datetime | Duration | None


class SchedulerRegistry(Enqueuer, Listening, Ambient):
    """Take it with `registry: SchedulerRegistry = Depends()`, or build it from a request.

    Whatever is awaited takes effect across the fleet, whichever worker makes the call.
    """

    def __init__(self, connection: HTTPConnection) -> None:
        injector = injector_for(connection)
        if Node not in injector.shared:
            raise ConfigurationError(
                "The store's dependency cannot use the registry, which needs the store. Take the registry out of it."
            )
        self._owner = injector.shared[Node]

    @classmethod
    def _of(cls, node: Node) -> Self:
        registry = cls.__new__(cls)
        registry._owner = node
        return registry

    @property
    def sync(self) -> "SyncRegistry":
        """The same calls, blocking, for `def` routes, threads and children."""
        from fastapi_cron.registry.sync import SyncRegistry

        return SyncRegistry(self)

    def describe_store(self) -> str:
        """Where the store is, without any password."""
        return str(self._owner.store)

    async def get(self, name: Named) -> JobHandle:
        """The job with this name or this function. Raises `JobNotFoundError`."""
        node = self._node
        name = self._name(name)
        if job := await find_job(node, name):
            return job
        raise node.env.catalog.missing(name)

    async def exists(self, name: Named) -> bool:
        """Whether a job has this name."""
        node = self._node
        try:
            name = self._name(name)
        except JobNotFoundError:
            return False
        return node.env.catalog.is_task(name) or await node.timetable.lookup(name) is not None

    async def jobs(
        self,
        kind: JobKind | None = None,
        prefix: str = "",
        limit: int | None = None,
        after: Named | None = None,
        *,
        added: bool | None = None,
    ) -> list[JobHandle]:
        """Jobs in the order of their names. For the next page, pass the last one, or its name, as `after`.

        `added=True` lists only schedules made at run time, and `added=False` only the other jobs.
        """
        most = MAX_LIMIT if limit is None else check_limit(limit)
        return await list_jobs(self._node, kind, prefix or "", most, self._name(after or ""), added)

    async def add_cron(self, name: str, text: str, job: JobRef, **options: Unpack[AddOptions]) -> JobHandle:
        """Add a schedule that runs `job` with `kwargs`. A taken name raises `DuplicateJobError`, unless `replace`."""
        return await self._add(name, "cron", text, job, options)

    async def add_interval(
        self, name: str, duration: Duration, job: JobRef, **options: Unpack[AddOptions]
    ) -> JobHandle:
        """Like `add_cron`, every `duration`."""
        return await self._add(name, "interval", duration, job, options)

    async def add_timeout(
        self, name: str, duration: Duration | datetime, job: JobRef, **options: Unpack[AddOptions]
    ) -> JobHandle:
        """Like `add_cron`, once: after a duration, or at an instant. It removes itself when its run ends."""
        return await self._add(name, "timeout", duration, job, options)

    def preview(self, text: Duration | datetime, /, **options: Unpack[PreviewOptions]) -> SchedulePreview:
        """Explain a schedule and list its next fires, without adding it. It takes the options of `add_cron`.

        `kind` is "cron" by default, `count` is 5, and `after` is the instant to pretend that it is added at.
        """
        return preview(self._owner.env.catalog, self._owner.env.clock.now(), text, options)

    def calendars(self) -> list[str]:
        """The names of the module's calendars, in order."""
        return sorted(calendar.name for calendar in self._owner.env.catalog.calendars)

    async def remove(self, name: Named, missing_ok: bool = False) -> None:
        """Remove a schedule, cancelling its queued runs. Running ones finish. A declared one is back at startup."""
        node = self._node
        name = self._name(name)
        if node.env.catalog.is_task(name):
            raise ConfigurationError(
                f"{printable(name)} is a task, with no schedule to remove. Delete its decorator, or pause its queue."
            )
        if not await node.control.remove(name) and not missing_ok:
            raise node.env.catalog.missing(name)

    async def get_run(self, run_id: str) -> Run[Any]:
        """A snapshot of a run. Raises `RunNotFoundError`."""
        return Run(self._owner, await self._node.runs.get(run_id))

    async def runs(
        self,
        job: Named | None = None,
        state: States = None,
        limit: int = 100,
        after: str | RunSnapshot | RunInfo | None = None,
        **filters: Unpack[RunFilters],
    ) -> list[Run[Any]]:
        """Runs, newest first. For the next page, pass the last run or its id as `after`.

        The other filters are `queue`, `target`, `parent`, `tags`, `since` and `until`.
        """
        node = self._node
        queries = self._queries(job, check_states(state, RUN_STATES), filters, after)
        return [Run(node, run) for run in await history.find_runs(node, queries, check_limit(limit))]

    async def summaries(
        self,
        job: Named | None = None,
        state: States = None,
        limit: int = 100,
        after: str | RunSnapshot | RunInfo | None = None,
        **filters: Unpack[RunFilters],
    ) -> list[RunInfo]:
        """Like `runs`, for lists and charts. It does not read arguments or results, however large they are."""
        queries = self._queries(job, check_states(state, RUN_STATES), filters, after)
        return await history.find_summaries(self._node, queries, check_limit(limit))

    async def find_run(self, job: Named, *, unique: str | int | UUID) -> Run[Any] | None:
        """The run that holds this `unique` key, which `enqueue` would return; or `None` if the key is free."""
        node = self._node
        name = self._name(job)
        if holder := await node.intake.holder_of(unique_key(name, checked("unique", check_key, unique))):
            return Run(node, holder)
        await self.get(name)  # A misspelt name must not look like a free key.
        return None

    async def retry_runs(self, job: Named | None = None, state: States = None, **filters: Unpack[RunFilters]) -> int:
        """Queue the failed runs that match again, oldest first, and return how many. It needs at least one filter.

        `state="cancelled"` retries cancelled runs instead. A run whose unique key is held is skipped.
        """
        queries = self._bulk_queries(job, state, filters, "retry", ["failed", "cancelled"], default=["failed"])
        return await history.retry_runs(self._node, queries)

    async def cancel_runs(self, job: Named | None = None, state: States = None, **filters: Unpack[RunFilters]) -> int:
        """Cancel the queued and running runs that match, and return how many. It needs at least one filter."""
        queries = self._bulk_queries(job, state, filters, "cancel", UNFINISHED, default=UNFINISHED)
        return await history.cancel_runs(self._node, queries)

    async def counts(self) -> dict[str, int]:
        """The number of stored runs in each state."""
        counts = await self._node.store.count()
        return {state: sum(total for (_, each), total in counts.items() if each == state) for state in RUN_STATES}

    async def totals(self) -> dict[str, JobTotals]:
        """What each declared job has done across the fleet, by name. It needs `module.keep_totals()`."""
        return await read_totals(self._node)

    async def purge(
        self, job: Named | None = None, state: RunState | None = None, older_than: Duration | None = None
    ) -> int:
        """Delete finished runs, or queued ones if `state` says so, and return how many."""
        until = None if older_than is None else timedelta(milliseconds=to_milliseconds(older_than))
        return await history.purge(self._node, self._queries(job, check_states(state, FINISHED), {"until": until}))

    async def pause_queue(self, queue: str) -> None:
        """Start no more of this queue's runs until `resume_queue`, across restarts. Enqueuing still works."""
        await self._node.pauses.set_paused(checked("queue", check_name, queue), True)

    async def resume_queue(self, queue: str) -> None:
        """Undo `pause_queue`."""
        await self._node.pauses.set_paused(checked("queue", check_name, queue), False)

    async def queues(self) -> list[status.QueueInfo]:
        """The queues, with their counts."""
        return await status.queues(self._node)

    async def nodes(self) -> list[status.NodeInfo]:
        """The live nodes of the fleet."""
        return await status.nodes(self._node)

    async def health(self) -> status.Health:
        """How the scheduler is doing. It does not raise when the store is down."""
        return await status.health(self._owner if self._owner.store.closed else self._node)

    def _name(self, job: Named) -> str:
        if isinstance(job, str):
            return job
        if isinstance(job, JobSnapshot):
            return job.name
        if callable(job):
            return self._owner.env.catalog.find(job).name
        raise ConfigurationError(f"Expected a job's name, function or handle, got {clip(repr(job), 60)}.")

    def _queries(
        self, job: Named | None, states: Sequence[State], filters: RunFilters, after: object = None
    ) -> list[Query]:
        known = ["job", "state", *RunFilters.__annotations__]
        if unknown := [name for name in filters if name not in known]:
            hint = suggest(unknown[0], known) or f" The filters are {', '.join(known)}."
            raise ConfigurationError(f"Unknown filter {clip(unknown[0], 40)!r}.{hint}")
        return queries_for(self._owner.env, self._name, states, {"job": job, "after": after, **filters})

    def _bulk_queries(
        self,
        job: Named | None,
        state: States,
        filters: RunFilters,
        verb: str,
        allowed: Sequence[State],
        default: Sequence[State],
    ) -> list[Query]:
        states = check_states(state, default)
        queries = self._queries(job, states, filters)
        if not state and queries == [Query(states)]:
            raise ConfigurationError(
                f"Give at least one filter, such as a job or tags. To {verb} runs of every job, name their state."
            )
        if not set(states) <= set(allowed):
            raise ConfigurationError(f"state: to {verb} runs in bulk, it must be {' or '.join(allowed)}.")
        return queries

    async def _add(self, name: str, kind: Kind, when: Any, target: JobRef, given: AddOptions) -> JobHandle:
        node = self._node
        options = dict[str, Any](given)
        kwargs = options.pop("kwargs", None) or {}
        replace = options.pop("replace", False)
        subject = label(name)
        refuse_unknown(
            subject, options, SCHEDULE_OPTIONS, otherwise="Pass the job's arguments as kwargs={{{0!r}: ...}}."
        )
        try:
            expression = write_added_expression(kind, when)
        except ValueError as error:
            raise ScheduleError(f"{subject}: {error}") from None
        job = self._target(name, target, local=options.get("distributed") is False)
        definition = node.env.catalog.define(name, kind, expression, job, job.encode(kwargs), options, added=True)
        return JobHandle(node, definition.name, await node.control.add(definition, replace))

    def _target(self, name: str, target: JobRef, *, local: bool) -> Job:
        node = self._owner
        try:
            return node.env.catalog.find(target)
        except JobNotFoundError as error:
            if not callable(target):
                raise
            if not local:
                raise JobNotFoundError(f"{error} Or pass distributed=False, for this process only.") from None
        job = node.env.catalog.improvise(name, target)
        audit = Audit(node.injector)
        audit.job(label(name), job.code)
        if audit.faults:
            raise ConfigurationError(*audit.faults)
        return job
