"""One execution of a workflow's function, from its top until it returns or every branch is waiting.

Calls that have an entry in the journal return what is stored, in the order in which they first returned. The other
calls are advanced by one task, the *driver*, which also decides when to suspend the workflow.
"""

import asyncio
import heapq
import sys
from collections import Counter
from collections.abc import Awaitable
from typing import Any

from pydantic import ValidationError

from fastapi_cron._engine.flows.calls import BETWEEN_YIELDS, Call
from fastapi_cron._engine.flows.entries import Result
from fastapi_cron._engine.flows.journal import DAMAGED, Journal, Outdated
from fastapi_cron._engine.flows.launcher import Launcher, Parts
from fastapi_cron._engine.flows.steps import RECHECK, Step, TaskCall
from fastapi_cron._engine.runs.attempt import Attempt
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.service import RETRY_DELAY
from fastapi_cron._jobs.execution import Execution, Misfit, Suspended
from fastapi_cron._util.clock import Timer
from fastapi_cron._util.tasks import SingleTask, await_all
from fastapi_cron._util.text import digest, listing, printable
from fastapi_cron.errors import ArgumentError, Fail, RunStateError, StoreError
from fastapi_cron.stores.base import FINISHED

MAX_CALLS = 10_000
UNRANKED = sys.maxsize
QUIET_TURNS = 16
MOST_QUIET_TURNS = 256
"""The branches are taken to be blocked once none has made a call for this many turns of the loop. Each level of
`gather` takes two turns to pass a result on. Before a suspension, the number grows with the number of branches."""
FOREIGN_CANCEL = (
    "one of its calls was cancelled by something that a replay cannot repeat, such as asyncio.timeout or wait_for. "
    "Use the timeout of flow.wait, or the time_limit of the step's task."
)
LONG_JOURNAL = 100
MICROSECONDS_PER_ENTRY = 50
"""A workflow with a long journal lingers for about as long as a replay would take, before it is suspended. Otherwise
a long row of quick steps on other nodes, or of signals, would cost the square of its length."""
LONGEST_POLL = 10
"""The most milliseconds between two looks at the store while a workflow lingers."""


class Replay:
    """Answers the calls of one execution."""

    _journal: Journal
    _launcher: Launcher

    def __init__(self, parts: Parts, execution: Execution) -> None:
        self._parts = parts
        self._env = parts.env
        self._clock = parts.env.clock
        self._execution = execution
        self._driver: SingleTask | None = SingleTask(self._drive, self._clock)
        self._loaded = False
        self._stopped = False
        self._woken = False
        self._counts: Counter[tuple[str, str, str | None]] = Counter()
        self._made = 0
        self._counting: set[tuple[str, str, str | None]] = set()
        """The identities of the counted calls that are open."""
        self._open: dict[Call, asyncio.Future[None]] = {}
        """The calls that have not returned. Each is in one of the next three collections, or is being advanced."""
        self._to_advance: dict[Call, None] = {}
        self._waiting: dict[Call, None] = {}
        self._ended: list[tuple[int, int, int, Call]] = []
        """A heap, in the order in which the calls are to return."""
        self._next_rank = 0
        self._stored_ranks = 0
        self._failed: list[TaskCall] = []
        self._branches: set[object] = set()
        """The tasks that have made calls, other than the workflow's own."""
        self._events = 0
        self._is_reacting = False
        """Whether a branch may still be reacting to the last call that returned, or on its way to its next call."""
        self._is_resting = False
        self._was_disturbed = False
        """Whether a call was cancelled while the function had no reason of its own to do anything."""
        self._linger_until: int | None = None
        self._alarm: Timer | None = None
        if isinstance(execution, Attempt) and not execution.run.log:  # Its journal can hold nothing but signals.
            self._attach(execution.run)
            self._loaded = True

    async def call(self, call: Call, *, from_thread: bool = False) -> Any:
        """Make a call. It raises `CancelledError` if the workflow is suspended or stopped meanwhile."""
        identity = call.kind, call.name, call.key
        self._identify(call, identity)
        task = asyncio.current_task()
        if self._open or not (from_thread or task is self._execution.task):
            self._branches.add(task)
            self._is_reacting = True
        self._events += 1
        if not (self._loaded and self._recall(call) and self._returns_at_once(call)):
            future = self._open[call] = self._env.loop.create_future()
            if call.counted:
                self._counting.add(identity)
            self._file(call, self._to_advance)
            self._resume()
            try:
                await future
            except asyncio.CancelledError:
                self._was_disturbed = self._was_disturbed or self._is_resting
                raise
            finally:
                self._events += 1
                del self._open[call]
                self._counting.discard(identity)
                self._waiting.pop(call, None)
        self._journal.returned(call.id)
        try:
            return call.outcome()
        except Misfit as misfit:
            raise self._halt(misfit) from None
        finally:
            if isinstance(call, TaskCall) and call.failures:
                self._failed.append(call)

    @property
    def has_branches(self) -> bool:
        """Whether one call may be waiting while another keeps the workflow executing."""
        return bool(self._branches)

    def wake(self) -> None:
        """Look again at whatever the calls are waiting for."""
        self._woken = True
        self._resume()

    def has_started_here(self, step_id: str) -> bool:
        """Whether this execution has stored the step already claimed, having just confirmed its own claim."""
        return self._loaded and step_id in self._launcher.here

    def step_ended(self, step: RunData, *, lost: bool) -> str | None:
        """Take an ending that this node has made. If that ends a call, returns the id of the workflow's claim."""
        if not self._loaded:
            return None
        self._launcher.here.discard(step.id)
        call = self._launcher.steps.get(step.id)
        taken = False
        if isinstance(call, Step) and call.ended is None:
            # Otherwise the step is read again, since wakes have passed it over while it was executing here.
            taken = not lost and step.state in FINISHED and call.accept(Result.of(step))
            if call in self._waiting:
                del self._waiting[call]
                self._file(call, self._to_advance)
        self._resume()
        return self._journal.run.token.claim_id if taken else None

    def stop(self) -> None:
        """End the open calls as if they were cancelled, and refuse any more."""
        self._stopped = True
        self._driver = None  # It refers back to this replay, which would leave both to the garbage collector.
        self._set_busy()
        for future in self._open.values():
            future.cancel()
        for call in self._failed:
            for failure in call.failures if call.id in self._journal.ranks else ():
                failure.handled = True

    def _identify(self, call: Call, identity: tuple[str, str, str | None]) -> None:
        if self._stopped:
            raise Suspended
        if self._was_disturbed:
            task = self._execution.task  # If that is still being cancelled, the loop is shutting down.
            raise self._halt(Suspended() if task and task.cancelling() else Fail(FOREIGN_CANCEL))
        count = self._counts[identity]
        if identity in self._counting or (count and not call.counted):
            raise self._halt(Fail(_ambiguity(call)))
        if self._made == MAX_CALLS:
            remedy = "Use flow.map, which counts as one call; or hand the rest to a new run, with flow.start."
            raise self._halt(Fail(f"it has made {MAX_CALLS:,} calls, which is the limit for a workflow. {remedy}"))
        self._made += 1
        self._counts[identity] = count + 1
        call.id = digest(call.kind, call.name, call.key or "", str(count))
        call.position = self._made

    def _halt(self, cause: BaseException) -> BaseException:
        """Unwind the function, and return what to raise in a call that is being made."""
        if not self._stopped:
            self._execution.interrupt(cause)
        return Suspended()

    def _recall(self, call: Call) -> bool:
        """Give a call its entry, if it has one, and say whether that ends the call."""
        call.journal = self._journal
        if entry := self._journal.entries.get(call.id):
            call.recall(entry, self._clock.now())
        return call.ended is not None

    def _returns_at_once(self, call: Call) -> bool:
        if self._branches or self._made % BETWEEN_YIELDS == 0 or self._rank_of(call) != self._next_rank:
            return False
        self._next_rank += 1
        return True

    def _rank_of(self, call: Call) -> int:
        return self._journal.ranks.get(call.id, UNRANKED)

    @property
    def _is_replaying(self) -> bool:
        """Whether some stored call is still expected to return before anything new happens."""
        return self._next_rank < self._stored_ranks

    def _file(self, call: Call, otherwise: dict[Call, None]) -> None:
        if call.ended is None:
            otherwise[call] = None
        else:
            heapq.heappush(self._ended, (self._rank_of(call), call.ended, call.position, call))

    def _is_open(self, call: Call) -> bool:
        return call in self._open and not self._open[call].done()

    def _set_busy(self) -> None:
        if self._is_resting:
            self._is_resting = False
            self._execution.set_idle(False)
        if self._alarm:
            self._alarm.cancel()
            self._alarm = None

    def _resume(self) -> None:
        self._events += 1
        if self._open and self._driver:
            self._set_busy()
            self._driver.start()

    async def _drive(self) -> None:
        try:
            if not self._loaded:
                await self._load()
            while self._open and not self._stopped and await self._make_progress():
                pass
        except Outdated:
            self._halt(Suspended())
        except StoreError:
            self._halt(Suspended("the store", self._clock.now() + RETRY_DELAY))
        except ValidationError:
            self._halt(Fail(DAMAGED))
        except Exception as error:
            self._halt(error)

    def _attach(self, run: RunData) -> None:
        self._journal = Journal(self._env, self._parts.store, run)
        self._launcher = Launcher(self._parts, self._execution, self._journal)

    async def _load(self) -> None:
        execution = self._execution
        if isinstance(execution, Attempt):
            run = execution.run
        else:
            run = await self._parts.keeper.get(execution.context.run_id)
            if run.spent + 1 != execution.context.attempt:  # The row is no longer about this attempt.
                raise Outdated
        self._attach(run)
        await self._journal.load()
        if len(self._journal.entries) < run.entries:
            raise Fail(DAMAGED)
        known = self._env.catalog.jobs
        entries = self._journal.entries.values()
        if gone := {entry.name for entry in entries if entry.run_id and entry.name not in known}:
            raise Misfit(
                f"its journal has steps of {listing(sorted(gone))}, which this code lacks. That is normal during a "
                "deploy that adds a step. If instead a task was renamed, keep its old name with @task(name=...)."
            )
        self._stored_ranks = len(self._journal.ranks)
        self._loaded = True
        calls, self._to_advance = self._to_advance, {}
        for call in calls:
            self._recall(call)
            self._file(call, self._to_advance)

    async def _make_progress(self) -> bool:
        """Do the most urgent thing, and say whether there may be more to do."""
        if self._woken:
            self._look_again()
        if self._is_reacting:
            self._is_reacting = not await self._is_quiet(QUIET_TURNS)
        elif self._is_replaying and (known := [call for call in self._to_advance if call.id in self._journal.ranks]):
            await self._advance(known)
        elif self._ended and self._ended[0][0] <= self._next_rank:
            await self._return_next()
        elif self._is_replaying and not await self._is_blocked():
            pass  # The call that returned next may yet be made. It is not, if the code has changed.
        elif self._to_advance:
            await self._launcher.confirm()
            if not self._is_reacting:
                await self._advance(list(self._to_advance))
        elif self._ended:
            await self._return_next()
        elif (self._launcher.here and not self._branches) or await self._is_blocked():
            self._rest()
            return False
        return True

    def _look_again(self) -> None:
        self._woken = self._journal.run.woken = False
        self._journal.expect_signals()
        here = self._launcher.here
        for call in [call for call in self._waiting if not (call.entry and call.entry.run_id in here)]:
            del self._waiting[call]
            self._to_advance[call] = None

    async def _advance(self, calls: list[Call]) -> None:
        for call in calls:
            del self._to_advance[call]
        await await_all(*[self._advance_one(call) for call in calls if self._is_open(call)])

    async def _advance_one(self, call: Call) -> None:
        try:
            await call.advance(self._launcher, self._clock.now())
        except (ArgumentError, RunStateError) as refusal:
            self._is_reacting = bool(self._branches)
            if self._is_open(call):
                self._open[call].set_exception(refusal)
                await asyncio.sleep(0)
        else:
            if self._is_open(call):
                self._file(call, self._waiting)

    async def _return_next(self) -> None:
        """Let one call return. The branches then get time to react, so that a replay interleaves them the same way."""
        rank, _, _, call = heapq.heappop(self._ended)
        if not self._is_open(call):
            return
        await call.commit(self._launcher, self._clock.now())
        if self._env.tuning.replay_often and self._journal.has_grown and _is_checkpoint(len(self._journal.entries)):
            self._halt(Suspended())
        elif call.ended is None:
            self._waiting[call] = None
        elif self._is_open(call):
            self._linger_until = None
            self._next_rank = max(self._next_rank, min(rank + 1, self._stored_ranks))
            self._is_reacting = bool(self._branches)
            self._open[call].set_result(None)
            await asyncio.sleep(0)

    def _is_blocked(self) -> Awaitable[bool]:
        return self._is_quiet(min(QUIET_TURNS + 3 * len(self._branches), MOST_QUIET_TURNS))

    async def _is_quiet(self, turns: int) -> bool:
        """Wait for some turns of the loop. Returns false as soon as anything happens."""
        events = self._events
        for _ in range(turns):
            await asyncio.sleep(0)
            if self._events != events or self._stopped:
                return False
        return True

    def _rest(self) -> None:
        """Every open call is waiting. Suspend the workflow, unless it has a step executing here or should linger."""
        now = self._clock.now()
        deadlines = [call.deadline for call in self._waiting if call.deadline is not None]
        entries = len(self._journal.entries)
        patience = entries * MICROSECONDS_PER_ENTRY // 1000 * self._env.tuning.resolution
        if self._linger_until is None:
            self._linger_until = now + patience if entries >= LONG_JOURNAL else now
        if not self._launcher.here:
            if now >= self._linger_until:
                if any(isinstance(call, TaskCall) for call in self._waiting):
                    deadlines.append(now + max(RECHECK, (now - self._journal.run.created) // 4))
                reason = listing(dict.fromkeys(call.describe() for call in self._waiting), 3)
                self._halt(Suspended(reason, min(deadlines, default=None), entries))
                return
            deadlines.append(now + min(1 + patience // 16, LONGEST_POLL))
        if deadlines:
            self._alarm = self._clock.call_at(min(deadlines), self.wake)
        self._is_resting = True
        self._execution.set_idle(True)


def _is_checkpoint(entries: int) -> bool:
    """Whether to replay at this length of the journal. Replaying a long one after every call would take too long."""
    return entries <= LONG_JOURNAL or entries.bit_count() == 1


def _ambiguity(call: Call) -> str:
    subject = "flow.sleep" if call.kind == "sleep" else f"flow.{call.kind}({printable(call.name)})"
    key = "" if call.key is None else f" with the key {call.key!r}"
    return (
        f"it calls {subject} twice{' at once' if call.counted else ''}{key}, so a replay could not tell the calls "
        f"apart. Give each a key of its own, as in flow.using(key=item.id).{call.kind}(...)."
    )
