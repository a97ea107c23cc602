"""Running blocking code on threads, on behalf of jobs.

AnyIO's own pool is not used, for two reasons. It wakes a thread, and then the loop, for every call, which costs several
times as much as the rest of a run. And before AnyIO 4.17, one of its threads that is busy keeps a process from exiting.
"""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from typing import Any, TypeVar, cast

# AnyIO has no public way to let `anyio.from_thread` work on another pool's thread. Tests pin these private names.
from anyio import CancelScope
from anyio._core._eventloop import claim_worker_thread, get_async_backend, threadlocals

from fastapi_cron._util.cancellation import Cancellation

T = TypeVar("T")

IDLE_TIME = 10
"""Seconds after which a thread that has had no work ends."""


class _Call:
    """A function that is handed to a thread, and its outcome."""

    result: Any = None
    error: BaseException | None = None

    def __init__(self, function: Callable[[], object], context: Context, done: "asyncio.Future[None]") -> None:
        self.done = done
        self._function = function
        self._context = context

    def execute(self) -> None:
        if not self.done.cancelled():
            try:
                self.result = self._context.run(self._function)
            except BaseException as error:
                self.error = error


class Threads:
    """A node's daemon threads. There are as many as calls need, and jobs do not use up the threads of `def` routes.

    A thread takes one call after another, so quick calls share a wake-up. Any call may block, however. So before a
    thread begins a call, it makes sure that another thread is waking up for the calls and results that are left.
    """

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._cancel_scope: CancelScope | None = None
        self._pending: deque[_Call] = deque()
        self._finished: deque[_Call] = deque()
        self._lock = threading.Lock()
        self._idle: list[threading.Lock] = []
        """For each idle thread, the lock that it is waiting to acquire."""
        self._waking = False
        """Whether a thread has been woken or started, and has yet to look for work."""
        self._closed = False

    async def run(
        self, function: Callable[[], T], cancellation: Cancellation | None, context: Context | None = None
    ) -> T:
        """Call `function` in `context`, and adopt the context variables that it sets.

        A thread cannot be stopped, so an interruption waits for it. Only the loop's own shutdown abandons it.
        """
        self._cancel_scope = self._cancel_scope or CancelScope()  # Not sooner, as this imports much of AnyIO.
        inner = copy_context() if context is None else context
        before = inner.copy()
        call = _Call(function, inner, self._loop.create_future())
        shielded = cancellation is None or cancellation.shielded
        if cancellation:
            cancellation.shielded = True
        try:
            self._pending.append(call)
            self._wake_thread()
            await call.done
        finally:
            call.done.cancel()
            if cancellation:
                cancellation.shielded = shielded
        if call.error is not None:
            raise call.error
        for variable, value in inner.items():
            if variable not in before or before[variable] is not value:
                variable.set(value)
        return cast(T, call.result)

    def close(self) -> None:
        """End the idle threads now, and the others when their calls return."""
        with self._lock:
            self._closed = True
            while self._idle:
                self._idle.pop().release()

    def _wake_thread(self) -> None:
        """Make sure that a thread is about to look for work. Raises `RuntimeError` if the system has no more."""
        if self._waking:
            return
        with self._lock:
            self._waking = True
            if self._idle:
                self._idle.pop().release()
                return
        try:
            # In an empty context, as Sentry and newer Pythons hand the starter's context to a thread for its lifetime.
            Context().run(threading.Thread(target=self._serve, name="fastapi_cron worker", daemon=True).start)
        except RuntimeError:
            self._waking = False
            raise

    def _serve(self) -> None:
        wake_up = threading.Lock()
        wake_up.acquire()
        with claim_worker_thread(get_async_backend("asyncio"), self._loop):
            threadlocals.current_cancel_scope = self._cancel_scope
            while True:
                # Cleared first, so that a call which arrives after the last look wakes a thread.
                self._waking = False
                while self._execute_next():
                    pass
                if not self._wait_for_work(wake_up):
                    return

    def _execute_next(self) -> bool:
        try:
            call = self._pending.popleft()
        except IndexError:
            return False
        if self._pending or self._finished:
            try:
                self._wake_thread()
            except RuntimeError:  # The pending calls have to wait for a busy thread.
                self._report()
        call.execute()
        self._finished.append(call)
        return True

    def _wait_for_work(self, wake_up: threading.Lock) -> bool:
        """Report the results, and sleep. Return whether this thread has been woken, rather than being due to end."""
        # Listed as idle first, so that a job which goes on to its next call finds this thread.
        with self._lock:
            self._idle.append(wake_up)
            patience = 0 if self._closed else IDLE_TIME
        self._report()
        if wake_up.acquire(timeout=patience):
            return True
        with self._lock:
            if wake_up in self._idle:
                self._idle.remove(wake_up)
                return False
        return wake_up.acquire()  # It was woken just as its time ran out.

    def _report(self) -> None:
        if self._finished:
            with suppress(RuntimeError):  # The loop has closed.
                self._loop.call_soon_threadsafe(self._resume_callers)

    def _resume_callers(self) -> None:
        while self._finished:
            done = self._finished.popleft().done
            if not done.cancelled():
                done.set_result(None)
