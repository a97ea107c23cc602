"""Blocking wrappers of the registry and its handles. Each call runs the async method on the node's event loop."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from functools import wraps
from typing import Any, Concatenate, Generic, Protocol, TypeVar, cast, overload
from uuid import UUID

from fastapi_cron._jobs.signal import Signal
from fastapi_cron._util.tasks import is_running_here
from fastapi_cron.errors import NotRunningError
from fastapi_cron.registry.base import Bound, Listening
from fastapi_cron.registry.calls import Method, P
from fastapi_cron.registry.enqueuer import Enqueuer
from fastapi_cron.registry.job import JobHandle, JobSnapshot
from fastapi_cron.registry.registry import Named, SchedulerRegistry
from fastapi_cron.registry.run import Run, RunSnapshot, SignalId
from fastapi_cron.schedules import Duration

R = TypeVar("R")
T = TypeVar("T", covariant=True)


class _BlockingMethod(Protocol[P, T]):
    """A function that is assigned in a class body. As a `Callable`, not every type checker would bind its `self`."""

    def __get__(self, instance: Any, owner: Any = None, /) -> Callable[P, T]: ...


class _Wrapper(Bound):
    def __init__(self, original: Bound) -> None:
        self.__dict__.update(vars(original), _original=original)

    def _call(self, method: Callable[..., Coroutine[Any, Any, Any]], /, *args: Any, **kwargs: Any) -> Any:
        node = self._owner
        original = vars(self)["_original"]
        if is_running_here(node.env.loop):
            raise NotRunningError("registry.sync would block the event loop. In async code, await the registry itself.")
        if node.store.closed or node.env.loop.is_closed():
            node.store.check()
        result = asyncio.run_coroutine_threadsafe(method(original, *args, **kwargs), node.env.loop).result()
        self.__dict__.update(vars(original))
        return result


def _wrap(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_wrap, value))
    return _WRAPPERS[type(value)](value) if type(value) in _WRAPPERS else value


def _returning(kind: type[R], method: Callable[Concatenate[Any, P], Any]) -> _BlockingMethod[P, R]:
    """A blocking form of `method`, which wraps the handles that it returns. `kind` is only for type checkers."""

    @wraps(method)
    def call(self: _Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> Any:
        return _wrap(self._call(method, *args, **kwargs))

    return call


def _blocking(method: Callable[Concatenate[Any, P], Coroutine[Any, Any, R]]) -> _BlockingMethod[P, R]:
    return _returning(cast("type[R]", object), method)


def _direct(method: Callable[Concatenate[Any, P], R]) -> Callable[Concatenate[Any, P], R]:
    """A method that waits for nothing, and so is the same on a wrapper."""
    return method


class SyncRun(_Wrapper, RunSnapshot, Generic[T]):
    """A `Run` whose calls block."""

    cancel = _blocking(Run.cancel)
    steps = _blocking(Run.steps)

    @overload
    def signal(self, signal: Signal[None] | str, /, *, id: SignalId = None) -> bool: ...
    @overload
    def signal(self, signal: Signal[R], value: R, /, *, id: SignalId = None) -> bool: ...
    @overload
    def signal(self, signal: str, value: object, /, *, id: SignalId = None) -> bool: ...
    def signal(self, signal: Signal[Any] | str, value: object = None, /, *, id: SignalId = None) -> bool:
        """See `Run.signal`."""
        in_time: bool = self._call(Run.signal, signal, value, id=id)
        return in_time

    def result(self, timeout: Duration | None = None) -> T:
        """See `Run.result`."""
        result: T = self._call(Run.result, timeout)
        return result

    def refresh(self) -> "SyncRun[T]":
        """See `Run.refresh`."""
        return SyncRun(self._call(Run.refresh))

    def watch(self) -> "Iterator[SyncRun[T]]":
        """See `Run.watch`."""
        snapshots = Run.watch(vars(self)["_original"])

        async def following(_: object) -> Run[T] | None:
            return await anext(snapshots, None)

        while snapshot := self._call(following):
            yield SyncRun(snapshot)
            if snapshot.finished_at:
                return

    def retry(self) -> "SyncRun[T]":
        """See `Run.retry`."""
        return SyncRun(self._call(Run.retry))


class SyncJobHandle(_Wrapper, JobSnapshot):
    """A `JobHandle` whose calls block."""

    status = _blocking(JobHandle.status)
    skips = _blocking(JobHandle.skips)
    runs_left = _blocking(JobHandle.runs_left)
    stop = _blocking(JobHandle.stop)
    start = _blocking(JobHandle.start)
    trigger = _returning(SyncRun[Any], JobHandle.trigger)
    backfill = _returning(list[SyncRun[Any]], JobHandle.backfill)

    def execute(self) -> Any:
        """See `JobHandle.execute`."""
        return self._call(JobHandle.execute)

    def last_run(self) -> SyncRun[Any] | None:
        """See `JobHandle.last_run`."""
        run = self._call(JobHandle.last_run)
        return run and SyncRun(run)


def _wrapping_using(method: Callable[Concatenate[Any, P], Enqueuer]) -> "_BlockingMethod[P, SyncEnqueuer]":
    @wraps(method)
    def using(self: _Wrapper, /, *args: P.args, **kwargs: P.kwargs) -> "SyncEnqueuer":
        return SyncEnqueuer(method(self, *args, **kwargs))

    return using


class SyncEnqueuer(_Wrapper):
    """An `Enqueuer` whose calls block."""

    _using = Enqueuer._using
    using = _wrapping_using(Enqueuer.using)

    @overload
    def enqueue(self, job: str, /, *args: Any, **kwargs: Any) -> SyncRun[Any]: ...
    @overload
    def enqueue(self, job: Method[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> SyncRun[R]: ...
    @overload
    def enqueue(self, job: Method[P, R], /, *args: P.args, **kwargs: P.kwargs) -> SyncRun[R]: ...
    @overload
    def enqueue(self, job: Callable[P, Awaitable[R]], /, *args: P.args, **kwargs: P.kwargs) -> SyncRun[R]: ...
    @overload
    def enqueue(self, job: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> SyncRun[R]: ...
    def enqueue(self, job: Any, /, *args: Any, **kwargs: Any) -> SyncRun[Any]:
        """See `Enqueuer.enqueue`."""
        return SyncRun(self._call(Enqueuer.enqueue, job, *args, **kwargs))

    @overload
    def enqueue_many(self, job: str, calls: Iterable[Mapping[str, Any]], /) -> list[SyncRun[Any]]: ...
    @overload
    def enqueue_many(
        self, job: Callable[..., Awaitable[R]], calls: Iterable[Mapping[str, Any]], /
    ) -> list[SyncRun[R]]: ...
    @overload
    def enqueue_many(self, job: Callable[..., R], calls: Iterable[Mapping[str, Any]], /) -> list[SyncRun[R]]: ...
    def enqueue_many(self, job: Any, calls: Iterable[Mapping[str, Any]], /) -> list[SyncRun[Any]]:
        """See `Enqueuer.enqueue_many`."""
        # Read here, since a generator may block.
        return list(map(SyncRun, self._call(Enqueuer.enqueue_many, job, list(calls))))


class SyncRegistry(SyncEnqueuer, Listening):
    """A `SchedulerRegistry` whose calls block."""

    get = _returning(SyncJobHandle, SchedulerRegistry.get)
    add_cron = _returning(SyncJobHandle, SchedulerRegistry.add_cron)
    add_interval = _returning(SyncJobHandle, SchedulerRegistry.add_interval)
    add_timeout = _returning(SyncJobHandle, SchedulerRegistry.add_timeout)
    jobs = _returning(list[SyncJobHandle], SchedulerRegistry.jobs)
    get_run = _returning(SyncRun[Any], SchedulerRegistry.get_run)
    runs = _returning(list[SyncRun[Any]], SchedulerRegistry.runs)
    summaries = _blocking(SchedulerRegistry.summaries)
    retry_runs = _blocking(SchedulerRegistry.retry_runs)
    cancel_runs = _blocking(SchedulerRegistry.cancel_runs)
    exists = _blocking(SchedulerRegistry.exists)
    remove = _blocking(SchedulerRegistry.remove)
    counts = _blocking(SchedulerRegistry.counts)
    totals = _blocking(SchedulerRegistry.totals)
    purge = _blocking(SchedulerRegistry.purge)
    pause_queue = _blocking(SchedulerRegistry.pause_queue)
    resume_queue = _blocking(SchedulerRegistry.resume_queue)
    queues = _blocking(SchedulerRegistry.queues)
    nodes = _blocking(SchedulerRegistry.nodes)
    health = _blocking(SchedulerRegistry.health)
    describe_store = _direct(SchedulerRegistry.describe_store)
    preview = _direct(SchedulerRegistry.preview)
    calendars = _direct(SchedulerRegistry.calendars)

    def find_run(self, job: Named, *, unique: str | int | UUID) -> SyncRun[Any] | None:
        """See `SchedulerRegistry.find_run`."""
        run = self._call(SchedulerRegistry.find_run, job, unique=unique)
        return run and SyncRun(run)


_WRAPPERS: dict[type, Callable[[Any], _Wrapper]] = {Run: SyncRun, JobHandle: SyncJobHandle}
