"""Handing calls to the scheduler."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar, overload
from uuid import UUID

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._jobs import options
from fastapi_cron._jobs.execution import refuse_in_workflow
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.keys import check_key
from fastapi_cron._jobs.options import check_options
from fastapi_cron._util.clock import NEVER, to_datetime, to_instant
from fastapi_cron._util.text import check_name, digest
from fastapi_cron.errors import ConfigurationError
from fastapi_cron.registry.base import Bound
from fastapi_cron.registry.calls import JobRef, Method, P
from fastapi_cron.registry.run import Run
from fastapi_cron.schedules import Duration, parse_instant
from fastapi_cron.schedules.milliseconds import to_milliseconds
from fastapi_cron.stores.base import Row

R = TypeVar("R")

BETWEEN_YIELDS = 250
"""`enqueue_many` lets other tasks run each time that it has encoded this many calls."""


@dataclass(frozen=True, slots=True)
class _Using:
    delay: int | None = None
    at: str | None = None
    priority: int | None = None
    queue: str | None = None
    unique: str | None = None
    session: object = None
    expires: int | None = None
    debounce: int | None = None
    max_delay: int | None = None
    unique_for: int | None = None
    tags: dict[str, str] | None = None

    def contradictions(self) -> list[str]:
        """A sentence for each pair of options that cannot go together. A later `using` cannot mend these."""
        faults = []
        if self.delay is not None and self.at is not None:
            faults.append("give delay or at, not both.")
        if self.debounce and (self.delay is not None or self.at is not None):
            faults.append("debounce sets when the run starts, so it cannot go with delay or at. Remove one of them.")
        if self.debounce and self.session is not None:
            faults.append("debounce changes a stored run, which cannot be rolled back. Enqueue after the commit.")
        if self.debounce and self.unique_for:
            faults.append("debounce runs the latest call, while unique_for drops it. Remove one of them.")
        return faults

    def omissions(self, job: Job) -> list[str]:
        """A sentence for each option that lacks another, or does not suit the job."""
        faults = [
            f"{name} needs a key that says which calls are the same. Add unique=."
            for name in ("debounce", "unique_for")
            if getattr(self, name) and self.unique is None
        ]
        if self.max_delay and not self.debounce:
            faults.append("max_delay limits a debounce. Add debounce=, or use delay=.")
        if self.debounce and job.policy.order_key:
            faults.append(f"debounce would reorder calls, but {job.name!r} has an order_key. Remove one of them.")
        return faults


class Enqueuer(Bound):
    """Enqueues runs, with the options given to `using`."""

    _using = _Using()

    def using(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | str | None = None,
        priority: int | None = None,
        queue: str | None = None,
        unique: str | int | UUID | None = None,
        session: object = None,
        expires: Duration | None = None,
        debounce: Duration | None = None,
        max_delay: Duration | None = None,
        unique_for: Duration | None = None,
        tags: options.Tags | None = None,
    ) -> "Enqueuer":
        """Options for the runs enqueued through the result.

        While a run of the same job with the same `unique` key is unfinished, `enqueue` returns that run. `unique_for`
        extends that past a success, and with `debounce` the run takes the latest call's arguments. With a SQLAlchemy
        `session` or connection, the run commits or rolls back with it.
        """
        given = {name: value for name, value in locals().items() if name in _CHECKS and value is not None}
        faults: list[str] = []
        checked = check_options(given, faults, _CHECKS)
        enqueuer = Enqueuer()
        enqueuer._owner = self._owner
        enqueuer._using = replace(self._using, **checked)
        _refuse(faults + enqueuer._using.contradictions())
        return enqueuer

    @overload
    async def enqueue(self, job: str, /, *args: Any, **kwargs: Any) -> Run[Any]: ...
    @overload
    async def enqueue(self, job: Method[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> Run[R]: ...
    @overload
    async def enqueue(self, job: Method[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Run[R]: ...
    @overload
    async def enqueue(self, job: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> Run[R]: ...
    @overload
    async def enqueue(self, job: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> Run[R]: ...
    async def enqueue(self, job: Any, /, *args: Any, **kwargs: Any) -> Run[Any]:
        """Store a call of `job`. Once this returns, the run will be executed."""
        node = self._node
        found = self._find(job)
        run = self._new_run(node, found, found.encode(kwargs, args), node.env.propagation.capture())
        return Run(node, await self._store_one(node, run))

    @overload
    async def enqueue_many(self, job: str, calls: Iterable[Mapping[str, Any]], /) -> list[Run[Any]]: ...
    @overload
    async def enqueue_many(
        self, job: Callable[..., Awaitable[R]], calls: Iterable[Mapping[str, Any]], /
    ) -> list[Run[R]]: ...
    @overload
    async def enqueue_many(self, job: Callable[..., R], calls: Iterable[Mapping[str, Any]], /) -> list[Run[R]]: ...
    async def enqueue_many(self, job: JobRef, calls: Iterable[Mapping[str, Any]], /) -> list[Run[Any]]:
        """Store a call for each dict of arguments. If any is wrong, none is stored."""
        node = self._node
        found = self._find(job)
        context = node.env.propagation.capture()
        turn = await node.intake.next_turn() if found.policy.order_key else None
        rows = []
        for index, kwargs in enumerate(calls):
            if index and self._using.unique is not None:
                raise ConfigurationError("using: one unique key would merge all these calls. Enqueue each by itself.")
            run = self._new_run(node, found, found.encode_item(index, kwargs), context)
            if turn is not None:
                run.join_order(turn)
            rows.append(node.intake.row_for(run))
            if len(rows) % BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        if rows and self._using.debounce:
            return [Run(node, await self._store_one(node, run))]
        return [Run(node, row) for row in await node.intake.insert(rows, self._using.session)]

    def _find(self, job: JobRef) -> Job:
        found = self._owner.env.catalog.find(job)
        refuse_in_workflow("An enqueue")
        if self._using is not Enqueuer._using:
            _refuse(self._using.omissions(found))
        return found

    def _store_one(self, node: Node, run: RunData) -> Awaitable[RunData | Row]:
        return node.intake.debounce(run) if self._using.debounce else node.stored.enqueue(run, self._using.session)

    def _new_run(self, node: Node, job: Job, args: str, context: str) -> RunData:
        env = node.env
        using = self._using
        now = env.clock.now()
        run = RunData.new(job.name, job, now, args, context)
        if using is Enqueuer._using:
            return run
        if delay := using.delay or min(using.debounce or 0, using.max_delay or NEVER):
            run.delay_until(now + delay + env.tuning.resolution)  # `now` is rounded down, and no run may be early.
        if using.at is not None:
            run.delay_until(to_instant(parse_instant(using.at, now=to_datetime(now), timezone=env.settings.timezone)))
        if using.expires:
            run.expire_after(using.expires)
        if using.max_delay:
            run.debounce_until = now + using.max_delay
        if using.unique_for:
            run.unique_until = now + using.unique_for
        if using.tags:
            run.tags = using.tags
        if using.debounce or using.unique_for or using.tags:
            run.guarded = True
        if using.priority is not None:
            run.priority = using.priority
        if using.queue is not None:
            run.queue = using.queue
        if using.unique is not None:
            run.key = run.unique = unique_key(job.name, using.unique)
        return run


def unique_key(job: str, unique: str) -> str:
    """The key that a run of this job holds for this checked value of `unique`."""
    return digest("unique", job, unique)


def _refuse(faults: Sequence[str]) -> None:
    if faults:
        raise ConfigurationError(*(f"using: {fault}" for fault in faults))


_CHECKS: dict[str, options.Check] = {
    "delay": to_milliseconds,
    "at": options.instant,
    "priority": options.priority,
    "queue": check_name,
    "unique": check_key,
    **dict.fromkeys(("expires", "debounce", "max_delay", "unique_for"), options.positive),
    "tags": options.tags,
    # A scoped session means the calling thread's or task's own, which is known only here.
    "session": lambda session: session() if hasattr(session, "session_factory") else session,
}
