"""The keeper of local runs, which never touch the store."""

from bisect import insort
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial

from fastapi_cron._engine.environment import Environment
from fastapi_cron._engine.runs import outcomes
from fastapi_cron._engine.runs.keeper import Decide, Keeper, is_in_state, not_found
from fastapi_cron._engine.runs.outcomes import SUCCESS, Ending
from fastapi_cron._engine.runs.reporter import log_ending
from fastapi_cron._engine.runs.run import RunData
from fastapi_cron._engine.runs.runner import Runner
from fastapi_cron._engine.storage.tokens import read_token
from fastapi_cron._util.clock import NEVER, Timer
from fastapi_cron._util.hooks import Hook
from fastapi_cron.stores.base import FINISHED, Query

HISTORY = 100
SHARED_HISTORY = 10_000
"""When there are many local schedules, each keeps fewer runs, so that there are about this many in all."""
STOPPING = "the process that it belongs to is stopping"


class MemoryKeeper(Keeper):
    """Keeps runs in this process, and starts each one as soon as it is due and has its key."""

    shared = False

    def __init__(self, env: Environment, runner: Runner) -> None:
        super().__init__(env)
        self.on_changed = Hook[RunData]()
        """Called, from any thread, when a run that has an id starts, reports progress or is made due."""
        self._runner = runner
        self._token = read_token(f"{env.node_id}:local")
        self._histories: dict[str, list[RunData]] = {}
        """The runs of each name, oldest first."""
        self._index: dict[str, RunData] = {}
        self._keys: dict[str, RunData] = {}
        self._key_waiters: dict[str, deque[RunData]] = {}
        self._timers: dict[RunData, Timer] = {}
        self._last_attempts: dict[RunData, str] = {}
        """Running runs that must not be retried, with the reason."""
        self._forgotten: set[str] = set()
        """The names whose history goes once their last run has finished."""
        self._schedules = 0
        self._history_size = HISTORY
        self._closed = False

    def has(self, run_id: str) -> bool:
        """Whether the run is kept here."""
        return run_id in self._index

    def is_busy(self, key: str) -> bool:
        """Whether a fire that needs this key would overlap another run. One fire may wait for a backfilled run."""
        if (holder := self._keys.get(key)) is None:
            return False
        waiters = self._key_waiters.get(key)
        return not holder.backfilled or bool(waiters and not waiters[0].backfilled)

    def has_unfinished(self, name: str) -> bool:
        """Whether any run of this name is queued or running."""
        return any(run.state not in FINISHED for run in self._histories.get(name, ()))

    def count_schedules(self, change: int) -> None:
        """Record that local schedules were added or removed, since they share the room for history."""
        self._schedules += change
        self._history_size = max(1, min(HISTORY, SHARED_HISTORY // max(self._schedules, 1)))

    async def submit(self, run: RunData) -> None:
        self.add(run)

    def add(self, run: RunData) -> None:
        """`submit`, for callers that do not wait."""
        run.index = self._index
        if run.known_id:
            self._index[run.known_id] = run
        try:
            self._histories[run.name].append(run)
        except KeyError:
            self._histories[run.name] = [run]
        if self._forgotten:
            self._forgotten.discard(run.name)
        self._start_in_turn(run)

    async def get(self, run_id: str) -> RunData:
        if run_id not in self._index:
            raise not_found(run_id)
        return self._index[run_id]

    async def find(self, query: Query, limit: int) -> list[RunData]:
        # Ids are made in the order of the runs, so that they sort by age.
        runs = [run.snapshot() for run in self._histories.get(query.job or "", ()) if _matches(run, query)]
        return runs[::-1][:limit]

    async def delete(self, query: Query) -> int:
        return self._drop(query.job or "", lambda run: _matches(run, query))

    def save(self, run: RunData, *, urgent: bool) -> None:
        """The run in memory is the only copy, so there is nothing to write."""
        self.on_changed(run)

    def abandon(self, run: RunData, decide: Decide) -> None:
        """The run ends with the process."""

    def finish(self, run: RunData, ending: Ending) -> None:
        reason = self._last_attempts.pop(run, None) if self._last_attempts else None
        if run.state == "queued" and (reason or self._closed):
            ending = outcomes.cancel_instead(run, self._clock.now(), ending, reason or STOPPING)
        if ending is not SUCCESS:
            log_ending(run, ending)
        if run.state == "queued":
            self._start_when_due(run)
        else:
            self._free_key(run)
            self._trim(run.name)
        self.on_ended(run, ending)

    def end_retries(self, name: str, reason: str, *, forget: bool) -> None:
        """Cancel the queued runs of a name, and let its running ones finish without a retry."""
        history = self._histories.get(name, ())
        self._last_attempts.update({run: reason for run in history if run.state == "running"})
        self._cancel_queued(history, reason)
        if forget and name in self._histories:
            self._forgotten.add(name)
            self._trim(name)

    def expire(self) -> None:
        """Drop the finished runs that are older than their job's `keep`."""
        now = self._clock.now()
        for name, history in list(self._histories.items()):
            if history[-1].policy.keep:
                self._drop(name, lambda run: run.since + (run.policy.keep or 0) <= now)

    def close(self) -> None:
        """Cancel the queued runs, and retry no more."""
        self._closed = True
        waiters = [run for runs in self._key_waiters.values() for run in runs]
        self._cancel_queued([*self._timers, *waiters], STOPPING)

    async def _find_ids(self, query: Query) -> list[str]:
        return [run.id for run in self._histories.get(query.job or "", ()) if _matches(run, query)]

    async def _get_many(self, ids: Sequence[str]) -> list[RunData]:
        return [self._index[run_id] for run_id in ids if run_id in self._index]

    async def _conclude(self, runs: Sequence[RunData], decide: Decide) -> list[RunData]:
        started = []
        for run in runs:
            if run.state == "queued":
                self._end_queued([run], decide)
            else:  # Ending one of the others has freed its key.
                started.append(run)
        return started

    async def _request_cancel(self, runs: Sequence[RunData]) -> list[RunData]:
        for run in runs:
            run.token = run.token.with_cancel()
            self._runner.cancel(run)
        return []

    async def _requeue(self, runs: Sequence[RunData], *, revived: bool) -> int:
        for run in runs:
            if timer := self._timers.pop(run, None):
                timer.cancel()
            if run not in self._key_waiters.get(run.key, ()):
                self._start_when_due(run)
            self.on_changed(run)
        return len(runs)

    def _cancel_queued(self, runs: Sequence[RunData], reason: str) -> None:
        # Newest first, because cancelling the holder of a key would start the run that waits for that key.
        queued = [run for run in reversed(runs) if run.state == "queued"]
        self._end_queued(queued, partial(outcomes.cancel, reason=reason))

    def _end_queued(self, runs: Sequence[RunData], decide: Decide) -> None:
        for run in runs:
            if timer := self._timers.pop(run, None):
                timer.cancel()
            if run in (waiters := self._key_waiters.get(run.key, ())):
                self._key_waiters[run.key].remove(run)
                if not waiters:
                    del self._key_waiters[run.key]
            self.finish(run, decide(run, self._clock.now()))

    def _start_when_due(self, run: RunData) -> None:
        def start() -> None:
            del self._timers[run]
            self._start_in_turn(run)

        delay = run.due - self._clock.now()
        self._timers[run] = self._clock.call_later(delay + self._env.tuning.resolution if delay > 0 else 0, start)

    def _start_in_turn(self, run: RunData) -> None:
        if run.key and self._keys.setdefault(run.key, run) is not run:
            waiters = self._key_waiters.setdefault(run.key, deque())
            # Backfilled runs go last, and the oldest fire first.
            insort(waiters, run, key=lambda each: each.first_due if each.backfilled else -NEVER)
            return
        run.state = "running"
        run.since = self._clock.now()
        run.token = self._token
        self._runner.start(run, self)
        if run.known_id:
            self.on_changed(run)

    def _free_key(self, run: RunData) -> None:
        key = run.key
        if self._keys.get(key) is not run:
            return
        del self._keys[key]
        if self._key_waiters and (waiters := self._key_waiters.get(key)):
            successor = waiters.popleft()
            if not waiters:
                del self._key_waiters[key]
            self._start_in_turn(successor)

    def _trim(self, name: str) -> None:
        history = self._histories[name]
        if self._forgotten and name in self._forgotten:
            self._drop(name, lambda _: True)
            return
        # Beyond the newest runs, as many older failures are kept, so that successes never push a failure out.
        position = failures = 0
        while len(history) - position > self._history_size:
            state = history[position].state
            if state == "failed":
                failures += 1
                position += 1
            elif state in FINISHED:
                self._unindex(history.pop(position))
            else:
                position += 1
        while failures > self._history_size:
            oldest = next(run for run in history if run.state == "failed")
            history.remove(oldest)
            self._unindex(oldest)
            failures -= 1

    def _drop(self, name: str, unwanted: Callable[[RunData], bool]) -> int:
        """Drop some of the finished runs of a name, and return how many."""
        history = self._histories.get(name, [])
        dropped = {run for run in history if run.state in FINISHED and unwanted(run)}
        for run in dropped:
            self._unindex(run)
        history[:] = [run for run in history if run not in dropped]
        if not history:
            self._histories.pop(name, None)
            self._forgotten.discard(name)
        return len(dropped)

    def _unindex(self, run: RunData) -> None:
        run.index = None
        if run.known_id:
            del self._index[run.known_id]


def _matches(run: RunData, query: Query) -> bool:
    return (
        is_in_state(run, query)
        and query.queue in (None, run.queue)
        and all(label in run.labels for label in query.labels)
        and (query.before is None or run.id < query.before)
    )
