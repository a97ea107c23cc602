"""Handing calls to the scheduler."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, TypeVar, overload
from uuid import UUID

from fastapi_cron._engine.node import Node
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.storage.tokens import NEW
from fastapi_cron._jobs import options
from fastapi_cron._jobs.job import Job
from fastapi_cron._jobs.options import check_options, expected
from fastapi_cron._util.clock import to_datetime, to_instant
from fastapi_cron._util.text import check_name, digest
from fastapi_cron.errors import ArgumentError, ConfigurationError
from fastapi_cron.registry.base import Bound
from fastapi_cron.registry.calls import JobRef, Method, P
from fastapi_cron.registry.run import Run
from fastapi_cron.schedules import Duration, parse_instant
from fastapi_cron.schedules.milliseconds import to_milliseconds

R = TypeVar("R")

MAX_KEY = 1000
BETWEEN_YIELDS = 250


@dataclass(frozen=True, slots=True)
class _Using:
    delay: int | None = None
    at: str | None = None
    priority: int | None = None
    queue: str | None = None
    unique: str | None = None
    session: object = None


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
    ) -> "Enqueuer":
        """Options for the runs enqueued through the result.

        While a run of the same job with the same `unique` key is unfinished, `enqueue` returns that run. With a
        SQLAlchemy `session` or connection, the run commits or rolls back with it.
        """
        given = {"delay": delay, "at": at, "priority": priority, "queue": queue, "unique": unique, "session": session}
        faults: list[str] = []
        checked = check_options({name: value for name, value in given.items() if value is not None}, faults, _CHECKS)
        enqueuer = Enqueuer()
        enqueuer._owner = self._owner
        enqueuer._using = replace(self._using, **checked)
        if enqueuer._using.delay is not None and enqueuer._using.at is not None:
            faults.append("give delay or at, not both.")
        if faults:
            raise ConfigurationError(*(f"using: {fault}" for fault in faults))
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
        run = self._new_run(node, node.env.catalog.find(job), args, kwargs, node.env.propagation.capture())
        return Run(node, await node.stored.enqueue(run, self._using.session))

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
        found = node.env.catalog.find(job)
        context = node.env.propagation.capture()
        rows = []
        for index, kwargs in enumerate(calls):
            if not isinstance(kwargs, Mapping):
                raise ArgumentError(
                    f"enqueue_many takes a list of dicts, but item {index} is a {type(kwargs).__name__}."
                )
            if index and self._using.unique is not None:
                raise ConfigurationError("using: one unique key would merge all these calls. Enqueue each by itself.")
            try:
                rows.append(self._new_run(node, found, (), kwargs, context).row(NEW))
            except ArgumentError as error:
                raise ArgumentError(f"Item {index}: {error}") from None
            if len(rows) % BETWEEN_YIELDS == 0:
                await asyncio.sleep(0)
        return [Run(node, row) for row in await node.stored.enqueue_rows(rows, self._using.session)]

    def _new_run(
        self, node: Node, job: Job, args: Sequence[object], kwargs: Mapping[str, Any], context: str
    ) -> RunData:
        env = node.env
        using = self._using
        now = env.clock.now()
        run = RunData.new(job.name, job, now, job.encode(kwargs, args), context)
        if using.delay:
            # `now` is rounded down, and a run must never be early.
            run.due = run.ready = now + using.delay + env.tuning.resolution
        if using.at is not None:
            moment = parse_instant(using.at, now=to_datetime(now), timezone=env.settings.timezone)
            run.due = run.ready = to_instant(moment)
        if using.priority is not None:
            run.priority = using.priority
        if using.queue is not None:
            run.queue = using.queue
        if using.unique is not None:
            run.key = run.unique = digest("unique", job.name, using.unique)
        return run


def _key(value: object) -> str:
    if isinstance(value, int | UUID) and not isinstance(value, bool):
        return str(value)
    if not isinstance(value, str) or not 0 < len(value) <= MAX_KEY:
        raise expected(f"text of 1 to {MAX_KEY:,} characters", value)
    return str.__str__(value)


_CHECKS: dict[str, options.Check] = {
    "delay": to_milliseconds,
    "at": options.instant,
    "priority": options.priority,
    "queue": check_name,
    "unique": _key,
    # A scoped session means the calling thread's or task's own, which is known only here.
    "session": lambda session: session() if hasattr(session, "session_factory") else session,
}
